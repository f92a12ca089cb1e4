"""Asks the kubelet's pod resources API about devices. Without an answer, there are none."""

import contextlib
from collections import Counter
from collections.abc import Iterator

from kubedial.agent.node.grpc import Channel, Message

# Field numbers from k8s.io/kubelet/pkg/apis/podresources/v1/api.proto.
_REPLY_ITEMS = 1
_POD_NAME, _POD_NAMESPACE, _POD_CONTAINERS = 1, 2, 3
_CONTAINER_DEVICES = 2
_DEVICES_RESOURCE, _DEVICES_IDS = 1, 2


def count_devices(root_dir: str) -> dict[str, int]:
    """Count the healthy devices by resource. After a restart, plugins must register them again."""
    counts: Counter[str] = Counter()
    for devices in _list(root_dir, "GetAllocatableResources"):
        counts[devices.text(_DEVICES_RESOURCE)] += len(devices.texts(_DEVICES_IDS))
    return dict(counts)


def list_allocations(root_dir: str) -> Iterator[tuple[str, str]]:
    """Yield a pod's NAMESPACE/NAME and a resource, for each kind of device that a pod has."""
    for pod in _list(root_dir, "List"):
        name = f"{pod.text(_POD_NAMESPACE)}/{pod.text(_POD_NAME)}"
        for container in pod.messages(_POD_CONTAINERS):
            for devices in container.messages(_CONTAINER_DEVICES):
                yield name, devices.text(_DEVICES_RESOURCE)


def _list(root_dir: str, method: str) -> list[Message]:
    with contextlib.suppress(OSError), Channel(f"{root_dir}/pod-resources/kubelet.sock") as channel:
        return channel.call(f"/v1.PodResourcesLister/{method}").messages(_REPLY_ITEMS)
    return []
