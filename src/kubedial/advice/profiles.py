"""Builds a profile for each group of like nodes, and says what it would cost and what is amiss."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

import msgspec

from kubedial.advice import reservations, sizing
from kubedial.advice.groups import Group, Member, build_groups, find_pool_labels, select_exactly
from kubedial.advice.survey import Survey
from kubedial.api.profile import KubeletProfile
from kubedial.convert.import_profiles import Proposal, build_name
from kubedial.engine.change.dropin import Values, attribute_to_profiles, nest
from kubedial.engine.effective import Effective
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.findings import FieldPath
from kubedial.engine.words import format_list
from kubedial.errors import KubedialError
from kubedial.fleet.model.capacity import NodeCapacity, format_size
from kubedial.fleet.model.reported_config import NodeKubelet, cache_by_kind
from kubedial.fleet.model.revisions import build_revision, digest
from kubedial.fleet.model.selection import select

PREFIX = "recommended"
ALLOCATABLE = ("memory", "cpu", "ephemeral-storage")

_PRIORITY = 10
"""This is above the default, so that a profile that is written later causes no conflict."""
_HIGHEST_PRIORITY = 2**31 - 1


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


class _Existing(NamedTuple):
    profile: KubeletProfile
    nodes: frozenset[str]

    @property
    def name(self) -> str:
        return self.profile.metadata.name


def recommend(survey: Survey) -> Recommendation:
    existing = [_Existing(p, frozenset(select(p, survey.nodes))) for p in survey.profiles]
    members, unread, load = [], dict(survey.unread), cache_by_kind(_load)
    for kubelet in survey.kubelets:
        name = kubelet.name
        capacity = NodeCapacity.of(
            kubelet.node, survey.pods.get(name, ()), survey.measurements[name]
        )
        automatic = [each.auto_reserve for each in kubelet.active]
        automatic += [each.profile.spec.auto_reserve for each in existing if name in each.nodes]
        try:
            if not (capacity.find_capacity("memory") and capacity.find_capacity("cpu")):
                raise KubedialError("its Node gives no capacity")
            auto_reserved = frozenset[str]().union(*automatic)
            members.append(
                Member(survey.nodes[name], kubelet, load(kubelet), capacity, auto_reserved)
            )
        except KubedialError as error:
            unread[name] = error.message
    groups, cluster = build_groups(members), [each.kube_node for each in survey.nodes.values()]
    advice = []
    for group, name in zip(groups, _choose_names(groups, existing), strict=True):
        names = {each.name for each in group}
        overlapping = [each for each in existing if not names.isdisjoint(each.nodes)]
        target = select_exactly(group, cluster, unread)
        values, reasons = reservations.advise(group)
        stated = {path: v for path, v in values.items() if not _belongs_to_others(group, path, v)}
        proposal = Proposal(name, target, stated, _choose_priority(name, overlapping))
        advised = [_overlay(each.config, stated) for each in group]
        warnings = [
            *_check_fit(group, advised),
            *_check_layers(group, proposal),
            *_check_profiles(group, proposal, overlapping),
        ]
        before = _sum_allocatable(group, [each.config for each in group])
        after = _sum_allocatable(group, advised)
        advice.append(Advice(proposal, group, reasons, before, after, warnings))
    return Recommendation(advice, unread)


def _load(kubelet: NodeKubelet) -> Effective:
    composed = kubelet.compose()
    effective = composed.effective or kubelet.load()
    return attribute_to_profiles(effective, composed.layers, composed.profiles)


def _choose_names(groups: Sequence[Group], existing: Sequence[_Existing]) -> list[str]:
    """Name each profile after its pool, so that a later run gives a new version of the same one."""
    wanted = [build_name(PREFIX, *_list_name_parts(group)) for group in groups]
    counts, by_name, names = Counter(wanted), {each.name: each for each in existing}, []
    for group, name in zip(groups, wanted, strict=True):
        members, is_shared = [each.name for each in group], counts[name] > 1
        while is_shared or (name in by_name and not _can_replace(by_name[name], members)):
            name, is_shared = build_name(name, digest(members)[:6]), False
        names.append(name)
    return names


def _list_name_parts(group: Group) -> list[str]:
    labels = find_pool_labels(group)
    parts = [value or key.rpartition("/")[2] for key, value in labels.items()]
    cpus, memory = (sizing.find_smallest(group, each) for each in ("cpu", "memory"))
    size = [f"{cpus}cpu", f"{max(round(memory / 2**30), 1)}gi"]
    return [part.lower().replace(".", "-").replace("_", "-") for part in parts] or size


def _can_replace(existing: _Existing, members: Sequence[str]) -> bool:
    """Return False if a profile of the same name would take a node or a setting away from it."""
    spec = existing.profile.spec
    has_more = spec.flags or spec.unset or spec.auto_reserve or spec.config_map
    is_advice = spec.config.keys() <= reservations.FIELDS and not has_more
    return is_advice and existing.nodes <= set(members)


def _choose_priority(name: str, overlapping: Sequence[_Existing]) -> int:
    least = (each.profile.spec.priority + (each.name != name) for each in overlapping)
    return min(max([_PRIORITY, *least]), _HIGHEST_PRIORITY)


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


def _check_layers(group: Group, proposal: Proposal) -> Iterator[str]:
    """Load the profile as each kind of node would, and yield what masks it or is wrong with it."""
    revision = build_revision(msgspec.convert(proposal.build_manifest(), KubeletProfile))

    def check(kubelet: NodeKubelet) -> list[str]:
        others = tuple(each for each in kubelet.active if each.profile != proposal.name)
        before, after = kubelet.compose(), kubelet._replace(active=(*others, revision)).compose()
        masked = [each for each in after.unapplied if each.field in proposal.values]
        known = {(each.rule, each.field) for each in before.findings}
        known |= {(each.rule, each.field) for each in after.unapplied}
        new = [f for f in after.findings if (f.rule, f.field) not in known]
        return [each.message for each in masked] + [f"{f.message}. {f.fix}" for f in new]

    cached, nodes_with = cache_by_kind(check), defaultdict(list)
    for member in group:
        for message in cached(member.kubelet):
            nodes_with[message].append(member.name)
    for message, names in nodes_with.items():
        yield f"on {format_list(names, 3)}, {message}"
    if platform := group[0].node.closed_platform:
        yield f"{platform.problem}. {platform.advise()}"


def _check_profiles(
    group: Group, proposal: Proposal, overlapping: Sequence[_Existing]
) -> Iterator[str]:
    for other in (each for each in overlapping if each.name != proposal.name):
        spec, members = other.profile.spec, [m for m in group if m.name in other.nodes]
        paths = [
            format_path(path)
            for path in proposal.values
            if any((at := m.config.origin(*path)) and at.profile == other.name for m in members)
        ]
        if paths:
            yield f"it overrides {format_list(paths, 3)} of profile {other.name}"
        matters = spec.auto_reserve or spec.config.keys() & {*reservations.FIELDS, "maxPods"}
        current = other.profile.status.revision
        if matters and any(m.node.active.get(other.name) != current for m in members):
            yield f"profile {other.name} has not reached all these nodes. Ask again when it has"
