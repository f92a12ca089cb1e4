"""Where each node stands in one profile's rollout."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

from kubedial.api.meta import clipped
from kubedial.api.nodeconfig import (
    AWAITING_TURN,
    MAX_ASSIGNMENT_BYTES,
    MAX_REVISIONS,
    NodeError,
    NodeState,
    Step,
)
from kubedial.fleet.goals import Goal
from kubedial.fleet.members import Fleet, Member, Phase, phase_after
from kubedial.fleet.revisions import size_of
from kubedial.fleet.selection import resolve_limit, selects
from kubedial.fleet.steps import PASSED, missing_revisions, outcome_of, revisions_for

REVISION_UNKNOWN = "revision-unknown"

_UNDONE = (Phase.FAILED, Phase.DOUBTFUL)


class Standing(StrEnum):
    """Gravest first."""

    FAILED = "Failed"
    INCONCLUSIVE = "Inconclusive"
    """Undone on suspicion, or at fault itself. It keeps its slot until the operator retries."""
    LOST = "Lost"
    """It fell silent while it had the change, and keeps its slot."""
    HELD = "Held"
    FROZEN = "Frozen"
    DOWN = "Down"
    NO_AGENT = "NoAgent"
    CHANGING = "Changing"
    WAITING = "Waiting"
    UPDATED = "Updated"


UNREACHABLE = (Standing.DOWN, Standing.NO_AGENT)
KEEPING_A_SLOT = (Standing.INCONCLUSIVE, Standing.LOST)
FAILURES = (Standing.FAILED, *KEEPING_A_SLOT)


class Place(NamedTuple):
    member: Member
    standing: Standing
    wanted: str
    """The revision that the node should have; empty for none."""
    step: Step | None
    """The profile's latest step on the node."""
    open: bool
    """The assignment carries that step, and the node has not promoted it."""
    current: bool
    """That step belongs to this rollout."""
    error: NodeError | None


class Survey(NamedTuple):
    goal: Goal
    places: Sequence[Place]
    """The selected nodes, and those that have yet to give the profile up."""
    by_standing: Mapping[Standing, Sequence[Place]]
    proven: int
    """How many healthy nodes have really run this rollout's change for the whole soak."""
    fallen: Sequence[Place]
    """Nodes that went down after promoting an unproven revision. They keep their slots."""
    budget: int

    def having(self, *standings: Standing) -> list[Place]:
        return [place for each in standings for place in self.by_standing.get(each, ())]

    def count(self, *standings: Standing) -> int:
        return sum(len(self.by_standing.get(each, ())) for each in standings)

    @property
    def finished(self) -> bool:
        return self.count(Standing.UPDATED) == len(self.places)

    @property
    def canaries_passed(self) -> bool:
        return self.proven >= self.goal.policy.canary


def survey(goal: Goal, fleet: Fleet) -> Survey:
    places, fallen, proven, gone = [], [], 0, 0
    by_standing = defaultdict(list)
    for member in goal.concerned:
        place = _place(goal, member, fleet)
        updated = place.standing is Standing.UPDATED
        if updated and _has_tested(place):
            proven += member.up
            if goal.unproven and not member.up:
                fallen.append(place)
        if updated and member.name not in goal.selected:
            gone += place.current
        else:
            places.append(place)
            by_standing[place.standing].append(place)
    budget = resolve_limit(goal.policy.max_unavailable, len(places) + gone)
    return Survey(goal, places, by_standing, proven, fallen, budget)


def _has_tested(place: Place) -> bool:
    step = place.step
    if not (step and place.current and step.role in ("Canary", "Batch")):
        return False
    return (step.outcome or outcome_of(place.member)) == NodeState.PROMOTED


def _place(goal: Goal, member: Member, fleet: Fleet) -> Place:
    wanted, step = goal.wanted(member, fleet), member.steps.get(goal.name)
    is_open = step is not None and not step.outcome and member.phase is not Phase.SETTLED
    current = step is not None and step.rollout == goal.rollout and step.revision == wanted
    error = None
    if member.phase is Phase.ABSENT:
        standing = _unreachable(member)
    elif is_open and member.busy and not (current and member.phase in _UNDONE):
        standing = _while_busy(member, current, fleet)
        error = None if member.phase is Phase.UNANSWERED else member.status.error
    elif step and current and is_open and member.phase is not Phase.UNANSWERED:
        error = step.error or member.status.error
        standing = _after(member.status.state, goal, step, error, member)
    elif step and current and step.outcome not in PASSED:
        standing, error = _after(step.outcome, goal, step, step.error, member), step.error
    elif _needs_no_step(goal, member, wanted, step, is_open):
        standing, error = _without_a_step(goal, member, wanted, fleet)
    else:
        standing, error = _before_a_step(goal, member, fleet)
    return Place(member, standing, wanted, step, is_open, current, error)


def _unreachable(member: Member) -> Standing:
    return Standing.NO_AGENT if member.up else Standing.DOWN


def _while_busy(member: Member, current: bool, fleet: Fleet) -> Standing:
    if not fleet.overdue(member):
        return Standing.CHANGING
    if member.up and member.phase is Phase.UNANSWERED and member.status.trial is None:
        return Standing.NO_AGENT
    return Standing.LOST if current else _unreachable(member)


