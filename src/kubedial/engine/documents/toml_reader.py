"""Reads TOML with the position of every key. tomllib parses it, but keeps no positions."""

import math
import re
import tomllib
from collections.abc import Iterator
from typing import Any

from kubedial.engine.documents import tree
from kubedial.engine.documents.text import suggest_fix
from kubedial.engine.documents.tree import Document, DocumentError, DocumentNode
from kubedial.engine.findings import FieldPath, Origin

_TOKEN = re.compile(
    r'"""(?>(?:[^"\\]|\\.|"(?!""))*)"{3,5}'
    r"|'''.*?'{3,5}"
    r'|"(?>(?:[^"\\]|\\.)*)"'
    r"|'[^']*+'"
    r"|#[^\n]*+|[\w-]++|[][{}=,\n]",
    re.DOTALL,
)
_PLACE = re.compile(r" \(at (?:line (\d+), column (\d+)|end of document)\)")
_SYNTAX_FIX = "Put text in quotes, and give each key and each [table] only once."


def read_toml(path: str, text: str) -> Document:
    """Return the document. What JSON lacks becomes text, and an item has its list's position."""
    whole = Origin("file", path, 1, 1)
    try:
        data = tomllib.loads(text)
    except RecursionError:
        raise tree.too_deep_error(whole) from None
    except ValueError as error:
        place = _PLACE.search(str(error))
        where = Origin("file", path, text.rstrip().count("\n") + 1)
        if place and place[1]:
            where = Origin("file", path, int(place[1]), int(place[2]))
        problem = f"invalid TOML: {_PLACE.sub('', str(error))[:120]}"
        raise DocumentError(where, problem, suggest_fix(text, where, _SYNTAX_FIX)) from None
    origins: dict[FieldPath, Origin] = {}
    for keys, origin in _locate_keys(path, text):
        for depth in range(min(len(keys), tree.MAX_DEPTH)):
            origins.setdefault(keys[: depth + 1], origin)
    return Document(_build_node(data, (), whole, origins))


def _build_node(
    value: Any, keys: FieldPath, around: Origin, origins: dict[FieldPath, Origin]
) -> DocumentNode:
    origin = origins.get(keys, around)
    if len(keys) > tree.MAX_DEPTH:
        raise tree.too_deep_error(origin)
    if isinstance(value, dict):
        value = {k: _build_node(each, (*keys, k), origin, origins) for k, each in value.items()}
    elif isinstance(value, list):
        value = [_build_node(each, (*keys, ""), origin, {}) for each in value]
    elif not (isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))):
        value = str(value)
    return DocumentNode(value, origin)


def _locate_keys(path: str, text: str) -> Iterator[tuple[FieldPath, Origin]]:
    """Yield each table and key of valid TOML, except the keys inside a value."""
    table: FieldPath = ()
    keys: list[str] = []
    start = Origin("file", path)
    in_value, depth, line, line_start = False, 0, 1, 0
    for match in _TOKEN.finditer(text):
        token = match[0]
        if in_value:
            depth += (token in "[{") - (token in "]}")
            in_value = token != "\n" or depth > 0
        elif token == "=":
            yield (*table, *keys), start
            keys, in_value = [], True
        elif token == "]" and keys:
            table, keys = tuple(keys), []
            yield table, start
        elif token[0] not in "[]#\n":
            if not keys:
                start = Origin("file", path, line, match.start() - line_start + 1)
            keys.append(tomllib.loads(f"k={token}")["k"] if token[0] in "\"'" else token)
        if "\n" in token:
            line, line_start = line + token.count("\n"), match.start() + token.rfind("\n") + 1
