"""What a node makes of an assignment. The agent's run of this counts; others only preview."""

from collections.abc import Iterable, Sequence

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
from kubedial.engine.fieldpaths import format_path, overlap
from kubedial.engine.findings import FieldPath, Finding, Origin
from kubedial.engine.layers import Layers
from kubedial.engine.loading import load
from kubedial.engine.release import Release
from kubedial.engine.validation import check
from kubedial.engine.wholefile import standing_in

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
    contributions: Sequence[Contribution], layers: Layers, release: Release, facts: HostFacts
) -> Composition:
    """Put profiles, lowest priority first, among a node's own layers."""
    values, profiles = values_for(contributions, layers, release, facts)
    return msgspec.structs.replace(
        compose_values(values, layers, release, facts), profiles=profiles
    )


def values_for(
    contributions: Sequence[Contribution], layers: Layers, release: Release, facts: HostFacts
) -> tuple[Values, dict[FieldPath, str]]:
    """What goes into the drop-in, and the profile behind each value. Raises InexpressibleError."""
    values, profiles = merge(contributions, facts)
    if replacing := [each.profile for each in contributions if each.replace]:
        values = standing_in(values, layers, release)
        profiles = {path: profiles.get(path, replacing[-1]) for path in values}
    return values, profiles


def taken_for_granted(contributions: Iterable[Contribution]) -> tuple[str, ...]:
    """The rules that need no acknowledging. Flags have always won over a whole file."""
    return (VALUE_MASKED,) if any(each.replace for each in contributions) else ()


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
    return Composition(
        values=values,
        profiles={},
        layers=layers,
        effective=effective,
        findings=findings,
        unapplied=_unapplied(values, effective, findings, drop_in_path(layers)),
    )


def values_named(finding: Finding, values: Values) -> list[FieldPath]:
    """Those of our values that a finding is about: within its field, or holding it."""
    field = finding.field
    return [path for path in values if field and overlap(path, field)]


def _unapplied(
    values: Values, effective: Effective, findings: Iterable[Finding], ours: str
) -> tuple[Unapplied, ...]:
    # The rules word it best, but keep quiet about what is mere noise in a file that kubeadm wrote.
    warned = {
        path: Unapplied(path, each.rule, f"{each.message.rstrip('.')}. {each.fix}")
        for each in findings
        if each.rule in _NO_EFFECT and each.origin and each.origin.source == ours
        for path in values_named(each, values)
    }
    found = (warned.get(path) or _overridden(path, effective, ours) for path in values)
    return tuple(filter(None, found))


def _overridden(path: FieldPath, effective: Effective, ours: str) -> Unapplied | None:
    """Whether what we set or unset at `path`, or within it, is given another value after us."""
    for field, settings in effective.history.items():
        sources = [each.origin.source for each in settings]
        if field[: len(path)] != path or ours not in sources:
            continue
        said, last = settings[sources.index(ours)], settings[-1]
        if last.value == said.value or sources[-1] == ours:
            continue
        name = format_path(field)
        if last.origin.kind != "default":
            return Unapplied(
                path, VALUE_MASKED, f"{name} has no effect: {last.origin} overrides it."
            )
        if said.value is not None:
            message = (
                f"{name} has no effect: the kubelet puts its default in the place of this value."
            )
            return Unapplied(path, "value-ignored", message)
    return None
