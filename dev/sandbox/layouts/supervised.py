"""k3s, RKE2 and k0s, which start the kubelet themselves. stand_in.py plays their part.

They follow pkg/daemons/agent in k3s-io/k3s, pkg/executor/staticpod in rancher/rke2, and
pkg/component/worker and pkg/supervisor in k0sproject/k0s.
"""

import json
import re
import sys
from pathlib import Path

import yaml

from sandbox.layouts.frame import Files, Layout, Provisioning, build_config, embed_certificate
from sandbox.layouts.stand_in import PROVIDED

RKE2_DATA = "/home/rke2 data"
"""An unusual data directory, in a place that the agent's unit makes read-only by default."""

_AUTHORITY = f"{PROVIDED}/ca.crt"
_UNITS = "/etc/systemd/system"
_K3S_SOCKET = "unix:///run/k3s/containerd/containerd.sock"

_UNIT = """\
[Service]
Type={type}
ExecStart={command}
ExecStopPost=-/usr/bin/systemctl stop containerd
KillMode=process
Delegate=yes
TimeoutStartSec=0
Restart=always
RestartSec=5s
"""
_LEFT_OVER = "[Service]\nExecStart=/usr/bin/kubelet\n[Install]\nWantedBy=multi-user.target\n"


def _build_common(node: Provisioning, name: str, version: str, socket: str) -> Files:
    user = embed_certificate(node.control_plane.issue_certificate(node.name))
    kubeconfig = json.loads(node.build_kubeconfig(user))
    if name != "k0s":
        local = {"server": "https://127.0.0.1:6444", "tls-server-name": "kubernetes"}
        kubeconfig["clusters"][0]["cluster"] |= local
    program = Path(__file__).with_name("stand_in.py").read_text()
    release = re.findall(r"1\.\d+", node.kubelet.target)[-1]
    return {
        f"/usr/local/bin/{name}": f"#!{sys.executable} -IS\n{program}",
        _AUTHORITY: node.control_plane.authority,
        f"{PROVIDED}/kubeconfig": json.dumps(kubeconfig),
        f"{PROVIDED}/config": yaml.safe_dump(
            build_config(_AUTHORITY, containerRuntimeEndpoint=socket)
        ),
        f"{PROVIDED}/server": node.control_plane.endpoint,
        f"{PROVIDED}/version": version.format(f"v{release}.0"),
    }


def _build_k3s(node: Provisioning) -> Files:
    version = "k3s version {}+k3s1 (0a1b2c3d)\ngo version go1.24.9\n"
    command = "/usr/local/bin/k3s \\\n    server \\\n\t'--disable=traefik' \\\n"
    return {
        **_build_common(node, "k3s", version, _K3S_SOCKET),
        "/etc/rancher/k3s/config.yaml": json.dumps({"kubelet-arg": ["pods-per-core=90"]}),
        "/var/lib/rancher/k3s/data/current/bin/k3s-server": node.kubelet,
        f"{_UNITS}/k3s.service": _UNIT.format(type="notify", command=command),
        f"{_UNITS}/kubelet.service": _LEFT_OVER,
    }


def _build_rke2(node: Provisioning) -> Files:
    settings = {"data-dir": RKE2_DATA, "kubelet-arg": ["pods-per-core=90"]}
    return {
        **_build_common(node, "rke2", "rke2 version {}+rke2r1 (0a1b2c3d)\n", _K3S_SOCKET),
        "/etc/rancher/rke2/config.yaml": json.dumps(settings),
        f"{RKE2_DATA}/bin/kubelet": node.kubelet,
        # Its installer writes both units, and the operator enables one.
        **{
            f"{_UNITS}/rke2-{role}.service": _UNIT.format(
                type="notify", command=f"/usr/local/bin/rke2 {role}"
            )
            for role in ("server", "agent")
        },
    }


def _build_k0s(node: Provisioning) -> Files:
    extra = r"--kubelet-extra-args=--pods-per-core=90\x20--event-qps=7"
    command = f"/usr/local/bin/k0s worker {extra} --token-file=/etc/k0s/token"
    return {
        **_build_common(node, "k0s", "{}+k0s.0\n", "unix:///run/k0s/containerd.sock"),
        "/var/lib/k0s/bin/kubelet": node.kubelet,
        f"{_UNITS}/k0sworker.service": _UNIT.format(type="simple", command=command),
    }


K3S = Layout(_build_k3s, enabled=("k3s.service",))
RKE2 = Layout(_build_rke2, enabled=("rke2-agent.service",))
K0S = Layout(_build_k0s, enabled=("k0sworker.service",))
