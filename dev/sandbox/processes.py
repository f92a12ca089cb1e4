"""Running commands, and ending processes without ever hitting one that inherited the pid."""

import os
import select
import shlex
import signal
import subprocess
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from sandbox.errors import SandboxError, last_lines

Argument = str | Path
Result = subprocess.CompletedProcess[str]

COMMAND_TIMEOUT = 120.0


def run(
    *argv: Argument,
    through: tuple[Argument, ...] = (),
    input: str | bytes | None = None,  # noqa: A002 (as subprocess names it)
    check: bool = True,
    timeout: float = COMMAND_TIMEOUT,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
) -> Result:
    """Run a command to its end. `through` is a wrapper, such as nsenter, that errors leave out."""
    command = shlex.join(map(str, argv))
    with subprocess.Popen(
        [*through, *argv],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=env,
        cwd=cwd,
        start_new_session=True,
    ) as child:
        try:
            streams = child.communicate(
                input.encode() if isinstance(input, str) else input, timeout
            )
        except subprocess.TimeoutExpired:
            raise SandboxError(f"`{command}` did not end within {timeout:g} s") from None
        finally:
            if child.returncode is None:  # not reaped, so the group's id is still ours
                os.killpg(child.pid, signal.SIGKILL)
    stdout, stderr = (stream.decode(errors="replace") for stream in streams)
    if check and child.returncode != 0:
        output = last_lines(f"{stdout}\n{stderr}")
        raise SandboxError(f"`{command}` exited with {child.returncode}:\n{output}")
    return Result(argv, child.returncode, stdout, stderr)


@dataclass(frozen=True)
class Process:
    """One process, told from later ones with the same pid by the time it started."""

    pid: int
    started: int | None

    @classmethod
    def of(cls, pid: int) -> Self:
        return cls(pid, _start_time(pid))

    @classmethod
    def load(cls, record: Path) -> Self:
        """Return the process that was saved here, or else one that is not running."""
        try:
            pid, started = record.read_text().split()
            return cls(int(pid), int(started))
        except (FileNotFoundError, ValueError):
            return cls(0, None)

    def save(self, record: Path) -> None:
        record.write_text(f"{self.pid} {self.started}\n")

    @property
    def running(self) -> bool:
        return self.started is not None and _start_time(self.pid) == self.started

    @property
    def name(self) -> str | None:
        """The program that it runs, while it does."""
        with suppress(FileNotFoundError, ProcessLookupError):
            name = Path(f"/proc/{self.pid}/comm").read_text().strip()
            return name if self.running else None
        return None

    def end(self, signum: signal.Signals = signal.SIGKILL, timeout: float = 30) -> None:
        """Send the signal, and wait until the process has gone."""
        if not self.running:
            return
        with suppress(ProcessLookupError), ExitStack() as cleanup:
            pidfd = os.pidfd_open(self.pid)
            cleanup.callback(os.close, pidfd)
            if not self.running:  # the pid changed hands before the descriptor pinned it
                return
            signal.pidfd_send_signal(pidfd, signum)
            exit_watch = select.poll()
            exit_watch.register(pidfd, select.POLLIN)
            if not exit_watch.poll(timeout * 1000):
                raise SandboxError(f"process {self.pid} outlived {signum.name} by {timeout:g} s")


def _start_time(pid: int) -> int | None:
    """Return field 22 of /proc/PID/stat, or None once the process has exited."""
    try:
        stat = Path(f"/proc/{pid}/stat").read_bytes()
    except (FileNotFoundError, ProcessLookupError):
        return None
    state, *fields = stat.rpartition(b")")[2].split()
    return None if state == b"Z" else int(fields[18])


@dataclass(frozen=True)
class Daemon:
    """A background process of a sandbox. Its standard output and error go to `log`."""

    process: Process
    log: Path

    @property
    def pid(self) -> int:
        return self.process.pid

    @property
    def running(self) -> bool:
        return self.process.running

    def kill(self) -> None:
        """Send SIGKILL, and wait until it has gone."""
        self.process.end(signal.SIGKILL)

    def terminate(self) -> None:
        """Send SIGTERM, and wait until it has gone."""
        self.process.end(signal.SIGTERM)

    def require_running(self) -> None:
        if not self.running:
            raise self.exit_error()

    def exit_error(self) -> SandboxError:
        output = last_lines(self.log.read_text(errors="replace"))
        return SandboxError(f"{self.log.stem} has exited; its log ends:\n{output}")
