"""Explains why a profile is, or is not, on each node, from the planner's own results."""

from collections.abc import Collection, Iterable, Iterator
from typing import Literal, NamedTuple, get_args

import msgspec

from kubedial.api.checks import CheckReason
from kubedial.api.closed_platforms import AGENT_UNSUPPORTED
from kubedial.api.nodeconfig import DriftKind, NodeError, NodeState, is_frozen
from kubedial.api.profile import KubeletProfile, Reason
from kubedial.api.reasons import JOURNAL, REASONS, needs_a_person
from kubedial.api.remedies import DRIFT_REMEDIES, PROFILE_REMEDIES, STATE_REMEDIES, fill_in
from kubedial.engine.change.compose import VALUE_MASKED
from kubedial.engine.change.launcher_info import KUBELET_SERVICE, LauncherInfo
from kubedial.engine.words import format_list
from kubedial.fleet.model.acknowledgements import find_unknown_rule_ids
from kubedial.fleet.model.nodes import AssignmentPhase, Fleet, FleetNode
from kubedial.fleet.model.revisions import find_disagreements, list_fields
from kubedial.fleet.model.selection import list_requirements, list_unsupported
from kubedial.fleet.rollout import checks, obstacles, problems
from kubedial.fleet.rollout.node_states import FAILURES, NodeInRollout, NodeRolloutState
from kubedial.fleet.rollout.progress import Progress, assess
from kubedial.fleet.rollout.targets import Direction, Obstacle, RolloutTarget, build_targets
from kubedial.fleet.views.profile_state import ProfileState

State = Literal["blocked", "warning", "waiting", "ok"]
"""The most serious comes first. What is blocked needs a person, and what waits ends by itself."""

_REMEDIES: dict[str, str] = {
    **{reason.value: text for reason, text in PROFILE_REMEDIES.items()},
    **{kind.value: text for kind, text in DRIFT_REMEDIES.items()},
    **{name: reason.remedy for name, reason in REASONS.items()},
    # The profile
    "Promoted": "",
    "Removing": "",
    "RolloutFailed": PROFILE_REMEDIES[Reason.FAILED],
    "Overridden": "Raise this profile's priority, or remove the value from the other one.",
    "CanaryFirst": "Wait, or follow it with `kubedial rollout status {profile}`.",
    "NoFreeSlot": "Wait, or raise spec.rollout.maxUnavailable.",
    "OtherChange": "Wait, or follow it with `kubedial status {node} -w`.",
    "ControlPlaneLast": "Wait for the workers, and bring back any control-plane node that is down.",
    # The node
    "NoAgent": STATE_REMEDIES[NodeState.UNINSTALLED],
    "AgentSilent": "Run `systemctl status kubedial-agent` on the node.",
    "Down": "Bring it back, and it catches up. Start with `kubectl describe node {node}`.",
    "NodeFault": STATE_REMEDIES[NodeState.NODE_FAULT],
}
_AFTER_A_FAILED_CHECK = (
    "Correct or delete the profile. If the change was not the cause, correct the check or the "
    "application, and run `kubedial rollout retry {profile}`."
)
_PASSING_OBSTACLES = (
    Reason.OUTSIDE_WINDOW,
    Reason.AWAITING_CHECKS,
    Reason.CHECK_FAILING,
    Reason.CHECK_UNKNOWN,
)


class Diagnosis(msgspec.Struct, frozen=True, kw_only=True):
    profile: str
    state: State
    cause: str
    message: str
    """The message for the first of the nodes."""
    fix: str
    nodes: tuple[str, ...]


class _Cause(NamedTuple):
    state: State
    cause: str
    message: str
    fix: str = ""
    """If it is empty, the usual remedy for the cause is shown."""
    detail: str = ""
    """Nodes with the same cause are reported together, unless this differs."""


def diagnose(fleet: Fleet, profile: str | None, nodes: Collection[str]) -> list[Diagnosis]:
    """Diagnose one profile or all, on the given nodes or else on all that each one concerns."""
    diagnoses = []
    for target in build_targets(fleet):
        if profile in (None, target.name):
            causes = list(_diagnose_nodes(target, fleet, nodes, asked=profile is not None))
            causes += (("", each) for each in _diagnose_spec(target, fleet, all_nodes=not nodes))
            groups = _group(target.name, causes, fleet)
            diagnoses += sorted(groups, key=lambda each: get_args(State).index(each.state))
    return diagnoses


