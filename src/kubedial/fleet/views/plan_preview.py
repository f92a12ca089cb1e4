"""Builds the answer of `kubedial plan`: the nodes grouped by outcome, and the batches."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import StrEnum

import msgspec
from msgspec.structs import replace

from kubedial.api.checks import CheckResult
from kubedial.api.meta import Model, ObjectMeta
from kubedial.api.nodeconfig import DriftKind
from kubedial.api.profile import UNDO, KubeletProfile, ProfileSpec
from kubedial.engine.change.flag_changes import FlagChange
from kubedial.engine.change.flag_checks import ONLY_AT_REGISTRATION
from kubedial.engine.rules.host import POD_CIDR_FIX, count_pod_addresses
from kubedial.engine.rules.never_acts import NEVER_ACTS
from kubedial.engine.rules.ruinous import VALUE_RUINOUS
from kubedial.engine.validation import check_fragment
from kubedial.engine.words import format_list
from kubedial.fleet.model.acknowledgements import collect_acknowledgements, find_unknown_rule_ids
from kubedial.fleet.model.nodes import Fleet, FleetNode, duration
from kubedial.fleet.model.profile_flags import check_profile_flags
from kubedial.fleet.model.revisions import find_current_revision, list_releases
from kubedial.fleet.rollout import problems
from kubedial.fleet.rollout.assignability import check_assignable
from kubedial.fleet.rollout.drains import DRAIN_BLOCKED
from kubedial.fleet.rollout.node_states import WITHOUT_VERDICT, NodeRolloutState, RolloutState
from kubedial.fleet.rollout.progress import Progress, assess
from kubedial.fleet.rollout.spec_edits import resolve_revisions
from kubedial.fleet.rollout.targets import Direction, RolloutTarget, build_targets
from kubedial.fleet.views import node_forecast, plan_batches
from kubedial.fleet.views.allocatable import AllocatableChange, select_tightest
from kubedial.fleet.views.node_forecast import Forecast, Forecaster, Outcome, Remark

_Forecasts = Mapping[str, Forecast]

# A batch takes at least a restart and the agent's shortest trial.
_SHORTEST_STEP_SECONDS = 3
_EDITS = (DriftKind.RESTART_PENDING, DriftKind.WOULD_NOT_START)
_CONTENT_GONE = Remark(
    reason="RevisionUnknown", message="it runs a revision whose content the cluster no longer has"
)


class Action(StrEnum):
    APPLY = "Apply"
    DELETE = "Delete"
    UNDO = "Undo"
    UNINSTALL = "Uninstall"
    """The agents leave, and each takes back whatever its node still runs."""


class OutcomeGroup(Model, frozen=True, kw_only=True):
    outcome: Outcome
    nodes: tuple[str, ...]
    leaving: bool
    """These nodes give the profile up."""
    changes: tuple[node_forecast.ValueChange, ...]
    flags: tuple[FlagChange, ...] = ()
    """What changes on the kubelet's command line, whether or not any value changes with it."""
    allocatable: tuple[AllocatableChange, ...] = ()
    """For each resource that changes, the node that is left with the least headroom."""
    remarks: tuple[Remark, ...]
    """The remarks for the first of the nodes."""
    pods: tuple[str, ...]
    marked_pods: tuple[node_forecast.MarkedPod, ...]


class Preview(Model, frozen=True, kw_only=True):
    action: Action
    profile: str
    revision: str
    current_revision: str | None
    """It is None for a new profile."""
    selected: int
    errors: tuple[str, ...]
    """Why the revision would reach no node."""
    warnings: tuple[str, ...]
    holds: tuple[str, ...]
    """Why the rollout would not reach all its nodes without a person, or would reach none."""
    groups: tuple[OutcomeGroup, ...]
    batches: tuple[plan_batches.Batch, ...]
    soak: str
    estimated_seconds: int
    """Drains, windows, approval and other rollouts come on top."""
    checks: tuple[CheckResult, ...] = ()
    """What the checks on metrics say about the selected nodes now, if they were run."""

    @property
    def sound(self) -> bool:
        return not self.errors and all(each.outcome is not Outcome.REFUSED for each in self.groups)

    @property
    def costly(self) -> bool:
        """Whether it would evict or lose a pod, or weaken security."""
        return any(
            (group.pods and group.outcome is not Outcome.HELD)
            or any(change.weakens_security for change in group.changes)
            for group in self.groups
            if group.outcome is not Outcome.REFUSED
        )


