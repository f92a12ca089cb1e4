"""Leaves out the values that a platform works out from template expressions, and says so."""

import re
from collections.abc import Iterator

from kubedial.engine.documents import DocumentNode
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.findings import FieldPath, Origin
from kubedial.engine.formats.model import Settings
from kubedial.engine.formats.nodes import items, members
from kubedial.engine.loading.env_files import Word
from kubedial.engine.loading.flags import split_flags
from kubedial.engine.schema import find_flag
from kubedial.engine.words import format_list

JINJA = r"\{\{|\{%"
VARIABLE = r"\$\{\w"


def leave_out_expressions(settings: Settings) -> Settings:
    """Return the settings without the values and flags that hold an expression."""
    if not settings.platform.expression:
        return settings
    pattern = re.compile(settings.platform.expression)
    paths = dict(_find_expressions(settings.config, (), pattern)) if settings.config else {}
    names = [(_spell(path, settings), origin.line) for path, origin in paths.items()]
    unknown, flags = list(paths), list[Word]()
    for argument in split_flags([word.text for word in settings.flags]):
        words = settings.flags[argument.first : argument.last + 1]
        if not any(pattern.search(word.text) for word in words):
            flags += words
        elif flag := find_flag(argument.name):
            names.append((_spell((f"--{flag.name}",), settings), words[0].line))
            unknown += [flag.field] if flag.field else []
        elif not argument.name or pattern.search(argument.name):
            names.append(("a flag", words[0].line))
            unknown.append(())  # It could set any field.
        else:
            flags += words  # Whatever its value, the kubelet has no such flag.
    if not names:
        return settings
    listed = format_list((f"{name} (line {line})" for name, line in dict.fromkeys(names)), 20)
    note = f"{settings.at.source}: template expressions are not checked, and are left out: {listed}"
    return settings._replace(
        config=settings.config and _without(settings.config, (), set(paths)),
        flags=flags,
        unknown=(*settings.unknown, *unknown),
        notes=(*settings.notes, note),
    )


def _spell(path: FieldPath, settings: Settings) -> str:
    name = format_path(path) or "the whole configuration"
    return settings.spellings.get(name, name)


def _find_expressions(
    node: DocumentNode, path: FieldPath, pattern: re.Pattern[str]
) -> Iterator[tuple[FieldPath, Origin]]:
    if not isinstance(node.value, dict) or any(map(pattern.search, node.value)):
        if _holds(node, pattern):
            yield path, node.origin
        return
    for key, member in node.value.items():
        yield from _find_expressions(member, (*path, key), pattern)


def _holds(node: DocumentNode, pattern: re.Pattern[str]) -> bool:
    texts = [node.value] if isinstance(node.value, str) else members(node)
    children = [*items(node), *members(node).values()]
    return any(map(pattern.search, texts)) or any(_holds(each, pattern) for each in children)


def _without(node: DocumentNode, path: FieldPath, paths: set[FieldPath]) -> DocumentNode | None:
    if path in paths:
        return None
    if not members(node):
        return node
    kept = {key: _without(each, (*path, key), paths) for key, each in node.value.items()}
    kept = {key: each for key, each in kept.items() if each}
    return DocumentNode(kept, node.origin, shadowed=node.shadowed) if kept else None
