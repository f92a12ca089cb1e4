"""Applies JSON patches (RFC 6902) as leniently as kubeadm's library does.

That library accepts negative indexes, replaces a missing key, and treats a missing key as null.
"""

import json
import re
from collections.abc import Callable

from kubedial.engine.documents.tree import MAX_DEPTH, DocumentError, DocumentNode, too_deep_error
from kubedial.engine.kubeadm.patchfiles import MAX_PATCHES, patch_error, too_many_error

_FORMAT_FIX = 'Write a list of operations: [{"op": "add", "path": "/maxPods", "value": 50}].'

_OPERATIONS = ("add", "remove", "replace", "move", "copy", "test")
_INDEX = re.compile(r"[-+]?[0-9]{1,18}")
_Change = Callable[[DocumentNode, str], DocumentNode]


def list_operations(patch: DocumentNode) -> list[DocumentNode]:
    if patch.value is None:
        return []
    if not isinstance(patch.value, list):
        raise patch_error(patch.origin, "its name says +json, but it is not a list", _FORMAT_FIX)
    if len(patch.value) > MAX_PATCHES:
        raise too_many_error(patch.origin, "operations")
    return patch.value


class Operation:
    def __init__(self, node: DocumentNode) -> None:
        self._node, self._origin = node, node.origin
        self._null = DocumentNode(None, node.origin)
        self._copied = 0

    def apply(self, root: DocumentNode) -> DocumentNode:
        """Return the patched document. Nodes that the operation does not touch are reused."""
        kind, value = self._node.get("op"), self._node.find("value") or self._null
        if kind not in _OPERATIONS:
            raise self._error(f"op must be one of {', '.join(_OPERATIONS)}", _FORMAT_FIX)
        is_whole = self._node.get("path") == "" and kind in ("replace", "test")
        path = [] if is_whole else self._pointer("path")
        if kind == "test":
            if _to_json(self._get(root, path)) != _to_json(value):
                fix = "A test sees none of the kubelet's defaults, and sees durations as 1m0s."
                raise self._error("the test fails", fix)
            return root
        if kind in ("move", "copy"):
            source = self._pointer("from")
            value = self._copy(self._get(root, source), len(path))
            root = self._edit(root, source, self._remove) if kind == "move" else root
        elif len(path) + _depth(value) > MAX_DEPTH:
            raise too_deep_error(self._origin)
        if is_whole:
            return value
        if kind == "remove":
            return self._edit(root, path, self._remove)
        return self._edit(root, path, lambda at, key: self._put(at, key, value, kind != "replace"))

    def _pointer(self, member: str) -> list[str]:
        text = self._node.get(member)
        if not isinstance(text, str) or "/" not in text:
            raise self._error(f"{member} must be a path such as /maxPods", _FORMAT_FIX)
        # Go ignores whatever comes before the first slash.
        return [key.replace("~1", "/").replace("~0", "~") for key in text.split("/")[1:]]

    def _get(self, node: DocumentNode, path: list[str]) -> DocumentNode:
        for key in path[:-1]:
            node = self._parent(node, key)
        return self._child(node, path[-1]) if path else node

    def _child(self, node: DocumentNode, key: str) -> DocumentNode:
        step = key if isinstance(node.value, dict) else self._index(key, len(node.value))
        return node.find(step) or self._null

    def _parent(self, node: DocumentNode, key: str) -> DocumentNode:
        child = self._child(node, key)
        if not isinstance(child.value, dict | list):
            raise self._error(
                f"the configuration has no map or list {key[:80]!r} at this point",
                "A JSON patch sees only what is written, not the kubelet's defaults. "
                "Add the whole map or list, or use a merge patch.",
            )
        return child

    def _edit(self, node: DocumentNode, path: list[str], change: _Change) -> DocumentNode:
        key, *rest = path
        if not rest:
            return change(node, key)
        return self._put(node, key, self._edit(self._parent(node, key), rest, change), False)

    def _put(
        self, parent: DocumentNode, key: str, value: DocumentNode, insert: bool
    ) -> DocumentNode:
        if isinstance(parent.value, dict):
            return DocumentNode({**parent.value, key: value}, parent.origin)
        items = list(parent.value)
        if insert:
            items.insert(len(items) if key == "-" else self._index(key, len(items) + 1), value)
        else:
            items[self._index(key, len(items))] = value
        return DocumentNode(items, self._origin)  # A list is one value, which this patch set last.

    def _remove(self, parent: DocumentNode, key: str) -> DocumentNode:
        if isinstance(parent.value, list):
            index = self._index(key, len(parent.value))
            return DocumentNode([*parent.value[:index], *parent.value[index + 1 :]], self._origin)
        if key not in parent.value:
            fix = "Remove the operation, or use null in a merge patch, which allows a missing key."
            raise self._error(f"there is no {key[:80]!r} to remove", fix)
        return DocumentNode({k: v for k, v in parent.value.items() if k != key}, parent.origin)

    def _index(self, key: str, length: int) -> int:
        if not _INDEX.fullmatch(key) or not -length <= int(key) < length:
            raise self._error(f"the list has no index {key[:80]!r}", "Use `-` to add at the end.")
        return int(key) % length

    def _copy(self, node: DocumentNode, depth: int) -> DocumentNode:
        self._copied += 1
        if self._copied > MAX_PATCHES:  # Each copy can double the document.
            raise too_many_error(self._origin, "values to copy")
        if depth > MAX_DEPTH:
            raise too_deep_error(self._origin)
        value = node.map_children(lambda child: self._copy(child, depth + 1))
        return DocumentNode(value, self._origin)

    def _error(self, problem: str, fix: str) -> DocumentError:
        return patch_error(self._origin, problem, fix)


def _to_json(node: DocumentNode) -> str:
    """Return the value as text for comparing, because in Python `True == 1`."""
    return json.dumps(node.plain(), sort_keys=True)


def _depth(node: DocumentNode) -> int:
    if not isinstance(node.value, dict | list):
        return 0
    children = node.value.values() if isinstance(node.value, dict) else node.value
    return 1 + max(map(_depth, children), default=0)
