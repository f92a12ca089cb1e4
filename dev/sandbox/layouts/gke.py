"""GKE on Ubuntu, after cluster/gce/gci/configure-helper.sh in kubernetes/kubernetes.

Each boot writes the unit itself, reloads systemd and starts the kubelet, under systemd's watchdog.
The binaries are in /home. An exec plugin supplies the client certificate, and keeps a cache.
"""

import json

import yaml

from sandbox.layouts.frame import (
    Files,
    Layout,
    Provisioning,
    boot_service,
    build_config,
    write_command,
)

_HOME = "/home/kubernetes"
_AUTHORITY = "/etc/srv/kubernetes/pki/ca-certificates.crt"
_KUBECONFIG = "/var/lib/kubelet/kubeconfig"
_EXEC_API = "client.authentication.k8s.io/v1beta1"

_UNIT = f"""\
[Unit]
Requires=network-online.target
After=network-online.target

[Service]
Restart=always
RestartSec=10
WatchdogSec=30s
EnvironmentFile=/etc/default/kubelet
ExecStart={_HOME}/bin/kubelet $KUBELET_OPTS
"""

# It stands in for gke-exec-auth-plugin. Unlike that, it also checks what it is told of the cluster.
_PLUGIN = f"""\
#!/bin/sh -eu
case $KUBERNETES_EXEC_INFO in *'"certificate-authority-data":'*'"LS0t'*) ;; *) exit 1 ;; esac
case $KUBERNETES_EXEC_INFO in *'"config":'*'"audience":'*) ;; *) exit 1 ;; esac
mkdir -p "$2"
cat {_HOME}/credential.json > "$2/cached.$$"
mv "$2/cached.$$" "$2/cached.json"
cat "$2/cached.json"
"""


def _build_files(node: Provisioning) -> Files:
    plugin = {
        "apiVersion": _EXEC_API,
        "command": f"{_HOME}/bin/gke-exec-auth-plugin",
        "args": ["--cache-dir", "/var/lib/kubelet/pki/"],
        "provideClusterInfo": True,
    }
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "nodes"}}
    pem = node.control_plane.issue_certificate(node.name)
    status = {"clientCertificateData": pem, "clientKeyData": pem}
    options = (
        f"--v=2 --cert-dir=/var/lib/kubelet/pki/ --kubeconfig={_KUBECONFIG} --max-pods=110 "
        f"--volume-plugin-dir={_HOME}/flexvolume --node-status-max-images=25 --registry-qps=10 "
        f"--config {_HOME}/kubelet-config.yaml"
    )
    written = {
        _AUTHORITY: node.control_plane.authority,
        _KUBECONFIG: node.build_kubeconfig(
            {"exec": plugin}, certificate_authority=_AUTHORITY, extensions=[extension]
        ),
        f"{_HOME}/kubelet-config.yaml": yaml.safe_dump(build_config(_AUTHORITY)),
        "/etc/default/kubelet": f'KUBELET_OPTS="{options}"',
        "/etc/systemd/system/kubelet.service": _UNIT,
    }
    configure = "".join(write_command(path, text) for path, text in written.items())
    return {
        f"{_HOME}/bin/kubelet": node.kubelet,
        f"{_HOME}/bin/gke-exec-auth-plugin": _PLUGIN,
        f"{_HOME}/credential.json": json.dumps(
            {"apiVersion": _EXEC_API, "kind": "ExecCredential", "status": status}
        ),
        **boot_service(
            "kube-node-configuration",
            f"{configure}systemctl daemon-reload\nsystemctl start kubelet\n",
        ),
    }


LAYOUT = Layout(_build_files, enabled=("kube-node-configuration.service",))
