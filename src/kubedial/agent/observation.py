"""What the agent sees of its node at one moment: the only input of its decisions."""

from collections.abc import Mapping
from datetime import datetime
from typing import Literal

import msgspec

from kubedial.api.core import Lease, Node, Pod
from kubedial.engine.release import Release

Phase = Literal["running", "starting", "crashed", "killed", "stopped"]
"""A crash is the kubelet's own doing. A kill came from outside, and a stop was asked of systemd."""


class Kubelet(msgspec.Struct, frozen=True, kw_only=True):
    """The process, as systemd tells it."""

    phase: Phase
    run: str = ""
    """Differs for each start."""
    changed_at: float = 0
    """When it entered this phase, in monotonic seconds."""
    started_at: datetime | None = None
    last_words: str = ""
    """After a crash, the line that says why."""


class Probes(msgspec.Struct, frozen=True, kw_only=True):
    """What a running kubelet answers. An empty problem is none, or a probe that is turned off."""

    health_problem: str = ""
    finished_starting: bool = True
    secure_port_problem: str = ""
    awaits_certificate: bool = False
    devices: Mapping[str, int] = {}


class Runtime(msgspec.Struct, frozen=True, kw_only=True):
    problem: str = ""
    network_problem: str = ""
    up_since: float = 0
    pods: frozenset[str] = frozenset()
    """Those with a running container, as NAMESPACE/NAME."""
    static_pods: frozenset[str] = frozenset()


class Cluster(msgspec.Struct, frozen=True, kw_only=True):
    """The node, as the API server tells it."""

    taken_at: datetime
    node: Node
    pods: tuple[Pod, ...] = ()
    lease: Lease | None = None
    pending_certificate_requests: tuple[str, ...] = ()


class Observation(msgspec.Struct, frozen=True, kw_only=True):
    now: float
    """Monotonic seconds."""
    date: datetime
    boot_id: str
    paused: bool = False
    kubelet: Kubelet
    release: Release
    """Of the kubelet that the next start will run."""
    credentials: str = ""
    """Changes with the kubelet's kubeconfig. Empty if there is none."""
    marked: bool = False
    """Whether our marker is in the kubelet's folder."""
    binary: str
    """Changes with its binary."""
    surroundings: str
    """Changes with that kubelet's release, and with any layer but ours."""
    policy: str = ""
    """Changes with the node's policy."""
    drop_in: str
    """Our file as it is on disk. Empty if there is none."""
    loaded_drop_in: str | None = None
    """Our file as the running kubelet read it. None if that is not known."""
    stale_checkpoints: tuple[str, ...] = ()
    """After a crash, the kubelet's state files that its configuration does not accept."""
    probes: Probes = msgspec.field(default_factory=Probes)
    runtime: Runtime = Runtime()
    cluster: Cluster | None = None
    """None while the API server does not answer."""
