"""A kubelet that is a child of RKE2 or k0s, which start it again while their unit stays active.

A change restarts only the child. Both run it in an endless loop with the same arguments, so the
next one reads our drop-in, while containerd, the tunnel and the control plane go on undisturbed.
"""

import contextlib
import os
import re
import signal
import threading
import time
from datetime import UTC, datetime

from msgspec.structs import replace

from kubedial.agent.decide.observation import KubeletUnit
from kubedial.agent.node.kubelet import preflight
from kubedial.agent.node.kubelet.process import ProcessTracker, add_our_config_dir, find_version
from kubedial.agent.node.launchers import child_exits
from kubedial.agent.node.launchers.child_exits import Exit, Restart
from kubedial.agent.node.launchers.last_start import LastStart
from kubedial.agent.node.launchers.launcher import Reading, require_loaded
from kubedial.agent.node.units import crash_log, kubelet_service, unit_log, wrapper
from kubedial.agent.node.units.fallback import RESTART_RECORD
from kubedial.agent.node.units.systemd import to_wall_clock
from kubedial.agent.storage import atomic_files
from kubedial.engine.change.kubelet_inputs import KubeletInputs, KubeletProcess
from kubedial.engine.change.launcher_info import LauncherInfo
from kubedial.engine.effective import Effective
from kubedial.errors import KubedialError
from kubedial.sources.distributions import Settings, read_settings
from kubedial.sources.kubelet import is_kubelet
from kubedial.sources.launcher_unit import get_kind
from kubedial.sources.processes import (
    TICK,
    Process,
    find_child_kubelet,
    read_command_line,
    to_monotonic,
)
from kubedial.sources.units import Unit

_STOP_TIMEOUT = 20
_CONFIG_DIR = re.compile(r"--config[-_]dir=")


