"""Which running pods a restart would cost. A kubelet stays Ready while it kills them."""

import functools
import operator
from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction

import msgspec

from kubedial.engine.effective import Effective
from kubedial.engine.facts import HostFacts
from kubedial.engine.findings import FieldPath
from kubedial.engine.flags import IGNORE_EVICTION
from kubedial.engine.names import dotted_sysctl
from kubedial.engine.release import Release
from kubedial.engine.scalars import cpus_if_valid, parse_quantity

# The sysctls that a pod may set without being listed, by the first release that allows them.
_SAFE_SYSCTLS = dict.fromkeys(
    (
        "kernel.shm_rmid_forced",
        "net.ipv4.ip_local_port_range",
        "net.ipv4.ip_local_reserved_ports",
        "net.ipv4.ip_unprivileged_port_start",
        "net.ipv4.ping_group_range",
        "net.ipv4.tcp_fin_timeout",
        "net.ipv4.tcp_keepalive_intvl",
        "net.ipv4.tcp_keepalive_probes",
        "net.ipv4.tcp_keepalive_time",
        "net.ipv4.tcp_syncookies",
    ),
    Release(1, 29),
) | dict.fromkeys(("net.ipv4.tcp_rmem", "net.ipv4.tcp_wmem"), Release(1, 32))

_SIGNAL_OF = {"memory": "memory.available", "ephemeral-storage": "nodefs.available"}
_EVICTED_FOR = {
    "memory": ("memory.available", "allocatableMemory.available"),
    "ephemeral-storage": ("nodefs.available", "imagefs.available"),
    "inodes": ("nodefs.inodesFree", "imagefs.inodesFree"),
    "pids": ("pid.available",),
}


class Workload(msgspec.Struct, frozen=True, kw_only=True):
    """A pod, as far as the kubelet's admission looks at it."""

    name: str
    requests: Mapping[str, Fraction] = {}
    sysctls: tuple[str, ...] = ()
    belongs: bool = True
    """Whether its node selector, affinity and tolerations still admit it to this node."""
    static: bool = False
    drainable: bool = True


class Gauge(msgspec.Struct, frozen=True):
    available: int
    capacity: int


class Occupancy(msgspec.Struct, frozen=True, kw_only=True):
    """What runs on a node. What is not known of it predicts nothing."""

    pods: tuple[Workload, ...] = ()
    """In the order in which a starting kubelet admits them."""
    huge_page_bytes: int = 0
    signals: Mapping[str, Gauge] = {}
    """The present reading of each eviction signal."""
    pod_memory_bytes: int | None = None
    """The working set of all pods together."""


class Harm(msgspec.Struct, frozen=True):
    rule: str
    field: FieldPath
    message: str
    pods: tuple[Workload, ...]
    cured_by_drain: bool


def predict_harm(
    before: Effective | None, after: Effective, facts: HostFacts, occupancy: Occupancy
) -> tuple[Harm, ...]:
    """What restarting from `before` into `after` would do to the pods."""
    return (
        *_misplaced(occupancy),
        *_too_few_slots(after, facts, occupancy),
        *_requests_do_not_fit(after, facts, occupancy),
        *_thresholds_crossed(before, after, occupancy),
        *_use_does_not_fit(before, after, facts, occupancy),
        *_sysctls_forbidden(after, occupancy),
        *_static_pods_moved(before, after, occupancy),
    )


def _to(pods: Iterable[Workload], rule: str, field: FieldPath, message: str) -> Iterator[Harm]:
    if harmed := tuple(pods):
        yield Harm(rule, field, message, harmed, any(pod.drainable for pod in harmed))


def _misplaced(occupancy: Occupancy) -> Iterator[Harm]:
    message = (
        "any restart rejects pods whose selector, affinity or tolerations no longer fit the node"
    )
    return _to((pod for pod in occupancy.pods if not pod.belongs), "pod-misplaced", (), message)


