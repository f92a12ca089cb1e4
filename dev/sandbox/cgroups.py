"""Cgroups: they fence each node's kubelet in, and say which processes are a sandbox's."""

import errno
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from sandbox.errors import SandboxError
from sandbox.processes import Process
from sandbox.waiting import wait_for

_MOUNT = Path("/sys/fs/cgroup")
_KUBELET_CONTROLLERS = {"cpu", "cpuset", "memory", "pids"}

# Moves the shell into each cgroup before `--`, then becomes the command after it.
_JOIN = 'until [ "$1" = -- ]; do echo 0 > "$1/cgroup.procs" || exit; shift; done; shift; exec "$@"'


@dataclass(frozen=True)
class Hierarchy:
    """One of the host's cgroup file systems."""

    mount_point: str
    type: str
    options: str
    parent: Path
    """Where in it the sandboxes of this process go."""


def hierarchies() -> list[Hierarchy]:
    if (_MOUNT / "cgroup.controllers").exists():
        return [_unified_hierarchy()]
    found = []
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, own = line.split(":", 2)
        mount_point = _MOUNT / (controllers.removeprefix("name=") or "unified")
        if not mount_point.is_dir():
            continue
        options = f"none,{controllers}" if controllers.startswith("name=") else controllers
        kind = "cgroup" if controllers else "cgroup2"
        # Below the caller's own cgroup, so that the caller's limits hold for the nodes too.
        found.append(Hierarchy(str(mount_point), kind, options, mount_point / own.lstrip("/")))
    return found


def _unified_hierarchy() -> Hierarchy:
    # In cgroup v2, only the root may both hold processes and hand controllers down.
    switches = _MOUNT / "cgroup.subtree_control"
    if missing := sorted(_KUBELET_CONTROLLERS - set(switches.read_text().split())):
        raise SandboxError(
            f"the kubelet needs cgroup controllers that are off here: {', '.join(missing)}",
            f"Turn them on: echo +{' +'.join(missing)} > {switches}",
        )
    return Hierarchy(str(_MOUNT), "cgroup2", "", _MOUNT)


@dataclass(frozen=True)
class Cgroup:
    """One cgroup, as its directory in each hierarchy."""

    directories: tuple[Path, ...]

    def child(self, name: str) -> Self:
        return type(self)(tuple(directory / name for directory in self.directories))

    def create(self) -> None:
        for directory in self.directories:
            directory.mkdir(exist_ok=True)
            if (directory / "cgroup.controllers").exists():
                continue
            for name in ("cpuset.cpus", "cpuset.mems"):  # in v1, empty until someone fills them
                if (directory / name).exists():
                    (directory / name).write_text((directory.parent / name).read_text())

    def delegate(self) -> None:
        """Hand every cgroup v2 controller down. From then on, only children can hold processes."""
        for directory in self.directories:
            if (directory / "cgroup.controllers").exists():
                for controller in (directory / "cgroup.controllers").read_text().split():
                    (directory / "cgroup.subtree_control").write_text(f"+{controller}")

    def set_cpu_weight(self, times_the_default: int) -> None:
        """Give it more of the CPU than its siblings get, whenever they compete for it."""
        for directory in self.directories:
            for name, default in (("cpu.shares", 1024), ("cpu.weight", 100)):  # v1 and v2
                if (directory / name).exists():
                    (directory / name).write_text(str(default * times_the_default))

    def cgroup_prefix(self) -> tuple[str, ...]:
        """Return the start of a command line that runs the rest of it in this cgroup."""
        return ("/bin/sh", "-c", _JOIN, "sandbox", *map(str, self.directories), "--")

    def processes(self) -> list[Process]:
        """Return every process in this cgroup or below it."""
        candidates = [Process.of(pid) for pid in self._pids()]
        # A pid that is listed both before and after its start time was read has not changed hands
        # to an outsider.
        members = self._pids()
        return [process for process in candidates if process.pid in members]

    def destroy(self) -> None:
        """Kill all that runs in it, and remove it."""
        wait_for(self._try_to_destroy, f"the processes in {self.directories[:1]} to exit")

    def _try_to_destroy(self) -> bool:
        for process in self.processes():
            process.end()
        try:
            for directory in self._tree():
                with suppress(FileNotFoundError):
                    directory.rmdir()
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
            return False
        return True

    def _pids(self) -> set[int]:
        pids: set[int] = set()
        for directory in self._tree():
            with suppress(OSError):  # systemd and the kubelet remove cgroups as we read
                pids.update(map(int, (directory / "cgroup.procs").read_text().split()))
        return pids

    def _tree(self) -> list[Path]:
        """Return all its directories, children before their parents."""
        return [
            Path(path) for top in self.directories for path, _, _ in os.walk(top, topdown=False)
        ]
