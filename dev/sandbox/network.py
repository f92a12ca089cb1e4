"""The sandbox's network: a bridge in a namespace with no way out, and a link to each node."""

import socket
import sys
from pathlib import Path

from sandbox.footprint import Footprint
from sandbox.packages import ip_command
from sandbox.processes import Daemon, Process, run
from sandbox.waiting import wait_for

CONTROL_PLANE_ADDRESS = "10.199.0.1"
_SERVICE_ADDRESS = "10.96.0.1"  # of the Service `kubernetes`, where pods seek the API server
NODE_NUMBERS = range(2, 255)

_FORWARDER = "sandbox-forwarder"


def node_address(number: int) -> str:
    return f"10.199.0.{number}"


def pod_subnet(number: int) -> str:
    return f"10.244.{number}.0/24"


def service_link(number: int) -> tuple[str, str]:
    """Return our address and the node's on the link that carries commands to a virtual node."""
    return f"10.198.{number}.1", f"10.198.{number}.2"


class Network:
    def __init__(self, footprint: Footprint) -> None:
        self._footprint = footprint

    @property
    def api_port(self) -> int:
        """The port on the host's loopback and inside too, so that one kubeconfig serves both."""
        return int((self._footprint.directory / "port").read_text())

    def create(self) -> None:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            (self._footprint.directory / "port").write_text(str(listener.getsockname()[1]))
            script = Path(__file__).with_name("forwarder.py")
            forwarder = self._footprint.spawn(
                _FORWARDER,
                *("unshare", "--net", sys.executable, "-IS", script, str(listener.fileno())),
                pass_fds=[listener.fileno()],
            )
        wait_for(lambda: _has_left_the_host(forwarder), "the sandbox's network namespace")
        _ip(
            self.command_prefix(),
            "link set lo up",
            # A bridge without an address of its own changes it as ports come and go.
            f"link add br0 address {_mac_address(1)} up type bridge",
            f"address add {CONTROL_PLANE_ADDRESS}/24 dev br0",
            f"address add {_SERVICE_ADDRESS}/32 dev lo",
            "route add default dev br0",  # kubeadm insists on one
        )

    def command_prefix(self) -> tuple[str, ...]:
        """Return the start of a command line that runs the rest in the control plane's network."""
        self._footprint.require_up()
        forwarder = self._footprint.daemon(_FORWARDER)
        forwarder.require_running()
        return _command_prefix(forwarder.process)

    def attach(self, number: int, init: Process) -> None:
        """Give a booting node its interface. The link stays down until `set_link`."""
        peer = f"eth0 address {_mac_address(number)} netns {init.pid}"
        _ip(
            self.command_prefix(),
            f"link add node{number} master br0 type veth peer name {peer}",
            f"route replace {pod_subnet(number)} via {node_address(number)}",
        )
        _ip(
            _command_prefix(init),
            "link set lo up",
            "link set eth0 up",
            f"address add {node_address(number)}/24 dev eth0",
            f"route add default via {CONTROL_PLANE_ADDRESS}",
        )

    def attach_taps(self, number: int) -> tuple[str, str]:
        """Make a virtual node's two interfaces. Return them as its kernel's options.

        The first is its link to the cluster, and leads nowhere until `set_tap`. The second carries
        commands, which therefore still arrive while the first is cut.
        """
        link, service = f"node{number}", f"service{number}"
        _ip(
            self.command_prefix(),
            f"tuntap add {link} mode tap",
            f"link set {link} up",
            f"route replace {pod_subnet(number)} via {node_address(number)}",
            f"tuntap add {service} mode tap",
            f"address add {service_link(number)[0]}/30 dev {service}",
            f"link set {service} up",
        )
        # Without gro=1 the node drops the large frames that the host sends, and transfers stall.
        return (
            f"vec0:transport=tap,gro=1,ifname={link},mac={_mac_address(number)}",
            f"vec1:transport=tap,gro=1,ifname={service}",
        )

    def detach(self, number: int) -> None:
        """Free the links' names now: the kernel clears a dead namespace only in its own time."""
        links = (f"node{number}", f"service{number}")
        _ip(self.command_prefix(), *(f"link delete {link}" for link in links), check=False)

    def set_link(self, number: int, *, up: bool) -> None:
        _ip(self.command_prefix(), f"link set node{number} {'up' if up else 'down'}")

    def set_tap(self, number: int, *, up: bool) -> None:
        """Connect or cut a virtual node. Its driver never recovers from a tap that was down."""
        _ip(self.command_prefix(), f"link set node{number} {'master br0' if up else 'nomaster'}")


def _has_left_the_host(daemon: Daemon) -> bool:
    daemon.require_running()
    return not Path(f"/proc/{daemon.pid}/ns/net").samefile("/proc/self/ns/net")


def _command_prefix(process: Process) -> tuple[str, ...]:
    return ("nsenter", f"--target={process.pid}", "--net")


def _mac_address(number: int) -> str:
    """Return a fixed address, so that other nodes' ARP caches are right after a reboot."""
    return f"02:00:00:00:00:{number:02x}"


def _ip(command_prefix: tuple[str, ...], *commands: str, check: bool = True) -> None:
    script = "".join(f"{command}\n" for command in commands)
    run(*ip_command(), "-force", "-batch", "-", through=command_prefix, input=script, check=check)
