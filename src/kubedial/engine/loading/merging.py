"""Merges drop-ins into the base as each release does.

The kubelet writes the base out as JSON, applies each drop-in to that as a merge patch (RFC 7386),
and decodes the result. Every oddity of drop-ins follows from those steps, so we take the same ones.
"""

import re

import msgspec

from kubedial.engine.documents import DocumentNode
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.findings import Finding, Origin
from kubedial.engine.layers import File
from kubedial.engine.loading.decoding import INTERNAL_NAMES, Dialect, decode
from kubedial.engine.loading.defaults import DEFAULT
from kubedial.engine.loading.draft import Draft
from kubedial.engine.release import Release
from kubedial.engine.schema import Field, Schema

VERSIONED_MERGE = Release(1, 32)
"""From this release, the merge is of v1beta1 JSON, and defaults are applied to it again.

Earlier releases merge the internal struct, in which `null` cannot unset a field.
"""

DROP_IN_SUFFIX = ".conf"
MISNAMED = f"its name does not end in {DROP_IN_SUFFIX}"

_ACRONYM = re.compile(r"tls|http|oom|cpu|qos|ipt|id|.")


def walk_order(file: File) -> list[bytes]:
    """Return the key that sorts as Go's walk does: `10-a/z.conf` comes before `10-a.conf`."""
    return file.path.encode(errors="surrogateescape").split(b"/")


def merge(base: Draft, patches: list[DocumentNode], schema: Schema) -> tuple[Draft, list[Finding]]:
    """Return the merged draft, without defaults applied, and what is wrong with the drop-ins."""
    internal = schema.release < VERSIONED_MERGE
    dialect = Dialect(drop_in=True, internal=internal)

    # Decode each drop-in alone for its history and findings, then their merge for the values.
    stated, as_patch = base.copy(), dialect._replace(merge_patch=True)
    findings = [finding for patch in patches for finding in decode(patch, stated, schema, as_patch)]
    members = _internal_json(base, schema.root) if internal else _versioned_json(base, schema.root)
    for patch in patches:
        _apply_patch(members, patch)
    merged = base.copy() if internal else Draft()
    of_merge = decode(DocumentNode(members, DEFAULT), merged, schema, dialect)
    merged.adopt_history(stated.history)

    fatal = {finding.origin for finding in of_merge if finding.severity == "error"}
    findings = [_downgrade_if_replaced(finding, fatal) for finding in findings]
    return merged, findings + (_find_ignored_nulls(merged, schema.release) if internal else [])


def _apply_patch(members: dict[str, DocumentNode], patch: DocumentNode) -> None:
    # The mappings in `members` are copies, so changing them leaves the documents as they were.
    for key, node in patch.value.items():
        if node.value is None:
            members.pop(key, None)
        elif isinstance(node.value, dict):
            earlier = members[key].value if key in members else None
            inner = earlier if isinstance(earlier, dict) else {}
            _apply_patch(inner, node)
            members[key] = DocumentNode(inner, node.origin)
        else:
            members[key] = node


def _versioned_json(draft: Draft, struct: Field) -> dict[str, DocumentNode]:
    members = {}
    for name, field in struct.fields.items():
        if field.kind != "struct":
            node = _as_node(draft, field)
            if field.is_encoded(node.value):
                members[name] = node
        elif not field.pointer or field.path in draft.maps:
            members[name] = DocumentNode(_versioned_json(draft, field), DEFAULT)
    return members


def _internal_json(draft: Draft, struct: Field) -> dict[str, DocumentNode]:
    members = {}
    for name, field in struct.fields.items():
        if name in ("logging", "tracing"):  # These types have JSON names of their own.
            exists = not field.pointer or field.path in draft.maps
            node = DocumentNode(_versioned_json(draft, field) if exists else None, DEFAULT)
        elif field.kind == "struct":
            node = DocumentNode(_internal_json(draft, field), DEFAULT)
        else:
            node = _as_node(draft, field)
        members[go_name(name)] = node
    return members


def go_name(name: str) -> str:
    """Return a field's name in the internal struct, such as `CPUManagerPolicy`."""
    return _ACRONYM.sub(lambda match: match[0].upper(), INTERNAL_NAMES.get(name, name), count=1)


def _as_node(draft: Draft, field: Field) -> DocumentNode:
    if setting := draft.leaves.get(field.path):
        return DocumentNode.from_plain(setting.value, setting.origin)
    if (entries := draft.maps.get(field.path)) is not None:
        nodes = {
            key: DocumentNode.from_plain(entry.value, entry.origin)
            for key, entry in entries.items()
        }
        return DocumentNode(nodes, DEFAULT)
    return DocumentNode(field.zero, DEFAULT)


def _downgrade_if_replaced(finding: Finding, fatal: set[Origin | None]) -> Finding:
    if finding.severity == "warning" or finding.origin in fatal:
        return finding
    message = f"{finding.message}; the kubelet starts only because a later drop-in replaces it"
    return msgspec.structs.replace(
        finding, rule="wrong-type-masked", severity="warning", message=message
    )


def _find_ignored_nulls(merged: Draft, release: Release) -> list[Finding]:
    """Warn of each null that failed to unset a value of the base, unless that is the default."""
    findings: dict[Origin, Finding] = {}
    for path, settings in merged.history.items():
        if len(settings) < 3 or settings[-2].value is not None or settings[-1] not in settings[:-2]:
            continue
        if settings[-1].origin != DEFAULT or path[:-1] in merged.maps:
            message = f"in kubelet {release}, a drop-in cannot unset {format_path(path)}"
            fix, null = "Give it a value instead, or change the --config file.", settings[-2].origin
            findings[null] = Finding.warning("field-ignored", message, fix, null, path)
    return list(findings.values())
