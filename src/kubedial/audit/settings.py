"""Describes a kubelet's configuration by how it differs from its release's defaults."""

import contextlib
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from kubedial.audit.results import Difference, Values
from kubedial.engine.change.difference import diff, flatten_settings, normalize_value
from kubedial.engine.effective import Effective
from kubedial.engine.fieldpaths import format_path, parse_path
from kubedial.engine.layers import File, Layers
from kubedial.engine.loader import load
from kubedial.engine.loading.config_file import HEADER
from kubedial.engine.redaction import redact
from kubedial.engine.release import Release
from kubedial.engine.schema import RELEASES, schema_for


class Settings(NamedTuple):
    values: Values
    """The values that differ from the defaults."""
    defaults: Values

    def get(self, field: str) -> Any:
        """Return the value. A field that the release lacks has the default that it arrives with.

        Kubernetes chooses that first default to keep the behaviour of the releases before.
        """
        if field in self.values:
            return self.values[field]
        return self.defaults[field] if field in self.defaults else _find_first_default(field)


@functools.lru_cache(maxsize=1024)
def _find_first_default(field: str) -> Any:
    if parse_path(field)[0] in ("featureGates", "evictionHard"):
        return None
    return next((found[field] for found in map(list_defaults, RELEASES) if field in found), None)


def find_differences(before: Settings, after: Settings) -> tuple[Difference, ...]:
    """Return the fields that differ, except those that both leave at their release's default."""
    pairs = ((f, before.get(f), after.get(f)) for f in sorted({*before.values, *after.values}))
    return tuple(
        Difference(field=field, before=old, after=new)
        for field, old, new in pairs
        if old != new and normalize(field, old) != normalize(field, new)
    )


def normalize(field: str, value: Any) -> str:
    """Return text that is equal for two spellings that mean the same to the kubelet."""
    with contextlib.suppress(TypeError, AttributeError, LookupError, ValueError):
        value = normalize_value(parse_path(field), value)  # A saved audit may hold anything.
    return repr(sorted(map(repr, value)) if isinstance(value, frozenset) else value)


def clamp_to_known(release: Release) -> Release:
    return min(max(release, RELEASES[0]), RELEASES[-1])


def wrap_in_layers(config: Mapping[str, Any]) -> Layers:
    return Layers(config=File("/configz", msgspec.json.encode({**config, **HEADER})))


@functools.cache
def _load_defaults(release: Release) -> Effective:
    return load(wrap_in_layers({}), clamp_to_known(release))


@functools.cache
def list_defaults(release: Release) -> Values:
    return {format_path(path): value for path, value in flatten_settings(_load_defaults(release))}


def load_configz(config: dict[str, Any], release: Release) -> Effective:
    """Load a reply of /configz, without secrets. Raise LoadError if no kubelet would give it."""
    known = clamp_to_known(release)
    fields = schema_for(known).root.fields
    loaded = load(wrap_in_layers(config | {"mergeDefaultEvictionSettings": False}), known)

    def is_present(name: str) -> bool:
        # Loading fills in defaults, which is right only if the release is too old to have the
        # field. Otherwise /configz left it out because it is empty, as thresholds can be.
        return name in config or (release < known and fields[name].kind not in ("map", "list"))

    values = {name: value for name, value in loaded.values.items() if is_present(name)}
    for name, value in config.items():
        unknown = name not in fields and name not in HEADER and name.isalnum() and release >= known
        # A file's zero gives the default, but a flag's zero stays.
        if unknown or (name in values and (fields[name].is_path or value == "0s")):
            values[name] = value
    return msgspec.structs.replace(loaded, values=redact(values), history={})


def extract_settings(running: Effective, release: Release) -> Settings:
    changes = diff(_load_defaults(release), running)
    values = {format_path(each.field): each.after for each in changes}
    return Settings(values, list_defaults(release))
