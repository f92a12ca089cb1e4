"""Where a value came from (Origin), and what is wrong with it (Finding)."""

from typing import Literal, Self, TypeAlias

import msgspec

FieldPath: TypeAlias = tuple[str, ...]
"""Keys from the top of the configuration. A key may hold dots: `memory.available`."""


class Origin(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: Literal["default", "file", "flag"]
    source: str = ""
    """A file's path, a flag's name with its dashes, or which kind of default."""
    line: int | None = None
    column: int | None = None
    file: str = ""
    """For a flag, the unit or environment file that holds it. `line` is then a line of that."""
    profile: str = ""
    """For a value in kubedial's own drop-in, the KubeletProfile that set it."""

    def __str__(self) -> str:
        """Return the form that messages use: `config.yaml:12`, `--max-pods` or `default`."""
        line = f":{self.line}" if self.line else ""
        if self.profile:
            return f"profile {self.profile}"
        if self.kind == "default":
            return f"default ({self.source})" if self.source else "default"
        return f"{self.source} ({self.file}{line})" if self.file else self.source + line


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    rule: str
    """A stable id, such as `eviction-signal-unknown`."""
    severity: Literal["error", "warning"]
    """An error stops the kubelet. With a warning it starts, but may not do what was meant."""
    message: str
    fix: str
    field: FieldPath = ()
    origin: Origin | None = None

    @classmethod
    def error(cls, rule: str, message: str, fix: str, at: Origin, field: FieldPath = ()) -> Self:
        return cls(rule=rule, severity="error", message=message, fix=fix, field=field, origin=at)

    @classmethod
    def warning(cls, rule: str, message: str, fix: str, at: Origin, field: FieldPath = ()) -> Self:
        return cls(rule=rule, severity="warning", message=message, fix=fix, field=field, origin=at)
