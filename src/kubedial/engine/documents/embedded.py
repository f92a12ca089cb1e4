"""Reads the documents that a string holds, with positions in the file around that string."""

from collections.abc import Callable

from msgspec.structs import replace

from kubedial.engine.documents import read_documents
from kubedial.engine.documents.tree import Document, DocumentError, DocumentNode
from kubedial.engine.findings import Origin
from kubedial.engine.layers import File


def read_embedded(
    string: DocumentNode, read: Callable[[File], list[Document]] = read_documents
) -> list[Document]:
    """Return the documents that `read` finds in the text of a string."""
    try:
        documents = read(File(string.origin.source, string.value.encode(errors="replace")))
    except DocumentError as error:
        fault = error.finding
        where = locate_within(string, fault.origin or Origin("file"))
        raise DocumentError(where, fault.message, fault.fix, fault.rule) from None
    return [_relocate(document, string) for document in documents]


def locate_within(string: DocumentNode, origin: Origin) -> Origin:
    """Return the position in the file of a line and column of the string's text.

    If the string's lines are not lines of the file, that is the position of the whole string.
    """
    start = string.text_origin
    if start is None:
        return string.origin
    line = (start.line or 1) + (origin.line or 1) - 1
    return replace(
        start, line=line, column=origin.column and origin.column + (start.column or 1) - 1
    )


def _relocate(document: Document, string: DocumentNode) -> Document:
    def place(origin: Origin) -> Origin:
        return locate_within(string, origin)

    def move(node: DocumentNode) -> DocumentNode:
        return DocumentNode(
            node.map_children(move),
            place(node.origin),
            shadowed=node.shadowed and DocumentNode(None, place(node.shadowed.origin)),
            text_origin=string.text_origin and node.text_origin and place(node.text_origin),
        )

    duplicates = (
        replace(each, first=place(each.first), second=place(each.second))
        for each in document.duplicates
    )
    return Document(move(document.root), tuple(duplicates), document.is_json)
