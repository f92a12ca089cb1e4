"""The agent's metrics, as Prometheus reads them. docs/metrics.md lists them."""

from collections.abc import Iterator

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from kubedial.agent.reporting.metrics import Metrics
from kubedial.api import nodeconfig
from kubedial.api.meta import API_VERSION, find_condition
from kubedial.api.nodeconfig import LOCAL, UNDONE_STATES, AssignmentRef, NodeState
from kubedial.api.profile import PROFILES

# The first four are those of Dynamic Kubelet Configuration, so that its queries carry over.
_SOURCE_LABELS = (
    *("node_config_source", "node_config_uid", "node_config_resource_version"),
    *("node_config_kubelet_key", "profile", "revision"),
)


class AgentCollector(Collector):
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics

    def collect(self) -> Iterator[Metric]:
        yield from _collect_counts(self._metrics)
        status = self._metrics.status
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


def _collect_counts(metrics: Metrics) -> Iterator[Metric]:
    yield CounterMetricFamily(
        "kubedial_node_kubelet_restarts", "Restarts of the kubelet by the agent.", metrics.restarts
    )
    yield GaugeMetricFamily(
        "kubedial_node_drop_ins_in_use",
        "Whether the running kubelet has read any drop-in.",
        metrics.uses_drop_ins,
    )
    rollbacks = CounterMetricFamily(
        "kubedial_node_rollbacks", "Trials that were undone.", labels=["verdict"]
    )
    for verdict in UNDONE_STATES:
        rollbacks.add_metric([verdict], metrics.rollbacks[verdict])
    yield rollbacks
    within = metrics.applied_within.items()
    yield HistogramMetricFamily(
        "kubedial_node_apply_duration_seconds",
        "From the restart for an assignment to a healthy kubelet on it.",
        [(floatToGoString(most), count) for most, count in within],  # type: ignore[no-untyped-call]
        metrics.apply_seconds,
    )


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
