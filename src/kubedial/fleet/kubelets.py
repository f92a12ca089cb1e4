"""A node's kubelet, known from its agent's report or else from /configz."""

import functools
import json
import posixpath
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from kubedial.api.core import Node
from kubedial.api.nodeconfig import AssignmentRef, Revision
from kubedial.api.report import Report, ReportedLayers
from kubedial.engine.compose import Composition, compose
from kubedial.engine.defaults import eviction_defaults
from kubedial.engine.dropin import Values, flatten, nest
from kubedial.engine.effective import Effective
from kubedial.engine.facts import HostFacts
from kubedial.engine.kubeadm.writing import KUBEADM_FILE, NO_PATCHES, SOCKET
from kubedial.engine.layers import File, Layers
from kubedial.engine.loading import load_best_effort
from kubedial.engine.reading import HEADER
from kubedial.engine.release import Release
from kubedial.engine.restating import as_file, beyond_defaults, overlay, whole_file
from kubedial.errors import KubedialError
from kubedial.fleet.forecast import kind_of

CONFIGZ = "/configz"
KUBEADM_CONFIG_MAP = "ConfigMap kubelet-config"
"""As the path of the file that holds its content."""

_THRESHOLDS = "evictionHard"
_SYSTEMD_RESOLVER = "/run/systemd/resolve/resolv.conf"
_SELF_SIGNED = {("tlsCertFile",): "kubelet.crt", ("tlsPrivateKeyFile",): "kubelet.key"}
_DRIVER_FROM_RUNTIME = Release(1, 35)

ResultT = TypeVar("ResultT")


class Kubelet(NamedTuple):
    node: Node
    release: Release
    layers: Layers
    """The node's own, without our drop-in."""
    active: tuple[Revision, ...] = ()
    facts: HostFacts = HostFacts()
    assignment: AssignmentRef | None = None
    """The active one, which says what variant of each revision the node has."""

    @property
    def name(self) -> str:
        return self.node.metadata.name

    @property
    def is_reported(self) -> bool:
        """If not, one made-up file stands for all its layers, and its flags are unknown."""
        return not (self.layers.config and self.layers.config.path == CONFIGZ)

    @property
    def kind(self) -> Hashable:
        """The same for nodes whose configurations come out alike, which most of a fleet's do."""
        report = Report(layers=ReportedLayers.of(self.layers), facts=self.facts)
        return kind_of(report), self.release, self.active, self.assignment

    def composed(self) -> Composition:
        forms = (revision.for_node(self.release, self.assignment) for revision in self.active)
        return compose(list(filter(None, forms)), self.layers, self.release, self.facts)

    def effective(self) -> Effective:
        composition = self.composed()
        if composition.effective is None:
            error = composition.errors[0]
            problem = f"the files of node {self.name} do not load: {error.origin}: {error.message}"
            raise KubedialError(problem, error.fix)
        return composition.effective

    def rewritten(self, config_map: File | None) -> "Kubelet | None":
        """As `kubeadm upgrade node` leaves it, given no patches. None if it is not kubeadm's."""
        own = self.layers.config
        if config_map is None or own is None or own.path != KUBEADM_FILE:
            return None
        # These two kubeadm finds out on each node.
        local = load_best_effort(Layers(config=own), self.release)
        found: Values = {SOCKET: local.get(*SOCKET)}
        if local.get("resolvConf") == _SYSTEMD_RESOLVER:
            found["resolvConf",] = _SYSTEMD_RESOLVER
        layers = replace(
            self.layers,
            config=config_map,
            patches=NO_PATCHES,
            instance_config=File("instance-config.yaml", json.dumps(nest(found)).encode()),
            working_directory=posixpath.dirname(KUBEADM_FILE),
        )
        return self._replace(layers=layers)


def once_for_each_kind(work: Callable[[Kubelet], ResultT]) -> Callable[[Kubelet], ResultT]:
    results: dict[Hashable, ResultT] = {}

    def remembering(kubelet: Kubelet) -> ResultT:
        kind = kubelet.kind
        if kind not in results:
            results[kind] = work(kubelet)
        return results[kind]

    return remembering


def from_configz(node: Node, release: Release, shown: dict[str, Any]) -> Kubelet:
    content = json.dumps({_THRESHOLDS: {}} | shown | HEADER).encode()
    return Kubelet(node, release, Layers(config=_shortest_file(content, release)))


@functools.lru_cache(maxsize=256)
def _shortest_file(content: bytes, release: Release) -> File:
    """One with the same values but no defaults, so that those can change with the release."""
    running = load_best_effort(Layers(config=File(CONFIGZ, content)), release)
    values = beyond_defaults(running)
    # A file that names any threshold has no others.
    if (thresholds := running.get(_THRESHOLDS, default={})) != eviction_defaults(release):
        values = overlay(values, flatten({_THRESHOLDS: thresholds}) or {(_THRESHOLDS,): {}})
    values = whole_file(running, values).values
    # /configz shows these, though nobody configured them.
    if all(posixpath.basename(values.get(p, name)) == name for p, name in _SELF_SIGNED.items()):
        values = {path: value for path, value in values.items() if path not in _SELF_SIGNED}
    if release >= _DRIVER_FROM_RUNTIME:
        values.pop(("cgroupDriver",), None)
    return as_file(values, CONFIGZ)
