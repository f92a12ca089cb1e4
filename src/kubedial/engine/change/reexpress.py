"""Writes an effective configuration in another form, and checks it by loading that form."""

import json
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from msgspec.structs import replace

from kubedial.engine.change.compose import compose_values
from kubedial.engine.change.difference import diff
from kubedial.engine.change.dropin import Values, drop_in_text, flatten, nest, with_drop_in
from kubedial.engine.effective import Effective, Setting
from kubedial.engine.fieldpaths import overlap
from kubedial.engine.findings import FieldPath
from kubedial.engine.kubeadm.writing import NO_PATCHES
from kubedial.engine.layers import File, Layers
from kubedial.engine.loader import load_best_effort
from kubedial.engine.loading.config_file import DEFAULT_CONFIG, HEADER
from kubedial.engine.redaction import REDACTED, redact_value
from kubedial.engine.schema import ZEROS, Field, schema_for

PATCH_NAME = "kubeletconfiguration90-kubedial+merge.yaml"

Form: TypeAlias = Callable[[Values], Layers]
"""Returns the layers that a kubelet would have with the values written in one form."""

# Several rounds are needed: a value can trigger a default, and a threshold is off in two ways.
_ROUNDS = 4
_OFF = "0%"


class Reexpressed(NamedTuple):
    values: Values
    inexpressible: tuple[FieldPath, ...] = ()
    """The fields that this form cannot reproduce, whatever is written."""


def drop_in_over(layers: Layers) -> Form:
    return lambda values: with_drop_in(layers, drop_in_text(values))


def patch_over(layers: Layers) -> Form:
    def patched(values: Values) -> Layers:
        directory = layers.patches or NO_PATCHES
        patch = File(f"{directory.path}/{PATCH_NAME}", json.dumps(nest(values)).encode())
        return replace(layers, patches=replace(directory, files=(*directory.files, patch)))

    return patched


def reexpress(target: Effective, form: Form, values: Values) -> Reexpressed:
    """Return `values` and whatever else this form needs in order to load as `target`."""
    for _ in range(_ROUNDS):
        changes = diff(load_best_effort(form(values), target.release), target)
        wanted = {each.field: each.after for each in changes if not each.field[0].startswith("--")}
        if not wanted:
            return Reexpressed(values)
        for path, shown in wanted.items():
            value = target.get(*path, default=shown)  # What is shown may be redacted.
            if value is None and path[0] == "evictionHard" and path in values:
                value = _OFF
            values = overlay(values, {path: value})
    return Reexpressed(values, tuple(wanted))


def reexpress_as_file(target: Effective, values: Values) -> Reexpressed:
    """Return a --config file that replaces the drop-ins, and all flags that have a field."""
    flags = tuple(f"--{name}={value}" for name, value in target.flags.items())
    found = reexpress(target, lambda values: Layers(config=as_file(values), flags=flags), values)
    return found._replace(values=_drop_unset(found.values))


def overlay(lower: Values, upper: Values) -> Values:
    kept = (path for path in lower if not any(overlap(path, other) for other in upper))
    return {path: lower[path] for path in kept} | upper


def as_file(values: Values, path: str = "/config.json") -> File:
    return File(path, json.dumps(HEADER | nest(_drop_unset(values))).encode())


def find_explicit_values(effective: Effective, layers: Layers) -> Values:
    """Return the values that files and flags set. None means that a higher layer unsets one."""
    schema = schema_for(effective.release)
    values: Values = {}
    for path, settings in effective.history.items():
        explicit = next((s for s in reversed(settings) if s.origin.kind != "default"), None)
        field = schema.field(path)
        if explicit is None or field is None or explicit.value == {}:
            continue
        in_base = layers.config is not None and explicit.origin.source == layers.config.path
        if explicit.value is not None and explicit == settings[-1]:
            if not (in_base and _is_implicit_zero(field, path, explicit)):
                values[path] = explicit.value
        elif not in_base and explicit.value in (None, ZEROS.get(field.kind)):
            values[path] = None
    return values


def find_non_defaults(effective: Effective) -> Values:
    """Return the values that differ from what an empty --config file gives."""
    defaults = load_best_effort(Layers(config=DEFAULT_CONFIG), effective.release)
    return {
        path: value
        for path, value in flatten(effective.values).items()
        if value != defaults.get(*path)
    }


def keep_values_in_force(values: Values, layers: Layers, current: Effective) -> Values:
    """Return the values that our drop-in can hold without a change or a no-op warning."""
    while True:
        composed = compose_values(values, layers, current.release)
        if composed.effective is None:
            unfit = [error.field for error in composed.errors]
        else:
            unfit = [each.field for each in composed.unapplied]
            unfit += [each.field for each in diff(current, composed.effective)]
        kept = {p: v for p, v in values.items() if not any(overlap(p, each) for each in unfit)}
        if len(kept) == len(values):
            return values
        values = kept


def find_secrets(values: Values) -> list[FieldPath]:
    """Return the paths of secrets, including redacted ones, which must not pass for real ones."""
    return [
        path
        for path, value in values.items()
        if value and (redact_value(path, value) != value or _looks_redacted(path, value))
    ]


def find_redacted(values: Values) -> list[FieldPath]:
    return [path for path, value in values.items() if _looks_redacted(path, value)]


def _looks_redacted(path: FieldPath, value: object) -> bool:
    return path[0].startswith("staticPodURL") and REDACTED in json.dumps([path, value])


def _is_implicit_zero(field: Field, path: FieldPath, setting: Setting) -> bool:
    """Return True for a zero that Go writes even when nobody has set the field."""
    is_always_written = not field.pointer and not field.omit_empty and field.path == path
    return is_always_written and setting.value == ZEROS.get(field.kind)


def _drop_unset(values: Values) -> Values:
    return {path: value for path, value in values.items() if value is not None}
