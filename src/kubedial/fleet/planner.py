"""The planner: from the fleet as it is, every write that should happen now.

It remembers nothing. Any part of a plan may be carried out, in any order: the next plan, made by
this controller or another, goes on from whatever was written.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any

import msgspec

from kubedial.api.nodeconfig import NodeConfigSpec, NodeState, Revision
from kubedial.api.profile import FINALIZER, ProfileStatus
from kubedial.fleet import steps
from kubedial.fleet.goals import Direction, Goal, goals_of
from kubedial.fleet.marks import has_startup_taint, node_patch
from kubedial.fleet.members import PATIENCE, Fleet, Member, Phase, has_its_turn
from kubedial.fleet.pacing import Pacer, counts_until
from kubedial.fleet.progress import Progress, assess
from kubedial.fleet.revisions import oversize
from kubedial.fleet.standing import (
    UNREACHABLE,
    Place,
    Standing,
    Survey,
    unassignable,
    wants_drain,
)
from kubedial.fleet.summary import summarize

MAX_STANDING_HOLDS = 20
"""A held agent keeps asking the API server about its pods. So only this many of a profile's held
nodes keep the assignment. The others give it back, and are asked again in turn."""

NEW_FOR = timedelta(minutes=15)


class Plan(msgspec.Struct, kw_only=True):
    specs: dict[str, NodeConfigSpec] = {}
    node_patches: dict[str, dict[str, Any]] = {}
    drains: list[str] = []
    """The nodes whose pods are to be evicted."""
    revisions: list[Revision] = []
    """To be added to the history."""
    finalizers: dict[str, bool] = {}
    """By profile: whether to add ours, or to remove it."""
    statuses: dict[str, ProfileStatus] = {}
    wake_at: datetime | None = None
    """When the next plan may differ although no object has changed."""


def plan(fleet: Fleet) -> Plan:
    result = Plan()
    progresses = list(_prepared(fleet, result))
    if fleet.dismantled:
        return result
    goals = [progress.towards_spec.goal for progress in progresses]
    surveys = sorted((each.acting for each in progresses if each.on_record), key=_precedence)
    pacer = Pacer(fleet, surveys)
    for member, spec in _unpaced(fleet, goals, surveys):
        if member.name not in result.specs and member.name not in fleet.unwritable:
            result.specs[member.name] = spec
            if spec.steps and spec.steps[-1].role in ("Join", "Return"):
                pacer.occupy(member)
    for survey in surveys:
        _take_turns(survey, pacer, fleet, result)
    for survey in surveys:
        for member, spec in _withdrawals(survey, fleet):
            result.specs.setdefault(member.name, spec)
    for member in fleet.members.values():
        _look_after(member, goals, fleet, result)
    for progress in progresses:
        _report(progress, fleet, result)
    result.wake_at = min((time for time in _deadlines(fleet) if time > fleet.now), default=None)
    return result


def _prepared(fleet: Fleet, result: Plan) -> Iterator[Progress]:
    """The profiles that may act: no node gets one before its finalizer and history are there."""
    for goal in goals_of(fleet):
        deleting = goal.direction is Direction.REMOVAL
        guarded = FINALIZER in goal.profile.metadata.finalizers
        if fleet.dismantled or (deleting and goal.profile.spec.deletion_policy == "Retain"):
            if guarded:
                result.finalizers[goal.name] = False
            continue
        if not guarded and not deleting:
            result.finalizers[goal.name] = True
        stored = (goal.name, goal.revision.revision) in fleet.history
        to_store = goal.revision.revision and not (stored or deleting or oversize(goal.revision))
        if to_store:
            result.revisions.append(goal.revision)
        if guarded and not to_store:
            yield assess(goal, fleet)


def _precedence(survey: Survey) -> tuple[bool, int, int]:
    """Ways back go first, and then the profile that has had least of the cluster-wide cap."""
    return not survey.goal.backward, survey.count(Standing.CHANGING), survey.proven


def _unpaced(
    fleet: Fleet, goals: Sequence[Goal], surveys: Sequence[Survey]
) -> Iterator[tuple[Member, NodeConfigSpec]]:
    """The steps that need no turn: they restart no kubelet, or none with anything to lose."""
    for member in fleet.members.values():
        if member.spec.assignment is None:
            if owed := _owed_to_new_node(member, goals, fleet):
                yield member, steps.join(member, owed, fleet)
        elif member.status.state == NodeState.UNINSTALLED:
            yield member, steps.forget(member, fleet)
        elif len(member.open_steps) > 1 and not member.busy and member.phase is not Phase.ABSENT:
            # Only one change at a time can take the blame, so the profiles now queue like others.
            yield member, steps.withdraw(member, fleet)
    for survey in surveys:
        if not survey.goal.halt:
            for place in survey.places:
                if place.open and (spec := _revised(survey.goal, place, fleet)):
                    yield place.member, spec
            yield from _partings(survey, fleet)


def _owed_to_new_node(member: Member, goals: Sequence[Goal], fleet: Fleet) -> list[Goal]:
    if member.phase is not Phase.SETTLED or member.settled or member.busy:
        return []
    created = member.node.metadata.creation_timestamp or fleet.now
    tainted = has_startup_taint(member.node)
    if member.frozen or fleet.frozen or not (tainted or created > fleet.now - NEW_FOR):
        return []
    owed = [
        goal
        for goal in goals
        if member.name in goal.selected
        and goal.direction is not Direction.REMOVAL
        and (completed := fleet.history.get((goal.name, goal.last_completed)))
        and completed.for_release(member.release)
        and not any(member.name in conflict.nodes for conflict in goal.conflicts)
    ]
    # A node that was there before the profile is not new to it, however late its agent comes.
    return owed if tainted or any(created > goal.completed[-1].time for goal in owed) else []


def _revised(goal: Goal, place: Place, fleet: Fleet) -> NodeConfigSpec | None:
    """Take back an open step that is no longer wanted, or give one under way the newest terms."""
    member, step, assignment = place.member, place.step, place.member.spec.assignment
    if step is None or assignment is None or member.phase is Phase.ABSENT or member.frozen:
        return None
    if member.joining:
        return None
    changing = place.standing is Standing.CHANGING
    if step.revision != place.wanted:
        back = place.wanted == member.settled.get(goal.name, "") or (goal.backward and changing)
        # A node that is rolling back is left to reach its verdict.
        deciding = member.phase is Phase.TRYING and member.status.state == NodeState.ROLLING_BACK
        if back and not deciding and place.standing is not Standing.UPDATED:
            return steps.assign(member, goal, "Return", fleet)
        return None
    outdated = not place.current or assignment.soak != goal.policy.soak
    if changing and outdated and step.restart == goal.restart:
        return steps.assign(member, goal, step.role, fleet)
    return None


def _partings(survey: Survey, fleet: Fleet) -> Iterator[tuple[Member, NodeConfigSpec]]:
    """A deletion does not wait for the last few unreachable nodes: it leaves them the removal."""
    goal, away = survey.goal, survey.having(*UNREACHABLE)
    rest = len(survey.places) - survey.count(Standing.UPDATED)
    if goal.direction is Direction.REMOVAL and len(away) == rest:
        carrying = [place.member for place in away if _carries(place, goal)]
        if len(carrying) <= survey.budget:
            for member in carrying:
                if not (_owes_a_verdict(member, goal, fleet) or unassignable(goal, member, fleet)):
                    yield member, steps.assign(member, goal, "Parting", fleet)


def _owes_a_verdict(member: Member, goal: Goal, fleet: Fleet) -> bool:
    """On another profile's change. Closing that step would take its last status for the answer."""
    others = (step for step in member.open_steps if step.profile != goal.name)
    return member.busy and any(s.role != "Return" or not fleet.overdue(member) for s in others)


