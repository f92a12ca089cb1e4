"""What a new release would do to a kubelet's configuration, and the edits to make beforehand."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

import msgspec

from kubedial.api.profile import KubeletProfile
from kubedial.engine.compose import Composition
from kubedial.engine.difference import Change, diff
from kubedial.engine.dropin import DROP_IN_NAME
from kubedial.engine.facts import HostFacts
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.findings import FieldPath, Finding, Origin
from kubedial.engine.kubeadm.writing import KUBEADM_FILE
from kubedial.engine.layers import File, Layers
from kubedial.engine.loading import load_best_effort
from kubedial.engine.release import Release
from kubedial.engine.validation import validate
from kubedial.fleet.kubelets import CONFIGZ, KUBEADM_CONFIG_MAP, Kubelet
from kubedial.fleet.selection import in_range

Outcome = Literal["Breaks", "Lost", "Changes", "Warns", "GateChanges"]
OUTCOMES: tuple[Outcome, ...] = ("Breaks", "Lost", "Changes", "Warns", "GateChanges")
"""Gravest first."""

_ABOUT_LATER_RELEASES = "gate-removed-next"
_GATES = "featureGates"


class Issue(msgspec.Struct, frozen=True, kw_only=True):
    outcome: Outcome
    rule: str = ""
    field: str = ""
    message: str
    place: str = ""
    """What to edit."""
    fix: str = ""


class Group(NamedTuple):
    issue: Issue
    nodes: list[str]


def issues_of_node(kubelet: Kubelet, to: Release, config_map: File | None) -> list[Issue]:
    """With the profiles that it has now: it starts on those, whatever is assigned to it later."""
    now, then = kubelet.composed(), kubelet._replace(release=to).composed()
    issues = issues_of(now.layers, kubelet.release, to, kubelet.facts, then)
    issues += (
        Issue(outcome="Warns", message=each.lacking(to), place=f"profile {each.profile}")
        for each in kubelet.active
        if each.for_release(to) is None
    )
    rewritten = kubelet.rewritten(config_map)
    if rewritten and now.effective:
        fresh, then = rewritten.composed(), rewritten._replace(release=to).composed()
        found = issues_of(fresh.layers, kubelet.release, to, kubelet.facts, then)
        issues += [issue for issue in found if issue.outcome == "Breaks"]
        issues += map(_lost, diff(now.effective, fresh.effective) if fresh.effective else ())
    return list(dict.fromkeys(issues))


def issues_of(
    layers: Layers,
    release: Release,
    to: Release,
    facts: HostFacts | None = None,
    then: Composition | None = None,
) -> list[Issue]:
    """Every error counts, new or not, since an upgrade restarts the kubelet. Old warnings do not.

    `then` is what a node's profiles come to on the new release.
    """
    later, profiles = (then.layers, then.profiles) if then else (layers, {})
    known = {(each.rule, each.field) for each in validate(layers, release, facts)}
    before, after = load_best_effort(layers, release), load_best_effort(later, to)
    findings = [
        each
        for each in validate(later, to, facts)
        if each.severity == "error"
        or ((each.rule, each.field) not in known and each.rule != _ABOUT_LATER_RELEASES)
    ]
    covered = {finding.field for finding in findings}
    # A flag that is refused is not loaded, and would seem to have changed as well.
    covered |= {(finding.origin.source,) for finding in findings if finding.origin}
    return [
        *(_found(finding, profiles) for finding in findings),
        *(_changed(each, to) for each in diff(before, after) if each.field not in covered),
    ]


def changes_of_selection(
    kubelet: Kubelet, to: Release, profiles: Iterable[KubeletProfile]
) -> Iterator[Issue]:
    """The profiles that come or go with the release, by their `kubeletVersions`."""
    for profile in profiles:
        name, spec = profile.metadata.name, profile.spec
        is_named = kubelet.name in (spec.node_names or ())
        matches = spec.node_selector and spec.node_selector.matches(kubelet.node.metadata.labels)
        if spec.kubelet_versions and (is_named or matches):
            fits = in_range(f"{to}.0", spec.kubelet_versions)
            if fits != any(revision.profile == name for revision in kubelet.active):
                what = "will be rolled out to" if fits else "will be taken off"
                message = f"profile {name} {what} a node that has come up on {to}"
                yield Issue(outcome="Changes", message=message)


def grouped(issues: Mapping[str, Iterable[Issue]]) -> list[Group]:
    nodes: dict[Issue, list[str]] = defaultdict(list)
    for name in sorted(issues):
        for issue in issues[name]:
            nodes[issue].append(name)
    return sorted(
        (Group(issue, names) for issue, names in nodes.items()),
        key=lambda group: (OUTCOMES.index(group.issue.outcome), group.issue.field),
    )


def _found(finding: Finding, profiles: Mapping[FieldPath, str]) -> Issue:
    place, fix = _where_and_how(finding, profiles)
    return Issue(
        outcome="Breaks" if finding.severity == "error" else "Warns",
        rule=finding.rule,
        field=format_path(finding.field),
        message=finding.message,
        place=place,
        fix=fix,
    )


def _where_and_how(finding: Finding, profiles: Mapping[FieldPath, str]) -> tuple[str, str]:
    origin, field = finding.origin or Origin("default"), finding.field
    what = format_path(field)
    if origin.kind == "flag":
        what = f"{field[1]} from {origin.source}" if field[:1] == (_GATES,) else origin.source
    fix = finding.fix.replace("Remove it", f"Remove {what}") if what else finding.fix
    owner = next(
        (name for path, name in profiles.items() if field and path[: len(field)] == field), ""
    )
    if origin.kind == "flag" and origin.file:
        return f"{origin.file}:{origin.line}", fix
    if origin.kind == "flag":
        return "the kubelet's flags (`systemctl cat kubelet` names their files)", fix
    if origin.kind == "default":
        return "a profile or file of yours, since nothing sets it now", fix
    if owner and origin.source.endswith(DROP_IN_NAME):
        return f"profile {owner}", fix
    if origin.source == CONFIGZ:
        return "a file or flag on the node (without an agent, kubedial cannot tell which)", fix
    if origin.source == KUBEADM_CONFIG_MAP:
        return "kubectl edit configmap kubelet-config --namespace kube-system", fix
    return str(origin), fix


def _changed(change: Change, to: Release) -> Issue:
    name = format_path(change.field)
    if change.field[0] == _GATES:
        state = "is gone" if change.after is None else "turns on" if change.after else "turns off"
        return Issue(outcome="GateChanges", field=name, message=f"{change.field[-1]} {state}")
    message = f"{name} goes from {_spelt(change.before)} to {_spelt(change.after)} in {to}"
    keep = "" if change.before is None else f"To keep it, set it to {_spelt(change.before)}."
    return Issue(outcome="Changes", field=name, message=message, fix=keep)


def _lost(change: Change) -> Issue:
    name = format_path(change.field)
    return Issue(
        outcome="Lost",
        field=name,
        message=f"{name} goes from {_spelt(change.before)} to {_spelt(change.after)} "
        f"when kubeadm rewrites {KUBEADM_FILE}",
        fix="To keep it, give kubeadm the node's --patches again, or adopt it: "
        "kubedial import --node NAME | kubedial apply --yes -f -",
    )


def _spelt(value: Any) -> str:
    return "unset" if value is None else msgspec.json.encode(value).decode()
