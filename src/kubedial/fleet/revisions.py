"""A profile's revision, and what keeps one from every node: an error in it, or a conflict."""

import functools
import hashlib
import json
from collections.abc import Iterable, Iterator
from typing import Any

from kubedial.api.nodeconfig import MAX_CONTENT_LENGTH, Revision
from kubedial.api.profile import KubeletProfile
from kubedial.api.reading import without_nulls
from kubedial.engine.dropin import Values, flatten, nest
from kubedial.engine.fieldpaths import format_path, parse_path
from kubedial.engine.findings import FieldPath, Finding
from kubedial.engine.release import Release
from kubedial.engine.schema import DEFAULT_RELEASE, RELEASES
from kubedial.engine.validation import check_fragment
from kubedial.errors import UsageError
from kubedial.fleet.members import Member
from kubedial.fleet.windows import time_zone

# A kubelet only ignores these, but no release would ever do what the profile says.
_MISSPELT = ("field-unknown", "field-wrong-case")
_SIZED = object()
_MAX_DEPTH = 16


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:10]


def revision_of(profile: KubeletProfile) -> Revision:
    spec, name = profile.spec, profile.metadata.name
    unset = [parse_path(field)[:_MAX_DEPTH] for field in spec.unset]
    # Unsetting a map says all there is to say about its entries.
    outermost = [path for path in unset if not any(_within(path, other) for other in unset)]
    values = _stated(profile)
    values |= {path: None for path in outermost if not _overlapping(path, values)}
    content = json.dumps(nest(values), separators=(",", ":"), sort_keys=True)
    sized = tuple(sorted(set(spec.auto_reserve)))
    return Revision(
        profile=name,
        revision=digest(name, spec.priority, content, sized),
        priority=spec.priority,
        content=content,
        auto_reserve=sized,
    )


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
    return [other for other in others if path[: len(other)] == other[: len(path)]]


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
    if len(revision.content) > MAX_CONTENT_LENGTH:
        message = f"the settings take {len(revision.content)} bytes of {MAX_CONTENT_LENGTH} allowed"
        return [_malformed(("spec", "config"), message, "Split them over several profiles.")]
    predicted = {
        (finding.rule, finding.field): finding
        for release in releases
        for finding in _predicted(revision.content, release)
        if finding.rule not in profile.spec.acknowledge
    }
    return [*spec_problems(profile), *predicted.values()]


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
    return Finding(rule="profile-malformed", severity="error", message=message, fix=fix, field=path)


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
    return sized | flatten(json.loads(revision.content))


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
