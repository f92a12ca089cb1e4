"""Lists what an upgrade would break or change on each node, and the edits to make first."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, get_args

import msgspec

from kubedial.api.core import Node
from kubedial.api.meta import ObjectMeta
from kubedial.api.profile import KubeletProfile
from kubedial.convert.import_profiles import Moves, Proposal
from kubedial.convert.kubeadm_rewrite import KUBEADM_CONFIG_MAP, predict_rewrite
from kubedial.convert.upgrade_flags import find_removals, name_removals, propose_removals
from kubedial.engine.change.difference import Change, diff
from kubedial.engine.change.dropin import DROP_IN_NAME
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.findings import FieldPath, Finding, Origin
from kubedial.engine.kubeadm.writing import KUBEADM_FILE
from kubedial.engine.layers import File, Layers
from kubedial.engine.loading.config_file import find_overlay
from kubedial.engine.loading.flag_edits import find_flag_edits
from kubedial.engine.release import Release
from kubedial.errors import KubedialError, UsageError
from kubedial.fleet.model.configz_layers import CONFIGZ
from kubedial.fleet.model.reported_config import NodeKubelet, cache_by_kind
from kubedial.fleet.model.selection import is_in_range
from kubedial.fleet.model.upgrades import Prediction, describe_value, predict_upgrade, require_known

Outcome = Literal["Breaks", "Lost", "Changes", "Warns", "GateChanges"]
"""The most serious comes first."""

_ABOUT_LATER_RELEASES = "gate-removed-next"
_GATES = "featureGates"


class Issue(msgspec.Struct, frozen=True, kw_only=True):
    outcome: Outcome
    rule: str = ""
    field: str = ""
    message: str
    place: str = ""
    """The file, flag or profile to edit."""
    fix: str = ""


class Checked(msgspec.Struct, frozen=True, rename="camel"):
    name: str
    release: str
    target_release: str
    flags_checked: bool = True


class UpgradeCheck(NamedTuple):
    checked: list[Checked]
    issues: dict[Issue, list[str]]
    """The names of the nodes that have each issue, with the most serious issue first."""
    unchecked: dict[str, str]
    """Why each of these nodes could not be checked."""
    already_upgraded: list[str]
    profiles: Sequence[Proposal] = ()
    """These remove the flags that the new kubelet refuses."""

    def is_safe(self, strict: bool) -> bool:
        failing = ("Breaks", "Lost", "Warns") if strict else ("Breaks",)
        return not self.unchecked and not any(each.outcome in failing for each in self.issues)


def check_layers(
    inputs: Mapping[str, tuple[Layers, Release]], target: Release | None
) -> UpgradeCheck:
    """Check each named input against `target`, or else against the release after its own."""
    checked, issues, upgraded = [], {}, []
    removals: Moves = {}
    for name, (layers, release) in inputs.items():
        to = target or _find_next_release(release)
        if to <= release:
            upgraded.append(name)
            continue
        # A platform's file or a profile is corrected by an edit, and not by a further profile.
        if len(inputs) == 1 and not (find_overlay(layers.config) or find_flag_edits(layers)):
            removals = find_removals(NodeKubelet(Node(metadata=ObjectMeta()), release, layers), to)
        issues[name] = _list_issues(predict_upgrade(layers, release, layers, to), to, {}, removals)
        checked.append(Checked(name, str(release), str(to)))
    if not checked:
        problem = f"the input is read as kubelet {release}, so {target} is no upgrade"
        raise UsageError(problem, "Give the release that it runs on today with --kubelet-version.")
    proposal = Proposal(name_removals({"": removals}), {"nodeSelector": {}}, removals)
    return UpgradeCheck(checked, _group(issues), {}, upgraded, [proposal] if removals else [])


def check_nodes(
    kubelets: Iterable[NodeKubelet],
    unread: Mapping[str, str],
    target: Release | None,
    config_map: File | None,
    profiles: Sequence[KubeletProfile],
    nodes: Sequence[Node] = (),
) -> UpgradeCheck:
    """Check each node against `target`, or else against the release after its own.

    With all of the cluster's `nodes`, the profiles that are proposed can select by label.
    """

    @cache_by_kind
    def check(kubelet: NodeKubelet) -> tuple[list[Issue], Moves]:
        release = target or _find_next_release(kubelet.release)
        moves = find_removals(kubelet, release)
        return find_node_issues(kubelet, release, config_map, moves), moves

    checked, issues, unchecked, upgraded = [], {}, dict(unread), []
    removals: dict[str, Moves] = {}
    for each in kubelets:
        if target and target <= each.release:
            upgraded.append(each.name)
            continue
        try:
            to = target or _find_next_release(each.release)
            found, removals[each.name] = check(each)
            issues[each.name] = [*found, *find_selection_changes(each, to, profiles)]
            checked.append(Checked(each.name, str(each.release), str(to), each.is_reported))
        except KubedialError as error:
            unchecked[each.name] = error.message
    proposals = propose_removals(nodes, removals)
    return UpgradeCheck(checked, _group(issues), unchecked, upgraded, proposals)


def find_node_issues(
    kubelet: NodeKubelet,
    target: Release,
    config_map: File | None,
    removals: Collection[FieldPath] = (),
) -> list[Issue]:
    """Return the issues with the node's active profiles, on which the new kubelet will start."""
    issues = _predict_issues(kubelet, target, removals)
    issues += (
        Issue(
            outcome="Warns",
            message=each.describe_missing_variant(target),
            place=f"profile {each.profile}",
        )
        for each in kubelet.active
        if each.for_release(target) is None
    )
    rewritten = predict_rewrite(kubelet, config_map)
    if rewritten and (before := kubelet.compose().effective):
        afterwards = _predict_issues(rewritten, target, removals)
        issues += (each for each in afterwards if each.outcome == "Breaks")
        if after := rewritten.compose().effective:
            issues += map(_describe_loss, diff(before, after))
    return list(dict.fromkeys(issues))