def _group(profile: str, causes: Iterable[tuple[str, _Cause]], fleet: Fleet) -> Iterator[Diagnosis]:
    alike: dict[tuple[str, ...], tuple[_Cause, list[str]]] = {}
    for node, cause in sorted(causes):
        launcher = fleet.nodes[node].launcher if node else KUBELET_SERVICE
        cause = cause._replace(fix=cause.fix or find_remedy(cause.cause, profile, node, launcher))
        # Nodes on which the remedy's commands differ are reported apart.
        unit = launcher.unit if f" {launcher.unit}" in cause.fix else KUBELET_SERVICE.unit
        key = (cause.state, cause.cause, cause.detail, unit)
        alike.setdefault(key, (cause, []))[1].append(node)
    for first, nodes in alike.values():
        yield Diagnosis(
            profile=profile,
            state=first.state,
            cause=first.cause,
            message=first.message,
            fix=first.fix,
            nodes=tuple(filter(None, nodes)),
        )


def _diagnose_spec(target: RolloutTarget, fleet: Fleet, all_nodes: bool) -> Iterator[_Cause]:
    for each in find_unknown_rule_ids(target.profile):
        yield _Cause("warning", "UnknownRule", each.message, each.fix, each.message)
    if not all_nodes or target.direction is Direction.REMOVAL:
        return
    if absent := sorted(set(target.profile.spec.node_names or ()) - fleet.nodes.keys()):
        fix = "Correct spec.nodeNames. `kubectl get nodes` lists the names."
        yield _Cause("warning", "NoSuchNode", f"there is no node {format_list(absent)}", fix)
    if not target.selected:
        fix = find_remedy("NoNodesSelected", target.name, min(fleet.nodes, default="NODE"))
        yield _Cause("blocked", "NoNodesSelected", "the profile selects no node", fix)


def _diagnose_nodes(
    target: RolloutTarget, fleet: Fleet, names: Collection[str], asked: bool
) -> Iterator[tuple[str, _Cause]]:
    """Yield each node's causes. An unselected node is blocked if the user `asked` by profile."""
    progress = assess(target, fleet)
    stop, wait = _explain_stop(progress), _explain_wait(progress)
    lost = problems.find_lost_after_promotion(progress.requested)
    entries = {entry.node.name: entry for entry in (*progress.requested.entries, *lost)}
    stale_pods = {e.node.name: problems.find_stale_pods(e) for e in progress.effective.entries}
    unsupported = {each.name for each in list_unsupported(target.profile, fleet.nodes)}
    yield from (("", each) for each in _explain_checks(progress, stop, names))
    for name in names or (*entries, *(unsupported - entries.keys())):
        node, entry = fleet.nodes[name], entries.get(name)
        if stale := stale_pods.get(name):
            message, _, commands = stale.message.partition(". ")
            yield name, _Cause("warning", stale.reason, message, commands, name)
        if (platform := node.closed_platform) and name in unsupported:
            fix = platform.advise(f"--profile {target.name}")
            yield name, _Cause("warning", AGENT_UNSUPPORTED, platform.problem, fix, platform.name)
        elif entry is None:
            cause = _explain_unselected(target.profile, node)
            yield name, cause if asked else cause._replace(state="ok", fix="")
        elif entry.updated and target.direction is Direction.FORWARD:
            yield from ((name, each) for each in _explain_updated(target, node, fleet, stop))
        else:
            causes = _explain_pending(entry, target, fleet, stop, wait)
            yield from ((name, _note_taint(each, node)) for each in causes)


