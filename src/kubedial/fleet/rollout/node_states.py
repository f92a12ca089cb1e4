"""Classifies each node within one profile's rollout. `_classify_node` has the decision table."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

from kubedial.api.nodeconfig import NodeError, NodeState, Step
from kubedial.fleet.model import nodes
from kubedial.fleet.model.nodes import AssignmentPhase, Fleet, FleetNode
from kubedial.fleet.model.revisions import read_values
from kubedial.fleet.model.selection import resolve_limit
from kubedial.fleet.rollout import assignability
from kubedial.fleet.rollout.targets import Obstacle, RolloutTarget

MAX_KINDS = 8
"""At most this many kinds of node get a canary each, even if every node is different."""


class NodeRolloutState(StrEnum):
    """Where a node stands in a rollout. The most serious state comes first."""

    FAILED = "Failed"
    INCONCLUSIVE = "Inconclusive"
    """It undid the change without blaming it. It keeps its slot until the operator retries."""
    LOST = "Lost"
    """It fell silent while it had the change, and keeps its slot."""
    HELD = "Held"
    FROZEN = "Frozen"
    DOWN = "Down"
    NO_AGENT = "NoAgent"
    CHANGING = "Changing"
    WAITING = "Waiting"
    UPDATED = "Updated"


PENDING = (NodeRolloutState.WAITING, NodeRolloutState.CHANGING)
HELD_OR_FROZEN = (NodeRolloutState.HELD, NodeRolloutState.FROZEN)
UNREACHABLE = (NodeRolloutState.DOWN, NodeRolloutState.NO_AGENT)
WITHOUT_VERDICT = (NodeRolloutState.INCONCLUSIVE, NodeRolloutState.LOST)
FAILURES = (NodeRolloutState.FAILED, *WITHOUT_VERDICT)


class NodeInRollout(NamedTuple):
    """One node's entry in one rollout."""

    node: FleetNode
    state: NodeRolloutState
    wanted: str
    """The revision that the node should have, or "" for none."""
    step: Step | None
    """The profile's latest step on the node."""
    open: bool
    """The assignment carries that step, and the node has not promoted it."""
    current: bool
    """That step belongs to this rollout, and brings the wanted revision."""
    error: NodeError | None

    @property
    def updated(self) -> bool:
        return self.state is NodeRolloutState.UPDATED

    def has_role(self, *roles: str) -> bool:
        """Return True if this rollout has given the node a step with one of these roles."""
        return self.current and self.step is not None and self.step.role in roles


class RolloutState(NamedTuple):
    """One rollout, with all its nodes classified."""

    target: RolloutTarget
    entries: Sequence[NodeInRollout]
    """The selected nodes, and those that still have to give the profile up."""
    by_state: Mapping[NodeRolloutState, Sequence[NodeInRollout]]
    passed: Sequence[NodeInRollout]
    """The nodes that restarted with this change, ran it for the whole soak, and are still up."""
    unchanged: Sequence[NodeInRollout]
    """The nodes that took the change without a restart."""
    down_after_promotion: Sequence[NodeInRollout]
    """The nodes that went down after they promoted a new revision. They keep their slots."""
    budget: int
    """The profile's maxUnavailable, as a number of nodes."""
    canaries_wanted: int = 0
    """How many more canaries have to pass."""
    held_by_checks: Obstacle | None = None
    """Why the checks on metrics let no further node start, and the rollout not complete."""

    def in_state(self, *states: NodeRolloutState) -> list[NodeInRollout]:
        return [entry for state in states for entry in self.by_state.get(state, ())]

    def count(self, *states: NodeRolloutState) -> int:
        return sum(len(self.by_state.get(state, ())) for state in states)

    @property
    def waiting(self) -> Sequence[NodeInRollout]:
        return self.by_state.get(NodeRolloutState.WAITING, ())

    @property
    def changing(self) -> Sequence[NodeInRollout]:
        return self.by_state.get(NodeRolloutState.CHANGING, ())

    @property
    def updated(self) -> Sequence[NodeInRollout]:
        return self.by_state.get(NodeRolloutState.UPDATED, ())

    @property
    def pending_count(self) -> int:
        return self.count(*PENDING)

    @property
    def finished(self) -> bool:
        return len(self.updated) == len(self.entries)

    @property
    def canaries_passed(self) -> bool:
        return self.canaries_wanted <= 0


