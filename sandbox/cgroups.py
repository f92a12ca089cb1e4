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
    """One cgroup, as its folder in each hierarchy."""

    folders: tuple[Path, ...]

    def child(self, name: str) -> Self:
        return type(self)(tuple(folder / name for folder in self.folders))

    def create(self) -> None:
        for folder in self.folders:
            folder.mkdir(exist_ok=True)
            if (folder / "cgroup.controllers").exists():
                continue
            for name in ("cpuset.cpus", "cpuset.mems"):  # in v1, empty until someone fills them
                if (folder / name).exists():
                    (folder / name).write_text((folder.parent / name).read_text())

    def delegate(self) -> None:
        """Hand every cgroup v2 controller down. From then on, only children can hold processes."""
        for folder in self.folders:
            if (folder / "cgroup.controllers").exists():
                for controller in (folder / "cgroup.controllers").read_text().split():
                    (folder / "cgroup.subtree_control").write_text(f"+{controller}")

    def launcher(self) -> tuple[str, ...]:
        """The start of a command line that runs the rest of it in this cgroup."""
        return ("/bin/sh", "-c", _JOIN, "sandbox", *map(str, self.folders), "--")

    def processes(self) -> list[Process]:
        """Every process in this cgroup or below it."""
        candidates = [Process.of(pid) for pid in self._pids()]
        # A pid that is listed both before and after its start time was read has not changed hands
        # to an outsider.
        members = self._pids()
        return [process for process in candidates if process.pid in members]

    def destroy(self) -> None:
        """Kill all that runs in it, and remove it."""
        wait_for(self._try_to_destroy, f"the processes in {self.folders[:1]} to exit")

    def _try_to_destroy(self) -> bool:
        for process in self.processes():
            process.end()
        try:
            for folder in self._tree():
                with suppress(FileNotFoundError):
                    folder.rmdir()
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
            return False
        return True

    def _pids(self) -> set[int]:
        pids: set[int] = set()
        for folder in self._tree():
            with suppress(OSError):  # systemd and the kubelet remove cgroups as we read
                pids.update(map(int, (folder / "cgroup.procs").read_text().split()))
        return pids

    def _tree(self) -> list[Path]:
        """All its folders, children before their parents."""
        return [Path(path) for top in self.folders for path, _, _ in os.walk(top, topdown=False)]
