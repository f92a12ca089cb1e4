"""The planner's part in a drain. The controller's `Drainer` makes the requests.

A drain checks the pods, cordons the node, evicts, and then marks the assignment as drained. If a
check finds a hazard, the node gives up its turn and is only checked, until the hazard has gone.
"""

from typing import NamedTuple

from msgspec.structs import replace

from kubedial.api.nodeconfig import Assignment, NodeConfigSpec, NodeError, Step
from kubedial.api.profile import Drain
from kubedial.api.reasons import node_error
from kubedial.engine.words import format_list
from kubedial.fleet.model.evictions import DrainCheck, describe_hazards
from kubedial.fleet.model.nodes import AssignmentPhase, Fleet, FleetNode
from kubedial.fleet.rollout import spec_edits

DRAIN_BLOCKED = "DrainBlocked"


class DrainOrder(NamedTuple):
    """What the controller is to do about one node's pods."""

    profile: str
    drain: Drain
    evict: bool
    """False to check them only: the node is not cordoned yet, or its drain is blocked."""


def advance(node: FleetNode, fleet: Fleet) -> NodeConfigSpec | DrainOrder | None:
    """Return a new spec if the drain has reached a new stage, or else what to do with the pods."""
    step, assignment = _find_draining_step(node), node.spec.assignment
    if step is None or assignment is None or node.spec.frozen:
        return None
    drain, error = _find_settings(step, fleet), node.status.error
    needed = node.phase is AssignmentPhase.HELD and error is not None and error.needs_drain
    check = fleet.drain_checks.get(node.name)
    blocked = _explain_block(check, drain) if check and drain else None
    if step.drain_deadline is None:  # The drain was blocked, and has given up its turn.
        if node.phase is AssignmentPhase.UNANSWERED:
            return None
        if drain is None or not needed:
            return _release_turn(node, assignment, None, fleet)
        if check and blocked != step.error:
            return _release_turn(node, assignment, blocked, fleet)
        return DrainOrder(step.profile, drain, evict=False)
    if node.phase is not AssignmentPhase.HELD:
        return None
    if drain is None or (needed and blocked):
        return _release_turn(node, assignment, blocked, fleet)
    if step.drain_deadline <= fleet.now:
        return _time_out(node, assignment, fleet)
    if not needed:
        return None
    if check and check.after_cordon and not check.remaining and not assignment.drained:
        return spec_edits.edit(node, replace(assignment, drained=True), fleet)
    return DrainOrder(step.profile, drain, evict=node.kube_node.spec.unschedulable)


def _release_turn(
    node: FleetNode, assignment: Assignment, error: NodeError | None, fleet: Fleet
) -> NodeConfigSpec:
    """End the drain and give up the turn. Without an `error`, the node queues for another."""
    parked = assignment.parked or node.phase is AssignmentPhase.HELD
    assignment = replace(assignment, drained=False, parked=parked)
    return spec_edits.edit(node, assignment, fleet, drain_deadline=None, error=error)


def _time_out(node: FleetNode, assignment: Assignment, fleet: Fleet) -> NodeConfigSpec:
    check, error = fleet.drain_checks.get(node.name, DrainCheck()), None
    if not assignment.drained:
        pods = check.remaining[: spec_edits.MAX_RECORDED_PODS]
        remaining = f", with {format_list(check.remaining)} still there" if pods else ""
        advice = check.last_error or "Check their disruption budgets, then retry."
        error = node_error("DrainTimedOut", f"the drain timed out{remaining}. {advice}", pods)
    ended = replace(assignment, drained=False)
    return spec_edits.edit(node, ended, fleet, drain_deadline=None, drain_failed=True, error=error)


def may_cordon(node: FleetNode, fleet: Fleet) -> bool:
    """Return True once a check has found nothing that would block the node's drain."""
    if node.spec.assignment and node.spec.assignment.drained:
        return True
    check = fleet.drain_checks.get(node.name)
    step = _find_draining_step(node) if check else None
    drain = _find_settings(step, fleet) if step else None
    return check is not None and drain is not None and _explain_block(check, drain) is None


def _find_draining_step(node: FleetNode) -> Step | None:
    for step in node.open_steps:
        if step.drain_deadline or (step.error and step.error.reason == DRAIN_BLOCKED):
            return step
    return None


def _find_settings(step: Step, fleet: Fleet) -> Drain | None:
    profile = fleet.profiles.get(step.profile)
    return profile.spec.rollout.drain if profile else None


def _explain_block(check: DrainCheck, drain: Drain) -> NodeError | None:
    blocking = [hazard for hazard in check.hazards if hazard.blocks(drain)]
    if not (blocking or check.problem):
        return None
    message = f"its drain is blocked. {check.problem or describe_hazards(blocking)}"
    return node_error(DRAIN_BLOCKED, message, dict.fromkeys(hazard.pod for hazard in blocking))
