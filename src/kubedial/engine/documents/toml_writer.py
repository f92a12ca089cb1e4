"""Writes tables of scalars and lists as TOML."""

import json
import re
from collections.abc import Iterator
from typing import Any

from kubedial.engine.findings import FieldPath

_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")


def to_toml(data: dict[str, Any]) -> str:
    """Return the text in printable ASCII, with the keys in the order given."""
    return "\n".join(_format_tables(data, ()))


def _format_tables(table: dict[str, Any], path: FieldPath) -> Iterator[str]:
    pairs = [(key, value) for key, value in table.items() if not isinstance(value, dict)]
    if pairs or not table:
        header = f"[{'.'.join(map(_format_key, path))}]\n" if path else ""
        yield header + "".join(f"{_format_key(k)} = {_format_value(v)}\n" for k, v in pairs)
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _format_tables(value, (*path, key))


def _format_key(key: str) -> str:
    return key if _BARE_KEY.fullmatch(key) else _format_value(key)


def _format_value(value: object) -> str:
    # TOML spells these values as JSON does, but has no escapes in surrogate pairs.
    text = json.dumps(value, ensure_ascii=False)
    return re.sub("[^ -~]", lambda match: f"\\U{ord(match[0]):08x}", text)
