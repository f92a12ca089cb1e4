"""The checks before a restart, in order. The agent and `kubedial plan` both run them."""

from collections.abc import Callable, Collection, Mapping, Sequence

import msgspec
from msgspec.structs import replace

from kubedial.engine.change.compose import AcknowledgedBy, compose_values
from kubedial.engine.change.dropin import Values
from kubedial.engine.change.flag_checks import FLAG_REFUSED, check_flag_edit
from kubedial.engine.change.kubelet_inputs import KubeletInputs, KubeletProcess
from kubedial.engine.change.launcher_info import KUBELET_SERVICE, LauncherInfo
from kubedial.engine.change.pending_edits import is_running_already, object_to_pending_edits
from kubedial.engine.change.pod_risk.amounts import has_room_for
from kubedial.engine.change.pod_risk.occupancy import Occupancy, Workload
from kubedial.engine.change.policy import Policy, policy_objection
from kubedial.engine.change.review import Objection, Review, review
from kubedial.engine.change.upgrade_filter import find_refused_field
from kubedial.engine.effective import Effective
from kubedial.engine.facts import HostFacts
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.findings import FieldPath
from kubedial.engine.loading.flag_edits import is_flag
from kubedial.engine.release import Release
from kubedial.engine.words import format_list

OLDEST_RELEASE = Release(1, 30)
"""Before this release, drop-ins are an experiment that the kubelet has to be told to allow."""

NO_ROOM_FOR_PROBE = Objection(
    outcome="hold",
    reason="NoRoomForProbe",
    message="the node would have no room for a probe pod, so it waits for another to be the canary",
    rule="probe-not-run",
)


class NodeView(msgspec.Struct, frozen=True, kw_only=True):
    """What the checks know of a node. The functions only read, and are called only when needed.

    The defaults describe a node that is known from its report alone, as in `kubedial plan`.
    """

    next_start: KubeletInputs
    policy: Policy
    read_facts: Callable[[Effective], HostFacts]
    """Returns the host's facts, with those of the files and cgroups that a configuration names."""
    launcher: LauncherInfo = KUBELET_SERVICE
    running: KubeletProcess | None = None
    occupancy: Occupancy = msgspec.field(default_factory=Occupancy)
    pod_cidrs: tuple[str, ...] = ()
    cordoned: bool = False
    add_usage: Callable[[Occupancy, Effective, HostFacts], Occupancy] = lambda pods, *_: pods
    """Adds what the pods and the host use now of each resource that a configuration limits."""
    ask_binary: Callable[[KubeletInputs], str | None] = lambda _: None
    """Returns the error with which the node's kubelet binary rejects these inputs, if it does."""
    prefetch_binary: Callable[[KubeletInputs], None] = lambda _: None
    """Lets the binary start on a question that `ask_binary` will probably ask."""
    why_no_config_dir: Callable[[], str] = lambda: ""
    """Says why a kubelet without --config-dir does not get it from kubedial, and what to do."""
    flags_unavailable: str = ""
    """Why the kubelet would be started without our edits to its flags, if it would."""

    @property
    def current(self) -> KubeletInputs:
        """The inputs of the kubelet that runs, or else those of the next one."""
        return self.running.inputs if self.running else self.next_start

    def ask_about(self, values: Values) -> str | None:
        return self.ask_binary(self.next_start.with_values(values))


class ProposedChange(msgspec.Struct, frozen=True, kw_only=True):
    """A change of our drop-in from the `active` values to the `wanted` ones."""

    active: Values
    wanted: Values
    left_out: Values = msgspec.field(default_factory=dict)
    """Values that are assigned but not written, and that a later kubelet would get."""
    accepted: Sequence[Values] = ()
    """Earlier drop-ins of this node. A policy that was tightened since still allows them."""
    owners: Mapping[FieldPath, str] = {}
    """The profile behind each wanted value."""
    profile: str = ""
    """The profile to name in advice."""
    acknowledged: Collection[str] = ()
    acknowledged_by: AcknowledgedBy = {}
    drained: bool = False
    activate_edits: bool = False
    """The operator has asked for a restart, and so accepts that it activates others' edits."""
    probe_pod: Workload | None = None
    """A pod that the node must have room for afterwards."""


def check_restart(node: NodeView, change: ProposedChange) -> Review:
    """Return whether the kubelet may be restarted with the change, and whether it needs to be."""
    # The policy comes first, so that neither we nor the binary open a path that it forbids.
    objection = check_permitted(node, change) or check_drop_ins(node) or _check_flags(node, change)
    if objection:
        return Review(objections=(objection,))
    if change.wanted != change.active:  # The binary is the slowest check, so it runs meanwhile.
        node.prefetch_binary(node.next_start.with_values(change.wanted))
    verdict = predict(node, change)
    if verdict.outcome == "unchanged" and not _may_never_have_run(node, change):
        return verdict
    if (running := node.running) and not change.activate_edits:
        accept = f"kubedial rollout restart {change.profile}"
        accept = accept if change.profile else node.launcher.restart_command
        edits = object_to_pending_edits(running, node.next_start, change.wanted, accept)
        if edits and is_running_already(running, node.next_start, change.active, change.wanted):
            no_ops = (o for o in verdict.objections if o.reason in ("ValueMasked", "ValueIgnored"))
            return Review(objections=tuple(no_ops), unchanged=True)
        if edits:  # Any other objection may well be caused by those edits.
            return Review(objections=(edits,))
    if not verdict.objections and (refusal := check_binary(node, change)):
        return Review(objections=(refusal,))
    return replace(verdict, unchanged=False)