def _too_few_slots(after: Effective, facts: HostFacts, occupancy: Occupancy) -> Iterator[Harm]:
    slots, field = after.get("maxPods", default=0), "maxPods"
    by_cores = after.get("podsPerCore", default=0) * len(facts.cpus)
    if 0 < by_cores < slots:
        slots, field = by_cores, "podsPerCore"
    message = f"{field} leaves room for {slots} of the {len(occupancy.pods)} pods on the node"
    return _to(occupancy.pods[max(slots, 0) :], "pod-slots", (field,), message)


def _requests_do_not_fit(
    after: Effective, facts: HostFacts, occupancy: Occupancy
) -> Iterator[Harm]:
    for resource in ("cpu", "memory", "ephemeral-storage"):
        allocatable = _allocatable(after, resource, facts, occupancy)
        if allocatable is None:
            continue
        room, rejected = allocatable, []
        for pod in occupancy.pods:
            request = pod.requests.get(resource, Fraction(0))
            if request > room:
                rejected.append(pod)
            else:
                room -= request
        requested = sum(pod.requests.get(resource, Fraction(0)) for pod in occupancy.pods)
        message = (
            f"allocatable {resource} would be {_amount(resource, allocatable)}, "
            f"and the pods request {_amount(resource, requested)}"
        )
        yield from _to(rejected, "pod-requests", _largest_reservation(after, resource), message)


def _use_does_not_fit(
    before: Effective | None, after: Effective, facts: HostFacts, occupancy: Occupancy
) -> Iterator[Harm]:
    used = occupancy.pod_memory_bytes
    allocatable = _allocatable(after, "memory", facts, occupancy)
    if used is None or allocatable is None or used <= allocatable:
        return
    if "pods" not in after.get("enforceNodeAllocatable", default=()):
        return
    if before and "pods" in before.get("enforceNodeAllocatable", default=()):
        formerly = _allocatable(before, "memory", facts, occupancy)
        if formerly is not None and formerly <= allocatable:
            return
    message = (
        f"allocatable memory would be {_amount('memory', allocatable)}, "
        f"and the pods use {_amount('memory', used)}"
    )
    field = _largest_reservation(after, "memory")
    yield from _to(_evictable(occupancy), "pod-memory-use", field, message)


def _thresholds_crossed(
    before: Effective | None, after: Effective, occupancy: Occupancy
) -> Iterator[Harm]:
    for field in ("evictionHard", "evictionSoft"):
        for signal, gauge in occupancy.signals.items():
            threshold = _threshold(after, field, signal, gauge.capacity)
            formerly = _threshold(before, field, signal, gauge.capacity) if before else 0
            if threshold > max(gauge.available, formerly):
                left = f"{100 * gauge.available / max(gauge.capacity, 1):.0f}%"
                message = (
                    f"{field} {signal} of {after.get(field, signal)} is crossed already "
                    f"({_amount(signal, gauge.available)}, or {left}, is left)"
                )
                # An empty node is no cure: under pressure it would take no pod again.
                yield Harm("pod-eviction", (field, signal), message, _evictable(occupancy), False)


def _sysctls_forbidden(after: Effective, occupancy: Occupancy) -> Iterator[Harm]:
    patterns = [dotted_sysctl(each) for each in after.get("allowedUnsafeSysctls", default=())]

    def allowed(name: str) -> bool:
        safe = name in _SAFE_SYSCTLS and _SAFE_SYSCTLS[name] <= after.release
        return safe or any(
            name.startswith(each[:-1]) if each.endswith("*") else name == each for each in patterns
        )

    forbidden = {
        name for pod in occupancy.pods for name in pod.sysctls if not allowed(dotted_sysctl(name))
    }
    pods = (pod for pod in occupancy.pods if forbidden.intersection(pod.sysctls))
    message = f"allowedUnsafeSysctls would not allow {', '.join(sorted(forbidden))}"
    return _to(pods, "pod-sysctls", ("allowedUnsafeSysctls",), message)


