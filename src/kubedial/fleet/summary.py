"""A profile's status: the same few lines for five nodes or five thousand."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from kubedial.api.meta import Condition, clipped, with_transition_times
from kubedial.api.nodeconfig import NodeError
from kubedial.api.profile import MAX_PROBLEMS, NodeCounts, Problem, ProfileStatus, Reason
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.words import counted, listed
from kubedial.fleet.goals import Direction, requests_digest
from kubedial.fleet.members import Fleet, Phase, stays_unconfirmed
from kubedial.fleet.progress import Progress, problems_of
from kubedial.fleet.revisions import values_of
from kubedial.fleet.standing import FAILURES, KEEPING_A_SLOT, UNREACHABLE, Place, Standing, Survey

_HELD = (Standing.HELD, Standing.FROZEN)


class _Verdict(NamedTuple):
    reason: Reason
    message: str
    ready: bool = False
    stalled: bool = False
    reconciling: bool = False


def nodes_of(problem: Problem) -> str:
    shown = problem.nodes[:3]
    more = problem.count - len(shown)
    return ", ".join(shown) + (f" and {more:,} more" if more else "")


def summarize(progress: Progress, fleet: Fleet) -> ProfileStatus:
    found, acting = progress.towards_spec, progress.acting
    goal = found.goal
    profile = goal.profile
    troubled = {each.member.name: each for survey in (acting, found) for each in _troubled(survey)}
    problems = problems_of([*troubled.values(), *_unapplied(found)])[:MAX_PROBLEMS]
    verdict = _verdict(progress, problems)
    conditions = [
        ("Ready", verdict.ready, verdict.reason, verdict.message),
        ("Stalled", verdict.stalled, verdict.reason, verdict.message),
        ("Reconciling", verdict.reconciling, verdict.reason, verdict.message),
        (
            "Conflicted",
            bool(goal.conflicts),
            Reason.CONFLICT,
            "; ".join(map(str, goal.conflicts[:3])),
        ),
    ]
    # As in Flux, the conditions other than Ready are present only while they hold.
    present = (
        Condition(
            type=type_,
            status=_truth(holds),
            reason=reason.value,
            message=clipped(message),
            observed_generation=profile.metadata.generation,
        )
        for type_, holds, reason, message in conditions
        if holds or type_ == "Ready"
    )
    return ProfileStatus(
        observed_generation=profile.metadata.generation,
        observed_requests=requests_digest(profile),
        revision=goal.revision.revision,
        completed=progress.completed,
        nodes=_counts(found),
        problems=tuple(problems),
        failure=progress.failure,
        conditions=with_transition_times(present, profile.status.conditions, fleet.now),
    )


def _truth(holds: bool) -> Literal["True", "False"]:
    return "True" if holds else "False"


def _troubled(survey: Survey) -> list[Place]:
    interrupted = [place for place in survey.having(Standing.CHANGING) if place.error]
    return survey.having(*FAILURES, *_HELD, *UNREACHABLE) + interrupted


def _unapplied(survey: Survey) -> Iterator[Place]:
    """Updated nodes whose kubelets make no use of a value that this profile sets."""
    ours = set(map(format_path, values_of(survey.goal.revision)))
    for place in survey.having(Standing.UPDATED):
        for value in place.member.status.unapplied:
            if value.field in ours and place.wanted:
                reason = Reason.VALUES_NOT_APPLIED.value
                error = NodeError(reason=reason, message=value.message, field=value.field)
                yield place._replace(error=error)
                break


def _counts(survey: Survey) -> NodeCounts:
    revision = survey.goal.revision.revision
    return NodeCounts(
        selected=len(survey.goal.selected),
        updated=sum(place.wanted == revision for place in survey.having(Standing.UPDATED)),
        changing=survey.count(Standing.CHANGING),
        waiting=survey.count(Standing.WAITING),
        held=survey.count(*_HELD),
        failed=survey.count(*FAILURES),
        unreachable=survey.count(*UNREACHABLE),
        leaving=sum(not p.wanted and p.standing is not Standing.UPDATED for p in survey.places),
        unconfirmed=sum(map(_is_unconfirmed, survey.having(Standing.UPDATED))),
    )


def _is_unconfirmed(place: Place) -> bool:
    return bool(place.wanted) and stays_unconfirmed(place.member.confirmation)


def _described(problem: Problem) -> str:
    return f"{nodes_of(problem)}: {problem.message.rstrip('.')}"


def _verdict(progress: Progress, problems: list[Problem]) -> _Verdict:
    found, acting = progress.towards_spec, progress.acting
    goal = found.goal
    if progress.failure:
        cause = f"failed on {_described(progress.failure.cause)}"
        if acting.goal.direction is Direction.ROLLBACK:
            return _going_back(acting, Reason.FAILED, cause)
        return _Verdict(Reason.FAILED, f"{cause}. Stopped where it was", stalled=True)
    if goal.halt and goal.halt.reason in (Reason.INVALID_CONFIGURATION, Reason.SOURCE_UNAVAILABLE):
        return _Verdict(*goal.halt, stalled=True)
    if found.finished and goal.direction is Direction.UNDO:
        return _going_back(found, Reason.UNDONE, "undone by the operator")
    if found.finished and goal.direction is Direction.FORWARD:
        return _finished(found, problems)
    return _obstructed(found) or _underway(found, problems)


def _finished(survey: Survey, problems: list[Problem]) -> _Verdict:
    if not survey.goal.selected:
        return _Verdict(Reason.NO_NODES_SELECTED, "the profile selects no node", ready=True)
    message = f"promoted on {counted(len(survey.goal.selected))}"
    if unconfirmed := sum(map(_is_unconfirmed, survey.places)):
        message += f" ({unconfirmed:,} not confirmed by /configz)"
    if problems:
        message += f", but not in effect on {_described(problems[0])}"
    return _Verdict(Reason.VALUES_NOT_APPLIED if problems else Reason.PROMOTED, message, ready=True)


def _going_back(survey: Survey, reason: Reason, cause: str) -> _Verdict:
    goal = survey.goal
    target = (
        f"revision {goal.last_completed}"
        if goal.completed
        else "their configuration without this profile"
    )
    moving = survey.count(Standing.WAITING, Standing.CHANGING)
    if moving:
        obstacle = goal.halt or goal.closed or _doubt(survey)
        message = f"{cause}. Returning {counted(moving)} to {target}"
        if obstacle:
            return _Verdict(reason, f"{message} has to wait: {obstacle.message}", stalled=True)
        return _Verdict(Reason.ROLLING_BACK, message, stalled=True, reconciling=True)
    behind = [
        place
        for place in survey.places
        if place.standing is not Standing.UPDATED
        and (place.open or place.member.settled.get(goal.name, "") != place.wanted)
    ]
    if behind:
        where = f"Not yet back on {target}: {_described(problems_of(behind)[0])}"
        return _Verdict(reason, f"{cause}. {where}", stalled=True)
    return _Verdict(reason, f"{cause}. The nodes run {target}", stalled=True)


def _doubt(survey: Survey) -> _Verdict | None:
    """Nodes without a verdict, or that failed on the way back, with nothing moving past them."""
    doubtful = survey.having(*KEEPING_A_SLOT)
    if survey.goal.direction is Direction.ROLLBACK:
        doubtful += survey.having(Standing.FAILED)
    if not doubtful or survey.count(Standing.CHANGING):
        return None
    message = (
        f"no verdict from {_described(problems_of(doubtful)[0])}. "
        f"Try again with: kubedial rollout retry {survey.goal.name}"
    )
    return _Verdict(Reason.INCONCLUSIVE, message, stalled=True)


def _obstructed(survey: Survey) -> _Verdict | None:
    goal = survey.goal
    if goal.halt:
        stalled = goal.halt.reason is Reason.CONFLICT
        return _Verdict(*goal.halt, stalled=stalled, reconciling=not stalled)
    if survey.count(Standing.CHANGING):
        return None
    if doubt := _doubt(survey):
        return doubt
    if survey.canaries_passed and not goal.approved:
        message = f"the canary has passed. Go on with: kubedial rollout approve {goal.name}"
        return _Verdict(Reason.AWAITING_APPROVAL, message, reconciling=True)
    if goal.closed and survey.count(Standing.WAITING):
        return _Verdict(*goal.closed, reconciling=True)
    return None


def _underway(survey: Survey, problems: list[Problem]) -> _Verdict:
    done = f"{survey.count(Standing.UPDATED):,} of {counted(len(survey.places))} done"
    if survey.count(Standing.WAITING, Standing.CHANGING) or survey.finished:
        reasons = {Direction.REMOVAL: Reason.REMOVING, Direction.UNDO: Reason.ROLLING_BACK}
        forward = Reason.PROGRESSING if survey.canaries_passed else Reason.CANARY
        reason = reasons.get(survey.goal.direction, forward)
        return _Verdict(reason, f"{done}; {_activity(survey)}", reconciling=True)
    message = f"{done}; {_described(problems[0])}"
    if survey.count(Standing.FAILED):
        return _Verdict(Reason.FAILED, message, stalled=True)
    reason = Reason.NODES_HELD if survey.count(*_HELD) else Reason.NODES_UNREACHABLE
    return _Verdict(reason, message, reconciling=True)


def _activity(survey: Survey) -> str:
    if changing := survey.having(Standing.CHANGING):
        return _doings(changing)
    if survey.fallen:
        names = listed(sorted(place.member.name for place in survey.fallen), 3)
        return f"waiting for {names}, down since promoting it (a retry goes on without)"
    if all(place.member.control_plane for place in survey.having(Standing.WAITING)):
        return "waiting until every control-plane node is up and at rest"
    return "waiting for a slot within maxUnavailable and the cluster-wide cap"


def _doings(changing: list[Place]) -> str:
    names = listed(sorted(place.member.name for place in changing), 3)
    members = [place.member for place in changing]
    cordoned = all(place.step and place.step.drain_deadline for place in changing)
    if cordoned and all(member.phase is Phase.HELD for member in members):
        return f"draining {names}"
    ends = [each.status.trial.ends_at if each.status.trial else None for each in members]
    if all(member.phase is Phase.TRYING for member in members) and all(ends):
        return f"{names} on trial until {max(filter(None, ends)):%H:%M:%S %Z}"
    return f"changing {names}"
