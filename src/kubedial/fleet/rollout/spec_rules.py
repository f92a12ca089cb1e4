"""The rules that decide each node's next spec. `RULES`, at the end, gives their order."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import timedelta

from kubedial.api.nodeconfig import NodeConfigSpec, NodeState
from kubedial.api.reasons import needs_a_person
from kubedial.fleet.model.nodes import AssignmentPhase, Fleet, FleetNode, has_turn
from kubedial.fleet.rollout import drains, node_states, spec_edits
from kubedial.fleet.rollout.assignability import check_assignable
from kubedial.fleet.rollout.joining import find_initial_revisions
from kubedial.fleet.rollout.node_states import NodeInRollout, NodeRolloutState, RolloutState
from kubedial.fleet.rollout.pacing import Pacer
from kubedial.fleet.rollout.targets import Direction, RolloutTarget

MAX_ASSIGNED_HOLDS = 20
"""A held agent keeps asking the API server about its pods. So only this many of a profile's held
nodes keep the assignment. The others give it back, and are asked again in turn."""

_MAX_OFFERS = 256
"""The limit on a rollout's NoRestart steps in one pass, which keeps the controller responsive."""

Edits = Iterator[tuple[FleetNode, NodeConfigSpec]]


@dataclass
class Pass:
    """What the rules read in one planning pass, and what they have decided so far."""

    fleet: Fleet
    targets: Sequence[RolloutTarget]
    rollouts: Sequence[RolloutState]
    """The rollouts that may act, in the order in which they get slots."""
    specs: dict[str, NodeConfigSpec] = field(default_factory=dict)
    drain_orders: dict[str, drains.DrainOrder] = field(default_factory=dict)
    pods_to_count: set[str] = field(default_factory=set)

    def apply_rules(self) -> None:
        """Fill in `specs`. The first rule that has a spec for a node wins."""
        for rule in RULES:
            for node, spec in rule(self):
                self.specs.setdefault(node.name, spec)

    @property
    def writable_nodes(self) -> Iterator[FleetNode]:
        unwritable = self.fleet.unwritable
        return (node for node in self.fleet.nodes.values() if node.name not in unwritable)


def _drop_stale_records(this: Pass) -> Edits:
    for node in this.writable_nodes:
        if node.spec.assignment is None:
            continue
        if node.status.state == NodeState.UNINSTALLED:
            yield node, spec_edits.forget(node, this.fleet)
        elif node.status.outdated and node.phase is not AssignmentPhase.UNANSWERED:
            yield node, spec_edits.discard(node, this.fleet)


def _configure_new_nodes(this: Pass) -> Edits:
    a_server_changes = any(node.control_plane and node.busy for node in this.fleet.nodes.values())
    for node in this.writable_nodes:
        if revisions := find_initial_revisions(node, this.targets, this.fleet):
            # A new k3s server already counts towards the datastore's quorum.
            if node.launcher.restarts_control_plane and a_server_changes:
                continue
            a_server_changes |= node.launcher.restarts_control_plane
            yield node, spec_edits.join(node, revisions, this.fleet)
        elif len(node.open_steps) > 1 and _is_stuck(node):
            # It cannot take its profiles together. One at a time, the right one gets the blame.
            yield node, spec_edits.withdraw(node, this.fleet)


def _is_stuck(node: FleetNode) -> bool:
    if node.phase is AssignmentPhase.HELD:  # A new node is often held briefly, as for its network.
        return not node.busy and (node.frozen or needs_a_person(node.status.error))
    return not node.busy and node.phase is not AssignmentPhase.ABSENT


def _revise_open_steps(this: Pass) -> Edits:
    for rollout in this.rollouts:
        for entry in () if rollout.target.blocked_by else rollout.entries:
            if entry.open and (spec := _revise_step(rollout.target, entry, this.fleet)):
                yield entry.node, spec


