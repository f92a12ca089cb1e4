"""EKS on Amazon Linux 2023, after nodeadm in awslabs/amazon-eks-ami.

Each boot writes the configuration, the kubeconfig and the flags again. nodeadm keeps the flags in a
Go map, so their order is new each time. The kubelet signs in with a token from an exec plugin, and
has no client certificate. Its serving certificate is from the cluster, and its node's name is not
the machine's. protectKernelDefaults is left out, because the agent would see the host's sysctls.
"""

import json
from functools import partial

from sandbox.layouts.frame import (
    Files,
    Layout,
    Provisioning,
    boot_service,
    build_config,
    write_command,
)

_AUTHORITY = "/etc/kubernetes/pki/ca.crt"
_CONFIG = "/etc/kubernetes/kubelet/config.json"
_KUBECONFIG = "/var/lib/kubelet/kubeconfig"
_SERVING_CERTIFICATE = "/var/lib/kubelet/pki/kubelet-server-current.pem"
_ENVIRONMENT = "/etc/eks/kubelet/environment"

_UNIT = f"""\
[Unit]
After=containerd.service
Requires=containerd.service

[Service]
Slice=runtime.slice
EnvironmentFile={_ENVIRONMENT}
ExecStart=/usr/bin/kubelet $NODEADM_KUBELET_ARGS
Restart=on-failure
RestartForceExitStatus=SIGPIPE
RestartSec=5
KillMode=process
"""

# What an operator adds behind a proxy. Nothing listens there, so NO_PROXY has to be obeyed.
_PROXY = """\
[Service]
Environment=HTTPS_PROXY=http://127.0.0.1:3128 NO_PROXY=localhost,10.0.0.0/8
Environment=PATH=/opt/aws/bin:/usr/sbin:/usr/bin
"""

# It stands in for `aws eks get-token`, and fails without the variables of the kubelet's unit.
_PLUGIN = """\
#!/bin/sh -eu
: "$HTTPS_PROXY"
printf '{"apiVersion": "client.authentication.k8s.io/v1beta1", "kind": "ExecCredential",
  "status": {"token": "%s"}}' "$(cat "$AWS_SHARED_CREDENTIALS_FILE")"
"""


def _build_files(node: Provisioning, *, has_user_config: bool) -> Files:
    plugin = {"apiVersion": "client.authentication.k8s.io/v1beta1", "command": "aws"}
    kubeconfig = node.build_kubeconfig({"exec": plugin}, certificate_authority=_AUTHORITY)
    config = build_config(
        _AUTHORITY,
        maxPods=58,
        kubeReserved={"cpu": "70m", "memory": "893Mi"},
        kubeReservedCgroup="/runtime",
        systemReservedCgroup="/system",
        serverTLSBootstrap=True,
        providerID=f"aws:///eu-west-1a/{node.name}",
    )
    written = {
        _AUTHORITY: node.control_plane.authority,
        _CONFIG: json.dumps(config, indent=4),
        _KUBECONFIG: kubeconfig,
        # EKS approves a node's request for this, which nothing in a sandbox does.
        _SERVING_CERTIFICATE: node.control_plane.issue_certificate(node.name),
    }
    flags = [
        *(f"--config={_CONFIG}", f"--kubeconfig={_KUBECONFIG}", "--cloud-provider=external"),
        *(f"--hostname-override={node.name}", f"--node-ip={node.address}"),
    ]
    if has_user_config:
        header = {key: config[key] for key in ("apiVersion", "kind")}
        written[f"{_CONFIG}.d/40-nodeadm.conf"] = json.dumps(header | {"maxPods": 60}, indent=4)
        flags.append(f"--config-dir={_CONFIG}.d")
    configure = f"""\
hostname ip-{node.address.replace(".", "-")}
{"".join(write_command(path, text) for path, text in written.items())}\
mkdir -p "$(dirname {_ENVIRONMENT})"
cat > {_ENVIRONMENT} <<END
NODEADM_KUBELET_ARGS=$(shuf -e -- {" ".join(flags)} | paste -sd' ')
KUBELET_CONFIG_DROPIN_DIR_ALPHA=on
AWS_SHARED_CREDENTIALS_FILE=/eks-hybrid/.aws/credentials
END
"""
    return {
        "/usr/bin/kubelet": node.kubelet,
        "/etc/systemd/system/kubelet.service": _UNIT,
        "/etc/systemd/system/kubelet.service.d/http-proxy.conf": _PROXY,
        "/opt/aws/bin/aws": _PLUGIN,
        "/eks-hybrid/.aws/credentials": node.control_plane.issue_token(node.name),
        **boot_service("nodeadm-config", configure),
        **boot_service("nodeadm-run", "systemctl start kubelet\n", after="nodeadm-config.service"),
    }


_ENABLED = ("nodeadm-config.service", "nodeadm-run.service")

LAYOUT = Layout(partial(_build_files, has_user_config=False), _ENABLED)

WITH_CONFIG_DIR = Layout(partial(_build_files, has_user_config=True), _ENABLED)
"""A NodeConfig with `spec.kubelet.config`, for which nodeadm adds --config-dir and a drop-in."""
