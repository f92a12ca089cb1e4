"""Names kubedial's own units, and makes the requests of systemd that concern no single unit."""

import contextlib
import os
import socket
import subprocess
import time
from collections.abc import Iterable
from pathlib import Path

from kubedial.sources.units import Unit, systemctl

AGENT = "kubedial-agent.service"
FALLBACK = "kubedial-fallback.service"
UNITS = Path("/etc/systemd/system")

IN_TOUCH = "in touch with the cluster"
"""The status of an agent that sees its kubelet and its assignment. Upgrades compare the text."""

ROOT_SLICE = "-.slice"
"""No limit that a kubelet sets applies to a unit in it."""


def run_unit(description: str, command: Iterable[str], *options: str, timeout: float = 10) -> None:
    """Run a command as a transient unit, outside the agent's confinement. Raises OSError."""
    argv = ["systemd-run", "--collect", "--quiet", f"--description={description}", *options]
    try:
        done = subprocess.run([*argv, *command], capture_output=True, text=True, timeout=timeout)
    except subprocess.TimeoutExpired:
        raise OSError(f"the {description} did not finish") from None
    if done.returncode:
        # With --quiet, systemd-run prints nothing about a unit that starts and then fails.
        why = " ".join(done.stderr.split()) or f"on the node, see journalctl -g '{description}'"
        raise OSError(f"the {description} failed: {why}")


def reload_units() -> None:
    systemctl("daemon-reload", timeout=90)  # It takes long on a node with many mounts.


def read_reload_time() -> float:
    """Return when systemd last read its units, by the wall clock. Before 250, it gives the boot."""
    names = ("UnitsLoadTimestampMonotonic", "UnitsLoadStartTimestampMonotonic")
    manager = Unit(systemctl("show", f"--property={','.join(names)}"))
    return to_wall_clock(max(map(manager.seconds, names)))


def read_mount_time(mount_point: Path) -> float:
    """Return when systemd saw this mount appear, in monotonic seconds, or 0 if it has not."""
    name = "ActiveEnterTimestampMonotonic"
    with contextlib.suppress(OSError):
        return Unit(systemctl("show", str(mount_point), f"--property={name}")).seconds(name)
    return 0


def to_wall_clock(monotonic: float) -> float:
    return time.time() - time.monotonic() + monotonic


class Notifier:
    """Tells systemd that the agent is ready, and from then on that it has not hung."""

    def __init__(self) -> None:
        # Child processes, a kubelet among them, must not send notifications for this unit.
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = f"\0{address[1:]}" if address.startswith("@") else address
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)

    def send(self, message: str) -> None:
        if self._address:
            with contextlib.suppress(OSError):
                self._socket.sendto(message.encode(), socket.MSG_DONTWAIT, self._address)
