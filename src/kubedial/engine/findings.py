"""Where a value came from, and what can be wrong with it."""

from typing import Literal, TypeAlias

import msgspec

FieldPath: TypeAlias = tuple[str, ...]
"""Keys from the top of the configuration. A key may hold dots: `memory.available`."""


class Origin(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: Literal["default", "file", "flag"]
    source: str = ""
    """A file's path, a flag's name, or which kind of default."""
    line: int | None = None
    column: int | None = None


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    rule: str
    """A stable id, such as `eviction-signal-unknown`."""
    severity: Literal["error", "warning"]
    """An error stops the kubelet. A warning is something that it silently does otherwise."""
    message: str
    fix: str
    field: FieldPath = ()
    origin: Origin | None = None
