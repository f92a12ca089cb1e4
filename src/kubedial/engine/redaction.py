"""Keeps secrets out of everything that is printed or published.

The secrets are the values of `staticPodURLHeader`, the credentials and query of `staticPodURL`,
and the flags that carry the same.
"""

import re
from typing import Any

from kubedial.engine.findings import FieldPath

REDACTED = "REDACTED"

# These patterns are loose on purpose: a misspelt or misplaced field holds a secret too.
_HEADERS = re.compile(r"(?i)(?:[s\u017f]tatic\W?pod|manifest)[\w-]{0,8}head|url[-_]?header")
_URL = re.compile(r"(?i)(?:[s\u017f]tatic\W?pod|manifest)[-_]?ur[li]")
_PASSWORD = re.compile(r"(?i)password")
SECRET_NAME = re.compile(f"{_HEADERS.pattern}|{_URL.pattern.removeprefix('(?i)')}")
"""Matches the name of any field or flag that holds secret headers or a secret URL."""

# An unescaped password may hold a `/`, `?` or `#`.
_USER = re.compile(r"^([A-Za-z][\w+.-]*://|)(?:[^/:]*+:(?!//).*|[^/?#]*)@")
_AFTER_HEADER_NAME = re.compile(r"(?<=[:\s]).+", re.DOTALL)
_QUERY_VALUE = re.compile(r"(?<=[?&])([^=&]*=|)[^&]+")


def is_secret_flag(name: str) -> bool:
    return bool(SECRET_NAME.search(name) or _PASSWORD.search(name))


def redact(values: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of a whole or partial configuration, with its secrets replaced."""
    return {key: redact_value((key,), value) for key, value in values.items()}


def redact_path(path: FieldPath) -> FieldPath:
    """Return a path that is safe to show. YAML reads a header `{Name:value}` as one key."""
    if len(path) < 2 or not _HEADERS.search(path[-2]):
        return path
    return (*path[:-1], _AFTER_HEADER_NAME.sub(REDACTED, path[-1]))


def redact_value(path: FieldPath, value: Any) -> Any:
    """Return the value of the field at `path`, with its secrets replaced."""
    if isinstance(value, dict):
        return {
            redact_path((*path, key))[-1]: redact_value((*path, key), item)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [redact_value(path, item) for item in value]
    if value is None or isinstance(value, bool):
        return value
    if any(map(_HEADERS.search, path)):
        return REDACTED if isinstance(value, str) else 0
    return _redact_url(value) if isinstance(value, str) and any(map(_URL.search, path)) else value


def _redact_url(url: str) -> str:
    address, mark, query = _USER.sub(rf"\1{REDACTED}@", url).partition("?")
    return address + _QUERY_VALUE.sub(rf"\1{REDACTED}", mark + query)


def redact_flag(name: str, value: str) -> str:
    """Return a flag's value with its secrets replaced. A malformed value stays malformed."""
    if _HEADERS.search(name):
        items = (item.partition(":") for item in value.split(","))
        return ",".join(
            f"{key}:{REDACTED}" if colon else key and REDACTED for key, colon, _ in items
        )
    if _PASSWORD.search(name):
        return value and REDACTED
    return _redact_url(value) if _URL.search(name) else value
