"""Finds out how the kubelet signs in to the API server, so that the agent can do the same."""

import contextlib
import os
import posixpath
import socket
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from kubedial.api.install.rbac import NODE_USER_PREFIX
from kubedial.engine.change.kubelet_inputs import KubeletInputs
from kubedial.engine.loading.flags import FLAG_DEFAULTS, flag_value
from kubedial.kube.certificates import read_expiry
from kubedial.kube.errors import KubeconfigError
from kubedial.kube.kubeconfig import Caller, Kubeconfig, load_kubeconfig
from kubedial.sources.files import read_file
from kubedial.sources.units import Unit

_ROTATED = "kubelet-client-current.pem"
# systemd sets these for one process. A plugin must not notify it in the name of either service.
_PER_PROCESS = ("NOTIFY_SOCKET", "WATCHDOG_", "INVOCATION_ID", "JOURNAL_STREAM", "SYSTEMD_EXEC_PID")


class SignIn(msgspec.Struct, frozen=True, kw_only=True):
    """What decides the kubelet's identity, besides the content of its kubeconfig."""

    kubeconfig: str
    caller: Caller
    hostname_override: str

    @classmethod
    def of(cls, kubelet: KubeletInputs, environment: Mapping[str, str]) -> "SignIn":
        # If a change of ours turns rotation off, the agent must still be able to report on it.
        configs = (kubelet.config, kubelet.loaded_with({}))
        rotates = any(each.get("rotateCertificates") for each in configs)
        rotated = _locate_in_cert_dir(kubelet, _ROTATED) if rotates else ""
        flags = kubelet.layers.flags
        names_the_node = flag_value(flags, "cloud-provider") not in (None, "", "external")
        override = "" if names_the_node else flag_value(flags, "hostname-override") or ""
        caller = Caller(environment, kubelet.layers.working_directory, rotated)
        return cls(kubeconfig=kubelet.kubeconfig, caller=caller, hostname_override=override)

    def load(self) -> Kubeconfig:
        """Return the kubeconfig, to be used as the kubelet does. Raises KubeconfigError."""
        if not self.kubeconfig:
            raise KubeconfigError("the kubelet has no --kubeconfig", "Join the node to a cluster.")
        return msgspec.structs.replace(load_kubeconfig(self.kubeconfig), caller=self.caller)

    def uses_plugin(self) -> bool:
        with contextlib.suppress(KubeconfigError):
            return self.load().user.plugin is not None
        return False

    def find_node_name(self, user: str) -> str:
        """Return the name of the kubelet's Node. `user` is who the API server takes it for."""
        if override := self.hostname_override.strip():
            return override.lower()
        # A cloud provider may have chosen the name, or the host's may have changed since.
        if user.startswith(NODE_USER_PREFIX):
            return user.removeprefix(NODE_USER_PREFIX)
        return socket.gethostname().strip().lower()


class EnvironmentTracker:
    """Remembers the variables of the latest kubelet process, which may hold secrets."""

    def __init__(self) -> None:
        self._seen: dict[str, str] = {}

    def read(self, pid: int, unit: Unit) -> dict[str, str]:
        """Return the kubelet's variables. `pid` is its process, or 0 while none runs."""
        with contextlib.suppress(OSError):
            # Only the process shows what systemd's defaults and a wrapper script have added.
            entries = os.fsdecode(Path(f"/proc/{pid}/environ").read_bytes()).split("\0")
            self._seen = dict(each.split("=", 1) for each in entries if "=" in each) or self._seen
        found = self._seen or {**os.environ, **unit.own_environment, **unit.file_environment()}
        return {name: value for name, value in found.items() if not name.startswith(_PER_PROCESS)}


def locate_serving_certificate(kubelet: KubeletInputs) -> str:
    """Return the path of the certificate that the kubelet shows on its secure port."""
    if named := kubelet.config.get("tlsCertFile"):
        return posixpath.join(kubelet.layers.working_directory, named)
    if kubelet.config.get("serverTLSBootstrap"):
        return _locate_in_cert_dir(kubelet, "kubelet-server-current.pem")
    return _locate_in_cert_dir(kubelet, "kubelet.crt")


def why_next_start_cannot_sign_in(kubelet: KubeletInputs) -> str | None:
    """Return why a kubelet that runs on a rotated certificate would not start again, if so.

    With --bootstrap-kubeconfig, a start looks only at the certificate that the kubeconfig has.
    """
    bootstrap = flag_value(kubelet.layers.flags, "bootstrap-kubeconfig")
    path = posixpath.join(kubelet.layers.working_directory, bootstrap or "")
    if not (bootstrap and kubelet.kubeconfig and read_file(path).unreadable):
        return None
    try:
        user = load_kubeconfig(kubelet.kubeconfig).user
        expiry = read_expiry(
            user.client_certificate_data or read_file(user.client_certificate).content
        )
    except (KubeconfigError, ValueError):
        return None  # Then the agent cannot sign in either, and says so.
    if expiry > datetime.now(UTC):
        return None
    return (
        f"the certificate in {kubelet.kubeconfig} expired on {expiry:%Y-%m-%d}, and there is no "
        f"{bootstrap}. Set its client-certificate and client-key to "
        f"{_locate_in_cert_dir(kubelet, _ROTATED)}"
    )


def _locate_in_cert_dir(kubelet: KubeletInputs, name: str) -> str:
    directory = flag_value(kubelet.layers.flags, "cert-dir") or FLAG_DEFAULTS["cert-dir"]
    return posixpath.join(kubelet.layers.working_directory, directory, name)
