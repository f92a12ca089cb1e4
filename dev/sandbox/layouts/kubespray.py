"""Kubespray, after roles/kubernetes/node in kubernetes-sigs/kubespray.

The command is a list of variables, most of them unset, and one has a value of several lines. Two
things are added that a cluster gains with age. Its kubeconfig embeds a certificate that the API
server no longer takes, while the kubelet uses the one that it has rotated since. And an operator's
drop-in reads more variables through a wildcard.
"""

import yaml

from bundling.archives import Link
from sandbox.layouts.frame import Files, Layout, Provisioning, build_config, embed_certificate

_AUTHORITY = "/etc/kubernetes/ssl/ca.crt"
_CONFIG = "/etc/kubernetes/kubelet-config.yaml"
_ROTATED = "/var/lib/kubelet/pki/kubelet-client-2026-01-01-00-00-00.pem"

_UNIT = """\
[Unit]
After=containerd.service
Wants=containerd.service

[Service]
EnvironmentFile=-/etc/kubernetes/kubelet.env
ExecStart=/usr/local/bin/kubelet \\
\t\t$KUBE_LOGTOSTDERR \\
\t\t$KUBE_LOG_LEVEL \\
\t\t$KUBELET_ADDRESS \\
\t\t$KUBELET_PORT \\
\t\t$KUBELET_HOSTNAME \\
\t\t$KUBELET_ARGS \\
\t\t$KUBELET_VOLUME_PLUGIN \\
\t\t$KUBELET_CLOUDPROVIDER
Restart=always
RestartSec=10s
"""


def _build_files(node: Provisioning) -> Files:
    old = node.control_plane.issue_certificate(node.name, trusted=False)
    environment = f"""\
KUBE_LOG_LEVEL="--v=2"
KUBELET_ADDRESS="--node-ip={node.address}"
KUBELET_HOSTNAME="--hostname-override={node.name}"

KUBELET_ARGS="--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf \\
--config={_CONFIG} \\
--kubeconfig=/etc/kubernetes/kubelet.conf \\
--container-runtime-endpoint=unix:///var/run/containerd/containerd.sock \\
  "
KUBELET_CLOUDPROVIDER=""

PATH=/usr/local/bin:/usr/sbin:/usr/bin
"""
    return {
        "/usr/local/bin/kubelet": node.kubelet,
        "/etc/systemd/system/kubelet.service": _UNIT,
        "/etc/systemd/system/kubelet.service.d/site.conf": (
            "[Service]\nEnvironmentFile=-/etc/kubernetes/kubelet.env.d/*.env\n"
        ),
        "/etc/kubernetes/kubelet.env": environment,
        "/etc/kubernetes/kubelet.env.d/site.env": 'KUBELET_PORT="--port=10250 --max-pods=90"\n',
        "/etc/kubernetes/kubelet.conf": node.build_kubeconfig(embed_certificate(old)),
        _AUTHORITY: node.control_plane.authority,
        _CONFIG: yaml.safe_dump(build_config(_AUTHORITY, rotateCertificates=True)),
        _ROTATED: node.control_plane.issue_certificate(node.name),
        "/var/lib/kubelet/pki/kubelet-client-current.pem": Link(_ROTATED),
    }


LAYOUT = Layout(_build_files)
