"""Decides what a new node is given at once, without a turn, and when it may take pods."""

from collections.abc import Sequence
from datetime import timedelta

from kubedial.api.nodeconfig import FLAGS_FEATURE, Revision
from kubedial.api.reasons import needs_a_person
from kubedial.fleet.model.nodes import UNDONE_PHASES, AssignmentPhase, Fleet, FleetNode
from kubedial.fleet.model.revisions import edits_flags, find_disagreements
from kubedial.fleet.model.selection import selects
from kubedial.fleet.model.untried import find_first_uses
from kubedial.fleet.rollout.targets import Direction, RolloutTarget

NEW_FOR = timedelta(minutes=15)

Offer = tuple[RolloutTarget, str]
"""A profile, and the completed revision of it that a new node is to get."""


def find_initial_revisions(
    node: FleetNode, targets: Sequence[RolloutTarget], fleet: Fleet
) -> list[Offer]:
    """Return the completed revisions that the node is to be given now, if it is new."""
    tainted, assigned = node.has_startup_taint, node.spec.assignment is not None
    if (assigned and not tainted) or node.busy or node.frozen or fleet.frozen:
        return []
    if assigned:
        offers = _find_offers(node, targets, fleet) if _may_take_next(node) else []
        # It did not take them together. One at a time, the one that is at fault gets the blame.
        return sorted(offers, key=lambda each: -each[0].revision.priority)[:1]
    created = node.kube_node.metadata.creation_timestamp or fleet.now
    is_new = tainted or created > fleet.now - NEW_FOR
    if not is_new or node.promoted_revisions or node.phase is not AssignmentPhase.PROMOTED:
        return []
    offers = _find_offers(node, targets, fleet)
    # A node that was there before the profile is not new to it, however late its agent comes.
    return offers if tainted or any(created > each.completed[-1].time for each, _ in offers) else []


def needs_profiles(node: FleetNode, targets: Sequence[RolloutTarget], fleet: Fleet) -> bool:
    """Return True if the node has a profile to promote before its start-up taint comes off."""
    planned = {target.name for target in targets}
    return bool(_find_lacking(node, targets, fleet)) or any(
        name not in planned
        and name not in node.promoted_revisions
        and profile.status.completed
        and not profile.metadata.deletion_timestamp
        and selects(profile, node)
        for name, profile in fleet.profiles.items()
    )


def _may_take_next(node: FleetNode) -> bool:
    """Return True if the node has finished with its last assignment, or is stuck on it."""
    stuck = node.phase is AssignmentPhase.HELD and needs_a_person(node.status.error)
    finished = node.phase is AssignmentPhase.PROMOTED or node.phase in UNDONE_PHASES
    return (finished or stuck) and len(node.open_steps) <= 1


def _find_offers(node: FleetNode, targets: Sequence[RolloutTarget], fleet: Fleet) -> list[Offer]:
    """Return those of the revisions that the node lacks which it can be offered now."""
    lacking = _find_lacking(node, targets, fleet)
    keys = (*node.promoted_revisions.items(), *((each.name, rev) for each, rev in lacking))
    together = [fleet.history[key] for key in keys if key in fleet.history]
    return [
        (target, revision)
        for target, revision in lacking
        if (content := fleet.history.get((target.name, revision)))
        and content.for_release(node.release)
        and (FLAGS_FEATURE in node.status.features or not edits_flags(content))
        and not any(_are_in_conflict(content, other) for other in together)
        and not _has_been_offered(node, target, fleet)
    ]


def _are_in_conflict(one: Revision, other: Revision) -> bool:
    rivals = one.profile != other.profile and one.priority == other.priority
    return rivals and bool(find_disagreements(one, other))


def _has_been_offered(node: FleetNode, target: RolloutTarget, fleet: Fleet) -> bool:
    step = node.steps.get(target.name)
    if step and step.recheck_at:  # It was held, and has made way for another profile.
        return node.phase is not AssignmentPhase.PROMOTED and fleet.now < step.recheck_at
    return step is not None and bool(step.revision)


def _find_lacking(node: FleetNode, targets: Sequence[RolloutTarget], fleet: Fleet) -> list[Offer]:
    """Return each profile that the node lacks, with its latest revision that is fully tried."""
    choices = {
        target.name: [each.revision for each in target.completed]
        for target in targets
        if node.name in target.selected
        and target.direction is not Direction.REMOVAL
        and target.name not in node.promoted_revisions
    }
    untried = targets[0].untried if targets else {}  # Every target has those of all profiles.
    # Going back to an earlier revision of one profile can uncover a value of another.
    while True:
        chosen = {name: revisions[0] for name, revisions in choices.items() if revisions}
        revisions = {**node.promoted_revisions, **chosen}
        uses = find_first_uses(revisions, untried, fleet.history)
        if not (names := {each.profile.metadata.name for each in uses} & chosen.keys()):
            return [(target, chosen[target.name]) for target in targets if target.name in chosen]
        for name in names:
            del choices[name][0]
