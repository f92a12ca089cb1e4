"""Works out a node's configuration from its agent's report and its active profiles."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from kubedial.api.core import Node
from kubedial.api.nodeconfig import FLAGS_FEATURE, AssignmentRef, NodeKubeletConfig, Revision
from kubedial.api.report import NodeKubeletReport, Report, ReportedLayers
from kubedial.api.running import active_revisions, has_current_status
from kubedial.engine.change.compose import Composition, compose
from kubedial.engine.change.policy import Policy
from kubedial.engine.effective import Effective
from kubedial.engine.facts import HostFacts
from kubedial.engine.layers import Layers
from kubedial.engine.loading.flags import IDENTITY_FLAGS
from kubedial.engine.release import Release
from kubedial.errors import KubedialError
from kubedial.fleet.model.revisions import find_known_release

T = TypeVar("T")

_SIZE_STEP = 2**24
"""Machines of one type differ in capacity by a few pages, which must not set them apart."""


class NodeKubelet(NamedTuple):
    """Everything that decides the configuration of one node's kubelet."""

    node: Node
    release: Release
    layers: Layers
    """The node's own layers, without kubedial's drop-in."""
    active: tuple[Revision, ...] = ()
    facts: HostFacts = HostFacts()
    assignment: AssignmentRef | None = None
    """The active assignment, which names the variant of each revision that the node has."""
    is_reported: bool = True
    """False if only /configz is known. `layers` is then one synthetic file, with no flags."""
    policy: Policy = Policy()
    flags_unavailable: str = ""
    """Why no profile can edit this node's flags, if none can."""

    @property
    def name(self) -> str:
        return self.node.metadata.name

    def compose(self) -> Composition:
        variants = _choose_variants(self.active, self.assignment, self.release)
        return compose(variants, self.layers, self.release, self.facts)

    def load(self) -> Effective:
        """Return the effective configuration. Raise if the kubelet could not load it."""
        composition = self.compose()
        if composition.effective is None:
            error = composition.errors[0]
            problem = f"the files of node {self.name} do not load: {error.origin}: {error.message}"
            raise KubedialError(problem, error.fix)
        return composition.effective


class AgentReports:
    """What the agents have written to the API, by node."""

    def __init__(
        self,
        reports: Iterable[NodeKubeletReport] = (),
        configs: Iterable[NodeKubeletConfig] = (),
        history: Iterable[Revision] = (),
    ) -> None:
        named = {each.metadata.name: each for each in reports}
        self.reports = {name: each.status for name, each in named.items()}
        self.reported_at = {name: each.metadata.status_written_at for name, each in named.items()}
        self._configs = {each.metadata.name: each for each in configs}
        self._history = {each.key: each for each in history}

    def find_config(self, node: Node) -> NodeKubeletConfig | None:
        """Return the node's NodeKubeletConfig, unless its status is from an agent that is gone."""
        config = self._configs.get(node.metadata.name)
        return config if config and has_current_status(config, node) else None

    def find_kubelet(self, node: Node) -> NodeKubelet | None:
        """Return None if the node has reported no layers. Raise if they cannot be interpreted."""
        config, report = self.find_config(node), self.reports.get(node.metadata.name)
        if config is None or report is None or report.layers is None:
            return None
        release, layers = parse_node_release(report.kubelet_version), report.layers.layers()
        active = tuple(active_revisions(config, self._history))
        kubelet = NodeKubelet(node, release, layers, active, report.facts, config.status.active)
        takes_flags = FLAGS_FEATURE in config.status.features
        why = report.flags_unavailable if takes_flags else "its agent is too old to edit flags"
        return kubelet._replace(policy=report.policy, flags_unavailable=why)


def parse_node_release(version: str) -> Release:
    if find_known_release(version) is None:
        raise KubedialError(f"kubedial does not know the node's kubelet, {version!r}")
    return Release.parse(version)


def compose_from_report(
    report: Report, revisions: Sequence[Revision], active: AssignmentRef | None = None
) -> Composition:
    """Return what the node that wrote this report would make of these revisions."""
    if report.layers is None:
        raise KubedialError(report.problem or "its agent has not reported its configuration")
    release = parse_node_release(report.kubelet_version)
    layers = report.layers.layers()
    return compose(_choose_variants(revisions, active, release), layers, release, report.facts)


def _choose_variants(
    revisions: Sequence[Revision], active: AssignmentRef | None, release: Release
) -> list[Revision]:
    """Return the variant of each revision that the agent would choose.

    If a revision has no variant for the node, the agent keeps what it has, and never applies the
    other revisions alone. There is then no result to predict, so this raises.
    """
    variants = []
    for revision in revisions:
        if (variant := revision.for_node(release, active)) is None:
            raise KubedialError(revision.describe_missing_variant(release))
        variants.append(variant)
    return variants


def compute_kind(report: Report) -> bytes:
    """Return a key that is equal for nodes that differ only in their names and addresses."""
    facts, layers = report.facts, report.layers
    given = layers.flags if layers else ()
    flags = tuple(f.partition("=")[0] if f.startswith(IDENTITY_FLAGS) else f for f in given)
    rounded = replace(
        facts,
        memory_bytes=-(-(facts.memory_bytes or 0) // _SIZE_STEP),  # Up, as autoReserve rounds.
        ephemeral_storage_bytes=(facts.ephemeral_storage_bytes or 0) // _SIZE_STEP,
        pod_cidrs=tuple(cidr.partition("/")[2] for cidr in facts.pod_cidrs or ()),
    )
    layers = layers and replace(layers, flags=flags)
    return msgspec.json.encode(replace(report, facts=rounded, layers=layers, host_use=None))


def cache_by_kind(compute: Callable[[NodeKubelet], T]) -> Callable[[NodeKubelet], T]:
    """Wrap `compute` so that it runs once for each kind of node. A large fleet has few kinds."""
    results: dict[Hashable, T] = {}

    def cached(kubelet: NodeKubelet) -> T:
        report = Report(layers=ReportedLayers.of(kubelet.layers), facts=kubelet.facts)
        limits = (kubelet.is_reported, kubelet.policy, kubelet.flags_unavailable)
        key = (compute_kind(report), kubelet.release, kubelet.active, kubelet.assignment, limits)
        if key not in results:
            results[key] = compute(kubelet)
        return results[key]

    return cached
