"""A profile's revision, and what keeps one from every node: an error in it, or a conflict."""

import functools
import hashlib
import json
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from kubedial.api.nodeconfig import MAX_CONTENT_LENGTH, MAX_REVISION_BYTES, Revision, Variant
from kubedial.api.profile import KubeletProfile
from kubedial.api.reading import PROFILE_MALFORMED, without_nulls
from kubedial.engine.dropin import Values, flatten, nest
from kubedial.engine.fieldpaths import format_path, overlap, parse_path
from kubedial.engine.findings import FieldPath, Finding
from kubedial.engine.merging import VERSIONED_MERGE
from kubedial.engine.release import Release
from kubedial.engine.schema import DEFAULT_RELEASE, RELEASES
from kubedial.engine.validation import check_fragment
from kubedial.engine.wholefile import REPLACE_UNSUPPORTED, InexpressibleError
from kubedial.errors import UsageError
from kubedial.fleet.configmaps import ConfigMaps, SourceError, sources_of
from kubedial.fleet.members import Fleet, Member
from kubedial.fleet.windows import time_zone

# A kubelet only ignores these, but no release would ever do what the profile says.
_MISSPELT = ("field-unknown", "field-wrong-case")
_SIZED = object()
_MAX_DEPTH = 16


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:10]


def revision_of(profile: KubeletProfile, config_maps: ConfigMaps | None = None) -> Revision:
    """Raises SourceError, but only for a profile with a ConfigMap."""
    spec, name = profile.spec, profile.metadata.name
    sized = tuple(sorted(set(spec.auto_reserve)))
    revision = Revision(
        profile=name,
        revision="",
        priority=spec.priority,
        content=_content(_stated(profile), spec.unset),
        auto_reserve=sized,
        replace=spec.mode == "Replace",
    )
    sources = sources_of(spec.config_map, config_maps or {}) if spec.config_map else []
    variants = tuple(
        Variant(
            release=each.release,
            config_map=each.origin,
            content=_content(flatten(_as_stored(nest(each.values))), spec.unset),
            files=each.files,
        )
        for each in sources
    )
    # Not the resourceVersion, which a label changes too.
    more: list[object] = [
        msgspec.to_builtins(replace(each, config_map=replace(each.config_map, resource_version="")))
        for each in variants
    ]
    more += [spec.mode] * revision.replace
    revision = replace(
        revision, revision=digest(name, spec.priority, revision.content, sized, *more)
    )
    if spec.config_map and not spec.config_map.per_release:
        return revision.as_variant(variants[0])
    return replace(revision, variants=variants)


def current_revision(profile: KubeletProfile, fleet: Fleet) -> tuple[Revision, SourceError | None]:
    """While its ConfigMap gives nothing, a profile stays at the revision that it had."""
    try:
        return revision_of(profile, fleet.config_maps), None
    except SourceError as error:
        nothing = Revision(profile=profile.metadata.name, revision="", content="{}")
        return fleet.history.get((nothing.profile, profile.status.revision), nothing), error


def _content(values: Values, unset_fields: Iterable[str]) -> str:
    unset = [parse_path(field)[:_MAX_DEPTH] for field in unset_fields]
    # Unsetting a map says all there is to say about its entries.
    outermost = [path for path in unset if not any(_within(path, other) for other in unset)]
    values = values | {path: None for path in outermost if not _overlapping(path, values)}
    return json.dumps(nest(values), separators=(",", ":"), sort_keys=True)


def forms_of(revision: Revision) -> list[Revision]:
    """Each thing that a node could get of it."""
    return list(map(revision.as_variant, revision.variants)) or [revision]


@functools.lru_cache(maxsize=4096)
def size_of(revision: Revision) -> int:
    return len(msgspec.json.encode(revision))


def oversize(revision: Revision) -> str:
    """How it exceeds what the API server would store, if it does."""
    length = max(len(each.content) for each in forms_of(revision))
    if length > MAX_CONTENT_LENGTH:
        return f"the settings take {length} bytes of {MAX_CONTENT_LENGTH} allowed"
    if size_of(revision) > MAX_REVISION_BYTES:
        return f"settings and files take {size_of(revision)} bytes of {MAX_REVISION_BYTES} allowed"
    return ""


def _stated(profile: KubeletProfile) -> Values:
    config = profile.spec.config
    return {} if _too_deep(config) else flatten(_as_stored(without_nulls(config)))


def _too_deep(value: object, room: int = _MAX_DEPTH) -> bool:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return any(room == 0 or _too_deep(item, room - 1) for item in items)


