"""Builds the profiles that fix what the CIS benchmark finds on the nodes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from kubedial.advice import proposals
from kubedial.advice.groups import Group, Member, list_members, select_exactly
from kubedial.advice.survey import Survey
from kubedial.audit import cis
from kubedial.convert.import_profiles import Proposal, Target
from kubedial.engine.change.dropin import Values
from kubedial.engine.fieldpaths import parse_path

NAME = f"{proposals.PREFIX}-hardening"

_FIELDS = {parse_path(item.field)[0] for item in cis.ITEMS if item.value is not None}


class Hardening(NamedTuple):
    proposal: Proposal
    group: Group
    items: Sequence[cis.Item]
    warnings: Sequence[str]

    def build_manifest(self) -> dict[str, Any]:
        """The soak cannot show that some client is locked out, so a person checks the canary."""
        manifest = self.proposal.build_manifest()
        return manifest | {"spec": manifest["spec"] | {"rollout": {"requireApproval": True}}}


class LeftOut(NamedTuple):
    """An item that needs more than a profile on these nodes."""

    number: str
    message: str
    fix: str


class HardeningAdvice(NamedTuple):
    profiles: list[Hardening]
    left_out: Mapping[LeftOut, Sequence[str]]
    unread: Mapping[str, str]


def harden(survey: Survey) -> HardeningAdvice:
    existing = proposals.list_existing(survey)
    earlier = {e.name for e in existing if e.name.startswith(NAME) and e.sets_only(_FIELDS)}
    # The nodes are judged without earlier advice, or the new version would drop what that fixed.
    kubelets = [
        each._replace(active=tuple(r for r in each.active if r.profile not in earlier))
        for each in survey.kubelets
    ]
    members, unread = list_members(survey._replace(kubelets=kubelets))
    left_out: dict[LeftOut, list[str]] = defaultdict(list)
    # Nodes share a profile only if they need the same. Another's value could loosen their own.
    alike: dict[bytes, tuple[list[cis.Item], list[Member]]] = {}
    for member in sorted(members, key=lambda each: each.name):
        failures, items = list(cis.find_failures(member.config, is_linux=True)), []
        for item, message in failures:
            if fix := _find_preparation(member, item, failures):
                left_out[LeftOut(item.number, message, fix)].append(member.name)
            else:
                items.append(item)
        if items:
            key = msgspec.json.encode(list(_build_values(member, items).items()))
            alike.setdefault(key, (items, []))[1].append(member)
    needs = sorted(alike.values(), key=lambda each: -len(each[1]))
    groups = [group for _, group in needs]
    names = proposals.choose_names([NAME] * len(groups), groups, existing, _FIELDS)
    profiles = []
    for name, (items, group) in zip(names, needs, strict=True):
        values = _build_values(group[0], items)
        setters = {at.profile for m in group for path in values if (at := m.config.origin(*path))}
        rivals = [each for each in existing if each.name in setters]
        priority = proposals.choose_priority(name, rivals)
        proposal = Proposal(name, _select(group, survey, unread), values, priority)
        warnings = [
            *proposals.check_layers(group, proposal),
            *proposals.list_overrides(group, proposal, rivals),
        ]
        profiles.append(Hardening(proposal, group, items, warnings))
    return HardeningAdvice(profiles, left_out, unread)


def _find_preparation(member: Member, item: cis.Item, failures: Sequence[cis.Failure]) -> str:
    """Return what the operator has to do, if a profile could not safely fix the item."""
    if item.value is None:
        return item.fix
    lacks_ca = any(each.item is cis.NO_CLIENT_CA for each in failures)
    if lacks_ca and item.rule in (cis.ANONYMOUS.rule, cis.ALWAYS_ALLOW.rule):
        return f"Fix CIS {cis.NO_CLIENT_CA.number} first, or the API server would be locked out."
    # Only a node that got its certificate by a request is known to be allowed to renew it so.
    if item is cis.NO_ROTATION and not member.config.flags.get("bootstrap-kubeconfig"):
        return item.fix
    return ""


def _build_values(member: Member, items: Sequence[cis.Item]) -> Values:
    values: Values = {parse_path(item.field): item.value for item in items}
    return values | dict.fromkeys(_list_masking_flags(member, values))


def _list_masking_flags(member: Member, values: Values) -> Iterator[tuple[str]]:
    for path in values:
        origin = member.config.origin(*path)
        # --feature-gates has other gates in it too.
        is_removable = path[0] != "featureGates" and not member.kubelet.flags_unavailable
        if origin and origin.kind == "flag" and is_removable:
            yield (origin.source,)


def _select(group: Group, survey: Survey, unread: Mapping[str, str]) -> Target:
    if len(group) == len(survey.nodes):
        return {"nodeSelector": {}}
    return select_exactly(group, [each.kube_node for each in survey.nodes.values()], unread)
