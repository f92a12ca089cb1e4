"""Predicts the batches of a rollout for `kubedial plan`: which nodes go together, and when."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from kubedial.api.core import Pod
from kubedial.api.meta import Model
from kubedial.fleet.model.nodes import Fleet, duration
from kubedial.fleet.rollout import ordering
from kubedial.fleet.rollout.node_states import NodeInRollout, NodeRolloutState, RolloutState
from kubedial.fleet.rollout.pacing import compute_batch_size, compute_cap, count_usable_slots
from kubedial.fleet.rollout.spec_edits import choose_soak
from kubedial.fleet.views.node_forecast import Forecast, Outcome

_NOT_REPLICATED = ("DaemonSet", "Job", "Node")

SKIPPED = (NodeRolloutState.DOWN, NodeRolloutState.NO_AGENT, NodeRolloutState.FROZEN)
"""A rollout goes on without the nodes in these states."""


class Batch(Model, frozen=True, kw_only=True):
    role: str
    """Canary, Batch or ControlPlane."""
    nodes: tuple[str, ...]
    whole_workloads: tuple[str, ...]
    """The workloads that have all their replicas on these nodes, largest first."""


def predict_batches(
    rollout: RolloutState,
    fleet: Fleet,
    forecasts: Mapping[str, Forecast],
    replicas: Mapping[str, list[str]],
    pods: Mapping[str, Sequence[Pod]],
) -> tuple[Batch, ...]:
    """Return the batches if every trial passes. A real rollout refills a slot once it is free."""
    restarting = (Outcome.RESTART, Outcome.DRAIN, Outcome.UNKNOWN)
    entries = [
        entry
        for entry in rollout.entries
        if entry.state not in SKIPPED
        and (forecast := forecasts.get(entry.node.name))
        and forecast.outcome in restarting
    ]
    workers = [entry for entry in entries if not entry.node.control_plane]
    steps = list(_predict_worker_batches(rollout, fleet, workers, pods))
    control_plane = ordering.order_nodes(rollout, (e for e in entries if e.node.control_plane))
    steps += [("ControlPlane", [entry]) for entry in control_plane]
    step_of = {entry.node.name: n for n, (_, batch) in enumerate(steps) for entry in batch}
    whole = defaultdict(list)
    for name, nodes in sorted(replicas.items(), key=lambda item: -len(item[1])):
        if len(found := {step_of.get(node) for node in nodes}) == 1:
            whole[found.pop()].append(name)
    return tuple(
        Batch(role=role, nodes=tuple(e.node.name for e in batch), whole_workloads=tuple(whole[n]))
        for n, (role, batch) in enumerate(steps)
    )


def _predict_worker_batches(
    rollout: RolloutState,
    fleet: Fleet,
    entries: list[NodeInRollout],
    pods: Mapping[str, Sequence[Pod]],
) -> Iterator[tuple[str, list[NodeInRollout]]]:
    target, limit = rollout.target, min(count_usable_slots(rollout), compute_cap(fleet, [rollout]))
    back = ordering.order_nodes(rollout, (e for e in entries if target.is_returning(e.node)))
    while batch := list(itertools.islice(back, limit)):
        yield "Batch", batch
    entries = [entry for entry in entries if not target.is_returning(entry.node)]
    shortlist = ordering.shortlist_canaries(rollout, entries)
    counts = {name: ordering.count_pods(pods.get(name, ())) for name in shortlist}
    canaries = ordering.choose_canaries(rollout, entries, counts)[: max(rollout.canaries_wanted, 0)]
    for start in range(0, len(canaries), limit):
        yield "Canary", canaries[start : start + limit]
    first, passed = {entry.node.name for entry in canaries}, len(rollout.passed) + len(canaries)
    rest = ordering.order_nodes(rollout, (e for e in entries if e.node.name not in first))
    while batch := list(itertools.islice(rest, min(limit, compute_batch_size(rollout, passed)))):
        yield "Batch", batch
        passed += len(batch)


def find_longest_soak(rollout: RolloutState, fleet: Fleet) -> str:
    """Return the longest soak that any node still needs."""
    target = rollout.target
    nodes = (entry.node for entry in rollout.entries if not entry.updated)
    soaks = {choose_soak(node, target, target.find_first_use(node, fleet)) for node in nodes}
    return max(soaks, key=duration, default=target.policy.soak)


def locate_replicas(pods: Mapping[str, Sequence[Pod]]) -> dict[str, list[str]]:
    """Return the node of each replica, by workload."""
    nodes = defaultdict(list)
    for pod in itertools.chain(*pods.values()):
        for owner in pod.metadata.owner_references:
            if owner.controller and owner.kind not in _NOT_REPLICATED and pod.spec.node_name:
                kind, name = owner.kind, owner.name
                if kind == "ReplicaSet" and "pod-template-hash" in pod.metadata.labels:
                    kind, name = "Deployment", name.rpartition("-")[0]
                nodes[f"{kind} {pod.metadata.namespace}/{name}"].append(pod.spec.node_name)
    return nodes
