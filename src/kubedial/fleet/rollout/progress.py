"""Decides whether a rollout has completed or failed, and turns a failed one into a rollback."""

from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from kubedial.api.profile import MAX_COMPLETED, MAX_UNTRIED, Completion, Reason, RolloutFailure
from kubedial.fleet.model.nodes import Fleet
from kubedial.fleet.rollout import checks, node_states
from kubedial.fleet.rollout.node_states import NodeRolloutState, RolloutState
from kubedial.fleet.rollout.problems import group_problems
from kubedial.fleet.rollout.targets import Direction, Obstacle, RolloutTarget, to_rollback


class Progress(NamedTuple):
    requested: RolloutState
    """The rollout that the profile's spec and annotations ask for."""
    effective: RolloutState
    """The rollout that the planner acts on. After a failure, it is a rollback or is blocked."""
    failure: RolloutFailure | None
    completed: tuple[Completion, ...]
    judgement: checks.Judgement

    @property
    def may_act(self) -> bool:
        """False until the status records the failure, since a rollback overwrites the evidence."""
        target = self.effective.target
        recorded = self.failure == target.profile.status.failure
        return recorded or target.direction is not Direction.ROLLBACK


def assess(target: RolloutTarget, fleet: Fleet) -> Progress:
    requested = node_states.classify_nodes(target, fleet)
    failure = _find_failure(requested)
    judgement = checks.keep_results(target) if failure else checks.judge(requested, fleet)
    if judgement.failure:
        failure = RolloutFailure(rollout=target.rollout_id, cause=judgement.failure)
    requested = effective = requested._replace(held_by_checks=judgement.obstacle)
    if failure and target.has_new_revision and target.policy.on_failure == "Rollback":
        effective = node_states.classify_nodes(to_rollback(target), fleet)
    elif failure:
        stopped = replace(target, blocked_by=Obstacle(Reason.FAILED, failure.cause.message))
        effective = requested._replace(target=stopped)
    times = {each.revision: each.time for each in target.completed}
    if not failure and _has_completed(requested):
        times.pop(target.revision.revision, None)
        times = {target.revision.revision: fleet.now.replace(microsecond=0), **times}
    completed = tuple(_build_completion(target, *each) for each in times.items())
    return Progress(requested, effective, failure, completed[:MAX_COMPLETED], judgement)


def _find_failure(rollout: RolloutState) -> RolloutFailure | None:
    """Return a failure if a canary has failed, or more other nodes than `maxFailures` allows."""
    target = rollout.target
    recorded = target.profile.status.failure
    if recorded and recorded.rollout == target.rollout_id and target.has_untested_values:
        return recorded
    failed = rollout.in_state(NodeRolloutState.FAILED)
    roles = [
        "Canary" if target.rollout_id in entry.node.failed_first_uses else entry.step.role
        for entry in failed
        if entry.step
    ]
    # A new node tries the last completed revision, which says nothing about a newer one.
    counted = [role for role in roles if role != "Join" or not target.has_new_revision]
    if "Canary" in counted or len(counted) > target.policy.max_failures:
        return RolloutFailure(rollout=target.rollout_id, cause=group_problems(failed)[0])
    return None


def _has_completed(rollout: RolloutState) -> bool:
    """Return True if a new revision has reached every node that can take it now."""
    target = rollout.target
    if not target.has_new_revision or not target.selected or target.rejections:
        return False
    if rollout.held_by_checks:
        return False
    stopped = target.blocked_by or not target.approved
    unfinished = rollout.pending_count + rollout.count(*node_states.WITHOUT_VERDICT)
    return rollout.finished or bool(rollout.passed and not stopped and not unfinished)


def _build_completion(target: RolloutTarget, revision: str, time: datetime) -> Completion:
    untried = target.untried.get((target.name, revision))
    fields = tuple(sorted(untried.fields))[:MAX_UNTRIED] if untried else ()
    return Completion(revision=revision, time=time, untried=fields)
