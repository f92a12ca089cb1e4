"""Reads strict JSON, keeping the position of each value and every value of a repeated key."""

import json
import math
import re
from typing import Any

from kubedial.engine.documents import tree
from kubedial.engine.documents.text import locate, suggest_fix
from kubedial.engine.documents.tree import Document, DocumentError, DocumentNode, Duplicate
from kubedial.engine.findings import FieldPath, Origin

_TOKEN = re.compile(
    r'([ \t\r\n]*+)("(?>(?:[^"\\\x00-\x1f]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*)"'
    r"|-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?|true|false|null|.|\Z)",
    re.DOTALL,
)
_WORDS = {"true": True, "false": False, "null": None}
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")
_DIGITS_IN_64_BITS = 20


def read_json(path: str, text: str, *, single: bool) -> list[Document]:
    """Return the JSON values in `text`. With `single`, a second one is an error."""
    reader = _Reader(path, text)
    documents = [reader.read_document()]
    while reader.token:
        if single:
            raise reader.syntax_error("the end of the file")
        documents.append(reader.read_document())
    return documents


class _Reader:
    def __init__(self, path: str, text: str) -> None:
        self._path, self._text = path, text
        self._matches = _TOKEN.finditer(text)
        self._line, self._line_start = 1, 0
        self._duplicates: list[Duplicate] = []
        self._advance()

    def read_document(self) -> Document:
        self._duplicates = []
        root = self._read_value(self._origin(), ())
        return Document(root, tuple(self._duplicates), is_json=True)

    def syntax_error(self, expected: str) -> DocumentError:
        origin = locate(self._path, self._text, self._start)
        fix = "A file that starts with `{` must be strict JSON: no comments, no trailing commas."
        if self._text.startswith(("//", "/*", "#"), self._start):
            return DocumentError(origin, "invalid JSON: this is a comment", f"Remove it. {fix}")
        if self.token in ("}", "]") and self._text[: self._start].rstrip().endswith(","):
            origin = locate(self._path, self._text, self._text.rindex(",", 0, self._start))
            problem = "invalid JSON: nothing follows this comma"
            return DocumentError(origin, problem, f"Remove it. {fix}")
        if self.token == '"':
            fix = "Close the string on its line, and write each backslash in it twice."
        problem = f"invalid JSON: expected {expected}{'' if self.token else ', but the file ends'}"
        return DocumentError(origin, problem, suggest_fix(self._text, origin, fix))

    def _advance(self) -> None:
        match = next(self._matches)
        space, self.token = match.groups()
        self._start = match.start(2)
        if "\n" in space:
            self._line += space.count("\n")
            self._line_start = match.start() + space.rindex("\n") + 1

    def _take(self, punctuation: str) -> bool:
        found: bool = self.token == punctuation
        if found:
            self._advance()
        return found

    def _origin(self) -> Origin:
        return Origin("file", self._path, self._line, self._start - self._line_start + 1)

    def _read_value(
        self, origin: Origin, path: FieldPath, shadowed: DocumentNode | None = None
    ) -> DocumentNode:
        if len(path) > tree.MAX_DEPTH:
            raise tree.too_deep_error(origin)
        start, end = self._start, self._start + len(self.token)
        value: Any
        if self._take("{"):
            value = self._read_object(path)
        elif self._take("["):
            value = self._read_array(path)
        else:
            value = self._read_scalar()
        return DocumentNode(value, origin, start, end, shadowed)

    def _read_object(self, path: FieldPath) -> dict[str, DocumentNode]:
        members: dict[str, DocumentNode] = {}
        while not self._take("}"):
            if members and not self._take(","):
                raise self.syntax_error("`,` or `}`")
            if not self.token.startswith('"'):
                raise self.syntax_error("a key in double quotes")
            origin, key = self._origin(), self._read_scalar()
            if not self._take(":"):
                raise self.syntax_error("`:`")
            if earlier := members.get(key):
                self._duplicates.append(Duplicate((*path, key), earlier.origin, origin))
            members[key] = self._read_value(origin, (*path, key), earlier)
        return members

    def _read_array(self, path: FieldPath) -> list[DocumentNode]:
        items: list[DocumentNode] = []
        while not self._take("]"):
            if items and not self._take(","):
                raise self.syntax_error("`,` or `]`")
            items.append(self._read_value(self._origin(), (*path, str(len(items)))))
        return items

    def _read_scalar(self) -> Any:
        token = self.token
        value: Any
        if token.startswith('"') and len(token) > 1:
            escaped = "\\" in token
            value = _LONE_SURROGATE.sub("\ufffd", json.loads(token)) if escaped else token[1:-1]
        elif token in _WORDS:
            value = _WORDS[token]
        elif not (token.isascii() and token[-1:].isdigit()):
            raise self.syntax_error("a value")
        elif token.lstrip("-").isdigit() and len(token) <= _DIGITS_IN_64_BITS:
            value = int(token)
        elif math.isinf(value := float(token)):
            raise self.syntax_error("a number that fits in 64 bits")
        self._advance()
        return value
