"""Reads and writes the settings of platforms that have names of their own for them.

A table in data/platforms/ gives each key's field or flag, its conversion and its limits.
"""

import functools
import re
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

from kubedial.engine import tables
from kubedial.engine.documents import DocumentNode
from kubedial.engine.fieldpaths import format_path, parse_path
from kubedial.engine.findings import FieldPath, Finding
from kubedial.engine.formats import nodes
from kubedial.engine.formats.conversions import CONVERSIONS, Conversion
from kubedial.engine.formats.model import Export, Settings
from kubedial.engine.loading.flag_edits import flag_path, is_flag
from kubedial.engine.loading.overlay import Platform
from kubedial.engine.scalars import parse_duration, parse_quantity


class Rename(NamedTuple):
    key: FieldPath
    field: FieldPath
    """A field, a flag such as `("--v",)`, or nothing for a key that is not about the kubelet."""
    conversion: Conversion | None
    limits: str
    """The range that the platform accepts, such as `10Mi..500Mi`, if it is the stricter one."""


@functools.cache
def read_renames(table: str) -> tuple[Rename, ...]:
    rows = tables.rows(f"platforms/{table}", 4)
    return tuple(
        Rename(
            tuple(key.split(".")),
            () if field == tables.NOTHING else parse_path(field),
            None if conversion == tables.NOTHING else CONVERSIONS[conversion],
            "" if limits == tables.NOTHING else limits,
        )
        for key, field, conversion, limits in rows
    )


def read_renamed(
    section: DocumentNode,
    platform: Platform,
    table: str,
    *,
    is_strict: bool = False,
    in_any_case: bool = False,
) -> Settings:
    """Return the settings in a mapping.

    With `is_strict`, the platform refuses an unknown key. With `in_any_case`, it takes each key
    with other capitals too, and in snake_case.
    """
    renames = read_renames(table)
    if in_any_case:
        renames = tuple(each._replace(key=_find_spelling(section, each.key)) for each in renames)
    values: dict[FieldPath, DocumentNode] = {}
    findings = list(_check_keys(section, (), renames, platform.name, is_strict))
    for rename in renames:
        node = section.find(*rename.key)
        if node is None or node.value is None or not rename.field:
            continue
        try:
            _check_limits(node.value, rename.limits)
            values[rename.field] = _convert(node, rename.conversion, platform.expression)
        except ValueError as expected:
            message = f"{platform.name} takes {format_path(rename.key)} only as {expected}"
            fix = "Correct it, or remove it."
            findings.append(nodes.refused(message, fix, node, rename.field))
    given = [each for each in renames if each.field and section.find(*each.key)]
    return Settings(
        platform,
        section.origin,
        config=nodes.nest_nodes(
            {p: n for p, n in values.items() if not is_flag(p)}, section.origin
        ),
        flags=[
            nodes.flag_word(f"{path[0]}={nodes.scalar_text(node.value)}", node)
            for path, node in values.items()
            if is_flag(path)
        ],
        findings=findings,
        spellings={
            format_path(each.field): format_path(each.key)
            for each in (*reversed(renames), *given)  # The first of two names, or the one in use.
            if each.field
        },
    )


def write_renamed(export: Export, table: str) -> dict[str, Any]:
    """Return a mapping with the values that have a key. A field with two keys gets the first."""
    flags = {flag_path(name)[0]: value for name, value in export.flags.items()}
    section: dict[str, Any] = {}
    written = set()
    for key, field, conversion, _ in read_renames(table):
        value = _look_up(export.config | flags, field) if field and field not in written else None
        written.add(field)
        if value is not None:
            parent = functools.reduce(lambda at, name: at.setdefault(name, {}), key[:-1], section)
            parent[key[-1]] = conversion.write(value) if conversion else value
    return section


def _look_up(value: Any, path: FieldPath) -> Any:
    """Return the value at `path`, without the entries that are unset."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    if isinstance(value, dict):
        return {key: each for key, each in value.items() if each is not None} or None
    return value


def fold_key(key: str) -> str:
    """Return the same text for a key in camelCase and in snake_case."""
    return key.replace("_", "").lower()


def _find_spelling(node: DocumentNode | None, key: FieldPath) -> FieldPath:
    """Return the key as the mapping spells it."""
    if not key:
        return ()
    members = nodes.members(node)
    name = next((each for each in members if fold_key(each) == fold_key(key[0])), key[0])
    return (name, *_find_spelling(members.get(name), key[1:]))


def _convert(node: DocumentNode, conversion: Conversion | None, expression: str) -> DocumentNode:
    if expression and isinstance(node.value, str) and re.search(expression, node.value):
        return node
    value = conversion.read(node.plain()) if conversion else node.plain()
    # A value that stays as it is keeps the positions of its members.
    return node if value == node.plain() else DocumentNode.from_plain(value, node.origin)


def _check_keys(
    node: DocumentNode, path: FieldPath, renames: tuple[Rename, ...], owner: str, is_strict: bool
) -> Iterator[Finding]:
    below = [each for each in renames if each.key[: len(path)] == path and each.key != path]
    known = {each.key[len(path)] for each in below}
    if not known:
        return
    nodes.mapping(node, format_path(path) or "this")
    by_field = {name.field[-1]: format_path(name.key) for name in below if name.field}
    where = f"{owner}'s {format_path(path)}" if path else owner
    yield from nodes.check_keys(node, known, where, is_strict=is_strict, renamed=by_field)
    for key, member in nodes.members(node).items():
        yield from _check_keys(member, (*path, key), renames, owner, is_strict)


def _check_limits(value: object, limits: str) -> None:
    """Raise if the value is outside the limits. One that does not parse is left to the rules."""
    if not limits:
        return
    low, _, high = limits.partition("..")
    text = nodes.scalar_text(value)
    try:
        amount = _measure(text, like=high)
    except ValueError:
        return
    is_same_unit = text.endswith("%") == high.endswith("%")
    if not (is_same_unit and _measure(low, like=high) <= amount <= _measure(high, like=high)):
        raise ValueError(f"a value from {low} to {high}")


def _measure(text: str, like: str) -> Fraction | int:
    if like.endswith("s"):
        return parse_duration(text)
    return parse_quantity(text.removesuffix("%"))
