"""Chooses the launcher that fits this node."""

from kubedial.agent.node.launchers.launcher import Launcher
from kubedial.agent.node.launchers.service import ServiceLauncher
from kubedial.sources.launcher_unit import find_kubelet_unit, get_kind


def find_launcher(current: Launcher | None = None) -> Launcher:
    """Return this node's launcher. `current` stays while its unit runs. Raises OSError."""
    if current and current.unit["ActiveState"] not in ("inactive", "failed"):
        return current
    unit = find_kubelet_unit()
    if current and current.unit.name == unit.name:
        return current
    # The others are imported only where they are needed, which saves memory on most nodes.
    match get_kind(unit.name):
        case "systemd":
            return ServiceLauncher(unit)
        case "k3s":
            from kubedial.agent.node.launchers.embedded import EmbeddedLauncher

            return EmbeddedLauncher(unit)
        case "rke2" | "k0s":
            from kubedial.agent.node.launchers.supervisor import SupervisorLauncher

            return SupervisorLauncher(unit)
