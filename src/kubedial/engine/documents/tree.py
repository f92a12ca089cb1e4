"""Documents as trees, with the position of every value."""

from collections.abc import Callable
from typing import Any

import msgspec

from kubedial.engine.findings import FieldPath, Finding, Origin
from kubedial.errors import KubedialError

MAX_BYTES = 2**20
"""The limit on one file, and on all that its aliases repeat. A ConfigMap holds no more."""

MAX_DEPTH = 100


class DocumentNode(msgspec.Struct, frozen=True, gc=False):
    value: Any
    """None, a bool, number or string, a list of nodes, or a dict of nodes by key."""
    origin: Origin
    """Where the value is written or, in a mapping, its key."""
    start: int = 0
    end: int = 0
    """Where the value starts in the file's text, in characters, and where a scalar ends."""
    shadowed: "DocumentNode | None" = None
    """The previous value of the same key, if the mapping repeats the key."""
    text_origin: Origin | None = None
    """Where a string's text starts, if its lines are lines of the file, as in a `|` block."""

    @staticmethod
    def from_plain(value: Any, origin: Origin) -> "DocumentNode":
        """Return dicts, lists and scalars as nodes that all have one origin."""
        plain = DocumentNode(value, origin)
        return DocumentNode(
            plain.map_children(lambda v: DocumentNode.from_plain(v, origin)), origin
        )

    def nest_under(self, path: FieldPath) -> "DocumentNode":
        """Return a mapping that has this node at `path`."""
        node = self
        for key in reversed(path):
            node = DocumentNode({key: node}, self.origin)
        return node

    def plain(self) -> Any:
        """Return the value without positions."""
        return self.map_children(DocumentNode.plain)

    def map_children(self, convert: Callable[[Any], Any]) -> Any:
        """Return the value with `convert` applied to each member or item. A scalar stays as is."""
        if isinstance(self.value, dict):
            return {key: convert(node) for key, node in self.value.items()}
        return list(map(convert, self.value)) if isinstance(self.value, list) else self.value

    def find(self, *path: str | int) -> "DocumentNode | None":
        """Return the node that these keys and indexes lead to."""
        node = self
        for step in path:
            if isinstance(node.value, dict) and step in node.value:
                node = node.value[step]
            elif isinstance(node.value, list) and step in range(len(node.value)):
                node = node.value[int(step)]
            else:
                return None
        return node

    def get(self, *path: str | int) -> Any:
        """Return the value that these keys and indexes lead to, or None."""
        node = self.find(*path)
        return node.value if node else None

    def with_shadowed(self) -> list["DocumentNode"]:
        """Return every value given for this key, in the order of the file."""
        nodes = [self]
        while earlier := nodes[-1].shadowed:
            nodes.append(earlier)
        return nodes[::-1]


class Duplicate(msgspec.Struct, frozen=True):
    """A key that one mapping has twice."""

    path: FieldPath
    first: Origin
    second: Origin
    merged: bool = False
    """Whether one of the two came in by YAML's `<<`."""


class Document(msgspec.Struct, frozen=True):
    root: DocumentNode
    duplicates: tuple[Duplicate, ...] = ()
    is_json: bool = False


class DocumentError(KubedialError):
    """A file cannot be read as YAML or JSON."""

    def __init__(self, origin: Origin, problem: str, fix: str, rule: str = "file-syntax") -> None:
        super().__init__(f"{origin}: {problem}", fix)
        self.finding = Finding.error(rule, problem, fix, origin)


def too_deep_error(origin: Origin) -> DocumentError:
    problem = f"values are nested deeper than kubedial's limit of {MAX_DEPTH} levels"
    fix = "Check that this is the right file: no kubelet setting is nested that deep."
    return DocumentError(origin, problem, fix, "file-limit")
