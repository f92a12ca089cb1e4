"""Start a build of the agent as its unit, and go back to the one before if it does not work."""

import contextlib
import time
from pathlib import Path

import msgspec

from kubedial.agent import durable
from kubedial.agent.setup import bundle
from kubedial.agent.state import Record
from kubedial.agent.systemd import AGENT, IN_TOUCH, UNITS, reload_units
from kubedial.api.nodeconfig import STORE_FOLDER
from kubedial.errors import KubedialError
from kubedial.sources.units import Unit, systemctl

AGENT_UNIT = UNITS / AGENT

_PROVEN = Path(STORE_FOLDER, "meta/installed.json")
_START_SECONDS = 100
_IN_TOUCH_SECONDS = 30
_POLL = 0.2


class Installation(Record, frozen=True, kw_only=True):
    unit: str
    """The text of the agent's unit."""
    build: str
    """Changes with the code that it runs."""
    bundled: bool = False


def _proven() -> Installation | None:
    """The last that started. It is recorded only then, so an interrupted install is never it."""
    with contextlib.suppress(msgspec.DecodeError):
        return msgspec.json.decode(durable.read(_PROVEN) or b"", type=Installation)
    return None


def _fallback() -> Installation | None:
    """If the store has been lost, what is on disk is the best that there is."""
    unit = (durable.read(AGENT_UNIT) or b"").decode(errors="replace")
    on_disk = Installation(unit=unit, build=bundle.current(), bundled=str(bundle.PYTHON) in unit)
    return (_proven() or on_disk) if unit else None


def is_running(wanted: Installation) -> bool:
    unit = Unit.show(AGENT)
    # At boot, the unit may still be starting when the DaemonSet's pod looks at it.
    up = unit["ActiveState"] == "active" or unit["SubState"] == "start"
    linked = not wanted.bundled or bundle.current() == wanted.build
    return up and linked and _proven() == wanted and not needs_reload(wanted)


def needs_reload(wanted: Installation) -> bool:
    """A new bundle needs none, which spares the containers that a reload would disturb."""
    last = _proven()
    written = durable.read(AGENT_UNIT) == wanted.unit.encode()
    loaded = last is not None and last.unit == wanted.unit
    return not (written and loaded and Unit.show(AGENT)["UnitFileState"] == "enabled")


def start(wanted: Installation) -> None:
    earlier, was_in_touch = _fallback(), Unit.show(AGENT)["StatusText"] == IN_TOUCH
    reload = needs_reload(wanted)
    try:
        _switch_to(wanted, reload=reload)
        systemctl("restart", AGENT, timeout=_START_SECONDS)
        if was_in_touch:
            _await_contact()
        durable.write(_PROVEN, msgspec.json.encode(wanted))
    except BaseException as error:
        if earlier:
            _switch_to(earlier, reload=reload)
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
    if AGENT_UNIT.exists():
        systemctl("disable", "--quiet", "--no-reload", "--now", AGENT, timeout=_START_SECONDS)
        durable.remove(AGENT_UNIT)
        reload_units()
    durable.remove(_PROVEN)


def prune_builds() -> None:
    last = _fallback()
    bundle.prune(last.build if last and last.bundled else "")


def _switch_to(installation: Installation, *, reload: bool) -> None:
    if installation.bundled:
        bundle.make_current(installation.build)
    if reload:
        durable.write(AGENT_UNIT, installation.unit.encode(), 0o644)
        systemctl("enable", "--quiet", "--no-reload", AGENT)
        reload_units()


def _await_contact() -> None:
    deadline = time.monotonic() + _IN_TOUCH_SECONDS
    while (status := Unit.show(AGENT)["StatusText"]) != IN_TOUCH:
        if time.monotonic() > deadline:
            raise OSError(
                f"the last one was in touch with the cluster, and this one says: {status}"
            )
        time.sleep(_POLL)
