"""A node's own word on what profiles may change. Nothing in the API overrides it.

What counts is what the kubelet would load, so it is no matter how a value is spelt, unset or left
out. A value can also lie dormant under a flag or until an upgrade, so those cases are loaded too.
"""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace

from kubedial.engine.compose import Unapplied
from kubedial.engine.defaults import SELF_SIGNED
from kubedial.engine.difference import meaning, settings_of
from kubedial.engine.documents import DocumentError, read_first
from kubedial.engine.dropin import Values, drop_in_path, drop_in_text, with_drop_in
from kubedial.engine.effective import Effective
from kubedial.engine.fieldpaths import format_path, parse_path
from kubedial.engine.findings import FieldPath
from kubedial.engine.gates import GATE_GROUPS
from kubedial.engine.guards import LEEWAYS, Guard, guard_of, guards
from kubedial.engine.layers import File, Layers
from kubedial.engine.loading import load_best_effort
from kubedial.engine.merging import walk_order
from kubedial.engine.redaction import redact_path
from kubedial.engine.release import Release
from kubedial.engine.review import Objection
from kubedial.engine.salvage import LEFT_OUT
from kubedial.engine.schema import RELEASES, field_releases, gate_releases
from kubedial.engine.words import listed

POLICY_FILE = "/etc/kubedial/policy.yaml"
POLICY_FORBIDS = "PolicyForbids"

_EVERYTHING = "*"
_GATES = "featureGates"
_MODE = ("authorization", "mode")
_DENIED = "the policy denies it"
_UNKNOWN = "kubedial knows no field of this spelling, and so cannot tell what it does"

Names = Annotated[
    tuple[Annotated[str, msgspec.Meta(min_length=1, max_length=512)], ...],
    msgspec.Meta(max_length=256),
]


