"""Node images that join with kubeadm, and add to its unit.

They are written after images/base in kubernetes-sigs/kind, and images/capi in
kubernetes-sigs/image-builder.
"""

from sandbox.layouts.frame import Files, Layout, Provisioning, write_command

_DROP_INS = "/usr/lib/systemd/system/kubelet.service.d"
_CONFIG_DIR = "/var/lib/kubelet/kubelet.conf.d"

_KIND_UNIT = """\
[Unit]
ConditionPathExists=/var/lib/kubelet/config.yaml
After=containerd.service

[Service]
ExecStart=/usr/bin/kubelet
Restart=always
StartLimitInterval=0
RestartSec=1s
Slice=kubelet.slice
KillMode=process
"""

_SIZING = """\
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
systemReserved:
  cpu: 70m
  memory: 255Mi
"""


def _build_kind_files(node: Provisioning) -> Files:
    """Return a unit that waits for kubeadm, and comes back a second after each crash."""
    return {
        "/etc/systemd/system/kubelet.service": _KIND_UNIT,
        "/etc/systemd/system/kubelet.service.d/11-kind.conf": (
            '[Service]\nExecStartPre=/bin/sh -euc "if [ ! -d /run/kind ]; then mkdir /run/kind; fi"\n'  # noqa: E501
        ),
        "/etc/default/kubelet": f"KUBELET_EXTRA_ARGS=--provider-id=kind://docker/kind/{node.name}\n",
    }


def _build_cluster_api_files(_: Provisioning) -> Files:
    """Return a unit whose every start writes a drop-in for the kubelet, which sorts after ours.

    If another drop-in has the same field, it neither writes its own nor removes it.
    """
    program = "/usr/libexec/kubernetes/kubelet-resource-sizing.sh"
    name = "kubelet-resource-sizing.conf"
    script = (
        f"#!/bin/sh -eu\n! grep -qrs --exclude={name} systemReserved {_CONFIG_DIR} || exit 0\n"
        + write_command(f"{_CONFIG_DIR}/{name}", _SIZING)
    )
    return {
        f"{_DROP_INS}/11-resource-sizing.conf": f"""\
[Service]
Environment="KUBELET_CONFIG_ARGS=--config=/var/lib/kubelet/config.yaml --config-dir {_CONFIG_DIR}"
Environment=KUBELET_CONFIG_DROPIN_DIR_ALPHA=on
EnvironmentFile=-/etc/sysconfig/kubelet
ExecStartPre={program}
""",
        "/etc/sysconfig/kubelet": "KUBELET_EXTRA_ARGS=\n",
        program: script,
    }


KIND = Layout(_build_kind_files, uses_kubeadm=True)
CLUSTER_API = Layout(_build_cluster_api_files, uses_kubeadm=True)
