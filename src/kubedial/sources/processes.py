"""Finds a process by its ancestry. A name alone proves nothing, since any user can choose one."""

import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

TICK = 1 / os.sysconf("SC_CLK_TCK")
"""The precision of a process's start time, in seconds."""

# The fields of /proc/PID/stat, counted from after the name.
_STATE, _PARENT, _START_TIME = 0, 1, 19


class Process(NamedTuple):
    pid: int
    name: str
    parent: int
    start_ticks: int

    @property
    def id(self) -> str:
        """It is unique within a boot, which the pid is not."""
        return f"{self.pid}@{self.start_ticks}"

    @property
    def started_at(self) -> float:
        return to_monotonic(self.start_ticks * TICK)

    def is_alive(self) -> bool:
        now = read_process(self.pid)
        return now is not None and now.id == self.id


def to_monotonic(uptime: float) -> float:
    """Convert seconds since the boot, which also count while the machine is suspended."""
    return uptime - time.clock_gettime(time.CLOCK_BOOTTIME) + time.monotonic()


def read_process(pid: int) -> Process | None:
    """Return the process, or None if it has ended."""
    try:
        head, _, tail = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")
    except OSError:
        return None
    if not (fields := tail.split()) or fields[_STATE] in (b"Z", b"X"):
        return None
    name = os.fsdecode(head.partition(b"(")[2])
    return Process(pid, name, int(fields[_PARENT]), int(fields[_START_TIME]))


def read_command_line(pid: int) -> str:
    """Return the process's arguments, joined by spaces, or "" if it has ended."""
    try:
        return os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).replace("\0", " ")
    except OSError:
        return ""


def find_descendants(main: int) -> Iterator[Process]:
    """Yield the children of a unit's main process, and then theirs, but none of containerd's.

    With a log file, k3s and RKE2 run themselves again as a child, which then starts the rest.
    Cgroups would not do: a kubelet may leave the unit's, and the pods' shims stay in it.
    """
    pids = (int(each.name) for each in Path("/proc").iterdir() if each.name.isdecimal())
    processes = [*filter(None, map(read_process, pids))] if main else []
    yield from (children := [each for each in processes if each.parent == main])
    parents = {each.pid for each in children if not each.name.startswith("containerd")}
    yield from (each for each in processes if each.parent in parents)


def find_child_kubelet(main: int) -> Process | None:
    return next((each for each in find_descendants(main) if each.name.startswith("kubelet")), None)


def find_embedded_kubelet(main: int) -> int:
    """Return the pid of the k3s process that holds the kubelet's ports."""
    # With a log file, it runs itself again as /proc/self/exe.
    own = (each for each in find_descendants(main) if each.name.startswith(("k3s", "exe")))
    return next((each.pid for each in own), main)
