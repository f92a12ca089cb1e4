"""Decides in which order nodes get a change, and which of them are its canaries."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from kubedial.api.core import Pod
from kubedial.api.probe import PROBE_NAMESPACE
from kubedial.fleet.rollout import node_states
from kubedial.fleet.rollout.node_states import NodeInRollout, NodeRolloutState, RolloutState

# Counting a node's pods takes a request, so the busiest is sought among a few of each kind.
_SHORTLIST_PER_KIND = 16
_LONGEST_SHORTLIST = _SHORTLIST_PER_KIND * node_states.MAX_KINDS


class Rank(NamedTuple):
    """A node's priority. The fields are compared from the top, and False goes first."""

    needs_slot: bool
    """A busy node has a slot already, which a newer revision takes over."""
    is_retry: bool
    """The node is held or down, and is only offered the change again."""
    is_control_plane: bool
    is_unaffected: bool
    """It has not met an unfinished revision. A node that has is the best test of the next one, and
    is most in need of a fix."""
    was_not_canary: bool
    has_no_open_step: bool
    is_leaving: bool
    """It is to give the profile up."""


def _rank(rollout: RolloutState, entry: NodeInRollout) -> Rank:
    target, node, step = rollout.target, entry.node, entry.step
    promoted = node.promoted_revisions.get(target.name)
    affected = entry.open or (promoted is not None and not target.has_completed(promoted))
    return Rank(
        needs_slot=not node.busy,
        is_retry=entry.state is not NodeRolloutState.WAITING and not entry.open,
        is_control_plane=node.control_plane,
        is_unaffected=not affected,
        was_not_canary=not (affected and step is not None and step.role == "Canary"),
        has_no_open_step=not entry.open,
        is_leaving=not entry.wanted,
    )


def order_nodes(
    rollout: RolloutState,
    candidates: Iterable[NodeInRollout],
    pod_counts: Mapping[str, int] | None = None,
) -> Iterator[NodeInRollout]:
    """Yield the nodes by rank, then those with most pods, then spread over zones, then by name."""
    tiers: dict[tuple[Rank, int], dict[str, list[NodeInRollout]]] = defaultdict(dict)
    for entry in candidates:
        pods = pod_counts.get(entry.node.name, 0) if pod_counts else 0
        tiers[_rank(rollout, entry), -pods].setdefault(entry.node.zone, []).append(entry)
    if not tiers:
        return
    # The next node comes from the zone with the fewest changes under way, and then fewest done.
    changing = Counter(entry.node.zone for entry in rollout.changing)
    done = Counter(entry.node.zone for entry in rollout.updated)
    for _, zones in sorted(tiers.items()):
        for entries in zones.values():
            entries.sort(key=lambda entry: entry.node.name, reverse=True)
        queue = sorted((changing[zone], done[zone], zone) for zone in zones)
        while queue:
            *_, zone = heapq.heappop(queue)
            yield zones[zone].pop()
            changing[zone] += 1
            if zones[zone]:
                heapq.heappush(queue, (changing[zone], done[zone], zone))


def count_pods(pods: Iterable[Pod]) -> int:
    """Return how many of these pods count towards how busy their node is."""
    return sum(not pod.ended and pod.metadata.namespace != PROBE_NAMESPACE for pod in pods)


def shortlist_canaries(rollout: RolloutState, candidates: Sequence[NodeInRollout]) -> list[str]:
    """Return the nodes whose pods are counted to choose the canaries, if there is a choice."""
    by_kind: dict[object, list[str]] = defaultdict(list)
    for entry in order_nodes(rollout, candidates) if len(candidates) > 1 else ():
        by_kind[entry.node.kind].append(entry.node.name)
    commonest = sorted(by_kind.values(), key=len, reverse=True)
    return [name for each in commonest for name in each[:_SHORTLIST_PER_KIND]][:_LONGEST_SHORTLIST]


def choose_canaries(
    rollout: RolloutState,
    candidates: Sequence[NodeInRollout],
    pod_counts: Mapping[str, int],
    started: Sequence[NodeInRollout] = (),
) -> list[NodeInRollout]:
    """Return the busiest node of each untested kind, and then more if the profile asks for more."""
    covered = {entry.node.kind for entry in (*rollout.passed, *started)}
    firsts, others = [], []
    for entry in order_nodes(rollout, candidates, pod_counts):
        if entry.node.kind in covered:
            others.append(entry)
        else:
            firsts.append(entry)
            covered.add(entry.node.kind)
    # If the budget is too small for every kind, the commonest kinds that have pods go first.
    size = Counter(entry.node.kind for entry in candidates)
    firsts.sort(
        key=lambda e: (_rank(rollout, e), not pod_counts.get(e.node.name), -size[e.node.kind])
    )
    spare = rollout.target.policy.canary - len(rollout.passed) - len(started) - len(firsts)
    return [*firsts, *others[: max(spare, 0)]]
