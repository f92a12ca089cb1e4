"""What a node makes of an assignment. The agent's run of this counts; others only preview."""

from collections.abc import Iterable, Iterator

import msgspec

from kubedial.engine.dropin import (
    Contribution,
    Values,
    drop_in_path,
    drop_in_text,
    merge,
    with_drop_in,
)
from kubedial.engine.effective import Effective, LoadError
from kubedial.engine.facts import HostFacts
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.findings import FieldPath, Finding, Origin
from kubedial.engine.layers import Layers
from kubedial.engine.loading import load
from kubedial.engine.release import Release
from kubedial.engine.validation import check

VALUE_MASKED = "value-masked"
_NO_EFFECT = frozenset(
    {
        VALUE_MASKED,
        "value-ignored",
        "zero-means-default",
        "field-ignored",
        "field-not-in-release",
        "field-unknown",
        "field-wrong-case",
    }
)


class Unapplied(msgspec.Struct, frozen=True):
    """A value of ours that the kubelet does not end up using."""

    field: FieldPath
    rule: str
    message: str


class Composition(msgspec.Struct, frozen=True, kw_only=True):
    values: Values
    """What goes into the drop-in."""
    profiles: dict[FieldPath, str]
    """The profile behind each of those values."""
    layers: Layers
    """The node's layers, with that drop-in among them."""
    effective: Effective | None
    """None if the kubelet would stop while loading."""
    findings: tuple[Finding, ...]
    """Everything that `validate` would say of these layers on this host."""
    unapplied: tuple[Unapplied, ...] = ()

    @property
    def errors(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.severity == "error")

    def is_ours(self, origin: Origin | None) -> bool:
        return origin is not None and origin.source == drop_in_path(self.layers)


def compose(
    contributions: Iterable[Contribution], layers: Layers, release: Release, facts: HostFacts
) -> Composition:
    """Put profiles, lowest priority first, among a node's own layers."""
    values, profiles = merge(contributions, facts)
    return msgspec.structs.replace(
        compose_values(values, layers, release, facts), profiles=profiles
    )


def compose_values(
    values: Values, layers: Layers, release: Release, facts: HostFacts | None = None
) -> Composition:
    """As `compose`, for values that are merged already."""
    layers = with_drop_in(layers, drop_in_text(values) if values else None)
    try:
        effective = load(layers, release)
    except LoadError as error:
        return Composition(
            values=values, profiles={}, layers=layers, effective=None, findings=error.findings
        )
    findings = (*effective.findings, *check(effective, facts))
    ours = drop_in_path(layers)
    return Composition(
        values=values,
        profiles={},
        layers=layers,
        effective=effective,
        findings=findings,
        unapplied=(*_unused(values, findings, ours), *_set_again(values, effective, ours)),
    )


def values_named(finding: Finding, values: Values) -> list[FieldPath]:
    """Those of our values that a finding is about: within its field, or holding it."""
    field = finding.field
    return [path for path in values if field and path[: len(field)] == field[: len(path)]]


def _unused(values: Values, findings: Iterable[Finding], ours: str) -> Iterable[Unapplied]:
    return {
        path: Unapplied(path, each.rule, f"{each.message.rstrip('.')}. {each.fix}")
        for each in findings
        if each.rule in _NO_EFFECT and each.origin and each.origin.source == ours
        for path in values_named(each, values)
    }.values()


def _set_again(values: Values, effective: Effective, ours: str) -> Iterator[Unapplied]:
    """What we unset, and a flag or a later drop-in sets."""
    for path in (path for path, value in values.items() if value is None):
        for field, settings in effective.history.items():
            last = settings[-1]
            said = [each.origin.source for each in settings]
            later = ours in said and said[-1] not in said[: said.index(ours) + 1]
            if (
                field[: len(path)] == path
                and last.value is not None
                and (last.origin.kind == "flag" or (later and last.origin.kind == "file"))
            ):
                message = (
                    f"{format_path(field)} is not unset: {last.origin} sets it. Remove it there."
                )
                yield Unapplied(path, VALUE_MASKED, message)
                break
