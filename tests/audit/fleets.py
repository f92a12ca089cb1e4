"""Audits of made-up fleets. The engine stands in for each kubelet, with which it is compared."""

import json
from datetime import UTC, datetime
from typing import Any

import msgspec

from kubedial.audit.builder import AuditBuilder
from kubedial.audit.nodes import AddressedNode
from kubedial.audit.results import Audit
from kubedial.audit.settings import wrap_in_layers
from kubedial.engine.documents.yaml_writer import to_yaml
from kubedial.engine.loader import load
from kubedial.engine.loading.config_file import HEADER
from kubedial.engine.release import Release
from kubedial.fleet.model.reported_config import AgentReports

SOUND = {"kubeReserved": {"cpu": "100m", "memory": "1Gi"}, "rotateCertificates": True}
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
    status["conditions"] = [{"type": "Ready", "status": "True"}]
    metadata = {"name": name, "labels": {"kubernetes.io/hostname": name, **(labels or {})}}
    whole = {"metadata": metadata, "spec": {"podCIDRs": cidrs}, "status": status}
    return msgspec.convert(whole, AddressedNode)


class Survey:
    def __init__(self, kubeadm=None, target=None, reports=None, skipped=()) -> None:
        text = kubeadm if kubeadm is None else to_yaml(HEADER | SOUND | kubeadm)
        release = target and Release.parse(target)
        self.builder = AuditBuilder(reports or AgentReports(), text, release, skipped)

    def add(self, name, count=1, release="1.34", labels=None, cidrs=(), **config) -> "Survey":
        reply = configz(release, **config)
        for each in [f"{name}-{n}" for n in range(count)] if count > 1 else [name]:
            self.builder.add(node(each, release, labels, cidrs=cidrs), reply)
        return self

    def answering(self, who: AddressedNode, reply: dict[str, Any]) -> "Survey":
        self.builder.add(who, reply)
        return self

    def down(self, name: str, message: str = "it did not answer in time") -> "Survey":
        self.builder.add_unread(node(name), "Unreachable", message)
        return self

    def audit(self) -> Audit:
        return self.builder.finish(datetime(2026, 3, 2, tzinfo=UTC), "https://cluster.example", "")


def rules(audit: Audit) -> dict[str, tuple[str, ...]]:
    return {finding.rule: finding.nodes for finding in audit.findings}
