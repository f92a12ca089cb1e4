"""An effective configuration said again in another form, and checked by loading that form."""

import json
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from msgspec.structs import replace

from kubedial.engine.compose import compose_values
from kubedial.engine.difference import diff
from kubedial.engine.draft import ZEROS
from kubedial.engine.dropin import Values, drop_in_text, flatten, nest, with_drop_in
from kubedial.engine.effective import Effective, Setting
from kubedial.engine.fieldpaths import overlap
from kubedial.engine.findings import FieldPath
from kubedial.engine.kubeadm.writing import NO_PATCHES
from kubedial.engine.layers import File, Layers
from kubedial.engine.loading import load_best_effort
from kubedial.engine.reading import DEFAULT_CONFIG, HEADER
from kubedial.engine.redaction import REDACTED, redact_value
from kubedial.engine.schema import Field, schema_for

PATCH_NAME = "kubeletconfiguration90-kubedial+merge.yaml"

Form: TypeAlias = Callable[[Values], Layers]
"""The layers that a kubelet would have, with these values written in some form."""

# One value can bring on a default that depends on it, and a threshold has two ways to be off.
_ROUNDS = 4
_OFF = "0%"


class Restated(NamedTuple):
    values: Values
    inexpressible: tuple[FieldPath, ...] = ()
    """The fields that come out otherwise in this form, whatever is written."""


def drop_in_over(layers: Layers) -> Form:
    return lambda values: with_drop_in(layers, drop_in_text(values))


def patch_over(layers: Layers) -> Form:
    def patched(values: Values) -> Layers:
        folder = layers.patches or NO_PATCHES
        patch = File(f"{folder.path}/{PATCH_NAME}", json.dumps(nest(values)).encode())
        return replace(layers, patches=replace(folder, files=(*folder.files, patch)))

    return patched


def restate(target: Effective, form: Form, values: Values) -> Restated:
    """`values`, and whatever more it takes for this form to load as `target`."""
    for _ in range(_ROUNDS):
        changes = diff(load_best_effort(form(values), target.release), target)
        wanted = {each.field: each.after for each in changes if not each.field[0].startswith("--")}
        if not wanted:
            return Restated(values)
        for path, shown in wanted.items():
            value = target.get(*path, default=shown)  # What is shown may be redacted.
            if value is None and path[0] == "evictionHard" and path in values:
                value = _OFF
            values = overlay(values, {path: value})
    return Restated(values, tuple(wanted))


def whole_file(target: Effective, values: Values) -> Restated:
    """A --config file that needs no drop-in, and of the flags only those that have no field."""
    flags = tuple(f"--{name}={value}" for name, value in target.flags.items())
    found = restate(target, lambda values: Layers(config=as_file(values), flags=flags), values)
    return found._replace(values=_set_only(found.values))


def overlay(lower: Values, upper: Values) -> Values:
    kept = (path for path in lower if not any(overlap(path, other) for other in upper))
    return {path: lower[path] for path in kept} | upper


def as_file(values: Values, path: str = "/config.json") -> File:
    return File(path, json.dumps(HEADER | nest(_set_only(values))).encode())


def stated(effective: Effective, layers: Layers) -> Values:
    """What files and flags have set. None where one above the --config file undoes a value."""
    schema = schema_for(effective.release)
    values: Values = {}
    for path, settings in effective.history.items():
        said = next((s for s in reversed(settings) if s.origin.kind != "default"), None)
        field = schema.field(path)
        if said is None or field is None or said.value == {}:
            continue
        in_base = layers.config is not None and said.origin.source == layers.config.path
        if said.value is not None and said == settings[-1]:
            if not (in_base and _is_filler(field, path, said)):
                values[path] = said.value
        elif not in_base and said.value in (None, ZEROS.get(field.kind)):
            values[path] = None
    return values


def beyond_defaults(effective: Effective) -> Values:
    """The values that a file with nothing in it would not give."""
    defaults = load_best_effort(Layers(config=DEFAULT_CONFIG), effective.release)
    return {
        path: value
        for path, value in flatten(effective.values).items()
        if value != defaults.get(*path)
    }


def already_in_force(values: Values, layers: Layers, current: Effective) -> Values:
    """Those of the values that our drop-in can hold with no change, and no word of a no-op."""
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


def secrets_among(values: Values) -> list[FieldPath]:
    """Those that are secret, or were: a redacted value must never pass for the real one."""
    return [
        path
        for path, value in values.items()
        if value and (redact_value(path, value) != value or _looks_redacted(path, value))
    ]


def redacted_among(values: Values) -> list[FieldPath]:
    return [path for path, value in values.items() if _looks_redacted(path, value)]


def _looks_redacted(path: FieldPath, value: object) -> bool:
    return path[0].startswith("staticPodURL") and REDACTED in json.dumps([path, value])


def _is_filler(field: Field, path: FieldPath, setting: Setting) -> bool:
    """Go writes a zero for these when nobody has set them."""
    is_always_written = not field.pointer and not field.omit_empty and field.path == path
    return is_always_written and setting.value == ZEROS.get(field.kind)


def _set_only(values: Values) -> Values:
    return {path: value for path, value in values.items() if value is not None}