def check_permitted(node: NodeView, change: ProposedChange) -> Objection | None:
    """Return an objection to values that not even the kubelet binary may be asked about."""
    return _check_flag_edits(change) or _check_policy(node, change)


def _check_flag_edits(change: ProposedChange) -> Objection | None:
    """Return the refusal of a new edit to the flags that is wrong on every node."""
    for path, value in (change.wanted | change.left_out).items():
        if not is_flag(path) or any((path, value) in each.items() for each in change.accepted):
            continue
        # A longer path comes from a map in place of the flag's value.
        if (error := check_flag_edit(path[0][2:], {} if path[1:] else value)) is None:
            continue
        rule = "" if error.rule == FLAG_REFUSED else error.rule
        rules = (*change.acknowledged, *change.acknowledged_by.get(change.owners.get(path, ""), ()))
        if not (rule and rule in rules):
            return Objection(
                outcome="refuse",
                reason="InvalidConfiguration",
                message=f"{error.message}. {error.fix}",
                rule=rule,
                field=error.field,
            )
    return None


def _check_policy(node: NodeView, change: ProposedChange) -> Objection | None:
    """Return the policy's objection to the values, with or without those that are left out."""
    layers, release = node.next_start.layers, node.next_start.release
    cases = [change.wanted | change.left_out, change.wanted] if change.left_out else [change.wanted]
    found = (policy_objection(node.policy, c, layers, release, change.accepted) for c in cases)
    return next(filter(None, found), None)


def check_drop_ins(node: NodeView) -> Objection | None:
    """Return an objection if the kubelet would not read our drop-in."""
    release, directory = node.next_start.release, node.next_start.layers.drop_ins
    if release < OLDEST_RELEASE:
        message = f"kubelet {release} cannot take drop-ins. Upgrade it to {OLDEST_RELEASE}."
    elif directory is None:
        why = node.why_no_config_dir() or "on the node, run: kubedial agent install"
        message = f"the kubelet has no --config-dir: {why}"
    elif any(entry.path == directory.path for entry in directory.skipped):
        message = (
            f"the kubelet reads nothing from --config-dir={directory.path}. Name a real directory."
        )
    else:
        return None
    return Objection(outcome="hold", reason="DropInsUnavailable", message=message)


def _check_flags(node: NodeView, change: ProposedChange) -> Objection | None:
    """Return an objection if the kubelet would not get our edits to its flags."""
    paths = sorted(filter(is_flag, change.wanted))
    if not (paths and node.flags_unavailable):
        return None
    message = (
        f"kubedial cannot change {format_list(map(format_path, paths))} on this node: "
        f"{node.flags_unavailable}"
    )
    return Objection(outcome="hold", reason="FlagsUnavailable", message=message, field=paths[0])


def predict(node: NodeView, change: ProposedChange) -> Review:
    """Return the engine's own review: errors, masked values, and the risks to pods."""
    layers, release = node.next_start.layers, node.next_start.release
    candidate = node.next_start.loaded_with(change.wanted)
    facts = node.read_facts(candidate)
    facts = replace(facts, pod_cidrs=node.pod_cidrs or facts.pod_cidrs)
    occupancy = node.add_usage(node.occupancy, candidate, facts)
    current = compose_values(change.active, layers, release, facts).assume_acknowledged(
        change.acknowledged_by
    )
    if node.running:
        current = replace(current, effective=node.running.inputs.config, if_it_loads=None)
    wanted = compose_values(change.wanted, layers, release, facts)
    verdict = review(
        current,
        replace(wanted, profiles=dict(change.owners)),
        facts,
        occupancy,
        acknowledged=change.acknowledged,
        acknowledged_by=change.acknowledged_by,
        drained=change.drained or node.cordoned,
    )
    if node.flags_unavailable:
        objections = (_add_why_flags_stay(each, node) for each in verdict.objections)
        verdict = replace(verdict, objections=tuple(objections))
    probe = None if NO_ROOM_FOR_PROBE.rule in change.acknowledged else change.probe_pod
    if probe and verdict.outcome == "go" and not has_room_for(probe, candidate, facts, occupancy):
        return replace(verdict, objections=(NO_ROOM_FOR_PROBE,))
    return verdict


def _add_why_flags_stay(objection: Objection, node: NodeView) -> Objection:
    """Correct the advice to remove a flag through a profile, which this node could not follow."""
    before, advice, rest = objection.message.partition(": in a profile, add `flags: {remove:")
    if not advice:
        return objection
    note = f"A profile cannot remove it on this node: {node.flags_unavailable.rstrip('.')}"
    return replace(objection, message=f"{before}. {note}{rest.partition('`')[2]}")


def check_binary(node: NodeView, change: ProposedChange) -> Objection | None:
    """Return an objection if the node's own kubelet binary rejects the wanted values."""
    active, wanted = change.active, change.wanted
    if (error := node.ask_about(wanted)) is None:
        return None
    if error == node.ask_about(active):
        return _would_not_start("again even without this change", error)
    new = [path for path in wanted if active.get(path, msgspec.UNSET) != wanted[path]]
    field = find_refused_field(wanted, new, error, node.ask_about)
    message = f"the node's kubelet refuses {format_path(field) or 'it'}: {error}"
    return Objection(outcome="refuse", reason="KubeletRefuses", message=message, field=field)


def _may_never_have_run(node: NodeView, change: ProposedChange) -> bool:
    """Return True if the change only matches files that the running kubelet may not have read."""
    is_new = change.activate_edits or not change.wanted.items() <= change.active.items()
    return is_new and bool(node.running and node.running.edited_since)


def _would_not_start(when: str, error: str) -> Objection:
    message = f"the kubelet would not start {when}: {error}"
    return Objection(outcome="hold", reason="LocalConfigInvalid", message=message)
