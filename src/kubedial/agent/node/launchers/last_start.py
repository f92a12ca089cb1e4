"""Remembers how a distribution last started its kubelet, from which the next start is predicted.

The distribution computes the command line, so it cannot be read anywhere while the kubelet is down.
The record outlasts a boot, because a change that stops the kubelet may be followed by a power cut.
"""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from kubedial.agent.decide.state import Record, compute_digest
from kubedial.agent.node.kubelet.process import read_inputs
from kubedial.agent.node.units import kubelet_service
from kubedial.agent.storage import atomic_files
from kubedial.agent.storage.store import STORE_PATH
from kubedial.engine.change.kubelet_inputs import KubeletInputs, KubeletProcess
from kubedial.engine.documents.tree import MAX_BYTES
from kubedial.engine.layers import File
from kubedial.engine.loading.flags import split_flags
from kubedial.sources.distributions import Settings
from kubedial.sources.files import file_stamp, has_changed_since, read_file
from kubedial.sources.units import Command, Unit

_RECORD = STORE_PATH / "meta/last-start.json"


class _Start(Record, frozen=True, kw_only=True):
    unit_run: str
    """The run of the distribution's unit. It passes the same flags for as long as that lasts."""
    data_directory: str
    flags: tuple[str, ...]
    extra_flags: dict[str, str]
    """Those of them that the operator had asked for."""
    config: bytes
    """The --config file, which k0s keeps in /run."""
    files: dict[str, str]
    """A digest of each of the distribution's settings files, or "" if it was edited unseen."""


class LastStart:
    def __init__(self) -> None:
        self._saved = self._start = atomic_files.read_json(_RECORD, _Start)

    def record(self, unit: Unit, settings: Settings, running: KubeletProcess) -> None:
        layers, start = running.inputs.layers, self._start
        if start is None or start.unit_run != unit["InvocationID"]:
            began = kubelet_service.get_start_time(unit)
            files = {p: "" if has_changed_since(p, began) else _digest(p) for p in settings.files}
            self._start = _Start(
                unit_run=unit["InvocationID"],
                data_directory=settings.data_directory,
                flags=layers.flags,
                extra_flags=settings.extra_flags,
                config=layers.config.content if layers.config else b"",
                files=files,
            )
        # A command that only looks at the node must not leave a store behind.
        if self._start != self._saved and STORE_PATH.exists():
            with contextlib.suppress(OSError, UnicodeError):
                atomic_files.write(_RECORD, msgspec.json.encode(self._start))
                self._saved = self._start

    def find_flags_of(self, unit: Unit) -> tuple[str, ...] | None:
        """Return the flags that this run of the unit passes, if a kubelet has been seen in it."""
        start = self._start
        is_current = start and start.unit_run == unit["InvocationID"] and unit.number("MainPID")
        return start.flags if start and is_current else None

    def predict_flags(self, settings: Settings) -> tuple[str, ...]:
        """Return the flags that the unit would pass after a restart."""
        if (start := self._start) is None or start.data_directory != settings.data_directory:
            return format_flags(settings.own_flags | settings.extra_flags)
        if start.extra_flags == settings.extra_flags:
            return start.flags
        seen = {each.name: each.value or "" for each in split_flags(start.flags) if each.name}
        computed = {name: value for name, value in seen.items() if name not in start.extra_flags}
        return format_flags(settings.own_flags | computed | settings.extra_flags)

    def read_inputs(self, flags: Sequence[str], version: str, settings: Settings) -> KubeletInputs:
        """Return the next start's inputs. A --config that is gone will be written as it was."""
        command = Command(settings.program, tuple(flags))
        inputs = read_inputs(command, version, settings.working_directory)
        config, start = inputs.layers.config, self._start
        if not (config and start and start.config) or file_stamp(config.path):
            return inputs
        return replace(
            inputs, layers=replace(inputs.layers, config=File(config.path, start.config))
        )

    def add_edited_settings(self, running: KubeletProcess, settings: Settings) -> KubeletProcess:
        """Return the process with the files whose edits a restart of its unit would activate."""
        before = self._start.files if self._start else {}
        edited = (p for p in {*before, *settings.files} if before.get(p) != _digest(p))
        return replace(running, edited_since=(*running.edited_since, *sorted(edited)))


def format_flags(values: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(f"--{name}={value}" for name, value in sorted(values.items()))


def _digest(path: str) -> str:
    """Return a digest of a file's content. For one as large as a program, its size and time do."""
    with contextlib.suppress(OSError):
        if Path(path).stat().st_size > MAX_BYTES:
            return compute_digest(file_stamp(path))
    return compute_digest(read_file(path).content)
