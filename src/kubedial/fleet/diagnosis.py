"""Why a profile is, or is not, on each node. It asks the planner's own questions, and is pure."""

from collections.abc import Collection, Iterable, Iterator
from typing import Literal, NamedTuple

import msgspec

from kubedial.api.meta import Requirement
from kubedial.api.nodeconfig import DriftKind, NodeError, NodeState, is_frozen
from kubedial.api.profile import KubeletProfile, Reason
from kubedial.engine.compose import VALUE_MASKED
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.words import listed
from kubedial.fleet.goals import Direction, Goal, goals_of
from kubedial.fleet.members import Fleet, Member, Phase
from kubedial.fleet.progress import Progress, assess, cause_of
from kubedial.fleet.remedies import remedy, remedy_for_error
from kubedial.fleet.revisions import disagreements, values_of
from kubedial.fleet.standing import FAILURES, KEEPING_A_SLOT, Place, Standing
from kubedial.fleet.summary import nodes_of
from kubedial.fleet.view import view_of

State = Literal["blocked", "warning", "waiting", "ok"]
"""Blocked needs a person. Waiting ends by itself."""

_GRAVITY = ("blocked", "warning", "waiting", "ok")


class Diagnosis(msgspec.Struct, frozen=True, kw_only=True):
    profile: str
    state: State
    cause: str
    message: str
    """What the first of the nodes says."""
    fix: str
    nodes: tuple[str, ...]


class _Cause(NamedTuple):
    state: State
    cause: str
    message: str
    fix: str = ""
    """Without one, the usual for the cause."""
    detail: str = ""
    """Nodes with the same cause are reported together, unless this differs."""


def diagnose(fleet: Fleet, profile: str | None, nodes: Collection[str]) -> list[Diagnosis]:
    """For one profile or all, on some nodes or on all that each concerns."""
    found = []
    for goal in goals_of(fleet):
        if profile in (None, goal.name):
            causes = _causes(goal, fleet, nodes, asked=profile is not None)
            found += sorted(_grouped(goal.name, causes), key=lambda d: _GRAVITY.index(d.state))
    return found


def _grouped(profile: str, causes: Iterable[tuple[str, _Cause]]) -> Iterator[Diagnosis]:
    alike: dict[tuple[str, ...], tuple[_Cause, list[str]]] = {}
    for node, cause in sorted(causes):
        alike.setdefault((cause.state, cause.cause, cause.detail), (cause, []))[1].append(node)
    for first, nodes in alike.values():
        yield Diagnosis(
            profile=profile,
            state=first.state,
            cause=first.cause,
            message=first.message,
            fix=first.fix or remedy(first.cause, profile, nodes[0]),
            nodes=tuple(filter(None, nodes)),
        )


def _causes(
    goal: Goal, fleet: Fleet, nodes: Collection[str], asked: bool
) -> Iterator[tuple[str, _Cause]]:
    progress = assess(goal, fleet)
    places = {place.member.name: place for place in progress.towards_spec.places}
    stop, queue = _stop(progress), _queue(progress)
    for name in nodes or places:
        place = places.get(name)
        if place is None:
            why = _passed_over(goal.profile, fleet.members[name])
            yield name, why if asked else why._replace(state="ok", fix="")
        elif place.standing is Standing.UPDATED and goal.direction is Direction.FORWARD:
            yield from ((name, each) for each in _in_effect(goal, place.member, fleet, stop))
        else:
            yield from ((name, each) for each in _kept_from(place, goal, fleet, stop, queue))
    if nodes or goal.direction is Direction.REMOVAL:
        return
    if absent := sorted(set(goal.profile.spec.node_names or ()) - fleet.members.keys()):
        fix = "Correct spec.nodeNames. `kubectl get nodes` lists them."
        yield "", _Cause("warning", "NoSuchNode", f"there is no node {listed(absent)}", fix)
    if not goal.selected:
        yield "", _Cause("blocked", "NoNodesSelected", "it selects no node", _why_none(goal, fleet))


def _why_none(goal: Goal, fleet: Fleet) -> str:
    example = min(fleet.members, default="NODE")
    return f"See why for one of them: kubedial doctor {goal.name} --node {example}"


