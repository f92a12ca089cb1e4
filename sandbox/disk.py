"""A node's disk: what it holds before its first boot, and what it borrows from the host."""

import json
import os
import shutil
import sys
import uuid
from pathlib import Path

from sandbox import network
from sandbox.image import IMAGE, image_archive
from sandbox.packages import packages
from sandbox.releases import binaries

IMAGE_ARCHIVE = "/opt/busybox.tar"

_RELEASES = Path("/opt/kubernetes")
_PACKAGE = Path(__file__).resolve().parent
_FOLDERS = ("etc/default", "etc/kubernetes/manifests", "root", "tmp", "var/log/journal", "var/tmp")
_FROM_THE_HOST = ("etc/os-release", "etc/ld.so.cache")

# Nothing in a node may load modules, set sysctls or manage devices, as the host's units would.
_HIDDEN_IN_USR = (
    "lib/modules",
    "lib/systemd/journald.conf.d",
    "lib/systemd/system",
    "lib/systemd/system-environment-generators",
    "lib/systemd/system-generators",
    "lib/systemd/system-shutdown",
    "lib/systemd/system.conf.d",
    "local/lib/systemd",
)


def program_on_node(release: str, name: str) -> Path:
    """Where every node sees this release's kubelet or kubeadm."""
    folder = binaries(release)
    return _RELEASES / folder.relative_to(folder.parents[1]) / name


class Disk:
    def __init__(self, folder: Path) -> None:
        self.root = folder / "root"
        self._usr_changes = folder / "usr"
        self._overlay_scratch = folder / "usr-work"

    def install(self, hostname: str, number: int, *, kubelet: str, kubeadm: str) -> None:
        """Lay out a machine that is ready for `kubeadm join`, with programs of these releases."""
        self._install_root(hostname, number)
        self._install_usr(
            kubelet=program_on_node(kubelet, "kubelet"),
            kubeadm=program_on_node(kubeadm, "kubeadm"),
            kubedial=Path(sys.executable).with_name("kubedial"),
        )

    def usr_overlay(self) -> str:
        """Mount options for the node's /usr: the host's, then our packages, then its own writes."""
        return (
            f"lowerdir={packages()}:/usr,"
            f"upperdir={self._usr_changes},workdir={self._overlay_scratch}"
        )

    def _install_root(self, hostname: str, number: int) -> None:
        shutil.copytree(_PACKAGE / "rootfs/etc", self.root / "etc")
        for name in _FOLDERS:
            (self.root / name).mkdir(parents=True)
        for name in ("tmp", "var/tmp"):
            (self.root / name).chmod(0o1777)
        for name in ("bin", "sbin", "lib", "lib64"):
            (self.root / name).symlink_to(f"usr/{name}")
        (self.root / "var/run").symlink_to("../run")
        for name in _FROM_THE_HOST:
            shutil.copy(Path("/", name), self.root / name)
        shutil.copytree("/etc/alternatives", self.root / "etc/alternatives", symlinks=True)

        ipam = {"type": "host-local", "subnet": network.pod_subnet(number), "dataDir": "/run/cni"}
        to_the_api_server = {"routes": [{"dst": "0.0.0.0/0"}]}
        plugin = {"type": "ptp", "ipam": ipam | to_the_api_server}
        cni = {"cniVersion": "0.4.0", "name": "pods", "plugins": [plugin]}
        containerd = (self.root / "etc/containerd/config.toml").read_text()
        hosts = f"127.0.0.1 localhost\n{network.node_address(number)} {hostname}\n"
        files = {
            "etc/cni/net.d/10-pods.conflist": json.dumps(cni).encode(),
            "etc/containerd/config.toml": containerd.replace("$IMAGE", IMAGE).encode(),
            "etc/hostname": f"{hostname}\n".encode(),
            "etc/hosts": hosts.encode(),
            "etc/machine-id": f"{uuid.uuid4().hex}\n".encode(),
            IMAGE_ARCHIVE.lstrip("/"): image_archive(),
        }
        for name, content in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_bytes(content)

    def _install_usr(self, **programs: Path) -> None:
        usr = self._usr_changes
        shutil.copytree(_PACKAGE / "rootfs/usr", usr)
        self._overlay_scratch.mkdir()
        for name in _HIDDEN_IN_USR:
            (usr / name).mkdir(parents=True, exist_ok=True)
            os.setxattr(usr / name, "trusted.overlay.opaque", b"y")
        for target in ("basic", "network", "network-online", "shutdown", "sockets", "sysinit"):
            unit = usr / f"lib/systemd/system/{target}.target"
            unit.write_text("[Unit]\nDefaultDependencies=no\n")
        (usr / "lib/systemd/system/default.target").symlink_to("multi-user.target")
        (usr / "bin").mkdir()
        for name, program in programs.items():
            (usr / "bin" / name).symlink_to(program)


def read_only_folders(release: str) -> dict[str, str]:
    """The host's folders that a node sees, by their path on the node, parents first.

    Besides the Kubernetes releases, they are what `kubedial` needs to run from this checkout.
    """
    interpreter = Path(sys.executable)
    wanted = {_PACKAGE.parent, Path(sys.prefix), Path(sys.base_prefix)}
    while interpreter.is_symlink():
        interpreter = Path(os.path.normpath(interpreter.parent / interpreter.readlink()))
        if interpreter.parent.name == "bin":
            wanted.add(interpreter.parents[1])
    wanted |= {folder.resolve() for folder in wanted}
    # These are in the node's own /usr already, and must stay writable there.
    wanted -= {Path("/"), Path("/usr")}
    if not Path("/usr/local").is_mount():
        wanted.discard(Path("/usr/local"))
    folders = {str(folder): str(folder) for folder in sorted(wanted)}
    return {**folders, str(_RELEASES): str(binaries(release).parents[1])}
