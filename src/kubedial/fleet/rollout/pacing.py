"""Decides which nodes may restart their kubelets now.

Permission to restart is a turn. A node gets one if all of these have room:

- the batch, which is the canaries at first, and then grows by one with each node that passes;
- the profile's budget (`maxUnavailable`), in which each busy or stuck node uses a slot;
- the cap, which limits the busy nodes of all profiles together;
- the control plane, whose nodes go last and one at a time.
"""

import functools
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from datetime import datetime, timedelta

from kubedial.api.nodeconfig import StepRole
from kubedial.api.reasons import needs_a_person
from kubedial.fleet.model.nodes import AssignmentPhase, Fleet, FleetNode, duration
from kubedial.fleet.model.selection import resolve_limit
from kubedial.fleet.model.untried import UntriedValues
from kubedial.fleet.rollout import node_states
from kubedial.fleet.rollout.assignability import check_assignable
from kubedial.fleet.rollout.node_states import NodeInRollout, NodeRolloutState, RolloutState
from kubedial.fleet.rollout.obstacles import find_obstacle
from kubedial.fleet.rollout.ordering import choose_canaries, order_nodes, shortlist_canaries

DEFAULT_CAP = "10%"

_CAP_SLOT_GRACE = timedelta(minutes=15)


def compute_cap(fleet: Fleet, rollouts: Iterable[RolloutState]) -> int:
    """Return how many nodes may be busy in all. The default never slows a lone rollout."""
    if fleet.cap:
        return resolve_limit(fleet.cap, len(fleet.nodes))
    moving = (each for each in rollouts if not each.target.blocked_by and each.pending_count)
    return max([resolve_limit(DEFAULT_CAP, len(fleet.nodes)), *(each.budget for each in moving)])


def compute_batch_size(rollout: RolloutState, passed: int) -> int:
    """Return how many nodes may try the change at once after the canaries. It doubles each soak."""
    return rollout.target.policy.canary + passed


def count_usable_slots(rollout: RolloutState) -> int:
    """Return the budget less the nodes that are down. One slot stays, so they cannot stop it."""
    return max(1, rollout.budget - rollout.count(NodeRolloutState.DOWN))


def find_cap_slot_expiry(node: FleetNode) -> datetime | None:
    """Return when a busy node stops counting against the cap, whatever its status says.

    It keeps its slot in its own profiles' budgets, but cannot stop other rollouts for ever.
    """
    spec = node.spec
    if spec.assignment is None or spec.answer_by is None:
        return None
    drains = (step.drain_deadline for step in node.open_steps if step.drain_deadline)
    return max([spec.answer_by, *drains]) + duration(spec.assignment.soak) + _CAP_SLOT_GRACE


def can_skip_probe(rollout: RolloutState, entry: NodeInRollout) -> bool:
    """Return True if the node had no room for a canary's probe pod, and now needs none."""
    too_full = entry.error is not None and entry.error.reason == "NoRoomForProbe"
    return too_full and rollout.canaries_passed