class Policy(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    allow: Names = ()
    """The fields that profiles may change freely, guarded or not. `*` is every field."""
    deny: Names = ()
    """The fields that they may not change at all. The longest name wins, and deny wins a tie."""
    problem: str = ""
    """Why the file is not used. Every field is then denied."""


class _Written(msgspec.Struct, forbid_unknown_fields=True):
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
        written = msgspec.convert({} if content is None else content, _Written)
    except DocumentError as error:
        line = error.finding.origin and error.finding.origin.line
        return Policy(problem=f"line {line or 1}: {error.finding.message}")
    except msgspec.ValidationError as error:
        return Policy(problem=f"it may hold only the lists allow and deny: {str(error)[:200]}")
    deny = written.deny or ()
    # A slip here would leave a field open. One under `allow` only leaves it shut.
    if unknown := [n for n in deny if n != _EVERYTHING and not _is_known(parse_path(n))]:
        return Policy(problem=f"deny names {unknown[0]}, which is no field")
    return Policy(allow=written.allow or (), deny=deny)


def policy_objection(
    policy: Policy,
    wanted: Values,
    layers: Layers,
    release: Release,
    precedents: Sequence[Values] = (),
) -> Objection | None:
    """Why `wanted` may not go into our drop-in.

    `precedents` are drop-ins that the node has accepted. What they did may be kept, so that a
    policy that has been tightened since stands in the way of neither an undo nor another profile.
    """
    breaches = dict(_breaches(policy, wanted, layers, release, precedents))
    if not breaches:
        return None
    if policy.problem:
        message = (
            f"the node takes no change while it cannot use {POLICY_FILE}: "
            f"{policy.problem.rstrip('.')}. Correct the file, or remove it."
        )
        return Objection(outcome="hold", reason="PolicyInvalid", message=message)
    names = ", ".join(map(_as_yaml, dict.fromkeys([*policy.allow, *breaches])))
    denied = [name for name in breaches if name in policy.deny]
    first, *others = breaches
    changes = listed([f"{first} ({breaches[first]})", *others])
    message = (
        f"the node's policy forbids this change to {changes}. To permit it, "
        + (f"take {listed(denied)} off the deny list and " if denied else "")
        + f"put this line in {POLICY_FILE} on the node, then retry: allow: [{names}]"
    )
    return Objection(
        outcome="refuse", reason=POLICY_FORBIDS, message=message, field=parse_path(first)
    )


def unsafe_remainder(
    policy: Policy, whole: Values, kept: Values, layers: Layers, release: Release
) -> Iterator[Unapplied]:
    """What else to leave out, if `whole` was acceptable only with values that `kept` lacks."""
    if kept != whole and policy_objection(policy, kept, layers, release, [whole]):
        for path in filter(_bears_on_a_guard, kept):
            message = (
                f"{format_path(redact_path(path))} is left out too: "
                "the node's policy forbids what would remain"
            )
            yield Unapplied(path, LEFT_OUT, message)


def _breaches(
    policy: Policy, wanted: Values, layers: Layers, release: Release, precedents: Sequence[Values]
) -> Iterator[tuple[str, str]]:
    """Each name that the policy would have to allow, with the danger."""
    for path, value in wanted.items():
        kept = any(each.get(path, msgspec.UNSET) == value for each in precedents)
        gate_unset = path[0] == _GATES and value is None
        name = format_path(redact_path(path))
        if not (_is_known(path) or kept or gate_unset or _is_allowed(policy, name)):
            yield name, _UNKNOWN
    if not (policy.deny or policy.problem or any(map(_bears_on_a_guard, wanted))):
        return
    local = _loaded({}, layers, release)
    today = dict(settings_of(local)) | {_MODE: _settings(local)[_MODE]}
    bare = _unmasked(layers, local)
    later = (each for each in RELEASES if each > release)
    for case in ((layers, release), (bare, release), *((bare, each) for each in later)):
        before, after = (_settings(_loaded(values, *case)) for values in ({}, wanted))
        changed = (p for p in before.keys() | after.keys() if before.get(p) != after.get(p))
        guarded = {path: guard for path in sorted(changed) if (guard := _guard(policy, path))}
        accepted = [_settings(_loaded(values, *case)) for values in precedents if guarded]
        for path, guard in guarded.items():
            new = after.get(path)
            restated = path in today and today[path] == new
            earlier = (each.get(path) for each in (before, *accepted))
            if not (restated or any(_is_no_looser(guard, path, each, new) for each in earlier)):
                yield guard.name, guard.danger


def _is_no_looser(guard: Guard, path: FieldPath, old: Any, new: Any) -> bool:
    with contextlib.suppress(ValueError, TypeError):
        return meaning(path, new) == meaning(path, old) or guard.leeway.tightens(old, new)
    return False


def _guard(policy: Policy, path: FieldPath) -> Guard | None:
    name, default = format_path(redact_path(path)), guard_of(path)
    if _is_allowed(policy, name):
        return None
    if policy.problem or _closest(policy.deny, name) >= 0:
        return Guard(name, LEEWAYS["fixed"], _DENIED)
    return default


def _is_allowed(policy: Policy, name: str) -> bool:
    denied = _closest(map(str.casefold, policy.deny), name.casefold())
    return _closest(policy.allow, name) > denied


def _closest(entries: Iterable[str], name: str) -> int:
    """The length of the longest entry that covers this name: 0 for `*`, and -1 if none does."""
    covering = (e for e in entries if e == _EVERYTHING or f"{name}.".startswith(f"{e}."))
    return max((len(entry.removeprefix(_EVERYTHING)) for entry in covering), default=-1)


def _is_known(path: FieldPath) -> bool:
    if path[0] == _GATES and len(path) == 2:
        return bool(gate_releases(path[1]))
    return bool(field_releases(path))


def _bears_on_a_guard(path: FieldPath) -> bool:
    """An unknown name may: kubelets before 1.32 read a drop-in's keys in any case."""
    return any(guarded[0] == path[0] for guarded in guards()) or not _is_known(path)


def _unmasked(layers: Layers, local: Effective) -> Layers:
    """Without the flags and drop-ins that override ours, which anyone may tidy away one day."""
    flags = tuple(f"--{name}={value}" for name, value in local.flags.items())
    folder, ours = layers.drop_ins, walk_order(File(drop_in_path(layers)))
    if folder:
        folder = replace(folder, files=tuple(f for f in folder.files if walk_order(f) < ours))
    return replace(layers, drop_ins=folder, flags=flags, flag_lines=())


def _loaded(values: Values, layers: Layers, release: Release) -> Effective:
    return load_best_effort(with_drop_in(layers, drop_in_text(values) if values else None), release)


def _settings(effective: Effective) -> dict[FieldPath, Any]:
    settings = {
        path: value
        for path, value in settings_of(effective)
        if effective.origin(*path) != SELF_SIGNED  # These come and go with serverTLSBootstrap.
    }
    for group in GATE_GROUPS:
        settings[_GATES, group] = effective.get(_GATES, group)
    # Accepting tokens is a tightening, except where it lets every pod's token do anything.
    if settings.get(_MODE) != "Webhook" and effective.get("authentication", "webhook", "enabled"):
        settings[_MODE] = f"{settings.get(_MODE)} for any token"
    return settings


def _as_yaml(name: str) -> str:
    is_plain = re.fullmatch(r"[\w.]+", name, re.ASCII) and _is_known(parse_path(name))
    return name if is_plain else json.dumps(name)
