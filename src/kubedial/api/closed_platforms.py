"""The platforms on which no agent can live. The installer and the controller share this table."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from kubedial.api.core import Node

AGENT_UNSUPPORTED = "AgentUnsupported"


class ClosedPlatform(NamedTuple):
    name: str
    reason: str
    export: str = ""
    """The command that writes what the platform takes instead, if any."""
    images: tuple[str, ...] = ()
    """How PRETTY_NAME in its os-release starts. A Node has the same text as its `osImage`."""
    label: str = ""
    """A label that only its Nodes have, or only with `label_value` if that is given."""
    label_value: str = ""
    path: str = ""
    """A path that only its hosts have."""

    @property
    def problem(self) -> str:
        return f"the agent cannot run on {self.name}, because {self.reason}"

    def is_labelled(self, labels: Mapping[str, str]) -> bool:
        return self.label in labels and self.label_value in ("", labels[self.label])

    def advise(self, profile: str = "FILE") -> str:
        if not self.export:
            return "Run the pods that need these settings on other nodes"
        return f"Use {self.name}'s own settings: {self.export.format(profile=profile)}"


_EKS_COMPUTE_TYPE = "eks.amazonaws.com/compute-type"

CLOSED_PLATFORMS = (
    ClosedPlatform("Windows", "it has no systemd", label="kubernetes.io/os", label_value="windows"),
    ClosedPlatform(
        "Fargate", "it runs no DaemonSet", label=_EKS_COMPUTE_TYPE, label_value="fargate"
    ),
    # It runs Bottlerocket, but takes none of its settings. So it has to come first.
    ClosedPlatform(
        "EKS Auto Mode", "AWS owns its nodes", label=_EKS_COMPUTE_TYPE, label_value="auto"
    ),
    ClosedPlatform(
        "a virtual node", "it has no real kubelet", label="type", label_value="virtual-kubelet"
    ),
    ClosedPlatform(
        "Bottlerocket",
        "its root is read-only, and it writes the kubelet's files itself",
        "kubedial export {profile} --format bottlerocket",
        images=("Bottlerocket",),
    ),
    ClosedPlatform(
        "Talos",
        "it has no systemd, and writes the kubelet's files itself",
        "kubedial export {profile} --format talos",
        images=("Talos",),
    ),
    ClosedPlatform(
        "OpenShift",
        "its Machine Config Operator owns the kubelet",
        "kubedial export {profile} --format openshift",
        images=("Red Hat Enterprise Linux CoreOS", "CentOS Stream CoreOS"),
        label="node.openshift.io/os_id",
        path="/etc/machine-config-daemon",
    ),
    ClosedPlatform(
        "Container-Optimized OS",
        "it forgets /etc at each boot",
        "kubedial export {profile} --format gke",
        images=("Container-Optimized OS",),
    ),
    ClosedPlatform(
        "MicroK8s",
        "its kubelet is part of one process with the control plane, and reads no drop-ins",
        "kubedial export {profile} --format microk8s",
        label="microk8s.io/cluster",
        # `microk8s stop` removes this link, so a snap that is only left over does not count.
        path="/etc/systemd/system/multi-user.target.wants/snap.microk8s.daemon-kubelite.service",
    ),
)


def find_for_node(node: Node) -> ClosedPlatform | None:
    labels = node.metadata.labels
    return _find(node.status.node_info.os_image, lambda each: each.is_labelled(labels))


def find_for_host(pretty_name: str, exists: Callable[[str], bool]) -> ClosedPlatform | None:
    return _find(pretty_name, lambda each: bool(each.path) and exists(each.path))


def _find(image: str, has_mark: Callable[[ClosedPlatform], bool]) -> ClosedPlatform | None:
    found = (each for each in CLOSED_PLATFORMS if image.startswith(each.images) or has_mark(each))
    return next(found, None)
