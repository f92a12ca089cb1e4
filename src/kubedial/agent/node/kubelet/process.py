"""Finds out what the running kubelet has loaded."""

import contextlib
import os
from pathlib import Path

import msgspec
from msgspec.structs import replace

from kubedial.agent.node.kubelet.provisioning import list_unchanged_files
from kubedial.agent.node.units import wrapper
from kubedial.agent.storage import atomic_files
from kubedial.agent.storage.store import RUNTIME_DIRECTORY
from kubedial.engine.change.dropin import DEFAULT_DIRECTORY
from kubedial.engine.change.kubelet_inputs import KubeletInputs, KubeletProcess
from kubedial.engine.layers import DropInFolder
from kubedial.errors import KubedialError
from kubedial.sources.files import file_stamp, has_changed_since, read_layers
from kubedial.sources.kubelet import ask_version
from kubedial.sources.units import Command

_RECORD = RUNTIME_DIRECTORY / "run.json"
_OWN_FILE_PREFIXES = (".kubedial-", ".90-kubedial")
"""The files that kubedial keeps beside its drop-in, which are not worth reporting as skipped."""
_VERSIONS: dict[tuple[int, ...], str] = {}


class ProcessTracker:
    """Remembers what the running kubelet loaded, until the next boot and across agent restarts."""

    def __init__(self) -> None:
        self._last = atomic_files.read_json(_RECORD, KubeletProcess)
        # In an earlier agent's absence, a file may have been edited and then put back.
        self._has_missed_edits = self._last is not None
        self._has_looked = False

    @property
    def last_inputs(self) -> KubeletInputs | None:
        return self._last.inputs if self._last else None

    def find(self, run: str) -> KubeletProcess | None:
        """Return this run if it is the remembered one. Each look at the node begins with this."""
        self._has_missed_edits &= not self._has_looked
        self._has_looked = True
        return self._last if self._last and self._last.id == run else None

    def track(self, run: str, pid: int, started: float, directory: str) -> KubeletProcess | None:
        """Return the kubelet that this process is, if it is one. `started` is by the wall clock."""
        known = self.find(run)
        if known or not pid:
            return known if pid else None
        try:
            name, *flags = os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")[:-1]
            # Before its exec, the process is still systemd or a wrapper script.
            if not Path(name).name.startswith("kubelet"):
                return None
            program = str(Path(f"/proc/{pid}/exe").readlink()).removesuffix(" (deleted)")
            version = find_version(f"/proc/{pid}/exe")
            original = wrapper.parse_original_arguments(Path(f"/proc/{pid}/environ").read_bytes())
        except (OSError, ValueError, KubedialError):
            return None
        inputs = read_inputs(Command(program, tuple(flags)), version, directory)
        inputs = inputs.before_flag_edits(wrapper.with_config_dir(original) if original else flags)
        return self.remember(run, inputs, started)

    def remember(self, run: str, inputs: KubeletInputs, started: float) -> KubeletProcess:
        """Record the inputs of a run that `find` does not know, and return it."""
        written = [path for path in inputs.paths() if has_changed_since(path, started)]
        trusts_record = written and not self._has_missed_edits
        same = list_unchanged_files(inputs, started) if trusts_record else []
        edited = tuple(path for path in written if path not in same)
        self._last = KubeletProcess(id=run, inputs=inputs, edited_since=edited)
        with contextlib.suppress(OSError, UnicodeError):
            RUNTIME_DIRECTORY.mkdir(mode=0o700, exist_ok=True)
            atomic_files.write(_RECORD, msgspec.json.encode(self._last))
        return self._last


def read_inputs(command: Command, version: str, directory: str) -> KubeletInputs:
    layers = read_layers(command.arguments, directory)
    if found := layers.drop_ins:
        others = (e for e in found.skipped if not Path(e.path).name.startswith(_OWN_FILE_PREFIXES))
        layers = replace(layers, drop_ins=replace(found, skipped=tuple(others)))
    return KubeletInputs(program=command.program, version=version, layers=layers)


def add_our_config_dir(inputs: KubeletInputs) -> KubeletInputs:
    """Return the inputs with the --config-dir that our wrapper adds where there is none."""
    layers = inputs.layers
    if layers.drop_ins:
        return inputs
    command = Command(inputs.program, wrapper.with_config_dir(layers.flags))
    found = read_inputs(command, inputs.version, layers.working_directory).layers
    # A missing directory would stop a kubelet that has the flag, but ours comes with a drop-in.
    exists = Path(DEFAULT_DIRECTORY).exists()
    drop_ins = found.drop_ins if exists else DropInFolder(DEFAULT_DIRECTORY)
    return replace(inputs, layers=replace(layers, flags=found.flags, drop_ins=drop_ins))


def find_version(program: str) -> str:
    """Return the version of a kubelet binary, which is run only once for that."""
    stamp = file_stamp(program)
    if stamp not in _VERSIONS:
        _VERSIONS[stamp] = ask_version(program)
    return _VERSIONS[stamp]
