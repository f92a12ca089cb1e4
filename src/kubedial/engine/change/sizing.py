"""Sizes reservations by node: a large share of the first cores and bytes, and less of the rest."""

import math

from kubedial.engine.facts import HostFacts

# Each tier is (how much of the capacity it covers, the share of that which is reserved).
_CPU_TIERS = ((1, 0.06), (1, 0.01), (2, 0.005), (math.inf, 0.0025))
_MEMORY_TIERS_GIB = ((4, 0.25), (4, 0.20), (8, 0.10), (112, 0.06), (math.inf, 0.02))

# The kernel's total moves by a few pages between boots, which must not count as a change.
_MEMORY_STEP_GIB = 0.25


def size_reservation(resource: str, facts: HostFacts) -> str | None:
    """Return the quantity of `cpu` or `memory` to reserve, or None if the capacity is unknown."""
    if resource == "cpu" and facts.cpus:
        cores = _sum_tiers(len(facts.cpus), _CPU_TIERS)
        return f"{round(cores * 1000)}m"
    if resource == "memory" and facts.memory_bytes:
        capacity = math.ceil(facts.memory_bytes / 2**30 / _MEMORY_STEP_GIB) * _MEMORY_STEP_GIB
        return f"{round(_sum_tiers(capacity, _MEMORY_TIERS_GIB) * 1024)}Mi"
    return None


def _sum_tiers(capacity: float, tiers: tuple[tuple[float, float], ...]) -> float:
    reserved = 0.0
    for size, share in tiers:
        covered = min(capacity, size)
        reserved += covered * share
        capacity -= covered
    return reserved
