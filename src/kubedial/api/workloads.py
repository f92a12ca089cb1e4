"""A Node and its Pods, as the engine's prediction of harm takes them."""

import functools
from collections import Counter
from collections.abc import Iterable, Mapping
from fractions import Fraction

from kubedial.api.core import Node, Pod
from kubedial.engine.harm import Occupancy, Workload
from kubedial.engine.scalars import parse_quantity


def occupancy_of(node: Node, pods: Iterable[Pod]) -> Occupancy:
    """What the API knows of a node's load. Only the node itself knows what is really in use."""
    # A starting kubelet reads its static pods first, then admits the others by age.
    by_admission = sorted(
        (pod for pod in pods if not pod.ended),
        key=lambda pod: (not pod.static, str(pod.metadata.creation_timestamp), pod.full_name),
    )
    capacity = _amounts(node.status.capacity)
    return Occupancy(
        pods=tuple(_workload(pod, node) for pod in by_admission),
        huge_page_bytes=sum(capacity[name] for name in capacity if name.startswith("hugepages-"))
        // 1000,
    )


def _workload(pod: Pod, node: Node) -> Workload:
    return Workload(
        name=pod.full_name,
        requests={name: Fraction(amount, 1000) for name, amount in _requests(pod).items()},
        sysctls=tuple(sysctl.name for sysctl in pod.spec.security_context.sysctls),
        belongs=pod.belongs_on(node),
        static=pod.static,
        drainable=pod.drainable,
    )


def _requests(pod: Pod) -> Counter[str]:
    """The most that the pod asks for at any point of its life, in thousandths."""
    sidecars: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in pod.spec.init_containers:
        requests = _amounts(container.resources.requests)
        peak |= sidecars + requests
        if container.restart_policy == "Always":
            sidecars += requests
    running = sum((_amounts(each.resources.requests) for each in pod.spec.containers), sidecars)
    # Requests made for the pod as a whole take the place of its containers' own.
    total = Counter({**(peak | running), **_amounts(pod.spec.resources.requests)})
    return total + _amounts(pod.spec.overhead)


def _amounts(quantities: Mapping[str, str]) -> Counter[str]:
    return Counter({name: _thousandths(text) for name, text in quantities.items()})


@functools.lru_cache(maxsize=1024)  # A cluster has many pods, and few different requests.
def _thousandths(quantity: str) -> int:
    return int(parse_quantity(quantity) * 1000)
