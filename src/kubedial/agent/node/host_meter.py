"""Measures what the host uses outside pods: each total, less the share of the pods' cgroup."""

import contextlib
import os
import re
import time
from pathlib import Path

from kubedial.agent.decide.use_history import Reading
from kubedial.agent.node.kubelet.probes import get_root_dir
from kubedial.agent.node.pods import cri
from kubedial.agent.node.pods.usage import Cgroups, count_tasks
from kubedial.agent.storage.atomic_files import read_text
from kubedial.engine.effective import Effective
from kubedial.engine.rules.cgroups import list_pods_cgroups

_PROC = Path("/proc")
_DISK_INTERVAL = 3600
_MOST_POD_FILES = 20_000
"""If the pods have more files than this, adding them up would cost too much."""


class HostMeter:
    def __init__(self, cgroups: Cgroups) -> None:
        self._cgroups = cgroups
        self._cpu: tuple[float, float, float] | None = None
        """The time of the last reading, and the CPU seconds of the node and of its pods then."""
        self._disk: tuple[float, int | None] = (float("-inf"), None)

    def read(self, config: Effective) -> Reading | None:
        """Return None while the pods have no cgroup, since nothing then tells them apart."""
        cgroups, now = self._cgroups, time.monotonic()
        pods = next(filter(cgroups.exists, list_pods_cgroups(config)), None)
        if pods is None:
            return None
        if now - self._disk[0] >= _DISK_INTERVAL:
            self._disk = now, _measure_disk(config)
        # Only in a container does the top cgroup count its tasks. /proc is then not the node's own.
        in_container = cgroups.pids("/")
        memory = cgroups.needed_memory("/") if in_container else _read_needed_memory()
        pod_memory = cgroups.needed_memory(pods)
        reading = {
            "memory_bytes": _subtract(memory, pod_memory),
            "millicores": self._measure_cpu(pods),
            "pids": _subtract(in_container or count_tasks(), cgroups.pids(pods)),
            "disk_bytes": self._disk[1],
            "pods": cgroups.count_pods(pods),
            "pod_memory_bytes": pod_memory,
            **{f"{each}_pressure": _read_pressure(each) for each in ("memory", "cpu", "io")},
        }
        return {name: amount for name, amount in reading.items() if amount is not None}

    def _measure_cpu(self, pods: str) -> int | None:
        total, of_pods = self._cgroups.cpu_seconds("/"), self._cgroups.cpu_seconds(pods)
        before = self._cpu
        self._cpu = None if total is None or of_pods is None else (time.monotonic(), total, of_pods)
        if before is None or self._cpu is None:
            return None
        seconds, total, of_pods = (new - old for new, old in zip(self._cpu, before, strict=True))
        # A counter falls if its cgroup was made anew.
        return (
            None if min(total, of_pods) < 0 else max(round((total - of_pods) / seconds * 1000), 0)
        )


def _subtract(total: int | None, part: int | None) -> int | None:
    return None if total is None or part is None else max(total - part, 0)


def _read_needed_memory() -> int | None:
    """Return what the kernel cannot reclaim, and the programs that it would have to read again.

    Huge pages are left out, because the kubelet takes them out of allocatable by itself.
    """
    found = re.findall(r"(\w+): +(\d+) kB", read_text(_PROC / "meminfo"))
    kib = {name: int(amount) for name, amount in found}
    with contextlib.suppress(KeyError):
        return (
            kib["MemTotal"] - kib["MemAvailable"] + kib["Mapped"] - kib.get("Hugetlb", 0)
        ) * 1024
    return None


def _read_pressure(resource: str) -> int | None:
    match = re.match(r"some .*avg60=([0-9.]+)", read_text(_PROC / "pressure" / resource))
    return round(float(match[1])) if match else None


def _measure_disk(config: Effective) -> int | None:
    """Return what is taken of the kubelet's file system, without images and the pods' files."""
    root = Path(get_root_dir(config))
    images = cri.ask_image_store(config.get("imageServiceEndpoint") or cri.get_endpoint(config))
    logs = Path(config.get("podLogsDir") or "/var/log/pods")
    with contextlib.suppress(OSError):
        stats, device = os.statvfs(root), root.stat().st_dev
        taken = (stats.f_blocks - stats.f_bavail) * stats.f_frsize
        if images.mount_point:
            taken -= images.used_bytes if Path(images.mount_point).stat().st_dev == device else 0
            return _subtract(taken, _sum_files([root / "pods", logs], device))
    return None


def _sum_files(directories: list[Path], device: int) -> int | None:
    """Return the space that the files on this device take, or None if there are too many."""
    # A mount point is not even looked at: if its server is gone, that would hang.
    mounts = {line.split()[4] for line in read_text(_PROC / "self/mountinfo").splitlines()}
    waiting, total, seen = [str(each.resolve()) for each in directories], 0, 0
    while waiting:
        with contextlib.suppress(OSError), os.scandir(waiting.pop()) as entries:
            for entry in entries:
                if (seen := seen + 1) > _MOST_POD_FILES:
                    return None
                if entry.path in mounts:
                    continue
                if (stat := entry.stat(follow_symlinks=False)).st_dev == device:
                    total += stat.st_blocks * 512
                    waiting += [entry.path] if entry.is_dir(follow_symlinks=False) else []
    return total
