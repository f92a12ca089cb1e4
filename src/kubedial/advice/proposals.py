"""Fits an advised profile in among the cluster's: its name, its priority, and what is amiss."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import msgspec

from kubedial.advice.groups import Group
from kubedial.advice.survey import Survey
from kubedial.api.profile import KubeletProfile
from kubedial.convert.import_profiles import Proposal, build_name
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.schema import find_flag
from kubedial.engine.words import format_list
from kubedial.fleet.model.reported_config import NodeKubelet, cache_by_kind
from kubedial.fleet.model.revisions import build_revision, digest
from kubedial.fleet.model.selection import select

PREFIX = "recommended"

_PRIORITY = 10
"""This is above the default, so that a profile that is written later causes no conflict."""
_HIGHEST_PRIORITY = 2**31 - 1


class Existing(NamedTuple):
    profile: KubeletProfile
    nodes: frozenset[str]

    @property
    def name(self) -> str:
        return self.profile.metadata.name

    def sets_only(self, fields: Collection[str]) -> bool:
        """Return True if it does no more than set these fields, and remove their flags."""
        spec = self.profile.spec
        removed = [find_flag(name) for name in spec.flags.remove] if spec.flags else []
        touched = {
            *spec.config,
            *(each.field[0] if each and each.field else "" for each in removed),
        }
        others = (spec.flags and spec.flags.set, spec.unset, spec.auto_reserve, spec.config_map)
        return touched <= set(fields) and not any(others)


def list_existing(survey: Survey) -> list[Existing]:
    return [Existing(each, frozenset(select(each, survey.nodes))) for each in survey.profiles]


def choose_names(
    wanted: Sequence[str],
    groups: Sequence[Group],
    existing: Sequence[Existing],
    fields: Collection[str],
) -> list[str]:
    """Return each group's wanted name, or a longer one if that is taken.

    `fields` are those that the advice sets. A profile that has no others is an earlier version.
    """
    counts, by_name, names = Counter(wanted), {each.name: each for each in existing}, []
    for group, name in zip(groups, wanted, strict=True):
        members, is_shared = [each.name for each in group], counts[name] > 1
        while is_shared or (name in by_name and not _can_replace(by_name[name], members, fields)):
            name, is_shared = build_name(name, digest(members)[:6]), False
        names.append(name)
    return names


def _can_replace(existing: Existing, members: Sequence[str], fields: Collection[str]) -> bool:
    """Return False if a profile of the same name would take a node or a setting away from it."""
    return existing.sets_only(fields) and existing.nodes <= set(members)


def choose_priority(name: str, rivals: Sequence[Existing]) -> int:
    least = (each.profile.spec.priority + (each.name != name) for each in rivals)
    return min(max([_PRIORITY, *least]), _HIGHEST_PRIORITY)


def check_layers(group: Group, proposal: Proposal) -> Iterator[str]:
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


def list_overrides(group: Group, proposal: Proposal, rivals: Sequence[Existing]) -> Iterator[str]:
    for other in (each for each in rivals if each.name != proposal.name):
        paths = [
            format_path(path)
            for path in proposal.values
            if any((at := m.config.origin(*path)) and at.profile == other.name for m in group)
        ]
        if paths:
            yield f"it overrides {format_list(paths, 3)} of profile {other.name}"
