"""kOps, after nodeup/pkg/model/kubelet.go in kubernetes/kops.

The unit has its one variable in double quotes, which systemd still splits into words. The
kubeconfig embeds the certificate and the CA, and each boot writes it again.
"""

import yaml

from sandbox.layouts.frame import (
    Files,
    Layout,
    Provisioning,
    boot_service,
    build_config,
    embed_certificate,
    write_command,
)

_AUTHORITY = "/srv/kubernetes/ca.crt"
_CONFIG = "/var/lib/kubelet/kubelet.conf"
_KUBECONFIG = "/var/lib/kubelet/kubeconfig"

_UNIT = """\
[Unit]
After=containerd.service

[Service]
EnvironmentFile=/etc/sysconfig/kubelet
ExecStart=/usr/local/bin/kubelet "$DAEMON_ARGS"
Restart=always
RestartSec=2s
StartLimitInterval=0
KillMode=process
User=root
"""


def _build_files(node: Provisioning) -> Files:
    user = embed_certificate(node.control_plane.issue_certificate(node.name))
    flags = (
        f"--hostname-override={node.name} --kubeconfig={_KUBECONFIG} --v=2 "
        "--feature-gates=GracefulNodeShutdown=false,RotateKubeletServerCertificate=true "
        f"--runtime-request-timeout=15m0s --config={_CONFIG}"
    )
    nodeup = write_command(_KUBECONFIG, node.build_kubeconfig(user)) + "systemctl start kubelet\n"
    return {
        "/usr/local/bin/kubelet": node.kubelet,
        "/usr/lib/systemd/system/kubelet.service": _UNIT,
        "/etc/sysconfig/kubelet": f'DAEMON_ARGS="{flags}"\nHOME="/root"\n',
        _AUTHORITY: node.control_plane.authority,
        _CONFIG: yaml.safe_dump(build_config(_AUTHORITY)),
        **boot_service("kops-configuration", nodeup),
    }


LAYOUT = Layout(_build_files, enabled=("kops-configuration.service",))