def find_selection_changes(
    kubelet: NodeKubelet, target: Release, profiles: Iterable[KubeletProfile]
) -> Iterator[Issue]:
    """Yield an issue for each profile whose `kubeletVersions` adds or removes it at the upgrade."""
    for profile in profiles if kubelet.is_reported else ():
        name, spec = profile.metadata.name, profile.spec
        is_named = kubelet.name in (spec.node_names or ())
        matches = spec.node_selector and spec.node_selector.matches(kubelet.node.metadata.labels)
        if spec.kubelet_versions and (is_named or matches):
            fits = is_in_range(f"{target}.0", spec.kubelet_versions)
            if fits != any(revision.profile == name for revision in kubelet.active):
                what = "will be rolled out to" if fits else "will be taken off"
                message = f"profile {name} {what} a node once it runs kubelet {target}"
                yield Issue(outcome="Changes", message=message)


def _find_next_release(release: Release) -> Release:
    return require_known(Release(release.major, release.minor + 1))


def _predict_issues(
    kubelet: NodeKubelet, target: Release, removals: Collection[FieldPath]
) -> list[Issue]:
    now, then = kubelet.compose(), kubelet._replace(release=target).compose()
    prediction = predict_upgrade(now.layers, kubelet.release, then.layers, target, kubelet.facts)
    return _list_issues(prediction, target, then.profiles, removals)


def _list_issues(
    prediction: Prediction,
    target: Release,
    profiles: Mapping[FieldPath, str],
    removals: Collection[FieldPath],
) -> list[Issue]:
    """Return the prediction as issues. Old errors count, since an upgrade restarts the kubelet."""
    findings = [*prediction.old_errors, *prediction.new_findings]
    findings = [each for each in findings if each.rule != _ABOUT_LATER_RELEASES]
    covered = {each.field for each in findings}
    # A flag that the new kubelet refuses is not loaded, and would seem to have changed as well.
    covered |= {(each.origin.source,) for each in findings if each.origin}
    return [
        *(_describe_finding(each, profiles, removals) for each in findings),
        *(_describe_change(c, target) for c in prediction.changes if c.field not in covered),
    ]


def _group(issues: Mapping[str, Iterable[Issue]]) -> dict[Issue, list[str]]:
    nodes: dict[Issue, list[str]] = defaultdict(list)
    for name in sorted(issues):
        for issue in issues[name]:
            nodes[issue].append(name)
    ordered = sorted(nodes, key=lambda each: (get_args(Outcome).index(each.outcome), each.field))
    return {issue: nodes[issue] for issue in ordered}


def _describe_finding(
    finding: Finding, profiles: Mapping[FieldPath, str], removals: Collection[FieldPath]
) -> Issue:
    origin, field = finding.origin or Origin("default"), finding.field
    subject = format_path(field)
    if origin.kind == "flag":
        subject = f"{field[1]} from {origin.source}" if field[:1] == (_GATES,) else origin.source
    owned = (origin.source,) if origin.kind == "flag" else field
    owners = (name for path, name in profiles.items() if owned and path[: len(owned)] == owned)
    fix = finding.fix.replace("Remove it", f"Remove {subject}") if subject else finding.fix
    if finding.severity == "error" and (origin.source,) in removals:
        fix += " The proposed profile does that."
    return Issue(
        outcome="Breaks" if finding.severity == "error" else "Warns",
        rule=finding.rule,
        field=format_path(field),
        message=finding.message,
        place=_describe_place(origin, next(owners, "")),
        fix=fix,
    )


def _describe_place(origin: Origin, profile: str) -> str:
    if profile and (origin.file or origin.source).endswith(DROP_IN_NAME):
        return f"profile {profile}"
    if origin.kind == "flag" and origin.file:
        return f"{origin.file}:{origin.line}"
    if origin.kind == "flag":
        return "the kubelet's flags (`systemctl cat kubelet` names their files)"
    if origin.kind == "default":
        return "a profile or file of yours, since nothing sets it now"
    if origin.source == CONFIGZ:
        return "a file or flag on the node (without an agent, kubedial cannot tell which)"
    if origin.source == KUBEADM_CONFIG_MAP:
        return "kubectl edit configmap kubelet-config --namespace kube-system"
    return str(origin)


def _describe_change(change: Change, target: Release) -> Issue:
    name, before = format_path(change.field), describe_value(change.before)
    if change.field[0] == _GATES:
        state = "is gone" if change.after is None else "turns on" if change.after else "turns off"
        return Issue(outcome="GateChanges", field=name, message=f"{change.field[-1]} {state}")
    message = f"{name} goes from {before} to {describe_value(change.after)} in {target}"
    fix = "" if change.before is None else f"To keep it, set it to {before}."
    return Issue(outcome="Changes", field=name, message=message, fix=fix)


def _describe_loss(change: Change) -> Issue:
    name = format_path(change.field)
    return Issue(
        outcome="Lost",
        field=name,
        message=f"{name} goes from {describe_value(change.before)} to "
        f"{describe_value(change.after)} when kubeadm rewrites {KUBEADM_FILE}",
        fix="To keep it, give kubeadm the node's --patches again, or put it in a profile: "
        "kubedial import --node NAME | kubedial apply --yes -f -",
    )
