"""What an agent's report adds to an audit: drift, and where values come from on the disk."""

from collections.abc import Iterator
from typing import NamedTuple

from kubedial.api.core import Node
from kubedial.api.nodeconfig import DriftKind
from kubedial.audit.results import Concern
from kubedial.engine.change.dropin import attribute_to_profiles
from kubedial.engine.change.launcher_info import KUBELET_SERVICE
from kubedial.engine.effective import Effective
from kubedial.engine.facts import HostFacts
from kubedial.engine.layers import Layers
from kubedial.errors import KubedialError
from kubedial.fleet.model.reported_config import AgentReports, NodeKubelet, cache_by_kind


class OnDisk(NamedTuple):
    """A node's own layers with its active profiles. The kubelet may not have read them yet."""

    layers: Layers
    effective: Effective


class Disks:
    """Loads what is on the nodes' disks. Nodes of one kind get the very same `OnDisk`."""

    def __init__(self, agents: AgentReports) -> None:
        self._agents, self._load = agents, cache_by_kind(_load)

    def find(self, node: Node) -> OnDisk | None:
        """Return None unless all of the node's layers are known, and load."""
        try:
            if kubelet := self._agents.find_kubelet(node):
                # Only the facts that size a reservation affect a value. Others would split kinds.
                cpus, memory = kubelet.facts.online_cpus, kubelet.facts.memory_bytes
                facts = HostFacts(online_cpus=cpus, memory_bytes=memory)
                return self._load(kubelet._replace(facts=facts))
        except KubedialError:
            pass
        return None


def _load(kubelet: NodeKubelet) -> OnDisk | None:
    composed = kubelet.compose()
    if composed.effective is None:
        return None
    effective = attribute_to_profiles(composed.effective, composed.layers, composed.profiles)
    return OnDisk(composed.layers, effective)


def check_drift(agents: AgentReports, node: Node) -> Iterator[Concern]:
    if (config := agents.find_config(node)) is None:
        return
    launcher, active = config.status.launcher or KUBELET_SERVICE, config.status.active
    activate = f"on the node: {launcher.restart_command}"
    if active and active.revisions:
        activate = f"with `kubedial rollout restart {active.revisions[-1].profile}`."
    for each in config.status.drift:
        fatal = each.kind == DriftKind.WOULD_NOT_START
        yield Concern(
            rule="would-not-start" if fatal else "drift",
            severity="error" if fatal else "warning",
            field=each.field,
            message=each.message,
            fix=f"Correct {each.file or 'it'} before the kubelet next starts."
            if fatal
            else f"Undo the edit, or activate it {activate}",
        )