class SupervisorLauncher:
    def __init__(self, unit: Unit) -> None:
        self.unit, self._settings = unit, read_settings(unit)
        self._tracker, self._last_start = ProcessTracker(), LastStart()
        self._child: Process | None = None
        self._previous: Process | None = None
        """The last child that `observe` has seen in this run of the unit."""
        self._reported = ""
        self._restarts_unit = False

    @property
    def info(self) -> LauncherInfo:
        return LauncherInfo(
            kind=get_kind(self.unit.name),
            unit=self.unit.short_name,
            log_file=self._settings.log_file,
            restarts_control_plane=self._restarts_unit and self._settings.is_server,
        )

    def read(self) -> Reading:
        earlier, self.unit = self.unit, Unit.show(self.unit.name)
        require_loaded(self.unit)
        self._settings = settings = read_settings(self.unit)
        if earlier["InvocationID"] != self.unit["InvocationID"]:
            self._child = self._previous = None
        main = self.unit.number("MainPID")
        if not (self._child and self._child.is_alive()):
            self._child = find_child_kubelet(main)
        running = self._find_running(settings)
        # k0s has no --config-dir until it has been started behind our wrapper with a drop-in there.
        is_k0s = get_kind(self.unit.name) == "k0s"
        self._restarts_unit = is_k0s and not _CONFIG_DIR.search(read_command_line(main))
        current = None if self._restarts_unit else self._last_start.find_flags_of(self.unit)
        if running and self._restarts_unit:
            running = self._last_start.add_edited_settings(running, settings)
        next_start = self._read_next_start(settings, current)
        sources = (*settings.files, str(wrapper.SCRIPT), str(wrapper.GENERATED))
        pid = self._child.pid if self._child else 0
        return Reading(running, next_start, pid, sources, settings.locate_extra_flags())

    def observe(self, config: Effective) -> KubeletUnit:
        unit, child, previous = self.unit, self._child, self._previous
        self._previous = child or previous
        # RKE2's unit is still activating while it waits for what only a working kubelet can start.
        if not unit.number("MainPID") or unit["ActiveState"] == "deactivating":
            stopped = kubelet_service.get_phase(unit) == "stopped"
            changed_at = unit.seconds("StateChangeTimestampMonotonic")
            return KubeletUnit(phase="stopped" if stopped else "starting", changed_at=changed_at)
        restart = _read_restart()
        if child is None or (previous and previous.id != child.id):
            end = self._find_end(previous, restart, config)
            unreported = end and end.phase == "crashed" and end.run != self._reported
            if end and (child is None or unreported):
                self._reported = end.run
                return end
        if child is None:
            return KubeletUnit(phase="starting", changed_at=restart.at)
        is_stopping = child.pid == restart.pid and child.started_at < restart.at
        return KubeletUnit(
            phase="starting" if is_stopping else "running",
            run=child.id,
            changed_at=child.started_at,
            started_at=datetime.fromtimestamp(to_wall_clock(child.started_at), UTC),
        )

    def ask_binary(self, inputs: KubeletInputs) -> str | None:
        return preflight.ask_binary(inputs)

    def restart(self) -> None:
        unit = Unit.show(self.unit.name)
        if self._restarts_unit or not unit.number("MainPID"):
            kubelet_service.restart(unit)
            return
        child = find_child_kubelet(unit.number("MainPID"))
        record = f"{time.clock_gettime(time.CLOCK_BOOTTIME)} {child.pid if child else 0}\n"
        with contextlib.suppress(OSError):  # The restart matters more.
            atomic_files.write(RESTART_RECORD, record.encode())
        if child:
            _send(child, signal.SIGTERM)
            # No supervisor ends a kubelet that hangs, as systemd would.
            timer = threading.Timer(_STOP_TIMEOUT, _send, (child, signal.SIGKILL))
            timer.daemon = True
            timer.start()

    def _find_running(self, settings: Settings) -> KubeletProcess | None:
        if (child := self._child) is None:
            return None
        # The start time is rounded down, and k0s writes --config right before it.
        started = to_wall_clock(child.started_at) + 2 * TICK
        running = self._tracker.track(child.id, child.pid, started, settings.working_directory)
        if running:
            self._last_start.record(self.unit, settings, running)
        return running

    def _read_next_start(
        self, settings: Settings, current: tuple[str, ...] | None
    ) -> KubeletInputs:
        """Return what the next child will load. `current` are its flags, if they are known."""
        last = self._tracker.last_inputs
        # RKE2 makes the link to its binaries anew at each start.
        programs = (settings.program, last.program if last else "")
        if not (program := next(filter(is_kubelet, programs), "")):
            raise KubedialError(
                f"{self.info.title} has not unpacked its kubelet to {settings.program}",
                f"Wait for it to start, or start it: systemctl start {self.info.unit}",
            )
        settings = settings._replace(program=os.path.realpath(program))
        flags = current or self._last_start.predict_flags(settings)
        if not (current or "config-dir" in settings.extra_flags):
            flags = wrapper.without_config_dir(flags)  # Only the wrapper can bring ours back.
        inputs = self._last_start.read_inputs(flags, find_version(settings.program), settings)
        return add_our_config_dir(inputs) if wrapper.is_active(self.unit) else inputs

    def _find_end(
        self, previous: Process | None, restart: Restart, config: Effective
    ) -> KubeletUnit | None:
        """Return how the latest child has ended, or None if only our restart has ended one."""
        unit, since = self.unit, previous.started_at if previous else 0
        if previous and previous.started_at < restart.at:
            previous = None
        earliest = f"--since=@{int(to_wall_clock(max(since, restart.at)))}"
        entries = unit_log.read_run(unit.name, unit["InvocationID"], earliest)
        exits = child_exits.select_exits(child_exits.parse_exits(entries), since, restart)
        if not (exits or previous):
            return None
        log = child_exits.read_tail(self._settings.log_file)
        output = child_exits.cut_last_run(log, self._child.pid if self._child else 0)
        # Without a line in the journal, only the kubelet's own words can show a crash.
        last = exits[-1] if exits else Exit(time.monotonic(), crash_log.has_fatal_line(output))
        # The first exit is that of the child that we saw. Later ones lived between two looks.
        run = previous.id if previous and len(exits) <= 1 else f"ended at {last.at}"
        end = KubeletUnit(phase="killed", run=run, changed_at=last.at)
        if not last.failed:
            return end
        message = crash_log.find_crash_message(
            output or last.output, crash_log.find_secrets(config)
        )
        silence = f"it printed nothing. See: {self.info.log_command}"
        return replace(end, phase="crashed", crash_message=message or silence)


def _read_restart() -> Restart:
    """Return the latest restart by an agent, a command or the fallback script."""
    with contextlib.suppress(ValueError):
        uptime, pid = atomic_files.read_text(RESTART_RECORD).split()
        return Restart(to_monotonic(float(uptime)), int(pid))
    return Restart()


def _send(child: Process, number: signal.Signals) -> None:
    with contextlib.suppress(ProcessLookupError):
        if child.is_alive():
            os.kill(child.pid, number)
