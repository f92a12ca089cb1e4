"""How each release merges drop-ins into the base.

The kubelet writes the base out as JSON, applies each drop-in to that as a merge patch (RFC 7386),
and decodes the result. Every oddity of drop-ins follows from those steps, so we take the same ones.
"""

import re
from typing import Any

import msgspec

from kubedial.engine.decoding import INTERNAL_NAMES, Dialect, decode
from kubedial.engine.defaults import DEFAULT
from kubedial.engine.documents import Node
from kubedial.engine.draft import ZEROS, Draft
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.findings import Finding, Origin
from kubedial.engine.layers import File
from kubedial.engine.release import Release
from kubedial.engine.schema import Field, Schema

VERSIONED_MERGE = Release(1, 32)
"""From this release the merge is of v1beta1 JSON, and its result is defaulted again. Before, it is
of the internal struct, which `null` cannot unset."""

DROP_IN_SUFFIX = ".conf"
MISNAMED = f"its name does not end in {DROP_IN_SUFFIX}"

_ACRONYM = re.compile(r"tls|http|oom|cpu|qos|ipt|id|.")


def walk_order(file: File) -> list[bytes]:
    """Depth first, and bytewise within a folder: `10-a/z.conf` comes before `10-a.conf`."""
    return file.path.encode(errors="surrogateescape").split(b"/")


def merge(base: Draft, patches: list[Node], schema: Schema) -> tuple[Draft, list[Finding]]:
    """The result, not yet defaulted, and what is wrong with the drop-ins."""
    internal = schema.release < VERSIONED_MERGE
    dialect = Dialect(drop_in=True, internal=internal)

    # One by one, to learn what each drop-in says; then merged, to learn what the kubelet hears.
    told, as_patch = base.copy(), dialect._replace(merge_patch=True)
    findings = [finding for patch in patches for finding in decode(patch, told, schema, as_patch)]
    members = _internal_json(base, schema.root) if internal else _versioned_json(base, schema.root)
    for patch in patches:
        _apply_patch(members, patch)
    merged = base.copy() if internal else Draft()
    heard = decode(Node(members, DEFAULT), merged, schema, dialect)
    merged.adopt_history(told.history)

    fatal = {finding.origin for finding in heard if finding.severity == "error"}
    findings = [f if f.severity == "warning" or f.origin in fatal else _masked(f) for f in findings]
    return merged, findings + (_ignored_nulls(merged, schema.release) if internal else [])


def _apply_patch(members: dict[str, Node], patch: Node) -> None:
    # Mappings in `members` are all our own, so changing them leaves the documents as they were.
    for key, node in patch.value.items():
        if node.value is None:
            members.pop(key, None)
        elif isinstance(node.value, dict):
            earlier = members[key].value if key in members else None
            inner = earlier if isinstance(earlier, dict) else {}
            _apply_patch(inner, node)
            members[key] = Node(inner, node.origin)
        else:
            members[key] = node


def _versioned_json(draft: Draft, struct: Field) -> dict[str, Node]:
    members = {}
    for name, field in struct.fields.items():
        if field.kind != "struct":
            node = _as_node(draft, field)
            if node.value is not None and (node.value or field.pointer or not field.omit_empty):
                members[name] = node
        elif not field.pointer or field.path in draft.maps:
            members[name] = Node(_versioned_json(draft, field), DEFAULT)
    return members


def _internal_json(draft: Draft, struct: Field) -> dict[str, Node]:
    members = {}
    for name, field in struct.fields.items():
        if name in ("logging", "tracing"):  # These types have JSON names of their own.
            exists = not field.pointer or field.path in draft.maps
            node = Node(_versioned_json(draft, field) if exists else None, DEFAULT)
        elif field.kind == "struct":
            node = Node(_internal_json(draft, field), DEFAULT)
        else:
            node = _as_node(draft, field)
        members[go_name(name)] = node
    return members


def go_name(name: str) -> str:
    """A field's name in the internal struct, such as `CPUManagerPolicy`."""
    return _ACRONYM.sub(lambda match: match[0].upper(), INTERNAL_NAMES.get(name, name), count=1)


def _as_node(draft: Draft, field: Field) -> Node:
    if setting := draft.leaves.get(field.path):
        return _from_plain(setting.value, setting.origin)
    if (entries := draft.maps.get(field.path)) is not None:
        return Node({key: _from_plain(s.value, s.origin) for key, s in entries.items()}, DEFAULT)
    return Node(None if field.pointer else ZEROS.get(field.kind), DEFAULT)


def _from_plain(value: Any, origin: Origin) -> Node:
    if isinstance(value, dict):
        return Node({key: _from_plain(item, origin) for key, item in value.items()}, origin)
    if isinstance(value, list):
        return Node([_from_plain(item, origin) for item in value], origin)
    return Node(value, origin)


def _masked(finding: Finding) -> Finding:
    message = f"{finding.message}; the kubelet starts only because a later drop-in replaces it"
    return msgspec.structs.replace(
        finding, rule="wrong-type-masked", severity="warning", message=message
    )


def _ignored_nulls(merged: Draft, release: Release) -> list[Finding]:
    """The nulls that a value of the base outlived, but for those that asked for a default."""
    findings: dict[Origin, Finding] = {}
    for path, settings in merged.history.items():
        if len(settings) < 3 or settings[-2].value is not None or settings[-1] not in settings[:-2]:
            continue
        if settings[-1].origin != DEFAULT or path[:-1] in merged.maps:
            findings[settings[-2].origin] = Finding(
                rule="field-ignored",
                severity="warning",
                message=f"in kubelet {release}, a drop-in cannot unset {format_path(path)}",
                fix="Give it a value instead, or change the --config file.",
                field=path,
                origin=settings[-2].origin,
            )
    return list(findings.values())
