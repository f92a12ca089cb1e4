"""Finds out what the running kubelet has loaded, and what its next start will load."""

import contextlib
import os
from pathlib import Path

import msgspec
from msgspec.structs import replace

from kubedial.agent.node.units import config_dir_flag, kubelet_service
from kubedial.agent.storage import atomic_files
from kubedial.agent.storage.store import RUNTIME_DIRECTORY
from kubedial.engine.change.kubelet_inputs import KubeletInputs, KubeletProcess
from kubedial.errors import KubedialError
from kubedial.sources.files import file_stamp, has_changed_since, read_layers
from kubedial.sources.kubelet import ask_version, is_kubelet
from kubedial.sources.units import Command, Unit

_RECORD = RUNTIME_DIRECTORY / "run.json"
_OWN_FILE_PREFIXES = (".kubedial-", ".90-kubedial")
"""The files that kubedial keeps beside its drop-in, which are not worth reporting as skipped."""
_VERSIONS: dict[tuple[int, ...], str] = {}


class ProcessTracker:
    """Remembers what the running kubelet loaded, until the next boot and across agent restarts."""

    def __init__(self) -> None:
        self._last = atomic_files.read_json(_RECORD, KubeletProcess)
        self.pid = 0

    def find_running(self, unit: Unit) -> KubeletProcess | None:
        """Return the kubelet that the unit runs, or None if it runs none."""
        self.pid = pid = unit.number("MainPID")
        if not pid:
            return None
        if self._last and self._last.id == unit["InvocationID"]:
            return self._last
        try:
            name, *flags = os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")[:-1]
            # Before its exec, the process is still systemd or a wrapper script.
            if not Path(name).name.startswith("kubelet"):
                return None
            program = str(Path(f"/proc/{pid}/exe").readlink()).removesuffix(" (deleted)")
            version = _find_version(f"/proc/{pid}/exe")
        except (OSError, ValueError, KubedialError):
            return None
        inputs = _read_inputs(Command(program, tuple(flags)), version, unit)
        started = kubelet_service.get_start_time(unit)
        edited = tuple(path for path in inputs.paths() if has_changed_since(path, started))
        self._last = KubeletProcess(id=unit["InvocationID"], inputs=inputs, edited_since=edited)
        with contextlib.suppress(OSError, UnicodeError):
            RUNTIME_DIRECTORY.mkdir(mode=0o700, exist_ok=True)
            atomic_files.write(_RECORD, msgspec.json.encode(self._last))
        return self._last

    def read_next_inputs(self, unit: Unit) -> KubeletInputs:
        """Return what the next start will load, with our --config-dir counted as turned on."""
        last = self._last.inputs if self._last else None
        command = unit.command(last.layers.flags if last else ())
        if unit["LoadState"] != "loaded" or command is None:
            raise KubedialError(
                f"this machine has no kubelet: systemd knows no {kubelet_service.NAME}",
                "Run this on a node. kubedial cannot manage a kubelet that is embedded in another "
                "program, as in k3s.",
            )
        if last and not is_kubelet(command.program):
            # What a wrapper will run can only be told from what it ran last.
            command = Command(last.program, last.layers.flags)
        if config_dir_flag.is_set_up(unit):
            command = Command(command.program, config_dir_flag.with_flag(command.arguments))
        return _read_inputs(command, _find_version(command.program), unit)


def _read_inputs(command: Command, version: str, unit: Unit) -> KubeletInputs:
    layers = read_layers(command.arguments, unit.working_directory)
    if found := layers.drop_ins:
        others = (e for e in found.skipped if not Path(e.path).name.startswith(_OWN_FILE_PREFIXES))
        layers = replace(layers, drop_ins=replace(found, skipped=tuple(others)))
    return KubeletInputs(program=command.program, version=version, layers=layers)


def _find_version(program: str) -> str:
    """Return the version of a kubelet binary, which is run only once for that."""
    stamp = file_stamp(program)
    if stamp not in _VERSIONS:
        if not is_kubelet(program) and not program.startswith("/proc/"):
            raise KubedialError(
                f"{kubelet_service.NAME} runs {program}, which is not a kubelet binary",
                "If that is a wrapper, start the service, so that kubedial can see what it runs.",
            )
        _VERSIONS[stamp] = ask_version(program)
    return _VERSIONS[stamp]
