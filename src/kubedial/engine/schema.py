"""What one release of the kubelet knows: its fields, flags and feature gates."""

import functools
import json
from collections.abc import Iterator
from typing import Any, Literal, TypeAlias, cast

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

FlagKind: TypeAlias = Literal[
    "bool",
    "string",
    "int32",
    "int64",
    "duration",
    "quantity",
    "ip",
    "level",  # a log verbosity
    "strings",  # a,b
    "int32s",  # 1,2
    "map",  # key=value,key=value
    "labels",  # the same, for node labels
    "option",  # a single key=value, whose value may hold commas
    "thresholds",  # signal<value,signal<value
    "gates",  # Name=true,Name=false
    "headers",  # name:value,name:value
    "taints",  # key=value:Effect,key:Effect
    "reserved-memory",  # 0:memory=1Gi,hugepages-2Mi=2Mi;1:memory=1Gi
    "vmodule",  # pattern=level,pattern=level
    "version",  # alone, or =raw, or =v1.2.3
]

Needs: TypeAlias = Literal["harmless", "new-pods", "drain", "reboot", "never"]
"""What changing a field on a live node needs."""

ALL_NEEDS: tuple[Needs, ...] = ("harmless", "new-pods", "drain", "reboot", "never")
"""Mildest first."""

Stage: TypeAlias = Literal["alpha", "beta", "ga", "deprecated"]


class Field(msgspec.Struct, frozen=True, kw_only=True):
    """A field, or the element of a list or map. Shared between callers: never change one."""

    path: FieldPath
    """An element has the path of its list or map."""
    type: str
    """As in Go, such as `*int32` or `map[string]string`."""
    kind: Kind
    pointer: bool = False
    """Whether an explicit zero differs from unset."""
    omit_empty: bool = False
    """Whether /configz leaves it out when it is zero or empty (for a pointer: when unset)."""
    default: Any = None
    """As /configz shows it. None if there is none, or if it depends on other settings."""
    flag: str = ""
    """Without the dashes."""
    is_path: bool = False
    secret: bool = False
    needs: Needs = "harmless"
    advice: str = ""
    fields: dict[str, "Field"] = {}
    """A struct's fields, in the order of /configz."""
    element: "Field | None" = None
    """What a list or map holds."""


class Flag(msgspec.Struct, frozen=True):
    name: str
    kind: FlagKind
    deprecated: bool
    field: FieldPath
    """Empty if the flag sets no field."""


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
    """AllAlpha and AllBeta among them."""

    def field(self, path: FieldPath) -> Field | None:
        """The field at `path`. A map's entry, or a list's item by its index, gives the element."""
        field: Field | None = self.root
        for key in path:
            if field is None:
                break
            field = field.element or field.fields.get(key)
        return field

    def walk(self) -> Iterator[Field]:
        """Every field, parents first, those of list items included."""
        return _descendants(self.root)


def _descendants(parent: Field) -> Iterator[Field]:
    for field in (parent.element or parent).fields.values():
        yield field
        yield from _descendants(field)


_BINARIES = {tables.release_of(release): binary for release, binary in tables.rows("releases", 2)}

RELEASES = tuple(_BINARIES)
"""Every known release, oldest first."""

CHECKED_RELEASES = tuple(release for release in RELEASES if _BINARIES[release] != tables.NOTHING)

DEFAULT_RELEASE = CHECKED_RELEASES[-1]


@functools.cache
def schema_for(release: Release) -> Schema:
    """One release's view of the tables. An unknown newer release gets the newest known."""
    if release < RELEASES[0]:
        raise UsageError(
            f"kubelet {release} is older than any release that kubedial knows",
            f"Choose a release from {RELEASES[0]} to {RELEASES[-1]}.",
        )
    if release > RELEASES[-1]:
        return schema_for(RELEASES[-1])
    flags = _flags(release)
    return Schema(
        release=release,
        checked=release in CHECKED_RELEASES,
        root=_fields(release, flags),
        flags=flags,
        gates=gates_of(release),
    )


def field_releases(path: FieldPath) -> tuple[Release, ...]:
    """The known releases that have this field."""
    return tuple(release for release in RELEASES if schema_for(release).field(path))


def flag_releases(name: str) -> tuple[Release, ...]:
    """The known releases that have this flag."""
    return tuple(release for release in RELEASES if name in _flags(release))


def gate_releases(name: str) -> tuple[Release, ...]:
    """The known releases that have this gate."""
    return tuple(release for release in RELEASES if name in gates_of(release))


@functools.cache
def _flags(release: Release) -> dict[str, Flag]:
    return {
        name: Flag(name, cast(FlagKind, kind), deprecated == "yes", _path(field))
        for name, kind, span, deprecated, field in tables.rows("flags", 5)
        if tables.covers(span, release)
    }


@functools.cache
def gates_of(release: Release) -> dict[str, Gate]:
    """A known release's gates, for less than the cost of its whole schema."""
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
            if tables.release_of(since) <= release:
                state = becomes
        if state != "removed":
            stage, default, *locked = state.split(",")
            gates[name] = Gate(
                name, cast(Stage, stage), default == "on", bool(locked), requires.get(name, ())
            )
    return gates


def _fields(release: Release, flags: dict[str, Flag]) -> Field:
    flag_of = {flag.field: flag.name for flag in flags.values()}
    advice_of = {name: advice for name, *advice in tables.rows("advice", 3)}
    root = Field(path=(), type="struct", kind="struct")
    built = {"": root}
    for name, go_type, span, notes, default in tables.rows("fields", 5):
        parent_name, _, key = name.rpartition(".")
        parent = built.get(parent_name.removesuffix("[]"))
        if parent is None or not tables.covers(span, release):
            continue
        path = (*parent.path, key)
        needs, advice = advice_of.get(name) or (parent.needs, parent.advice)
        field = _typed(
            go_type,
            path=path,
            secret="secret" in notes,
            needs=needs,
            advice=advice,
        )
        # Go never finds a struct empty, and these kinds are structs there.
        always_shown = "kept" in notes or go_type in _GO_STRUCTS
        built[name] = (parent.element or parent).fields[key] = msgspec.structs.replace(
            field,
            omit_empty=not always_shown,
            default=None if default == tables.NOTHING else json.loads(default),
            flag=flag_of.get(path, ""),
            is_path="path" in notes,
        )
    return root


_GO_STRUCTS = frozenset({"struct", "duration", "duration-or-int", "quantity", "time"})


def _typed(go_type: str, **shared: Any) -> Field:
    """A field of this type. `shared` also goes to what it holds, if it is a list or map."""
    for prefix, kind in (("[]", "list"), ("map[string]", "map")):
        if go_type.startswith(prefix):
            element = _typed(go_type.removeprefix(prefix), **shared)
            return Field(type=go_type, kind=cast(Kind, kind), element=element, **shared)
    kind = go_type.removeprefix("*")
    return Field(type=go_type, kind=cast(Kind, kind), pointer=kind != go_type, **shared)


def _path(cell: str) -> FieldPath:
    return () if cell == tables.NOTHING else tuple(cell.split("."))
