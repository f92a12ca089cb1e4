"""What a layout is, how it is put on a node, and the parts that layouts share."""

import base64
import json
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Any, NamedTuple

from bundling.archives import File, Link, tar
from sandbox.control_plane import KUBELET_CONFIG, ControlPlane
from sandbox.node import Node

Files = Mapping[str, str | File | Link]
"""Files by their absolute path. A text that begins with `#!` is made executable."""

BOOT_DELAY = "/etc/delay-provisioning"
"""While this file exists, the program of a `boot_service` waits before it does anything."""

_UNITS = "/usr/lib/systemd/system"
_KUBEADM_FILES = (f"{_UNITS}/kubelet.service", f"{_UNITS}/kubelet.service.d", "/usr/bin/kubelet")


class Provisioning(NamedTuple):
    """What a distribution's installer knows of one node."""

    name: str
    address: str
    kubelet: Link
    """Put it at the path where the distribution has its kubelet."""
    control_plane: ControlPlane
    """It issues the node's credentials."""

    def build_kubeconfig(self, user: Mapping[str, object], **cluster: object) -> str:
        """Return a kubeconfig. It embeds the cluster's CA, unless `cluster` names a file."""
        cluster = {key.replace("_", "-"): value for key, value in cluster.items()}
        if "certificate-authority" not in cluster:
            cluster["certificate-authority-data"] = _encode(self.control_plane.authority)
        cluster["server"] = f"https://{self.control_plane.endpoint}"
        return json.dumps(
            {
                "apiVersion": "v1",
                "kind": "Config",
                "clusters": [{"name": "cluster", "cluster": cluster}],
                "users": [{"name": "kubelet", "user": user}],
                "contexts": [{"name": "own", "context": {"cluster": "cluster", "user": "kubelet"}}],
                "current-context": "own",
            },
            indent=2,
        )


class Layout(NamedTuple):
    files: Callable[[Provisioning], Files]
    enabled: tuple[str, ...] = ("kubelet.service",)
    """The units that start at each boot, beside containerd."""
    uses_kubeadm: bool = False
    """The files are added to kubeadm's, and the node joins with `kubeadm join`."""


def provision(node: Node, layout: Layout, control_plane: ControlPlane) -> None:
    """Put the layout on a node that has booted, and wait until the node can take pods."""
    kubelet = Link(node.run("readlink", "/usr/bin/kubelet").stdout.strip())
    wanted = " ".join(("systemd-journald.service", "containerd.service", *layout.enabled))
    files = {
        f"{_UNITS}/multi-user.target": f"[Unit]\nWants={wanted}\n",
        **layout.files(Provisioning(node.name, node.address, kubelet, control_plane)),
    }
    node.run("systemctl", "stop", "kubelet")
    if not layout.uses_kubeadm:
        node.run("rm", "-r", *_KUBEADM_FILES, "/etc/kubernetes")
    tree = {path.lstrip("/"): _to_entry(content) for path, content in files.items()}
    node.run("tar", "--extract", "--no-overwrite-dir", "--touch", "--directory=/", input=tar(tree))
    node.run("systemctl", "daemon-reload")
    if layout.uses_kubeadm:
        node.join()
    else:
        node.run("systemctl", "start", *layout.enabled)
        node.await_first_ready()


def build_config(authority: str, **fields: object) -> dict[str, Any]:
    """Return a KubeletConfiguration with these fields, and those that a sandbox node needs."""
    return KUBELET_CONFIG | {"authentication": {"x509": {"clientCAFile": authority}}} | fields


def embed_certificate(pem: str) -> dict[str, str]:
    """Return a kubeconfig's user that holds a copy of this certificate and its key."""
    key, end, certificate = pem.partition("-----END PRIVATE KEY-----\n")
    return {"client-certificate-data": _encode(certificate), "client-key-data": _encode(key + end)}


def boot_service(name: str, script: str, after: str = "containerd.service") -> Files:
    """Return a unit that runs this shell script once in each boot, and the script."""
    program = f"/usr/libexec/{name}"
    return {
        program: f"#!/bin/sh -eu\nwhile [ -e {BOOT_DELAY} ]; do sleep 0.2; done\n{script}",
        f"/etc/systemd/system/{name}.service": (
            f"[Unit]\nAfter={after}\n"
            f"[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart={program}\n"
        ),
    }


def write_command(path: str, text: str) -> str:
    """Return shell commands that write this text to a file."""
    return f"mkdir -p {PurePath(path).parent}\ncat > {path} <<'END'\n{text.rstrip()}\nEND\n"


def _encode(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def _to_entry(content: str | File | Link) -> File | Link:
    if not isinstance(content, str):
        return content
    return File(content.encode(), 0o755 if content.startswith("#!") else 0o644)
