"""All that a sandbox has on the host: one directory, and one cgroup with its processes.

Namespaces and mounts are nameless, so they end with the last process that uses them. A sandbox
is alive for as long as some process holds the lock on its directory; the kernel releases that lock
however the holder dies, and the next run then clears what is left.
"""

import fcntl
import os
import re
import shutil
import subprocess
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from bundling.cache import locked
from sandbox.cgroups import Cgroup, hierarchies
from sandbox.errors import SandboxError
from sandbox.processes import Argument, Daemon, Process

# One place for the whole machine, so that two checkouts see each other's names.
HOME = Path("/var/lib/kubedial-sandbox")

_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?")
_KEEPER = "sandbox-keeper"


def check_name(name: str) -> str:
    """Return the name of a sandbox, node or daemon, unless it is unfit to name a file."""
    if not _NAME.fullmatch(name):
        raise SandboxError(
            f"{name!r} cannot be used as a name",
            "Use up to 63 lower-case letters and digits, with hyphens or dots between them.",
        )
    return name


class Footprint:
    def __init__(self, name: str) -> None:
        self.name = check_name(name)
        self.directory = HOME / name
        self._lock: int | None = None

    @classmethod
    def find_live(cls, name: str) -> Self:
        footprint = cls(name)
        with locked(HOME):
            _clear_abandoned()
            if not footprint.directory.exists():
                raise SandboxError(
                    f"no sandbox named {name} is up",
                    f"Start it: python -m sandbox up --name {name}",
                )
        return footprint

    def claim(self) -> None:
        """Take the name, unless a live sandbox has it."""
        with locked(HOME):
            _clear_abandoned()
            if self.directory.exists():
                raise self._in_use()
            cgroups = [f"{each.parent}/kubedial-{self.name}\n" for each in hierarchies()]
            self.directory.mkdir(mode=0o700)  # it holds the keys to nodes that run as root
            self._lock = _try_lock(self.directory)
            # Recorded before they exist, so that no crash can leave one that nobody knows of.
            (self.directory / "cgroups.new").write_text("".join(cgroups))
            (self.directory / "cgroups.new").rename(self.directory / "cgroups")
            (self.directory / "daemons").mkdir()
            self.cgroup.create()
            self.cgroup.delegate()
            self._control_cgroup.create()

    def keep(self) -> None:
        """Share the lock with a process of the sandbox, so that it stays alive without us."""
        if self._lock is not None:
            self.spawn(_KEEPER, "sleep", "infinity", pass_fds=[self._lock])
            self._unlock()

    def release(self) -> None:
        """Remove it all, if this process claimed it and has not chosen to keep it."""
        if self._lock is not None:
            try:
                self._remove()
            finally:
                self._unlock()

    def destroy(self) -> None:
        """Remove it all, unless another process is still using it."""
        self.release()
        with locked(HOME):
            self.daemon(_KEEPER).kill()
            _clear_abandoned()
            if self.directory.exists():
                raise self._in_use()

    @property
    def cgroup(self) -> Cgroup:
        record = self.directory / "cgroups"
        return Cgroup(tuple(map(Path, record.read_text().splitlines() if record.exists() else [])))

    def require_up(self) -> None:
        if not self.cgroup.directories:
            raise SandboxError(f"sandbox {self.name} is not up")

    def cgroup_prefix(self) -> tuple[str, ...]:
        """Return the start of a command line whose processes will end with the sandbox."""
        self.require_up()
        return self._control_cgroup.cgroup_prefix()

    def daemon(self, name: str) -> Daemon:
        files = self.directory / "daemons"
        return Daemon(Process.load(files / f"{name}.pid"), files / f"{name}.log")

    def spawn(
        self,
        name: str,
        *argv: Argument,
        env: Mapping[str, str] | None = None,
        stdin: int = subprocess.DEVNULL,
        pass_fds: Sequence[int] = (),
    ) -> Daemon:
        """Start a daemon. A name can be used again once its process has gone; the log goes on."""
        previous = self.daemon(name)
        if previous.running:
            raise SandboxError(
                f"{name} already runs in {self.name}", "End it, or use another name."
            )
        command = [*self.cgroup_prefix(), *argv]
        with previous.log.open("ab") as log:
            child = subprocess.Popen(
                command,
                stdin=stdin,
                stdout=log,
                stderr=log,
                env=env,
                pass_fds=pass_fds,
                start_new_session=True,  # Ctrl-C is for us, who then end things in order
            )
        Process.of(child.pid).save(previous.log.with_suffix(".pid"))
        threading.Thread(target=child.wait, name=f"reap {name}", daemon=True).start()
        return self.daemon(name)

    @property
    def _control_cgroup(self) -> Cgroup:
        """The cgroup of what runs outside the nodes. One hierarchy is enough to track that."""
        return Cgroup(self.cgroup.child("control").directories[-1:])

    def _remove(self) -> None:
        self.cgroup.destroy()
        shutil.rmtree(self.directory)

    def _unlock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def _in_use(self) -> SandboxError:
        if self.daemon(_KEEPER).running:
            fix = f"Use another name, or take it down: python -m sandbox down --name {self.name}"
        else:
            fix = "It belongs to a command that is still running, and ends with that command."
        return SandboxError(f"sandbox {self.name} is in use", fix)


def _clear_abandoned() -> None:
    """Remove each sandbox whose owner has died. The caller holds the lock on HOME."""
    for directory in HOME.iterdir():
        if directory.is_dir() and _NAME.fullmatch(directory.name):
            footprint = Footprint(directory.name)
            footprint._lock = _try_lock(directory)
            footprint.release()


def _try_lock(directory: Path) -> int | None:
    try:
        descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    except FileNotFoundError:  # its owner has just removed it
        return None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    if not directory.exists():  # likewise, between our open and our lock
        os.close(descriptor)
        return None
    return descriptor
