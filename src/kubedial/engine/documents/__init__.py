"""Reads YAML and JSON as Kubernetes' Go programs do, with the position of every value.

The `read_` functions raise DocumentError, which names the file and the line.
"""

from collections.abc import Sequence
from typing import Any

from kubedial.engine.documents.json_reader import read_json
from kubedial.engine.documents.text import read_text as read_text
from kubedial.engine.documents.tree import Document as Document
from kubedial.engine.documents.tree import DocumentError as DocumentError
from kubedial.engine.documents.tree import DocumentNode as DocumentNode
from kubedial.engine.documents.yaml_reader import read_yaml
from kubedial.engine.findings import Origin
from kubedial.engine.layers import File


def starts_as_json(file: File) -> bool:
    """Return True if the kubelet reads the file as strict JSON. A byte-order mark makes it YAML."""
    return file.content.lstrip().startswith(b"{")


def read_first(file: File) -> tuple[Document | None, Origin | None]:
    """Return the only document that the kubelet reads, and where an ignored second one starts."""
    if starts_as_json(file):
        return read_json(file.path, read_text(file), single=True)[0], None
    documents = read_yaml(file.path, read_text(file))
    first = next(documents, None)
    try:
        return first, next((d.root.origin for d in documents if d.root.value is not None), None)
    except DocumentError as error:
        return first, error.finding.origin


def read_documents(file: File) -> list[Document]:
    """Return the non-empty documents that kubectl reads: a run of JSON values, or else YAML."""
    text = read_text(file)
    if not text.lstrip().startswith("{"):
        return _read_non_empty_yaml(file.path, text)
    try:
        documents = read_json(file.path, text, single=False)
    except DocumentError as json_error:
        try:
            return _read_non_empty_yaml(file.path, text)
        except DocumentError:
            raise json_error from None
    return [Document(each.root, each.duplicates, starts_as_json(file)) for each in documents]


def read_plain(file: File) -> list[Any]:
    """Return the same documents as `read_documents`, as dicts, lists and scalars."""
    return [document.root.plain() for document in read_documents(file)]


def has_more_values_than(limit: int, files: Sequence[File]) -> bool:
    """Return True if the files together hold more than `limit` values, with aliases expanded."""
    may_have_aliases = any(b"*" in file.content and b"&" in file.content for file in files)
    if not may_have_aliases and sum(len(file.content) for file in files) <= limit:
        return False  # Each value takes at least one byte.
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


def _read_non_empty_yaml(path: str, text: str) -> list[Document]:
    return [document for document in read_yaml(path, text) if document.root.value is not None]
