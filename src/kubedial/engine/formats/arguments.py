"""Reads the flags that platforms take by name, and writes a field's value as a flag's."""

import functools
import re
from collections.abc import Iterable, Iterator
from typing import Any

from kubedial.engine import tables
from kubedial.engine.documents import DocumentError, DocumentNode
from kubedial.engine.formats import nodes
from kubedial.engine.formats.expressions import JINJA, VARIABLE
from kubedial.engine.loading.env_files import Word
from kubedial.engine.schema import RELEASES, schema_for

ANY_EXPRESSION = rf"{JINJA}|{VARIABLE}|\$[(A-Za-z_]"
"""For settings inside the file of a program that we do not know, such as Ansible or a shell."""

_WHOLE_EXPRESSION = re.compile(r"\{\{.{0,500}?\}\}|\{%.{0,500}%\}|\$\(.{0,500}?\)|\$\{.{0,500}?\}")


def shorten_expressions(text: str) -> str:
    """Return the text with every expression as `{{}}`, so that its spaces split no word."""
    return _WHOLE_EXPRESSION.sub("{{}}", text)


def has_field_names(node: DocumentNode) -> bool:
    """Return True if a mapping has a key in camel case that only a KubeletConfiguration has."""
    fields = schema_for(RELEASES[-1]).root.fields
    return any(key in fields and not key.islower() for key in nodes.members(node))


def name_flag(name: str, value: DocumentNode, what: str) -> Word:
    """Return the flag for a name that the platform puts the dashes in front of."""
    if name.startswith("-"):
        problem = f"a name in {what} must have no dashes in front, because two are added"
        fix = f"Write {name.lstrip('-').partition('=')[0][:80]}."
        raise DocumentError(value.origin, problem, fix, "platform-refuses")
    if isinstance(value.value, dict | list):
        problem = f"{name[:80]} in {what} must be text, as on a command line"
        raise DocumentError(value.origin, problem, "Write it as a=1,b=2, or as a,b.", "wrong-type")
    return nodes.flag_word(f"--{name}={nodes.scalar_text(value.value)}", value)


def spell_without_dashes(words: Iterable[Word]) -> dict[str, str]:
    """Return the spellings of a platform whose users write a flag's name alone."""
    given = (word.text.partition("=")[0] for word in words if word.text.startswith("--"))
    return _spell_known_flags() | {name: name[2:] for name in given}


def spell_fields_as_flags(dashes: str) -> dict[str, str]:
    """Return the spellings of a platform whose users can set a field only through its flag."""
    flags = schema_for(RELEASES[-1]).flags.values()
    names = {".".join(flag.field): dashes + flag.name for flag in flags if flag.field}
    # A name such as `address` may be a word of the message.
    return {
        field: flag for field, flag in names.items() if not field.isalpha() or not field.islower()
    }


@functools.cache
def _spell_known_flags() -> dict[str, str]:
    return {f"--{row[0]}": row[0] for row in tables.rows("flags", 5)}


def format_values(kind: str, value: Any) -> Iterator[str]:
    """Yield the value for each time that a flag of this kind must be given to set a field."""
    if kind == "option":
        yield from (f"{key}={each}" for key, each in value.items())
    elif kind == "reserved-memory":
        yield ";".join(f"{n.get('numaNode', 0)}:{_join(n.get('limits', {}))}" for n in value)
    elif kind == "taints":
        yield ",".join(f"{t.get('key')}={t.get('value', '')}:{t.get('effect')}" for t in value)
    elif kind == "vmodule":
        yield _join({each.get("filePattern"): each.get("verbosity") for each in value})
    elif kind == "headers":
        yield ",".join(f"{name}:{each}" for name, values in value.items() for each in values)
    elif isinstance(value, dict):
        yield _join(value, "<" if kind == "thresholds" else "=")
    elif isinstance(value, list):
        yield ",".join(map(nodes.scalar_text, value))
    else:
        yield nodes.scalar_text(value)


def _join(entries: dict[str, Any], separator: str = "=") -> str:
    return ",".join(f"{key}{separator}{nodes.scalar_text(v)}" for key, v in entries.items())
