"""Checks a change before any kubelet is touched. The agent and `plan` both use it."""

from collections.abc import Collection, Iterable, Iterator
from typing import Literal

import msgspec

from kubedial.engine.change import compose
from kubedial.engine.change.compose import VALUE_MASKED, AcknowledgedBy, Composition
from kubedial.engine.change.difference import Change, diff
from kubedial.engine.change.pod_risk import predict_risks
from kubedial.engine.change.pod_risk.amounts import find_shortage
from kubedial.engine.change.pod_risk.eviction import find_tightened
from kubedial.engine.change.pod_risk.occupancy import Occupancy
from kubedial.engine.effective import Effective
from kubedial.engine.facts import HostFacts
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.findings import FieldPath, Finding
from kubedial.engine.rules.checkpoints import CHECKPOINT_STALE
from kubedial.engine.rules.host import KERNEL_SETTING_DIFFERS, find_wrong_sysctls
from kubedial.engine.scalars import SECOND, parse_duration
from kubedial.engine.schema import schema_for
from kubedial.engine.validation import find_stale_checkpoints
from kubedial.engine.words import format_list

REVIEW_RULES: dict[str, tuple[str, str]] = {
    "pod-slots": ("PodsAtRisk", "The node would have fewer pod slots than it has pods."),
    "pod-requests": ("PodsAtRisk", "The pods request more than would be allocatable."),
    "pod-features": ("PodsAtRisk", "A pod uses a feature that the kubelet would no longer offer."),
    "pod-sysctls": ("PodsAtRisk", "A pod sets a sysctl that would no longer be allowed."),
    "pod-misplaced": (
        "PodsAtRisk",
        "A pod's selector, affinity or tolerations no longer fit the node, so any restart ends it.",
    ),
    "pod-eviction": ("PodsAtRisk", "An eviction threshold is crossed already."),
    "pod-memory-use": ("PodsAtRisk", "The pods use more memory than they would be limited to."),
    "pod-pids": ("PodsAtRisk", "The pods use more process ids than they would be limited to."),
    "pod-static-source": (
        "PodsAtRisk",
        "The source of running static pods would change, or `staticPodURL` is new.",
    ),
    "reservation-below-use": (
        "PodsAtRisk",
        "An enforced reservation is not well above what the daemons in its cgroup use.",
    ),
    "heartbeat-timeout": (
        "HeartbeatAtRisk",
        "`nodeStatusUpdateFrequency` would be under a second, and is the heartbeats' timeout too.",
    ),
    "loses-logs-and-exec": (
        "LosesLogsAndExec",
        "The API server could no longer get logs from the node's pods, or run commands in them.",
    ),
    "no-room-for-pods": ("NoRoomForPods", "Even when empty, the node could not run a small pod."),
    "needs-drain": ("DrainRequired", "The change is safe only on a drained node."),
    "needs-reboot": ("NeedsReboot", "The field takes a reboot to change."),
    "not-for-live-nodes": ("NotForLiveNodes", "The field should never change on a live node."),
    VALUE_MASKED: ("ValueMasked", "A flag or a later drop-in overrides a value of the profile."),
}
"""The reason and the cause for each rule of a review. Other rules are in `data/rules.txt`."""
_REFUSING_RULES = ("no-room-for-pods", "needs-reboot", "not-for-live-nodes")

_SERVE_LOGS_AND_EXEC = ("enableServer", "enableDebuggingHandlers")

# The checkpoint that a change to each of these fields makes stale.
_CHECKPOINTS = {
    "cpuManagerPolicy": "cpu_manager_state",
    "cpuManagerPolicyOptions": "cpu_manager_state",
    "reservedSystemCPUs": "cpu_manager_state",
    "memoryManagerPolicy": "memory_manager_state",
    "reservedMemory": "memory_manager_state",
}


