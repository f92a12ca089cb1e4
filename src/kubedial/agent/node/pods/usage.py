"""Measures what is in use on this node, in the way that the kubelet and the kernel do."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from kubedial.agent.node.kubelet.probes import get_root_dir
from kubedial.agent.node.pods.cri import ask_image_store, get_endpoint
from kubedial.engine.change.pod_risk.limits import find_lowered_pod_pids_limit
from kubedial.engine.change.pod_risk.occupancy import Gauge, Occupancy, Usage
from kubedial.engine.effective import Effective
from kubedial.engine.facts import HostFacts
from kubedial.engine.rules.cgroups import list_pods_cgroups, list_reservation_cgroups
from kubedial.sources.facts import cgroup_version

_CGROUPS = Path("/sys/fs/cgroup")
_POD_CGROUP = re.compile(r"pod([0-9a-f_-]{32,36})(?:\.slice)?$")
# What a process cannot do without: its own pages, shared memory, and the programs that it runs.
_NEEDED_MEMORY = {
    1: ("total_rss", "total_shmem", "total_mapped_file"),
    2: ("anon", "shmem", "file_mapped", "kernel_stack", "pagetables", "slab_unreclaimable"),
}


def add_usage(
    occupancy: Occupancy, running: Effective, wanted: Effective, facts: HostFacts
) -> Occupancy:
    """Return `occupancy` with what only the node can measure of a change to `wanted`."""
    cgroups = Cgroups(facts.cgroup_version or 2)
    pods = next(filter(cgroups.exists, list_pods_cgroups(running)), None)
    all_pods = Usage(memory=cgroups.working_set(pods), pids=cgroups.pids(pods)) if pods else Usage()
    each_pod_matters = find_lowered_pod_pids_limit(running, wanted) is not None
    return msgspec.structs.replace(
        occupancy,
        signals=_measure_signals(wanted, facts, cgroups),
        all_pods=all_pods,
        pids_by_pod=cgroups.pids_by_pod(pods) if pods and each_pod_matters else {},
        daemons={
            field: Usage(memory=cgroups.needed_memory(cgroup), pids=cgroups.pids(cgroup))
            for field, cgroup in list_reservation_cgroups(wanted, facts).items()
        },
    )


class Cgroups:
    """Reads cgroups of either version by their path. A figure that cannot be read is None."""

    def __init__(self, version: int) -> None:
        self._version = version

    @classmethod
    def of_host(cls) -> "Cgroups":
        return cls(cgroup_version(_CGROUPS) or 2)

    def exists(self, cgroup: str) -> bool:
        return self._locate("memory", cgroup).is_dir()

    def working_set(self, cgroup: str) -> int | None:
        """Return the memory in use, less the file cache that the kernel would reclaim first."""
        version_1 = self._version == 1
        total = "memory.usage_in_bytes" if version_1 else "memory.current"
        used, stats = _read_int(self._locate("memory", cgroup) / total), self._read_stats(cgroup)
        try:
            if used is None:  # The root of cgroup v2 has no total of its own.
                used = stats["anon"] + stats["file"]
            return max(used - stats["total_inactive_file" if version_1 else "inactive_file"], 0)
        except KeyError:
            return None

    def needed_memory(self, cgroup: str) -> int | None:
        """Return the memory that the processes need. The working set has much cache besides."""
        stats = self._read_stats(cgroup)
        return sum(stats.get(name, 0) for name in _NEEDED_MEMORY[self._version]) if stats else None

    def pids(self, cgroup: str) -> int | None:
        return _read_int(self._locate("pids", cgroup) / "pids.current")

    def cpu_seconds(self, cgroup: str) -> float | None:
        if self._version == 1:
            nanoseconds = _read_int(self._locate("cpuacct", cgroup) / "cpuacct.usage")
            return None if nanoseconds is None else nanoseconds / 1e9
        microseconds = self._read_stats(cgroup, "cpu").get("usage_usec")
        return None if microseconds is None else microseconds / 1e6

    def count_pods(self, pods_cgroup: str) -> int:
        return len(list(find_pod_cgroups(self._locate("memory", pods_cgroup))))

    def pids_by_pod(self, pods_cgroup: str) -> dict[str, int]:
        """Return the number of each pod's processes, by the pod's UID."""
        return {
            uid: count
            for uid, directory in find_pod_cgroups(self._locate("pids", pods_cgroup))
            if (count := _read_int(directory / "pids.current"))
        }

    def _locate(self, controller: str, cgroup: str) -> Path:
        return _CGROUPS / (controller if self._version == 1 else "") / cgroup.lstrip("/")

    def _read_stats(self, cgroup: str, controller: str = "memory") -> dict[str, int]:
        try:
            file = self._locate(controller, cgroup) / f"{controller}.stat"
            lines = file.read_text().splitlines()
            return {name: int(value) for name, value in map(str.split, lines)}
        except (OSError, ValueError):
            return {}


def find_pod_cgroups(pods_cgroup: Path) -> Iterator[tuple[str, Path]]:
    """Yield the UID and the cgroup of each pod below this one, under either cgroup driver."""
    for parent, children, _ in os.walk(pods_cgroup):
        for match in filter(None, map(_POD_CGROUP.search, list(children))):
            children.remove(match.string)
            yield match[1].replace("_", "-"), Path(parent, match.string)


def _measure_signals(config: Effective, facts: HostFacts, cgroups: Cgroups) -> dict[str, Gauge]:
    """Return the eviction signals by name, without those that cannot be read."""
    endpoint = config.get("imageServiceEndpoint") or get_endpoint(config)
    signals = dict(_measure_disk("nodefs", get_root_dir(config)))
    signals.update(_measure_disk("imagefs", ask_image_store(endpoint).mount_point))
    used = cgroups.working_set("/")
    if facts.memory_bytes and used is not None:
        signals["memory.available"] = Gauge(facts.memory_bytes - used, facts.memory_bytes)
    if facts.max_pids:
        signals["pid.available"] = Gauge(facts.max_pids - count_tasks(), facts.max_pids)
    return signals


def count_tasks() -> int:
    """Return how many processes and threads the kernel has."""
    return int(Path("/proc/loadavg").read_text().split()[3].partition("/")[2])


def _measure_disk(name: str, directory: str) -> Iterator[tuple[str, Gauge]]:
    with contextlib.suppress(OSError):
        stats = os.statvfs(directory)
        size = stats.f_frsize
        yield f"{name}.available", Gauge(stats.f_bavail * size, stats.f_blocks * size)
        yield f"{name}.inodesFree", Gauge(stats.f_ffree, stats.f_files)


def _read_int(file: Path) -> int | None:
    try:
        return int(file.read_text())
    except (OSError, ValueError):
        return None
