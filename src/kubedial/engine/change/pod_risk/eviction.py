"""Finds the pods that the kubelet would evict or reject because a threshold is already crossed."""

import operator
from fractions import Fraction
from itertools import product

from kubedial.engine.change.pod_risk import amounts
from kubedial.engine.change.pod_risk.occupancy import Gauge, PodRisk, Restart, Risks, report_risk
from kubedial.engine.effective import Effective
from kubedial.engine.facts import HostFacts

_FIELDS = ("evictionHard", "evictionSoft")
# The resource and the signals behind each name in an eviction's message. containerfs is missing,
# because the kubelet replaces its thresholds with those for nodefs or imagefs.
_EVICTED_FOR = {
    "memory": ("memory", ("memory.available", "allocatableMemory.available")),
    "ephemeral-storage": ("ephemeral-storage", ("nodefs.available", "imagefs.available")),
    "inodes": ("inodes", ("nodefs.inodesFree", "imagefs.inodesFree")),
    "pids": ("pid", ("pid.available",)),
}


def predict(restart: Restart) -> Risks:
    before, after, _, occupancy = restart
    evictable = tuple(pod for pod in occupancy.pods if not pod.critical)
    old_gauges = _read_signals(before, restart) if before else {}
    for signal, gauge in _read_signals(after, restart).items():
        for field in _FIELDS:
            shortfall = _measure_shortfall(after, field, signal, gauge)
            if not shortfall:
                continue
            share = 100 * gauge.available / max(gauge.capacity, 1)
            left = amounts.format_amount(signal, gauge.available)
            message = (
                f"{field} {signal} of {after.get(field, signal)} is crossed already "
                f"({left}, or {share:.0f}%, is left at most)"
            )
            old = _measure_shortfall(before, field, signal, old_gauges[signal]) if before else 0
            if shortfall > old:
                # A drain does not help: under pressure, the empty node would admit no new pod.
                yield PodRisk("pod-eviction", (field, signal), message, evictable)
            else:
                # The change did not cause the pressure. But if the new kubelet notices it before
                # it has admitted the running pods, it rejects them all at once.
                is_memory = signal in _EVICTED_FOR["memory"][1]
                pods = (p for p in evictable if not (is_memory and p.tolerates_memory_pressure))
                message += ", and a kubelet that starts under pressure may reject running pods"
                yield from report_risk(pods, "pod-eviction", (field, signal), message)


def find_tightened(before: Effective, after: Effective, facts: HostFacts) -> tuple[str, ...]:
    """Return the resources for which pods would be evicted sooner, as evictions name them."""

    def list_margins(config: Effective, name: str) -> list[Fraction]:
        resource, signals = _EVICTED_FOR[name]
        # Where the capacity is unknown, any will do to compare one percentage with another.
        capacity = amounts.find_capacity(resource, facts) or 2**40
        thresholds = (
            amounts.read_threshold(config, *each, capacity) for each in product(_FIELDS, signals)
        )
        return [amounts.sum_reserved(config, resource), *thresholds]

    return tuple(
        name
        for name in _EVICTED_FOR
        if any(map(operator.lt, list_margins(before, name), list_margins(after, name)))
    )


def _measure_shortfall(config: Effective, field: str, signal: str, gauge: Gauge) -> int:
    """Return how far the reading is below the threshold, or zero if it is not below."""
    return max(
        int(amounts.read_threshold(config, field, signal, gauge.capacity)) - gauge.available, 0
    )


def _read_signals(config: Effective, restart: Restart) -> dict[str, Gauge]:
    """Return each eviction signal as a kubelet with `config` would read it.

    Without a real reading, as in a plan, the node is assumed to run just one small pod.
    """
    facts, occupancy = restart.facts, restart.occupancy
    gauges = {}
    for signal, resource in (
        ("memory.available", "memory"),
        ("nodefs.available", "ephemeral-storage"),
        ("pid.available", "pid"),
    ):
        if capacity := amounts.find_capacity(resource, facts):
            gauges[signal] = _make_gauge(capacity, amounts.SMALL_POD.get(resource, 0))
    gauges |= occupancy.signals
    if config.gates.get("HugepageAwareEviction") and (memory := gauges.get("memory.available")):
        used = memory.capacity - memory.available + occupancy.huge_page_bytes
        gauges["memory.available"] = _make_gauge(memory.capacity, used)
    if (limit := amounts.find_pods_limit(config, "memory", facts)) is not None:
        used = occupancy.all_pods.memory or int(amounts.SMALL_POD["memory"])
        gauges["allocatableMemory.available"] = _make_gauge(limit, used)
    return gauges


def _make_gauge(capacity: int, used: Fraction | int) -> Gauge:
    return Gauge(max(capacity - int(used), 0), capacity)
