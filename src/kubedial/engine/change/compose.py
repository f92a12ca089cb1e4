"""Combines an assignment with a node's own layers, and loads the result as the kubelet would."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import msgspec
from msgspec.structs import replace

from kubedial.engine.change import dropin
from kubedial.engine.change.dropin import Contribution, Values
from kubedial.engine.change.flag_checks import find_affected_field
from kubedial.engine.change.replace_mode import replace_mode_values
from kubedial.engine.effective import Effective
from kubedial.engine.facts import HostFacts
from kubedial.engine.fieldpaths import format_path, overlap
from kubedial.engine.findings import FieldPath, Finding, Origin
from kubedial.engine.layers import Layers
from kubedial.engine.loader import load_best_effort
from kubedial.engine.loading.flag_edits import is_flag
from kubedial.engine.release import Release
from kubedial.engine.rules.warnings import advise_on_masking_flag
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

AcknowledgedBy: TypeAlias = Mapping[str, tuple[str, ...]]
"""The rules that each of a node's profiles acknowledges, by the profile's name."""


class Unapplied(msgspec.Struct, frozen=True):
    """A value in kubedial's drop-in that the kubelet does not use."""

    field: FieldPath
    rule: str
    message: str


class Composition(msgspec.Struct, frozen=True, kw_only=True):
    values: Values
    """What goes into the drop-in."""
    profiles: dict[FieldPath, str]
    """The profile that sets each of those values."""
    layers: Layers
    """The node's layers, with that drop-in among them."""
    effective: Effective | None
    """None if the kubelet would stop while loading."""
    findings: tuple[Finding, ...]
    """Everything that `validate` would report for these layers on this host."""
    unapplied: tuple[Unapplied, ...] = ()
    if_it_loads: "Composition | None" = None
    """Set when `effective` is None: the result if the kubelet loads it despite the prediction."""

    @property
    def errors(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.severity == "error")

    def is_ours(self, origin: Origin | None) -> bool:
        if origin and origin.kind == "flag":
            return self.values.get((origin.source,)) is not None
        return origin is not None and origin.source == dropin.drop_in_path(self.layers)

    def uncovers(self, field: FieldPath) -> bool:
        """Return True if we remove the flag of this field, and so answer for what lies beneath."""
        return any(overlap(find_affected_field(p), field) for p in self.values if is_flag(p))

    def assume_acknowledged(self, rules: AcknowledgedBy) -> "Composition":
        """Return the loaded form if all errors are acknowledged, so that other checks can run."""
        known = {rule for each in rules.values() for rule in each}
        if self.if_it_loads and all(error.rule in known for error in self.errors):
            return replace(self.if_it_loads, profiles=self.profiles)
        return self


def compose(
    contributions: Sequence[Contribution], layers: Layers, release: Release, facts: HostFacts
) -> Composition:
    """Merge profiles, lowest priority first, and load them among a node's own layers."""
    values, profiles = merge_for_node(contributions, layers, release, facts)
    return replace(compose_values(values, layers, release, facts), profiles=profiles)


def merge_for_node(
    contributions: Sequence[Contribution], layers: Layers, release: Release, facts: HostFacts
) -> tuple[Values, dict[FieldPath, str]]:
    """Return the drop-in's values and the profile that sets each. May raise InexpressibleError."""
    values, profiles = dropin.merge(contributions, facts)
    if replacing := [each.profile for each in contributions if each.replace]:
        values = replace_mode_values(values, layers, release)
        profiles = {path: profiles.get(path, replacing[-1]) for path in values}
    return values, profiles


def add_implied_acknowledgements(
    rules: AcknowledgedBy, contributions: Iterable[Contribution]
) -> AcknowledgedBy:
    """Return `rules`, with the rules that are acknowledged automatically added.

    A Replace profile acts as the --config file, which flags normally override. So `value-masked`
    does not hold it.
    """
    replacing = (each.profile for each in contributions if each.replace)
    return {**rules, **{name: (*rules.get(name, ()), VALUE_MASKED) for name in replacing}}


def compose_values(
    values: Values, layers: Layers, release: Release, facts: HostFacts | None = None
) -> Composition:
    """Load values that are already merged among a node's own layers."""
    layers = dropin.with_drop_in(layers, dropin.drop_in_text(values) if values else None)
    effective = load_best_effort(layers, release)
    on_loading = tuple(_name_our_flag(each, values) for each in effective.findings)
    findings = (*on_loading, *(_name_our_flag(each, values) for each in check(effective, facts)))
    loaded = Composition(
        values=values,
        profiles={},
        layers=layers,
        effective=effective,
        findings=findings,
        unapplied=_find_unapplied(values, effective, findings, dropin.drop_in_path(layers)),
    )
    if all(finding.severity != "error" for finding in effective.findings):
        return loaded
    return replace(loaded, effective=None, findings=on_loading, unapplied=(), if_it_loads=loaded)


def _name_our_flag(finding: Finding, values: Values) -> Finding:
    """Return a finding about a flag that we set with that flag as its field."""
    path = (finding.origin.source,) if finding.origin else ()
    return (
        replace(finding, field=path) if is_flag(path) and values.get(path) is not None else finding
    )


def find_named_values(field: FieldPath, values: Values) -> list[FieldPath]:
    """Return the paths of the values that lie within `field`, or contain it."""
    return [path for path in values if field and overlap(path, field)]


def _find_unapplied(
    values: Values, effective: Effective, findings: Iterable[Finding], ours: str
) -> tuple[Unapplied, ...]:
    # A rule's message is best. But the rules skip cases that are only noise in kubeadm's files.
    warned = {
        path: Unapplied(path, each.rule, f"{each.message.rstrip('.')}. {each.fix}")
        for each in findings
        if each.rule in _NO_EFFECT and each.origin and each.origin.source == ours
        for path in find_named_values(each.field, values)
    }
    found = (warned.get(path) or _find_override(path, effective, ours) for path in values)
    return tuple(filter(None, found))


def _find_override(path: FieldPath, effective: Effective, ours: str) -> Unapplied | None:
    """Return why the value at or within `path` has no effect, if a later layer overrides it."""
    for field, settings in effective.history.items():
        sources = [each.origin.source for each in settings]
        if field[: len(path)] != path or ours not in sources:
            continue
        written, last = settings[sources.index(ours)], settings[-1]
        if last.value == written.value or sources[-1] == ours:
            continue
        name = format_path(field)
        if last.origin.kind != "default":
            message = f"{name} has no effect: {last.origin} overrides it."
            if last.origin.kind == "flag":
                message += f" {advise_on_masking_flag(last.origin.source, effective)}"
            return Unapplied(path, VALUE_MASKED, message)
        if written.value is not None:
            message = f"{name} has no effect: the kubelet replaces this value with its default."
            return Unapplied(path, "value-ignored", message)
    return None
