"""A node's agent in miniature, and a cluster in memory on a virtual clock."""

import random
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
from msgspec.structs import replace

from kubedial.api.core import Node
from kubedial.api.meta import Condition, ManagedFields, ObjectMeta, find_condition
from kubedial.api.nodeconfig import (
    FLAGS_FEATURE,
    STARTUP_TAINT,
    Assignment,
    AssignmentRef,
    NodeConfigStatus,
    NodeError,
    NodeKubeletConfig,
    Revision,
    TrialStatus,
)
from kubedial.api.profile import FINALIZER, KubeletProfile, ProfileStatus
from kubedial.api.queries import Answer, Query
from kubedial.engine.change.launcher_info import LauncherInfo
from kubedial.fleet.model.evictions import DrainCheck, Hazard
from kubedial.fleet.model.nodes import Fleet, build_fleet_node, duration
from kubedial.fleet.model.revisions import find_current_revision
from kubedial.fleet.rollout.drains import DrainOrder
from kubedial.fleet.rollout.planner import Plan, plan
from tests.fleet.monitoring import Monitoring

BAD = 666
"""As maxPods, it fails its trial on every simulated node."""

START = datetime(2026, 3, 2, 12, tzinfo=UTC)  # A Monday.


def values_in(revisions: Iterable[Revision]) -> dict[str, Any]:
    return {k: v for each in revisions for k, v in msgspec.json.decode(each.content).items()}


@dataclass
class Agent:
    """Keeps the real agent's side of the contract. The first fields are the node's quirks."""

    alive: bool = True
    crashed: bool = False
    paused: bool = False
    hold: NodeError | None = None
    verdict: str = ""
    """How every trial on it ends, if not by promotion."""
    indifferent: bool = False
    """No assignment alters any of its values."""
    pending_edits: bool = False
    full: bool = False
    local_config: str = ""
    launcher: LauncherInfo | None = None
    features: tuple[str, ...] = (FLAGS_FEATURE,)
    shortest_trial: float = 2

    active: tuple[Revision, ...] = ()
    good: tuple[Revision, ...] = ()
    trial: TrialStatus | None = None
    unchanged: bool = False
    restart_token: str = ""
    failures: dict[object, str] = field(default_factory=dict)
    tried: list[tuple[Revision, ...]] = field(default_factory=list)
    """Everything that the kubelet was restarted with."""

    @property
    def values(self) -> dict[str, Any]:
        return values_in(self.active)

    def answer(self, config: NodeKubeletConfig, now: datetime) -> NodeConfigStatus:
        assignment = config.spec.assignment
        state, error = self._advance(assignment, config.spec.frozen or self.paused, now)
        healthy = "False" if self.crashed else "True"
        return NodeConfigStatus(
            observed_generation=config.metadata.generation,
            state=state,
            assigned=AssignmentRef.of(assignment.revisions if assignment else self.active),
            active=AssignmentRef.of(self.active),
            last_known_good=AssignmentRef.of(self.good),
            error=error,
            trial=self.trial,
            unchanged=self.unchanged,
            local_config=self.local_config,
            launcher=self.launcher,
            features=self.features,
            conditions=(
                Condition(type="KubeletHealthy", status=healthy, reason="Simulated"),
                Condition(type="Frozen", status="Unknown", reason="AgentPaused" * self.paused),
            ),
        )

    def _advance(
        self, assignment: Assignment | None, frozen: bool, now: datetime
    ) -> tuple[str, NodeError | None]:
        attempt = assignment and (assignment.revisions, assignment.retry, assignment.restart)
        pending = assignment is not None and (
            assignment.revisions != self.active
            or assignment.restart not in ("", self.restart_token)
        )
        due = self.trial and not frozen and self.trial.ends_at <= now
        if due and (verdict := self._end_trial()):
            self.failures[None if pending else attempt] = verdict
        if attempt and attempt in self.failures:
            return self.failures[attempt], NodeError(reason="KubeletCrashed", message="it crashed")
        if frozen and (pending or self.trial):
            return "Frozen", NodeError(reason="Frozen", message="frozen")
        if pending and (hold := self._begin(assignment, now)):
            return "Held", hold
        return "Trial" if self.trial else "Promoted", None

    def _begin(self, assignment: Assignment, now: datetime) -> NodeError | None:
        restart = assignment.restart not in ("", self.restart_token)
        if self.pending_edits and not restart:
            return NodeError(reason="PendingEdits", message="others have edited the configuration")
        back = assignment.revisions == self.good
        if self.hold and not back and not (self.hold.needs_drain and assignment.drained):
            return self.hold
        same = self.indifferent or values_in(assignment.revisions) == self.values
        if self.full and assignment.probe and not same:
            return NodeError(reason="NoRoomForProbe", message="it is full")
        if assignment.parked and not same:
            return NodeError(reason="AwaitingTurn", message="it waits")
        self.active, self.restart_token = assignment.revisions, assignment.restart
        self.unchanged = same and not (self.pending_edits or self.trial)
        if self.unchanged:
            self.good = self.active
            return None
        soak = timedelta() if back and not restart else duration(assignment.soak)
        ends_at = now + max(soak, timedelta(seconds=self.shortest_trial))
        self.trial, self.pending_edits = TrialStatus(started_at=now, ends_at=ends_at), False
        self.tried.append(self.active)
        return None

    def _end_trial(self) -> str:
        self.trial = None
        bad = self.values.get("maxPods") == BAD
        verdict = "" if self.active == self.good else "RolledBack" if bad else self.verdict
        if verdict:
            self.active = self.good
        else:
            self.good, self.crashed = self.active, False
        return verdict


