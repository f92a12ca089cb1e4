"""Works out how much a group's hosts need. docs/tasks/size-reservations.md has the method."""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

from kubedial.advice.groups import Group, Member
from kubedial.api.host_use import CPU_PERCENTILE, PERCENTILE, Level
from kubedial.engine.change.pod_risk import amounts
from kubedial.engine.change.sizing import size_reservation
from kubedial.fleet.model.capacity import format_size

MIB = 2**20
LONG_HISTORY_DAYS = 7
"""A week has every daily and weekly job in it."""

_MARGIN, _MARGIN_UNDER_PRESSURE = Fraction(1, 4), Fraction(1, 2)
_PRESSURE_PERCENT = {"memory": 10, "cpu": 50}
_CLOSE_ENOUGH = Fraction(1, 10)
"""A smaller change is not worth a restart of every kubelet."""
# These are shares of the node's capacity.
_MOST_WITHHELD, _MOST_BY_FORMULA = Fraction(1, 2), Fraction(1, 4)
_MOST_FOR_MORE_PODS, _MOST_THRESHOLD = Fraction(1, 10), Fraction(1, 20)
_LEAST_THRESHOLD = 100 * MIB


class _Formula(NamedTuple):
    fixed: Fraction | int
    per_pod: Fraction | int
    """What the kubelet, the runtime and the kernel need for each pod, outside its cgroup."""
    step: Fraction | int


_FORMULAS = {
    "memory": _Formula(255 * MIB, 11 * MIB, 16 * MIB),
    "cpu": _Formula(0, Fraction(1, 1000), Fraction(10, 1000)),
    "ephemeral-storage": _Formula(1024 * MIB, 10 * MIB, 256 * MIB),
    "pid": _Formula(1000, 20, 100),
}
RESOURCES = tuple(_FORMULAS)


class Sized(NamedTuple):
    amount: Fraction
    why: str


class _Demand(NamedTuple):
    """What one host needs, going by its own measurements."""

    amount: Fraction
    why: str
    under_pressure: bool


def find_smallest(group: Group, resource: str) -> int:
    return min(each.capacity.find_capacity(resource) for each in group)


def has_long_history(group: Group) -> bool:
    measured = (each.capacity.measurement for each in group)
    return all(m.source == "agent" and m.use.minutes >= LONG_HISTORY_DAYS * 1440 for m in measured)


