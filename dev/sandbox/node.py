"""One node: a machine with its own systemd, containerd and kubelet."""

import contextlib
from collections.abc import Iterator

from sandbox import disk, processes
from sandbox.control_plane import CRI_SOCKET, ControlPlane, is_ready
from sandbox.errors import SandboxError
from sandbox.footprint import Footprint
from sandbox.machine import BOOT_TIMEOUT, Machine
from sandbox.namespaces import NamespaceMachine
from sandbox.network import Network, node_address
from sandbox.processes import COMMAND_TIMEOUT, Argument, Result
from sandbox.vm import VirtualMachine
from sandbox.waiting import wait_for

OWN_KERNEL_MARK = "own-kernel"
"""A file in the directory of each node that is a virtual machine."""

# /usr/local comes last, so that the host's own kubelet or ctr there does not hide the node's.
_ENVIRONMENT = ("PATH=/usr/sbin:/usr/bin:/usr/local/bin", "HOME=/root", "LANG=C.UTF-8")


class Node:
    """Made by `Sandbox.add_node`. Its state is all on disk, so any process can attach to it."""

    def __init__(
        self, name: str, footprint: Footprint, network: Network, control_plane: ControlPlane
    ) -> None:
        self.name = name
        self._footprint = footprint
        self._control_plane = control_plane
        self.own_kernel = (footprint.directory / "nodes" / name / OWN_KERNEL_MARK).exists()
        kind: type[Machine] = VirtualMachine if self.own_kernel else NamespaceMachine
        self._machine = kind(name, footprint, network, control_plane.release)
        self.address = node_address(self._machine.number)

    def __repr__(self) -> str:
        return f"<Node {self.name} of {self._footprint.name}>"

    @property
    def powered(self) -> bool:
        return self._machine.powered

    @property
    def disk(self) -> disk.Disk:
        """The node's files as the host sees them."""
        if not isinstance(self._machine, NamespaceMachine):
            raise SandboxError(
                f"the files of node {self.name} are known only to its own kernel",
                "Use `read` and `write`.",
            )
        return self._machine.disk

    def install(self, release: str) -> None:
        """Lay out a disk with this release's kubelet. `Sandbox.boot_node` does that."""
        # kubeadm can set up an older kubelet, but cannot read a newer cluster's configuration.
        self._machine.install(kubelet=release, kubeadm=max(release, self._control_plane.release))

    def command_prefix(self) -> tuple[str, ...]:
        """Return the start of a command line that runs the rest as root on the node."""
        self._require_power()
        return (*self._machine.command_prefix(), "/usr/bin/env", "-i", *_ENVIRONMENT)

    def run(
        self,
        *argv: Argument,
        input: str | bytes | None = None,  # noqa: A002
        check: bool = True,
        timeout: float = COMMAND_TIMEOUT,
    ) -> Result:
        command_prefix = self.command_prefix()
        try:
            return processes.run(
                *argv, through=command_prefix, input=input, check=check, timeout=timeout
            )
        except SandboxError as error:
            raise SandboxError(f"on node {self.name}, {error}") from None

    def read(self, path: Argument) -> str:
        return self.run("cat", path).stdout

    def write(self, path: Argument, content: str | bytes) -> None:
        """Write a file, and the directories that lead to it."""
        self.run("sh", "-c", 'mkdir -p "$(dirname "$0")" && cat > "$0"', path, input=content)

    def join(self, *args: str) -> None:
        """Run `kubeadm join`, and wait until the node can take pods."""
        # kubeadm refuses these beside a file that could say the same.
        if not any(arg.partition("=")[0] == "--config" for arg in args):
            args = (
                self._control_plane.endpoint,
                f"--token={self._control_plane.join_token}",
                "--discovery-token-unsafe-skip-ca-verification",
                f"--cri-socket={CRI_SOCKET}",
                *self._machine.join_options,
                *args,
            )
        with self._adding_journal():
            # The checks would judge the host: its swap, its kernel's build, its missing tools.
            self.run("kubeadm", "join", "--ignore-preflight-errors=all", *args)
        self.await_first_ready()

    def await_first_ready(self) -> None:
        """Wait until a kubelet that has just been given credentials can take pods."""
        what = f"node {self.name} to be Ready"
        with self._adding_journal():
            try:
                wait_for(self._takes_pods, what, timeout=90)
            except SandboxError:
                # A kubelet closes its connections when its first certificate arrives. One that was
                # creating its CSINode just then has been seen to stay NotReady for good.
                self.run("systemctl", "restart", "kubelet", check=False)
                wait_for(self._takes_pods, what)
        self.sync()

    @contextlib.contextmanager
    def _adding_journal(self) -> Iterator[None]:
        try:
            yield
        except SandboxError as error:
            journal = self.run("journalctl", "--lines=20", "--output=cat").stdout
            raise SandboxError(f"{error}\nThe node's journal ends:\n{journal}") from None

    def sync(self) -> None:
        """Make all that has been written so far outlast a power cut."""
        if self.own_kernel:  # any other node would sync the host's disks, and loses nothing anyway
            self.run("sync")

    def cut_power(self) -> None:
        """Kill every process at once. /run, mounts and network state are lost.

        A node with its own kernel also loses what was not synced to its disk.
        """
        self._machine.cut_power()

    def power_on(self) -> None:
        """Boot, and return once containerd is up. The kubelet may still be starting."""
        if self.powered:
            return
        self.cut_power()  # clears what is left if the node shut itself down
        self._machine.power_on()

        def booted() -> bool:
            self._machine.console.require_running()
            ask = ("systemctl", "is-active", "containerd")
            return self.powered and self.run(*ask, check=False).returncode == 0

        wait_for(booted, f"containerd to start on node {self.name}", BOOT_TIMEOUT)

    def cut_link(self) -> None:
        """Drop all traffic to and from the node, over reboots too, until `restore_link`."""
        self._machine.set_link(up=False)

    def restore_link(self) -> None:
        self._machine.set_link(up=True)

    def stop_runtime(self) -> None:
        """Stop containerd. Containers go on running."""
        self.run("systemctl", "stop", "containerd")

    def start_runtime(self) -> None:
        self.run("systemctl", "start", "containerd")

    def swap_kubelet(self, release: str) -> None:
        """Replace the binary and restart the unit without any check, as a package upgrade does."""
        self.run("ln", "-sf", disk.program_on_node(release, "kubelet"), "/usr/bin/kubelet")
        self.run("systemctl", "restart", "kubelet")

    def _require_power(self) -> None:
        if not self.powered:
            raise SandboxError(f"node {self.name} has no power")

    def _takes_pods(self) -> bool:
        self._require_power()
        node = self._control_plane.get_object(f"/api/v1/nodes/{self.name}")
        taints = [taint["key"] for taint in node.get("spec", {}).get("taints", [])]
        return is_ready(node) and "node.kubernetes.io/not-ready" not in taints
