"""What a rule looks at, and what it reports."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

from kubedial.engine import tables
from kubedial.engine.defaults import DEFAULT
from kubedial.engine.draft import ZEROS
from kubedial.engine.effective import Effective, Setting
from kubedial.engine.facts import HostFacts
from kubedial.engine.fieldpaths import parse_path
from kubedial.engine.findings import FieldPath, Origin
from kubedial.engine.merging import DROP_IN_SUFFIX
from kubedial.engine.release import Release
from kubedial.engine.rules.wording import quote
from kubedial.engine.scalars import parse_duration
from kubedial.engine.schema import Field, schema_for


class Problem(NamedTuple):
    """A finding, before it is traced to a file or flag."""

    rule: str
    fields: tuple[str, ...]
    """Every field that the verdict rests on. Whichever was set last takes the blame."""
    message: str
    fix: str
    certain: bool = True
    origin: Origin | None = None
    """For a problem that lies somewhere other than in the winning value."""
    blamed: str = ""
    """The one of `fields` that it is about, whichever was set last."""


Problems: TypeAlias = Iterator[Problem]

_ZEROS: dict[str, Any] = {**ZEROS, "list": (), "map": {}, "struct": {}}


class Subject:
    """A loaded configuration and its host, with fields by dotted name."""

    def __init__(
        self, effective: Effective, facts: HostFacts | None = None, config_path: str = ""
    ) -> None:
        self.config_path = config_path
        self.effective = effective
        self.host = facts or HostFacts()
        self.schema = schema_for(effective.release)
        self.release = self.schema.release
        self.flags = effective.flags

    def __getitem__(self, name: str) -> Any:
        """The value that the kubelet holds: zero where /configz shows nothing.

        None for an unset pointer, and for a field that this release does not have.
        """
        path, field = _look_up(name, self.release)
        if field is None:
            return None
        value = self.effective.get(*path)
        return _ZEROS[field.kind] if value is None and not field.pointer else value

    def duration(self, name: str) -> int:
        """In nanoseconds; zero if unset."""
        value = self[name]
        return _nanoseconds(value) if isinstance(value, str) else value or 0

    def within(self, releases: str) -> bool:
        """Whether the release is in a range such as `1.31-`."""
        return tables.covers(releases, self.release)

    def gate(self, name: str) -> bool:
        """Whether a gate is on. Only for those that, once removed, are on for good."""
        return self.effective.gates.get(name, True)

    def gate_fields(self, name: str) -> tuple[str, ...]:
        """The gate as a field that a verdict rests on, unless nobody can change it."""
        gate = self.schema.gates.get(name)
        return (f"featureGates.{name}",) if gate and not gate.locked else ()

    def setting(self, name: str) -> Setting | None:
        """The last word of a file or flag on this field. For a map, on its first entry there."""
        path, field = _look_up(name, self.release)
        history = self.effective.history
        if field and field.kind in ("map", "struct"):
            parts = [said[-1] for key, said in history.items() if key[: len(path)] == path]
            settings = sorted(parts, key=lambda s: (self._height(s.origin), -(s.origin.line or 0)))
        else:
            settings = list(history.get(path, ()))
        return next((s for s in reversed(settings) if s.origin.kind != "default"), None)

    def blame(self, names: tuple[str, ...]) -> tuple[str, Origin | None]:
        """Of these fields, the first that the highest layer sets, and where it does."""
        set_at = [(name, setting.origin) for name in names if (setting := self.setting(name))]
        if set_at:
            return max(set_at, key=lambda each: self._height(each[1]))
        return (names[0], DEFAULT) if names else ("", None)

    def is_missing(self, path: str) -> bool:
        """Whether the host is known not to have this file."""
        return (self.host.paths or {}).get(path) is False

    def is_drop_in(self, origin: Origin) -> bool:
        return origin.source.endswith(DROP_IN_SUFFIX) and origin.source != self.config_path

    def _height(self, origin: Origin) -> tuple[bool, list[str]]:
        return origin.kind == "flag", origin.source.split("/") if self.is_drop_in(origin) else []

    def show(self, name: str) -> str:
        """A field with its value, for a message."""
        return f"{name} ({quote(self[name])}{'' if self.setting(name) else ', the default'})"

    def needs_gate(self, name: str, gate: str, what: str = "") -> Problems:
        if not self.gate(gate):
            yield Problem(
                "gate-required",
                (name, *self.gate_fields(gate)),
                f"{what or name} needs the feature gate {gate}, which is off",
                f"Set featureGates.{gate} to true, or remove {name}.",
            )


@functools.lru_cache(maxsize=4096)
def _look_up(name: str, release: Release) -> tuple[FieldPath, Field | None]:
    path = parse_path(name)
    return path, schema_for(release).field(path)


_nanoseconds = functools.lru_cache(maxsize=256)(parse_duration)
