"""The controller's metrics. docs/metrics.md lists them."""

from collections import Counter as Tally
from collections.abc import Callable, Container, Iterator, Mapping

from prometheus_client import Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from kubedial.api.meta import find_condition
from kubedial.api.nodeconfig import UNDONE_STATES, DriftKind, NodeState
from kubedial.api.profile import KubeletProfile
from kubedial.api.running import History
from kubedial.fleet.model.nodes import Fleet, FleetNode
from kubedial.telemetry.registry import new_registry

_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10)
# A node's status may say anything, and must not get to invent a label.
_NO_AGENT, _OTHER = "NoAgent", "Other"
_STATES = (*(state.value for state in NodeState), _NO_AGENT, _OTHER)
_DRIFT_KINDS = frozenset(DriftKind)


class Metrics(Collector):
    def __init__(self, leading: Callable[[], bool]) -> None:
        self._registry = registry = new_registry(self)
        self._fleet: Fleet | None = None
        self._undone: Container[str] = ()
        """The nodes that show an undone change now."""
        self._rollbacks: dict[str, tuple[str, float]] = {}
        """For each node, the verdict and the time of its latest rollback."""
        self._leading = leading
        self.passes = Histogram(
            "kubedial_controller_reconcile_duration_seconds",
            "Passes over the fleet: observing, deciding and writing.",
            buckets=_SECONDS,
            registry=registry,
        )
        self.errors = Counter(
            "kubedial_controller_reconcile_errors", "Passes that failed.", registry=registry
        )
        self._requests = Histogram(
            "kubedial_controller_api_request_duration_seconds",
            "Requests to the API server, apart from watches.",
            ["method", "result"],
            buckets=_SECONDS,
            registry=registry,
        )

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def follow(self, fleet: Fleet | None) -> None:
        """Serve the fleet as this pass sees it. It is None while another controller leads."""
        self._fleet = fleet
        if fleet is None:
            return
        # A node may show its rollback for less than the time between two scrapes.
        nodes, now = fleet.nodes, fleet.now.timestamp()
        undone = {
            name: n.status.state for name, n in nodes.items() if n.status.state in UNDONE_STATES
        }
        new = {name: (state, now) for name, state in undone.items() if name not in self._undone}
        self._rollbacks = {n: each for n, each in (self._rollbacks | new).items() if n in nodes}
        self._undone = undone

    def count_request(self, method: str, result: str, seconds: float) -> None:
        self._requests.labels(method, result).observe(seconds)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        yield GaugeMetricFamily(
            "kubedial_controller_leader", "Whether this controller leads.", value=self._leading()
        )
        if fleet := self._fleet:
            # Both are copied, since the next pass changes them in place.
            yield _collect_nodes(list(fleet.nodes.values()))
            yield _collect_revisions(list(fleet.nodes.values()), fleet.history)
            yield from _collect_profiles(list(fleet.profiles.values()))
            yield from _collect_reported(list(fleet.nodes.values()), self._rollbacks)


def _collect_nodes(nodes: list[FleetNode]) -> GaugeMetricFamily:
    family = GaugeMetricFamily("kubedial_nodes", "Nodes by their own state.", labels=["state"])
    counts = Tally(map(_name_state, nodes))
    for state in _STATES:
        family.add_metric([state], counts[state])
    return family


def _name_state(node: FleetNode) -> str:
    state = node.status.state or _NO_AGENT
    return state if state in _STATES else _OTHER


def _collect_reported(
    nodes: list[FleetNode], rollbacks: Mapping[str, tuple[str, float]]
) -> Iterator[GaugeMetricFamily]:
    """Yield what the nodes' statuses say. A node with nothing amiss has only its state's series."""

    def family(name: str, help_: str, *labels: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(f"kubedial_reported_{name}", help_, labels=["node", *labels])

    states = family("state", "1 for the state that the node reports.", "state")
    drift = family("drift", "Differences that its agent has found.", "kind")
    unapplied = family("unapplied_values", "Active values without effect.")
    times = family("rollback_timestamp_seconds", "When it last undid a change.", "verdict")
    for node in nodes:
        states.add_metric([node.name, _name_state(node)], 1)
        kinds = (each.kind for each in node.status.drift if each.kind in _DRIFT_KINDS)
        for kind, count in Tally(kinds).items():
            drift.add_metric([node.name, kind], count)
        if node.status.unapplied:
            unapplied.add_metric([node.name], len(node.status.unapplied))
    for name, (verdict, time) in rollbacks.items():
        times.add_metric([name, verdict], time)
    yield from (states, drift, unapplied, times)


def _collect_revisions(nodes: list[FleetNode], history: History) -> GaugeMetricFamily:
    family = GaugeMetricFamily(
        "kubedial_node_revision",
        "The revision of each profile that a node's kubelet runs.",
        labels=["node", "profile", "revision"],
    )
    for node in nodes:
        for key in filter(history.__contains__, node.active.items()):
            family.add_metric([node.name, *key], 1)
    return family


def _collect_profiles(profiles: list[KubeletProfile]) -> Iterator[GaugeMetricFamily]:
    def family(name: str, help_: str, *labels: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(f"kubedial_profile_{name}", help_, labels=["profile", *labels])

    nodes = family("nodes", "Its nodes, by where they stand in its rollout.", "state")
    progress = family("progress_ratio", "The share of its nodes that have promoted its revision.")
    conditions = family("condition", "Whether the condition holds.", "type")
    for profile in profiles:
        name, counts = profile.metadata.name, profile.status.nodes
        if counts is None:
            continue
        # Each node is in exactly one of these. The other counts overlap with them.
        for state in ("updated", "changing", "waiting", "held", "failed", "unreachable"):
            nodes.add_metric([name, state], getattr(counts, state))
        progress.add_metric([name], counts.updated / counts.selected if counts.selected else 1)
        for type_ in ("Ready", "Reconciling", "Stalled", "Conflicted"):
            condition = find_condition(profile.status.conditions, type_)
            conditions.add_metric([name, type_], bool(condition and condition.status == "True"))
    yield from (nodes, progress, conditions)
