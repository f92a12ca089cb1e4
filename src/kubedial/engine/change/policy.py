"""Enforces a node's local policy on what profiles may change. Nothing in the API overrides it.

The check compares what the kubelet would load, so it does not matter how a value is spelt or unset.
A value may take effect only once a flag is removed or after an upgrade, so those cases count too.
"""

import contextlib
import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace

from kubedial.engine.change import sensitive_fields
from kubedial.engine.change.compose import Unapplied
from kubedial.engine.change.difference import flatten_settings, normalize_value
from kubedial.engine.change.dropin import Values, drop_in_path, drop_in_text, with_drop_in
from kubedial.engine.change.flag_checks import find_affected_field
from kubedial.engine.change.review import Objection
from kubedial.engine.change.sensitive_fields import ALLOWED_CHANGES, SensitiveField
from kubedial.engine.change.upgrade_filter import LEFT_OUT
from kubedial.engine.documents import DocumentError, read_first
from kubedial.engine.effective import Effective
from kubedial.engine.fieldpaths import format_path, parse_path
from kubedial.engine.findings import FieldPath, Finding
from kubedial.engine.layers import File, Layers
from kubedial.engine.loader import load_best_effort
from kubedial.engine.loading.config_file import DEFAULT_CONFIG
from kubedial.engine.loading.defaults import SELF_SIGNED
from kubedial.engine.loading.flag_edits import is_flag
from kubedial.engine.loading.gates import GATE_GROUPS
from kubedial.engine.loading.merging import walk_order
from kubedial.engine.redaction import redact_path
from kubedial.engine.release import Release
from kubedial.engine.schema import RELEASES, field_releases, find_flag, gate_releases
from kubedial.engine.words import format_list

POLICY_FILE = "/etc/kubedial/policy.yaml"
POLICY_FORBIDS = "PolicyForbids"

_EVERYTHING = "*"
_GATES = "featureGates"
_MODE = ("authorization", "mode")
_TOKENS = ("authentication", "webhook", "enabled")
_DENIED = "the policy denies it"
_UNKNOWN = "kubedial knows no field or flag of this spelling, so it cannot tell what it does"

Names = Annotated[
    tuple[Annotated[str, msgspec.Meta(min_length=1, max_length=512)], ...],
    msgspec.Meta(max_length=256),
]


