"""The edits to the kubelet's command line that kubedial's drop-in carries as comment lines.

On a node, a shell script applies them just before the kubelet starts. This is its model.
"""

import posixpath
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from msgspec.structs import replace

from kubedial.engine.findings import FieldPath, Origin
from kubedial.engine.layers import Layers
from kubedial.engine.loading.config_file import FoundConfig
from kubedial.engine.loading.flags import split_flags

DROP_IN_NAME = "90-kubedial.conf"

FlagEdits: TypeAlias = dict[str, str | None]
"""The value to set for each flag, by its name without dashes. None removes the flag."""

FLAG_NAME = re.compile(r"[a-z0-9][a-z0-9-]*")
# YAML ends a comment at U+0085, U+2028 and U+2029 too, and refuses a file with any of the rest.
FLAG_VALUE = re.compile("[^\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]*")

_NOWHERE = ("", 0)
_HEADER_LINES = 2
_PREFIX = "# flag "
_LINE = re.compile(f"{_PREFIX}(?:remove ({FLAG_NAME.pattern})|set --({FLAG_NAME.pattern})=(.*))")


def flag_path(name: str) -> FieldPath:
    """Return the path under which a flag is kept among a drop-in's values: `("--max-pods",)`."""
    return (f"--{name}",)


def is_flag(path: FieldPath) -> bool:
    return bool(path) and path[0].startswith("--")


def select_flag_edits(values: Mapping[FieldPath, Any]) -> FlagEdits:
    """Return the flags among a drop-in's values, sorted by name."""
    return {path[0][2:]: values[path] for path in sorted(filter(is_flag, values))}


def without_flag_edits(values: Mapping[FieldPath, Any]) -> dict[FieldPath, Any]:
    """Return the values that are fields of the kubelet's configuration."""
    return {path: value for path, value in values.items() if not is_flag(path)}


def format_flag_edits(edits: FlagEdits) -> str:
    """Return the comment lines. An edit that would not stay one line is never written."""
    return "".join(
        f"{_PREFIX}remove {name}\n" if value is None else f"{_PREFIX}set --{name}={value}\n"
        for name, value in edits.items()
        if FLAG_NAME.fullmatch(name)
        and (value is None or (isinstance(value, str) and FLAG_VALUE.fullmatch(value)))
    )


def read_flag_edits(drop_in: str) -> FlagEdits:
    """Return the edits in the text of kubedial's drop-in."""
    return {name: value for name, value, _ in _read_lines(drop_in)}


def find_flag_edits(layers: Layers) -> FlagEdits:
    """Return the edits in kubedial's drop-in, if that is among the layers."""
    return {name: value for name, value, _ in _find_edits(layers)[1]}


def locate_flag_edits(layers: Layers) -> dict[str, Origin]:
    """Return the file and line of each edit that `find_flag_edits` gives."""
    path, lines = _find_edits(layers)
    return {name: Origin("flag", f"--{name}", line, file=path) for name, _, line in lines}


def _read_lines(drop_in: str) -> list[tuple[str, str | None, int]]:
    """Return the name, the value and the line's number of each edit."""
    found: list[tuple[str, str | None, int]] = []
    for number, line in enumerate(drop_in.split("\n")[_HEADER_LINES:], _HEADER_LINES + 1):
        if not line.startswith(_PREFIX):
            break
        if match := _LINE.fullmatch(line):
            found.append((match[1] or match[2], match[3], number))
    return found


def edit_flags(flags: Sequence[str], edits: Mapping[str, str | None]) -> tuple[str, ...]:
    """Return the command line without the edited flags, and then with those that are set."""
    before, after = _find_kept_words(flags, edits)
    added = (f"--{name}={value}" for name, value in edits.items() if value is not None)
    return (*(flags[index] for index in before), *added, *(flags[index] for index in after))


def _find_kept_words(flags: Sequence[str], edited: Mapping[str, object]) -> tuple[list[int], range]:
    """Return the indexes of the words that stay: those before a `--`, and those from it on."""
    kept: list[int] = []
    end = 0
    for argument in split_flags(flags):
        if argument.first > end:  # Only `--` is left out between two arguments.
            break
        end = argument.last + 1
        if argument.name not in edited:
            kept += range(argument.first, end)
    return kept, range(end, len(flags))


def with_edited_flags(layers: Layers) -> Layers:
    """Return the layers with the command line that the kubelet gets, after our drop-in's edits."""
    path, lines = _find_edits(layers)
    if not lines:
        return layers
    places = {name: (path, number) for name, _, number in lines}
    return apply_flag_edits(layers, {name: value for name, value, _ in lines}, places)


def apply_flag_edits(
    layers: Layers, edits: FlagEdits, places: Mapping[str, tuple[str, int]] = {}
) -> Layers:
    """Return the layers with their flags edited. `places` has the file and line of each edit."""
    known = dict(enumerate(layers.flag_lines))
    before, after = _find_kept_words(layers.flags, edits)
    lines = (
        *(known.get(index, _NOWHERE) for index in before),
        *(places.get(name, _NOWHERE) for name, value in edits.items() if value is not None),
        *(known.get(index, _NOWHERE) for index in after),
    )
    return replace(layers, flags=edit_flags(layers.flags, edits), flag_lines=lines)


def without_flag_lines(drop_in: str) -> str:
    """Return the text of kubedial's drop-in without its edits."""
    numbers = {number for _, _, number in _read_lines(drop_in)}
    return "\n".join(line for n, line in enumerate(drop_in.split("\n"), 1) if n not in numbers)


def _find_edits(layers: Layers) -> tuple[str, Sequence[tuple[str, str | None, int]]]:
    """Return the path and the edits of our drop-in, or of a profile's file that stands for it."""
    if layers.drop_ins is None:
        return "", ()
    ours = posixpath.join(layers.drop_ins.path, DROP_IN_NAME)
    for file in reversed(layers.drop_ins.files):
        if isinstance(file, FoundConfig) and file.flag_edits:
            return file.path, file.flag_edits
        if file.path == ours:
            return ours, _read_lines(file.content.decode(errors="replace"))
    return "", ()
