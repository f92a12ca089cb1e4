"""Computes a profile's revision: its content, and the digest that names it."""

import functools
import hashlib
import json
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from kubedial.api.nodeconfig import Revision, Variant
from kubedial.api.profile import KubeletProfile
from kubedial.api.profile_reader import without_nulls
from kubedial.engine.change.dropin import Values, flatten, nest
from kubedial.engine.fieldpaths import format_path, overlap, parse_path
from kubedial.engine.findings import FieldPath
from kubedial.engine.loading.flag_edits import is_flag
from kubedial.engine.release import Release
from kubedial.engine.schema import DEFAULT_RELEASE, RELEASES
from kubedial.errors import UsageError
from kubedial.fleet.model.configmaps import ConfigMaps, SourceError, read_sources
from kubedial.fleet.model.nodes import Fleet, FleetNode
from kubedial.fleet.model.profile_flags import read_flag_values

AUTO_SIZED = object()
"""The value of a reservation that each node sizes for itself. It equals no quantity."""

_MAX_DEPTH = 16


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:10]


def build_revision(profile: KubeletProfile, config_maps: ConfigMaps | None = None) -> Revision:
    """Return the revision of the profile's spec. Raise SourceError if its ConfigMap is unusable."""
    spec, name = profile.spec, profile.metadata.name
    auto_reserve = tuple(sorted(set(spec.auto_reserve)))
    flags = read_flag_values(spec)
    content = _encode_content(read_config(profile) | flags, spec.unset)
    sources = read_sources(spec.config_map, config_maps or {}) if spec.config_map else []
    variants = tuple(
        Variant(
            release=each.release,
            config_map=each.origin,
            content=_encode_content(
                flatten(_normalize_numbers(nest(each.values))) | flags, spec.unset
            ),
            files=each.files,
        )
        for each in sources
    )
    # The digest leaves out a ConfigMap's resourceVersion, which even a new label changes.
    optional: list[object] = [
        msgspec.to_builtins(replace(each, config_map=replace(each.config_map, resource_version="")))
        for each in variants
    ]
    if spec.mode == "Replace":
        optional.append(spec.mode)
    revision = Revision(
        profile=name,
        revision=digest(name, spec.priority, content, auto_reserve, *optional),
        priority=spec.priority,
        content=content,
        auto_reserve=auto_reserve,
        replace=spec.mode == "Replace",
    )
    if spec.config_map and not spec.config_map.per_release:
        return revision.as_variant(variants[0])
    return replace(revision, variants=variants)


def find_current_revision(
    profile: KubeletProfile, fleet: Fleet
) -> tuple[Revision, SourceError | None]:
    """Return the spec's revision or, if its ConfigMap is unusable, the last one and the error."""
    try:
        return build_revision(profile, fleet.config_maps), None
    except SourceError as error:
        empty = Revision(profile=profile.metadata.name, revision="", content="{}")
        return fleet.history.get((empty.profile, profile.status.revision), empty), error


def read_config(profile: KubeletProfile) -> Values:
    """Return the values of `spec.config`, or none if it is nested too deeply to be valid."""
    config = profile.spec.config
    return {} if is_too_deep(config) else flatten(_normalize_numbers(without_nulls(config)))


def is_too_deep(value: object, depth: int = _MAX_DEPTH) -> bool:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return any(depth == 0 or is_too_deep(item, depth - 1) for item in items)


def _encode_content(values: Values, unset_fields: Iterable[str]) -> str:
    unset = [parse_path(field)[:_MAX_DEPTH] for field in unset_fields]
    # Unsetting a map also unsets its entries.
    outermost = [path for path in unset if not any(path[:n] in unset for n in range(len(path)))]
    values = values | {path: None for path in outermost if not find_overlaps(path, values)}
    return json.dumps(nest(values), separators=(",", ":"), sort_keys=True)


def _normalize_numbers(value: Any) -> Any:
    """Turn 1.0 into 1, as the API server does, so that a file has the same revision there."""
    if isinstance(value, dict):
        return {key: _normalize_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_normalize_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def find_overlaps(path: FieldPath, others: Iterable[FieldPath]) -> list[FieldPath]:
    return [other for other in others if overlap(path, other)]


def list_release_forms(revision: Revision) -> list[Revision]:
    """Return each form in which a node could get the revision: one per release, or just itself."""
    return list(map(revision.as_variant, revision.variants)) or [revision]


@functools.lru_cache(maxsize=4096)
def measure_size(revision: Revision) -> int:
    return len(msgspec.json.encode(revision))


def list_releases(nodes: Iterable[FleetNode]) -> tuple[Release, ...]:
    """Return the releases to check a revision against: those in use, or else the default one."""
    versions = {node.kubelet_version for node in nodes}
    releases = {release for version in versions if (release := find_known_release(version))}
    return tuple(sorted(releases)) or (DEFAULT_RELEASE,)


def find_known_release(version: str) -> Release | None:
    """Return the release whose schema fits this kubelet. None if it is unreadable or too old."""
    try:
        release = Release.parse(version)
    except UsageError:
        return None
    return min(release, RELEASES[-1]) if release >= RELEASES[0] else None


@functools.lru_cache(maxsize=4096)
def read_values(revision: Revision) -> Values:
    """Return every value that the revision sets, for any release."""
    sized: Values = {("kubeReserved", resource): AUTO_SIZED for resource in revision.auto_reserve}
    forms = (flatten(json.loads(each.content)) for each in list_release_forms(revision))
    return sized | {path: value for form in forms for path, value in form.items()}


@functools.lru_cache(maxsize=4096)
def edits_flags(revision: Revision) -> bool:
    return any(map(is_flag, read_values(revision)))


def read_config_of(content: str, flags: Iterable[FieldPath]) -> dict[str, Any]:
    """Return a revision's content without the profile's flags."""
    keys = {path[0] for path in flags}
    return {key: value for key, value in json.loads(content).items() if key not in keys}


def list_fields(revision: Revision) -> frozenset[str]:
    return frozenset(map(format_path, read_values(revision)))


@functools.lru_cache(maxsize=4096)
def find_disagreements(one: Revision, other: Revision) -> tuple[str, ...]:
    """Return the fields to which two revisions give different values."""
    ours, theirs = read_values(one), read_values(other)
    fields = {
        format_path(min(path, rival, key=len))
        for path, value in ours.items()
        for rival in find_overlaps(path, theirs)
        if theirs[rival] != value
    }
    return tuple(sorted(fields))
