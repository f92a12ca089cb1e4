"""Starts a build of the agent as its unit, and returns to the previous one if that fails."""

import time

import msgspec

from kubedial.agent.decide.state import Record
from kubedial.agent.node import reloads
from kubedial.agent.node.host import Host
from kubedial.agent.node.units.systemd import AGENT, IN_TOUCH, UNITS
from kubedial.agent.setup import bundle, services
from kubedial.agent.setup.checked_restart import Say
from kubedial.agent.storage import atomic_files
from kubedial.agent.storage.store import STORE_PATH
from kubedial.errors import KubedialError
from kubedial.sources.units import Unit, systemctl

AGENT_UNIT = UNITS / AGENT

_RECORD = STORE_PATH / "meta/installed.json"
"""The last installation that started. An install that is interrupted never writes it."""
_START_TIMEOUT = 100
_CONTACT_TIMEOUT = 30
_POLL_INTERVAL = 0.2


class Installation(Record, frozen=True, kw_only=True):
    unit: str
    """The text of the agent's unit."""
    build: str
    """An ID that changes with the agent's code."""
    bundled: bool = False
    unit_unread: bool = False
    """It was started by an earlier text of the unit, because systemd could not be reloaded."""


def is_running(wanted: Installation) -> bool:
    unit = Unit.show(AGENT)
    # At boot, the unit may still be starting when the DaemonSet's pod looks at it.
    up = unit["ActiveState"] == "active" or unit["SubState"] == "start"
    linked = not wanted.bundled or bundle.read_current_build() == wanted.build
    recorded = atomic_files.read_json(_RECORD, Installation) == wanted
    return up and linked and recorded and services.is_installed(AGENT_UNIT, wanted.unit)


def start(wanted: Installation, host: Host, say: Say) -> None:
    earlier, had_contact = _find_installed(), Unit.show(AGENT)["StatusText"] == IN_TOUCH
    try:
        if obstacle := _switch_to(wanted, host):
            say(
                f"the agent keeps its earlier command and options for now: {obstacle}. "
                "Boot the node, or install again when that has passed, as after a drain."
            )
        systemctl("restart", AGENT, timeout=_START_TIMEOUT)
        if had_contact:
            _await_contact()
        atomic_files.write(_RECORD, msgspec.json.encode(wanted.replace(unit_unread=bool(obstacle))))
    except BaseException as error:
        if earlier:
            _switch_to(earlier, host)
            systemctl("restart", "--no-block", AGENT)
        else:
            remove()
        if not isinstance(error, OSError):
            raise
        outcome = "The earlier agent is back" if earlier else "It is not installed"
        raise KubedialError(
            f"the agent did not start: {error}", f"{outcome}. See why: journalctl -u {AGENT}"
        ) from None


def remove() -> None:
    services.remove(AGENT_UNIT)
    atomic_files.remove(_RECORD)


def prune_builds() -> None:
    installed = _find_installed()
    bundle.prune(keep=installed.build if installed and installed.bundled else "")


def _find_installed() -> Installation | None:
    """Return the installation that last started, or the one on disk if the store has been lost."""
    if not (unit := atomic_files.read_text(AGENT_UNIT)):
        return None
    return atomic_files.read_json(_RECORD, Installation) or Installation(
        unit=unit, build=bundle.read_current_build(), bundled=str(bundle.PYTHON) in unit
    )


def _switch_to(installation: Installation, host: Host) -> str:
    """Put an installation in place. Return why systemd cannot read its unit yet, or ""."""
    if installation.bundled:
        bundle.make_current(installation.build)
    services.install(AGENT_UNIT, installation.unit)
    if _is_unread():
        services.stop(AGENT)  # systemd forgets it, unless a boot or reload tied it to its target.
    return reloads.reload_if_safe(host.config) if _is_unread() else ""


def _is_unread() -> bool:
    return reloads.has_unread_change(Unit.show(AGENT), AGENT_UNIT)


def _await_contact() -> None:
    deadline = time.monotonic() + _CONTACT_TIMEOUT
    while (status := Unit.show(AGENT)["StatusText"]) != IN_TOUCH:
        if time.monotonic() > deadline:
            raise OSError(f"the previous agent reached the cluster, but this one says: {status}")
        time.sleep(_POLL_INTERVAL)
