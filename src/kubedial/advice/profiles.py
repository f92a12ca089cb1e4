"""Builds a profile for each group of like nodes, and says what it would cost and what is amiss."""

from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

import msgspec

from kubedial.advice import proposals, reservations, sizing
from kubedial.advice.groups import (
    Group,
    build_groups,
    find_pool_labels,
    list_members,
    select_exactly,
)
from kubedial.advice.proposals import PREFIX, Existing
from kubedial.advice.survey import Survey
from kubedial.convert.import_profiles import Proposal, build_name
from kubedial.engine.change.dropin import Values, nest
from kubedial.engine.effective import Effective
from kubedial.engine.findings import FieldPath
from kubedial.engine.words import format_list
from kubedial.fleet.model.capacity import ALLOCATABLE, format_size


class Advice(NamedTuple):
    proposal: Proposal
    group: Group
    reasons: Sequence[reservations.Reason]
    before: Mapping[str, Fraction]
    after: Mapping[str, Fraction]
    """What is allocatable on all of the group's nodes together, by resource."""
    warnings: Sequence[str]


class Recommendation(NamedTuple):
    advice: list[Advice]
    unread: Mapping[str, str]


def recommend(survey: Survey) -> Recommendation:
    existing, (members, unread) = proposals.list_existing(survey), list_members(survey)
    groups, cluster = build_groups(members), [each.kube_node for each in survey.nodes.values()]
    # Each is named after its pool, so that a later run gives a new version of the same profile.
    wanted = [build_name(PREFIX, *_list_name_parts(group)) for group in groups]
    chosen, advice = proposals.choose_names(wanted, groups, existing, reservations.FIELDS), []
    for group, name in zip(groups, chosen, strict=True):
        names = {each.name for each in group}
        overlapping = [each for each in existing if not names.isdisjoint(each.nodes)]
        target = select_exactly(group, cluster, unread)
        values, reasons = reservations.advise(group)
        stated = {path: v for path, v in values.items() if not _belongs_to_others(group, path, v)}
        proposal = Proposal(name, target, stated, proposals.choose_priority(name, overlapping))
        advised = [_overlay(each.config, stated) for each in group]
        warnings = [
            *_check_fit(group, advised),
            *proposals.check_layers(group, proposal),
            *proposals.list_overrides(group, proposal, overlapping),
            *_check_settled(group, name, overlapping),
        ]
        before = _sum_allocatable(group, [each.config for each in group])
        after = _sum_allocatable(group, advised)
        advice.append(Advice(proposal, group, reasons, before, after, warnings))
    return Recommendation(advice, unread)


def _list_name_parts(group: Group) -> list[str]:
    labels = find_pool_labels(group)
    parts = [value or key.rpartition("/")[2] for key, value in labels.items()]
    cpus, memory = (sizing.find_smallest(group, each) for each in ("cpu", "memory"))
    size = [f"{cpus}cpu", f"{max(round(memory / 2**30), 1)}gi"]
    return [part.lower().replace(".", "-").replace("_", "-") for part in parts] or size


def _belongs_to_others(group: Group, path: FieldPath, value: object) -> bool:
    """Return True for a reservation that stays as a flag or the operator's own profile has it."""
    if path[0] == "evictionHard" or group[0].config.get(*path) != value:
        return False
    origins = (each.config.origin(*path) for each in group)
    return all(
        origin and (origin.kind == "flag" or not (origin.profile or PREFIX).startswith(PREFIX))
        for origin in origins
    )


def _overlay(config: Effective, values: Values) -> Effective:
    merged = {
        field: {**(config.get(field) or {}), **value} if isinstance(value, dict) else value
        for field, value in nest(values).items()
    }
    return msgspec.structs.replace(config, values=config.values | merged)


def _sum_allocatable(group: Group, configs: Sequence[Effective]) -> dict[str, Fraction]:
    pairs = list(zip(group, configs, strict=True))
    return {
        resource: sum((m.capacity.find_allocatable(c, resource) for m, c in pairs), Fraction(0))
        for resource in ALLOCATABLE
    }


def _check_fit(group: Group, advised: Sequence[Effective]) -> Iterator[str]:
    """Yield where the pods would not fit into what is left, or the host into what is withheld."""
    for resource in ALLOCATABLE:
        crowded, outgrown = [], []
        for member, config in zip(group, advised, strict=True):
            node = member.capacity
            left, requested = node.find_allocatable(config, resource), node.sum_requests(resource)
            if requested > left and left < node.find_allocatable(member.config, resource):
                sizes = (format_size(resource, each) for each in (requested, left))
                crowded.append("{} ({} of {})".format(node.name, *sizes))
            used = node.measurement.find_high(resource)
            if used and used > node.find_capacity(resource) - left:
                outgrown.append(f"{node.name} ({format_size(resource, used)})")
        if crowded:
            yield (
                f"the pods request more {resource} than would be allocatable on "
                f"{format_list(crowded, 3)}. Those nodes are held until pods move away: add "
                "nodes, or add `drain: {}` to the profile's rollout"
            )
        if outgrown:
            yield (
                f"the host would still use more {resource} than is kept from pods on "
                f"{format_list(outgrown, 3)}. Slim its daemons down, or give them more by hand"
            )


def _check_settled(group: Group, name: str, overlapping: Sequence[Existing]) -> Iterator[str]:
    for other in (each for each in overlapping if each.name != name):
        spec, members = other.profile.spec, [m for m in group if m.name in other.nodes]
        matters = spec.auto_reserve or spec.config.keys() & {*reservations.FIELDS, "maxPods"}
        current = other.profile.status.revision
        if matters and any(m.node.active.get(other.name) != current for m in members):
            yield f"profile {other.name} has not reached all these nodes. Ask again when it has"