def _explain_checks(
    progress: Progress, stop: _Cause | None, names: Collection[str]
) -> Iterator[_Cause]:
    """Yield what holds up the checks, and their other results. Each message names its nodes."""
    rollout, status = progress.requested, progress.judgement.status
    if progress.failure or status is None or not rollout.target.has_new_revision:
        return
    held = rollout.held_by_checks
    # A node that waits shows the obstacle as its own cause.
    is_shown = held and stop and stop.cause == held.reason and rollout.waiting and not names
    if held and not is_shown and not _is_routine(held, progress):
        yield _from_obstacle(held)
    for each in status.results:
        if each.reason == CheckReason.OVERRIDDEN:
            yield _Cause("warning", "CheckOverridden", each.message, detail=each.name)
        elif each.verdict == "Pass":
            yield _Cause("ok", "CheckPassed", each.message, detail=each.name)
        elif held and each.message != held.problem:
            fix = checks.advise_on(each, rollout.target.name)
            yield _Cause("waiting", checks.find_reason(each).value, each.message, fix, each.name)


def _is_routine(obstacle: Obstacle, progress: Progress) -> bool:
    """Return True if it is only the wait for the checks, and the trials have not even ended."""
    return obstacle.reason is Reason.AWAITING_CHECKS and bool(progress.requested.changing)


def _explain_stop(progress: Progress) -> _Cause | None:
    """Return what keeps the profile from every node, if anything does."""
    target = progress.requested.target
    status = ProfileState(target.name, target.profile)
    # Only the controller knows of these two. It may have fewer rights than this command.
    if status.reason in (Reason.SOURCE_UNAVAILABLE, Reason.CONTROLLER_ERROR):
        return _Cause("blocked", str(status.reason), status.message)
    if progress.failure:
        where = problems.describe_problem(progress.failure.cause)
        fix = _AFTER_A_FAILED_CHECK if progress.failure.cause.reason == checks.CHECK_FAILED else ""
        message = f"the rollout stopped when it failed on {where}"
        return _Cause("blocked", "RolloutFailed", message, fix.format(profile=target.name))
    if target.direction is Direction.UNDO:
        done = all(entry.updated for entry in progress.effective.entries)
        fix = "" if done else "Let the undo finish, and fix any other cause. A retry cancels it."
        return _Cause("blocked", "Undone", f"revision {target.revision.revision} was undone", fix)
    obstacle = obstacles.find_obstacle(progress.requested)
    if obstacle is None or obstacle.reason in (Reason.LOST, Reason.INCONCLUSIVE):
        return None  # A missing verdict is shown only for the nodes that wait for it.
    return None if _is_routine(obstacle, progress) else _from_obstacle(obstacle)


def _explain_wait(progress: Progress) -> _Cause:
    """Return what a node waits for if nothing is wrong with it, and nothing stops the rollout."""
    rollout, target = progress.requested, progress.requested.target
    if obstacle := obstacles.find_missing_verdict(rollout):
        return _from_obstacle(obstacle)
    wait = obstacles.find_wait(rollout)
    if wait.cause == "Lost":
        fix = obstacles.suggest_next_step(target, Reason.LOST)
        return _from_obstacle(Obstacle(Reason.LOST, f"the rollout is {wait.message}", fix))
    if target.direction is Direction.REMOVAL:
        return _Cause("waiting", "Removing", "the profile is being deleted, node by node")
    message = "the canaries go first" if wait.cause == "CanaryFirst" else "its turn has not come"
    return _Cause("waiting", wait.cause, f"{message} ({wait.message})")


def _from_obstacle(obstacle: Obstacle) -> _Cause:
    state: State = (
        "waiting" if obstacle.reason in _PASSING_OBSTACLES and not obstacle.overdue else "blocked"
    )
    # As a cause, Frozen means that one node is frozen.
    cause = "FleetFrozen" if obstacle.reason is Reason.FROZEN else obstacle.reason.value
    return _Cause(state, cause, obstacle.problem, obstacle.fix, detail="rollout")


def _note_taint(cause: _Cause, node: FleetNode) -> _Cause:
    if not node.has_startup_taint or problems.TAINT_NOTE in cause.message:
        return cause
    message = problems.add_taint_note(cause.message)
    return cause._replace(message=message, detail=f"{cause.detail} tainted")