def _apply_profiles(fleet: Fleet, profiles: Iterable[KubeletProfile]) -> Fleet:
    """Return the fleet as it would be just after these profiles were applied."""
    applied = dict(fleet.profiles)
    for profile in profiles:
        old = fleet.profiles.get(profile.metadata.name, profile)
        annotations = old.metadata.annotations | profile.metadata.annotations
        metadata = replace(old.metadata, annotations=annotations)
        applied[metadata.name] = replace(old, metadata=metadata, spec=profile.spec)
    revisions = (find_current_revision(each, fleet)[0] for each in applied.values())
    new = {each.key: each for each in revisions if each.revision}
    return replace(fleet, profiles=applied, history={**fleet.history, **new})


def preview(
    current: Fleet,
    profiles: Sequence[KubeletProfile],
    forecaster: Forecaster,
    deleted: Sequence[str] = (),
) -> list[Preview]:
    """Preview applying some profiles and then deleting others, each on top of those before it."""
    fleet = _delete_profiles(_apply_profiles(current, profiles), deleted)
    actions = {each.metadata.name: Action.APPLY for each in profiles}
    actions |= dict.fromkeys(deleted, Action.DELETE)
    return _build_previews(current, fleet, actions, forecaster)


def preview_undo(current: Fleet, name: str, forecaster: Forecaster) -> Preview:
    profile = current.profiles[name]
    request = {UNDO: find_current_revision(profile, current)[0].revision}
    metadata = replace(profile.metadata, annotations=request)
    fleet = _apply_profiles(current, [replace(profile, metadata=metadata)])
    return _build_previews(current, fleet, {name: Action.UNDO}, forecaster)[0]


def preview_uninstall(
    current: Fleet, nodes: Sequence[str], forecaster: Forecaster, *, paced: bool
) -> list[Preview]:
    """Preview an uninstall. If it is `paced`, every profile is deleted before the agents leave."""
    reverting = {
        name: replace(profile, spec=replace(profile.spec, deletion_policy="Revert"))
        for name, profile in sorted(current.profiles.items())
        if paced
    }
    before = replace(current, profiles={**current.profiles, **reverting})
    deletions = preview(before, (), forecaster, deleted=list(reverting))
    # An agent that leaves acts like a profile with no values, no drain and no acknowledgements.
    nothing = KubeletProfile(metadata=ObjectMeta(), spec=ProfileSpec(node_names=tuple(nodes)))
    (target,) = build_targets(replace(current, profiles={"": nothing}))
    forecasts = {}
    for node in target.selected.values():
        left = {name: rev for name, rev in node.active.items() if name not in reverting}
        revisions = resolve_revisions(node, left, current)
        if len(revisions) < len(left):
            forecasts[node.name] = Forecast(Outcome.UNKNOWN, remarks=(_CONTENT_GONE,))
        elif left:
            forecasts[node.name] = forecaster.forecast(target, node, revisions, ())
    rest = Preview(
        action=Action.UNINSTALL,
        profile="",
        revision="",
        current_revision=None,
        selected=len(forecasts),
        errors=(),
        warnings=(),
        holds=(),
        groups=_group_by_outcome(target, forecasts),
        batches=(),
        soak="0s",
        estimated_seconds=0,
    )
    return [*deletions, rest] if forecasts else deletions


def _delete_profiles(fleet: Fleet, names: Sequence[str]) -> Fleet:
    profiles = dict(fleet.profiles)
    for name in names:
        metadata = replace(profiles[name].metadata, deletion_timestamp=fleet.now)
        profiles[name] = replace(profiles[name], metadata=metadata)
    return replace(fleet, profiles=profiles)


def _build_previews(
    current: Fleet, fleet: Fleet, actions: Mapping[str, Action], forecaster: Forecaster
) -> list[Preview]:
    """Preview the actions, given by profile. `fleet` is `current` just after all of them."""
    targets = {target.name: target for target in build_targets(fleet)}
    running = {name: node.promoted_revisions for name, node in fleet.nodes.items()}
    pods, previews = forecaster.pods, []
    replicas = plan_batches.locate_replicas(pods)
    for name, action in actions.items():
        target = targets[name]
        progress = assess(target, fleet)
        rollout = progress.requested
        errors = _list_errors(target) if action is Action.APPLY else []
        retained = action is Action.DELETE and target.profile.spec.deletion_policy == "Retain"
        no_change = errors or retained
        forecasts = {} if no_change else _forecast_nodes(rollout, fleet, running, forecaster)
        batches = plan_batches.predict_batches(rollout, fleet, forecasts, replicas, pods)
        soak = plan_batches.find_longest_soak(rollout, fleet)
        delays = [check.delay for check in target.policy.checks if target.has_new_revision]
        step = max(map(duration, (soak, *delays))).total_seconds()
        old = current.profiles.get(target.name)
        stops, warnings = [], ["its deletionPolicy is Retain, so the nodes keep its values"]
        if not retained:
            stops = list(_list_stops(progress, action, forecasts))
            warnings = [
                *stops,
                *_list_warnings(target, action, fleet),
                *_list_risks(target, forecasts),
            ]
            warnings += map(problems.describe_problem, problems.find_unsupported(target, fleet))
            warnings += _list_api_outages(fleet, batches)
        previews.append(
            Preview(
                action=action,
                profile=target.name,
                revision=target.revision.revision,
                current_revision=find_current_revision(old, current)[0].revision if old else None,
                selected=len(target.selected),
                errors=tuple(errors),
                warnings=() if errors else tuple(dict.fromkeys(warnings)),
                holds=(*stops, *_list_held(forecasts)),
                groups=_group_by_outcome(target, forecasts),
                batches=batches,
                soak=soak,
                estimated_seconds=round(len(batches) * max(step, _SHORTEST_STEP_SECONDS)),
            )
        )
    return previews


