"""The edits that rollouts make to one node's spec. Each returns the whole new spec."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from kubedial.api.nodeconfig import (
    MAX_STEPS,
    MAX_SUPERSEDED,
    Assignment,
    NodeConfigSpec,
    NodeError,
    NodeState,
    Revision,
    Step,
    StepRole,
)
from kubedial.engine.scalars import parse_duration
from kubedial.engine.words import listed
from kubedial.fleet.goals import Goal
from kubedial.fleet.members import PATIENCE, Fleet, Member, Phase
from kubedial.fleet.selection import selects

UNCHANGED = "Unchanged"
"""The outcome of a step that was promoted without a restart, and so tested nothing."""

PASSED = ("", NodeState.PROMOTED, UNCHANGED)
"""The outcomes that a step which is not open can have if it went well."""

RECHECK = timedelta(minutes=1)

_NO_SOAK = "0s"
_PODS_KEPT = 5


def duration(text: str) -> timedelta:
    return timedelta(microseconds=parse_duration(text) // 1000)


def outcome_of(member: Member) -> str:
    if member.phase is Phase.SETTLED:
        return UNCHANGED if member.status.unchanged else NodeState.PROMOTED
    # A node that claims a promotion which its own status contradicts has proved nothing.
    return NodeState.INCONCLUSIVE if member.phase is Phase.DOUBTFUL else member.status.state


def assign(
    member: Member, goal: Goal, role: StepRole, fleet: Fleet, *, drain: bool = False
) -> NodeConfigSpec:
    """Give the node this one change, on top of what it has promoted."""
    step = _step(member, goal, goal.wanted(member, fleet), role)
    before, old = member.steps.get(goal.name), member.spec.assignment
    drained = False
    if before and before in member.open_steps and member.busy and before.drain_deadline:
        # The node is cordoned for the step that this one replaces, and stays so.
        step = replace(step, drain_deadline=before.drain_deadline)
        drained = old is not None and old.drained
    elif before and before.rollout == step.rollout and before.drain_failed:
        step = replace(step, drain_failed=True, error=before.error)
    elif drain and goal.policy.drain:
        step = replace(step, drain_deadline=fleet.now + duration(goal.policy.drain.timeout))
    assignment = Assignment(
        revisions=revisions_for(member, {**member.settled, goal.name: step.revision}, fleet),
        soak=goal.policy.soak,
        acknowledge=goal.profile.spec.acknowledge,
        retry=goal.retry or (old.retry if old else ""),
        restart=_restart_token(member, step),
        drained=drained,
    )
    return _spec(member, assignment, [*_closed(member, fleet, fleet.now + RECHECK), step], fleet)


def _restart_token(member: Member, step: Step) -> str:
    """A request is served once. Left in the assignment, it would activate later edits too."""
    before = member.steps.get(step.profile)
    if before is None or before.restart != step.restart or before in member.open_steps:
        return step.restart
    return "" if before.outcome in PASSED else step.restart


def join(member: Member, goals: Sequence[Goal], fleet: Fleet) -> NodeConfigSpec:
    """Give a new node the last completed revision of each profile. They have had their soak."""
    steps = [_step(member, goal, goal.last_completed, "Join") for goal in goals]
    acknowledged = {rule for goal in goals for rule in goal.profile.spec.acknowledge}
    assignment = Assignment(
        revisions=revisions_for(member, {step.profile: step.revision for step in steps}, fleet),
        soak=_NO_SOAK,
        acknowledge=tuple(sorted(acknowledged)),
    )
    return _spec(member, assignment, steps, fleet)


def adopt(member: Member, fleet: Fleet) -> NodeConfigSpec:
    """Put what the node says it runs on record, which changes nothing on it."""
    assignment = Assignment(revisions=revisions_for(member, member.settled, fleet), soak=_NO_SOAK)
    return _spec(member, assignment, (), fleet)


def withdraw(member: Member, fleet: Fleet, recheck_at: datetime | None = None) -> NodeConfigSpec:
    """Take back a change that has not begun. A hold is remembered if it has a `recheck_at`."""
    old, assignment = member.spec.assignment, None
    if old and not missing_revisions(member, fleet):
        revisions = revisions_for(member, member.settled, fleet)
        assignment = Assignment(revisions=revisions, soak=_NO_SOAK, retry=old.retry)
    forgotten = set() if recheck_at else {step.profile for step in member.open_steps}
    steps = [step for step in _closed(member, fleet, recheck_at) if step.profile not in forgotten]
    return _spec(member, assignment, steps, fleet)


def park(member: Member, assignment: Assignment, fleet: Fleet) -> NodeConfigSpec:
    return _spec(member, replace(assignment, parked=True), member.spec.steps, fleet)


def mark_drained(member: Member, assignment: Assignment, fleet: Fleet) -> NodeConfigSpec:
    return _spec(member, replace(assignment, drained=True), member.spec.steps, fleet)


def give_up_drain(member: Member, assignment: Assignment, fleet: Fleet) -> NodeConfigSpec:
    pods = fleet.pods_to_evict.get(member.name, ())[:_PODS_KEPT]
    error = None
    if not assignment.drained:
        remaining = f", with {listed(pods)} still there" if pods else ""
        message = (
            f"the drain ran out of time{remaining}. Check their disruption budgets, then retry."
        )
        error = NodeError(reason="DrainTimedOut", message=message, pods=pods)
    steps = [
        replace(step, drain_deadline=None, drain_failed=True, error=error)
        if step in member.open_steps
        else step
        for step in member.spec.steps
    ]
    return _spec(member, replace(assignment, drained=False), steps, fleet)


def relay_freeze(member: Member, fleet: Fleet) -> NodeConfigSpec:
    steps = member.spec.steps if member.open_steps else _closed(member, fleet, None)
    return _spec(member, member.spec.assignment, steps, fleet)


def forget(member: Member, fleet: Fleet) -> NodeConfigSpec:
    """An agent that is installed again must wait for its turn, not find an assignment ready."""
    return replace(_spec(member, None, (), fleet), uninstall=None)


def missing_revisions(member: Member, fleet: Fleet) -> list[tuple[str, str]]:
    """What the node has promoted that the cluster does not hold, or may not give to it."""
    if member.spec.assignment and not member.open_steps:
        return []
    return [key for key in member.settled.items() if not _content(member, key, fleet)]


def _content(member: Member, key: tuple[str, str], fleet: Fleet) -> Revision | None:
    assignment = member.spec.assignment
    if assignment is None and not selects(fleet.profiles.get(key[0]), member):
        return None  # Only the node says that it has this, and saying so must not get it a copy.
    own = (each for each in (assignment.revisions if assignment else ()) if each.key == key)
    return fleet.history.get(key) or next(own, None)


def revisions_for(member: Member, wanted: Mapping[str, str], fleet: Fleet) -> tuple[Revision, ...]:
    found = filter(None, (_content(member, key, fleet) for key in wanted.items()))
    # At equal priority, a profile that exists wins over what a deleted one has left behind.
    return tuple(sorted(found, key=lambda r: (r.priority, r.profile in fleet.profiles, r.profile)))


def _step(member: Member, goal: Goal, revision: str, role: StepRole) -> Step:
    before = member.steps.get(goal.name)
    superseded: tuple[str, ...] = ()
    if before and before in member.open_steps and member.busy:
        superseded = tuple(dict.fromkeys((before.revision, *before.superseded)))
    return Step(
        profile=goal.name,
        rollout=goal.rollout,
        role=role,
        revision=revision,
        previous=member.settled.get(goal.name, ""),
        superseded=tuple(each for each in superseded if each != revision)[:MAX_SUPERSEDED],
        restart="" if role == "Return" else goal.restart,
    )


def _closed(member: Member, fleet: Fleet, recheck_at: datetime | None) -> list[Step]:
    """The steps, with the node's answer recorded, since its status is about to move on."""

    def close(step: Step) -> Step:
        step = replace(step, outcome=outcome_of(member), drain_deadline=None)
        if member.phase is Phase.SETTLED:
            return replace(step, error=None)
        error = step.error or member.status.error
        error = error and replace(error, pods=error.pods[:_PODS_KEPT])
        held = member.phase is Phase.HELD
        return replace(step, error=error, recheck_at=recheck_at if held else None)

    steps = (step for step in member.spec.steps if step.profile in fleet.profiles)
    return [step if step.outcome else close(step) for step in steps]


def _spec(
    member: Member, assignment: Assignment | None, steps: Iterable[Step], fleet: Fleet
) -> NodeConfigSpec:
    latest = {step.profile: step for step in steps}
    ordered = sorted(latest.values(), key=lambda step: not step.outcome)
    # Writing again to an agent that has not answered gives it no more time.
    owed = member.spec.answer_by if member.phase is Phase.UNANSWERED else None
    return NodeConfigSpec(
        assignment=assignment,
        frozen=fleet.freezes(member),
        answer_by=owed or (fleet.now + PATIENCE).replace(microsecond=0),
        steps=tuple(ordered[-MAX_STEPS:]),
        uninstall=member.spec.uninstall,
    )
