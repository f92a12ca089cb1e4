"""A namespace node's disk: what it holds at first, and what it borrows from the host."""

import json
import os
import shutil
import sys
import uuid
from pathlib import Path

from bundling.archives import File, Tree, write_tree
from sandbox import network
from sandbox.image import IMAGE, image_archive
from sandbox.packages import packages
from sandbox.releases import binaries

IMAGE_ARCHIVE = "/opt/busybox.tar"
RELEASES = Path("/opt/kubernetes")

_PACKAGE = Path(__file__).resolve().parent
_DIRECTORIES = (
    "etc/default",
    "etc/kubernetes/manifests",
    "root",
    "tmp",
    "var/log/journal",
    "var/tmp",
)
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
    """Return the path at which every node sees this release's kubelet or kubeadm."""
    directory = binaries(release)
    return RELEASES / directory.relative_to(directory.parents[1]) / name


def build_common_files(hostname: str, number: int) -> Tree:
    """Return a node's identity, its pod network and its container image."""
    ipam = {"type": "host-local", "subnet": network.pod_subnet(number), "dataDir": "/run/cni"}
    to_the_api_server = {"routes": [{"dst": "0.0.0.0/0"}]}
    plugin = {"type": "ptp", "ipam": ipam | to_the_api_server}
    cni = {"cniVersion": "0.4.0", "name": "pods", "plugins": [plugin]}
    hosts = f"127.0.0.1 localhost\n{network.node_address(number)} {hostname}\n"
    return {
        "etc/cni/net.d/10-pods.conflist": File(json.dumps(cni).encode()),
        "etc/hostname": File(f"{hostname}\n".encode()),
        "etc/hosts": File(hosts.encode()),
        "etc/machine-id": File(f"{uuid.uuid4().hex}\n".encode()),
        IMAGE_ARCHIVE.lstrip("/"): File(image_archive()),
    }


class Disk:
    def __init__(self, directory: Path) -> None:
        self.root = directory / "root"
        self._usr_changes = directory / "usr"
        self._overlay_scratch = directory / "usr-work"

    def install(self, hostname: str, number: int, *, kubelet: str, kubeadm: str) -> None:
        """Lay out a machine that is ready for `kubeadm join`, with programs of these releases."""
        self._install_root(hostname, number)
        self._install_usr(
            kubelet=program_on_node(kubelet, "kubelet"),
            kubeadm=program_on_node(kubeadm, "kubeadm"),
            kubedial=Path(sys.executable).with_name("kubedial"),
        )

    def usr_overlay(self) -> str:
        """Return the mount options that layer a node's writes and our packages over /usr."""
        return (
            f"lowerdir={packages()}:/usr,"
            f"upperdir={self._usr_changes},workdir={self._overlay_scratch}"
        )

    def _install_root(self, hostname: str, number: int) -> None:
        shutil.copytree(_PACKAGE / "rootfs/etc", self.root / "etc")
        for name in _DIRECTORIES:
            (self.root / name).mkdir(parents=True)
        for name in ("tmp", "var/tmp"):
            (self.root / name).chmod(0o1777)
        for name in ("bin", "sbin", "lib", "lib64"):
            (self.root / name).symlink_to(f"usr/{name}")
        (self.root / "var/run").symlink_to("../run")
        for name in _FROM_THE_HOST:
            shutil.copy(Path("/", name), self.root / name)
        shutil.copytree("/etc/alternatives", self.root / "etc/alternatives", symlinks=True)

        containerd = self.root / "etc/containerd/config.toml"
        containerd.write_text(containerd.read_text().replace("$IMAGE", IMAGE))
        write_tree(self.root, build_common_files(hostname, number))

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


def read_only_directories(release: str) -> dict[str, str]:
    """Return the host's directories that a node sees, by their path on the node, parents first.

    Besides the Kubernetes releases, they are what `kubedial` needs to run from this checkout.
    """
    interpreter = Path(sys.executable)
    wanted = {_PACKAGE.parents[1], Path(sys.prefix), Path(sys.base_prefix)}
    while interpreter.is_symlink():
        interpreter = Path(os.path.normpath(interpreter.parent / interpreter.readlink()))
        if interpreter.parent.name == "bin":
            wanted.add(interpreter.parents[1])
    wanted |= {directory.resolve() for directory in wanted}
    # These are in the node's own /usr already, and must stay writable there.
    wanted -= {Path("/"), Path("/usr")}
    if not Path("/usr/local").is_mount():
        wanted.discard(Path("/usr/local"))
    directories = {str(directory): str(directory) for directory in sorted(wanted)}
    return {**directories, str(RELEASES): str(binaries(release).parents[1])}
