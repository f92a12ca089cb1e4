"""Checks KubeletProfiles for `validate`: each on its own, and against each other."""

from collections.abc import Collection, Iterator, Sequence
from posixpath import dirname
from typing import NamedTuple

from msgspec.structs import replace

from kubedial.api.meta import ObjectMeta
from kubedial.api.nodeconfig import Revision
from kubedial.api.profile import PROFILES, KubeletProfile, ProfileSpec
from kubedial.api.profile_reader import profile_problems
from kubedial.convert.profile_documents import find_nulls, locate, parse_profile
from kubedial.engine.change.dropin import flatten
from kubedial.engine.change.policy import Policy, policy_warnings
from kubedial.engine.discovery import Discovery
from kubedial.engine.documents import DocumentNode, read_documents
from kubedial.engine.fieldpaths import format_path, overlap, parse_path
from kubedial.engine.findings import FieldPath, Finding
from kubedial.engine.loading.config_file import FoundConfig, read_layer
from kubedial.engine.redaction import redact_path
from kubedial.engine.release import Release
from kubedial.engine.validation import check_fragment
from kubedial.fleet.model.acknowledgements import find_unknown_rule_ids
from kubedial.fleet.model.overlap import find_nearest_release, surely_share_nodes
from kubedial.fleet.model.profile_flags import check_profile_flags, locate_flag, read_flag_values
from kubedial.fleet.model.revisions import build_revision, find_disagreements, read_config_of
from kubedial.fleet.model.validation import find_rejections

_CONFIG = ("spec", "config")
_IF_APART = "In one cluster that is an error. If they are for two, validate each directory alone."


class _Parsed(NamedTuple):
    root: DocumentNode
    profile: KubeletProfile
    """If the document is malformed, this has only its config, and selects no node."""
    revision: Revision
    problems: list[Finding]
    """What is wrong with the way it is written."""


def check_profiles(
    discoveries: Sequence[Discovery],
    asked: Release,
    policy: Policy,
    found_files: Collection[str] = (),
) -> tuple[list[tuple[Finding, ...]], list[str]]:
    """Return each profile's findings, with fields as paths from its top, and any notes.

    `found_files` were found in a directory tree, whose directories may be for different clusters.
    """
    parsed = [_parse(each) for each in discoveries]
    results, notes = [], []
    for each in parsed:
        name, release = each.profile.metadata.name, find_nearest_release(each.profile.spec, asked)
        if release != asked:
            note = f"profile {name} is not for kubelet {asked}, so it is checked for {release}"
            notes.append(note)
        findings = [*each.problems, *_check_alone(each, release, policy)]
        uncertain: dict[tuple[str, FieldPath], Finding] = {}
        for other in parsed:
            for finding in _check_against(each, other):
                if _may_be_apart(each, other, found_files):
                    uncertain.setdefault((finding.rule, finding.field), finding)
                else:
                    findings.append(finding)
        findings += (replace(f, severity="warning", fix=_IF_APART) for f in uncertain.values())
        results.append(tuple(dict.fromkeys(_locate(finding, each) for finding in findings)))
    return results, notes


def _parse(discovery: Discovery) -> _Parsed:
    file = discovery.file
    assert file.document
    config = file.document.root
    # There is no owner if the profile is inside a string, such as a ConfigMap's.
    owner = _find_owner(file, config)
    spec = DocumentNode({"config": config}, config.origin)
    problems = profile_problems(owner.plain()) if owner else []
    if owner and not problems:
        profile = parse_profile(file, owner).profile
    else:
        metadata = ObjectMeta(name=discovery.profile or "")
        profile = KubeletProfile(metadata=metadata, spec=ProfileSpec(config=config.plain()))
    duplicates = (f for f in read_layer(file, drop_in=False)[1] if f.rule == "duplicate-key")
    problems += map(_prefix_field, (*duplicates, *find_nulls(config)))
    # `validate` does not read a profile's ConfigMap.
    revision = build_revision(replace(profile, spec=replace(profile.spec, config_map=None)))
    root = owner or DocumentNode({"spec": spec}, config.origin)
    return _Parsed(root, profile, revision, problems)


