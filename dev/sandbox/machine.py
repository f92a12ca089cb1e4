"""What a node runs on: the part that differs between namespaces and a virtual machine."""

from abc import ABC, abstractmethod

from sandbox.footprint import Footprint
from sandbox.network import Network
from sandbox.processes import Daemon

BOOT_TIMEOUT = 180.0


class Machine(ABC):
    """Its files are in one directory of the sandbox, and its processes in one cgroup."""

    join_options: tuple[str, ...] = ()
    """What `kubeadm join` needs on this kind of machine."""

    def __init__(
        self, name: str, footprint: Footprint, network: Network, cluster_release: str
    ) -> None:
        self._name = name
        self._footprint = footprint
        self._network = network
        self._cluster_release = cluster_release
        self._directory = footprint.directory / "nodes" / name
        self._cgroup = footprint.cgroup.child(f"node-{name}")
        self._link_is_cut = self._directory / "link-is-cut"
        self.number = int((self._directory / "number").read_text())

    @abstractmethod
    def install(self, *, kubelet: str, kubeadm: str) -> None:
        """Lay out a disk that is ready for `kubeadm join`, with programs of these releases."""

    @abstractmethod
    def power_on(self) -> None:
        """Start to boot. `powered` says when commands can be run."""

    @property
    @abstractmethod
    def powered(self) -> bool: ...

    @abstractmethod
    def command_prefix(self) -> tuple[str, ...]:
        """Return the start of a command line that runs the rest as root on the machine."""

    @property
    def console(self) -> Daemon:
        """The process that the machine lives in. Its log is the machine's console."""
        return self._footprint.daemon(f"node-{self._name}")

    def cut_power(self) -> None:
        self.console.kill()
        self._cgroup.destroy()
        self._network.detach(self.number)

    def set_link(self, *, up: bool) -> None:
        """Connect the machine to the cluster or cut it off, for this boot and later ones."""
        if up:
            self._link_is_cut.unlink(missing_ok=True)
        else:
            self._link_is_cut.touch()
        if self.powered:
            self._apply_link_state()

    @abstractmethod
    def _switch_link(self, *, up: bool) -> None: ...

    def _apply_link_state(self) -> None:
        self._switch_link(up=not self._link_is_cut.exists())
