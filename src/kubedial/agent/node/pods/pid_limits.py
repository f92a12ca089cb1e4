"""Asks the kernel which pods have run out of process IDs."""

import threading
from pathlib import Path

from kubedial.agent.decide.signals.pod_history import ALL_PODS
from kubedial.agent.node.pods.usage import find_pod_cgroups
from kubedial.engine.effective import Effective
from kubedial.engine.rules.cgroups import list_pods_cgroups

_HIERARCHIES = ("/sys/fs/cgroup/pids", "/sys/fs/cgroup")  # Of cgroup v1, and of v2.
# The cgroup of a pod that has failed is removed within a second.
_INTERVAL = 0.2


class PidLimitWatch:
    """Polls the pods' cgroups from its creation until `stop`."""

    def __init__(self, config: Effective) -> None:
        paths = (Path(top + each) for top in _HIERARCHIES for each in list_pods_cgroups(config))
        pods_cgroup = next(filter(Path.is_dir, paths), None)
        self._stopping = threading.Event()
        self.reached: frozenset[str] | None = None
        """The UIDs of the pods that have reached their limit. None if the kernel does not tell."""
        # Before Linux 6.1, all trace of a refused fork goes with the container.
        if pods_cgroup and (pods_cgroup / "pids.peak").exists():
            self.reached = frozenset()
            threading.Thread(target=self._run, args=(pods_cgroup,), daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def _run(self, pods_cgroup: Path) -> None:
        found: set[str] = set()
        while not self._stopping.wait(_INTERVAL):
            if _has_reached_limit(pods_cgroup):
                found.add(ALL_PODS)
            pods = find_pod_cgroups(pods_cgroup)
            found.update(uid for uid, cgroup in pods if _has_reached_limit(cgroup))
            self.reached = frozenset(found)


def _has_reached_limit(cgroup: Path) -> bool:
    try:
        return int((cgroup / "pids.max").read_text()) <= int((cgroup / "pids.peak").read_text())
    except (OSError, ValueError):  # It has gone, or its limit is "max".
        return False
