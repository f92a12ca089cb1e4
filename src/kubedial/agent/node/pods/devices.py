"""Finds the containers that could lose a device if systemd reloads.

A reload makes systemd write each container's device rules again from what it knows. It does not
know of a device that a runtime hook has allowed, as NVIDIA's does, or of one that has no link
in /dev/char.
"""

import contextlib
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

from kubedial.agent.node.kubelet.pod_resources import list_allocations
from kubedial.agent.node.kubelet.probes import get_root_dir
from kubedial.agent.node.pods import cri
from kubedial.agent.storage import atomic_files
from kubedial.engine.effective import Effective

_CONTAINER_ID = re.compile(r"[0-9a-f]{64}")
_GPU = re.compile(r"gpu|^nvidia\.com/")
_IN_EVERY_CONTAINER = ("console", "full", "null", "ptmx", "random", "tty", "urandom", "zero")
_WITHOUT_DEVICES = ("mqueue", "pts", "shm")
# The agent has a /dev of its own.
_HOST_LINKS = Path("/proc/1/root/dev/char")


def find_holders(config: Effective | None) -> list[str]:
    """Return each as "POD (DEVICE)". Without the kubelet's `config`, only containers are named."""
    containers, holders, pods = dict(_find_containers_with_devices()), {}, {}
    if config:
        # A GPU counts by its allocation too, because /proc does not show a virtual machine's /dev.
        allocations = list_allocations(get_root_dir(config))
        holders = {pod: resource for pod, resource in allocations if _GPU.search(resource)}
    if config and containers:
        pods = cri.map_containers_to_pods(cri.get_endpoint(config))
    holders |= {pods.get(key, f"container {key[:12]}"): each for key, each in containers.items()}
    return [f"{who} ({device})" for who, device in sorted(holders.items())]


def _find_containers_with_devices() -> Iterator[tuple[str, str]]:
    """Yield the ID of each such container, and the first of its devices."""
    inspected = set()
    for process in Path("/proc").glob("[0-9]*"):
        match = _CONTAINER_ID.search(atomic_files.read_text(process / "cgroup"))
        if not match or match[0] in inspected:
            continue
        # A privileged container may use every device. Only it has no read-only /proc/sys.
        if " /proc/sys " in atomic_files.read_text(process / "mountinfo"):
            inspected.add(match[0])
            if device := next(_find_devices_at_risk(process / "root/dev"), None):
                yield match[0], f"/dev/{device}"


def _find_devices_at_risk(dev: Path) -> Iterator[Path]:
    for parent, children, names in os.walk(dev):
        at_top = parent == str(dev)
        children[:] = [each for each in children if at_top and each not in _WITHOUT_DEVICES]
        for file in (Path(parent, name) for name in sorted(names)):
            with contextlib.suppress(OSError):
                found, name = file.lstat(), file.relative_to(dev)
                if stat.S_ISCHR(found.st_mode) and str(name) not in _IN_EVERY_CONTAINER:
                    link = _HOST_LINKS / f"{os.major(found.st_rdev)}:{os.minor(found.st_rdev)}"
                    if str(name).startswith("nvidia") or not link.is_symlink():
                        yield name