def _passed_over(profile: KubeletProfile, member: Member) -> _Cause:
    spec, labels = profile.spec, member.node.metadata.labels
    if profile.metadata.deletion_timestamp:
        return _Cause(
            "blocked", "Removing", "the profile is being deleted", "Apply it again after."
        )
    if spec.node_selector is None and member.name not in (spec.node_names or ()):
        return _Cause("blocked", "NotSelected", "spec.nodeNames leaves it out", "Add it there.")
    tests = list(spec.node_selector.match_expressions) if spec.node_selector else []
    for key, value in spec.node_selector.match_labels.items() if spec.node_selector else ():
        tests.insert(0, Requirement(key=key, operator="In", values=(value,)))
    if unmet := next((each for each in tests if not each.matches(labels)), None):
        key, one = unmet.key, unmet.operator == "In" and len(unmet.values) == 1
        values = f" ({', '.join(unmet.values)})" if unmet.values else ""
        wanted = f"{key}={unmet.values[0]}" if one else f"{key} {unmet.operator}{values}"
        has = f"{key}={labels[key]}" if key in labels else f"no label {key}"
        relabel = f": kubectl label node {member.name} {wanted} --overwrite" if one else "."
        message = f"the selector wants {wanted}, and the node has {has}"
        return _Cause("blocked", "NotSelected", message, f"Change either{relabel}", message)
    version = member.node.status.node_info.kubelet_version or "unknown"
    message = f"its kubelet is {version}, and spec.kubeletVersions is {spec.kubelet_versions}"
    return _Cause("blocked", "NotSelected", message, "Widen that, or upgrade the node.", message)


def _in_effect(goal: Goal, member: Member, fleet: Fleet, stop: _Cause | None) -> list[_Cause]:
    """A node has promoted the profile. Its values may still not be what the kubelet runs."""
    ours, found = set(map(format_path, values_of(goal.revision))), []
    for each in member.status.unapplied:
        if each.field in ours:
            cause = "ValueMasked" if each.rule == VALUE_MASKED else "ValueIgnored"
            found.append(_Cause("blocked", cause, each.message, detail=each.field))
    for key in member.active.items():
        other = fleet.history.get(key)
        above = other is not None and other.priority > goal.revision.priority
        if other and above and (fields := disagreements(goal.revision, other)):
            message = f"profile {other.profile} has a higher priority, and sets {listed(fields)}"
            found.append(_Cause("warning", "Overridden", message, detail=other.profile))
    for drift in member.status.drift:
        fatal = drift.kind == DriftKind.WOULD_NOT_START
        fix = (
            "Correct it before the kubelet next starts."
            if fatal
            else remedy("Drift", goal.name, member.name)
        )
        state: State = "blocked" if fatal else "warning"
        found.append(_Cause(state, drift.kind, drift.message, fix, drift.field))
    if not member.up:
        found.append(_Cause("warning", "Down", "it had the profile, and is down now"))
    if stop and stop.cause in ("RolloutFailed", Reason.SOURCE_UNAVAILABLE):
        found.append(stop)
    return found or [_Cause("ok", "Promoted", f"revision {goal.revision.revision} is promoted")]


def _kept_from(
    place: Place, goal: Goal, fleet: Fleet, stop: _Cause | None, queue: _Cause
) -> Iterator[_Cause]:
    """What is wrong with the node, and what stops the rollout: each needs its own cure."""
    member, standing = place.member, place.standing
    if own := _on_the_node(place, goal, fleet):
        yield own
    if stop and standing not in FAILURES:
        # A trial that has begun runs on through anything that only keeps others from starting.
        if standing is not Standing.CHANGING or stop.cause in ("RolloutFailed", "Undone"):
            yield stop
    elif own is None and member.busy:
        others = listed(step.profile for step in member.open_steps) or "another"
        yield _Cause(
            "waiting", "OtherChange", f"it tries one change at a time, now that of {others}"
        )
    elif own is None and member.control_plane and queue.cause != "RolloutStuck":
        message = "control-plane nodes go last, one at a time, while all the others are up"
        yield _Cause("waiting", "ControlPlaneLast", message)
    elif own is None:
        yield queue


