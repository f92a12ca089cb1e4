"""What `validate` finds in a KubeletProfile, each finding at its line in the file."""

from collections.abc import Iterator

import msgspec

from kubedial.api.profile import PROFILES, KubeletProfile
from kubedial.api.reading import profile_problems, without_nulls
from kubedial.cli.reading.inputs import Input
from kubedial.engine.documents import Node, read_documents
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.findings import FieldPath, Finding
from kubedial.engine.reading import Found, read_layer
from kubedial.engine.validation import check_fragment
from kubedial.fleet.revisions import spec_problems

_CONFIG = ("spec", "config")


def check_profile(source: Input) -> tuple[Finding, ...]:
    """The findings' fields are paths from the top of the object."""
    assert source.layers.drop_ins
    found = source.layers.drop_ins.files[-1]
    assert isinstance(found, Found)
    assert found.document
    config = found.document.root
    in_config = [
        *check_fragment(without_nulls(config.plain()), source.release),
        *(each for each in read_layer(found, drop_in=False)[1] if each.rule == "duplicate-key"),
        *dropped_nulls(config, ()),
    ]
    profile = _owner(found, config)
    if profile is None:  # It is inside a string, such as a ConfigMap's.
        return tuple(located(finding, config) for finding in in_config)
    problems = profile_problems(profile.plain())
    if not problems:
        written = without_nulls(profile.plain())
        parts = {key: written[key] for key in ("metadata", "spec")}
        problems += spec_problems(msgspec.convert(parts, KubeletProfile))
    findings = [
        *problems,
        *(msgspec.structs.replace(each, field=(*_CONFIG, *each.field)) for each in in_config),
    ]
    return tuple(located(finding, profile) for finding in findings)


def _owner(file: Found, config: Node) -> Node | None:
    """The profile that holds `config`. It has that very position if it has no config at all."""
    pending = [document.root for document in read_documents(file)]
    while pending:
        node = pending.pop()
        if node.get("kind") == PROFILES.kind:
            if config.origin in (node.origin, (node.find(*_CONFIG) or node).origin):
                return node
        elif isinstance(node.value, dict | list):
            pending += node.value.values() if isinstance(node.value, dict) else node.value
    return None


def dropped_nulls(node: Node, path: FieldPath) -> Iterator[Finding]:
    if node.value is None:
        name = format_path(path)
        yield Finding(
            rule="value-ignored",
            severity="warning",
            message=f"{name} has no value, and kubectl apply drops it",
            fix=f"To remove it from the nodes, list {name} under spec.unset.",
            field=path,
        )
    elif isinstance(node.value, dict):
        for key, member in node.value.items():
            yield from dropped_nulls(member, (*path, key))


def located(finding: Finding, node: Node) -> Finding:
    """At its field, or at the nearest parent that the file has."""
    for key in finding.field:
        is_index = isinstance(node.value, list) and key.isdecimal()
        child = node.find(int(key) if is_index else key)
        if child is None:
            break
        node = child
    return msgspec.structs.replace(finding, origin=finding.origin or node.origin)