def _after(state: str, goal: Goal, step: Step, error: NodeError | None, member: Member) -> Standing:
    phase = phase_after(state)
    if phase is not Phase.HELD:
        return Standing.FAILED if phase is Phase.FAILED else Standing.INCONCLUSIVE
    if state == NodeState.FROZEN or member.frozen:
        return Standing.FROZEN
    could_go = wants_drain(goal, step, error) or (error and error.reason == AWAITING_TURN)
    return Standing.WAITING if member.up and could_go else Standing.HELD


def wants_drain(goal: Goal, step: Step, error: NodeError | None) -> bool:
    allowed = goal.policy.drain is not None and not step.drain_failed
    return allowed and error is not None and error.needs_drain


def _needs_no_step(
    goal: Goal, member: Member, wanted: str, step: Step | None, is_open: bool
) -> bool:
    if member.settled.get(goal.name, "") != wanted:
        return False
    if is_open:
        # The node has taken the change back itself. Its assignment stays, and so does the reason.
        undone = member.phase in _UNDONE
        return goal.backward and undone and member.active.get(goal.name, "") == wanted
    return not (goal.restart and wanted) or (step is not None and step.restart == goal.restart)


def _without_a_step(
    goal: Goal, member: Member, wanted: str, fleet: Fleet
) -> tuple[Standing, NodeError | None]:
    if error := _no_variant(goal, member, fleet):
        return Standing.HELD, error
    if member.active.get(goal.name, "") == wanted and goal.name not in _between_releases(member):
        return Standing.UPDATED, None
    if member.busy or member.phase is Phase.UNANSWERED:
        return Standing.CHANGING, None
    return Standing.HELD, member.status.error


def _before_a_step(goal: Goal, member: Member, fleet: Fleet) -> tuple[Standing, NodeError | None]:
    if member.frozen:
        return Standing.FROZEN, None
    # A kubelet that another profile has just restarted may call itself not Ready for a while.
    restarting = member.busy and not (member.crashed or member.node.given_up)
    if not (member.up or restarting) or fleet.overdue(member):
        return _unreachable(member), None
    error = unassignable(goal, member, fleet)
    return Standing.HELD if error else Standing.WAITING, error


def unassignable(goal: Goal, member: Member, fleet: Fleet) -> NodeError | None:
    """Why no assignment can be put together for this node, if none can."""
    if refusal := fleet.unwritable.get(member.name):
        message = f"its NodeKubeletConfig cannot be written: {refusal}"
        return NodeError(reason="AssignmentRejected", message=clipped(message))
    if error := _no_variant(goal, member, fleet) or _too_large(goal, member, fleet):
        return error
    if (moving := _between_releases(member)) and goal.name not in moving and not member.busy:
        message = f"it has yet to take up what profile {moving[0]} has for its upgraded kubelet"
        return NodeError(reason="UpgradeUnfinished", message=message)
    if len(member.settled) >= MAX_REVISIONS and goal.name not in member.settled:
        message = f"it has {MAX_REVISIONS} profiles, which is the limit. Merge some of them."
        return NodeError(reason="TooManyProfiles", message=message)
    others = [
        (profile, revision)
        for profile, revision in missing_revisions(member, fleet)
        if profile != goal.name
        and (profile not in fleet.profiles or selects(fleet.profiles[profile], member))
    ]
    if others and REVISION_UNKNOWN not in goal.profile.spec.acknowledge:
        message = (
            f"it runs {'@'.join(others[0])}, whose content the cluster no longer has. Apply that "
            f"profile again, or acknowledge {REVISION_UNKNOWN} to drop its values."
        )
        return NodeError(reason="RevisionUnknown", message=message, rule=REVISION_UNKNOWN)
    return None


def _no_variant(goal: Goal, member: Member, fleet: Fleet) -> NodeError | None:
    if goal.profile.spec.config_map is None:
        return None
    revision = fleet.history.get((goal.name, goal.wanted(member, fleet)))
    if revision is None or revision.for_release(member.release):
        return None
    return NodeError(reason="NoConfigForRelease", message=revision.lacking(member.release))


def _too_large(goal: Goal, member: Member, fleet: Fleet) -> NodeError | None:
    if not member.settled.keys() - {goal.name}:
        return None
    revisions = revisions_for(
        member, {**member.settled, goal.name: goal.wanted(member, fleet)}, fleet
    )
    if sum(map(size_of, revisions)) <= MAX_ASSIGNMENT_BYTES:
        return None
    message = f"its profiles and their files exceed {MAX_ASSIGNMENT_BYTES} bytes. Shrink some."
    return NodeError(reason="AssignmentTooLarge", message=message)


def _between_releases(member: Member) -> list[str]:
    """The profiles of which an upgraded node has not yet promoted the variant for its release."""
    assignment, good = member.spec.assignment, member.status.last_known_good
    if assignment is None or good is None:
        return []
    return [
        revision.profile
        for revision in assignment.revisions
        if revision.variants and (form := revision.for_release(member.release))
        for ref in good.revisions
        if ref.key == revision.key and ref.config_map != form.config_map
    ]
