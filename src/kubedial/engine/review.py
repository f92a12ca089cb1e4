"""The verdict on a change before any kubelet is touched, for the agent and for `plan` alike."""

from collections.abc import Collection, Iterable, Iterator
from typing import Literal

import msgspec

from kubedial.engine.compose import VALUE_MASKED, Composition, values_named
from kubedial.engine.difference import Change, diff
from kubedial.engine.effective import Effective
from kubedial.engine.facts import HostFacts
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.findings import FieldPath, Finding
from kubedial.engine.harm import Occupancy, predict_harm, tightened
from kubedial.engine.rules.checkpoints import CHECKPOINT_STALE
from kubedial.engine.schema import schema_for
from kubedial.engine.validation import stale_checkpoints
from kubedial.engine.words import listed

# Changes after which a manager's checkpoint describes a node that no longer exists.
_CHECKPOINT_OF = {
    "cpuManagerPolicy": "cpu_manager_state",
    "cpuManagerPolicyOptions": "cpu_manager_state",
    "reservedSystemCPUs": "cpu_manager_state",
    "memoryManagerPolicy": "memory_manager_state",
    "reservedMemory": "memory_manager_state",
}


class Objection(msgspec.Struct, frozen=True, kw_only=True):
    outcome: Literal["refuse", "hold"]
    """A refusal is the change's fault. A hold is about this node, now."""
    reason: str
    message: str
    rule: str = ""
    """What a profile would acknowledge to override it."""
    field: FieldPath = ()
    pods: tuple[str, ...] = ()
    needs_drain: bool = False


class Review(msgspec.Struct, frozen=True, kw_only=True):
    changes: tuple[Change, ...] = ()
    objections: tuple[Objection, ...] = ()
    """Refusals first."""
    unchanged: bool = False
    """The kubelet would do as it does now, so it needs no restart."""
    checkpoints: tuple[str, ...] = ()
    """The kubelet's state files that must be set aside first."""
    tightened: tuple[str, ...] = ()
    """The resources for which the change makes an eviction likelier."""

    @property
    def outcome(self) -> Literal["refuse", "hold", "unchanged", "go"]:
        if self.objections:
            return self.objections[0].outcome
        return "unchanged" if self.unchanged else "go"


def review(
    current: Composition,
    wanted: Composition,
    facts: HostFacts,
    occupancy: Occupancy,
    *,
    acknowledged: Collection[str] = (),
    drained: bool = False,
) -> Review:
    """Judge going from `current` to `wanted` on one node. `drained` means cordoned for this."""
    before, after = current.effective, wanted.effective
    changes = diff(before, after) if before and after else ()
    unchanged = before is not None and after is not None and not changes
    objections = list(_silent_no_ops(current, wanted))
    checkpoints: tuple[str, ...] = ()
    if not unchanged:
        objections += _errors(current, wanted)
    if after and not unchanged:
        checkpoints = _checkpoints(changes, after, facts)
        objections += _not_for_a_live_node(changes, after)
        objections += _drain(changes, checkpoints, occupancy, drained)
        objections += pod_objections(before, after, facts, occupancy)
    standing = [each for each in objections if each.rule not in acknowledged]
    standing.sort(key=lambda each: each.outcome != "refuse")
    return Review(
        changes=changes,
        objections=tuple(standing),
        unchanged=unchanged,
        checkpoints=checkpoints,
        tightened=tightened(before, after, facts) if before and after else (),
    )


def pod_objections(
    before: Effective | None, after: Effective, facts: HostFacts, occupancy: Occupancy
) -> Iterator[Objection]:
    """The checks that every restart has to pass, an undo or an uninstall too."""
    for harm in predict_harm(before, after, facts, occupancy):
        pods = tuple(pod.name for pod in harm.pods)
        yield Objection(
            outcome="hold",
            reason="PodsAtRisk",
            message=f"{harm.message}; at risk: {listed(pods)}" if pods else harm.message,
            rule=harm.rule,
            field=harm.field,
            pods=pods,
            needs_drain=harm.cured_by_drain,
        )


def _silent_no_ops(current: Composition, wanted: Composition) -> Iterator[Objection]:
    for value in wanted.unapplied:
        # A value that is in the drop-in already is reported, but must not block every later change.
        if current.values.get(value.field, msgspec.UNSET) != wanted.values[value.field]:
            reason = "ValueMasked" if value.rule == VALUE_MASKED else "ValueIgnored"
            yield Objection(
                outcome="hold",
                reason=reason,
                message=value.message,
                rule=value.rule,
                field=value.field,
            )


def _errors(current: Composition, wanted: Composition) -> Iterator[Objection]:
    inherited = {(error.rule, error.field) for error in current.errors}
    for error in wanted.errors:
        if error.rule == CHECKPOINT_STALE:
            continue
        ours = wanted.is_ours(error.origin)
        # A value that we set earlier can go bad too, as when the file that it names is removed.
        kept = all(
            current.values.get(path, msgspec.UNSET) == wanted.values[path]
            for path in values_named(error, wanted.values)
        )
        innocent = (not ours or kept) and (error.rule, error.field) in inherited
        yield Objection(
            outcome="hold" if innocent else "refuse",
            reason="LocalConfigInvalid" if innocent else "InvalidConfiguration",
            message=_described(error, with_origin=not ours),
            rule=error.rule,
            field=error.field,
        )


def _described(error: Finding, *, with_origin: bool) -> str:
    origin = error.origin if with_origin else None
    place = ""
    if origin and origin.kind != "default":
        place = f"{origin.source}:{origin.line}: " if origin.line else f"{origin.source}: "
    return f"{place}{error.message.rstrip('.')}. {error.fix}"


def _checkpoints(changes: Iterable[Change], after: Effective, facts: HostFacts) -> tuple[str, ...]:
    touched = {_CHECKPOINT_OF[each.field[0]] for each in changes if each.field[0] in _CHECKPOINT_OF}
    return tuple(sorted(touched.union(stale_checkpoints(after, facts))))


def _not_for_a_live_node(changes: Iterable[Change], after: Effective) -> Iterator[Objection]:
    cases = {
        "reboot": ("NeedsReboot", "needs-reboot", "needs a reboot to change"),
        "never": ("NotForLiveNodes", "not-for-live-nodes", "should never change on a live node"),
    }
    for change in changes:
        if change.needs in cases:
            reason, rule, what = cases[change.needs]
            field = schema_for(after.release).field(change.field)
            message = (
                f"{format_path(change.field)} {what}. {field.advice if field else ''} "
                f"To change it anyway, add {rule} to the profile's acknowledge list."
            )
            yield Objection(
                outcome="refuse", reason=reason, message=message, rule=rule, field=change.field
            )


def _drain(
    changes: Iterable[Change], checkpoints: tuple[str, ...], occupancy: Occupancy, drained: bool
) -> Iterator[Objection]:
    fields = [change.field for change in changes if change.needs == "drain"]
    pods = tuple(pod.name for pod in occupancy.pods if pod.drainable)
    if not (fields or checkpoints) or (drained and not pods):
        return
    cause = (
        f"changing {listed(map(format_path, fields))}"
        if fields
        else f"setting {listed(checkpoints)} aside"
    )
    remaining = f" (still there: {listed(pods)})" if pods else ""
    yield Objection(
        outcome="hold",
        reason="DrainRequired",
        message=f"{cause} needs a drained node{remaining}. Drain it, or let the profile do so.",
        rule="needs-drain",
        field=fields[0] if fields else (),
        pods=pods,
        needs_drain=True,
    )