def _explain_unselected(profile: KubeletProfile, node: FleetNode) -> _Cause:
    spec, labels = profile.spec, node.kube_node.metadata.labels
    if profile.metadata.deletion_timestamp:
        fix = "Apply it again once it has gone."
        return _Cause("blocked", "Removing", "the profile is being deleted", fix)
    if spec.node_selector is None and node.name not in (spec.node_names or ()):
        return _Cause("blocked", "NotSelected", "spec.nodeNames does not list it", "Add it there.")
    requirements = list_requirements(spec.node_selector) if spec.node_selector else []
    if unmet := next((each for each in requirements if not each.matches(labels)), None):
        key, values = unmet.key, f" ({', '.join(unmet.values)})" if unmet.values else ""
        wanted, fix = f"{key} {unmet.operator}{values}", "Change the selector or the node's labels."
        if unmet.operator == "In" and len(unmet.values) == 1:
            wanted = f"{key}={unmet.values[0]}"
            command = f"kubectl label node {node.name} {wanted} --overwrite"
            fix = f"Change the selector, or run `{command}`."
        actual = f"{key}={labels[key]}" if key in labels else f"no label {key}"
        message = f"the selector requires {wanted}, and the node has {actual}"
    else:
        version = node.kubelet_version or "unknown"
        message = f"its kubelet is {version}, and spec.kubeletVersions is {spec.kubelet_versions}"
        fix = "Widen spec.kubeletVersions, or upgrade the node."
    return _Cause("blocked", "NotSelected", message, fix, detail=message)


def _explain_updated(
    target: RolloutTarget, node: FleetNode, fleet: Fleet, stop: _Cause | None
) -> list[_Cause]:
    """Return why a node that has promoted the profile may still not run its values."""
    fields, causes = list_fields(target.revision), []
    for each in node.status.unapplied:
        if each.field in fields:
            cause = "ValueMasked" if each.rule == VALUE_MASKED else "ValueIgnored"
            causes.append(_Cause("blocked", cause, each.message, detail=each.field))
    for other in filter(None, map(fleet.history.get, node.active.items())):
        is_higher = other.priority > target.revision.priority
        if is_higher and (lost := find_disagreements(target.revision, other)):
            message = f"profile {other.profile} has a higher priority, and sets {format_list(lost)}"
            causes.append(_Cause("warning", "Overridden", message, detail=other.profile))
    for drift in node.status.drift:
        state: State = "blocked" if drift.kind == DriftKind.WOULD_NOT_START else "warning"
        causes.append(_Cause(state, drift.kind, drift.message, detail=drift.field))
    if not node.up:
        causes.append(_Cause("warning", "Down", "it has promoted the profile, and is down now"))
    if stop and stop.cause in ("RolloutFailed", Reason.SOURCE_UNAVAILABLE):
        causes.append(stop)
    return causes or [_Cause("ok", "Promoted", f"revision {target.revision.revision} is promoted")]


def _explain_pending(
    entry: NodeInRollout, target: RolloutTarget, fleet: Fleet, stop: _Cause | None, wait: _Cause
) -> Iterator[_Cause]:
    """Yield what is wrong with the node, and what stops the rollout. Each has its own remedy."""
    node, changing = entry.node, entry.state is NodeRolloutState.CHANGING
    if own := _explain_node(entry, target, fleet):
        yield own
    if stop and entry.state not in FAILURES:
        # A trial that has begun runs on through anything that only keeps others from starting.
        if not changing or stop.cause in ("RolloutFailed", "Undone"):
            yield stop
    elif own is None and node.busy:
        others = format_list(f"profile {step.profile}" for step in node.open_steps) or "another one"
        message = f"a node tries one change at a time, and this one is busy with {others}"
        yield _Cause("waiting", "OtherChange", message)
    elif own is None and node.control_plane and wait.state != "blocked":
        message = "control-plane nodes go last, one at a time, while all the others are up"
        yield _Cause("waiting", "ControlPlaneLast", message)
    elif own is None:
        yield wait


