"""Computes how much of a node a configuration reserves, and how much room it leaves for pods."""

import functools
from fractions import Fraction

from kubedial.engine.change.pod_risk.occupancy import Occupancy, Workload
from kubedial.engine.effective import Effective
from kubedial.engine.facts import HostFacts
from kubedial.engine.findings import FieldPath
from kubedial.engine.loading.flags import IGNORE_EVICTION
from kubedial.engine.rules.eviction import DISABLED
from kubedial.engine.scalars import parse_cpu_list_or_empty, parse_quantity

Amount = Fraction | int

SMALL_POD = {"cpu": Fraction(10, 1000), "memory": Fraction(16 * 2**20), "pid": Fraction(16)}
"""What the smallest useful pod needs. The pids are for the runtime's threads that start it."""

SIGNALS = {"memory": "memory.available", "ephemeral-storage": "nodefs.available"}


def find_capacity(resource: str, facts: HostFacts) -> int | None:
    capacities = {
        "cpu": len(facts.cpus),
        "memory": facts.memory_bytes,
        "ephemeral-storage": facts.ephemeral_storage_bytes,
        "pid": facts.max_pids,
    }
    return capacities.get(resource) or None


def count_slots(config: Effective, facts: HostFacts) -> tuple[int, str]:
    """Return how many pods the node can run, and the field that sets this limit."""
    most = config.get("maxPods", default=0)
    by_cores = config.get("podsPerCore", default=0) * len(facts.cpus)
    return (by_cores, "podsPerCore") if 0 < by_cores < most else (most, "maxPods")


def find_allocatable(
    config: Effective, resource: str, facts: HostFacts, occupancy: Occupancy
) -> Fraction | None:
    """Return how much the pods may request in total, or None if the capacity is unknown."""
    capacity = find_capacity(resource, facts)
    if capacity is None:
        return None
    withheld = sum_reserved(config, resource)
    if resource in SIGNALS and config.flags.get(IGNORE_EVICTION) != "true":
        withheld += read_threshold(config, "evictionHard", SIGNALS[resource], capacity)
    if resource == "memory":
        withheld += occupancy.huge_page_bytes
    return max(capacity - withheld, Fraction(0))


def find_pods_limit(config: Effective, resource: str, facts: HostFacts) -> int | None:
    """Return the limit that the kubelet puts on the cgroup that holds all pods."""
    capacity = find_capacity(resource, facts)
    if capacity is None or not is_enforced(config, "pods"):
        return capacity
    return max(int(capacity - sum_reserved(config, resource)), 0)


def is_enforced(config: Effective, entry: str) -> bool:
    return entry in config.get("enforceNodeAllocatable", default=())


def sum_requests(occupancy: Occupancy, resource: str) -> Fraction:
    return Fraction(sum(pod.requests.get(resource, 0) for pod in occupancy.pods))


def sum_reserved(config: Effective, resource: str) -> Fraction:
    return sum(_read_reservations(config, resource).values(), Fraction(0))


def find_main_reservation(config: Effective, resource: str) -> FieldPath:
    """Return the field to name in a message when pods have too little of a resource."""
    reservations = _read_reservations(config, resource)
    if not any(reservations.values()) and resource in SIGNALS:
        return ("evictionHard", SIGNALS[resource])
    return max(reservations, key=reservations.__getitem__)


def read_threshold(config: Effective, field: str, signal: str, capacity: int) -> Fraction:
    return parse_threshold(config.get(field, signal, default="0%"), capacity)


@functools.lru_cache(maxsize=256)
def read_quantity(text: str) -> Fraction:
    """Parse a quantity. A malformed one counts as zero, since validation reports it."""
    try:
        return parse_quantity(text)
    except ValueError:
        return Fraction(0)


def format_amount(name: str, amount: Amount) -> str:
    """Format an amount of a resource or of an eviction signal for a message."""
    if name == "cpu":
        return f"{round(amount * 1000)}m"
    counted = name.startswith("pid") or name.endswith("inodesFree")
    return str(int(amount)) if counted else f"{amount // 2**20}Mi"


def describe_shortage(resource: str, left: Amount, need: str, amount: Amount) -> str:
    have, want = format_amount(resource, left), format_amount(resource, amount)
    return f"allocatable {resource} would be {have}, and {need} {want}"


@functools.lru_cache(maxsize=256)
def parse_threshold(text: str, capacity: int) -> Fraction:
    if text in DISABLED:
        return Fraction(0)
    return read_quantity(text[:-1]) * capacity / 100 if text.endswith("%") else read_quantity(text)


def _read_reservations(config: Effective, resource: str) -> dict[FieldPath, Fraction]:
    if resource == "cpu" and (cpus := config.get("reservedSystemCPUs")):
        return {("reservedSystemCPUs",): Fraction(len(parse_cpu_list_or_empty(cpus)))}
    paths = (("kubeReserved", resource), ("systemReserved", resource))
    return {path: read_quantity(config.get(*path, default="0")) for path in paths}


def has_room_for(
    workload: Workload, config: Effective, facts: HostFacts, occupancy: Occupancy
) -> bool:
    """Return True if a kubelet with `config` has a slot and the resources for one more pod."""
    pods = (*occupancy.pods, workload)
    if len(pods) > count_slots(config, facts)[0]:
        return False
    for resource, request in workload.requests.items():
        room = find_allocatable(config, resource, facts, occupancy)
        requested = sum(pod.requests.get(resource, 0) for pod in pods)
        if request and room is not None and requested > room:
            return False
    return True


def find_shortage(
    config: Effective, facts: HostFacts, occupancy: Occupancy
) -> tuple[FieldPath, str] | None:
    """Return the field that would keep a small pod off even an empty node, and a message."""
    count, field = count_slots(config, facts)
    if count < 1:
        return (field,), f"{field} leaves room for no pod"
    room = {
        "cpu": find_allocatable(config, "cpu", facts, occupancy),
        "memory": find_allocatable(config, "memory", facts, occupancy),
        "pid": find_pods_limit(config, "pid", facts),
    }
    memory = facts.memory_bytes or 0
    threshold = read_threshold(config, "evictionHard", "memory.available", memory)
    if memory - threshold < SMALL_POD["memory"]:
        # Such a threshold is always crossed. The eviction check reports it, and names the pods.
        del room["memory"]
    for resource, left in room.items():
        if left is not None and left < SMALL_POD[resource]:
            how = describe_shortage(resource, left, "even a small pod needs", SMALL_POD[resource])
            return find_main_reservation(config, resource), how
    return None
