"""Says where each value came from, and what a field is. All results have secrets redacted."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from kubedial.engine.effective import Effective, Setting
from kubedial.engine.fieldpaths import format_path, leaves, overlap, parse_path
from kubedial.engine.findings import FieldPath, Origin
from kubedial.engine.kubeadm.patchfiles import read_patch_directory
from kubedial.engine.layers import DropInFolder, Layers, Skipped
from kubedial.engine.loader import order_drop_ins
from kubedial.engine.loading import decode_messages, defaults
from kubedial.engine.loading.config_file import find_overlay
from kubedial.engine.loading.flag_edits import find_flag_edits, flag_path, locate_flag_edits
from kubedial.engine.loading.flags import locate_flag, split_flags
from kubedial.engine.redaction import redact_flag, redact_path, redact_value
from kubedial.engine.schema import Field, Needs, Schema, field_releases, gate_releases, schema_for
from kubedial.engine.words import find_nearest
from kubedial.errors import UsageError


class Value(msgspec.Struct, frozen=True):
    field: str
    value: Any
    """None if the last layer to name the field unset it."""
    origin: Origin
    overrides: tuple[Setting, ...] = ()
    """The earlier settings, latest first."""


class GivenFlag(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One flag of the node's own command line, or one that a profile sets or removes."""

    flag: str
    value: str | None
    """None for a flag that a profile removes, and that the command line does not have."""
    field: str = ""
    origin: Origin | None = None
    dropped: Origin | None = None
    """The profile that removes or replaces it, so that the kubelet does not get it."""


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
    """The files that were read, lowest priority first."""
    skipped: tuple[Skipped, ...]
    values: tuple[Value, ...]
    flags: dict[str, str]
    """The flags that set no field."""
    command_line: tuple[GivenFlag, ...] = ()


def explain(
    layers: Layers,
    effective: Effective,
    path: FieldPath = (),
    profiles: Mapping[FieldPath, str] | None = None,
) -> Explanation:
    """Explain the values at or below `path`. Raises UsageError if there is no such field.

    `profiles` names the profile behind each value of kubedial's drop-in.
    """
    schema = schema_for(effective.release)
    drop_ins, skipped = order_drop_ins(layers.drop_ins) if layers.drop_ins else ([], [])
    patches = read_patch_directory(layers.patches or DropInFolder(""))
    files = [layers.config, *patches.files, layers.instance_config, *drop_ins]
    flags = {} if path else effective.flags
    overlay = find_overlay(layers.config)
    given = _explain_flags(overlay.add_flags(layers) if overlay else layers, schema, profiles or {})
    return Explanation(
        release=str(effective.release),
        checked_against_binary=schema.checked,
        field=describe(schema, path) if path else None,
        files=tuple(dict.fromkeys(file.path for file in files if file)),
        skipped=(*patches.skipped, *skipped),
        values=tuple(_explain_values(effective, path)),
        flags={f"--{name}": redact_flag(name, flags[name]) for name in sorted(flags)},
        command_line=tuple(each for each in given if not path or _sets(each, path)),
    )


def _explain_flags(
    layers: Layers, schema: Schema, profiles: Mapping[FieldPath, str]
) -> Iterator[GivenFlag]:
    """Yield the node's own flags in their order, and then what is left of the profiles' edits."""
    edits = find_flag_edits(layers)
    places = {
        name: msgspec.structs.replace(origin, profile=profiles.get(flag_path(name), ""))
        for name, origin in locate_flag_edits(layers).items()
    }

    def build(name: str, value: str | None, origin: Origin | None) -> GivenFlag:
        is_set_by_us = origin is None and value is not None
        return GivenFlag(
            flag=f"--{name}",
            value=value and redact_flag(name, value),
            field=format_path(schema.flags[name].field) if name in schema.flags else "",
            origin=places[name] if is_set_by_us else origin,
            dropped=None if is_set_by_us else places.get(name),
        )

    own = [each for each in split_flags(layers.flags) if each.name]
    yield from (build(each.name, each.value or "", locate_flag(each, layers)) for each in own)
    for name, value in edits.items():
        if value is not None or all(each.name != name for each in own):
            yield build(name, value, None)


