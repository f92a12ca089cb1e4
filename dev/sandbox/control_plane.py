"""etcd, the API server and its controllers as plain processes, set up by kubeadm's own phases."""

import base64
import http.client
import json
import os
import secrets
import shutil
import ssl
from collections.abc import Iterable
from typing import Any

import yaml

from sandbox.footprint import Footprint
from sandbox.network import CONTROL_PLANE_ADDRESS, Network
from sandbox.processes import Argument, Daemon, run
from sandbox.releases import binaries, etcd_binary, resolve_version, server_binaries
from sandbox.waiting import wait_for

CRI_SOCKET = "unix:///run/containerd/containerd.sock"
_ETCD_URL = "http://127.0.0.1:2379"

KUBELET_CONFIG = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"x509": {"clientCAFile": "/etc/kubernetes/pki/ca.crt"}},
    "cgroupDriver": "cgroupfs",  # nodes have no D-Bus, which the systemd driver needs
    "resolvConf": "/etc/resolv.conf",
    # The host's swap, and how full its disk is, must not decide what happens on a node.
    "failSwapOn": False,
    "evictionHard": {"memory.available": "100Mi"},
    "imageGCHighThresholdPercent": 100,
}


def is_ready(node_or_pod: dict[str, Any]) -> bool:
    conditions = node_or_pod.get("status", {}).get("conditions", [])
    return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)


