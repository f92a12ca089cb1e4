"""Converts a Node and its Pods into the input of the engine's checks for risks to pods."""

import functools
from collections import Counter
from collections.abc import Iterable, Mapping
from fractions import Fraction

from kubedial.api.core import Node, Pod, Taint
from kubedial.api.pod_features import find_features
from kubedial.engine.change.pod_risk.occupancy import Occupancy, Workload
from kubedial.engine.scalars import parse_quantity

_MEMORY_PRESSURE = Taint(key="node.kubernetes.io/memory-pressure", effect="NoSchedule")


def build_occupancy(node: Node, pods: Iterable[Pod]) -> Occupancy:
    """Return what the API knows of a node's load. Only the node knows what is really in use."""
    # A starting kubelet reads its static pods first, then admits the others by age.
    by_admission = sorted(
        (pod for pod in pods if not pod.ended),
        key=lambda pod: (not pod.static, str(pod.metadata.creation_timestamp), pod.full_name),
    )
    capacity = _parse_amounts(node.status.capacity)
    huge_pages = sum(capacity[name] for name in capacity if name.startswith("hugepages-"))
    workloads = tuple(_build_workload(pod, node) for pod in by_admission)
    return Occupancy(pods=workloads, huge_page_bytes=huge_pages // 1000)


def _build_workload(pod: Pod, node: Node) -> Workload:
    return Workload(
        name=pod.full_name,
        uid=pod.uid_on_node,
        requests={name: Fraction(amount, 1000) for name, amount in _sum_requests(pod).items()},
        sysctls=tuple(sysctl.name for sysctl in pod.spec.security_context.sysctls),
        features=functools.partial(find_features, pod),
        fits_node=pod.fits_node(node),
        static=pod.static,
        critical=pod.critical,
        tolerates_memory_pressure=pod.status.qos_class != "BestEffort"
        or pod.tolerates(_MEMORY_PRESSURE),
        drainable=pod.drainable,
    )


def _sum_requests(pod: Pod) -> Counter[str]:
    """Return the most that the pod is granted at any point of its life, in thousandths."""
    sidecars: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in pod.spec.init_containers:
        requests = _parse_amounts(pod.allocated_to(container))
        peak |= sidecars + requests
        if container.restart_policy == "Always":
            sidecars += requests
    running = sum(map(_parse_amounts, map(pod.allocated_to, pod.spec.containers)), sidecars)
    # Requests made for the pod as a whole replace those of its containers.
    total = peak | running if peak else running
    if pod.spec.resources.requests:
        total = Counter({**total, **_parse_amounts(pod.allocated_at_pod_level)})
    return total + _parse_amounts(pod.spec.overhead) if pod.spec.overhead else total


def _parse_amounts(quantities: Mapping[str, str]) -> Counter[str]:
    return Counter({name: _parse_thousandths(text) for name, text in quantities.items()})


@functools.lru_cache(maxsize=1024)  # A cluster has many pods, and few different requests.
def _parse_thousandths(quantity: str) -> int:
    return int(parse_quantity(quantity) * 1000)