def _carries(place: Place, goal: Goal) -> bool:
    assignment = place.member.spec.assignment
    if assignment is None:
        return goal.name in place.member.settled and place.member.phase is not Phase.ABSENT
    return any(revision.profile == goal.name for revision in assignment.revisions)


def _take_turns(survey: Survey, pacer: Pacer, fleet: Fleet, result: Plan) -> None:
    goal = survey.goal
    for place in pacer.turns(survey, result.specs):
        drain = place.step is not None and wants_drain(goal, place.step, place.error)
        result.specs[place.member.name] = steps.assign(
            place.member, goal, "Batch" if survey.canaries_passed else "Canary", fleet, drain=drain
        )


def _withdrawals(survey: Survey, fleet: Fleet) -> Iterator[tuple[Member, NodeConfigSpec]]:
    """Park the nodes that could begin at a time nobody chose, or take their assignments back."""
    goal = survey.goal
    standing_holds = 0
    # The more nodes are held, the less often each is asked, so that the writes stay few.
    recheck_at = fleet.now + max(steps.RECHECK, timedelta(seconds=survey.count(Standing.HELD)))
    for place in sorted((each for each in survey.places if each.open), key=_name):
        member, step = place.member, place.step
        if step is None or step.role in ("Parting", "Return"):
            continue
        if place.standing in UNREACHABLE and (member.busy or member.phase is Phase.HELD):
            yield member, steps.withdraw(member, fleet)
        elif member.phase is Phase.HELD and member.status.trial is None:
            if not place.current or member.frozen:
                yield member, steps.withdraw(member, fleet)
            elif goal.halt or goal.closed:
                yield member, steps.withdraw(member, fleet, fleet.now)
            elif step.drain_deadline:
                continue
            elif member.spec.assignment and has_its_turn(member.spec, member.open_steps):
                yield member, steps.park(member, member.spec.assignment, fleet)
            elif place.standing is Standing.HELD:
                standing_holds += 1
                if standing_holds > MAX_STANDING_HOLDS:
                    yield member, steps.withdraw(member, fleet, recheck_at)