class ControlPlane:
    def __init__(self, footprint: Footprint, network: Network, release: str) -> None:
        self._footprint = footprint
        self._network = network
        self.release = release
        self._pki = footprint.directory / "pki"
        # Since 1.29, plain `admin` has no rights until kubeadm makes a binding for it.
        self._admin_conf = self._pki / ("admin.conf" if release == "1.21" else "super-admin.conf")
        self._admin_pem = self._pki / "admin.pem"
        # For service accounts too: kubeadm makes their own only on a host with a default route.
        self._signing_key = self._pki / "apiserver.key"
        self._token_file = footprint.directory / "join-token"
        self._node_tokens = self._pki / "node-tokens.csv"
        self._kubeadm_config = footprint.directory / "kubeadm.yaml"
        self.kubeconfig = footprint.directory / "kubeconfig"

    @property
    def endpoint(self) -> str:
        return f"{CONTROL_PLANE_ADDRESS}:{self._network.api_port}"

    @property
    def join_token(self) -> str:
        return self._token_file.read_text()

    @property
    def authority(self) -> str:
        """The certificate of the cluster's CA."""
        return (self._pki / "ca.crt").read_text()

    def issue_certificate(self, node: str, *, trusted: bool = True) -> str:
        """Return a key and a client certificate for a node. An untrusted one signs itself."""
        signer = ("-CA", self._pki / "ca.crt", "-CAkey", self._pki / "ca.key") if trusted else ()
        return run(
            *("openssl", "req", "-x509", "-noenc", "-keyout", "-", "-days", "365", *signer),
            *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
            *("-subj", f"/O=system:nodes/CN=system:node:{node}"),
            *("-addext", "basicConstraints=CA:FALSE", "-addext", "extendedKeyUsage=clientAuth"),
        ).stdout

    def issue_token(self, node: str) -> str:
        """Return a token with a node's identity. A new one takes a restart of the API server."""
        for line in self._node_tokens.read_text().splitlines():
            token, _, holder, _ = line.split(",")
            if holder == node:
                return token
        token = self._add_token(node)
        self.stop_api_server()
        self.start_api_server()
        return token

    def _add_token(self, node: str) -> str:
        token = secrets.token_hex(16)
        with self._node_tokens.open("a") as tokens:
            tokens.write(f"{token},system:node:{node},{node},system:nodes\n")
        return token

    def start(self, token_holders: Iterable[str]) -> None:
        """Return once a node can join, and a pod can be created. These nodes get a token now."""
        self._start_etcd()
        self._issue_credentials()
        for node in token_holders:
            self._add_token(node)
        self.start_api_server()
        self._publish_join_settings()
        controllers = self._start_controllers()

        def settled() -> bool:
            controllers.require_running()
            cluster_info = self.get("/api/v1/namespaces/kube-public/configmaps/cluster-info")
            return "jws-kubeconfig-" in (cluster_info or "") and bool(
                self.get("/api/v1/namespaces/default/serviceaccounts/default")
            )

        wait_for(settled, "the controllers to sign cluster-info and create service accounts")

    def start_api_server(self) -> None:
        pki = self._pki
        server = self._spawn_server(
            "kube-apiserver",
            f"--etcd-servers={_ETCD_URL}",
            f"--advertise-address={CONTROL_PLANE_ADDRESS}",
            f"--secure-port={self._network.api_port}",
            "--service-cluster-ip-range=10.96.0.0/12",
            "--authorization-mode=Node,RBAC",
            "--enable-admission-plugins=NodeRestriction,OwnerReferencesPermissionEnforcement",
            "--enable-bootstrap-token-auth",
            f"--token-auth-file={self._node_tokens}",
            "--allow-privileged",
            f"--client-ca-file={pki}/ca.crt",
            f"--tls-cert-file={pki}/apiserver.crt",
            f"--tls-private-key-file={pki}/apiserver.key",
            f"--kubelet-client-certificate={pki}/apiserver-kubelet-client.crt",
            f"--kubelet-client-key={pki}/apiserver-kubelet-client.key",
            "--kubelet-preferred-address-types=InternalIP",
            f"--service-account-key-file={self._signing_key}",
            f"--service-account-signing-key-file={self._signing_key}",
            "--service-account-issuer=https://kubernetes.default.svc",
        )

        def ready() -> str | None:
            server.require_running()
            return self.get("/readyz")

        wait_for(ready, "the API server to be ready", timeout=120)

    def stop_api_server(self) -> None:
        self._footprint.daemon("kube-apiserver").kill()

    def copy_etcd(self, source: str, target: str) -> None:
        """Stop etcd and the API server, replace one data directory by another, and start them."""
        self.stop_api_server()
        self._footprint.daemon("etcd").terminate()
        shutil.rmtree(self._footprint.directory / target, ignore_errors=True)
        shutil.copytree(self._footprint.directory / source, self._footprint.directory / target)
        self._start_etcd()
        self.start_api_server()

    def stop_controllers(self) -> None:
        for name in ("kube-controller-manager", "kube-scheduler"):
            self._footprint.daemon(name).kill()

    def get(self, path: str) -> str | None:
        """Return the API server's answer, or None on an error. This is cheaper than kubectl."""
        tls = ssl.create_default_context(cafile=self._pki / "ca.crt")
        tls.load_cert_chain(self._admin_pem)
        connection = http.client.HTTPSConnection(
            "127.0.0.1", self._network.api_port, context=tls, timeout=10
        )
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.read().decode() if response.status == http.HTTPStatus.OK else None
        except (OSError, http.client.HTTPException):
            return None
        finally:
            connection.close()

    def get_object(self, path: str) -> dict[str, Any]:
        """Return the API server's answer as parsed JSON, which is empty on an error."""
        found: dict[str, Any] = json.loads(self.get(path) or "{}")
        return found

    def _start_etcd(self) -> None:
        self._spawn(
            "etcd",
            etcd_binary(),
            f"--data-dir={self._footprint.directory}/etcd",
            f"--listen-client-urls={_ETCD_URL}",
            f"--advertise-client-urls={_ETCD_URL}",
            "--listen-peer-urls=http://127.0.0.1:2380",
            "--unsafe-no-fsync",  # the data ends with the sandbox
        )

    def _issue_credentials(self) -> None:
        # Random, because every user of the host can reach the API server on its loopback.
        self._token_file.write_text(f"{secrets.token_hex(3)}.{secrets.token_hex(8)}")
        self._kubeadm_config.write_text(yaml.safe_dump_all(self._kubeadm_documents()))
        # Only the keys that something here uses, since each takes time to make.
        for certificate in ("ca", "apiserver", "apiserver-kubelet-client"):
            self._kubeadm("certs", certificate)
        self._kubeadm("kubeconfig", self._admin_conf.stem, f"--kubeconfig-dir={self._pki}")

        kubeconfig = self._admin_conf.read_text()
        self.kubeconfig.write_text(kubeconfig.replace(CONTROL_PLANE_ADDRESS, "127.0.0.1"))
        admin = yaml.safe_load(kubeconfig)["users"][0]["user"]
        pair = (admin["client-certificate-data"], admin["client-key-data"])
        self._admin_pem.write_bytes(b"".join(map(base64.b64decode, pair)))

    def _publish_join_settings(self) -> None:
        # cluster-info takes its address from this file, so it must be one that nodes can reach.
        as_admin = f"--kubeconfig={self._admin_conf}"
        # In the background: older releases go on to wait for a control-plane Node, which we lack.
        upload = self._spawn("kubeadm", *self._phase("upload-config", "all", as_admin))
        self._kubeadm("bootstrap-token", as_admin)
        run(
            *(binaries(self.release) / "kubectl", f"--kubeconfig={self.kubeconfig}"),
            f"--cache-dir={self._footprint.directory}/kubectl-cache",
            *("create", "clusterrolebinding", "apiserver-to-kubelet"),
            *("--clusterrole=system:kubelet-api-admin", "--user=kube-apiserver-kubelet-client"),
        )
        bindings = "/apis/rbac.authorization.k8s.io/v1/namespaces/kube-system/rolebindings"

        def uploaded() -> bool:
            had_ended = not upload.running
            if "kubeadm:kubelet-config" in (self.get(bindings) or ""):
                return True
            if had_ended:
                raise upload.exit_error()
            return False

        wait_for(uploaded, "kubeadm to upload the kubelet's configuration")
        upload.kill()

    def _start_controllers(self) -> Daemon:
        # Without a lease to lose, both outlive a stop of the API server.
        common = (f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0")
        self._spawn_server("kube-scheduler", *common)
        return self._spawn_server(
            "kube-controller-manager",
            *common,
            "--controllers=*,bootstrapsigner,tokencleaner",
            "--kube-api-qps=200",
            "--kube-api-burst=400",
            # It creates this directory, which by default is on the host.
            f"--flex-volume-plugin-dir={self._footprint.directory}/volume-plugins",
            f"--root-ca-file={self._pki}/ca.crt",
            f"--service-account-private-key-file={self._signing_key}",
            f"--cluster-signing-cert-file={self._pki}/ca.crt",
            f"--cluster-signing-key-file={self._pki}/ca.key",
        )

    def _kubeadm_documents(self) -> list[object]:
        api_version = f"kubeadm.k8s.io/{'v1beta2' if self.release == '1.21' else 'v1beta3'}"
        init = {
            "apiVersion": api_version,
            "kind": "InitConfiguration",
            "localAPIEndpoint": {
                "advertiseAddress": CONTROL_PLANE_ADDRESS,
                "bindPort": self._network.api_port,
            },
            "nodeRegistration": {"name": "control-plane", "criSocket": CRI_SOCKET},
            "bootstrapTokens": [{"token": self.join_token, "ttl": "0s"}],
        }
        cluster = {
            "apiVersion": api_version,
            "kind": "ClusterConfiguration",
            "kubernetesVersion": f"v{resolve_version(self.release)}",
            "certificatesDir": str(self._pki),
            "apiServer": {"certSANs": ["127.0.0.1"]},
        }
        return [init, cluster, KUBELET_CONFIG]

    def _phase(self, *args: str) -> tuple[Argument, ...]:
        kubeadm = binaries(self.release) / "kubeadm"
        return (kubeadm, "init", "phase", *args, f"--config={self._kubeadm_config}")

    def _kubeadm(self, *args: str) -> None:
        run(
            *self._phase(*args), through=(*self._footprint.cgroup_prefix(), *self._command_prefix())
        )

    def _spawn_server(self, program: str, *flags: str) -> Daemon:
        return self._spawn(program, server_binaries(self.release) / program, *flags)

    def _spawn(self, name: str, *argv: Argument) -> Daemon:
        return self._footprint.spawn(name, *self._command_prefix(), *argv)

    def _command_prefix(self) -> tuple[str, ...]:
        # An empty environment, because a proxy or ETCD_* setting of the host's would be obeyed.
        return (*self._network.command_prefix(), "env", "-i", f"GOGC={os.environ.get('GOGC', 100)}")
