"""The input of all advice."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kubedial.api.core import Pod
from kubedial.api.profile import KubeletProfile
from kubedial.fleet.model.capacity import Measurement
from kubedial.fleet.model.nodes import FleetNode
from kubedial.fleet.model.reported_config import NodeKubelet


class Survey(NamedTuple):
    nodes: Mapping[str, FleetNode]
    """Every node of the cluster."""
    kubelets: Sequence[NodeKubelet]
    """The nodes to advise on."""
    measurements: Mapping[str, Measurement]
    pods: Mapping[str, Sequence[Pod]]
    profiles: Sequence[KubeletProfile] = ()
    windows: Sequence[str] = ()
    """The Windows nodes that were asked for."""
    unread: Mapping[str, str] = {}
    """Why the configuration of each other node that was asked for is unknown."""
    skipped: Sequence[str] = ()
    """What could not be checked, and why."""