def _explain_node(entry: NodeInRollout, target: RolloutTarget, fleet: Fleet) -> _Cause | None:
    node = entry.node
    match entry.state:
        case NodeRolloutState.WAITING | NodeRolloutState.UPDATED:
            return None
        case NodeRolloutState.CHANGING:
            return _explain_changing(entry, target.name)
        case NodeRolloutState.NO_AGENT if node.phase is not AssignmentPhase.ABSENT:
            return _Cause("blocked", "AgentSilent", "its agent has stopped answering")
        case NodeRolloutState.NO_AGENT if node.status.state == NodeState.UNINSTALLED:
            return _Cause("blocked", "NoAgent", "its agent was uninstalled", detail="uninstalled")
        case NodeRolloutState.NO_AGENT:
            return _Cause("blocked", "NoAgent", "no agent has ever answered for it")
        case NodeRolloutState.DOWN:
            return _Cause("blocked", "Down", "the node or its kubelet is down")
        case NodeRolloutState.LOST:
            fix = obstacles.suggest_next_step(target, Reason.LOST)
            return _Cause("blocked", "Lost", problems.find_cause(entry).message, fix)
        case NodeRolloutState.FROZEN if is_frozen(node.kube_node.metadata.annotations):
            return _Cause("blocked", "Frozen", "its Node is annotated as frozen")
        case NodeRolloutState.FROZEN if node.frozen:
            return _Cause("blocked", "AgentPaused", "its agent is paused")
        case NodeRolloutState.FROZEN:
            thawed = _Cause("waiting", "Thawed", "it has been thawed, and is catching up")
            return None if fleet.frozen else thawed
    return _explain_error(entry, target)


def _explain_error(entry: NodeInRollout, target: RolloutTarget) -> _Cause:
    """Return the cause for a node that is Failed, Inconclusive or Held."""
    node, error = entry.node, problems.find_cause(entry)
    if node.status.state == NodeState.NODE_FAULT:
        error = NodeError(reason="NodeFault", message=error.message)
    usual = STATE_REMEDIES[NodeState.ROLLED_BACK] if entry.state is NodeRolloutState.FAILED else ""
    if entry.state is NodeRolloutState.INCONCLUSIVE:
        usual = obstacles.suggest_next_step(target, Reason.INCONCLUSIVE)
    fix = _find_remedy_for_error(error, usual, target.name, node)
    return _Cause("blocked", error.reason, error.message, fix, error.field)


def _explain_changing(entry: NodeInRollout, profile: str) -> _Cause:
    node, error, trial = entry.node, entry.error, entry.node.status.trial
    if node.phase is AssignmentPhase.HELD:
        fix = "If the drain stalls, check the disruption budgets with `kubectl get pdb -A`."
        return _Cause("waiting", "Draining", "it is being drained", fix)
    if error and needs_a_person(error):
        fix = _find_remedy_for_error(error, "", profile, node)
        return _Cause("blocked", error.reason, error.message, fix)
    if error:
        cause = "RollingBack" if node.status.state == NodeState.ROLLING_BACK else "TrialPaused"
        fix = f"Follow it with `kubedial status {node.name} --watch`."
        if cause == "TrialPaused" and error.reason in REASONS:
            fix = find_remedy(error.reason, profile, node.name, node.launcher) or fix
        return _Cause("waiting", cause, error.message, fix, error.reason)
    if trial is None:
        return _Cause("waiting", "Pending", "its agent is about to take the change")
    until = f" until {trial.ends_at:%H:%M:%S %Z}" if trial.ends_at else ""
    if not entry.current:
        return _Cause("waiting", "OtherChange", f"an earlier change is on trial{until}")
    return _Cause("waiting", "Trial", f"it runs the change on trial{until}")


def find_remedy(
    cause: str, profile: str, node: str, launcher: LauncherInfo = KUBELET_SERVICE
) -> str:
    return fill_in(_REMEDIES.get(cause, ""), profile, node, launcher)


def _find_remedy_for_error(error: NodeError, otherwise: str, profile: str, node: FleetNode) -> str:
    """Return the next step for a node's error. A newer agent's unknown reason gets `otherwise`."""
    usual = _REMEDIES.get(error.reason) or otherwise or f"Read {JOURNAL}."
    if error.reason in REASONS and REASONS[error.reason].kind in ("symptom", "pause", "verdict"):
        usual = f"{usual} {otherwise}".strip()  # A trial that was undone does not start again.
    if error.needs_drain and error.reason != "DrainTimedOut":
        usual = "Let kubedial drain the node: set spec.rollout.drain to {{}}."
    steps = fill_in(usual, profile, node.name, node.launcher)
    if not error.rule:
        return steps
    return f"{steps.rstrip('.')}. To go ahead anyway, add {error.rule} to spec.acknowledge."
