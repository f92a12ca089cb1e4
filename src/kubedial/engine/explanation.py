"""Where each value came from, and what a field is. Everything here is safe to show."""

from typing import Any

import msgspec

from kubedial.engine import defaults, diagnoses
from kubedial.engine.draft import ZEROS
from kubedial.engine.effective import Effective, Setting
from kubedial.engine.fieldpaths import format_path, leaves
from kubedial.engine.findings import FieldPath, Origin
from kubedial.engine.kubeadm.patchfiles import read_patch_folder
from kubedial.engine.layers import DropInFolder, Layers, Skipped
from kubedial.engine.loading import drop_ins_in_order
from kubedial.engine.redaction import redact_flag, redact_path, redact_value
from kubedial.engine.schema import Field, Needs, Schema, field_releases, gate_releases, schema_for
from kubedial.errors import UsageError


class Value(msgspec.Struct, frozen=True):
    field: str
    value: Any
    """None if the last word on it was to unset it."""
    origin: Origin
    overrides: tuple[Setting, ...] = ()
    """The latest first."""


class Description(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    name: str
    type: str
    default: Any
    default_note: str = ""
    flag: str
    needs: Needs
    advice: str


class Explanation(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    release: str
    checked_against_binary: bool
    field: Description | None = None
    files: tuple[str, ...]
    """Those read, lowest first."""
    skipped: tuple[Skipped, ...]
    values: tuple[Value, ...]
    flags: dict[str, str]
    """Those that set no field."""


def explain(layers: Layers, effective: Effective, path: FieldPath = ()) -> Explanation:
    """Explain the values at or below `path`. Raises UsageError if there is no such field."""
    schema = schema_for(effective.release)
    drop_ins, skipped = drop_ins_in_order(layers.drop_ins) if layers.drop_ins else ([], [])
    patches = read_patch_folder(layers.patches or DropInFolder(""))
    files = [layers.config, *patches.files, layers.instance_config, *drop_ins]
    flags = {} if path else effective.flags
    return Explanation(
        release=str(effective.release),
        checked_against_binary=schema.checked,
        field=describe(schema, path) if path else None,
        files=tuple(dict.fromkeys(file.path for file in files if file)),
        skipped=(*patches.skipped, *skipped),
        values=tuple(value for key, value in _values(effective, path) if key[: len(path)] == path),
        flags={f"--{name}": redact_flag(name, flags[name]) for name in sorted(flags)},
    )


def _values(effective: Effective, asked: FieldPath) -> list[tuple[FieldPath, Value]]:
    history: dict[FieldPath, tuple[Setting, ...]] = {
        path: (Setting(value, defaults.DEFAULT),) for path, value in leaves(effective.values)
    }
    if asked[:1] == ("featureGates",) and asked[-1] in effective.gates:
        history[asked] = (_unnamed_gate(effective, asked[-1]),)
    history |= effective.history
    values = []
    for path in sorted(history, key=lambda path: [key.lower() for key in path]):
        last, *earlier = (
            Setting(redact_value(path, setting.value), setting.origin)
            for setting in reversed(history[path])
        )
        # A default that was overridden only to come back, or a null over nothing, says nothing.
        earlier = [setting for setting in earlier if setting != last]
        if last.value is not None or earlier:
            values.append(
                (
                    path,
                    Value(format_path(redact_path(path)), last.value, last.origin, tuple(earlier)),
                )
            )
    return values


def _unnamed_gate(effective: Effective, name: str) -> Setting:
    gate = schema_for(effective.release).gates[name]
    origin = effective.origin("featureGates", f"All{gate.stage.title()}")
    return Setting(effective.gates[name], origin or defaults.DEFAULT)


def describe(schema: Schema, path: FieldPath) -> Description:
    """What the field at `path` is, whatever any file says of it."""
    parent = schema.field(path[:-1])
    # A list is set whole, so its items are not fields; but the fields of an item are.
    field = _item_field(schema, path) if parent and parent.kind == "list" else schema.field(path)
    if field is None or (path[0] == "featureGates" and path[1:] and path[1] not in schema.gates):
        raise _no_such_field(schema, path)
    default, note = _default(schema, field, path)
    return Description(
        name=format_path(path),
        type=field.type.removeprefix("*"),
        default=default,
        default_note=note,
        flag=f"--{flag}"
        if (flag := field.flag or (schema.field(field.path) or field).flag)
        else "",
        needs=field.needs,
        advice=field.advice,
    )


def _item_field(schema: Schema, path: FieldPath) -> Field | None:
    return next((field for field in schema.walk() if field.path == path), None)


def _default(schema: Schema, field: Field, path: FieldPath) -> tuple[Any, str]:
    if path[0] == "featureGates" and len(path) == 2:
        gate = schema.gates[path[1]]
        stage = "GA" if gate.stage == "ga" else gate.stage
        return gate.default, f"{stage}, locked" if gate.locked else stage
    if path[0] == "evictionHard":
        thresholds = defaults.eviction_defaults(schema.release)
        default = thresholds.get(path[1]) if len(path) == 2 else thresholds
        return default, "with a --config file that has no evictionHard" if default else ""
    if path in defaults.CONDITIONAL_DEFAULTS:
        return None, defaults.CONDITIONAL_DEFAULTS[path]
    default = (
        ZEROS.get(field.kind) if field.default is None and not field.pointer else field.default
    )
    if path in defaults.LEGACY_DEFAULTS:
        legacy = msgspec.json.encode(defaults.LEGACY_DEFAULTS[path]).decode().strip('"')
        return default, f"{legacy} without --config"
    means_unset = field.default is not None and not field.pointer and field.kind != "list"
    return default, "a file's zero or empty value means this too" if means_unset else ""


def _no_such_field(schema: Schema, path: FieldPath) -> UsageError:
    name = format_path(path)
    releases = gate_releases(path[-1]) if path[0] == "featureGates" else field_releases(path)
    if releases and schema.release not in releases:
        when = diagnoses.span(releases, schema.release)
        fix = "Choose the release with --kubelet-version."
        return UsageError(f"kubelet {schema.release} has no {name}, which {when}", fix)
    known = {format_path(field.path): field.path for field in schema.walk()}
    known |= {f"featureGates.{gate}": ("featureGates", gate) for gate in schema.gates}
    aliases = {path[-1]: path for path in known.values()}
    aliases |= {flag.name: flag.field for flag in schema.flags.values() if flag.field}
    known = aliases | known
    near = diagnoses.nearest(name, known)
    fix = f"Did you mean {format_path(known[near])}?" if near else "Leave it out to see all fields."
    return UsageError(f"kubelet {schema.release} has no field {name}", fix)
