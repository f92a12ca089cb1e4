"""The fields, flags and feature gates of each kubelet release, built from the tables."""

import functools
import json
from collections.abc import Iterator
from typing import Any, Literal, TypeAlias, cast, get_args

import msgspec

from kubedial.engine import tables
from kubedial.engine.findings import FieldPath
from kubedial.engine.release import Release
from kubedial.errors import UsageError

Kind: TypeAlias = Literal[
    "bool",
    "string",
    "int32",
    "int64",
    "uint32",
    "float64",
    "duration",
    "duration-or-int",  # or a whole number of nanoseconds
    "quantity",
    "time",
    "list",
    "map",
    "struct",
]

Edits: TypeAlias = Literal["any", "remove", "none"]
Needs: TypeAlias = Literal["harmless", "new-pods", "drain", "reboot", "never"]
"""What changing a field on a live node needs."""

ALL_NEEDS: tuple[Needs, ...] = get_args(Needs)
"""Every value of `Needs`, mildest first."""

Stage: TypeAlias = Literal["alpha", "beta", "ga", "deprecated"]

ZEROS: dict[str, Any] = {
    **dict.fromkeys(("int32", "int64", "uint32", "float64", "duration-or-int"), 0),
    "bool": False,
    "string": "",
    "duration": "0s",
    "quantity": "0",
}
"""Go's zero value of each kind of scalar, as /configz prints it."""


class Field(msgspec.Struct, frozen=True, kw_only=True):
    """A field, or the element of a list or map. Shared between callers: never change one."""

    path: FieldPath
    """An element has the path of its list or map."""
    type: str
    """The Go type, such as `*int32` or `map[string]string`."""
    kind: Kind
    pointer: bool = False
    """Whether an explicit zero differs from unset."""
    omit_empty: bool = False
    """Whether /configz leaves it out when it is zero or empty (for a pointer: when unset)."""
    default: Any = None
    """The default as /configz shows it. None if there is none, or it depends on other settings."""
    flag: str = ""
    """The name of the flag that sets the field, without the dashes."""
    is_path: bool = False
    secret: bool = False
    needs: Needs = "harmless"
    advice: str = ""
    fields: dict[str, "Field"] = {}
    """A struct's fields, in the order of /configz."""
    element: "Field | None" = None
    """What a list or map holds."""

    @property
    def zero(self) -> Any:
        """The value of an unset scalar in Go. None for a pointer, list, map or struct."""
        return None if self.pointer else ZEROS.get(self.kind)

    def is_encoded(self, value: Any) -> bool:
        """Return True if Go's JSON encoder writes the field when it has this value."""
        return value is not None and bool(value or self.pointer or not self.omit_empty)


class Flag(msgspec.Struct, frozen=True):
    name: str
    kind: str
    """How its value is written: a key of `loading.flag_values.SYNTAXES`."""
    deprecated: bool
    field: FieldPath
    """Empty if the flag sets no field."""
    edits: Edits = "any"
    """Whether a profile may set and remove it, only remove it, or do neither."""


class Gate(msgspec.Struct, frozen=True):
    name: str
    stage: Stage
    default: bool
    locked: bool
    requires: tuple[str, ...] = ()
    """Gates that must be on for this one to be."""


class Schema(msgspec.Struct, frozen=True, kw_only=True):
    release: Release
    """The release described: the newest known, if a newer one was asked for."""
    checked: bool
    """True if checked against a binary, false if read from upstream's source."""
    root: Field
    """KubeletConfiguration itself, without apiVersion and kind."""
    flags: dict[str, Flag]
    gates: dict[str, Gate]
    """The feature gates, including AllAlpha and AllBeta."""

    def field(self, path: FieldPath) -> Field | None:
        """Return the field at `path`. A map's key or a list's index leads to its element."""
        field: Field | None = self.root
        for key in path:
            if field is None:
                break
            field = field.element or field.fields.get(key)
        return field

    def walk(self) -> Iterator[Field]:
        """Yield every field, parents first, including the fields of list items."""
        return _walk_below(self.root)


def _walk_below(parent: Field) -> Iterator[Field]:
    for field in (parent.element or parent).fields.values():
        yield field
        yield from _walk_below(field)


_BINARIES = {
    tables.parse_release(release): binary for release, binary in tables.rows("releases", 2)
}

RELEASES = tuple(_BINARIES)
"""Every known release, oldest first."""

CHECKED_RELEASES = tuple(release for release in RELEASES if _BINARIES[release] != tables.NOTHING)

