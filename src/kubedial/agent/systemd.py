"""The kubelet's service and our own, as systemd runs them."""

import contextlib
import os
import socket
import subprocess
import time
from pathlib import Path

import msgspec

from kubedial.agent.observation import Phase
from kubedial.sources.units import Unit, systemctl

KUBELET = "kubelet.service"
AGENT = "kubedial-agent.service"
UNITS = Path("/etc/systemd/system")

IN_TOUCH = "in touch with the cluster"
"""The status of an agent that can see both its kubelet and its assignment."""

_CRASHES = ("exit-code", "core-dump", "watchdog", "timeout", "protocol", "start-limit-hit")
# Enough to reach past the stacks of a panic, or the usage text after a bad flag.
_JOURNAL_LINES = 1000


class _Entry(msgspec.Struct):
    message: str | list[int] | None = msgspec.field(default=None, name="MESSAGE")
    """As bytes, if it is not printable."""
    run: str = msgspec.field(default="", name="_SYSTEMD_INVOCATION_ID")

    @property
    def text(self) -> str:
        message = self.message or ""
        return message if isinstance(message, str) else bytes(message).decode(errors="replace")


def phase_of(unit: Unit) -> Phase:
    state, result = unit["ActiveState"], unit["Result"]
    ended: Phase = "crashed" if result in _CRASHES else "killed"
    if "auto-restart" in unit["SubState"]:
        return "starting" if unit["Job"] else ended
    if unit["Job"] or state in ("activating", "deactivating"):
        return "starting"
    if state in ("active", "reloading"):
        return "running"
    # A unit that systemd would restart is left as failed only by an unclean stop, or its limit.
    gave_up = result == "start-limit-hit" or unit["Restart"] not in ("always", "on-failure")
    return ended if state == "failed" and gave_up else "stopped"


def restart_kubelet() -> None:
    """Returns at once. Skips the unit's wait between restarts, but never starts a stopped unit."""
    unit = Unit.show(KUBELET)
    if unit["ActiveState"] == "failed" and phase_of(unit) != "stopped":
        systemctl("reset-failed", KUBELET)
        systemctl("start", "--no-block", KUBELET)
    else:
        systemctl("try-restart", "--no-block", KUBELET)


def reload_units() -> None:
    systemctl("daemon-reload", timeout=90)  # It takes long on a node with many mounts.


def last_reload() -> float:
    """When systemd last read its units, by the wall clock. Before systemd 250, it says at boot."""
    names = ("UnitsLoadTimestampMonotonic", "UnitsLoadStartTimestampMonotonic")
    manager = Unit(systemctl("show", f"--property={','.join(names)}"))
    return time.time() - time.monotonic() + max(map(manager.seconds, names))


def output_of(run: str) -> str:
    """The end of what one run of the kubelet's unit printed."""
    lines: list[str] = []
    for entry in reversed(_journal(f"_SYSTEMD_UNIT={KUBELET}")):
        # The journal cannot tell the run of a process that had gone before its line was read.
        if entry.run in (run, ""):
            lines.append(entry.text)
        elif lines:
            break
    return "\n".join(reversed(lines))


def has_crashed(run: str) -> bool:
    """Whether systemd has logged that a run ended in a crash."""
    return bool(_journal(f"INVOCATION_ID={run}", *(f"UNIT_RESULT={each}" for each in _CRASHES)))


def _journal(*matches: str) -> list[_Entry]:
    journal = ("journalctl", "--no-pager", "--quiet")
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        # The last line may still be on its way to the journal.
        subprocess.run([*journal, "--sync"], capture_output=True, timeout=1, check=False)
    with contextlib.suppress(OSError, subprocess.TimeoutExpired, msgspec.DecodeError):
        argv = [*journal, *matches, "--all", "--output=json", f"--lines={_JOURNAL_LINES}"]
        argv.append("--output-fields=MESSAGE,_SYSTEMD_INVOCATION_ID")
        done = subprocess.run(argv, capture_output=True, timeout=2, check=False)
        return msgspec.json.Decoder(_Entry).decode_lines(done.stdout)
    return []


class Notifier:
    """Tells systemd that the agent is ready, and then that it is still turning."""

    def __init__(self) -> None:
        # Child processes, a kubelet among them, must not speak for this unit.
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = f"\0{address[1:]}" if address.startswith("@") else address
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)

    def send(self, message: str) -> None:
        if self._address:
            with contextlib.suppress(OSError):
                self._socket.sendto(message.encode(), socket.MSG_DONTWAIT, self._address)