def _as_stored(value: Any) -> Any:
    """The API server keeps 1.0 as 1, and a file must have the revision that it will have there."""
    if isinstance(value, dict):
        return {key: _as_stored(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_stored(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _within(path: FieldPath, other: FieldPath) -> bool:
    return len(path) > len(other) and path[: len(other)] == other


def _overlapping(path: FieldPath, others: Iterable[FieldPath]) -> list[FieldPath]:
    return [other for other in others if overlap(path, other)]


def releases_of(members: Iterable[Member]) -> tuple[Release, ...]:
    """The releases to check a revision against: those in use, or else the default one."""
    versions = {member.node.status.node_info.kubelet_version for member in members}
    found = {release for version in versions if (release := known_release(version))}
    return tuple(sorted(found)) or (DEFAULT_RELEASE,)


def known_release(version: str) -> Release | None:
    try:
        release = Release.parse(version)
    except UsageError:
        return None
    return min(release, RELEASES[-1]) if release >= RELEASES[0] else None


def rejections(
    profile: KubeletProfile, revision: Revision, releases: Iterable[Release]
) -> list[Finding]:
    """Why this spec may reach no node. Each field is a path from the top of the profile."""
    if message := oversize(revision):
        return [_malformed(("spec", "config"), message, "Split them over several profiles.")]
    predicted = {
        (finding.rule, finding.field): _in_source(finding, form)
        for release in releases
        if (form := revision.for_release(release))
        for finding in (*_predicted(form.content, release), *_inexpressible(form, release))
        if finding.rule not in profile.spec.acknowledge
    }
    return [*spec_problems(profile), *_unset_clashes(profile, revision), *predicted.values()]


def _in_source(finding: Finding, form: Revision) -> Finding:
    if form.config_map is None or finding.field[:2] != ("spec", "config"):
        return finding
    message = f"ConfigMap {form.config_map.namespace}/{form.config_map.name}: {finding.message}"
    return replace(finding, message=message, field=("spec", "configMap", *finding.field[2:]))


def _inexpressible(revision: Revision, release: Release) -> Iterator[Finding]:
    if revision.replace and release < VERSIONED_MERGE:
        error = InexpressibleError(release)
        yield replace(
            _malformed(("spec", "mode"), error.message, error.fix), rule=REPLACE_UNSUPPORTED
        )


def _unset_clashes(profile: KubeletProfile, revision: Revision) -> Iterator[Finding]:
    stated = [path for path, value in values_of(revision).items() if value not in (None, _SIZED)]
    for index, field in enumerate(profile.spec.unset if profile.spec.config_map else ()):
        if clashes := _overlapping(parse_path(field), stated):
            message = f"{field} is unset, but the ConfigMap sets {format_path(clashes[0])}"
            yield _malformed(("spec", "unset", str(index)), message, "Remove one of the two.")


def spec_problems(profile: KubeletProfile) -> Iterator[Finding]:
    """What the CRD's schema cannot check, outside the kubelet's own settings."""
    if _too_deep(profile.spec.config):
        yield _malformed(("spec", "config"), "the config is nested too deeply", "Check its form.")
    for index, field in enumerate(profile.spec.unset):
        if clashes := _overlapping(parse_path(field), _stated(profile)):
            message = f"{field} is unset, but the config sets {format_path(clashes[0])}"
            yield _malformed(("spec", "unset", str(index)), message, "Remove one of the two.")
    for index, window in enumerate(profile.spec.rollout.windows):
        if time_zone(window.time_zone) is None:
            path = ("spec", "rollout", "windows", str(index), "timeZone")
            message = f"{window.time_zone!r} is not a known time zone"
            yield _malformed(path, message, "Use an IANA name, such as Europe/Berlin.")


def _malformed(path: FieldPath, message: str, fix: str) -> Finding:
    return Finding(rule=PROFILE_MALFORMED, severity="error", message=message, fix=fix, field=path)


@functools.lru_cache(maxsize=4096)
def _predicted(content: str, release: Release) -> tuple[Finding, ...]:
    return tuple(
        Finding(
            rule=finding.rule,
            severity="error",
            message=finding.message.removesuffix(", and is ignored"),
            fix=finding.fix,
            field=("spec", "config", *finding.field),
        )
        for finding in check_fragment(json.loads(content), release)
        if finding.severity == "error" or finding.rule in _MISSPELT
    )


@functools.lru_cache(maxsize=4096)
def values_of(revision: Revision) -> Values:
    """What a revision sets. A reservation that each node sizes for itself equals no quantity."""
    sized: Values = {("kubeReserved", resource): _SIZED for resource in revision.auto_reserve}
    forms = (flatten(json.loads(each.content)) for each in forms_of(revision))
    return sized | {path: value for form in forms for path, value in form.items()}


@functools.lru_cache(maxsize=4096)
def disagreements(one: Revision, other: Revision) -> tuple[str, ...]:
    """The fields to which two revisions give different values."""
    ours, theirs = values_of(one), values_of(other)
    fields = {
        format_path(min(path, rival, key=len))
        for path, value in ours.items()
        for rival in _overlapping(path, theirs)
        if theirs[rival] != value
    }
    return tuple(sorted(fields))