DEFAULT_RELEASE = CHECKED_RELEASES[-1]


@functools.cache
def schema_for(release: Release) -> Schema:
    """Return the schema of a release. A release newer than any known gets the newest schema."""
    if release < RELEASES[0]:
        raise UsageError(
            f"kubelet {release} is older than any release that kubedial knows",
            f"Choose a release from {RELEASES[0]} to {RELEASES[-1]}.",
        )
    if release > RELEASES[-1]:
        return schema_for(RELEASES[-1])
    flags = _read_flags(release)
    return Schema(
        release=release,
        checked=release in CHECKED_RELEASES,
        root=_read_fields(release, flags),
        flags=flags,
        gates=read_gates(release),
    )


def field_releases(path: FieldPath) -> tuple[Release, ...]:
    """Return the known releases that have this field."""
    return tuple(release for release in RELEASES if schema_for(release).field(path))


def flag_releases(name: str) -> tuple[Release, ...]:
    """Return the known releases that have this flag."""
    return tuple(release for release in RELEASES if name in _read_flags(release))


def find_flag(name: str) -> Flag | None:
    """Return the flag as the newest release that has it knows it."""
    return next(filter(None, (_read_flags(each).get(name) for each in reversed(RELEASES))), None)


def gate_releases(name: str) -> tuple[Release, ...]:
    """Return the known releases that have this gate."""
    return tuple(release for release in RELEASES if name in read_gates(release))


@functools.cache
def _read_flags(release: Release) -> dict[str, Flag]:
    return {
        name: Flag(name, kind, deprecated == "yes", _parse_field_cell(field), cast(Edits, edits))
        for name, kind, span, deprecated, edits, field in tables.rows("flags", 6)
        if tables.covers(span, release)
    }


@functools.cache
def read_gates(release: Release) -> dict[str, Gate]:
    """Return a known release's gates, which is faster than building its whole schema."""
    requires = {
        name: tuple(others.split())
        for name, span, others in tables.rows("prerequisites", 3)
        if tables.covers(span, release)
    }
    gates = {}
    for name, history in tables.rows("gates", 2):
        state = "removed"
        for step in history.split():
            since, _, becomes = step.partition(":")
            if tables.parse_release(since) <= release:
                state = becomes
        if state != "removed":
            stage, default, *locked = state.split(",")
            gates[name] = Gate(
                name, cast(Stage, stage), default == "on", bool(locked), requires.get(name, ())
            )
    return gates


def _read_fields(release: Release, flags: dict[str, Flag]) -> Field:
    flag_by_path = {flag.field: flag.name for flag in flags.values()}
    advice_by_name = {name: advice for name, *advice in tables.rows("advice", 3)}
    root = Field(path=(), type="struct", kind="struct")
    built = {"": root}
    for name, go_type, span, notes, default in tables.rows("fields", 5):
        parent_name, _, key = name.rpartition(".")
        parent = built.get(parent_name.removesuffix("[]"))
        if parent is None or not tables.covers(span, release):
            continue
        path = (*parent.path, key)
        needs, advice = advice_by_name.get(name) or (parent.needs, parent.advice)
        field = _build_field(
            go_type, path=path, secret="secret" in notes, needs=needs, advice=advice
        )
        # Go's `omitempty` never omits a struct, and these kinds are structs in Go.
        always_shown = "kept" in notes or go_type in _GO_STRUCTS
        built[name] = (parent.element or parent).fields[key] = msgspec.structs.replace(
            field,
            omit_empty=not always_shown,
            default=None if default == tables.NOTHING else json.loads(default),
            flag=flag_by_path.get(path, ""),
            is_path="path" in notes,
        )
    return root


_GO_STRUCTS = frozenset({"struct", "duration", "duration-or-int", "quantity", "time"})


def _build_field(go_type: str, **shared: Any) -> Field:
    """Build a field of this type. The element of a list or map gets `shared` too."""
    for prefix, kind in (("[]", "list"), ("map[string]", "map")):
        if go_type.startswith(prefix):
            element = _build_field(go_type.removeprefix(prefix), **shared)
            return Field(type=go_type, kind=cast(Kind, kind), element=element, **shared)
    kind = go_type.removeprefix("*")
    return Field(type=go_type, kind=cast(Kind, kind), pointer=kind != go_type, **shared)


def _parse_field_cell(cell: str) -> FieldPath:
    return () if cell == tables.NOTHING else tuple(cell.split("."))
