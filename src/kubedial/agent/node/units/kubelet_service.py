"""The kubelet as a systemd service: its phase, why it crashed, and how to restart it."""

from datetime import UTC, datetime

import msgspec

from kubedial.agent.decide.observation import KubeletPhase, KubeletUnit
from kubedial.agent.node.units import unit_log
from kubedial.agent.node.units.crash_log import find_crash_message, find_secrets
from kubedial.agent.node.units.systemd import to_wall_clock
from kubedial.engine.effective import Effective
from kubedial.sources.units import Unit, systemctl

_RESTARTING = ("always", "on-failure")
_CRASHES = ("exit-code", "core-dump", "watchdog", "timeout", "protocol", "start-limit-hit")


def get_start_time(unit: Unit) -> float:
    """Return when the unit's latest process started, by the wall clock."""
    return to_wall_clock(unit.seconds("ExecMainStartTimestampMonotonic"))


def get_phase(unit: Unit) -> KubeletPhase:
    state, result = unit["ActiveState"], unit["Result"]
    ended: KubeletPhase = "crashed" if result in _CRASHES else "killed"
    if "auto-restart" in unit["SubState"]:
        return "starting" if unit["Job"] else ended
    if unit["Job"] or state in ("activating", "deactivating"):
        return "starting"
    if state in ("active", "reloading"):
        return "running"
    return ended if state == "failed" and _has_failed_by_itself(unit) else "stopped"


def _has_failed_by_itself(unit: Unit) -> bool:
    """Return True if systemd gave the unit up, and False if it was asked to stop and that failed.

    The result does not say: at the start limit, it mostly stays that of the last crash. The order
    of events does. In a stop, the unit changes its state first, and then the process ends.
    fallback.sh makes the same test.
    """
    exited = unit.number("ExecMainExitTimestampMonotonic")
    left_active = unit.number("ActiveExitTimestampMonotonic")
    left_inactive = unit.number("InactiveExitTimestampMonotonic")
    if unit["Result"] == "start-limit-hit":
        return True
    if unit["Restart"] not in _RESTARTING and left_active < left_inactive:
        return True  # Its one start has failed.
    if not exited:  # It failed before the kubelet was run. A stop at that point ends by a signal.
        return unit["Result"] in ("exit-code", "resources")
    return exited <= max(left_active, left_inactive)


def restart(last_seen: Unit) -> None:
    """Begin a restart, despite the unit's delay and start limit. A stopped unit stays stopped."""
    never_gives_up = last_seen["Restart"] == "always" and last_seen["StartLimitIntervalUSec"] == "0"
    if never_gives_up and last_seen["ActiveState"] != "failed":
        systemctl("try-restart", "--no-block", last_seen.name)
        return
    unit = Unit.show(last_seen.name)
    stopping = unit["ActiveState"] == "deactivating" and unit["Job"]
    if not stopping and get_phase(unit) != "stopped":
        # Even for a kubelet that runs: our own restart could be the one that reaches the limit.
        systemctl("reset-failed", unit.name)
        systemctl("restart", "--no-block", unit.name)


class ServiceObserver:
    """Describes the service, and notices a crash that it has recovered from between two calls."""

    def __init__(self) -> None:
        self._previous: KubeletUnit | None = None
        self._restarts = 0
        self._last_crash = ("", "")
        """The run that crashed last and its message, so that the journal is read only once."""

    def observe(self, unit: Unit, config: Effective) -> KubeletUnit:
        """Return the service's state. The secrets in `config` are kept out of its crash message."""
        previous, restarted = self._previous, unit.number("NRestarts") > self._restarts
        self._restarts = unit.number("NRestarts")
        self._previous = kubelet = KubeletUnit(
            phase=get_phase(unit),
            run=unit["InvocationID"],
            changed_at=unit.seconds("StateChangeTimestampMonotonic"),
            started_at=datetime.fromtimestamp(get_start_time(unit), UTC),
        )
        back_already = restarted and previous and previous.phase == kubelet.phase == "running"
        if previous and back_already and has_crashed(previous.run):
            kubelet = msgspec.structs.replace(
                previous, phase="crashed", changed_at=kubelet.changed_at
            )
        if kubelet.phase != "crashed":
            return kubelet
        if self._last_crash[0] != kubelet.run:
            output = "\n".join(each.text for each in unit_log.read_run(unit.name, kubelet.run))
            message = find_crash_message(output, find_secrets(config))
            silence = f"it printed nothing. See: journalctl -u {unit.short_name}"
            self._last_crash = (kubelet.run, message or silence)
        return msgspec.structs.replace(kubelet, crash_message=self._last_crash[1])


def has_crashed(run: str) -> bool:
    results = (f"UNIT_RESULT={each}" for each in _CRASHES)
    return bool(unit_log.read_journal(f"INVOCATION_ID={run}", *results))
