"""What the agent has observed of its node at one moment."""

from collections.abc import Mapping
from datetime import datetime
from typing import Literal

import msgspec

from kubedial.agent.decide.probe_findings import ProbeFindings
from kubedial.api.core import Lease, Node, Pod
from kubedial.api.nodeconfig import NodeError
from kubedial.engine.change.launcher_info import KUBELET_SERVICE, LauncherInfo
from kubedial.engine.release import Release

KubeletPhase = Literal["running", "starting", "crashed", "killed", "stopped"]
"""A crashed kubelet exited by itself, a killed one got a signal, and a stopped one was told to."""


class KubeletUnit(msgspec.Struct, frozen=True, kw_only=True):
    """The state of the kubelet, as its launcher sees it."""

    phase: KubeletPhase
    run: str = ""
    """An ID that differs for each start."""
    changed_at: float = 0
    """When it entered this phase, in monotonic seconds."""
    started_at: datetime | None = None
    crash_message: str = ""
    """After a crash, the line that says why."""


class Probes(msgspec.Struct, frozen=True, kw_only=True):
    """What the kubelet's endpoints answer. A problem is empty if there is none, or it is off."""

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
    """The pods with a running container, as NAMESPACE/NAME."""
    static_pods: frozenset[str] = frozenset()


class NodeSnapshot(msgspec.Struct, frozen=True, kw_only=True):
    """The Node, its Lease and its pods, as the API server has them."""

    taken_at: datetime
    node: Node
    pods: tuple[Pod, ...] = ()
    deleted_pods: tuple[Pod, ...] = ()
    """The last state of each pod that has been deleted since the trial began."""
    lease: Lease | None = None
    pending_certificate_requests: tuple[str, ...] = ()


class Observation(msgspec.Struct, frozen=True, kw_only=True):
    now: float
    """Monotonic seconds."""
    date: datetime
    boot_id: str
    paused: bool = False
    kubelet: KubeletUnit
    launcher: LauncherInfo = KUBELET_SERVICE
    release: Release
    """The release of the kubelet that the next start will run."""
    kubeconfig_digest: str = ""
    """It changes when the node joins a cluster, and is empty if there is no kubeconfig."""
    has_reset_marker: bool = False
    """The reset marker is in the kubelet's directory."""
    marker_place_recorded: bool = True
    """The agent has recorded, in this boot, which directory and mount that is."""
    awaits_mount: bool = False
    """The kubelet is not up, and its directory is not the one that the marker was left in."""
    mounted_at: float = 0
    """After a crash, when the file system of that directory was mounted, in monotonic seconds."""
    missing_file: str = ""
    """What the node's provisioner has yet to write, if the kubelet has not been up either."""
    files_written_at: float = 0
    """After a crash, when its kubeconfig or --config file was written, in monotonic seconds."""
    binary_digest: str
    other_layers_digest: str
    """It changes with the next start's version, and with any of its files and flags but ours."""
    text_digests: frozenset[str] = frozenset()
    """What the first release may have stored in place of `other_layers_digest`."""
    local_config: str = ""
    """A digest that is equal on nodes whose own settings are alike."""
    policy_digest: str = ""
    drop_in: str
    """The text of our file on disk. It is empty if there is no file."""
    loaded_drop_in: str | None = None
    """The text that the running kubelet read from our file, or None if that is not known."""
    stale_checkpoints: tuple[str, ...] = ()
    """After a crash, the kubelet's checkpoint files that its configuration does not accept."""
    fallback_ran: bool = False
    """systemd has put last-known-good back by itself, because no agent was watching the trial."""
    probes: Probes = msgspec.field(default_factory=Probes)
    runtime: Runtime = Runtime()
    cluster: NodeSnapshot | None = None
    """It is None if the API server has not answered, or this reconcile did not need to ask."""
    last_cluster: NodeSnapshot | None = None
    """The latest snapshot however old, which an undo falls back on."""
    obstacle: NodeError | None = None
    """Why there is no snapshot, if the cause is more than a server that does not answer."""
    at_pid_limit: frozenset[str] | None = None
    """The UIDs of the pods that have run out of process IDs, or None if the kernel cannot say."""
    probe: ProbeFindings = ProbeFindings()
