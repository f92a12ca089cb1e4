"""Works out how a change moves the nodes' allocatable resources, and the room that is left."""

from collections.abc import Iterable, Iterator

from kubedial.api.meta import Model
from kubedial.engine.change.pod_risk import amounts
from kubedial.engine.change.pod_risk.occupancy import Occupancy
from kubedial.engine.effective import Effective
from kubedial.engine.facts import HostFacts
from kubedial.fleet.model.capacity import ALLOCATABLE, to_whole_units


class AllocatableChange(Model, frozen=True, kw_only=True):
    """Amounts are in bytes, or in thousandths of a CPU."""

    resource: str
    node: str
    before: int
    after: int
    requested: int
    """What the node's pods request. The rest of what is allocatable is the headroom."""


def compare_allocatable(
    node: str, before: Effective, after: Effective, facts: HostFacts, occupancy: Occupancy
) -> Iterator[AllocatableChange]:
    for resource in ALLOCATABLE:
        old, new = (
            amounts.find_allocatable(c, resource, facts, occupancy) for c in (before, after)
        )
        if old is not None and new is not None and old != new:
            yield AllocatableChange(
                resource=resource,
                node=node,
                before=to_whole_units(resource, old),
                after=to_whole_units(resource, new),
                requested=to_whole_units(resource, amounts.sum_requests(occupancy, resource)),
            )


def select_tightest(changes: Iterable[AllocatableChange]) -> tuple[AllocatableChange, ...]:
    """Return, for each resource, the change on the node that is left with the least headroom."""
    tightest: dict[str, AllocatableChange] = {}
    for each in sorted(changes, key=lambda each: each.after - each.requested):
        tightest.setdefault(each.resource, each)
    return tuple(tightest[resource] for resource in ALLOCATABLE if resource in tightest)