class Objection(msgspec.Struct, frozen=True, kw_only=True):
    outcome: Literal["refuse", "hold"]
    """A refusal blames the change. A hold concerns only this node, for now."""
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
    """Refusals come first."""
    unchanged: bool = False
    """The kubelet would behave as it does now, so it needs no restart."""
    checkpoints: tuple[str, ...] = ()
    """The kubelet's state files that must be set aside first."""
    tightened: tuple[str, ...] = ()
    """The resources for which the change makes an eviction likelier."""
    excused: tuple[tuple[str, FieldPath], ...] = ()
    """The rule and field of each existing error that is acknowledged. An undo may restore it."""

    @property
    def outcome(self) -> Literal["refuse", "hold", "unchanged", "go"]:
        if self.objections:
            return self.objections[0].outcome
        return "unchanged" if self.unchanged else "go"

    def without(self, excused: Collection[tuple[str, FieldPath]]) -> "Review":
        """Return the review of an undo without the errors that the change's review excused."""
        remaining = (each for each in self.objections if (each.rule, each.field) not in excused)
        return msgspec.structs.replace(self, objections=tuple(remaining))


def review(
    current: Composition,
    wanted: Composition,
    facts: HostFacts,
    occupancy: Occupancy,
    *,
    acknowledged: Collection[str] = (),
    acknowledged_by: AcknowledgedBy | None = None,
    drained: bool = False,
) -> Review:
    """Review the change from `current` to `wanted` on one node.

    `drained` means that the node was cordoned for this change. `acknowledged` turns rules off for
    the whole change. `acknowledged_by` is narrower: a profile's entry excuses only that profile's
    own values, and errors that the node has already.
    """
    by_profile = acknowledged_by or {}
    current = current.assume_acknowledged(by_profile)
    wanted = wanted.assume_acknowledged(by_profile)
    excused = [e for e in current.errors if any(e.rule in rules for rules in by_profile.values())]
    before, after = current.effective, wanted.effective
    changes = diff(before, after) if before and after else ()
    unchanged = before is not None and after is not None and not changes
    objections = list(_check_unapplied(current, wanted))
    checkpoints: tuple[str, ...] = ()
    if not unchanged:
        objections += _check_errors(current, wanted, facts, excused)
    if after and not unchanged:
        checkpoints = _find_stale_checkpoints(changes, after, facts)
        objections += _check_live_change(changes, after)
        objections += _check_logs_and_exec(before, after, wanted)
        objections += _check_heartbeat(changes, wanted)
    objections = [o for o in objections if not _is_acknowledged(o, current, wanted, by_profile)]
    if after and not unchanged:
        # Only the profile that makes this change can accept a risk to the running pods.
        objections += _check_drain(changes, checkpoints, occupancy, drained)
        objections += occupancy_objections(current, wanted, facts, occupancy)
    remaining = [each for each in objections if each.rule not in acknowledged]
    remaining.sort(key=lambda each: each.outcome != "refuse")
    return Review(
        changes=changes,
        objections=tuple(remaining),
        unchanged=unchanged,
        checkpoints=checkpoints,
        tightened=find_tightened(before, after, facts) if before and after else (),
        excused=tuple((error.rule, error.field) for error in excused),
    )


def _is_acknowledged(
    objection: Objection, current: Composition, wanted: Composition, rules: AcknowledgedBy
) -> bool:
    """Return True if the objection is to new values whose own profiles acknowledge its rule.

    A value of another profile counts as new when the profile that overrode it stops doing so.
    """
    owners = [
        wanted.profiles.get(path, "")
        for path in compose.find_named_values(objection.field, wanted.values)
        if _is_new(path, current, wanted)
    ]
    return bool(owners) and all(objection.rule in rules.get(owner, ()) for owner in owners)


def _is_new(path: FieldPath, current: Composition, wanted: Composition) -> bool:
    return bool(current.values.get(path, msgspec.UNSET) != wanted.values[path])


