"""Chooses the launcher that fits this node."""

from kubedial.agent.node.launchers.launcher import Launcher
from kubedial.agent.node.launchers.service import ServiceLauncher
from kubedial.sources.kubelet import find_kubelet_unit


def find_launcher() -> Launcher:
    """Return this node's launcher. Raises OSError without systemd."""
    return ServiceLauncher(find_kubelet_unit())