def _list_errors(target: RolloutTarget) -> list[str]:
    errors = [f"{each.message}. {each.fix}" for each in target.rejections]
    errors += map(str, target.conflicts)
    if target.direction is Direction.REMOVAL:
        errors.append("the profile is being deleted. Apply it again once it has gone")
    return errors


def _forecast_nodes(
    rollout: RolloutState,
    fleet: Fleet,
    running: dict[str, Mapping[str, str]],
    forecaster: Forecaster,
) -> dict[str, Forecast]:
    """Return each node's forecast, and update `running` to what it runs for the next profile."""
    target, forecasts = rollout.target, {}
    for entry in rollout.entries:
        node = entry.node
        before = running[node.name]
        if node.status.trial and target.direction is not Direction.FORWARD:
            before = {**before, target.name: node.active.get(target.name, "")}
        after = running[node.name] = {**before, target.name: entry.wanted}
        if before.get(target.name, "") == entry.wanted:
            forecasts[node.name] = Forecast(Outcome.UP_TO_DATE)
        elif not entry.current and (error := check_assignable(target, node, fleet)):
            remark = Remark(reason=error.reason, rule=error.rule, message=error.message)
            forecasts[node.name] = Forecast(Outcome.HELD, remarks=(remark,))
        else:
            old, new = (resolve_revisions(node, each, fleet) for each in (before, after))
            rules = collect_acknowledgements(new, node.spec.assignment, fleet.profiles)
            forecasts[node.name] = forecaster.forecast(target, node, old, new, rules)
    return forecasts


def _group_by_outcome(target: RolloutTarget, forecasts: _Forecasts) -> tuple[OutcomeGroup, ...]:
    alike: dict[tuple[object, ...], list[str]] = defaultdict(list)
    for name in sorted(forecasts):
        forecast = forecasts[name]
        causes = [(each.reason, each.rule, each.field) for each in forecast.remarks]
        leaving = name not in target.selected
        shown = msgspec.json.encode((forecast.changes, forecast.flags, causes))
        alike[forecast.outcome, leaving, shown].append(name)
    groups = [
        OutcomeGroup(
            outcome=forecasts[names[0]].outcome,
            nodes=tuple(names),
            leaving=names[0] not in target.selected,
            changes=forecasts[names[0]].changes,
            flags=forecasts[names[0]].flags,
            allocatable=select_tightest(c for name in names for c in forecasts[name].allocatable),
            remarks=forecasts[names[0]].remarks,
            pods=tuple(pod for name in names for pod in forecasts[name].pods),
            marked_pods=tuple(pod for name in names for pod in forecasts[name].marked),
        )
        for names in alike.values()
    ]
    return tuple(sorted(groups, key=lambda g: (list(Outcome).index(g.outcome), -len(g.nodes))))


def _list_stops(progress: Progress, action: Action, forecasts: _Forecasts) -> Iterator[str]:
    """Yield what would keep the rollout from finishing, beyond what the forecasts say."""
    rollout, target = progress.requested, progress.requested.target
    if action is Action.APPLY and not target.selected:
        yield "the profile selects no node"
    for state in plan_batches.SKIPPED:
        if entries := rollout.in_state(state):
            yield f"{problems.format_names(entries)}: {problems.to_error(state).message}"
    # Consent to a drain starts no new rollout, so the forecast is the better guide to that hold.
    held = rollout.in_state(NodeRolloutState.HELD)
    held = [entry for entry in held if problems.find_cause(entry).reason != DRAIN_BLOCKED]
    for problem in problems.group_problems(held + rollout.in_state(*WITHOUT_VERDICT)):
        yield f"{problems.format_problem_nodes(problem)}: {problem.message}"
    if edited := sorted(e.node.name for e in rollout.entries if _has_edits(e.node, forecasts)):
        yield (
            f"{format_list(edited, 3)}: a restart would also activate someone else's edits, so the "
            f"change would be held. To see the edits: kubedial doctor --node {edited[0]}"
        )
    if action is Action.APPLY and (progress.failure or target.direction is Direction.UNDO):
        what = "has failed" if progress.failure else "has been undone"
        yield f"this revision {what}. To try again: kubedial rollout retry {target.name}"
    if target.blocked_by:
        yield target.blocked_by.message


