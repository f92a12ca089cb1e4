"""Nodes with no machine behind them, as large as real ones, for a real API server."""

from typing import Any

from kubedial.api.report import Report, ReportedDirectory, ReportedFile, ReportedLayers
from kubedial.engine.facts import HostFacts

VERSION = "v1.34.3"

_KUBELET_CONFIG = """\
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication:
  anonymous: {enabled: false}
  webhook: {cacheTTL: 0s, enabled: true}
  x509: {clientCAFile: /etc/kubernetes/pki/ca.crt}
authorization:
  mode: Webhook
  webhook: {cacheAuthorizedTTL: 0s, cacheUnauthorizedTTL: 0s}
cgroupDriver: systemd
clusterDNS: [10.96.0.10]
clusterDomain: cluster.local
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cpuManagerReconcilePeriod: 0s
evictionPressureTransitionPeriod: 0s
fileCheckFrequency: 0s
healthzBindAddress: 127.0.0.1
healthzPort: 10248
httpCheckFrequency: 0s
imageMaximumGCAge: 0s
imageMinimumGCAge: 0s
logging: {flushFrequency: 0, verbosity: 0}
nodeStatusReportFrequency: 0s
nodeStatusUpdateFrequency: 0s
resolvConf: /run/systemd/resolve/resolv.conf
rotateCertificates: true
runtimeRequestTimeout: 0s
shutdownGracePeriod: 0s
shutdownGracePeriodCriticalPods: 0s
staticPodPath: /etc/kubernetes/manifests
streamingConnectionIdleTimeout: 0s
syncFrequency: 0s
volumeStatsAggPeriod: 0s
"""


def _address(number: int) -> str:
    return f"10.1.{number // 256}.{number % 256}"


def node_object(name: str, number: int = 0, **labels: str) -> dict[str, Any]:
    """Return a Ready Node with the 50 images that a kubelet lists at most."""
    resources = {"cpu": "16", "memory": "65843120Ki", "ephemeral-storage": "100Gi", "pods": "110"}
    states = {"MemoryPressure": False, "DiskPressure": False, "PIDPressure": False, "Ready": True}
    images = [f"registry.example/team-{index}/service-{index}" for index in range(50)]
    return {
        "metadata": {
            "name": name,
            "labels": {
                "kubernetes.io/arch": "amd64",
                "kubernetes.io/os": "linux",
                "kubernetes.io/hostname": name,
                "node.kubernetes.io/instance-type": "standard-16",
                "topology.kubernetes.io/region": "north",
                "topology.kubernetes.io/zone": f"north-{number % 3}",
                **labels,
            },
            "annotations": {"volumes.kubernetes.io/controller-managed-attach-detach": "true"},
        },
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "addresses": [{"type": "InternalIP", "address": _address(number)}],
            "conditions": [
                {"type": type_, "status": str(holds), "reason": f"Kubelet{type_}"}
                for type_, holds in states.items()
            ],
            "nodeInfo": {"kubeletVersion": VERSION, "containerRuntimeVersion": "containerd://2.1"},
            "images": [
                {"names": [f"{image}@sha256:{number:064x}", f"{image}:v1.2.3"], "sizeBytes": 10**8}
                for image in images
            ],
        },
    }


def report(number: int = 0, *flags: str) -> Report:
    """Return kubeadm's layers, with the differences that two machines of one kind have."""
    layers = ReportedLayers(
        config=ReportedFile(path="/var/lib/kubelet/config.yaml", text=_KUBELET_CONFIG),
        drop_ins=ReportedDirectory(path="/etc/kubernetes/kubelet.conf.d"),
        flags=(
            "--kubeconfig=/etc/kubernetes/kubelet.conf",
            "--config=/var/lib/kubelet/config.yaml",
            "--config-dir=/etc/kubernetes/kubelet.conf.d",
            f"--node-ip={_address(number)}",
            *flags,
        ),
    )
    facts = HostFacts(
        online_cpus="0-15",
        memory_bytes=65843120 * 1024 + number % 7 * 4096,
        ephemeral_storage_bytes=100 * 2**30,
        swap_on=False,
        cgroup_version=2,
        runtime_cgroup_driver="systemd",
        pod_cidrs=(f"10.{64 + number // 256}.{number % 256}.0/24",),
    )
    return Report(kubelet_version=VERSION, layers=layers, facts=facts)


def pod_object(node: str, index: int) -> dict[str, Any]:
    container = {
        "name": "service",
        "image": f"registry.example/team-{index}/service-{index}:v1.2.3",
        "resources": {"requests": {"cpu": "250m", "memory": "512Mi"}},
    }
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"service-{index}"}
    return {
        "metadata": {
            "name": f"service-{index}-{node}",
            "ownerReferences": [owner | {"uid": f"simulated-{index}", "controller": True}],
        },
        "spec": {"nodeName": node, "containers": [container]},
    }