def _sets(given: GivenFlag, path: FieldPath) -> bool:
    return bool(given.field) and overlap(parse_path(given.field), path)


def _explain_values(effective: Effective, asked: FieldPath) -> Iterator[Value]:
    history: dict[FieldPath, tuple[Setting, ...]] = {
        path: (Setting(value, defaults.DEFAULT),) for path, value in leaves(effective.values)
    }
    if asked[:1] == ("featureGates",) and asked[-1] in effective.gates:
        history[asked] = (_implicit_gate_setting(effective, asked[-1]),)
    history |= effective.history
    paths = [path for path in history if path[: len(asked)] == asked]
    for path in sorted(paths, key=lambda path: [key.lower() for key in path]):
        last, *earlier = (
            Setting(redact_value(path, setting.value), setting.origin)
            for setting in reversed(history[path])
        )
        # Leave out a default that was overridden and came back, and a null that unset nothing.
        overrides = tuple(setting for setting in earlier if setting != last)
        if last.value is not None or overrides:
            yield Value(format_path(redact_path(path)), last.value, last.origin, overrides)


def _implicit_gate_setting(effective: Effective, name: str) -> Setting:
    """Return the state of a gate that no layer names. AllAlpha or AllBeta may have set it."""
    gate = schema_for(effective.release).gates[name]
    origin = effective.origin("featureGates", f"All{gate.stage.title()}")
    return Setting(effective.gates[name], origin or defaults.DEFAULT)


def describe(schema: Schema, path: FieldPath) -> Description:
    """Describe the field at `path`. Raises UsageError if the release has no such field."""
    parent = schema.field(path[:-1])
    # A list is set whole, so its items are not fields; but the fields of an item are.
    if parent and parent.kind == "list":
        field = next((each for each in schema.walk() if each.path == path), None)
    else:
        field = schema.field(path)
    if field is None or (path[0] == "featureGates" and path[1:] and path[1] not in schema.gates):
        raise _unknown_field_error(schema, path)
    default, note = _describe_default(schema, field, path)
    flag = field.flag or (schema.field(field.path) or field).flag  # An entry has its map's flag.
    return Description(
        name=format_path(path),
        type=field.type.removeprefix("*"),
        default=default,
        default_note=note,
        flag=flag and f"--{flag}",
        needs=field.needs,
        advice=field.advice,
    )


def _describe_default(schema: Schema, field: Field, path: FieldPath) -> tuple[Any, str]:
    """Return the field's default, and a note on when it applies."""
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
    default = field.zero if field.default is None else field.default
    if path in defaults.LEGACY_DEFAULTS:
        legacy = msgspec.json.encode(defaults.LEGACY_DEFAULTS[path]).decode().strip('"')
        return default, f"{legacy} without --config"
    means_unset = field.default is not None and not field.pointer and field.kind != "list"
    return default, "also if a file sets it to zero or empty" if means_unset else ""


def _unknown_field_error(schema: Schema, path: FieldPath) -> UsageError:
    name = format_path(path)
    releases = gate_releases(path[-1]) if path[0] == "featureGates" else field_releases(path)
    if releases and schema.release not in releases:
        when = decode_messages.describe_availability(releases, schema.release)
        fix = "Choose the release with --kubelet-version."
        return UsageError(f"kubelet {schema.release} has no {name}, which {when}", fix)
    if (flag := schema.flags.get(name)) and not flag.field:
        fix = "Leave it out: `explain` lists such flags last, each with its file and line."
        return UsageError(f"--{name} is a flag that has no field", fix)
    known = {format_path(field.path): field.path for field in schema.walk()}
    known |= {f"featureGates.{gate}": ("featureGates", gate) for gate in schema.gates}
    aliases = {path[-1]: path for path in known.values()}
    aliases |= {flag.name: flag.field for flag in schema.flags.values() if flag.field}
    known = aliases | known
    near = find_nearest(name, known)
    fix = f"Did you mean {format_path(known[near])}?" if near else "Leave it out to see all fields."
    return UsageError(f"kubelet {schema.release} has no field {name}", fix)