def occupancy_objections(
    current: Composition, wanted: Composition, facts: HostFacts, occupancy: Occupancy
) -> Iterator[Objection]:
    """Yield the objections that concern the node's running pods, and its room for new ones."""
    before, after = current.effective, wanted.effective
    if after is None:
        return
    # Going back to the node's own configuration is never refused.
    sets_values = not wanted.values.items() <= current.values.items()
    had_room = before is None or find_shortage(before, facts, occupancy) is None
    if sets_values and had_room and (shortage := find_shortage(after, facts, occupancy)):
        field, how = shortage
        message = f"the node could run no pod: {how}. Change {format_path(field)}."
        yield _report("no-room-for-pods", field, message)
    yield from pod_objections(before, after, facts, occupancy)
    yield from _check_static_pod_url(before, after, wanted)


def pod_objections(
    before: Effective | None, after: Effective, facts: HostFacts, occupancy: Occupancy
) -> Iterator[Objection]:
    """Yield the risks to running pods. Every restart is checked, including undo and uninstall."""
    for risk in predict_risks(before, after, facts, occupancy):
        pods = tuple(pod.name for pod in risk.pods)
        message = f"{risk.message}; at risk: {format_list(pods)}" if pods else risk.message
        yield _report(risk.rule, risk.field, message, pods, risk.needs_drain)


def _check_unapplied(current: Composition, wanted: Composition) -> Iterator[Objection]:
    for value in wanted.unapplied:
        # A value that is in the drop-in already is reported, but must not block every later change.
        if _is_new(value.field, current, wanted):
            yield Objection(
                outcome="hold",
                reason="ValueMasked" if value.rule == VALUE_MASKED else "ValueIgnored",
                message=value.message,
                rule=value.rule,
                field=value.field,
            )


def _check_heartbeat(changes: Iterable[Change], wanted: Composition) -> Iterator[Objection]:
    """Hold a timeout that a trial could miss: one successful heartbeat is enough for 40 s."""
    for change in changes:
        if change.field != ("nodeStatusUpdateFrequency",):
            continue
        ours = wanted.values.get(change.field) or wanted.uncovers(change.field)
        if ours and 0 < parse_duration(change.after) < SECOND:
            message = (
                "nodeStatusUpdateFrequency is also the timeout of the node's heartbeats. "
                f"At {change.after} they would fail, and the node would be lost. Use 1s or more."
            )
            yield _report("heartbeat-timeout", change.field, message)


def _check_logs_and_exec(
    before: Effective | None, after: Effective, wanted: Composition
) -> Iterator[Objection]:
    if before and not all(map(before.get, _SERVE_LOGS_AND_EXEC)):
        return
    for name in _SERVE_LOGS_AND_EXEC:
        if not after.get(name) and (wanted.is_ours(after.origin(name)) or wanted.uncovers((name,))):
            message = (
                f"{name}: false turns off kubectl logs, exec and port-forward for the node's pods. "
                "If you intend that, add loses-logs-and-exec to spec.acknowledge."
            )
            yield _report("loses-logs-and-exec", (name,), message)


def _check_static_pod_url(
    before: Effective | None, after: Effective, wanted: Composition
) -> Iterator[Objection]:
    """Hold a new staticPodURL, because no trial would show that it never answers."""
    for name in ("staticPodURL", "staticPodURLHeader") if after.get("staticPodURL") else ():
        ours = any(path[0] == name for path in wanted.values) or wanted.uncovers((name,))
        if ours and after.get(name) != (before and before.get(name)):
            message = (
                "until staticPodURL has answered, the kubelet does not stop or clean up deleted "
                "pods. Check that the node can fetch it, then add pod-static-source to "
                "spec.acknowledge."
            )
            yield _report("pod-static-source", (name,), message)
            return