class Policy(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    allow: Names = ()
    """The fields that profiles may change freely, even sensitive ones. `*` is every field."""
    deny: Names = ()
    """The fields that they may not change at all. The longest name wins, and deny wins a tie."""
    problem: str = ""
    """Why the file cannot be used. Every field is then denied."""


class _PolicyFile(msgspec.Struct, forbid_unknown_fields=True):
    allow: Names | None = None
    deny: Names | None = None


def parse_policy(file: File) -> Policy:
    if file.unreadable:
        return Policy(problem=file.unreadable)
    try:
        document, more = read_first(file)
        if more or (document and document.duplicates):
            return Policy(problem="it has a key twice, or a second document")
        content = document.root.plain() if document else None
        written = msgspec.convert({} if content is None else content, _PolicyFile)
    except DocumentError as error:
        line = error.finding.origin and error.finding.origin.line
        return Policy(problem=f"line {line or 1}: {error.finding.message}")
    except msgspec.ValidationError as error:
        return Policy(problem=f"it may hold only the lists allow and deny: {str(error)[:200]}")
    deny = written.deny or ()
    # A typo under `deny` would leave a field unprotected. One under `allow` fails safe.
    if unknown := [n for n in deny if n != _EVERYTHING and not _is_known(parse_path(n))]:
        return Policy(problem=f"deny names {unknown[0]}, which is not a field or a --flag")
    return Policy(allow=written.allow or (), deny=deny)


def policy_objection(
    policy: Policy,
    wanted: Values,
    layers: Layers,
    release: Release,
    precedents: Sequence[Values] = (),
) -> Objection | None:
    """Return why `wanted` may not go into our drop-in, or None if the policy allows it.

    `precedents` are drop-ins that the node has accepted before. Their values may stay, so that a
    policy that was tightened since blocks neither an undo nor another profile.
    """
    breaches = dict(_find_breaches(policy, wanted, layers, release, precedents))
    if not breaches:
        return None
    if policy.problem:
        message = (
            f"the node takes no change while it cannot use {POLICY_FILE}: "
            f"{policy.problem.rstrip('.')}. Correct the file, or remove it."
        )
        return Objection(outcome="hold", reason="PolicyInvalid", message=message)
    first, *others = breaches
    changes = format_list([f"{first} ({breaches[first]})", *others])
    fix = _explain_how_to_allow(policy, breaches, "on the node, then retry")
    message = f"the node's policy forbids this change to {changes}. {fix}"
    return Objection(
        outcome="refuse", reason=POLICY_FORBIDS, message=message, field=parse_path(first)
    )


def policy_warnings(policy: Policy, values: Values, release: Release) -> Iterator[Finding]:
    """Yield what the policy would forbid on a node that has the kubelet's defaults."""
    breaches = dict(_find_breaches(policy, values, Layers(config=DEFAULT_CONFIG), release, ()))
    whose = "the default node policy" if policy == Policy() else "the node policy"
    for name, danger in breaches.items():
        yield Finding(
            rule="policy-forbids",
            severity="warning",
            message=f"{whose} refuses this change to {name} ({danger})",
            fix=_explain_how_to_allow(policy, breaches, "on each node"),
            field=parse_path(name),
        )


def _explain_how_to_allow(policy: Policy, breaches: Collection[str], where: str) -> str:
    names = ", ".join(map(_quote_for_yaml, dict.fromkeys([*policy.allow, *breaches])))
    denied = [name for name in breaches if name in policy.deny]
    first = f"take {format_list(denied)} off the deny list and " if denied else ""
    return f"To permit it, {first}put this line in {POLICY_FILE} {where}: allow: [{names}]"


def find_unsafe_remainder(
    policy: Policy, whole: Values, kept: Values, layers: Layers, release: Release
) -> Iterator[Unapplied]:
    """Yield more values to leave out, if `whole` was allowed only with values that `kept` lacks."""
    if kept != whole and policy_objection(policy, kept, layers, release, [whole]):
        for path in filter(_may_be_sensitive, kept):
            name = format_path(redact_path(path))
            message = f"{name} is left out too: the node's policy forbids what would remain"
            yield Unapplied(path, LEFT_OUT, message)


def find_weakenings(before: Effective, after: Effective) -> dict[FieldPath, str]:
    """Return the changed fields that make the kubelet less secure, each with its danger."""
    old, new = _read_settings(before), _read_settings(after)
    found: dict[FieldPath, str] = {}
    for path in old.keys() | new.keys():
        entry, value = sensitive_fields.find_sensitive_field(path), new.get(path)
        if entry is None or _is_no_looser(entry, path, old.get(path), value):
            continue
        if path == _MODE and before.get(*_MODE) == after.get(*_MODE):
            if after.get(*_TOKENS):
                found[_TOKENS] = entry.danger
        elif entry.allowed_change is not ALLOWED_CHANGES["fixed"]:
            found[redact_path(path)] = entry.describe_danger(old.get(path), value)
        elif value:  # Only the operator knows whether another path or address is worse.
            found[redact_path(path)] = f"possibly, because {entry.danger}"
    return found


def _find_breaches(
    policy: Policy, wanted: Values, layers: Layers, release: Release, precedents: Sequence[Values]
) -> Iterator[tuple[str, str]]:
    """Yield each field name that the policy would have to allow, with its danger."""
    for path, value in wanted.items():
        kept = any(each.get(path, msgspec.UNSET) == value for each in precedents)
        gate_unset = path[0] == _GATES and value is None
        name = format_path(redact_path(path))
        if not (_is_known(path) or kept or gate_unset or _is_allowed(policy, name)):
            yield name, _UNKNOWN
        elif is_flag(path) and name in policy.deny and not kept:
            yield name, _DENIED  # Removing it may change only a field, which has another name.
    if not (policy.deny or policy.problem or any(map(_may_be_sensitive, wanted))):
        return
    local = _load_with({}, layers, release)
    today = dict(flatten_settings(local)) | {_MODE: _read_settings(local)[_MODE]}
    bare = _remove_overrides(layers, local)
    later = [each for each in RELEASES if each > release]
    # Load it as it is, without what overrides it, and then for each later release.
    cases = [(layers, release), (bare, release), *((bare, each) for each in later)]
    if any(map(is_flag, wanted)):  # What a removed flag uncovers may be another default by then.
        cases += ((layers, each) for each in later)
    for case in cases:
        before, after = (_read_settings(_load_with(values, *case)) for values in ({}, wanted))
        changed = (p for p in before.keys() | after.keys() if before.get(p) != after.get(p))
        limits = {p: entry for p in sorted(changed) if (entry := _find_restriction(policy, p))}
        accepted = [_read_settings(_load_with(values, *case)) for values in precedents if limits]
        for path, entry in limits.items():
            new = after.get(path)
            same_as_now = path in today and today[path] == new
            earlier = (each.get(path) for each in (before, *accepted))
            if not (same_as_now or any(_is_no_looser(entry, path, each, new) for each in earlier)):
                yield entry.name, entry.describe_danger(before.get(path), new)


def _is_no_looser(entry: SensitiveField, path: FieldPath, old: Any, new: Any) -> bool:
    with contextlib.suppress(ValueError, TypeError):
        same = normalize_value(path, new) == normalize_value(path, old)
        return same or entry.allowed_change.tightens(old, new)
    return False


def _find_restriction(policy: Policy, path: FieldPath) -> SensitiveField | None:
    name, default = format_path(redact_path(path)), sensitive_fields.find_sensitive_field(path)
    if _is_allowed(policy, name):
        return None
    if policy.problem or _measure_match(policy.deny, name) >= 0:
        return SensitiveField(name, ALLOWED_CHANGES["fixed"], _DENIED)
    return default


def _is_allowed(policy: Policy, name: str) -> bool:
    denied = _measure_match(map(str.casefold, policy.deny), name.casefold())
    return _measure_match(policy.allow, name) > denied


def _measure_match(entries: Iterable[str], name: str) -> int:
    """Return the length of the longest entry that covers this name: 0 for `*`, -1 for none."""
    covering = (e for e in entries if e == _EVERYTHING or f"{name}.".startswith(f"{e}."))
    return max((len(entry.removeprefix(_EVERYTHING)) for entry in covering), default=-1)


def _is_known(path: FieldPath) -> bool:
    if is_flag(path):
        return len(path) == 1 and find_flag(path[0][2:]) is not None
    if path[0] == _GATES and len(path) == 2:
        return bool(gate_releases(path[1]))
    return bool(field_releases(path))


def _may_be_sensitive(path: FieldPath) -> bool:
    """Return True for an unknown name too: before 1.32, a drop-in's keys ignore letter case."""
    path = find_affected_field(path)
    return any(
        each[0] == path[0] for each in sensitive_fields.load_sensitive_fields()
    ) or not _is_known(path)


def _remove_overrides(layers: Layers, local: Effective) -> Layers:
    """Return the layers without the flags and drop-ins that override ours. They may go one day."""
    flags = tuple(f"--{name}={value}" for name, value in local.flags.items())
    directory, ours = layers.drop_ins, walk_order(File(drop_in_path(layers)))
    if directory:
        earlier = tuple(file for file in directory.files if walk_order(file) < ours)
        directory = replace(directory, files=earlier)
    return replace(layers, drop_ins=directory, flags=flags, flag_lines=())


def _load_with(values: Values, layers: Layers, release: Release) -> Effective:
    return load_best_effort(with_drop_in(layers, drop_in_text(values) if values else None), release)


def _read_settings(effective: Effective) -> dict[FieldPath, Any]:
    settings = {
        path: value
        for path, value in flatten_settings(effective)
        if effective.origin(*path) != SELF_SIGNED  # These come and go with serverTLSBootstrap.
    }
    for group in GATE_GROUPS:
        settings[_GATES, group] = effective.get(_GATES, group)
    # Accepting tokens is a tightening, except where it lets every pod's token do anything.
    if settings.get(_MODE) != "Webhook" and effective.get(*_TOKENS):
        settings[_MODE] = f"{settings.get(_MODE)} for any token"
    return settings


def _quote_for_yaml(name: str) -> str:
    is_plain = re.fullmatch(r"[\w.]+", name, re.ASCII) and _is_known(parse_path(name))
    return name if is_plain else json.dumps(name)
