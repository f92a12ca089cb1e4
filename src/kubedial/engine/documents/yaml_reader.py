"""Reads YAML as Go does: libyaml parses it, and its events become trees by Go's rules."""

import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml
from msgspec.structs import replace

from kubedial.engine.documents import tree, yaml_scalars
from kubedial.engine.documents.text import COMMENT_FIX, locate, suggest_fix
from kubedial.engine.documents.tree import Document, DocumentError, DocumentNode, Duplicate
from kubedial.engine.findings import FieldPath, Origin

# Go accepts two things that libyaml stops at: the escape `\'`, and a word that ends in a colon
# between brackets. The offending character is replaced by a private-use one for a new parse.
_SUBSTITUTES = {
    "found unknown escape character": "\U0010fff0",
    "found unexpected ':'": "\U0010fff1",
}
# So is a byte-order mark within the text, which libyaml skips and Go reads as a letter.
_MARK, _MARK_SUBSTITUTE = "\ufeff", "\U0010fff2"
_RESTORE = str.maketrans({"\U0010fff0": "", "\U0010fff1": ":", _MARK_SUBSTITUTE: _MARK})
_MAX_SUBSTITUTES = 20

_ESCAPED_SLASH = re.compile(r"(?<!\\)(?:\\\\)*\\/")
_SYNTAX_FIX = "Check the indentation, colons and quotes on this line and the one before."


def read_yaml(path: str, text: str) -> Iterator[Document]:
    """Yield the documents in `text`, including empty ones. Each is parsed only when needed."""
    delivered = substitutions = 0
    original, text = text, text.replace(_MARK, _MARK_SUBSTITUTE)
    while True:
        try:
            for number, document in enumerate(_Reader(path, text, text != original).documents()):
                if number == delivered:
                    delivered += 1
                    yield document
            return
        except yaml.MarkedYAMLError as error:
            index = error.problem_mark.index if error.problem_mark else 0
            substitute = _SUBSTITUTES.get(error.problem or "")
            fits = text.startswith(("\\'", ":"), index)
            if not (substitute and fits) or substitutions == _MAX_SUBSTITUTES:
                raise _syntax_error(path, original, error) from None
            text, substitutions = text[:index] + substitute + text[index + 1 :], substitutions + 1
        except yaml.reader.ReaderError as error:
            character = chr(error.character)
            where = locate(path, text, text.find(character))
            problem = f"invalid YAML: the control character {character!r} is forbidden"
            raise DocumentError(where, problem, "Delete it.") from None


def _syntax_error(path: str, text: str, error: yaml.MarkedYAMLError) -> DocumentError:
    # An unclosed quote or a key without a colon is noticed far from where it began.
    context, problem = error.context or "", error.problem or ""
    is_unclosed = ("simple key" in context or "quoted" in context) and "escape" not in problem
    mark = error.context_mark if is_unclosed else error.problem_mark
    origin = Origin("file", path, mark.line + 1, mark.column + 1) if mark else Origin("file", path)
    if "nesting depth" in problem:  # libyaml looks ahead, and meets its own limit first.
        return tree.too_deep_error(origin)
    # YAML reads such a comment as the start of a string, and fails only some lines later.
    if comment := re.match(r"\s*(//|/\*)", text):
        where = locate(path, text, comment.start(1))
        return DocumentError(where, "this comment is neither JSON nor YAML", COMMENT_FIX)
    problem = " ".join(filter(None, ["invalid YAML:", problem, context]))
    return DocumentError(origin, problem, suggest_fix(text, origin, _SYNTAX_FIX))


class _Anchored(NamedTuple):
    """An anchored node, and how much each alias of it adds to the document."""

    node: DocumentNode
    values: int
    size: int
    depth: int