def _check_errors(
    current: Composition, wanted: Composition, facts: HostFacts, excused: Iterable[Finding]
) -> Iterator[Objection]:
    # The message is compared too, so that a change which makes an error worse is not excused.
    as_before = {(error.rule, error.field, error.message) for error in excused}
    inherited = {(error.rule, error.field) for error in current.errors}
    for error in wanted.errors:
        if error.rule == CHECKPOINT_STALE:
            continue
        ours = wanted.is_ours(error.origin)
        if error.rule == KERNEL_SETTING_DIFFERS and not find_wrong_sysctls(facts.sysctls):
            # Only the next boot is in doubt, and another program may set the sysctls by then.
            # That is no reason to hold a change which does not turn the protection on.
            protected = current.effective and current.effective.get("protectKernelDefaults")
            if protected or not (ours or wanted.uncovers(("protectKernelDefaults",))):
                continue
        # An old value of ours can become invalid too, for example when its file is removed.
        named = compose.find_named_values(error.field, wanted.values)
        introduced = ours and any(_is_new(path, current, wanted) for path in named)
        preexisting = not introduced and (error.rule, error.field) in inherited
        if preexisting and (error.rule, error.field, error.message) in as_before:
            continue
        yield Objection(
            outcome="hold" if preexisting else "refuse",
            reason="LocalConfigInvalid" if preexisting else "InvalidConfiguration",
            message=_describe_error(error, with_origin=not ours),
            rule=error.rule,
            field=error.field,
        )


def _describe_error(error: Finding, *, with_origin: bool) -> str:
    origin = error.origin if with_origin else None
    place = ""
    if origin and origin.kind != "default":
        place = f"{origin.source}:{origin.line}: " if origin.line else f"{origin.source}: "
    return f"{place}{error.message.rstrip('.')}. {error.fix}"


def _find_stale_checkpoints(
    changes: Iterable[Change], after: Effective, facts: HostFacts
) -> tuple[str, ...]:
    touched = {_CHECKPOINTS[each.field[0]] for each in changes if each.field[0] in _CHECKPOINTS}
    return tuple(sorted(touched.union(find_stale_checkpoints(after, facts))))


def _check_live_change(changes: Iterable[Change], after: Effective) -> Iterator[Objection]:
    cases = {
        "reboot": ("needs-reboot", "needs a reboot to change"),
        "never": ("not-for-live-nodes", "should never change on a live node"),
    }
    for change in changes:
        if change.needs in cases:
            rule, what = cases[change.needs]
            field = schema_for(after.release).field(change.field)
            advice = f"{field.advice} " if field and field.advice else ""
            message = (
                f"{format_path(change.field)} {what}. {advice}"
                f"To change it anyway, add {rule} to spec.acknowledge."
            )
            yield _report(rule, change.field, message)


def _check_drain(
    changes: Iterable[Change], checkpoints: tuple[str, ...], occupancy: Occupancy, drained: bool
) -> Iterator[Objection]:
    fields = [change.field for change in changes if change.needs == "drain"]
    pods = tuple(pod.name for pod in occupancy.pods if pod.drainable)
    if not (fields or checkpoints) or (drained and not pods):
        return
    cause = f"setting {format_list(checkpoints)} aside"
    if fields:
        cause = f"changing {format_list(map(format_path, fields))}"
    remaining = f" (still there: {format_list(pods)})" if pods else ""
    advice = "Drain it, unless the profile sets spec.rollout.drain."
    message = f"{cause} needs a drained node{remaining}. {advice}"
    yield _report("needs-drain", fields[0] if fields else (), message, pods, needs_drain=True)


def _report(
    rule: str, field: FieldPath, message: str, pods: tuple[str, ...] = (), needs_drain: bool = False
) -> Objection:
    """Return an objection under one of `REVIEW_RULES`, which decides its reason and outcome."""
    return Objection(
        outcome="refuse" if rule in _REFUSING_RULES else "hold",
        reason=REVIEW_RULES[rule][0],
        message=message,
        rule=rule,
        field=field,
        pods=pods,
        needs_drain=needs_drain,
    )