def size_threshold(group: Group) -> Sized:
    """Return the hard eviction threshold for memory. Pods' bursts need it, so it never falls."""
    capacity, config = find_smallest(group, "memory"), group[0].config
    current = amounts.read_threshold(config, "evictionHard", "memory.available", capacity)
    floor = Fraction(_LEAST_THRESHOLD + group[0].slots * MIB + capacity // 200)
    wanted = Sized(floor, f"the formula for {group[0].slots} pods")
    for each in group:
        level = each.capacity.measurement.use.memory_bytes
        if level and (burst := level.peak - level.high) * (1 + _MARGIN) > wanted.amount:
            why = f"the host of {each.name} has peaked {format_size('memory', burst)} above its"
            why += f" {PERCENTILE}th percentile, plus {float(_MARGIN):.0%}"
            wanted = Sized(burst * (1 + _MARGIN), why)
    left = capacity * _MOST_WITHHELD - amounts.sum_reserved(config, "memory")
    least = min(_LEAST_THRESHOLD, capacity // 4)
    most = max(int(min(capacity * _MOST_THRESHOLD, left)), least)
    amount = Fraction(min(math.ceil(wanted.amount / MIB), most // MIB) * MIB)
    why = wanted.why if amount >= wanted.amount else f"{wanted.why}, as far as the node allows"
    if current >= amount * (1 - _CLOSE_ENOUGH):
        return Sized(current, f"it is enough for {format_size('memory', amount)}: {why}")
    return Sized(amount, why)


def size_reservation_total(group: Group, resource: str, threshold: Fraction) -> Sized:
    """Return kubeReserved plus systemReserved. `threshold` comes out of allocatable as well."""
    current, step = amounts.sum_reserved(group[0].config, resource), _FORMULAS[resource].step
    floor = _apply_formula(group, resource)
    demands = list(filter(None, (_find_demand(each, resource) for each in group)))
    wanted = floor
    if demands and (highest := max(demands)).amount > floor.amount:
        wanted = Sized(highest.amount, highest.why)
    elif demands:
        wanted = Sized(floor.amount, f"{floor.why}, which is more than: {max(demands).why}")
    amount = Fraction(math.ceil(wanted.amount / step) * step)
    basis = f"{format_size(resource, amount)}, from {wanted.why}"
    if current >= floor.amount and abs(current - amount) <= amount * _CLOSE_ENOUGH:
        return Sized(current, f"it is close to {basis}")
    if current > amount:
        if not (has_long_history(group) and len(demands) == len(group)):
            return Sized(current, f"the history is too short to lower it to {basis}")
        if any(each.under_pressure for each in demands):
            return Sized(current, f"a node under pressure keeps it from being lowered to {basis}")
        return Sized(amount, wanted.why)
    limit = min(_list_limits(group, resource, threshold))
    if amount > limit.amount:
        most = max(current, Fraction(limit.amount // step * step))
        return Sized(most, f"{limit.why}. It would otherwise be {basis}")
    return Sized(amount, wanted.why)


def _apply_formula(group: Group, resource: str) -> Sized:
    formula, slots, capacity = _FORMULAS[resource], group[0].slots, find_smallest(group, resource)
    amount = Fraction(formula.fixed + formula.per_pod * slots)
    if resource == "memory":
        amount += capacity // 100
    elif resource == "cpu":
        amount += amounts.read_quantity(size_reservation("cpu", group[0].capacity.facts) or "0")
    if amount > capacity * _MOST_BY_FORMULA:
        why = f"the formula for {slots} pods, limited to a quarter of the node"
        return Sized(capacity * _MOST_BY_FORMULA, why)
    return Sized(amount, f"the formula for {slots} pods")


def _find_demand(member: Member, resource: str) -> _Demand | None:
    measurement = member.capacity.measurement
    if (high := measurement.find_high(resource)) is None:
        return None
    use = measurement.use
    percentile = CPU_PERCENTILE if resource == "cpu" else PERCENTILE
    kind = "in one reading" if measurement.source == "kubelet" else f"({percentile}th percentile)"
    pressure = {"memory": use.memory_pressure, "cpu": use.cpu_pressure}.get(resource)
    # A host that had to wait would have used more if it could.
    pressed = pressure is not None and pressure.high >= _PRESSURE_PERCENT[resource]
    margin = _MARGIN_UNDER_PRESSURE if pressed else _MARGIN
    amount = high * (1 + margin)
    why = f"{member.name} uses {format_size(resource, high)} outside pods {kind}"
    why += f", plus {float(margin):.0%}"
    if pressure and pressed:
        why += f" as it stalled on {resource} for {pressure.high}% of the time"
    # A control plane is kept from filling up.
    free_slots = 0 if member.node.control_plane else member.slots - _get_high(use.pods)
    if free_slots > 0:
        most = member.capacity.find_capacity(resource) * _MOST_FOR_MORE_PODS
        more = min(Fraction(_FORMULAS[resource].per_pod * free_slots), most)
        amount += more
        why += f", plus {format_size(resource, more)} for {free_slots} more pods"
    return _Demand(amount, why, pressed)


def _get_high(level: Level | None) -> int:
    return level.high if level else 0


def _list_limits(group: Group, resource: str, threshold: Fraction) -> Iterator[Sized]:
    """Yield the bounds beyond which a reservation is not raised."""
    capacity = find_smallest(group, resource)
    yield Sized(capacity * _MOST_WITHHELD - threshold, "half of the node is left to pods")
    # etcd and the API server use far more than they request, and no other node can take them.
    if resource == "memory" and group[0].node.control_plane:
        levels = (each.capacity.measurement.use.pod_memory_bytes for each in group)
        peak = max((level.peak for level in levels if level), default=0)
        why = (
            f"the control plane's pods have used {format_size(resource, peak)}, and keep twice that"
        )
        yield Sized(capacity - threshold - 2 * peak, why)