def stamped(item: Any, now: datetime) -> Any:
    """As the API server notes a write of the status."""
    written = (ManagedFields(subresource="status", time=now),)
    return replace(item, metadata=replace(item.metadata, managed_fields=written))


def merged(target: Any, patch: Any) -> Any:
    """A JSON merge patch."""
    if not isinstance(patch, dict):
        return patch
    result = {**(target or {})}
    for key, value in patch.items():
        result[key] = merged(result.get(key), value)
    return {key: value for key, value in result.items() if value is not None}


class World:
    """The objects that the API server would hold, and an agent for each node."""

    def __init__(self, nodes: int = 0, **labels: str) -> None:
        self.now = START
        self.nodes: dict[str, Node] = {}
        self.configs: dict[str, NodeKubeletConfig] = {}
        self.agents: dict[str, Agent] = {}
        self.profiles: dict[str, KubeletProfile] = {}
        self.history: dict[tuple[str, str], Revision] = {}
        self.pods: dict[str, tuple[str, ...]] = {}
        """By node: pods that a disruption budget protects."""
        self.hazards: dict[str, tuple[Hazard, ...]] = {}
        """By node: what a check before its drain finds."""
        self.busy: dict[str, int] = {}
        """By node: how many pods it runs."""
        self._counts: dict[str, int] = {}
        self.settings: dict[str, Any] = {}
        self.peak = 0
        """The most nodes that were ever on trial at once."""
        self.order: list[str] = []
        """The nodes, in the order in which they began trials."""
        self._draining: dict[str, DrainOrder] = {}
        self.monitoring = Monitoring()
        self.answers: dict[Query, Answer] = {}
        """What the controller remembers of them. A restart of it empties this."""
        self._next_queries: list[datetime] = []
        self.status_writes = 0
        for number in range(1, nodes + 1):
            self.add_node(f"n{number}", labels, age=timedelta(days=30))

    def add_node(
        self,
        name: str,
        labels: dict[str, str] | None = None,
        age: timedelta = timedelta(),
        **quirks,
    ) -> Agent:
        metadata = ObjectMeta(name=name, labels=labels or {}, creation_timestamp=self.now - age)
        self.nodes[name] = Node(metadata=metadata)
        self.patch_node(name, {"status": {"nodeInfo": {"kubeletVersion": "v1.34.3"}}})
        self.set_ready(name, True)
        self.configs[name] = NodeKubeletConfig(metadata=ObjectMeta(name=name, generation=1))
        self.agents[name] = self.new_agent(**quirks)
        self.answer(name)
        return self.agents[name]

    def new_agent(self, **quirks: Any) -> Agent:
        return Agent(**quirks)

    def remove_node(self, name: str) -> None:
        del self.nodes[name], self.configs[name], self.agents[name]

    def patch_node(self, name: str, patch: dict[str, Any]) -> None:
        plain = merged(msgspec.to_builtins(self.nodes[name]), msgspec.to_builtins(patch))
        self.nodes[name] = msgspec.convert(plain, Node)

    def set_release(self, name: str, release: str) -> None:
        self.patch_node(name, {"status": {"nodeInfo": {"kubeletVersion": f"v{release}.1"}}})

    def taint(self, name: str) -> None:
        self.patch_node(
            name, {"spec": {"taints": [{"key": STARTUP_TAINT, "effect": "NoSchedule"}]}}
        )

    def set_ready(self, name: str, ready: bool | str) -> None:
        self.patch_node(name, {"status": {"conditions": [{"type": "Ready", "status": str(ready)}]}})

    def set_power(self, name: str, on: bool) -> None:
        self.set_ready(name, on or "Unknown")
        self.nodes[name] = stamped(self.nodes[name], self.now)
        self.agents[name].alive = on

    def apply(self, name: str = "p", pods: int | None = None, **spec: Any) -> str:
        """Returns the revision. `pods` is short for a config with that maxPods."""
        base = {} if "nodeNames" in spec else {"nodeSelector": {}}
        spec = base | ({"config": {"maxPods": pods}} if pods else {}) | spec
        new = msgspec.convert({"metadata": {"name": name}, "spec": spec}, KubeletProfile)
        old = self.profiles.get(name, new)
        metadata = replace(old.metadata, generation=old.metadata.generation + 1)
        self.profiles[name] = replace(old, metadata=metadata, spec=new.spec)
        return find_current_revision(new, self.fleet())[0].revision

    def annotate(self, annotation: str, value: str | None, name: str = "p") -> None:
        annotations = merged(self.profiles[name].metadata.annotations, {annotation: value})
        self._edit_metadata(name, annotations=annotations)

    def delete(self, name: str = "p") -> None:
        self._edit_metadata(name, deletion_timestamp=self.now)

    def _edit_metadata(self, name: str, **changes: Any) -> None:
        profile = self.profiles[name]
        metadata = replace(profile.metadata, **changes)
        self.profiles[name] = replace(profile, metadata=metadata)
        if metadata.deletion_timestamp and not metadata.finalizers:
            del self.profiles[name]

    def fleet(self) -> Fleet:
        return Fleet(
            now=self.now,
            nodes={
                name: build_fleet_node(self.nodes[name], self.configs[name]) for name in self.nodes
            },
            profiles=dict(self.profiles),
            history=dict(self.history),
            drain_checks={
                name: DrainCheck(self.pods.get(name, ()), self.hazards.get(name, ()), order.evict)
                for name, order in self._draining.items()
            },
            pod_counts=self._counts,
            answers=self.answers,
            **self.settings,
        )

    def carry_out(self, decided: Plan, lands: Callable[[], bool] = lambda: True) -> int:
        """Returns how many writes the plan had. `lands` says of each whether it arrives."""

        def landed(writes: Iterable[Any]) -> list[Any]:
            return [write for write in writes if lands()]

        for name, spec in landed(decided.specs.items()):
            config = self.configs[name]
            assert spec != config.spec, "a write that changes nothing would be made for ever"
            metadata = replace(config.metadata, generation=config.metadata.generation + 1)
            self.configs[name] = replace(config, metadata=metadata, spec=spec)
        for name, patch in landed(decided.node_patches.items()):
            self.patch_node(name, patch)
        for revision in landed(decided.revisions):
            self.history[revision.profile, revision.revision] = revision
        for name, status in landed(decided.statuses.items()):
            self.profiles[name] = replace(self.profiles[name], status=status)
            self.status_writes += 1
        for name, wanted in landed(decided.finalizers.items()):
            self._edit_metadata(name, finalizers=(FINALIZER,) * wanted)
        looked = self._draining != decided.drains or bool(decided.pods_to_count)
        self._counts |= {name: self.busy.get(name, 0) for name in decided.pods_to_count}
        self._draining = decided.drains
        parts = (decided.specs, decided.node_patches, decided.revisions, decided.finalizers)
        return sum(map(len, parts)) + len(decided.statuses) + looked + self._ask(decided)

    def _ask(self, decided: Plan) -> int:
        """Returns how many of the checks' queries were due."""
        self.answers = {q: a for q, a in self.answers.items() if q in decided.queries}
        due = [
            query
            for query, interval in decided.queries.items()
            if query not in self.answers or self.answers[query].asked_at + interval <= self.now
        ]
        self.answers |= {query: self.monitoring.ask(query, self.now) for query in due}
        self._next_queries = [a.asked_at + decided.queries[q] for q, a in self.answers.items()]
        return len(due)

    def answer(self, name: str) -> bool:
        """Returns whether the status changed."""
        agent, config = self.agents[name], self.configs[name]
        if not agent.alive:
            return False
        trials = len(agent.tried)
        if (status := agent.answer(config, self.now)) != config.status:
            self.configs[name] = replace(stamped(config, self.now), status=status)
        self.monitoring.observe(name, agent.values, self.now)
        self.order += [name] * (len(agent.tried) - trials)
        self.peak = max(self.peak, len(self.on_trial))
        return self.configs[name] != config

    def settle(self) -> "World":
        """Everything that happens without any time passing."""
        for _ in range(1000):
            written = self.carry_out(plan(self.fleet()))
            if not written + sum(map(self.answer, self.nodes)):
                return self
        raise AssertionError("the planner never comes to rest")

    def run(self, seconds: float = 10 * 86400) -> "World":
        """Let time pass, but wake the planner only when it has asked for it or an agent acts."""
        end = self.now + timedelta(seconds=seconds)
        for _ in range(400):
            self.settle()
            trials = [a.trial.ends_at for a in self.agents.values() if a.trial and a.alive]
            times = [
                time for time in (*trials, *self._next_queries, plan(self.fleet()).wake_at) if time
            ]
            self.now = min((time for time in times if self.now < time < end), default=end)
            if self.now == end:
                break
        return self.settle()

    def stumble(self, rng: random.Random) -> None:
        """A controller that is killed halfway through its plan, and agents that lag."""
        self.carry_out(plan(self.fleet()), lambda: rng.random() < 0.7)
        for name in self.nodes:
            if rng.random() < 0.7:
                self.answer(name)

    @property
    def on_trial(self) -> list[str]:
        return [name for name, agent in self.agents.items() if agent.trial]

    def running(self, pods: int | None) -> list[str]:
        return [name for name, agent in self.agents.items() if agent.values.get("maxPods") == pods]

    def status(self, name: str = "p") -> ProfileStatus:
        return self.profiles[name].status

    def ready(self, name: str = "p") -> Condition:
        return find_condition(self.status(name).conditions, "Ready")

    def conditions(self, name: str = "p") -> set[str]:
        return {each.type for each in self.status(name).conditions if each.status == "True"}
