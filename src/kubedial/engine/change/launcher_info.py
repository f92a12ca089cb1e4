"""Describes what starts a node's kubelet, and words the advice that depends on that."""

import shlex
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

LauncherKind = Literal["systemd", "rke2", "k0s", "k3s"]

_TITLES = {"rke2": "RKE2"}
_FLAG_SETTINGS = {
    "rke2": "kubelet-arg in /etc/rancher/rke2/config.yaml",
    "k3s": "kubelet-arg in /etc/rancher/k3s/config.yaml",
    "k0s": "k0s's own --kubelet-extra-args",
}


class LauncherInfo(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    kind: LauncherKind
    """With systemd, the kubelet is a service of its own. With rke2 and k0s it is a child of that
    program, and with k3s it is embedded in it."""
    unit: Annotated[str, Meta(max_length=255, pattern=r"^\w[\w@:.-]*$")]
    """The systemd service that it runs under, without `.service`."""
    log_file: Annotated[str, Meta(max_length=4096)] = ""
    """The file that gets the kubelet's output, if the journal does not."""
    restarts_control_plane: bool = False
    """A change can restart this node's API server and datastore too, as on a k3s server."""

    @property
    def title(self) -> str:
        return _TITLES.get(self.kind, self.kind)

    @property
    def is_embedded(self) -> bool:
        """Whether the container runtime stops and starts with the kubelet."""
        return self.kind == "k3s"

    @property
    def flag_setting(self) -> str:
        """Where the operator edits the kubelet's flags. It is empty if a profile can."""
        return _FLAG_SETTINGS.get(self.kind, "")

    @property
    def log_command(self) -> str:
        """The command that prints the kubelet's output."""
        if self.log_file:
            return f"tail -n 200 {shlex.quote(self.log_file)}"
        return f"journalctl -u {self.unit}"

    @property
    def restart_command(self) -> str:
        return f"systemctl restart {self.unit}"


KUBELET_SERVICE = LauncherInfo(kind="systemd", unit="kubelet")
"""The usual launcher, which is also assumed for a node that does not name one."""