def classify_nodes(target: RolloutTarget, fleet: Fleet) -> RolloutState:
    entries, passed, unchanged, down, removed = [], [], [], [], 0
    by_state = defaultdict(list)
    for node in target.nodes:
        entry = _classify_node(target, node, fleet)
        updated = entry.updated
        if updated and entry.step and entry.has_role("Canary", "Batch", "NoRestart"):
            outcome = entry.step.outcome or node.outcome
            if outcome == nodes.UNCHANGED:
                unchanged.append(entry)
            elif outcome == NodeState.PROMOTED and node.up:
                passed.append(entry)
            elif outcome == NodeState.PROMOTED and target.has_new_revision:
                down.append(entry)
        if updated and node.name not in target.selected:
            removed += entry.current  # It still counts, so that the budget does not shrink.
        else:
            entries.append(entry)
            by_state[entry.state].append(entry)
    budget = resolve_limit(target.policy.max_unavailable, len(entries) + removed)
    rollout = RolloutState(target, entries, by_state, passed, unchanged, down, budget)
    return rollout._replace(canaries_wanted=0 if target.backward else _count_canaries(rollout))


def _count_canaries(rollout: RolloutState) -> int:
    """Return how many more must pass: what the profile asks for, or one for each untested kind."""
    target, passed = rollout.target, rollout.passed
    asked = target.policy.canary - len(passed)
    room = min(rollout.budget, MAX_KINDS) - len(passed)
    if room <= asked or room <= 0 or not target.has_new_revision:
        return asked
    pending = [*rollout.in_state(*PENDING, *WITHOUT_VERDICT), *rollout.down_after_promotion]
    if any(entry.has_role("Batch") for entry in (*passed, *pending)):
        return asked  # The batches have begun, and a node of a new kind does not stop them.
    # The control plane goes last, so its nodes are canaries only where there are no others.
    has_workers = any(not node.control_plane for node in target.selected.values())
    untested = (entry.node for entry in pending if not entry.node.joining)
    kinds = {node.kind for node in untested if not (has_workers and node.control_plane)}
    return max(asked, min(room, len(kinds - {entry.node.kind for entry in passed})))


def _classify_node(target: RolloutTarget, node: FleetNode, fleet: Fleet) -> NodeInRollout:
    """Return the node's entry. The first row that fits decides, and each row is one branch below.

        The node                                                Its state
     1  has no agent                                            NoAgent or Down
     2  undid this rollout's untried values in another's step   as that step ended
     3  is running them in another profile's step               Changing, until it is overdue
     4  is busy with an open step of this profile               Changing, until it is overdue
     5  has answered this rollout's open step                   as its agent says
     6  has a closed step of this rollout that went badly       as that step ended
     7  has promoted the wanted revision                        Updated, once the kubelet runs it
     8  still needs a step                                      Waiting, if it can take one

    Rows 2, 5 and 6 give Failed, Inconclusive, Held or Frozen, or Waiting if a turn ends the hold.
    An overdue node is Lost if it may have started this rollout's change, or else NoAgent or Down.
    """
    wanted, step = target.wanted_revision(node, fleet), node.steps.get(target.name)
    is_open = step is not None and not step.outcome and node.phase is not AssignmentPhase.PROMOTED
    current = step is not None and _is_current(step, is_open, wanted, target, node, fleet)
    answered = node.phase is not AssignmentPhase.UNANSWERED
    undone, error = node.failed_first_uses.get(target.rollout_id), None
    if node.phase is AssignmentPhase.ABSENT:  # 1
        state = _classify_unreachable(node)
    elif undone and undone.profile != target.name:  # 2
        state, error = _classify_outcome(undone.outcome, undone.error, undone, target, node)
    elif node.busy and any(_runs_untried_values(each, target) for each in node.open_steps):  # 3
        state = _classify_busy(node, fleet, has_change=True)
    elif is_open and node.busy and not (current and node.phase in nodes.UNDONE_PHASES):  # 4
        state = _classify_busy(node, fleet, has_change=current)
        error = node.status.error if answered and state is not NodeRolloutState.LOST else None
    elif step and current and is_open and answered:  # 5
        error = step.error or node.status.error
        state, error = _classify_outcome(node.status.state, error, step, target, node)
    elif step and current and step.outcome not in nodes.GOOD_OUTCOMES:  # 6
        state, error = _classify_outcome(step.outcome, step.error, step, target, node)
    elif node.promoted(target.name) == wanted and _needs_no_step(step, is_open, target, node):  # 7
        state, error = _classify_promoted(wanted, target, node, fleet)
    else:  # 8
        state, error = _classify_unassigned(target, node, fleet)
    # A node that waits to be given its step again has to be assignable again.
    waits_again = current and state is NodeRolloutState.WAITING
    if waits_again and (hold := assignability.check_assignable(target, node, fleet)):
        state, error = NodeRolloutState.HELD, hold
    return NodeInRollout(node, state, wanted, step, is_open, current, error)