def _name(place: Place) -> str:
    return place.member.name


def _look_after(member: Member, goals: Sequence[Goal], fleet: Fleet, result: Plan) -> None:
    # A start-up taint must not come off because a profile is missing from `goals` for a moment.
    known = goals if len(goals) == len(fleet.profiles) else None
    if patch := node_patch(member, known):
        result.node_patches[member.name] = patch
    if member.name in result.specs or member.config is None:
        return
    if _awaits_adoption(member, fleet):
        result.specs[member.name] = steps.adopt(member, fleet)
    elif member.spec.frozen != fleet.freezes(member):
        result.specs[member.name] = steps.relay_freeze(member, fleet)
    elif member.busy and member.phase is Phase.HELD:
        _drain(member, fleet, result)


def _awaits_adoption(member: Member, fleet: Fleet) -> bool:
    """Its object was recreated. Without a record, it could never be made to leave a profile."""
    if member.spec.assignment or member.phase is not Phase.SETTLED or not member.settled:
        return False
    return not steps.missing_revisions(member, fleet)


def _drain(member: Member, fleet: Fleet, result: Plan) -> None:
    assignment, error = member.spec.assignment, member.status.error
    deadline = next((step.drain_deadline for step in member.open_steps), None)
    if assignment is None or deadline is None or member.spec.frozen:
        return
    if deadline <= fleet.now:
        result.specs[member.name] = steps.give_up_drain(member, assignment, fleet)
    elif member.node.spec.unschedulable and error and error.needs_drain:
        result.drains.append(member.name)
        if fleet.pods_to_evict.get(member.name) == () and not assignment.drained:
            result.specs[member.name] = steps.mark_drained(member, assignment, fleet)


def _report(progress: Progress, fleet: Fleet, result: Plan) -> None:
    survey = progress.acting
    goal = survey.goal
    if goal.direction is Direction.REMOVAL and all(
        place.standing is Standing.UPDATED
        or (place.standing in UNREACHABLE and not _carries(place, goal))
        for place in survey.places
    ):
        result.finalizers[goal.name] = False
        return
    # Steps that are only planned would show as nodes that wait for nothing. The next plan tells.
    planned = any(place.member.name in result.specs for place in survey.places)
    idle = not survey.count(Standing.CHANGING) and survey.count(Standing.WAITING)
    status, before = summarize(progress, fleet), goal.profile.status
    recorded = (status.failure, status.completed) == (before.failure, before.completed)
    if status != before and not (planned and idle and recorded):
        result.statuses[goal.name] = status


def _deadlines(fleet: Fleet) -> Iterator[datetime]:
    yield fleet.watching_since + PATIENCE
    if any(profile.spec.rollout.windows for profile in fleet.profiles.values()):
        yield fleet.now.replace(second=0, microsecond=0) + timedelta(minutes=1)
    for member in fleet.members.values():
        if member.deadline:
            yield member.deadline
        if member.busy and (end := counts_until(member)):
            yield end
        for step in member.spec.steps:
            if time := step.drain_deadline or step.recheck_at:
                yield time
