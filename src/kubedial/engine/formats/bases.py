"""Works on a platform's base as a document: to patch it, and to keep its entries in an export."""

import functools
from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeAlias

from kubedial.engine.documents import DocumentNode
from kubedial.engine.formats import arguments, nodes
from kubedial.engine.formats.model import Export
from kubedial.engine.loading.config_file import HEADER
from kubedial.engine.loading.defaults import eviction_defaults
from kubedial.engine.loading.overlay import Platform, read_base
from kubedial.engine.schema import DEFAULT_RELEASE, schema_for

Patch: TypeAlias = Callable[[DocumentNode], DocumentNode]


def apply_patches(base: DocumentNode, patches: Iterable[Patch]) -> DocumentNode:
    """Return what the patches change in `base`, as one merge patch."""
    patched = functools.reduce(lambda root, patch: patch(root), patches, base)
    return _find_changes(base, patched)


def build_base(platform: Platform) -> DocumentNode:
    """Return the file that the platform's table describes."""
    rows = read_base(platform, DEFAULT_RELEASE)
    values = {path: DocumentNode.from_plain(v, at) for path, v, at in rows if path[0][0] != "-"}
    values |= {(key,): DocumentNode(value, platform.origin) for key, value in HEADER.items()}
    return nodes.nest_nodes(values, platform.origin)


def complete_maps(export: Export, platform: Platform, replaced: Collection[str]) -> dict[str, Any]:
    """Return the values to write where these maps replace the node's, and nothing can be unset.

    A profile changes single entries, so the others are written too.
    """
    base = {"evictionHard": eviction_defaults(export.release)} | build_base(platform).plain()
    config = dict(export.config)
    for name in replaced:
        if isinstance(config.get(name), dict):
            config[name] = base.get(name, {}) | config[name]
    return _without_nulls(config)


def _without_nulls(config: dict[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in config.items() if value is not None}
    return {key: _without_nulls(v) if isinstance(v, dict) else v for key, v in kept.items()}


def _find_changes(before: DocumentNode | None, after: DocumentNode) -> DocumentNode:
    earlier = nodes.members(before)
    if not earlier or not isinstance(after.value, dict):
        return after
    changes = {key: DocumentNode(None, after.origin) for key in earlier if key not in after.value}
    for key, member in after.value.items():
        if member is not earlier.get(key):
            changes[key] = _find_changes(earlier.get(key), member)
    return DocumentNode(changes, after.origin)


def list_as_flags(export: Export, platform: Platform) -> list[tuple[str, str]]:
    """Return each flag's name and value, for a platform that takes no fields."""
    schema = schema_for(export.release)
    maps = [name for name, field in schema.root.fields.items() if field.kind == "map"]
    config = DocumentNode.from_plain(complete_maps(export, platform, maps), platform.origin)
    flags = [
        (flag.name, text)
        for flag in schema.flags.values()
        if flag.field and (node := config.find(*flag.field))
        for text in arguments.format_values(flag.kind, node.plain())
    ]
    return flags + [(name, value) for name, value in export.flags.items() if value is not None]
