"""AKS on Ubuntu, after Azure/AgentBaker.

The kubelet has no --config, so it starts from its legacy defaults and nearly everything is a flag.
A drop-in of the image replaces the unit's command. The kubelet gets its certificate with a
bootstrap token, and then writes its own kubeconfig.
"""

from sandbox.layouts.frame import Files, Layout, Provisioning

_AUTHORITY = "/etc/kubernetes/certs/ca.crt"
_BOOTSTRAP = "/var/lib/kubelet/bootstrap-kubeconfig"
_DROP_INS = "/etc/systemd/system/kubelet.service.d"

_COMMAND = """\
/usr/local/bin/kubelet \\
        --enable-server \\
        --node-labels="${KUBELET_NODE_LABELS}" \\
        --v=2 \\
        $KUBELET_TLS_BOOTSTRAP_FLAGS \\
        $KUBELET_CONFIG_FILE_FLAGS \\
        $KUBELET_CONTAINERD_FLAGS \\
        $KUBELET_FLAGS"""

_UNIT = f"""\
[Unit]
ConditionPathExists=/usr/local/bin/kubelet
After=containerd.service

[Service]
Restart=always
RestartSec=2
EnvironmentFile=/etc/default/kubelet
SuccessExitStatus=143
ExecStartPre=/bin/sh -c "mountpoint -q /var/lib/kubelet || mount -B /var/lib/kubelet /var/lib/kubelet"
ExecStartPre=/bin/mount --make-shared /var/lib/kubelet
ExecStart={_COMMAND} --volume-plugin-dir=/etc/kubernetes/volumeplugins
"""  # noqa: E501

_FLAGS = (
    *("--address=0.0.0.0", "--anonymous-auth=false", "--authentication-token-webhook=true"),
    *("--authorization-mode=Webhook", f"--client-ca-file={_AUTHORITY}", "--event-qps=0"),
    *("--cluster-dns=10.96.0.10", "--cluster-domain=cluster.local", "--max-pods=30"),
    *("--container-log-max-size=50M", "--enforce-node-allocatable=pods", "--read-only-port=0"),
    *("--eviction-hard=memory.available<100Mi", "--kube-reserved=cpu=100m,memory=650Mi"),
    *("--image-gc-high-threshold=100", "--fail-swap-on=false", "--rotate-certificates=true"),
    "--pod-manifest-path=/etc/kubernetes/manifests",
)


def _build_files(node: Provisioning) -> Files:
    user = {"token": node.control_plane.join_token}
    return {
        "/usr/local/bin/kubelet": node.kubelet,
        "/etc/systemd/system/kubelet.service": _UNIT,
        f"{_DROP_INS}/10-containerd.conf": (
            '[Service]\nEnvironment="KUBELET_CONTAINERD_FLAGS=--runtime-request-timeout=15m '
            '--container-runtime-endpoint=unix:///run/containerd/containerd.sock"\n'
        ),
        f"{_DROP_INS}/10-tlsbootstrap.conf": (
            '[Service]\nEnvironment="KUBELET_TLS_BOOTSTRAP_FLAGS='
            f'--kubeconfig /var/lib/kubelet/kubeconfig --bootstrap-kubeconfig {_BOOTSTRAP}"\n'
        ),
        f"{_DROP_INS}/11-kubelet-config-flags.conf": (
            f"[Service]\nExecStart=\nExecStart={_COMMAND}\n"
        ),
        "/etc/default/kubelet": (
            f"KUBELET_FLAGS={' '.join(_FLAGS)}\n"
            "KUBELET_NODE_LABELS=agentpool=pool1,kubernetes.azure.com/mode=user\n"
        ),
        "/etc/kubernetes/manifests/.keep": "",
        _AUTHORITY: node.control_plane.authority,
        _BOOTSTRAP: node.build_kubeconfig(user, certificate_authority=_AUTHORITY),
    }


LAYOUT = Layout(_build_files)
