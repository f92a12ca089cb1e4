"""What a node's agent says is on its disk. It tells where values come from, never what runs."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from kubedial.api.nodeconfig import DriftKind, NodeKubeletConfig, Revision
from kubedial.api.report import NodeKubeletReport
from kubedial.api.running import active_revisions, speaks_for
from kubedial.engine.compose import compose
from kubedial.engine.dropin import attributed, merge
from kubedial.engine.effective import Effective
from kubedial.engine.flags import IDENTITY_FLAGS
from kubedial.engine.layers import Layers
from kubedial.engine.release import Release
from kubedial.errors import KubedialError
from kubedial.survey.audit import Concern
from kubedial.survey.nodes import AddressedNode


class OnDisk(NamedTuple):
    number: int
    """The same for nodes with the same layers."""
    layers: Layers
    effective: Effective


class Reports:
    def __init__(
        self,
        reports: Iterable[NodeKubeletReport] = (),
        configs: Iterable[NodeKubeletConfig] = (),
        history: Iterable[Revision] = (),
    ) -> None:
        self._reports = {each.metadata.name: each for each in reports}
        self._configs = {each.metadata.name: each for each in configs}
        self._history = {each.key: each for each in history}
        self._loaded: dict[object, OnDisk | None] = {}

    def _config(self, node: AddressedNode) -> NodeKubeletConfig | None:
        config = self._configs.get(node.metadata.name)
        return config if config and speaks_for(config, node) else None

    def drift(self, node: AddressedNode) -> Iterator[Concern]:
        config = self._config(node)
        for each in config.status.drift if config else ():
            fatal = each.kind == DriftKind.WOULD_NOT_START
            yield Concern(
                rule="would-not-start" if fatal else "drift",
                severity="error" if fatal else "warning",
                field=each.field,
                message=each.message,
                fix=f"Correct {each.file or 'it'} before the kubelet next starts."
                if fatal
                else "Undo the edit, or activate it with `kubedial rollout restart`.",
            )

    def on_disk(self, node: AddressedNode) -> OnDisk | None:
        """The node's own layers with its active profiles, if all of that is known and loads."""
        config, found = self._config(node), self._reports.get(node.metadata.name)
        if config is None or found is None or found.status.layers is None:
            return None
        report, layers = found.status, found.status.layers.layers()
        # The nodes of a pool then have the same layers, which are loaded once.
        flags = tuple(flag for flag in layers.flags if not flag.startswith(IDENTITY_FLAGS))
        layers = msgspec.structs.replace(layers, flags=flags)
        try:
            release = Release.parse(report.kubelet_version)
            if (revisions := self._active(config, release)) is None:
                return None
            # Of the host's facts, only those that size a reservation bear on a value.
            key = (release, layers, revisions, repr(merge(revisions, report.facts)))
            if key not in self._loaded:
                whole = compose(revisions, layers, release, report.facts)
                self._loaded[key] = None
                if whole.effective:
                    effective = attributed(whole.effective, whole.layers, whole.profiles)
                    self._loaded[key] = OnDisk(len(self._loaded), whole.layers, effective)
        except KubedialError:
            return None
        return self._loaded[key]

    def _active(self, config: NodeKubeletConfig, release: Release) -> tuple[Revision, ...] | None:
        revisions = active_revisions(config, self._history)
        found = tuple(filter(None, (r.for_node(release, config.status.active) for r in revisions)))
        return found if len(found) == len(revisions) else None
