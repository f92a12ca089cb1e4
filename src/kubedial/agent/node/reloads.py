"""Tells when `systemctl daemon-reload` is needed, and when it is safe.

systemd reads a new unit by itself, and forgets a stopped one that nothing refers to. Only a unit
that stays loaded, as the kubelet's does, needs a reload to see a change to its files.
"""

import logging
from collections.abc import Iterator
from pathlib import Path

from kubedial.agent.node.host import Host
from kubedial.agent.node.pods import devices
from kubedial.agent.node.units import systemd
from kubedial.engine.words import format_list
from kubedial.sources.files import has_changed_since
from kubedial.sources.kubelet import find_kubelet_unit
from kubedial.sources.units import Unit

log = logging.getLogger(__name__)

# Its name sorts after override.conf, which `systemctl edit` writes.
KUBELET_DROP_IN = systemd.UNITS / "kubelet.service.d/zz-kubedial.conf"

_RETRY_INTERVAL = 5  # Each try inspects every process of the node.


def describe_devices_at_risk(host: Host | None) -> str:
    """Return why a reload has to wait for a drain or a boot, or "" if it need not."""
    if holders := devices.find_holders(host.config if host else None):
        return f"a reload of systemd could take devices from {format_list(holders)}"
    return ""


def describe_unread_edit(kubelet: Unit) -> str:
    """Return which edit of someone else's a reload would activate, or "" if there is none."""
    if edits := sorted({*_find_unread_files(kubelet)} - {KUBELET_DROP_IN}):
        return f"{edits[0]} has changed since systemd read it, and our reload would activate that"
    return ""


def reload_if_safe(host: Host | None) -> str:
    """Reload systemd if that is safe. Return why it is not, or "" after a reload."""
    obstacle = describe_devices_at_risk(host) or describe_unread_edit(find_kubelet_unit())
    if not obstacle:
        systemd.reload_units()
    return obstacle


def flag_awaits_reload(kubelet: Unit) -> bool:
    """Return True if systemd has not read the drop-in that gives the kubelet --config-dir."""
    return str(KUBELET_DROP_IN) not in kubelet.definition_files and KUBELET_DROP_IN.exists()


def explain_missing_flag(host: Host) -> str:
    if risk := describe_devices_at_risk(host):
        return f"the kubelet gets --config-dir once the node is drained or has booted: {risk}"
    edit = describe_unread_edit(host.launcher.unit) or "systemd has not read our drop-in yet"
    return f"the kubelet gets --config-dir with the next `systemctl daemon-reload`: {edit}"


class PostponedReload:
    """Makes the reload that an install has put off, as soon as that is safe."""

    def __init__(self) -> None:
        self._next_try = 0.0

    def follow(self, host: Host, now: float) -> None:
        if now >= self._next_try and flag_awaits_reload(host.launcher.unit):
            self._next_try = now + _RETRY_INTERVAL
            if not reload_if_safe(host):
                log.info("reloaded systemd, so that the kubelet can get --config-dir")


def has_unread_change(unit: Unit, file: Path) -> bool:
    """Return True if this file of the unit has changed or gone since systemd read it."""
    # Since systemd 255, enabling any unit makes them all ask for a reload, so the files decide.
    return unit["NeedDaemonReload"] == "yes" and (
        not file.exists() or has_changed_since(str(file), systemd.read_reload_time())
    )


def _find_unread_files(unit: Unit) -> Iterator[Path]:
    read = set(map(Path, unit.definition_files))
    # systemd overlooks a drop-in in a directory that is new itself.
    yield from set(KUBELET_DROP_IN.parent.glob("*.conf")) - read
    directories = {Path(each).parent for each in unit["DropInPaths"].split()}
    files = read.union(*(each.glob("*.conf") for each in directories))
    yield from (each for each in files if has_unread_change(unit, each))
