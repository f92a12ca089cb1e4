"""Helpers with which formats take values and flags out of documents, and keep their positions."""

import contextlib
import re
from collections.abc import Callable, Collection, Iterator, Mapping

from kubedial.engine.documents import DocumentError, DocumentNode, embedded
from kubedial.engine.findings import FieldPath, Finding, Origin
from kubedial.engine.loading.decode_messages import MAX_SUGGESTIONS
from kubedial.engine.loading.env_files import Word
from kubedial.engine.release import Release
from kubedial.engine.words import find_nearest

_VERSION = re.compile(r"v?(1)\.([0-9]{1,3})(?![0-9])")


def items(node: DocumentNode | None) -> list[DocumentNode]:
    """Return the items of a list, or none if the node is anything else."""
    return node.value if node and isinstance(node.value, list) else []


def members(node: DocumentNode | None) -> dict[str, DocumentNode]:
    """Return the members of a mapping, or none if the node is anything else."""
    return node.value if node and isinstance(node.value, dict) else {}


def mapping(node: DocumentNode | None, what: str) -> DocumentNode | None:
    """Return the node, or None if it is missing or null. Raise if it is not a mapping."""
    if node is None or node.value is None:
        return None
    if not isinstance(node.value, dict):
        problem = f"{what} must be a mapping of fields"
        raise DocumentError(node.origin, problem, "Indent the fields below it.", "wrong-type")
    return node


def sequence(node: DocumentNode | None, what: str) -> list[DocumentNode]:
    """Return the items of a list, or none if it is missing or null. Raise if it is no list."""
    if node and not isinstance(node.value, list | None):
        fix = "Put each item on a line of its own, after a dash and a space."
        raise DocumentError(node.origin, f"{what} must be a list", fix, "wrong-type")
    return items(node)


def text(node: DocumentNode, what: str) -> str:
    """Return a string. Raise if the node is anything else."""
    if not isinstance(node.value, str):
        raise DocumentError(node.origin, f"{what} must be text", "Put it in quotes.", "wrong-type")
    return node.value


def merge_nodes(lower: DocumentNode | None, upper: DocumentNode | None) -> DocumentNode | None:
    """Return `upper` laid over `lower`. Mappings are merged, and anything else is replaced."""
    if not (lower and upper and isinstance(lower.value, dict) and isinstance(upper.value, dict)):
        return upper or lower
    merged = {key: merge_nodes(lower.value.get(key), node) for key, node in upper.value.items()}
    return DocumentNode(lower.value | merged, lower.origin, shadowed=upper.shadowed)


def nest_nodes(nodes: Mapping[FieldPath, DocumentNode], at: Origin) -> DocumentNode:
    """Return the mapping that has each node at its path."""
    root = DocumentNode({}, at)
    for path, node in nodes.items():
        root = merge_nodes(root, node.nest_under(path)) or root
    return root


def scalar_text(value: object) -> str:
    """Return a scalar as it is written on a command line. Anything else gives an empty text."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, str | int | float) else ""


def flag_word(word: str, node: DocumentNode) -> Word:
    """Return a word of the command line that is written at `node`."""
    return Word(word, node.origin.source, node.origin.line or 0)


def flags_from_map(node: DocumentNode | None) -> list[Word]:
    """Return the flags in a map of names to values, or in a list of `name` and `value` pairs."""
    pairs = [(name, member.value, member) for name, member in members(node).items()]
    pairs += [(item.get("name"), item.get("value"), item) for item in items(node)]
    return [flag_word(f"--{name}={scalar_text(value)}", at) for name, value, at in pairs]


def read_release(node: DocumentNode | None) -> Release | None:
    """Return the release in a version such as `v1.33.4+k3s1`, or None if there is none."""
    value = node.value if node else None
    # Without quotes, YAML reads 1.30 as the number 1.3.
    match = _VERSION.match(f"{value:.2f}" if isinstance(value, float) else scalar_text(value))
    return Release(int(match[1]), int(match[2])) if match else None


def read_image_release(image: DocumentNode | None) -> Release | None:
    """Return the release in the tag of an image such as `kindest/node:v1.33.4`."""
    match = _VERSION.match(str(image.value).partition("@")[0].rpartition(":")[2]) if image else None
    return Release(int(match[1]), int(match[2])) if match else None


def is_top_level(node: DocumentNode) -> bool:
    """Return True if a node's content starts at the left edge, which nested content cannot."""
    first = next(iter(items(node) or members(node).values()), node)
    return node.origin.column == 1 and first.origin.line == node.origin.line


def without(node: DocumentNode | None, keys: Collection[str]) -> DocumentNode | None:
    """Return a mapping without these keys."""
    kept = {key: member for key, member in members(node).items() if key not in keys}
    return node and DocumentNode(kept, node.origin)


def check_keys(
    node: DocumentNode | None,
    known: Collection[str],
    owner: str,
    *,
    is_strict: bool = False,
    renamed: Mapping[str, str] | None = None,
) -> Iterator[Finding]:
    """Yield a warning for each key of a mapping that `owner` does not have, or else an error.

    `renamed` gives the owner's key for a name that the kubelet has.
    """
    unknown = [(key, member) for key, member in members(node).items() if key not in known]
    for count, (key, member) in enumerate(unknown):
        near = (renamed or {}).get(key)
        near = near or (find_nearest(key, known) if count < MAX_SUGGESTIONS else None)
        fix = f"Did you mean {near}? Otherwise remove it." if near else "Remove it."
        message = f"{owner} has no setting {key[:80]}"
        if is_strict:
            yield refused(f"{message}, and refuses the file", fix, member)
        else:
            yield Finding.warning("platform-key-unknown", message, fix, member.origin)


def find_mappings(root: DocumentNode, *keys: str) -> Iterator[tuple[DocumentNode, DocumentNode]]:
    """Yield each mapping that stands under one of `keys`, at any depth, after its parent."""
    for child in (*items(root), *members(root).values()):
        if any(child is root.find(key) for key in keys) and isinstance(child.value, dict):
            yield root, child
        else:
            yield from find_mappings(child, *keys)


def find_nested(
    node: DocumentNode, is_wanted: Callable[[DocumentNode], bool], marker: str
) -> Iterator[DocumentNode]:
    """Yield the outermost wanted nodes. A string that has `marker` is searched as YAML."""
    if is_wanted(node):
        yield node
        return
    children = [*items(node), *(each for key, each in members(node).items() if key != "metadata")]
    if isinstance(node.value, str) and marker in node.value and "\n" in node.value:
        with contextlib.suppress(DocumentError):  # It may as well be a script, or prose.
            children = [root for root in read_embedded(node) if not isinstance(root.value, str)]
    for child in children:
        yield from find_nested(child, is_wanted, marker)


def refused(message: str, fix: str, node: DocumentNode, field: FieldPath = ()) -> Finding:
    return Finding.error("platform-refuses", message, fix, node.origin, field)


def ignored(message: str, fix: str, node: DocumentNode, field: FieldPath = ()) -> Finding:
    return Finding.warning("platform-ignores", message, fix, node.origin, field)


def read_embedded(string: DocumentNode) -> list[DocumentNode]:
    """Return the YAML or JSON documents that a string holds."""
    return [document.root for document in embedded.read_embedded(string)]
