"""A kubelet that is the main process of its own systemd service."""

from kubedial.agent.decide.observation import KubeletUnit
from kubedial.agent.node.kubelet import preflight
from kubedial.agent.node.kubelet.process import ProcessTracker, find_version, read_inputs
from kubedial.agent.node.launchers.launcher import Reading
from kubedial.agent.node.units import config_dir_flag, kubelet_service
from kubedial.engine.change.kubelet_inputs import KubeletInputs
from kubedial.engine.effective import Effective
from kubedial.errors import KubedialError
from kubedial.sources.kubelet import is_kubelet
from kubedial.sources.units import Command, Unit


class ServiceLauncher:
    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self._tracker = ProcessTracker()
        self._service = kubelet_service.ServiceObserver()

    def read(self) -> Reading:
        self.unit = unit = Unit.show(self.unit.name)
        pid, started = unit.number("MainPID"), kubelet_service.get_start_time(unit)
        running = self._tracker.track(unit["InvocationID"], pid, started, unit.working_directory)
        written = unit.written_command()
        program = written.program if written else ""
        environment = (*unit.environment_files, *unit.environment_directories)
        sources = (*environment, *unit.definition_files, program)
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
        command = unit.command(last.layers.flags if last else ())
        if unit["LoadState"] != "loaded" or command is None:
            raise KubedialError(
                f"this machine has no kubelet: systemd knows no {unit.name}",
                "Run this on a node. kubedial cannot manage a kubelet that is embedded in another "
                "program, as in k3s.",
            )
        if not is_kubelet(command.program):
            if last is None:
                raise KubedialError(
                    f"{unit.name} runs {command.program}, which is not a kubelet binary",
                    "If that is a wrapper, start the service, so that kubedial can see what it "
                    "runs.",
                )
            # What a wrapper will run can only be told from what it ran last.
            command = Command(last.program, last.layers.flags)
        if config_dir_flag.is_set_up(unit):
            command = Command(command.program, config_dir_flag.with_flag(command.arguments))
        return read_inputs(command, find_version(command.program), unit.working_directory)