def _revise_step(
    target: RolloutTarget, entry: NodeInRollout, fleet: Fleet
) -> NodeConfigSpec | None:
    node, step, assignment = entry.node, entry.step, entry.node.spec.assignment
    unreachable = node.phase is AssignmentPhase.ABSENT or node.name in fleet.unwritable
    if step is None or assignment is None or unreachable or node.frozen or node.joining:
        return None
    changing = entry.state is NodeRolloutState.CHANGING
    if step.revision != entry.wanted:
        goes_back = entry.wanted == node.promoted(target.name) or (target.backward and changing)
        # A node that is rolling back by itself is left to reach its verdict.
        if goes_back and not node.rolling_back and not entry.updated:
            return spec_edits.assign(node, target, "Return", fleet)
        return None
    if not changing or step.restart != target.restart or step.role == "NoRestart":
        return None
    # Its values stop being untried when another node passes, which must not cut this soak short.
    keeps_soak = step.first_use and (step.first_use != step.rollout or target.is_returning(node))
    soak = assignment.soak if keeps_soak else spec_edits.choose_soak(node, target, None)
    if entry.current and assignment.soak == soak:
        return None
    return spec_edits.assign(node, target, step.role, fleet)


def _assign_parting_steps(this: Pass) -> Edits:
    for rollout in this.rollouts:
        target, fleet, carriers = (
            rollout.target,
            this.fleet,
            find_unreachable_leftovers(rollout) or [],
        )
        if target.blocked_by or len(carriers) > rollout.budget:
            continue
        for node in carriers:
            if not (_has_other_trial(node, target, fleet) or check_assignable(target, node, fleet)):
                yield node, spec_edits.assign(node, target, "Parting", fleet)


def find_unreachable_leftovers(rollout: RolloutState) -> list[FleetNode] | None:
    """Return the unreachable nodes that still have a deleted profile, once all others are done."""
    target, away = rollout.target, rollout.in_state(*node_states.UNREACHABLE)
    others_done = len(away) + len(rollout.updated) == len(rollout.entries)
    if target.direction is not Direction.REMOVAL or not others_done:
        return None
    return [entry.node for entry in away if _has_profile(entry.node, target.name)]


def _has_profile(node: FleetNode, profile: str) -> bool:
    if node.spec.assignment is None:
        return profile in node.promoted_revisions and node.phase is not AssignmentPhase.ABSENT
    return any(revision.profile == profile for revision in node.spec.assignment.revisions)


def _has_other_trial(node: FleetNode, target: RolloutTarget, fleet: Fleet) -> bool:
    """Return True if the node is still testing another profile's change.

    A new assignment now would record its unfinished status as that change's result.
    """
    others = (step for step in node.open_steps if step.profile != target.name)
    return node.busy and any(s.role != "Return" or not fleet.is_overdue(node) for s in others)


def _give_turns(this: Pass) -> Edits:
    latest_roles = {name: spec.steps[-1].role for name, spec in this.specs.items() if spec.steps}
    starting = (name for name, role in latest_roles.items() if role in ("Join", "Return"))
    pacer = Pacer(this.fleet, this.rollouts, starting)
    for rollout in this.rollouts:
        target = rollout.target
        for entry, role in pacer.give_turns(rollout, this.specs):
            drain = node_states.needs_drain(target, entry.step, entry.error)
            yield entry.node, spec_edits.assign(entry.node, target, role, this.fleet, drain=drain)
        offers = pacer.offer_without_restart(rollout, this.specs)
        for entry in itertools.islice(offers, _MAX_OFFERS):
            yield entry.node, spec_edits.assign(entry.node, target, "NoRestart", this.fleet)
    this.pods_to_count = pacer.pods_to_count


def _take_back_turns(this: Pass) -> Edits:
    for rollout in this.rollouts:
        yield from _park_or_withdraw(rollout, this.fleet)


