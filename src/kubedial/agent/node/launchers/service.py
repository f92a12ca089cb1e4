"""A kubelet that is the main process of its own systemd service."""

from kubedial.agent.decide.observation import KubeletUnit
from kubedial.agent.node.kubelet import preflight
from kubedial.agent.node.kubelet.process import (
    ProcessTracker,
    add_our_config_dir,
    find_version,
    read_inputs,
)
from kubedial.agent.node.launchers.launcher import Reading, require_loaded
from kubedial.agent.node.units import kubelet_service, legacy_drop_in, wrapper
from kubedial.engine.change.kubelet_inputs import KubeletInputs
from kubedial.engine.change.launcher_info import LauncherInfo
from kubedial.engine.effective import Effective
from kubedial.errors import KubedialError
from kubedial.sources.kubelet import is_kubelet, passes_arguments_on
from kubedial.sources.units import Command, Unit


class ServiceLauncher:
    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self._tracker = ProcessTracker()
        self._service = kubelet_service.ServiceObserver()

    @property
    def info(self) -> LauncherInfo:
        return LauncherInfo(kind="systemd", unit=self.unit.short_name)

    def read(self) -> Reading:
        self.unit = unit = Unit.show(self.unit.name)
        require_loaded(unit)
        pid, started = unit.number("MainPID"), kubelet_service.get_start_time(unit)
        running = self._tracker.track(unit["InvocationID"], pid, started, unit.working_directory)
        written = unit.written_command()
        program = written.program if written else ""
        environment = (*unit.environment_files, *unit.environment_directories)
        ours = (str(wrapper.SCRIPT), str(wrapper.GENERATOR), str(wrapper.GENERATED))
        sources = (*environment, *unit.definition_files, program, *ours)
        return Reading(running, self._read_next_start(), pid, sources)

    def observe(self, config: Effective) -> KubeletUnit:
        return self._service.observe(self.unit, config)

    def ask_binary(self, inputs: KubeletInputs) -> str | None:
        return preflight.ask_binary(inputs)

    def restart(self) -> None:
        kubelet_service.restart(self.unit)

    def _read_next_start(self) -> KubeletInputs:
        """Return what the next start will load, with our --config-dir counted as turned on."""
        unit, last = self.unit, self._tracker.last_inputs
        command = unit.command(last.layers.flags if last else ()) or Command("", ())
        may_have_ours = legacy_drop_in.reads_flag_file(unit)
        gets_flag = may_have_ours or (wrapper.is_active(unit) and passes_arguments_on(command))
        if not is_kubelet(command.program):
            if last is None:
                raise KubedialError(
                    f"{unit.name} runs {command.program}, which is not a kubelet binary",
                    "If that is a wrapper, start the service, so that kubedial can see what it "
                    "runs.",
                )
            # What someone's own wrapper will run can only be told from what it ran last.
            command = Command(last.program, last.layers.flags)
            may_have_ours = gets_flag
        program, flags = command
        flags = wrapper.without_config_dir(flags) if may_have_ours else flags
        command = Command(program, flags)
        inputs = read_inputs(command, find_version(program), unit.working_directory)
        return add_our_config_dir(inputs) if gets_flag else inputs
