"""A kubelet that is embedded in k3s, and so starts, fails and stops with all the rest of it."""

import re
import time
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from msgspec.structs import replace

from kubedial.agent.decide.observation import KubeletUnit
from kubedial.agent.node.kubelet.process import ProcessTracker, find_version, read_inputs
from kubedial.agent.node.launchers.last_start import LastStart
from kubedial.agent.node.launchers.launcher import Reading, require_loaded
from kubedial.agent.node.units import kubelet_service, unit_log
from kubedial.agent.node.units.crash_log import find_crash_message, find_secrets, unquote
from kubedial.engine.change.kubelet_inputs import KubeletInputs, KubeletProcess
from kubedial.engine.change.launcher_info import LauncherInfo
from kubedial.engine.effective import Effective
from kubedial.sources.distributions import Settings, read_settings
from kubedial.sources.files import file_stamp
from kubedial.sources.processes import find_embedded_kubelet
from kubedial.sources.units import Command, Unit

_DEFAULTS = "00-k3s-defaults.conf"
"""k3s writes this drop-in anew just before it logs the kubelet's arguments and starts it."""
_RUNNING = "Running kubelet "
_LOG_DELAY = 2
_LONGEST_START = 60
"""From the unit being active to the kubelet's start, if a step of the clock hides the latter."""
_SHUTDOWN = "Shutdown request received: "
_KUBELET_FAILED = re.compile(r"kubelet (?:exited|panic): (.*)", re.DOTALL)
_PLAIN_EXIT = "0"


class EmbeddedLauncher:
    def __init__(self, unit: Unit) -> None:
        self.unit, self._settings = unit, read_settings(unit)
        self._tracker, self._last_start = ProcessTracker(), LastStart()
        self._running: KubeletProcess | None = None
        self._pid = 0
        self._previous = (unit["InvocationID"], unit.number("NRestarts"))
        self._last_end: KubeletUnit | None = None

    @property
    def info(self) -> LauncherInfo:
        name, is_server = self.unit.short_name, self._settings.is_server
        return LauncherInfo(kind="k3s", unit=name, restarts_control_plane=is_server)

    def read(self) -> Reading:
        self.unit = Unit.show(self.unit.name)
        require_loaded(self.unit)
        self._settings = settings = read_settings(self.unit)
        version = find_version(settings.program)
        earlier, self._running = self._running, self._find_running(settings, version)
        running = self._running
        if not (running and earlier and running.id == earlier.id):
            self._pid = find_embedded_kubelet(self.unit.number("MainPID"))
        if running:
            self._last_start.record(self.unit, settings, running)
            running = self._last_start.add_edited_settings(running, settings)
        flags = self._last_start.predict_flags(settings)
        next_start = self._last_start.read_inputs(flags, version, settings)
        return Reading(
            running, next_start, self._pid, settings.files, settings.locate_extra_flags()
        )

    def observe(self, config: Effective) -> KubeletUnit:
        unit, (previous_run, restarts) = self.unit, self._previous
        phase, run = kubelet_service.get_phase(unit), unit["InvocationID"]
        self._previous = (run, unit.number("NRestarts"))
        kubelet = KubeletUnit(
            phase="starting" if phase == "running" and not self._running else phase,
            run=run,
            changed_at=unit.seconds("StateChangeTimestampMonotonic"),
            started_at=datetime.fromtimestamp(kubelet_service.get_start_time(unit), UTC),
        )
        judged = self._last_end.run if self._last_end else ""
        if phase in ("crashed", "killed"):
            if judged != run:
                failed = phase == "crashed" and unit["ExecMainStatus"] != _PLAIN_EXIT
                self._last_end = self._describe_end(kubelet, config, failed=failed)
            return self._last_end or kubelet
        if unit.number("NRestarts") > restarts and previous_run not in (run, judged, ""):
            failed = kubelet_service.has_crashed(previous_run)  # It ended between two looks.
            self._last_end = self._describe_end(replace(kubelet, run=previous_run), config, failed)
            return self._last_end
        return kubelet

    def ask_binary(self, inputs: KubeletInputs) -> str | None:
        return None  # There is no kubelet binary, so the engine's verdict stands.

    def restart(self) -> None:
        kubelet_service.restart(self.unit)

    def _find_running(self, settings: Settings, version: str) -> KubeletProcess | None:
        """Return the kubelet, or None until this run of k3s has started it."""
        unit, run = self.unit, self.unit["InvocationID"]
        if not unit.number("MainPID"):
            return None
        if known := self._tracker.find(run):
            return known
        stamp = file_stamp(f"{settings.own_flags['config-dir']}/{_DEFAULTS}")
        written, began = stamp[-1] / 1e9 if stamp else 0, kubelet_service.get_start_time(unit)
        age = time.monotonic() - unit.seconds("StateChangeTimestampMonotonic")
        if written < began and not (unit["ActiveState"] == "active" and age > _LONGEST_START):
            return None
        span = (f"--since=@{int(written)}", f"--until=@{int(written) + _LOG_DELAY + 1}")
        flags = parse_logged_flags(unit_log.read_run(unit.name, run, *span, "--lines=all"))
        if flags is None and 0 <= time.time() - written < _LOG_DELAY:
            return None
        # The line is missing if the journal has dropped it, or k3s logs to a file.
        command = Command(settings.program, flags or self._last_start.predict_flags(settings))
        inputs = read_inputs(command, version, settings.working_directory)
        return self._tracker.remember(run, inputs, max(written, began) + 1e-3)

    def _describe_end(self, kubelet: KubeletUnit, config: Effective, failed: bool) -> KubeletUnit:
        entries = unit_log.read_run(self.unit.name, kubelet.run)
        message = find_kubelet_failure(entries, find_secrets(config), failed=failed)
        if message is None:
            return replace(kubelet, phase="killed")
        silence = f"k3s printed nothing. See: {self.info.log_command}"
        return replace(kubelet, phase="crashed", crash_message=message or silence)


def parse_logged_flags(entries: Sequence[unit_log.Entry]) -> tuple[str, ...] | None:
    """Return the kubelet's flags from the line in which k3s has joined them with spaces."""
    for message in (each.fields.get("msg", "") for each in entries):
        if message.startswith(_RUNNING):
            return tuple(re.split(r" (?=--[\w-]+=)", message.removeprefix(_RUNNING)))
    return None


def find_kubelet_failure(
    entries: Sequence[unit_log.Entry], secrets: Iterable[str], *, failed: bool
) -> str | None:
    """Return why the kubelet has ended k3s, or None if something else has.

    The exit status does not tell: a newer k3s answers the kubelet's error with an orderly shutdown.
    A kubelet that exits or panics by itself leaves no line of k3s's, but then k3s has `failed`.
    """
    for fields in (each.fields for each in entries):
        message = fields.get("msg", "")
        if message.startswith(_SHUTDOWN) or fields.get("level") == "fatal":
            # Only the first reason counts. The other components then fail because of it.
            cause = message.removeprefix(_SHUTDOWN)
            own = _KUBELET_FAILED.match(unquote(cause) if cause[:1] == '"' else cause)
            if own is None or own[1].startswith(("context canceled", "<nil>")):
                return None
            return find_crash_message(" ".join(own[1].split("\n")), secrets)
    output = "\n".join(each.text for each in entries if not each.fields)
    # On a server, that follows from an outage of the datastore.
    lost_election = "leaderelection lost" in output
    return find_crash_message(output, secrets) if failed and not lost_election else None
