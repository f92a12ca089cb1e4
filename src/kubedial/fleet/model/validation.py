"""Finds the errors that keep a profile from every node, or from the nodes of one release."""

import functools
from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from kubedial.api.checks import Check
from kubedial.api.nodeconfig import MAX_CONTENT_LENGTH, MAX_REVISION_BYTES, Revision
from kubedial.api.profile import KubeletProfile
from kubedial.api.profile_reader import PROFILE_MALFORMED
from kubedial.api.queries import find_query_mistakes
from kubedial.engine.change.replace_mode import REPLACE_UNSUPPORTED, InexpressibleError
from kubedial.engine.fieldpaths import format_path, parse_path
from kubedial.engine.findings import FieldPath, Finding
from kubedial.engine.loading.flag_edits import is_flag
from kubedial.engine.loading.merging import VERSIONED_MERGE
from kubedial.engine.release import Release
from kubedial.engine.validation import check_fragment
from kubedial.fleet.model import revisions
from kubedial.fleet.model.profile_flags import check_profile_flags, read_flag_values
from kubedial.fleet.model.windows import load_time_zone

# A kubelet only ignores a misspelt field, but then no release would do what the profile says.
_MISSPELT = ("field-unknown", "field-wrong-case")


def find_rejections(
    profile: KubeletProfile, revision: Revision, releases: Iterable[Release]
) -> list[Finding]:
    """Return why this spec may reach no node of these releases. Fields start at `spec`."""
    return collect_rejections(profile, revision, check_releases(profile, revision, releases))


def collect_rejections(
    profile: KubeletProfile, revision: Revision, errors: Mapping[Release, list[Finding]]
) -> list[Finding]:
    """Return the errors in the spec itself, and those of the releases if every release has one."""
    if message := check_size(revision):
        return [_malformed(("config",), message, "Split them over several profiles.")]
    distinct = {(each.rule, each.field): each for found in errors.values() for each in found}
    return [*_check_spec(profile, revision), *(distinct.values() if all(errors.values()) else ())]


def check_releases(
    profile: KubeletProfile, revision: Revision, releases: Iterable[Release]
) -> dict[Release, list[Finding]]:
    """Return the revision's errors for each of these releases that it has content for."""
    spec = profile.spec
    flags = tuple(read_flag_values(spec))
    return {
        release: [
            _locate_in_config_map(finding, form)
            for finding in _check_content(form.content, flags, form.replace, release)
            if finding.rule not in spec.acknowledge
        ]
        + [each for each in check_profile_flags(spec, release) if each.severity == "error"]
        for release in releases
        if (form := revision.for_release(release)) and not check_size(revision)
    }


def check_size(revision: Revision) -> str:
    """Return a message if the revision is too large for the API server to store."""
    length = max(len(each.content) for each in revisions.list_release_forms(revision))
    if length > MAX_CONTENT_LENGTH:
        return f"the settings take {length} bytes of {MAX_CONTENT_LENGTH} allowed"
    if (size := revisions.measure_size(revision)) > MAX_REVISION_BYTES:
        return f"settings and files take {size} bytes of {MAX_REVISION_BYTES} allowed"
    return ""


@functools.lru_cache(maxsize=4096)
def _check_content(
    content: str, flags: tuple[FieldPath, ...], replace_mode: bool, release: Release
) -> tuple[Finding, ...]:
    errors = [
        Finding(
            rule=finding.rule,
            severity="error",
            message=finding.message.removesuffix(", and is ignored"),
            fix=finding.fix,
            field=("spec", "config", *finding.field),
        )
        for finding in check_fragment(revisions.read_config_of(content, flags), release)
        if finding.severity == "error" or finding.rule in _MISSPELT
    ]
    if replace_mode and release < VERSIONED_MERGE:
        error = InexpressibleError(release)
        finding = _malformed(("mode",), error.message, error.fix)
        errors.append(replace(finding, rule=REPLACE_UNSUPPORTED))
    return tuple(errors)


def _locate_in_config_map(finding: Finding, form: Revision) -> Finding:
    if form.config_map is None or finding.field[:2] != ("spec", "config"):
        return finding
    message = f"ConfigMap {form.config_map.namespace}/{form.config_map.name}: {finding.message}"
    return replace(finding, message=message, field=("spec", "configMap", *finding.field[2:]))


def _check_spec(profile: KubeletProfile, revision: Revision) -> Iterator[Finding]:
    """Yield the errors outside the kubelet's settings that the CRD's schema cannot catch."""
    spec = profile.spec
    for index, rule in enumerate(spec.acknowledge):
        if not rule:  # An unset template value gives this.
            fix = "Write the id of a rule, or remove the entry."
            yield _malformed(("acknowledge", index), f"spec.acknowledge[{index}] is empty", fix)
    if revisions.is_too_deep(spec.config):
        yield _malformed(("config",), "the config is nested too deeply", "Check its indentation.")
    yield from _check_unset(spec.unset, "config", list(revisions.read_config(profile)))
    for index, window in enumerate(spec.rollout.windows):
        if load_time_zone(window.time_zone) is None:
            message = f"{window.time_zone!r} is not a known time zone"
            fix = "Use an IANA name, such as Europe/Berlin."
            yield _malformed(("rollout", "windows", index, "timeZone"), message, fix)
    yield from _check_checks(spec.rollout.checks)
    if spec.config_map:
        values = revisions.read_values(revision).items()
        fields = [path for path, value in values if value not in (None, revisions.AUTO_SIZED)]
        yield from _check_unset(spec.unset, "ConfigMap", fields)


def _check_checks(checks: tuple[Check, ...]) -> Iterator[Finding]:
    for index, check in enumerate(checks):
        path = ("rollout", "checks", index)
        if any(each.name == check.name for each in checks[:index]):
            yield _malformed((*path, "name"), f"two checks are named {check.name}", "Rename one.")
        for mistake, fix in find_query_mistakes(check):
            yield _malformed((*path, "query"), f"the query of check {check.name} {mistake}", fix)


def _check_unset(unset: Iterable[str], source: str, fields: list[FieldPath]) -> Iterator[Finding]:
    for index, field in enumerate(unset):
        if is_flag(path := parse_path(field)):
            message = "spec.unset takes fields, and this is a flag"
            yield _malformed(("unset", index), message, "List it under spec.flags.remove.")
        elif clashes := revisions.find_overlaps(path, fields):
            message = f"{field} is unset, but the {source} sets {format_path(clashes[0])}"
            yield _malformed(("unset", index), message, "Remove one of the two.")


def _malformed(path_in_spec: tuple[str | int, ...], message: str, fix: str) -> Finding:
    field = ("spec", *map(str, path_in_spec))
    return Finding(rule=PROFILE_MALFORMED, severity="error", message=message, fix=fix, field=field)