def _has_edits(node: FleetNode, forecasts: _Forecasts) -> bool:
    forecast = forecasts.get(node.name)
    restarts = forecast is not None and forecast.outcome in (Outcome.RESTART, Outcome.DRAIN)
    return restarts and any(each.kind in _EDITS for each in node.status.drift)


def _list_held(forecasts: _Forecasts) -> Iterator[str]:
    for outcome, words in ((Outcome.HELD, "would be held"), (Outcome.UNKNOWN, "may be held")):
        if names := sorted(name for name, each in forecasts.items() if each.outcome is outcome):
            yield f"{format_list(names, 3)} {words}"


def _list_api_outages(fleet: Fleet, batches: Iterable[plan_batches.Batch]) -> Iterator[str]:
    """Yield a warning if a change restarts the control plane along with a kubelet."""
    nodes = (fleet.nodes[name] for batch in batches for name in batch.nodes)
    if servers := [node for node in nodes if node.launcher.restarts_control_plane]:
        names, program = format_list((each.name for each in servers), 3), servers[0].launcher.title
        is_alone = sum(each.control_plane for each in fleet.nodes.values()) == 1
        effect = "The API is down meanwhile" if is_alone else "Servers go last, one at a time"
        yield f"{names}: the change can restart {program} and its control plane. {effect}"


def _list_warnings(target: RolloutTarget, action: Action, fleet: Fleet) -> Iterator[str]:
    if target.outside_window:
        yield target.outside_window.message
    if action is not Action.APPLY:
        return
    named = target.profile.spec.node_names or ()
    yield from (f"{each.message}. {each.fix}" for each in find_unknown_rule_ids(target.profile))
    closed = {name for name in named if name in fleet.nodes and fleet.nodes[name].closed_platform}
    if missing := [name for name in named if name not in target.selected and name not in closed]:
        yield f"no such node, or none with that kubelet version: {format_list(missing)}"
    if not target.approved and len(target.selected) > 1:
        yield "after the canary, the rollout waits for approval"


def _list_risks(target: RolloutTarget, forecasts: _Forecasts) -> Iterator[str]:
    """Yield what is unwise in the profile's values, although no node would object to it."""
    gaining = target.selected if target.direction is Direction.FORWARD else {}
    for release in list_releases(gaining.values()):
        if form := target.revision.for_release(release):
            for finding in check_fragment(json.loads(form.content), release):
                if finding.rule in (VALUE_RUINOUS, NEVER_ACTS):
                    yield f"{finding.message}. {finding.fix} [{finding.rule}]"
        for finding in check_profile_flags(target.profile.spec, release):
            if finding.rule == ONLY_AT_REGISTRATION:
                yield f"{finding.message}. {finding.fix} [{finding.rule}]"
    yield from _list_small_pod_cidrs(gaining, forecasts)
    changes = (change for forecast in forecasts.values() for change in forecast.changes)
    if any(each.field == "serverTLSBootstrap" and each.after for each in changes):
        yield (
            "serverTLSBootstrap needs an approver: Kubernetes approves no serving certificate by "
            "itself. Until a node's request is approved, its logs and exec fail and it is not "
            "promoted. To see the requests: kubectl get csr"
        )


def _list_small_pod_cidrs(nodes: Mapping[str, FleetNode], forecasts: _Forecasts) -> Iterator[str]:
    short: dict[tuple[int, int], list[str]] = defaultdict(list)
    for name in sorted(nodes.keys() & forecasts.keys()):
        addresses = count_pod_addresses(nodes[name].kube_node.spec.pod_cidrs)
        for each in forecasts[name].changes:
            if each.field == "maxPods" and addresses is not None and each.after > addresses:
                short[each.after, addresses].append(name)
    for (most, addresses), names in short.items():
        yield (
            f"{format_list(names, 3)}: maxPods would be {most}, and the pod CIDR has {addresses} "
            f"addresses. {POD_CIDR_FIX} [pod-cidr-small]"
        )