class Pacer:
    """Hands out the turns of one pass, one rollout after another."""

    def __init__(
        self, fleet: Fleet, rollouts: Sequence[RolloutState], starting: Iterable[str]
    ) -> None:
        """`starting` names the nodes that this pass has already told to restart."""
        self._fleet = fleet
        nodes = fleet.nodes.values()
        busy = [node for node in nodes if node.busy and not fleet.is_overdue(node)]
        expired = sum(end is None or end <= fleet.now for end in map(find_cap_slot_expiry, busy))
        self._cap = compute_cap(fleet, rollouts) + expired
        self._busy = {*starting, *(node.name for node in busy)}
        self._control_plane = [node for node in nodes if node.control_plane]
        self.pods_to_count: set[str] = set()
        """The nodes whose pods have to be counted before a canary can be chosen."""

    def give_turns(
        self, rollout: RolloutState, taken: Container[str]
    ) -> Iterator[tuple[NodeInRollout, StepRole]]:
        """Yield the nodes that may start now, each with its role. Those in `taken` may not."""
        target = rollout.target
        if rollout.finished or find_obstacle(rollout):
            return
        stuck = [*rollout.in_state(*node_states.WITHOUT_VERDICT), *rollout.down_after_promotion]
        if target.backward:  # A kubelet that stays down must not keep the others on the bad value.
            stuck = [entry for entry in stuck if not entry.node.crashed]
        started = [*(entry for entry in rollout.changing if entry.current), *stuck]
        size = compute_batch_size(rollout, len(rollout.passed))
        batch_room = (size if rollout.canaries_passed else rollout.canaries_wanted) - len(started)
        if batch_room <= 0 and target.has_new_revision:
            return
        occupied = self._busy.intersection(node.name for node in target.nodes)
        occupied |= {entry.node.name for entry in stuck}
        slots = min(count_usable_slots(rollout) - len(occupied), self._cap - len(self._busy))
        candidates = _find_superseded(rollout) + (self._find_queued(rollout) if slots > 0 else [])
        candidates = [entry for entry in candidates if entry.node.name not in taken]
        for entry in self._order(rollout, candidates, started, only_returning=batch_room <= 0):
            # A node that is busy has a slot already, and one that goes back is in no batch.
            needs_slot = entry.node.name not in self._busy
            in_batch = not target.is_returning(entry.node)
            if (needs_slot and slots <= 0) or (in_batch and batch_room <= 0):
                continue
            if self._control_plane_allows(entry.node) and self._may_try(rollout, entry.node):
                yield entry, self._start(rollout, entry.node)
                slots, batch_room = slots - needs_slot, batch_room - in_batch
                if (needs_slot and slots <= 0) or (in_batch and batch_room <= 0):
                    return

    def offer_without_restart(
        self, rollout: RolloutState, taken: Container[str]
    ) -> Iterator[NodeInRollout]:
        """Yield the nodes to offer the change to, on condition that it restarts nothing there.

        They are the nodes like one where it restarted nothing. While a rollout gets no turn at all,
        one node of each sort is asked, to find that out.
        """
        target = rollout.target
        if target.restart or not rollout.waiting or find_obstacle(rollout):
            return
        unchanged = {_describe_change(target.name, entry) for entry in rollout.unchanged}
        starved = not any(entry.current or entry.node.name in taken for entry in rollout.entries)
        if not (unchanged or (starved and not self.pods_to_count)):
            return
        asked: set[object] = set()
        for entry in rollout.waiting:
            if entry.current or entry.open or entry.node.name in taken:
                continue
            change = _describe_change(target.name, entry)
            is_sample = starved and change not in asked and len(asked) < node_states.MAX_KINDS
            if (is_sample or change in unchanged) and self._is_free(entry.node):
                asked.add(change)
                yield entry

    def _find_queued(self, rollout: RolloutState) -> list[NodeInRollout]:
        """Return the nodes that could take a free slot."""
        queued = [*rollout.waiting, *self._find_retries(rollout)]
        # Where a profile has both, the control plane waits for the last of the workers.
        if any(not entry.node.control_plane for entry in rollout.in_state(*node_states.PENDING)):
            queued = [entry for entry in queued if entry.open or not entry.node.control_plane]
        return [entry for entry in queued if self._is_free(entry.node)]

    def _find_retries(self, rollout: RolloutState) -> Iterator[NodeInRollout]:
        """Yield the held nodes that are due another offer, and the down ones that this may fix."""
        target, fleet, retries = rollout.target, self._fleet, []
        for entry in rollout.in_state(*node_states.HELD_OR_FROZEN):
            fits = can_skip_probe(rollout, entry) and not target.find_first_use(entry.node, fleet)
            if entry.node.up and (fits or _is_recheck_due(entry, fleet.now)):
                retries.append(entry)
        for entry in rollout.in_state(NodeRolloutState.DOWN):
            node = entry.node
            reachable = node.crashed or (
                target.is_returning(node) and not node.kube_node.unreachable
            )
            # A crash that the profile may have caused is urgent. Any other could only stall it.
            urgent = entry.open or (target.backward and node.crashed)
            if reachable and (urgent or not rollout.pending_count):
                retries.append(entry)
        unfrozen = (entry for entry in retries if not entry.node.frozen)
        return (entry for entry in unfrozen if not check_assignable(target, entry.node, fleet))

    def _order(
        self,
        rollout: RolloutState,
        candidates: list[NodeInRollout],
        started: Sequence[NodeInRollout],
        only_returning: bool,
    ) -> Iterator[NodeInRollout]:
        """Yield the nodes that go back, crashed ones first, and then the canaries or the batch."""
        back = {e.node.name: e for e in candidates if rollout.target.is_returning(e.node)}
        yield from sorted(order_nodes(rollout, back.values()), key=lambda e: not e.node.crashed)
        if only_returning:
            return
        others = [entry for entry in candidates if entry.node.name not in back]
        if rollout.canaries_passed:
            yield from order_nodes(rollout, others)
            return
        others = [entry for entry in others if self._may_try(rollout, entry.node)]
        counts, names = self._fleet.pod_counts, shortlist_canaries(rollout, others)
        if counts is not None and (uncounted := set(names) - counts.keys()):
            self.pods_to_count |= uncounted
            return
        known = {name: counts[name] for name in names} if counts else {}
        yield from choose_canaries(rollout, others, known, started)

    def _start(self, rollout: RolloutState, node: FleetNode) -> StepRole:
        """Count the node as busy, and return the role of its step."""
        self._busy.add(node.name)
        if untried := self._find_first_use(rollout, node):
            self._first_users[untried.rollout_id].add(node.name)
            return "Canary"
        return "Batch" if rollout.canaries_passed or rollout.target.is_returning(node) else "Canary"

    def _may_try(self, rollout: RolloutState, node: FleetNode) -> bool:
        """Return False if the step has untried values that enough canaries are already running."""
        if (untried := self._find_first_use(rollout, node)) is None:
            return True
        others = self._first_users[untried.rollout_id] - {node.name}
        return len(others) < untried.profile.spec.rollout.canary

    def _find_first_use(self, rollout: RolloutState, node: FleetNode) -> UntriedValues | None:
        """Return the step's untried values, unless the rollout's own canaries are testing them."""
        untried = rollout.target.find_first_use(node, self._fleet)
        own = untried is not None and untried.profile is rollout.target.profile
        return None if own and not rollout.canaries_passed else untried

    @functools.cached_property
    def _first_users(self) -> defaultdict[str, set[str]]:
        """By rollout id, the nodes that are trying its untried values, or have undone them."""
        users = defaultdict(set)
        for node in self._fleet.nodes.values():
            trying = (step.first_use for step in node.open_steps if node.busy)
            for rollout_id in (*trying, *node.failed_first_uses):
                users[rollout_id].add(node.name)
        return users

    def _is_free(self, node: FleetNode) -> bool:
        answering = node.phase not in (AssignmentPhase.ABSENT, AssignmentPhase.UNANSWERED)
        taken = node.busy or node.name in self._busy or node.name in self._fleet.unwritable
        about_to_join = node.joining and not needs_a_person(node.status.error)
        return answering and not (taken or about_to_join)

    def _control_plane_allows(self, node: FleetNode) -> bool:
        if not node.control_plane or node.name in self._busy or node.crashed:
            return True
        others = [each for each in self._control_plane if each is not node]
        none_changes = not any(each.busy or each.name in self._busy for each in others)
        if node.up:
            return none_changes and not node.busy and all(each.up for each in others)
        # A k3s server that is only NotReady may still be keeping the datastore's quorum.
        return none_changes or not node.launcher.restarts_control_plane


def _find_superseded(rollout: RolloutState) -> list[NodeInRollout]:
    """Return the nodes that are trying an outdated step. This rollout can take over their slots."""
    superseded = []
    for entry in rollout.changing:
        node = entry.node
        # A node that is already rolling back to what is wanted is left to reach its verdict.
        undoing = node.rolling_back and node.promoted(rollout.target.name) == entry.wanted
        if entry.open and not (entry.current or node.frozen or node.joining or undoing):
            superseded.append(entry)
    return superseded


def _is_recheck_due(entry: NodeInRollout, now: datetime) -> bool:
    if not (entry.current and entry.step and entry.step.recheck_at):
        return False
    # A hold that made way for another profile is offered again as soon as that one is promoted.
    node = entry.node
    made_way = node.phase is AssignmentPhase.PROMOTED and not node.spec.steps[-1].outcome
    return made_way or entry.step.recheck_at <= now


def _describe_change(profile: str, entry: NodeInRollout) -> object:
    """Return a key that is equal for nodes where the change alters the same values."""
    node = entry.node
    before = entry.step.previous if entry.step and entry.current else node.promoted(profile)
    others = frozenset(each for each in node.promoted_revisions.items() if each[0] != profile)
    return node.kind, before, entry.wanted, others