def _static_pods_moved(
    before: Effective | None, after: Effective, occupancy: Occupancy
) -> Iterator[Harm]:
    for field in ("staticPodPath", "staticPodURL"):
        if before and before.get(field) and before.get(field) != after.get(field):
            message = f"a new {field} stops the static pods that the new source lacks"
            static = (pod for pod in occupancy.pods if pod.static)
            yield from _to(static, "pod-static-source", (field,), message)


def _evictable(occupancy: Occupancy) -> tuple[Workload, ...]:
    return tuple(pod for pod in occupancy.pods if not pod.static)


def _allocatable(
    config: Effective, resource: str, facts: HostFacts, occupancy: Occupancy
) -> Fraction | None:
    capacity = {
        "cpu": len(facts.cpus),
        "memory": facts.memory_bytes,
        "ephemeral-storage": facts.ephemeral_storage_bytes,
    }[resource]
    if not capacity:
        return None
    withheld = sum(_reservations(config, resource).values(), Fraction(0))
    if resource in _SIGNAL_OF and config.flags.get(IGNORE_EVICTION) != "true":
        withheld += _threshold(config, "evictionHard", _SIGNAL_OF[resource], capacity)
    if resource == "memory":
        withheld += occupancy.huge_page_bytes
    return max(capacity - withheld, Fraction(0))


def _reservations(config: Effective, resource: str) -> dict[FieldPath, Fraction]:
    if resource == "cpu" and config.get("reservedSystemCPUs"):
        return {
            ("reservedSystemCPUs",): Fraction(len(cpus_if_valid(config.get("reservedSystemCPUs"))))
        }
    paths = (("kubeReserved", resource), ("systemReserved", resource))
    return {path: _quantity(config.get(*path, default="0")) for path in paths}


def _largest_reservation(config: Effective, resource: str) -> FieldPath:
    reservations = _reservations(config, resource)
    if not any(reservations.values()) and resource in _SIGNAL_OF:
        return ("evictionHard", _SIGNAL_OF[resource])
    return max(reservations, key=reservations.__getitem__)


def _threshold(config: Effective, field: str, signal: str, capacity: int) -> Fraction:
    text: str = config.get(field, signal, default="0%")
    if text == "100%":  # Like 0%, it turns the signal off.
        return Fraction(0)
    return _quantity(text[:-1]) * capacity / 100 if text.endswith("%") else _quantity(text)


# Validation reports a malformed value. Here it reserves nothing.
@functools.lru_cache(maxsize=256)
def _quantity(text: str) -> Fraction:
    try:
        return parse_quantity(text)
    except ValueError:
        return Fraction(0)


def _amount(of: str, amount: Fraction | int) -> str:
    if of == "cpu":
        return f"{round(amount * 1000)}m"
    return str(amount) if of.endswith(("inodesFree", "pid.available")) else f"{amount // 2**20}Mi"


def tightened(before: Effective, after: Effective, facts: HostFacts) -> tuple[str, ...]:
    """The resources for which pods would be evicted sooner, by the names that evictions give."""
    capacities = {
        "memory": facts.memory_bytes,
        "ephemeral-storage": facts.ephemeral_storage_bytes,
        "pids": facts.max_pids,
    }

    def margins(config: Effective, resource: str) -> list[Fraction]:
        # Where the capacity is unknown, any will do to compare one percentage with another.
        capacity = capacities.get(resource) or 2**40
        reserved = _reservations(config, "pid" if resource == "pids" else resource)
        thresholds = (
            _threshold(config, field, signal, capacity)
            for field in ("evictionHard", "evictionSoft")
            for signal in _EVICTED_FOR[resource]
        )
        return [sum(reserved.values(), Fraction(0)), *thresholds]

    return tuple(
        resource
        for resource in _EVICTED_FOR
        if any(map(operator.lt, margins(before, resource), margins(after, resource)))
    )
