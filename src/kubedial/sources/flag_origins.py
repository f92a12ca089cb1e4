"""Reads a unit's files to tell which of them gives each of the kubelet's flags."""

import functools
from collections.abc import Mapping
from pathlib import PurePath

from msgspec.structs import replace

from kubedial.engine.change.kubelet_inputs import KubeletInputs
from kubedial.engine.loading.flag_origins import find_flag_lines
from kubedial.sources.files import file_stamp, read_file
from kubedial.sources.units import Unit, read_specifiers

_Files = tuple[tuple[str, tuple[int, ...]], ...]
"""Paths with their stamps, so that the files are read again only once one has changed."""


def with_flag_lines(
    inputs: KubeletInputs, unit: Unit, known: Mapping[str, tuple[str, int]] = {}
) -> KubeletInputs:
    """Return the inputs with each flag's file and line, if `known` or the unit's files have it."""
    files = map(_stamp_others, (unit.definition_files, unit.environment_files))
    lines = _read_flag_lines(inputs.layers.flags, unit.name, *files)
    lines = tuple(map(known.get, inputs.layers.flags, lines))
    return replace(inputs, layers=replace(inputs.layers, flag_lines=lines))


def _stamp_others(paths: list[str]) -> _Files:
    # Our own files only repeat what the owner has written, and are not the place to edit.
    return tuple(
        (path, file_stamp(path)) for path in paths if "kubedial" not in PurePath(path).name
    )


@functools.lru_cache(maxsize=2)  # One for the kubelet that runs, and one for the next.
def _read_flag_lines(
    flags: tuple[str, ...], unit: str, definitions: _Files, environment: _Files
) -> tuple[tuple[str, int], ...]:
    units, others = ([read_file(path) for path, _ in each] for each in (definitions, environment))
    return find_flag_lines(flags, units, others, read_specifiers(unit))
