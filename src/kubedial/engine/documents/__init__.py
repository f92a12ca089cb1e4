"""YAML and JSON as Kubernetes' Go programs read them, with the position of every value.

Every function raises DocumentError, which names the file and the line.
"""

from collections.abc import Sequence
from typing import Any

from kubedial.engine.documents.json_reader import read_json
from kubedial.engine.documents.text import byte_order_mark, read_text
from kubedial.engine.documents.tree import (
    MAX_BYTES,
    MAX_DEPTH,
    Document,
    DocumentError,
    Duplicate,
    Node,
)
from kubedial.engine.documents.yaml_reader import read_yaml
from kubedial.engine.findings import Origin
from kubedial.engine.layers import File

__all__ = [
    "MAX_BYTES",
    "MAX_DEPTH",
    "Document",
    "DocumentError",
    "Duplicate",
    "Node",
    "has_more_values_than",
    "read_documents",
    "read_first",
    "read_plain",
    "read_text",
    "starts_as_json",
]


def starts_as_json(file: File) -> bool:
    """Whether the kubelet holds this file to strict JSON. A byte-order mark makes it YAML."""
    return file.content.lstrip().startswith(b"{")


def read_first(file: File) -> tuple[Document | None, Origin | None]:
    """The one document that the kubelet reads, and where the next one starts, which it ignores."""
    if starts_as_json(file):
        return read_json(file.path, read_text(file, "replace"), single=True)[0], None
    documents = read_yaml(file.path, read_text(file))
    first = next(documents, None)
    try:
        return first, next((d.root.origin for d in documents if d.root.value is not None), None)
    except DocumentError as error:
        return first, error.finding.origin


def read_documents(file: File) -> list[Document]:
    """The documents that kubectl reads: a run of JSON values, or else YAML. None is empty."""
    text = read_text(file, "replace" if starts_as_json(file) else "strict")
    if not text.lstrip().startswith("{"):
        return _read_yaml(file.path, text)
    try:
        documents = read_json(file.path, text, single=False)
    except DocumentError as json_error:
        try:
            return _read_yaml(file.path, text)
        except DocumentError:
            raise json_error from None
    if byte_order_mark(file.content)[0]:
        return [Document(document.root, document.duplicates) for document in documents]
    return documents


def read_plain(file: File) -> list[Any]:
    """The same documents, as dicts, lists and scalars."""
    return [document.root.plain() for document in read_documents(file)]


def has_more_values_than(limit: int, files: Sequence[File]) -> bool:
    """Whether these do between them, with aliases spelt out. It stops counting at the limit."""
    if sum(len(file.content) for file in files) <= limit and not any(
        b"*" in file.content and b"&" in file.content for file in files
    ):
        return False
    for file in files:
        try:
            document, _ = read_first(file)
        except DocumentError as error:
            if error.finding.rule == "file-limit":
                return True
            continue
        pending = [document.root] if document else []
        while pending:
            if (limit := limit - 1) < 0:
                return True
            node = pending.pop()
            pending += filter(None, [node.shadowed])
            if isinstance(node.value, dict | list):
                pending += node.value.values() if isinstance(node.value, dict) else node.value
    return False


def _read_yaml(path: str, text: str) -> list[Document]:
    return [document for document in read_yaml(path, text) if document.root.value is not None]
