"""Adds up how each pool's capacity is divided, and finds hosts that use more than is reserved."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction

from kubedial.api.core import Node, Pod
from kubedial.audit.results import AuditFinding, Pool, Split
from kubedial.engine.change.pod_risk.amounts import sum_reserved
from kubedial.engine.effective import Effective
from kubedial.fleet.model.capacity import (
    Measurement,
    NodeCapacity,
    find_pool_label,
    format_size,
    to_whole_units,
)

Running = Sequence[tuple[Node, Effective]]


def find_overuse(running: Running, measured: Mapping[str, Measurement]) -> Iterator[AuditFinding]:
    """Yield one finding for each resource and reservation that some hosts exceed."""
    over: dict[tuple[str, Fraction], dict[str, Fraction]] = defaultdict(dict)
    for node, config in running:
        measurement = measured.get(node.metadata.name, Measurement())
        for resource in ("memory", "cpu", "pid", "ephemeral-storage"):
            used, reserved = measurement.find_high(resource), sum_reserved(config, resource)
            # Every host uses some of everything, and one reading of its CPU says little.
            counts = resource == "memory" or (reserved and measurement.source != "kubelet")
            if counts and used and used > reserved:
                over[resource, reserved][node.metadata.name] = used
    for (resource, reserved), uses in over.items():
        most = format_size(resource, max(uses.values()))
        yield AuditFinding(
            rule="host-over-reservation",
            field=f"systemReserved.{resource}",
            message=f"the host uses {'up to ' * (len(uses) > 1)}{most} of {resource} outside pods, "
            f"and {format_size(resource, reserved) if reserved else 'none'} is reserved",
            fix="`kubedial recommend` prints profiles that reserve enough.",
            nodes=tuple(sorted(uses)),
        )


def build_pools(
    running: Running, measured: Mapping[str, Measurement], pods: Mapping[str, Sequence[Pod]]
) -> tuple[Pool, ...]:
    """Return the pools, largest first."""
    members: dict[str | None, list[tuple[NodeCapacity, Effective]]] = defaultdict(list)
    for node, config in running:
        name, labels = node.metadata.name, node.metadata.labels
        capacity = NodeCapacity.of(node, pods.get(name, ()), measured.get(name, Measurement()))
        key = find_pool_label(labels)
        members[key and f"{key}={labels[key]}"].append((capacity, config))
    pools = (
        Pool(
            label=label,
            nodes=tuple(sorted(each.name for each, _ in nodes)),
            unmeasured=sum(each.measurement.source == "none" for each, _ in nodes),
            resources={resource: _sum_splits(nodes, resource) for resource in ("memory", "cpu")},
        )
        for label, nodes in members.items()
    )
    return tuple(sorted(pools, key=lambda pool: (-len(pool.nodes), pool.nodes)))


def _sum_splits(nodes: Sequence[tuple[NodeCapacity, Effective]], resource: str) -> Split:
    """Split node by node, because one host's spare reservation is of no use to another."""
    totals: Counter[str] = Counter()
    for node, config in nodes:
        capacity, allocatable = (
            node.find_capacity(resource),
            node.find_allocatable(config, resource),
        )
        host, requested = node.measurement.find_high(resource) or 0, node.sum_requests(resource)
        beyond = max(allocatable + host - capacity, Fraction(0))
        parts: dict[str, Fraction | int] = {
            "capacity": capacity,
            "reserved": capacity - allocatable,
            "host": host,
            "host_beyond_reserved": beyond,
            "requested": requested,
            "free": max(allocatable - requested - beyond, Fraction(0)),
        }
        totals.update({name: to_whole_units(resource, each) for name, each in parts.items()})
    return Split(**totals)