class _Reader:
    def __init__(self, path: str, text: str, has_substitutes: bool) -> None:
        self._path, self._text, self._has_substitutes = path, text, has_substitutes
        self._next_event: Any = yaml.CBaseLoader(text).get_event
        self._anchors: dict[str, _Anchored | None] = {}
        self._duplicates: list[Duplicate] = []
        self._flow_level = 0
        # Totals with aliases expanded, and the aliases' share of them.
        self._count = self._size = self._deepest = 0
        self._aliased_count = self._aliased_size = 0

    def documents(self) -> Iterator[Document]:
        self._next_event()
        while isinstance(start := self._next_event(), yaml.DocumentStartEvent):
            if start.version not in (None, (1, 1)):
                fix = "Remove the %YAML line."
                raise self._error(self._origin(start), "Go reads only YAML 1.1", fix)
            self._anchors, self._duplicates = {}, []
            event = self._next_event()
            root = self._read_node(event, self._origin(event), ())
            self._next_event()
            yield Document(root, tuple(self._duplicates))

    def _origin(self, event: Any) -> Origin:
        mark = event.start_mark
        return Origin("file", self._path, mark.line + 1, mark.column + 1)

    def _error(self, origin: Origin, problem: str, fix: str) -> DocumentError:
        fix = suggest_fix(self._text, origin, fix)
        return DocumentError(origin, f"invalid YAML: {problem}", fix)

    def _read_node(self, event: Any, origin: Origin, path: FieldPath) -> DocumentNode:
        node = self._read_raw_node(event, origin, path)
        if type(node.value) is not float:
            return node
        if not math.isfinite(node.value):
            raise self._error(origin, "JSON has no .inf or .nan", "Write a number, or add quotes.")
        return DocumentNode(yaml_scalars.round_trip_json(node.value), origin, node.start, node.end)

    def _read_raw_node(self, event: Any, origin: Origin, path: FieldPath) -> DocumentNode:
        if type(event) is yaml.AliasEvent:
            return self._expand_alias(str(event.anchor), origin, len(path))
        if event.anchor is None:
            return self._read_literal(event, origin, path)
        self._anchors[event.anchor] = None
        count, size, deepest, self._deepest = self._count, self._size, self._deepest, len(path)
        node = self._read_literal(event, origin, path)
        if self._anchors[event.anchor] is None:  # Otherwise a value inside reused the name.
            depth = self._deepest - len(path)
            self._anchors[event.anchor] = _Anchored(
                node, self._count - count, self._size - size, depth
            )
        self._deepest = max(deepest, self._deepest)
        return node

    def _read_literal(self, event: Any, origin: Origin, path: FieldPath) -> DocumentNode:
        self._count += 1
        start, end = event.start_mark.index, event.end_mark.index
        if type(event) is yaml.ScalarEvent:
            self._size += len(event.value) + 1
            text_origin = self._locate_block(event) if event.style == "|" else None
            return DocumentNode(self._resolve_scalar(event), origin, start, end, None, text_origin)
        self._size += 2
        self._check_depth(len(path) + 1, origin)
        self._flow_level += bool(event.flow_style)
        is_mapping = type(event) is yaml.MappingStartEvent
        value = self._read_mapping(path) if is_mapping else self._read_list(path)
        self._flow_level -= bool(event.flow_style)
        return DocumentNode(value, origin, start)

    def _locate_block(self, event: Any) -> Origin:
        written = self._text[event.start_mark.index : event.end_mark.index].partition("\n")[2]
        indent = _measure_indent(written) - _measure_indent(event.value)
        return Origin("file", self._path, event.start_mark.line + 2, indent + 1)

    def _check_depth(self, depth: int, origin: Origin) -> None:
        self._deepest = max(self._deepest, depth)
        if depth > tree.MAX_DEPTH:
            raise tree.too_deep_error(origin)

    def _expand_alias(self, name: str, origin: Origin, depth: int) -> DocumentNode:
        anchored = self._anchors.get(name)
        if anchored is None:
            problem = "is inside its own anchor" if name in self._anchors else "has no anchor"
            fix = "Define the anchor first, or put quotes around a value that starts with `*`."
            raise self._error(origin, f"the alias {problem}", fix)
        self._check_depth(depth + anchored.depth, origin)
        self._count += anchored.values + 1
        self._size += anchored.size
        self._aliased_count += anchored.values
        self._aliased_size += anchored.size
        is_excessive_for_go = self._count > 1000 and self._aliased_count > 0.99 * self._count
        if is_excessive_for_go or self._aliased_size > tree.MAX_BYTES:
            problem = "aliases repeat too much of this file"
            raise DocumentError(origin, problem, "Write the values out.", "file-limit")
        return replace(anchored.node, origin=origin)

    def _resolve_scalar(self, event: Any) -> Any:
        text: str = event.value.translate(_RESTORE) if self._has_substitutes else event.value
        if event.style == '"' and "/" in text:
            written = self._text[event.start_mark.index : event.end_mark.index]
            if _ESCAPED_SLASH.search(written):
                fix = "Write the slash without a backslash."
                raise self._error(self._origin(event), r"Go does not know the escape \/", fix)
        elif self._flow_level and not event.style and ("?" in text or text.startswith(":")):
            problem = "between brackets, a bare value may not hold `?` or start with `:`"
            raise self._error(self._origin(event), problem, "Put quotes around the value.")
        if event.tag is None:
            return text if event.style else yaml_scalars.resolve_plain(text)
        try:
            return yaml_scalars.resolve_tagged(event.tag, text)
        except ValueError:
            problem = "the value does not have the type of its tag"
            raise self._error(self._origin(event), problem, "Remove the tag.") from None

    def _read_list(self, path: FieldPath) -> list[DocumentNode]:
        items: list[DocumentNode] = []
        while type(event := self._next_event()) is not yaml.SequenceEndEvent:
            items.append(self._read_node(event, self._origin(event), (*path, str(len(items)))))
        return items

    def _read_mapping(self, path: FieldPath) -> dict[str, DocumentNode]:
        members: dict[str, DocumentNode] = {}
        merged: set[str] = set()
        while type(event := self._next_event()) is not yaml.MappingEndEvent:
            origin = self._origin(event)
            key = self._read_key(event, origin, path)
            node = self._read_node(self._next_event(), origin, (*path, key))
            if key == "<<" and _is_merge(event):
                entries = self._merged_entries(node)
                merged.update(name for name, _ in entries)
            else:
                entries = [(key, node)]
            for name, entry in entries:
                if earlier := members.get(name):
                    duplicate = Duplicate((*path, name), earlier.origin, origin, name in merged)
                    self._duplicates.append(duplicate)
                    entry = replace(entry, shadowed=earlier)
                members[name] = entry
        return members

    def _read_key(self, event: Any, origin: Origin, path: FieldPath) -> str:
        key = self._read_raw_node(event, origin, (*path, "?")).value
        if type(key) is str:
            return key
        if key is None or isinstance(key, dict | list) or (type(key) is int and key >= 2**63):
            raise self._error(origin, "a key must be a string", "Put quotes around it.")
        return yaml_scalars.format_key(key)

    def _merged_entries(self, node: DocumentNode) -> list[tuple[str, DocumentNode]]:
        sources = node.value[::-1] if isinstance(node.value, list) else [node]
        if not all(isinstance(source.value, dict) for source in sources):
            fix = "Give it a mapping, an alias of one, or a list of those."
            raise self._error(node.origin, "`<<` merges only mappings", fix)
        return [entry for source in sources for entry in source.value.items()]


def _measure_indent(text: str) -> int:
    """Return the number of spaces before the first line that is not blank."""
    return len(text[: len(text) - len(text.lstrip())].rpartition("\n")[2])


def _is_merge(key: Any) -> bool:
    return type(key) is yaml.ScalarEvent and (
        key.implicit[0] or key.tag == "tag:yaml.org,2002:merge"
    )
