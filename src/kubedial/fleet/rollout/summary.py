"""Sums up a profile's rollout in the one reason and message that its conditions show."""

from typing import NamedTuple

from kubedial.api.profile import Problem, Reason
from kubedial.api.reasons import needs_a_person
from kubedial.engine.words import format_count, format_list
from kubedial.fleet.model.nodes import AssignmentPhase, stays_unconfirmed
from kubedial.fleet.rollout.node_states import HELD_OR_FROZEN, NodeRolloutState, RolloutState
from kubedial.fleet.rollout.obstacles import find_missing_verdict, find_obstacle, find_wait
from kubedial.fleet.rollout.pacing import can_skip_probe
from kubedial.fleet.rollout.problems import describe_problem, group_problems
from kubedial.fleet.rollout.progress import Progress
from kubedial.fleet.rollout.targets import Direction

_INVALID = (Reason.INVALID_CONFIGURATION, Reason.SOURCE_UNAVAILABLE)
_STALLING = (*_INVALID, Reason.CONFLICT, Reason.LOST, Reason.INCONCLUSIVE, Reason.CHECK_UNUSABLE)


class Summary(NamedTuple):
    reason: Reason
    message: str
    ready: bool = False
    stalled: bool = False
    reconciling: bool = False


def summarize(progress: Progress, problems: list[Problem]) -> Summary:
    rollout, target = progress.requested, progress.requested.target
    if progress.failure:
        cause = f"failed on {describe_problem(progress.failure.cause)}"
        if progress.effective.target.direction is Direction.ROLLBACK:
            return _summarize_return(progress.effective, Reason.FAILED, cause)
        message = f"{cause}. The rollout has stopped, and the other nodes keep what they have"
        return Summary(Reason.FAILED, message, stalled=True)
    is_invalid = target.blocked_by and target.blocked_by.reason in _INVALID
    if rollout.finished and not (is_invalid or rollout.held_by_checks):
        if target.direction is Direction.UNDO:
            return _summarize_return(rollout, Reason.UNDONE, "undone by the operator")
        if target.direction is Direction.FORWARD:
            return _summarize_finished(rollout, problems)
    return _summarize_obstacle(rollout) or _summarize_unfinished(rollout, problems)


def count_unconfirmed(rollout: RolloutState) -> int:
    return sum(stays_unconfirmed(each.node.confirmation) for each in rollout.updated if each.wanted)


def _summarize_finished(rollout: RolloutState, problems: list[Problem]) -> Summary:
    target = rollout.target
    if not target.selected:
        but = f" but {describe_problem(problems[0])}" if problems else ""
        return Summary(Reason.NO_NODES_SELECTED, f"the profile selects no node{but}", ready=True)
    message = f"promoted on {format_count(len(target.selected))}"
    if unconfirmed := count_unconfirmed(rollout):
        message += f" ({unconfirmed:,} not confirmed by /configz)"
    if untried := target.untried.get(target.revision.key):
        fields = format_list(sorted(untried.fields))
        message += f". Higher profiles override {fields} on all of them"
    if problems:
        message += f", but not in effect on {describe_problem(problems[0])}"
    return Summary(Reason.VALUES_NOT_APPLIED if problems else Reason.PROMOTED, message, ready=True)


def _summarize_return(rollout: RolloutState, reason: Reason, cause: str) -> Summary:
    """Return the summary of a rollback or an undo, which begins with its `cause`."""
    target = rollout.target
    earlier = "their configuration without this profile"
    if target.completed:
        earlier = f"revision {target.last_completed}"
    if pending := rollout.pending_count:
        message = f"{cause}. Returning {format_count(pending)} to {earlier}"
        if obstacle := find_obstacle(rollout) or find_missing_verdict(rollout):
            return Summary(reason, f"{message} has to wait: {obstacle.message}", stalled=True)
        return Summary(Reason.ROLLING_BACK, message, stalled=True, reconciling=True)
    unfinished = (entry for entry in rollout.entries if not entry.updated)
    behind = [e for e in unfinished if e.open or e.node.promoted(target.name) != e.wanted]
    if behind:
        where = describe_problem(group_problems(behind)[0])
        message = f"{cause}. Some nodes have not returned to {earlier}. {where}"
        return Summary(reason, message, stalled=True)
    return Summary(reason, f"{cause}. The nodes run {earlier}", stalled=True)


def _summarize_obstacle(rollout: RolloutState) -> Summary | None:
    """Return the summary of a rollout that something stops. What needs a person comes first."""
    target = rollout.target
    on_trial = (each for each in rollout.changing if each.node.phase is AssignmentPhase.ON_TRIAL)
    if not target.blocked_by and (stuck := [e for e in on_trial if needs_a_person(e.error)]):
        message = describe_problem(group_problems(stuck)[0])
        return Summary(Reason.TRIAL_BLOCKED, message, stalled=True, reconciling=True)
    obstacle = target.blocked_by or find_missing_verdict(rollout)
    if (checks := rollout.held_by_checks) and checks.reason is not Reason.AWAITING_CHECKS:
        obstacle = obstacle or checks
    # Trials run on while approval or a window is awaited, so those show only afterwards.
    if obstacle is None and not rollout.changing:
        obstacle = find_obstacle(rollout)
    if obstacle is None:
        return None
    if obstacle.reason is Reason.OUTSIDE_WINDOW and not (rollout.waiting or rollout.finished):
        return None
    stalled = obstacle.reason in _STALLING
    return Summary(
        obstacle.reason,
        obstacle.message,
        stalled=stalled or obstacle.overdue,
        reconciling=not stalled,
    )


def _summarize_unfinished(rollout: RolloutState, problems: list[Problem]) -> Summary:
    done = f"{len(rollout.updated):,} of {format_count(len(rollout.entries))} done"
    if rollout.pending_count or rollout.finished:
        reasons = {Direction.REMOVAL: Reason.REMOVING, Direction.UNDO: Reason.ROLLING_BACK}
        forward = Reason.PROGRESSING if rollout.canaries_passed else Reason.CANARY
        reason = reasons.get(rollout.target.direction, forward)
        return Summary(reason, f"{done}; {find_wait(rollout).message}", reconciling=True)
    message = f"{done}; {describe_problem(problems[0])}"
    if rollout.count(NodeRolloutState.FAILED):
        return Summary(Reason.FAILED, message, stalled=True)
    reason = Reason.NODES_HELD if rollout.count(*HELD_OR_FROZEN) else Reason.NODES_UNREACHABLE
    held = rollout.in_state(NodeRolloutState.HELD)
    stalled = any(needs_a_person(each.error) and not can_skip_probe(rollout, each) for each in held)
    return Summary(reason, message, stalled=stalled, reconciling=True)
