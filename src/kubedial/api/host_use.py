"""What a node's host uses outside its pods, as its agent has measured it."""

from typing import Annotated

from msgspec import Meta

from kubedial.api.meta import Model

Amount = Annotated[int, Meta(ge=0, le=2**53)]

PERCENTILE = 99
CPU_PERCENTILE = 95
"""A daemon that is short of CPU only runs slower, so more of its bursts are left out."""


class Level(Model, frozen=True, kw_only=True):
    high: Amount
    """The 99th percentile of the busiest day's readings. For CPU it is the 95th."""
    peak: Amount
    """The highest reading."""


class HostUse(Model, frozen=True, kw_only=True):
    minutes: Amount = 0
    """For how long the agent has measured, at one reading a minute. It keeps 14 days."""
    memory_bytes: Level | None = None
    """The memory that the kernel and the processes outside pods need, without file cache."""
    millicores: Level | None = None
    """The CPU time that is used outside pods, as the mean of a minute."""
    pids: Level | None = None
    """The processes and threads outside pods."""
    disk_bytes: Level | None = None
    """What is taken of the kubelet's file system, other than by pods and images."""
    pods: Level | None = None
    """How many pods there are."""
    pod_memory_bytes: Level | None = None
    """The memory that all pods together need."""
    memory_pressure: Level | None = None
    """The percentage of a minute in which some process waited for memory. It needs Linux's PSI."""
    cpu_pressure: Level | None = None
    """The same for CPU."""
    io_pressure: Level | None = None
    """The same for disks."""
