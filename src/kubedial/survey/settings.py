"""A kubelet's configuration as what sets it apart from its release's defaults."""

import contextlib
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from kubedial.engine.difference import diff, meaning, settings_of
from kubedial.engine.effective import Effective
from kubedial.engine.fieldpaths import format_path, parse_path
from kubedial.engine.layers import File, Layers
from kubedial.engine.loading import load
from kubedial.engine.reading import HEADER
from kubedial.engine.redaction import redact
from kubedial.engine.release import Release
from kubedial.engine.schema import RELEASES, schema_for
from kubedial.survey.audit import Difference, Values


class Settings(NamedTuple):
    values: Values
    """Those that differ from the defaults."""
    defaults: Values

    def value(self, field: str) -> Any:
        """A field arrives with a default that keeps things as they were, which so stands for it
        in the releases before."""
        if field in self.values:
            return self.values[field]
        return self.defaults[field] if field in self.defaults else _first_default(field)


@functools.lru_cache(maxsize=1024)
def _first_default(field: str) -> Any:
    if parse_path(field)[0] in ("featureGates", "evictionHard"):
        return None
    return next((found[field] for found in map(defaults_of, RELEASES) if field in found), None)


def differences(before: Settings, after: Settings) -> tuple[Difference, ...]:
    """A field that both leave at their own release's default is no difference."""
    pairs = ((f, before.value(f), after.value(f)) for f in sorted({*before.values, *after.values}))
    return tuple(
        Difference(field=field, before=old, after=new)
        for field, old, new in pairs
        if old != new and comparable(field, old) != comparable(field, new)
    )


def comparable(field: str, value: Any) -> str:
    """Equal for two spellings that the kubelet takes alike."""
    with contextlib.suppress(TypeError, AttributeError, LookupError, ValueError):
        value = meaning(parse_path(field), value)  # A saved audit may hold anything.
    return repr(sorted(map(repr, value)) if isinstance(value, frozenset) else value)


def nearest_known(release: Release) -> Release:
    return min(max(release, RELEASES[0]), RELEASES[-1])


def as_layers(config: Mapping[str, Any]) -> Layers:
    return Layers(config=File("/configz", msgspec.json.encode({**config, **HEADER})))


@functools.cache
def untouched(release: Release) -> Effective:
    return load(as_layers({}), nearest_known(release))


@functools.cache
def defaults_of(release: Release) -> Values:
    return {format_path(path): value for path, value in settings_of(untouched(release))}


def as_running(config: dict[str, Any], release: Release) -> Effective:
    """What /configz said, without its secrets. Raises LoadError if no kubelet would say that."""
    known = nearest_known(release)
    fields = schema_for(known).root.fields
    loaded = load(as_layers(config | {"mergeDefaultEvictionSettings": False}), known)

    def is_there(name: str) -> bool:
        # Loading fills in what /configz leaves out, which is right only where the release is too
        # old to have the field. Otherwise it is empty: no thresholds are not the default ones.
        return name in config or (release < known and fields[name].kind not in ("map", "list"))

    values = {name: value for name, value in loaded.values.items() if is_there(name)}
    for name, value in config.items():
        unknown = name not in fields and name not in HEADER and name.isalnum() and release >= known
        if unknown or (name in values and fields[name].is_path):
            values[name] = value
    return msgspec.structs.replace(loaded, values=redact(values), history={})


def settings_from(running: Effective, release: Release) -> Settings:
    changes = diff(untouched(release), running)
    return Settings({format_path(each.field): each.after for each in changes}, defaults_of(release))
