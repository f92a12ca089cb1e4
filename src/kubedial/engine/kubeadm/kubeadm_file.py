"""Reads what kubeadm's Init-, Join- and ClusterConfiguration say about the kubelet."""

import contextlib
import ipaddress
import posixpath
from typing import Any

from kubedial.engine.documents import DocumentError, DocumentNode, read_documents
from kubedial.engine.findings import FieldPath
from kubedial.engine.layers import File

JOIN = "JoinConfiguration"
_INIT = "InitConfiguration"
_DNS_OFFSET = 10


class KubeadmFile:
    """kubeadm's documents in a file. A file that has none gives kubeadm's defaults."""

    def __init__(self, file: File, prefer: str = _INIT) -> None:
        """`prefer` chooses the kind if the file has both an Init- and a JoinConfiguration."""
        roots: list[DocumentNode] = []
        with contextlib.suppress(DocumentError):  # Whoever loads the file reports that.
            roots = [document.root for document in read_documents(file)]
        nodes = [root for root in roots if root.get("kind") in (_INIT, JOIN)]
        self.node = max(nodes, key=lambda root: root.get("kind") == prefer, default=None)
        self._cluster = next((r for r in roots if r.get("kind") == "ClusterConfiguration"), None)

    @property
    def is_join(self) -> bool:
        return self.node is not None and self.node.get("kind") == JOIN

    def registration(self, key: str) -> DocumentNode | None:
        """Return a non-empty string field of `nodeRegistration`, such as `name`."""
        found = self.node.find("nodeRegistration", key) if self.node else None
        return found if found and found.value and isinstance(found.value, str) else None

    def socket(self) -> DocumentNode | None:
        found = self.registration("criSocket")
        if found is None or "://" in found.value:
            return found
        return DocumentNode(f"unix://{found.value}", found.origin)

    def flags(self) -> list[tuple[str, DocumentNode]]:
        """Return the flags in `kubeletExtraArgs`, which is a map up to v1beta3 and then a list."""
        given = self.node.get("nodeRegistration", "kubeletExtraArgs") if self.node else None
        if isinstance(given, dict):
            pairs = [(name, node.value, node) for name, node in given.items()]
        else:
            items = given if isinstance(given, list) else []
            pairs = [(item.get("name"), item.get("value"), item) for item in items]
        return [(f"--{name}={_format_flag_value(value)}", node) for name, value, node in pairs]

    def kubelet_defaults(self) -> dict[FieldPath, Any]:
        """Return the values that kubeadm gives to fields that the configuration leaves unset."""
        certificates = self._cluster_setting("certificatesDir") or "/etc/kubernetes/pki"
        client_ca = posixpath.normpath(f"{certificates}/ca.crt")
        return {
            ("staticPodPath",): "/etc/kubernetes/manifests",
            ("clusterDNS",): [self._dns_address()],
            ("clusterDomain",): self._cluster_setting("networking", "dnsDomain") or "cluster.local",
            ("authentication", "anonymous", "enabled"): False,
            ("authentication", "webhook", "enabled"): True,
            ("authentication", "x509", "clientCAFile"): client_ca,
            ("authorization", "mode"): "Webhook",
            ("healthzBindAddress",): "127.0.0.1",
            ("healthzPort",): 10248,
            ("cgroupDriver",): "systemd",
            ("rotateCertificates",): True,
        }

    def _dns_address(self) -> str:
        first = self._cluster_setting("networking", "serviceSubnet").partition(",")[0].strip()
        try:
            return str(ipaddress.ip_network(first, strict=False)[_DNS_OFFSET])
        except (ValueError, IndexError):
            return "10.96.0.10"

    def _cluster_setting(self, *path: str) -> str:
        value = self._cluster.get(*path) if self._cluster else None
        return value if isinstance(value, str) else ""


def _format_flag_value(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, str | int | float) else ""
