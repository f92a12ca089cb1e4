"""Audits of made-up fleets. The engine stands in for each kubelet, with which it is compared."""

import json
from datetime import UTC, datetime
from typing import Any

import msgspec

from kubedial.api.core import Pod
from kubedial.api.host_use import HostUse, Level
from kubedial.audit.builder import AuditBuilder
from kubedial.audit.nodes import AddressedNode
from kubedial.audit.results import Audit
from kubedial.audit.settings import wrap_in_layers
from kubedial.engine.documents.yaml_writer import to_yaml
from kubedial.engine.loader import load
from kubedial.engine.loading.config_file import HEADER
from kubedial.engine.release import Release
from kubedial.fleet.model.capacity import Measurement
from kubedial.fleet.model.reported_config import AgentReports

GIB = 2**30
SOUND = {
    "kubeReserved": {"cpu": "100m", "memory": "1Gi"},
    "authentication": {"x509": {"clientCAFile": "/etc/kubernetes/pki/ca.crt"}},
    "rotateCertificates": True,
    "serverTLSBootstrap": True,
    "tlsMinVersion": "VersionTLS13",
    "podPidsLimit": 4096,
    "seccompDefault": True,
    "protectKernelDefaults": True,
}
SECRETS = {
    "staticPodURL": "https://me:hunter2@pods.example/?token=hunter2",
    "staticPodURLHeader": {"Authorization": ["Bearer hunter2"]},
}


def configz(release: str = "1.34", **config: Any) -> dict[str, Any]:
    return json.loads(
        json.dumps(load(wrap_in_layers(SOUND | config), Release.parse(release)).values)
    )


def node(name, release="1.34", labels=None, address="10.0.0.1", cidrs=()) -> AddressedNode:
    status = {"nodeInfo": {"kubeletVersion": f"v{release}.1"}, "addresses": [{"address": address}]}
    status["capacity"] = {"cpu": "4", "memory": "16Gi"}
    status["conditions"] = [{"type": "Ready", "status": "True"}]
    metadata = {"name": name, "labels": {"kubernetes.io/hostname": name, **(labels or {})}}
    whole = {"metadata": metadata, "spec": {"podCIDRs": cidrs}, "status": status}
    return msgspec.convert(whole, AddressedNode)


class Survey:
    def __init__(self, kubeadm=None, target=None, reports=None, skipped=()) -> None:
        text = kubeadm if kubeadm is None else to_yaml(HEADER | SOUND | kubeadm)
        release = target and Release.parse(target)
        self.builder = AuditBuilder(reports or AgentReports(), text, release, skipped)
        self.measured, self.pods = {}, {}

    def add(self, name, count=1, release="1.34", labels=None, cidrs=(), **config) -> "Survey":
        reply = configz(release, **config)
        for each in [f"{name}-{n}" for n in range(count)] if count > 1 else [name]:
            self.builder.add(node(each, release, labels, cidrs=cidrs), reply)
        return self

    def answering(self, who: AddressedNode, reply: dict[str, Any]) -> "Survey":
        self.builder.add(who, reply)
        return self

    def using(self, name, mebibytes, millicores=0, requested="0", source="agent") -> "Survey":
        """Give a node's host this use, and the node a pod that requests this memory."""
        memory, cpu = (Level(high=each, peak=each) for each in (mebibytes * 2**20, millicores))
        self.measured[name] = Measurement(HostUse(memory_bytes=memory, millicores=cpu), source)
        spec = {"containers": [{"resources": {"requests": {"memory": requested, "cpu": "2"}}}]}
        self.pods[name] = [msgspec.convert({"metadata": {}, "spec": spec}, Pod)]
        return self

    def down(self, name: str, message: str = "it did not answer in time") -> "Survey":
        self.builder.add_unread(node(name), "Unreachable", message)
        return self

    def audit(self) -> Audit:
        return self.builder.finish(
            datetime(2026, 3, 2, tzinfo=UTC),
            "https://cluster.example",
            "",
            self.measured,
            self.pods,
        )


def rules(audit: Audit) -> dict[str, tuple[str, ...]]:
    return {finding.rule: finding.nodes for finding in audit.findings}
