"""Documents as trees whose every value knows where it was written."""

from typing import Any

import msgspec

from kubedial.engine.findings import FieldPath, Finding, Origin
from kubedial.errors import KubedialError

MAX_BYTES = 2**20
"""The size of one file, and of all that its aliases repeat. A ConfigMap holds no more."""

MAX_DEPTH = 100


class Node(msgspec.Struct, frozen=True, gc=False):
    value: Any
    """None, a bool, number or string, a list of nodes, or a dict of nodes by key."""
    origin: Origin
    """In a mapping, where its key is."""
    start: int = 0
    end: int = 0
    """Where the value starts in the file's text, in characters, and where a scalar ends."""
    shadowed: "Node | None" = None
    """What the same mapping gave for the same key before."""

    def plain(self) -> Any:
        """The value without positions."""
        if isinstance(self.value, dict):
            return {key: node.plain() for key, node in self.value.items()}
        if isinstance(self.value, list):
            return [node.plain() for node in self.value]
        return self.value

    def find(self, *path: str | int) -> "Node | None":
        """The node that these keys and indexes lead to."""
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
        """The value of that node, or None."""
        node = self.find(*path)
        return node.value if node else None

    def with_shadowed(self) -> list["Node"]:
        """Every value given for this key, in the order of the file."""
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
    root: Node
    duplicates: tuple[Duplicate, ...] = ()
    is_json: bool = False


class DocumentError(KubedialError):
    """A file cannot be read as YAML or JSON."""

    def __init__(self, origin: Origin, problem: str, fix: str, rule: str = "file-syntax") -> None:
        super().__init__(f"{origin}: {problem}", fix)
        self.finding = Finding(rule=rule, severity="error", message=problem, fix=fix, origin=origin)


def too_deep(origin: Origin) -> DocumentError:
    return DocumentError(
        origin,
        f"values are nested more than {MAX_DEPTH} deep, which is past kubedial's limit",
        "Check that this is the right file: no kubelet setting is nested that deep.",
        "file-limit",
    )