def _on_the_node(place: Place, goal: Goal, fleet: Fleet) -> _Cause | None:
    member = place.member
    match place.standing:
        case Standing.WAITING | Standing.UPDATED:
            return None
        case Standing.CHANGING:
            return _changing(place)
        case Standing.NO_AGENT if member.phase is not Phase.ABSENT:
            return _Cause("blocked", "AgentSilent", "its agent has stopped answering")
        case Standing.NO_AGENT:
            removed = member.status.state == NodeState.UNINSTALLED
            return _Cause(
                "blocked",
                "NoAgent",
                "its agent was uninstalled" if removed else "no agent has ever answered for it",
                detail=str(removed),
            )
        case Standing.DOWN:
            return _Cause("blocked", "Down", "the node or its kubelet is down")
        case Standing.LOST:
            return _Cause("blocked", "Lost", "it fell silent during the change, and keeps its slot")
        case Standing.FROZEN if is_frozen(member.node.metadata.annotations):
            return _Cause("blocked", "Frozen", "its Node is annotated as frozen")
        case Standing.FROZEN if member.frozen:
            return _Cause("blocked", "AgentPaused", "its agent is paused")
        case Standing.FROZEN:
            return None if fleet.frozen else _Cause("waiting", "Thawed", "it is catching up")
    error = cause_of(place)
    if member.status.state == NodeState.NODE_FAULT:
        error = NodeError(reason="NodeFault", message=error.message)
    fix = remedy_for_error(error, place.standing, goal.name, member.name)
    return _Cause("blocked", error.reason, error.message, fix, error.field)


def _changing(place: Place) -> _Cause:
    member, trial = place.member, place.member.status.trial
    if member.phase is Phase.HELD:
        return _Cause(
            "waiting", "Draining", "it is being drained", "If that stalls: kubectl get pdb -A"
        )
    if place.error:
        state = "RollingBack" if member.status.state == NodeState.ROLLING_BACK else "TrialPaused"
        fix = f"Watch it: kubedial status {member.name} --watch"
        return _Cause("waiting", state, place.error.message, fix, place.error.reason)
    if trial is None:
        return _Cause("waiting", "Pending", "its agent is about to take the change")
    until = f" until {trial.ends_at:%H:%M:%S %Z}" if trial.ends_at else ""
    if not place.current:
        return _Cause("waiting", "OtherChange", f"an earlier change is on trial{until}")
    return _Cause("waiting", "Trial", f"it runs the change on trial{until}")


def _stop(progress: Progress) -> _Cause | None:
    """What keeps the profile from every node."""
    survey = progress.towards_spec
    goal = survey.goal
    view = view_of(goal.name, goal.profile)
    if view.reason == Reason.SOURCE_UNAVAILABLE:  # The controller may have fewer rights than we.
        return _Cause("blocked", str(view.reason), view.message)
    if progress.failure:
        cause = progress.failure.cause
        message = f"the rollout stopped when it failed on {nodes_of(cause)}: {cause.message}"
        return _Cause("blocked", "RolloutFailed", message)
    if goal.direction is Direction.UNDO:
        return _Cause("blocked", "Undone", f"revision {goal.revision.revision} was undone")
    if goal.halt:
        known = {
            "Frozen": ("FleetFrozen", "the fleet is frozen"),
            "Paused": ("Paused", "the rollout is paused"),
        }
        return _Cause(
            "blocked", *known.get(goal.halt.reason, (str(goal.halt.reason), goal.halt.message))
        )
    if survey.canaries_passed and not goal.approved:
        return _Cause("blocked", "AwaitingApproval", "the canary has passed, and awaits approval")
    if goal.closed:
        return _Cause("waiting", "OutsideWindow", goal.closed.message)
    return None


def _queue(progress: Progress) -> _Cause:
    """What a node with nothing against it waits for."""
    survey = progress.towards_spec
    changing = sorted(place.member.name for place in survey.having(Standing.CHANGING))
    keeping = (*survey.having(*KEEPING_A_SLOT), *survey.fallen)
    if keeping and not changing:
        names = listed(sorted(place.member.name for place in keeping), 3)
        return _Cause("blocked", "RolloutStuck", f"it waits for a verdict from {names}")
    if survey.goal.direction is Direction.REMOVAL:
        return _Cause("waiting", "Removing", "the profile is being deleted, node by node")
    if changing and not survey.canaries_passed:
        return _Cause("waiting", "CanaryFirst", f"the canary goes first: {listed(changing, 3)}")
    busy = f": {listed(changing, 3)} changing" if changing else ""
    return _Cause("waiting", "NoFreeSlot", f"its turn has not come{busy}")