def _is_current(
    step: Step, is_open: bool, wanted: str, target: RolloutTarget, node: FleetNode, fleet: Fleet
) -> bool:
    ours = step.rollout == target.rollout_id or (is_open and node.joining)
    if not ours or step.revision != wanted:
        return False
    if step.first_use == step.rollout or step.first_use not in node.failed_first_uses:
        return True
    # The step was undone while it first ran another profile's value. That counts against this
    # rollout only if the step also brought a new value of its own.
    new, old = (fleet.history.get((step.profile, each)) for each in (step.revision, step.previous))
    before = read_values(old) if old else {}
    return new is not None and not read_values(new).items() <= before.items()


def _runs_untried_values(step: Step, target: RolloutTarget) -> bool:
    return step.first_use == target.rollout_id and step.profile != target.name


def _needs_no_step(
    step: Step | None, is_open: bool, target: RolloutTarget, node: FleetNode
) -> bool:
    """Return True unless a node with the wanted revision has a step to close or a restart due."""
    promoted = node.promoted(target.name)
    if is_open:
        # The node has undone the change itself. It keeps the assignment, and so shows the reason.
        undone = node.phase in nodes.UNDONE_PHASES and node.active.get(target.name, "") == promoted
        return target.backward and undone
    restart_served = step is not None and step.restart == target.restart
    return restart_served or not (target.restart and promoted)


def _classify_unreachable(node: FleetNode) -> NodeRolloutState:
    return NodeRolloutState.NO_AGENT if node.up else NodeRolloutState.DOWN


def _classify_busy(node: FleetNode, fleet: Fleet, *, has_change: bool) -> NodeRolloutState:
    if not fleet.is_overdue(node):
        return NodeRolloutState.CHANGING
    if node.up and node.phase is AssignmentPhase.UNANSWERED and node.status.trial is None:
        return NodeRolloutState.NO_AGENT
    return NodeRolloutState.LOST if has_change else _classify_unreachable(node)


def _classify_outcome(
    outcome: str, error: NodeError | None, step: Step, target: RolloutTarget, node: FleetNode
) -> tuple[NodeRolloutState, NodeError | None]:
    phase = nodes.to_phase(outcome)
    if phase is AssignmentPhase.FAILED:
        return NodeRolloutState.FAILED, error
    if phase is not AssignmentPhase.HELD:
        return NodeRolloutState.INCONCLUSIVE, error
    if outcome == NodeState.FROZEN or node.frozen:
        return NodeRolloutState.FROZEN, error
    needs_turn = node.up and (needs_drain(target, step, error) or is_awaiting_turn(error))
    return NodeRolloutState.WAITING if needs_turn else NodeRolloutState.HELD, error


def _classify_promoted(
    wanted: str, target: RolloutTarget, node: FleetNode, fleet: Fleet
) -> tuple[NodeRolloutState, NodeError | None]:
    if error := assignability.check_variant(target, node, fleet):
        return NodeRolloutState.HELD, error
    is_active = node.active.get(target.name, "") == wanted
    if is_active and target.name not in assignability.list_unfinished_upgrades(node):
        return NodeRolloutState.UPDATED, None
    if node.busy or node.phase is AssignmentPhase.UNANSWERED:
        return NodeRolloutState.CHANGING, None
    error = node.status.error
    return NodeRolloutState.WAITING if is_awaiting_turn(error) else NodeRolloutState.HELD, error


def _classify_unassigned(
    target: RolloutTarget, node: FleetNode, fleet: Fleet
) -> tuple[NodeRolloutState, NodeError | None]:
    if node.frozen:
        return NodeRolloutState.FROZEN, None
    # A kubelet that another profile has just restarted may report NotReady for a while.
    restarting = node.busy and not (node.crashed or node.kube_node.unreachable)
    if not (node.up or restarting) or fleet.is_overdue(node):
        return _classify_unreachable(node), None
    error = assignability.check_assignable(target, node, fleet)
    return NodeRolloutState.HELD if error else NodeRolloutState.WAITING, error


def is_awaiting_turn(error: NodeError | None) -> bool:
    return error is not None and error.reason == "AwaitingTurn"


def needs_drain(target: RolloutTarget, step: Step | None, error: NodeError | None) -> bool:
    """Return True if a drain would end the hold, the profile allows one, and none has failed."""
    allowed = target.policy.drain is not None and step is not None and not step.drain_failed
    return allowed and error is not None and error.needs_drain
