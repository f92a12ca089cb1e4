"""Reads and checks a profile's `spec.flags`."""

import functools
import json
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from kubedial.api.profile import MAX_FLAGS, Flags, ProfileSpec
from kubedial.api.profile_reader import without_nulls
from kubedial.engine.change.dropin import Values
from kubedial.engine.change.flag_checks import FLAG_REFUSED, check_flag_edits
from kubedial.engine.documents import DocumentNode
from kubedial.engine.findings import FieldPath, Finding
from kubedial.engine.loading.flag_edits import (
    FLAG_NAME,
    flag_path,
    select_flag_edits,
)
from kubedial.engine.release import Release

_FLAGS = ("spec", "flags")


class _Entry(NamedTuple):
    name: str
    value: str | UnsetType | None
    """None removes the flag. UNSET stands for a list or a map, which no flag takes."""
    place: FieldPath
    """Where it is written in the profile."""


def read_flag_values(spec: ProfileSpec) -> Values:
    """Return the edits as values of a revision, without those that are not a name and a text."""
    return {
        flag_path(name): value
        for name, value, _ in _list_entries(spec)
        if FLAG_NAME.fullmatch(name) and value is not UNSET
    }


def read_written_flags(written: DocumentNode) -> tuple[tuple[str, str | None, int], ...]:
    """Return the name, value and line of each edit in a file's `spec.flags`, unless malformed."""
    try:
        spec = ProfileSpec(flags=msgspec.convert(without_nulls(written.plain()), Flags))
    except msgspec.ValidationError:
        return ()
    nodes = {e.name: written.find(*e.place[len(_FLAGS) :]) or written for e in _list_entries(spec)}
    edits = select_flag_edits(read_flag_values(spec))
    return tuple((name, value, nodes[name].origin.line or 1) for name, value in edits.items())


def locate_flag(spec: ProfileSpec, path: FieldPath) -> FieldPath | None:
    """Return where the profile has the flag with this path, if it has it."""
    return next((each.place for each in _list_entries(spec) if flag_path(each.name) == path), None)


def check_profile_flags(spec: ProfileSpec, release: Release) -> tuple[Finding, ...]:
    """Return the errors and warnings of `spec.flags` that the profile has not acknowledged."""
    if spec.flags is None:
        return ()
    if len(spec.flags.set) > MAX_FLAGS:
        message = f"spec.flags.set has more than {MAX_FLAGS} entries"
        return (_refuse(message, "Keep only flags of the kubelet.", (*_FLAGS, "set")),)
    found = _check_entries(tuple(_list_entries(spec)), release)
    return tuple(f for f in found if f.rule == FLAG_REFUSED or f.rule not in spec.acknowledge)


def _list_entries(spec: ProfileSpec) -> Iterator[_Entry]:
    flags = spec.flags or Flags()
    for index, written in enumerate(flags.remove):
        yield _Entry(_normalize_name(written), None, (*_FLAGS, "remove", str(index)))
    for written, value in flags.set.items():
        name = _normalize_name(written)
        key = (written,) if FLAG_NAME.fullmatch(name) else ()  # Any other may hold a secret.
        yield _Entry(name, _format_value(value), (*_FLAGS, "set", *key))


def _normalize_name(written: str) -> str:
    return written.strip().lstrip("-").replace("_", "-")


def _format_value(value: object) -> str | UnsetType:
    if isinstance(value, float) and value.is_integer():  # The API server stores 1.0 as 1.
        value = int(value)
    if isinstance(value, int | float):
        return json.dumps(value)
    return value if isinstance(value, str) else UNSET


@functools.lru_cache(maxsize=1024)
def _check_entries(entries: tuple[_Entry, ...], release: Release) -> tuple[Finding, ...]:
    first: dict[str, _Entry] = {}
    found = []
    for entry in entries:
        earlier = first.setdefault(entry.name, entry)
        if earlier.value != entry.value and FLAG_NAME.fullmatch(entry.name):
            what = "both set and removed" if earlier.value is None else "set twice"
            fix = "Keep one of the two. Setting a flag also replaces the node's own."
            found.append(_refuse(f"--{entry.name} is {what}", fix, entry.place))
    edits = {name: entry.value for name, entry in first.items()}
    for name, finding in check_flag_edits(edits, release):
        found.append(replace(finding, field=first[name].place))
    return tuple(found)


def _refuse(message: str, fix: str, place: FieldPath) -> Finding:
    return Finding(rule=FLAG_REFUSED, severity="error", message=message, fix=fix, field=place)
