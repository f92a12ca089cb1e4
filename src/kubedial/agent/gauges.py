"""What is in use on this node, measured as the kubelet's eviction manager measures it."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from kubedial.agent.probes import root_folder
from kubedial.agent.runtime import image_folder
from kubedial.engine.effective import Effective
from kubedial.engine.facts import HostFacts
from kubedial.engine.harm import Gauge

_CGROUPS = Path("/sys/fs/cgroup")


def read_signals(config: Effective, facts: HostFacts) -> dict[str, Gauge]:
    """A signal that cannot be read is left out."""
    endpoint = config.get("imageServiceEndpoint") or config.get("containerRuntimeEndpoint")
    signals = dict(_file_system("nodefs", root_folder(config)))
    signals.update(_file_system("imagefs", image_folder(endpoint or "")))
    used = _working_set("", facts)
    if facts.memory_bytes and used is not None:
        signals["memory.available"] = Gauge(facts.memory_bytes - used, facts.memory_bytes)
    if facts.max_pids:
        tasks = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[2])
        signals["pid.available"] = Gauge(facts.max_pids - tasks, facts.max_pids)
    return signals


def read_pod_memory(config: Effective, facts: HostFacts) -> int | None:
    root = config.get("cgroupRoot", default="").strip("/")
    slices = f"{root}.slice/{root}-kubepods.slice" if root else "kubepods.slice"
    readings = (_working_set(path, facts) for path in (slices, str(Path(root, "kubepods"))))
    return next((each for each in readings if each is not None), None)


def _file_system(name: str, folder: str | None) -> Iterator[tuple[str, Gauge]]:
    with contextlib.suppress(OSError):
        stats = os.statvfs(folder or "")
        size = stats.f_frsize
        yield f"{name}.available", Gauge(stats.f_bavail * size, stats.f_blocks * size)
        yield f"{name}.inodesFree", Gauge(stats.f_ffree, stats.f_files)


def _working_set(cgroup: str, facts: HostFacts) -> int | None:
    """Memory in use, less the file cache that is first to be given up."""
    version_1 = facts.cgroup_version == 1
    folder = _CGROUPS / ("memory" if version_1 else "") / cgroup
    try:
        lines = (line.split() for line in (folder / "memory.stat").read_text().splitlines())
        stats = {name: int(value) for name, value in lines}
        usage = folder / ("memory.usage_in_bytes" if version_1 else "memory.current")
        # The root of cgroup v2 has no total of its own.
        used = int(usage.read_text()) if usage.exists() else stats["anon"] + stats["file"]
        return max(used - stats["total_inactive_file" if version_1 else "inactive_file"], 0)
    except (OSError, ValueError, KeyError):
        return None
