"""Defines the view of a configuration that rules read, and what they report."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple, Self, TypeAlias

from kubedial.engine import tables
from kubedial.engine.effective import Effective, Setting
from kubedial.engine.facts import HostFacts
from kubedial.engine.fieldpaths import parse_path
from kubedial.engine.findings import FieldPath, Origin
from kubedial.engine.loading.defaults import DEFAULT
from kubedial.engine.loading.flags import FLAGS_INCOMPLETE
from kubedial.engine.loading.merging import DROP_IN_SUFFIX
from kubedial.engine.release import Release
from kubedial.engine.rules.wording import quote
from kubedial.engine.scalars import parse_duration
from kubedial.engine.schema import ZEROS, Field, schema_for


class Violation(NamedTuple):
    """What a rule reports. It becomes a Finding once it is traced to a file or flag."""

    rule: str
    fields: tuple[str, ...]
    """Every field that the rule depends on. The one in the highest layer is reported."""
    message: str
    fix: str
    certain: bool = True
    """If false, an error is reported as a warning."""
    origin: Origin | None = None
    """Where to report it, if not at the value that won."""
    blamed: str = ""
    """The one of `fields` to report, even if another is in a higher layer."""

    @classmethod
    def about(cls, rule: str, name: str, what: str, fix: str, *also: str) -> Self:
        """Start the message with the field's name. `also` are the rule's other fields."""
        return cls(rule, (name, *also), f"{name} {what}", fix)

    @classmethod
    def invalid(cls, rule: str, name: str, value: object, why: str, fix: str) -> Self:
        return cls.about(rule, name, f"is {quote(value)}, which {why}", fix)

    @classmethod
    def conflict(cls, name: str, other: str, fix: str) -> Self:
        what = f"cannot be used together with {other}"
        return cls.about("setting-conflict", name, what, fix, other)


Violations: TypeAlias = Iterator[Violation]

_ZEROS: dict[str, Any] = {**ZEROS, "list": (), "map": {}, "struct": {}}


class ConfigView:
    """A loaded configuration and its host. Fields are looked up by dotted name."""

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
        """Return the value that the kubelet holds, which is zero where /configz shows nothing.

        It is None for an unset pointer, and for a field that this release does not have.
        """
        path, field = _look_up(name, self.release)
        if field is None:
            return None
        value = self.effective.get(*path)
        return _ZEROS[field.kind] if value is None and not field.pointer else value

    def duration(self, name: str) -> int:
        """Return a duration in nanoseconds, or zero if it is unset."""
        value = self[name]
        return _parse_duration(value) if isinstance(value, str) else value or 0

    def is_release_in(self, releases: str) -> bool:
        """Return True if the release is in a range such as `1.31-`."""
        return tables.covers(releases, self.release)

    def is_gate_on(self, name: str) -> bool:
        """Return True if the gate is on. A gate that this release lacks counts as on."""
        return self.effective.gates.get(name, True)

    def gate_fields(self, name: str) -> tuple[str, ...]:
        """Return the gate's field name in a tuple, or nothing if it cannot be changed."""
        gate = self.schema.gates.get(name)
        return (f"featureGates.{name}",) if gate and not gate.locked else ()

    def setting(self, name: str) -> Setting | None:
        """Return the last file or flag that sets this field. For a map, use its first entry."""
        path, field = _look_up(name, self.release)
        history = self.effective.history
        if field and field.kind in ("map", "struct"):
            settings = [each[-1] for key, each in history.items() if key[: len(path)] == path]
            settings.sort(key=lambda s: (self._rank_layer(s.origin), -(s.origin.line or 0)))
        else:
            settings = list(history.get(path, ()))
        return next((s for s in reversed(settings) if s.origin.kind != "default"), None)

    def blame(self, names: tuple[str, ...]) -> tuple[str, Origin | None]:
        """Return the first of these fields that the highest layer sets, and its origin."""
        set_at = [(name, setting.origin) for name in names if (setting := self.setting(name))]
        if set_at:
            return max(set_at, key=lambda each: self._rank_layer(each[1]))
        return (names[0], DEFAULT) if names else ("", None)

    @property
    def may_have_any_flag(self) -> bool:
        """Whether a part of the command line is unknown, which could hold any flag."""
        return () in self._unknown_flags

    def may_have_flag(self, name: str) -> bool:
        """Return True if a flag that has no field is given, or may be in an unknown part."""
        is_unknown = self.may_have_any_flag or (f"--{name}",) in self._unknown_flags
        return is_unknown or bool(self.flags.get(name))

    @property
    def _unknown_flags(self) -> list[FieldPath]:
        return [each.field for each in self.effective.findings if each.rule == FLAGS_INCOMPLETE]

    def is_missing(self, path: str) -> bool:
        """Return True if the host is known not to have this file."""
        return (self.host.paths or {}).get(path) is False

    def is_drop_in(self, origin: Origin) -> bool:
        return origin.source.endswith(DROP_IN_SUFFIX) and origin.source != self.config_path

    def _rank_layer(self, origin: Origin) -> tuple[bool, list[str]]:
        return origin.kind == "flag", origin.source.split("/") if self.is_drop_in(origin) else []

    def show(self, name: str) -> str:
        """Return a field's name and value, for a message."""
        return f"{name} ({quote(self[name])}{'' if self.setting(name) else ', the default'})"

    def report(self, rule: str, name: str, what: str, fix: str, *also: str) -> Violation:
        """Like `Violation.about`, but show the field's value after its name."""
        return Violation(rule, (name, *also), f"{self.show(name)} {what}", fix)

    def check_needed(self, name: str, needed: str, fix: str) -> Violations:
        """Report that the field `name` needs the field `needed`, if that is false or empty."""
        if not self[needed]:
            state = "false" if self[needed] is False else "not set"
            what = f"needs {needed}, which is {state}"
            yield self.report("setting-requires", name, what, fix, needed)

    def check_gate(self, name: str, gate: str, what: str = "") -> Violations:
        if not self.is_gate_on(gate):
            yield Violation(
                "gate-required",
                (name, *self.gate_fields(gate)),
                f"{what or name} needs the feature gate {gate}, which is off",
                f"Set featureGates.{gate} to true, or remove {name}.",
            )


@functools.lru_cache(maxsize=4096)
def _look_up(name: str, release: Release) -> tuple[FieldPath, Field | None]:
    path = parse_path(name)
    return path, schema_for(release).field(path)


_parse_duration = functools.lru_cache(maxsize=256)(parse_duration)
