"""One node: a set of namespaces with its own systemd, containerd and kubelet."""

import json
import os
import sys
from pathlib import Path

from sandbox import disk, processes
from sandbox.cgroups import hierarchies
from sandbox.control_plane import CRI_SOCKET, ControlPlane, is_ready
from sandbox.errors import SandboxError
from sandbox.footprint import Footprint
from sandbox.network import Network, node_address
from sandbox.processes import COMMAND_TIMEOUT, Argument, Daemon, Process, Result
from sandbox.waiting import wait_for

_NAMESPACES = ("--mount", "--uts", "--ipc", "--net", "--pid")
# /usr/local comes last, so that the host's own kubelet or ctr there does not hide the node's.
_ENVIRONMENT = ("PATH=/usr/sbin:/usr/bin:/usr/local/bin", "HOME=/root", "LANG=C.UTF-8")


class Node:
    """Made by `Sandbox.add_node`. Its state is all on disk, so any process can attach to it."""

    def __init__(
        self, name: str, footprint: Footprint, network: Network, control_plane: ControlPlane
    ) -> None:
        self.name = name
        self._footprint = footprint
        self._network = network
        self._control_plane = control_plane
        self._folder = footprint.folder / "nodes" / name
        self._number = int((self._folder / "number").read_text())
        self._cgroup = footprint.cgroup.child(f"node-{name}")
        self._link_is_cut = self._folder / "link-is-cut"
        self.address = node_address(self._number)
        self.disk = disk.Disk(self._folder)

    def __repr__(self) -> str:
        return f"<Node {self.name} of {self._footprint.name}>"

    @property
    def powered(self) -> bool:
        # Until the first process has become systemd, its namespaces still show the host's files.
        return self._init.name == "systemd"

    def entrance(self) -> tuple[str, ...]:
        """The start of a command line that runs the rest as root on the node."""
        self._require_power()
        nsenter = ("nsenter", f"--target={self._init.pid}", *_NAMESPACES, "--cgroup")
        return (*nsenter, "/usr/bin/env", "-i", *_ENVIRONMENT)

    def run(
        self,
        *argv: Argument,
        input: str | None = None,  # noqa: A002
        check: bool = True,
        timeout: float = COMMAND_TIMEOUT,
    ) -> Result:
        entrance = self.entrance()
        try:
            return processes.run(*argv, through=entrance, input=input, check=check, timeout=timeout)
        except SandboxError as error:
            raise SandboxError(f"on node {self.name}, {error}") from None

    def read(self, path: Argument) -> str:
        return self.run("cat", path).stdout

    def write(self, path: Argument, text: str) -> None:
        """Write a file, and the folders that lead to it."""
        self.run("sh", "-c", 'mkdir -p "$(dirname "$0")" && cat > "$0"', path, input=text)

    def join(self, *args: str) -> None:
        """Run `kubeadm join`, and wait until the node can take pods."""
        # kubeadm refuses these beside a file that could say the same.
        if not any(arg.partition("=")[0] == "--config" for arg in args):
            args = (
                self._control_plane.endpoint,
                f"--token={self._control_plane.join_token}",
                "--discovery-token-unsafe-skip-ca-verification",
                f"--cri-socket={CRI_SOCKET}",
                *args,
            )
        try:
            # The checks would judge the host: its swap, its kernel's build, its missing tools.
            self.run("kubeadm", "join", "--ignore-preflight-errors=all", *args)
            wait_for(self._takes_pods, f"node {self.name} to be Ready")
        except SandboxError as error:
            journal = self.run("journalctl", "--unit=kubelet", "--lines=10", "--output=cat").stdout
            raise SandboxError(f"{error}\nThe kubelet's journal ends:\n{journal}") from None

    def cut_power(self) -> None:
        """Every process dies at once. /run, mounts and network state are lost; the disk stays."""
        self._init.end()
        self._machine.kill()
        self._cgroup.destroy()
        self._network.detach(self._number)

    def power_on(self) -> None:
        """Boot, and return once containerd is up. The kubelet may still be starting."""
        if self.powered:
            return
        self.cut_power()  # clears what is left if the node shut itself down
        self._cgroup.create()
        plan_reader, plan_writer = os.pipe()
        with open(plan_reader), open(plan_writer, "w") as plan:  # noqa: PTH123
            machine = self._footprint.spawn(
                self._machine.log.stem,
                *("unshare", *_NAMESPACES, "--fork", "--kill-child"),
                # A cgroup namespace is rooted where its creator is, so it comes after the move.
                *(*self._cgroup.launcher(), "unshare", "--cgroup"),
                *(sys.executable, "-IS", Path(__file__).with_name("boot.py")),
                stdin=plan_reader,
            )
            (init,) = wait_for(self._first_process, f"node {self.name} to get a first process")
            init.save(self._folder / "init.pid")
            self._network.attach(self._number, init)
            self._network.set_link(self._number, up=not self._link_is_cut.exists())
            json.dump(self._boot_plan(), plan)

        def booted() -> bool:
            machine.require_running()
            ask = ("systemctl", "is-active", "containerd")
            return self.powered and self.run(*ask, check=False).returncode == 0

        wait_for(booted, f"containerd to start on node {self.name}")

    def cut_link(self) -> None:
        """Drop all traffic to and from the node, over reboots too, until `restore_link`."""
        self._link_is_cut.touch()
        if self.powered:
            self._network.set_link(self._number, up=False)

    def restore_link(self) -> None:
        self._link_is_cut.unlink(missing_ok=True)
        if self.powered:
            self._network.set_link(self._number, up=True)

    def stop_runtime(self) -> None:
        """Stop containerd. Containers go on running."""
        self.run("systemctl", "stop", "containerd")

    def start_runtime(self) -> None:
        self.run("systemctl", "start", "containerd")

    def swap_kubelet(self, release: str) -> None:
        """Replace the binary and restart the unit, as a package upgrade does, come what may."""
        self.run("ln", "-sf", disk.program_on_node(release, "kubelet"), "/usr/bin/kubelet")
        self.run("systemctl", "restart", "kubelet")

    @property
    def _init(self) -> Process:
        return Process.load(self._folder / "init.pid")

    @property
    def _machine(self) -> Daemon:
        """The parent of the node's first process. Its log is the node's console."""
        return self._footprint.daemon(f"node-{self.name}")

    def _require_power(self) -> None:
        if not self.powered:
            raise SandboxError(f"node {self.name} has no power")

    def _first_process(self) -> list[Process]:
        self._machine.require_running()
        return self._cgroup.processes()

    def _boot_plan(self) -> dict[str, object]:
        return {
            "hostname": self.name,
            "root": str(self.disk.root),
            "usr_overlay": self.disk.usr_overlay(),
            "read_only": disk.read_only_folders(self._control_plane.release),
            "hierarchies": [(each.mount_point, each.type, each.options) for each in hierarchies()],
        }

    def _takes_pods(self) -> bool:
        self._require_power()
        node = self._control_plane.get_object(f"/api/v1/nodes/{self.name}")
        taints = [taint["key"] for taint in node.get("spec", {}).get("taints", [])]
        return is_ready(node) and "node.kubernetes.io/not-ready" not in taints
