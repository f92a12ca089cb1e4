"""The agent's metrics. docs/metrics.md lists them."""

from collections.abc import Iterator

from prometheus_client import Counter, Gauge, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from kubedial.agent.reporting.events import is_transition
from kubedial.api import nodeconfig
from kubedial.api.meta import API_VERSION, find_condition
from kubedial.api.nodeconfig import LOCAL, UNDONE_STATES, AssignmentRef, NodeConfigStatus, NodeState
from kubedial.api.profile import PROFILES
from kubedial.telemetry.server import new_registry

# The first four are those of Dynamic Kubelet Configuration, so that its queries carry over.
_SOURCE_LABELS = (
    *("node_config_source", "node_config_uid", "node_config_resource_version"),
    *("node_config_kubelet_key", "profile", "revision"),
)


class Metrics(Collector):
    def __init__(self) -> None:
        self.registry = registry = new_registry()
        self._status = NodeConfigStatus()
        self._assigned_at: float | None = None
        self.restarts = Counter(
            "kubedial_node_kubelet_restarts",
            "Restarts of the kubelet by the agent.",
            registry=registry,
        )
        self.drop_ins = Gauge(
            "kubedial_node_drop_ins_in_use",
            "Whether the running kubelet has read any drop-in.",
            registry=registry,
        )
        self._rollbacks = Counter(
            "kubedial_node_rollbacks", "Trials that were undone.", ["verdict"], registry=registry
        )
        self._apply_duration = Histogram(
            "kubedial_node_apply_duration_seconds",
            "From the restart for an assignment to a healthy kubelet on it.",
            buckets=(0.5, 1, 2, 5, 10, 30, 60, 120),
            registry=registry,
        )
        for verdict in UNDONE_STATES:
            self._rollbacks.labels(verdict.value)
        registry.register(self)

    def follow(self, status: NodeConfigStatus, now: float) -> None:
        """Serve this status from now on, and count the rollback or the restart that it ends."""
        before, self._status = self._status, status
        if before.state == NodeState.ROLLING_BACK and status.state in UNDONE_STATES:
            self._rollbacks.labels(status.state).inc()
        if is_transition(before, status):
            self._assigned_at = now if status.state == NodeState.TRIAL else None
        if self._assigned_at is not None and status.trial and status.trial.ends_at:
            self._apply_duration.observe(now - self._assigned_at)
            self._assigned_at = None

    def collect(self) -> Iterator[GaugeMetricFamily]:
        status = self._status
        if not status.state:
            return
        yield _build_sources("assigned", "was last asked to run", status.assigned)
        yield _build_sources("active", "runs", status.active)
        yield _build_sources("last_known_good", "falls back to", status.last_known_good)
        health = find_condition(status.conditions, "KubeletHealthy")
        for name, help_, value in (
            ("config_error", "Whether the status has an error.", status.error is not None),
            ("unapplied_values", "Active values without effect.", len(status.unapplied)),
            ("kubelet_up", "Whether the kubelet runs.", bool(health and health.status == "True")),
        ):
            yield GaugeMetricFamily(f"kubedial_node_{name}", help_, value=value)
        states = GaugeMetricFamily("kubedial_node_state", "1 for its state.", labels=["state"])
        for state in NodeState:
            states.add_metric([state], state == status.state)
        yield states
        drift = GaugeMetricFamily("kubedial_node_drift", "Differences found.", labels=["kind"])
        for kind in nodeconfig.DriftKind:
            drift.add_metric([kind], sum(each.kind == kind for each in status.drift))
        yield drift


def _build_sources(name: str, what: str, assignment: AssignmentRef | None) -> GaugeMetricFamily:
    help_ = f"1 for each source of what the node {what}."
    family = GaugeMetricFamily(f"kubedial_node_config_{name}", help_, labels=_SOURCE_LABELS)
    revisions = assignment.revisions if assignment else ()
    for labels in list(map(_build_labels, revisions)) or [(LOCAL, "", "", "", "", "")]:
        family.add_metric(labels, 1)
    return family


def _build_labels(ref: nodeconfig.RevisionRef) -> tuple[str, ...]:
    if source := ref.config_map:
        path = f"/api/v1/namespaces/{source.namespace}/configmaps/{source.name}"
        origin = (path, source.uid, source.resource_version, source.kubelet_config_key)
    else:
        origin = (f"/apis/{API_VERSION}/{PROFILES.plural}/{ref.profile}", "", "", "")
    return (*origin, ref.profile, ref.revision)
