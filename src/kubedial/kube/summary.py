"""Reads what a host uses outside its pods from its kubelet's summary, through the API server."""

import msgspec

from kubedial.api.core import NODES, Node
from kubedial.api.host_use import Amount, HostUse, Level
from kubedial.api.meta import Model
from kubedial.kube import errors
from kubedial.kube.client import Client, build_path


class _Use(Model, frozen=True, kw_only=True):
    usage_nano_cores: Amount | None = None
    working_set_bytes: Amount | None = None


class _Disk(Model, frozen=True, kw_only=True):
    capacity_bytes: Amount = 0
    available_bytes: Amount = 0
    used_bytes: Amount = 0


class _Cgroup(Model, frozen=True, kw_only=True):
    name: str = ""
    cpu: _Use = _Use()
    memory: _Use = _Use()


class _Runtime(Model, frozen=True, kw_only=True):
    image_fs: _Disk = _Disk()


class _Limits(Model, frozen=True, kw_only=True):
    maxpid: Amount | None = None


class _Node(_Cgroup, frozen=True, kw_only=True):
    system_containers: tuple[_Cgroup, ...] = ()
    fs: _Disk | None = None
    runtime: _Runtime = _Runtime()
    rlimit: _Limits = _Limits()


class _Pod(Model, frozen=True, kw_only=True):
    storage: _Disk = msgspec.field(default=_Disk(), name="ephemeral-storage")


class Summary(Model, frozen=True, kw_only=True):
    node: _Node
    pods: tuple[_Pod, ...] | None = None

    @property
    def max_pids(self) -> int | None:
        return self.node.rlimit.maxpid

    def compute_host_use(self) -> HostUse:
        """Pids are left out: a summary counts the node's threads, but only the pods' processes."""
        node = self.node
        pods = next((each for each in node.system_containers if each.name == "pods"), _Cgroup())
        return HostUse(
            memory_bytes=_subtract(node.memory.working_set_bytes, pods.memory.working_set_bytes),
            millicores=_subtract(node.cpu.usage_nano_cores, pods.cpu.usage_nano_cores, 10**6),
            disk_bytes=self._compute_disk_use(),
            pods=_subtract(len(self.pods or ()), 0),
            pod_memory_bytes=_subtract(pods.memory.working_set_bytes, 0),
        )

    def _compute_disk_use(self) -> Level | None:
        disk, images = self.node.fs, self.node.runtime.image_fs
        if disk is None:
            return None
        of_pods = sum(pod.storage.used_bytes for pod in self.pods or ())
        of_images = images.used_bytes if images.capacity_bytes == disk.capacity_bytes else 0
        return _subtract(disk.capacity_bytes - disk.available_bytes, of_pods + of_images)


def _subtract(total: int | None, part: int | None, unit: int = 1) -> Level | None:
    if total is None or part is None:
        return None
    amount = max(total - part, 0) // unit
    return Level(high=amount, peak=amount)


def read_summary(client: Client, node: Node, timeout: float, *, brief: bool) -> Summary | None:
    """Return None if it cannot be read. A `brief` one has only CPU and memory, and costs less."""
    query = {"only_cpu_and_memory": "true"} if brief else {}
    path = build_path(NODES, node.metadata.name, "proxy/stats/summary", **query)
    try:
        reply = client.request("GET", path, tries=2, timeout=timeout)
        return msgspec.json.decode(reply, type=Summary)
    except errors.KubeconfigError:
        raise
    except (errors.ClusterError, msgspec.DecodeError, UnicodeError, RecursionError):
        return None
