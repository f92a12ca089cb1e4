"""Says why a rollout is not moving. The pacer obeys this, and the status and `doctor` show it."""

from typing import Literal, NamedTuple

from kubedial.api.profile import Reason
from kubedial.fleet.model.nodes import AssignmentPhase
from kubedial.fleet.rollout import problems
from kubedial.fleet.rollout.node_states import WITHOUT_VERDICT, NodeRolloutState, RolloutState
from kubedial.fleet.rollout.targets import Direction, Obstacle, RolloutTarget, build_obstacle


class Wait(NamedTuple):
    """What the waiting nodes wait for while nothing forbids the rollout to go on."""

    cause: Literal["CanaryFirst", "NoFreeSlot", "Lost", "ControlPlaneLast"]
    message: str


def find_obstacle(rollout: RolloutState) -> Obstacle | None:
    """Return what forbids the rollout to start on any further node, however many slots are free."""
    target = rollout.target
    if target.blocked_by:
        return target.blocked_by
    if rollout.held_by_checks:
        return rollout.held_by_checks
    if rollout.canaries_passed and not target.approved:
        problem = "the canaries have passed, and the rollout waits for approval"
        return build_obstacle(Reason.AWAITING_APPROVAL, problem, target.name)
    if target.outside_window:
        return target.outside_window
    if target.has_new_revision and rollout.count(NodeRolloutState.LOST):
        return find_missing_verdict(rollout)  # The new revision may be what killed that node.
    return None


def find_missing_verdict(rollout: RolloutState) -> Obstacle | None:
    """Return an obstacle if nodes have neither passed nor failed, and hold the rollout up."""
    target = rollout.target
    entries = rollout.in_state(*WITHOUT_VERDICT) + problems.find_lost_after_promotion(rollout)
    if target.direction is Direction.ROLLBACK:
        entries += rollout.in_state(NodeRolloutState.FAILED)
    change_is_suspect = target.has_untested_values and rollout.count(NodeRolloutState.LOST)
    if not entries or (rollout.changing and not change_is_suspect):
        return None
    first = problems.group_problems(entries)[0]
    reason = Reason.LOST if first.state == NodeRolloutState.LOST else Reason.INCONCLUSIVE
    problem = f"the change has neither passed nor failed on {problems.describe_problem(first)}"
    return Obstacle(reason, problem, suggest_next_step(target, reason))


def suggest_next_step(target: RolloutTarget, reason: Reason) -> str:
    """Return what to do about a node that is Lost or Inconclusive."""
    if target.has_untested_values:  # This remedy offers an undo first, since a retry spreads it.
        return build_obstacle(reason, "", target.name).fix
    retry = f"`kubedial rollout retry {target.name}`"
    if reason is Reason.LOST:
        return f"Bring the node back, delete its Node, or continue without it by running {retry}."
    return f"Check the node, and then run {retry}."


def find_wait(rollout: RolloutState) -> Wait:
    if rollout.changing:
        message = _describe_changes(rollout)
        return Wait("NoFreeSlot" if rollout.canaries_passed else "CanaryFirst", message)
    if down := rollout.down_after_promotion:
        names = problems.format_names(down)
        return Wait("Lost", f"waiting for {names}, which went down after promoting this revision")
    if all(entry.node.control_plane for entry in rollout.waiting):
        message = "waiting until every control-plane node is up and none is changing"
        return Wait("ControlPlaneLast", message)
    return Wait("NoFreeSlot", "waiting for a slot within maxUnavailable and the cluster-wide cap")


def _describe_changes(rollout: RolloutState) -> str:
    names, nodes = problems.format_names(rollout.changing), [e.node for e in rollout.changing]
    cordoned = all(entry.step and entry.step.drain_deadline for entry in rollout.changing)
    if cordoned and all(node.phase is AssignmentPhase.HELD for node in nodes):
        return f"draining {names}"
    ends = [node.status.trial.ends_at if node.status.trial else None for node in nodes]
    if all(node.phase is AssignmentPhase.ON_TRIAL for node in nodes) and all(ends):
        return f"{names} on trial until {max(filter(None, ends)):%H:%M:%S %Z}"
    return f"changing {names}"