def _park_or_withdraw(rollout: RolloutState, fleet: Fleet) -> Edits:
    stopped = rollout.target.blocked_by or rollout.target.outside_window
    # The more nodes are held, the less often each is asked, so that the writes stay few.
    interval = max(spec_edits.RECHECK, timedelta(seconds=rollout.count(NodeRolloutState.HELD)))
    assigned_holds = 0
    for entry in sorted((e for e in rollout.entries if e.open), key=lambda e: e.node.name):
        node, step, held = entry.node, entry.step, entry.node.phase is AssignmentPhase.HELD
        if step is None or step.role in ("Parting", "Return"):
            continue
        if step.role == "Join" and held and not node.frozen:
            continue  # Whatever stops the rollout must not keep a new node from its pods.
        if entry.state in node_states.UNREACHABLE and (node.busy or held):
            yield node, spec_edits.withdraw(node, fleet)
        elif not held or node.status.trial:
            continue
        elif not entry.current or node.frozen:
            yield node, spec_edits.withdraw(node, fleet)
        elif stopped or (step.role == "NoRestart" and node_states.is_awaiting_turn(entry.error)):
            yield node, spec_edits.withdraw(node, fleet, recheck_at=fleet.now)
        elif step.drain_deadline:
            continue
        elif node.spec.assignment and has_turn(node.spec, node.open_steps):
            yield node, spec_edits.park(node, node.spec.assignment, fleet)
        elif entry.state is NodeRolloutState.HELD:
            assigned_holds += 1
            if assigned_holds > MAX_ASSIGNED_HOLDS:
                yield node, spec_edits.withdraw(node, fleet, recheck_at=fleet.now + interval)


def _adopt_recreated_objects(this: Pass) -> Edits:
    for node in this.fleet.nodes.values():
        unrecorded = node.spec.assignment is None and node.promoted_revisions
        at_rest = unrecorded and node.phase is AssignmentPhase.PROMOTED
        if at_rest and not spec_edits.find_missing_revisions(node, this.fleet):
            yield node, spec_edits.adopt(node, this.fleet)


def _relay_freezes(this: Pass) -> Edits:
    for node in this.fleet.nodes.values():
        if node.config and node.spec.frozen != this.fleet.should_freeze(node):
            yield node, spec_edits.relay_freeze(node, this.fleet)


def _advance_drains(this: Pass) -> Edits:
    for node in this.fleet.nodes.values():
        if node.open_steps and node.name not in this.specs:
            match drains.advance(node, this.fleet):
                case drains.DrainOrder() as order:
                    this.drain_orders[node.name] = order
                case NodeConfigSpec() as spec:
                    yield node, spec


RULES: tuple[Callable[[Pass], Edits], ...] = (
    # Clear the spec of an uninstalled agent, or one from before a restore of etcd. This is first
    # because every other rule would build on that record.
    _drop_stale_records,
    # Give a new node its completed revisions, one at a time if it cannot take them together. It has
    # no pods to lose, so it waits for no turn.
    _configure_new_nodes,
    # Take back a step that is no longer wanted, or give one under way the latest soak and rollout
    # id. The node has its slot already, and a bad value must not wait for another.
    _revise_open_steps,
    # Leave a deleted profile's removal for its last few unreachable nodes to find, so that the
    # deletion can finish. They restart nothing now, so they need no turn either.
    _assign_parting_steps,
    # Start the canaries and the batches, and offer a change that restarts nothing. This follows
    # the rules that need no turn, because the restarts that they cause use up slots.
    _give_turns,
    # Park or withdraw what a held or unreachable node could start at a time that nobody chose.
    # This follows the turns, so that a node that has just been given one keeps it.
    _take_back_turns,
    # Record what a node runs if its object was recreated, or it could never be made to leave a
    # profile. Any assignment from a rule above records that too.
    _adopt_recreated_objects,
    # Copy a freeze or a thaw into the spec. Any spec from a rule above carries it already.
    _relay_freezes,
    # Move a drain to its next stage, or order its pods checked or evicted. This is last, so that
    # no pod is evicted for a step that a rule above is replacing or freezing.
    _advance_drains,
)