def _check_alone(parsed: _Parsed, release: Release, policy: Policy) -> Iterator[Finding]:
    """Yield what the controller would reject as errors, and anything else as warnings."""
    profile, flags = parsed.profile, read_flag_values(parsed.profile.spec)
    content = read_config_of(parsed.revision.content, flags)
    errors = find_rejections(profile, parsed.revision, [release])
    yield from errors
    rejected = {(error.rule, error.field) for error in errors}
    for each in map(_prefix_field, check_fragment(content, release)):
        if each.rule not in profile.spec.acknowledge and (each.rule, each.field) not in rejected:
            yield replace(each, severity="warning")
    yield from check_profile_flags(profile.spec, release)
    yield from find_unknown_rule_ids(profile)
    accepted = {
        path: value
        for path, value in (flatten(content) | flags).items()
        if not any(overlap(_find_place(profile, redact_path(path)), e.field) for e in errors)
    }
    for each in policy_warnings(policy, accepted, release):
        yield replace(each, field=_find_place(profile, each.field))


def _may_be_apart(one: _Parsed, other: _Parsed, found_files: Collection[str]) -> bool:
    paths = [each.root.origin.source for each in (one, other)]
    return all(path in found_files for path in paths) and len(set(map(dirname, paths))) == 2


def _check_against(one: _Parsed, other: _Parsed) -> Iterator[Finding]:
    """Yield what is wrong with `one` because of `other`."""
    ours, theirs, name = one.profile.spec, other.profile.spec, other.profile.metadata.name
    if one.root.origin == other.root.origin:  # It is the same document.
        return
    if name and one.profile.metadata.name == name:
        yield Finding(
            rule="profile-duplicate",
            severity="error",
            message=f"profile {name} is also defined at {other.root.origin}",
            fix="Rename one, or merge the two. If they are for two clusters, validate each alone.",
            field=("metadata", "name"),
        )
    elif ours.priority == theirs.priority and surely_share_nodes(ours, theirs):
        for field in find_disagreements(one.revision, other.revision):
            path = redact_path(parse_path(field))
            yield Finding(
                rule="profile-conflict",
                severity="error",
                message=f"profile {name} ({other.root.origin}) has the same priority, shares "
                f"nodes with this one, and disagrees on {format_path(path)}",
                fix="Change a priority, a value or a selector. Until then, neither is rolled out.",
                field=_find_place(one.profile, path),
            )


def _find_place(profile: KubeletProfile, path: FieldPath) -> FieldPath:
    """Return where a value or a flag is written in the profile."""
    return locate_flag(profile.spec, path) or (*_CONFIG, *path)


def _prefix_field(finding: Finding) -> Finding:
    return replace(finding, field=(*_CONFIG, *finding.field))


def _locate(finding: Finding, parsed: _Parsed) -> Finding:
    """Give the finding its position. One about an unset value points at its `spec.unset` entry."""
    path = finding.field[len(_CONFIG) :] if finding.field[: len(_CONFIG)] == _CONFIG else ()
    for index, name in enumerate(parsed.profile.spec.unset if path else ()):
        if overlap(path, parse_path(name)) and not parsed.root.find(*finding.field):
            finding = replace(finding, field=("spec", "unset", str(index)))
            break
    return locate(finding, parsed.root)


def _find_owner(file: FoundConfig, config: DocumentNode) -> DocumentNode | None:
    """Return the profile that holds `config`. A missing config has its profile's position."""
    pending = [document.root for document in read_documents(file)]
    while pending:
        node = pending.pop()
        if node.get("kind") == PROFILES.kind:
            if config.origin in (node.origin, (node.find(*_CONFIG) or node).origin):
                return node
        elif isinstance(node.value, dict | list):
            pending += node.value.values() if isinstance(node.value, dict) else node.value
    return None
