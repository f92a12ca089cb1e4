"""Turns the sizes that a group needs into values of the kubelet's fields."""

import math
from fractions import Fraction
from typing import Any, NamedTuple

from kubedial.advice import sizing
from kubedial.advice.groups import Group, Member
from kubedial.advice.sizing import Sized
from kubedial.engine.change.dropin import Values
from kubedial.engine.change.pod_risk import amounts
from kubedial.engine.effective import Effective
from kubedial.engine.loading.defaults import eviction_defaults
from kubedial.engine.schema import RELEASES
from kubedial.fleet.model.capacity import format_size

FIELDS = frozenset({"kubeReserved", "systemReserved", "evictionHard", "reservedMemory"})
"""Advice sets no others."""

_MEMORY_SIGNAL = ("evictionHard", "memory.available")
_ENFORCED_AS = {"systemReserved": "system-reserved", "kubeReserved": "kube-reserved"}


class Reason(NamedTuple):
    subject: str
    before: str
    after: str
    why: str


class Reservations(NamedTuple):
    values: Values
    """These include the values that stay as they are."""
    reasons: list[Reason]


def advise(group: Group) -> Reservations:
    values, reasons = _advise_thresholds(group)
    for resource in sizing.RESOURCES:
        if not (capacity := sizing.find_smallest(group, resource)):
            continue
        signal = ("evictionHard", amounts.SIGNALS.get(resource, ""))
        threshold = amounts.parse_threshold(values.get(signal, "0%"), capacity)
        sized = sizing.size_reservation_total(group, resource, threshold)
        shares, sized = _divide(group[0], resource, sized)
        values |= shares
        before = amounts.sum_reserved(group[0].config, resource)
        was, becomes = (format_size(resource, each) for each in (before, sized.amount))
        reasons.append(Reason(f"reserved {resource}", was, becomes, sized.why))
    if group[0].config.get("memoryManagerPolicy") == "Static":
        _match_reserved_memory(group[0].config, values, reasons)
    return Reservations(values, reasons)


def _advise_thresholds(group: Group) -> Reservations:
    """State every default signal, because a file that names one threshold loses the others."""
    config = group[0].config
    values: Values = {}
    reasons = []
    for signal, default in eviction_defaults(RELEASES[-1]).items():
        path = ("evictionHard", signal)
        before = config.get(*path)
        values[path], why = before or default, "the kubelet's default, which these nodes lack"
        if path == _MEMORY_SIGNAL:
            amount, why = sizing.size_threshold(group)
            capacity = sizing.find_smallest(group, "memory")
            # reservedMemory must match to the byte, which a percentage would not on every node.
            is_inexact = config.get("memoryManagerPolicy") == "Static" and "%" in values[path]
            if is_inexact or amount != amounts.read_threshold(config, *path, capacity):
                values[path] = _format_quantity(
                    "memory", math.ceil(amount / sizing.MIB) * sizing.MIB
                )
        if path == _MEMORY_SIGNAL or not before:
            reasons.append(Reason(".".join(path), before or "none", values[path], why))
    return Reservations(values, reasons)


def _divide(member: Member, resource: str, total: Sized) -> tuple[Values, Sized]:
    """Return the entries of systemReserved and kubeReserved, and what they really add up to."""
    config = member.config
    current = amounts.sum_reserved(config, resource)
    fields = ["systemReserved", *(() if resource in member.auto_reserved else ("kubeReserved",))]
    values: Values = {(f, resource): text for f in fields if (text := config.get(f, resource))}
    wanted = f"{format_size(resource, total.amount)}: {total.why}"
    if resource == "cpu" and (cpus := config.get("reservedSystemCPUs")):
        why = f"reservedSystemCPUs is {cpus}, which overrides any amount"
        return {}, Sized(current, why + (f". It needs {wanted}" if total.amount > current else ""))
    is_static = resource == "cpu" and config.get("cpuManagerPolicy") == "static"
    if is_static and math.ceil(total.amount) != math.ceil(current):
        why = "the static CPU manager would reserve other CPUs, which needs a drain"
        return values, Sized(current, f"{why}. It would otherwise be {wanted}")
    missing, changed = total.amount - current, []
    for field in fields:
        own = amounts.read_quantity(config.get(field, resource, default="0"))
        # An enforced reservation is also a limit on daemons, so none is lowered or newly set.
        if _is_enforced(config, field, resource) and (missing < 0 or not own):
            continue
        if change := max(missing, -own):
            values[field, resource] = _format_quantity(resource, own + change)
            missing -= change
            changed.append(field)
    why = total.why
    if missing:
        kept_by = "enforceNodeAllocatable" if "kubeReserved" in fields else "autoReserve"
        why = f"{kept_by} keeps it from being {wanted}"
    elif changed and resource in member.auto_reserved:
        why += ". systemReserved has what autoReserve leaves over"
    return values, Sized(total.amount - missing, why)


def _is_enforced(config: Effective, field: str, resource: str) -> bool:
    entry = _ENFORCED_AS[field]
    entries = (entry, f"{entry}-compressible") if resource == "cpu" else (entry,)
    return resource != "ephemeral-storage" and any(amounts.is_enforced(config, e) for e in entries)


def _match_reserved_memory(config: Effective, values: Values, reasons: list[Reason]) -> None:
    """Add a reservedMemory with the new total, in its present proportions among the NUMA nodes."""
    paths = (("kubeReserved", "memory"), ("systemReserved", "memory"), _MEMORY_SIGNAL)
    texts = (values.get(path) or config.get(*path, default="0") for path in paths)
    total = sum(map(amounts.read_quantity, texts), Fraction(0))
    entries: list[dict[str, Any]] = config.get("reservedMemory") or []
    shares = [amounts.read_quantity(str(e.get("limits", {}).get("memory", 0))) for e in entries]
    if not (before := sum(shares)):
        return
    if before != total:
        shares = [Fraction(share * total / before // sizing.MIB * sizing.MIB) for share in shares]
        shares[shares.index(max(shares))] += total - sum(shares)
        entries = [
            {**entry, "limits": {"memory": _format_quantity("memory", share)}}
            for entry, share in zip(entries, shares, strict=True)
            if share
        ]
        why = (
            "the static memory manager needs it to equal the reservations plus the threshold. "
            "Changing it needs each node drained: add `drain: {}` to the profile's rollout"
        )
        before_text, after_text = (format_size("memory", each) for each in (before, total))
        reasons.append(Reason("reservedMemory", before_text, after_text, why))
    values["reservedMemory",] = entries


def _format_quantity(resource: str, amount: Fraction | int) -> str:
    """Return an exact quantity. An amount is not whole MiB if a value on the node is not."""
    in_bytes = resource in ("memory", "ephemeral-storage") and amount % sizing.MIB
    return str(math.ceil(amount)) if in_bytes else amounts.format_amount(resource, amount)
