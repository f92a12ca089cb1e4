"""The verdict on each profile's rollout so far: going on, completed, or stopped by a failure."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from kubedial.api.meta import clipped
from kubedial.api.nodeconfig import NodeError
from kubedial.api.profile import MAX_COMPLETED, MAX_EXAMPLES, Completion, Failure, Problem, Reason
from kubedial.fleet.goals import Direction, Goal, Obstacle, rolled_back
from kubedial.fleet.members import Fleet
from kubedial.fleet.standing import Place, Standing, Survey, survey

_MESSAGE_LENGTH = 1024
_UNSETTLED = (Standing.WAITING, Standing.CHANGING, Standing.INCONCLUSIVE, Standing.LOST)
_UNEXPLAINED = {
    Standing.FAILED: "the agent gave no reason",
    Standing.INCONCLUSIVE: "the agent's status does not confirm the change",
    Standing.LOST: "it fell silent during the change. Bring it back, delete its Node, or retry",
    Standing.HELD: "the agent gave no reason",
    Standing.FROZEN: "frozen by the operator; it catches up once it is thawed",
    Standing.DOWN: "the node or its kubelet is down; it catches up when it is back",
    Standing.NO_AGENT: "no agent answers. On the node, run: kubedial agent install",
}


class Progress(NamedTuple):
    towards_spec: Survey
    acting: Survey
    """The same, unless a failure has turned the rollout into a rollback."""
    failure: Failure | None
    completed: tuple[Completion, ...]

    @property
    def on_record(self) -> bool:
        """A rollback overwrites the nodes' evidence, so the status must hold the failure first."""
        recorded = self.acting.goal.profile.status.failure
        return self.acting.goal.direction is not Direction.ROLLBACK or self.failure == recorded


def assess(goal: Goal, fleet: Fleet) -> Progress:
    found = survey(goal, fleet)
    failure = _failure(found)
    if failure is None:
        return Progress(found, found, None, _completed(found, fleet))
    if goal.unproven and goal.policy.on_failure == "Rollback":
        acting = survey(rolled_back(goal), fleet)
    else:
        acting = found._replace(
            goal=replace(goal, halt=Obstacle(Reason.FAILED, failure.cause.message))
        )
    return Progress(found, acting, failure, goal.completed)


def _failure(found: Survey) -> Failure | None:
    goal = found.goal
    recorded = goal.profile.status.failure
    if recorded and recorded.rollout == goal.rollout and goal.unproven:
        return recorded
    failed = found.having(Standing.FAILED)
    roles = [place.step.role for place in failed if place.step]
    # A new node tries the last completed revision, which says nothing about a newer one.
    counted = [role for role in roles if role != "Join" or not goal.unproven]
    if "Canary" in counted or len(counted) > goal.policy.max_failures:
        return Failure(rollout=goal.rollout, cause=problems_of(failed)[0])
    return None


def _completed(found: Survey, fleet: Fleet) -> tuple[Completion, ...]:
    goal = found.goal
    if goal.direction is not Direction.FORWARD or not goal.unproven or not goal.selected:
        return goal.completed
    tried = found.proven and not goal.halt and goal.approved and not found.count(*_UNSETTLED)
    if goal.rejections or not (found.finished or tried):
        return goal.completed
    latest = Completion(revision=goal.revision.revision, time=fleet.now.replace(microsecond=0))
    earlier = (each for each in goal.completed if each.revision != latest.revision)
    return (latest, *earlier)[:MAX_COMPLETED]


def problems_of(places: Iterable[Place]) -> list[Problem]:
    """Nodes grouped by cause: the gravest first, and then the largest."""
    groups: dict[tuple[Standing, str, str], list[Place]] = defaultdict(list)
    for place in places:
        error = cause_of(place)
        groups[place.standing, error.reason, error.field].append(place)
    problems = []
    for (standing, reason, _), members in groups.items():
        members.sort(key=lambda place: place.member.name)
        problem = Problem(
            state=standing.value,
            reason=reason,
            message=clipped(cause_of(members[0]).message, _MESSAGE_LENGTH),
            count=len(members),
            nodes=tuple(place.member.name for place in members[:MAX_EXAMPLES]),
        )
        problems.append(problem)
    gravity = [standing.value for standing in Standing]
    return sorted(problems, key=lambda p: (gravity.index(p.state), -p.count, p.nodes))


def cause_of(place: Place) -> NodeError:
    return place.error or unexplained(place.standing)


def unexplained(standing: Standing) -> NodeError:
    return NodeError(reason=standing.value, message=_UNEXPLAINED.get(standing, ""))
