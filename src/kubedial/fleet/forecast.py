"""What a change would do to each node, by the agent's own review of what the node has reported."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from kubedial.api.core import Pod
from kubedial.api.meta import Model
from kubedial.api.nodeconfig import AssignmentRef, Revision
from kubedial.api.report import Report
from kubedial.api.workloads import occupancy_of
from kubedial.engine.compose import Composition, compose, taken_for_granted
from kubedial.engine.facts import HostFacts
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.flags import IDENTITY_FLAGS
from kubedial.engine.harm import Occupancy
from kubedial.engine.policy import policy_objection
from kubedial.engine.release import Release
from kubedial.engine.review import Objection, Review, pod_objections, review
from kubedial.engine.schema import Needs
from kubedial.errors import KubedialError
from kubedial.fleet.goals import Goal
from kubedial.fleet.members import Member
from kubedial.fleet.revisions import known_release, values_of

_SIZE_STEP = 2**24


class Outcome(StrEnum):
    REFUSED = "Refused"
    HELD = "Held"
    DRAIN = "Drain"
    RESTART = "Restart"
    NO_RESTART = "NoRestart"
    UNKNOWN = "Unknown"
    """The node has reported nothing to go by."""
    UP_TO_DATE = "UpToDate"


class ValueChange(Model, frozen=True, kw_only=True):
    field: str
    before: Any
    after: Any
    needs: Needs
    profile: str = ""
    """The profile that sets the new value, if one does."""


class Remark(Model, frozen=True, kw_only=True):
    reason: str
    rule: str = ""
    field: str = ""
    message: str


class Forecast(NamedTuple):
    outcome: Outcome
    changes: tuple[ValueChange, ...] = ()
    remarks: tuple[Remark, ...] = ()
    pods: tuple[str, ...] = ()
    """Those that a hold protects, or that a drain or an acknowledged rule would cost."""


class _Shared(NamedTuple):
    """The part of a forecast that holds for every node with the same layers and hardware."""

    current: Composition
    wanted: Composition
    review: Review
    changes: tuple[ValueChange, ...]
    remarks: tuple[Remark, ...]


class Forecaster:
    """Composes once for each kind of node. Only the pods are looked at node by node."""

    def __init__(self, reports: Mapping[str, Report], pods: Iterable[Pod]) -> None:
        self._reports = reports
        self._shared: dict[tuple[object, ...], _Shared] = {}
        self.pods: dict[str, list[Pod]] = defaultdict(list)
        for pod in pods:
            if not pod.ended:
                self.pods[pod.spec.node_name].append(pod)

    def forecast(
        self, goal: Goal, member: Member, before: Sequence[Revision], after: Sequence[Revision]
    ) -> Forecast:
        report = self._reports.get(member.name) or Report()
        key = (goal.name, *before, None, *after, kind_of(report), member.status.active)
        try:
            if key not in self._shared:
                self._shared[key] = _compose(goal, report, before, after, member.status.active)
            return self._with_pods(self._shared[key], goal, member, report.facts)
        except (KubedialError, ValueError, ArithmeticError) as error:  # A report is untrusted.
            return Forecast(
                Outcome.UNKNOWN, remarks=(Remark(reason="NoReport", message=str(error)),)
            )

    def _with_pods(self, shared: _Shared, goal: Goal, member: Member, facts: HostFacts) -> Forecast:
        objections, pods = list(shared.review.objections), self.pods.get(member.name, [])
        overridden: list[Objection] = []
        if shared.wanted.effective and not shared.review.unchanged and pods:
            occupancy = occupancy_of(member.node, pods)
            effective = (shared.current.effective, shared.wanted.effective)
            for each in pod_objections(*effective, facts, occupancy):
                acknowledged = each.rule in goal.profile.spec.acknowledge
                (overridden if acknowledged else objections).append(each)
        outcome = _outcome(shared.review, objections, goal)
        harmed = [name for each in (*objections, *overridden) for name in each.pods]
        if outcome is Outcome.DRAIN or any(each.reason == "DrainRequired" for each in objections):
            harmed += [pod.full_name for pod in pods if pod.drainable]
        remarks = (
            *(_remark(each, each.reason) for each in objections),
            *(_remark(each, "Acknowledged") for each in overridden),
            *shared.remarks,
        )
        return Forecast(outcome, shared.changes, remarks, tuple(dict.fromkeys(harmed)))


def _outcome(shared: Review, objections: list[Objection], goal: Goal) -> Outcome:
    if shared.outcome == "refuse":
        return Outcome.REFUSED
    if not objections:
        return Outcome.NO_RESTART if shared.unchanged else Outcome.RESTART
    curable = goal.policy.drain is not None and all(each.needs_drain for each in objections)
    return Outcome.DRAIN if curable else Outcome.HELD


def _remark(objection: Objection, reason: str) -> Remark:
    # The pods are listed apart, for all nodes of a group together.
    message = objection.message.partition("; at risk: ")[0]
    field = format_path(objection.field)
    return Remark(reason=reason, rule=objection.rule, field=field, message=message)


def kind_of(report: Report) -> bytes:
    facts, layers = report.facts, report.layers
    given = layers.flags if layers else ()
    flags = tuple(f.partition("=")[0] if f.startswith(IDENTITY_FLAGS) else f for f in given)
    alike = replace(
        facts,
        memory_bytes=(facts.memory_bytes or 0) // _SIZE_STEP,
        ephemeral_storage_bytes=(facts.ephemeral_storage_bytes or 0) // _SIZE_STEP,
        pod_cidrs=tuple(cidr.partition("/")[2] for cidr in facts.pod_cidrs or ()),
    )
    return msgspec.json.encode(
        replace(report, facts=alike, layers=layers and replace(layers, flags=flags))
    )


def composition_of(
    report: Report, revisions: Sequence[Revision], active: AssignmentRef | None = None
) -> Composition:
    """What the node that made this report would make of these revisions."""
    if report.layers is None:
        raise KubedialError(report.problem or "its agent has not reported its configuration")
    if known_release(report.kubelet_version) is None:
        raise KubedialError(f"kubedial does not know its kubelet, {report.kubelet_version!r}")
    release = Release.parse(report.kubelet_version)
    forms = []
    for revision in revisions:
        if (form := revision.for_node(release, active)) is None:
            raise KubedialError(revision.lacking(release))
        forms.append(form)
    return compose(forms, report.layers.layers(), release, report.facts)


def _compose(
    goal: Goal,
    report: Report,
    before: Sequence[Revision],
    after: Sequence[Revision],
    active: AssignmentRef | None,
) -> _Shared:
    current, wanted = (composition_of(report, each, active) for each in (before, after))
    verdict = review(
        current,
        wanted,
        report.facts,
        Occupancy(),
        acknowledged=(*goal.profile.spec.acknowledge, *taken_for_granted(after)),
    )
    release = Release.parse(report.kubelet_version)
    if forbidden := policy_objection(
        report.policy, wanted.values, wanted.layers, release, [current.values]
    ):
        verdict = replace(verdict, objections=(forbidden,))
    changes = tuple(
        ValueChange(
            field=format_path(each.field),
            before=each.before,
            after=each.after,
            needs=each.needs,
            profile=wanted.profiles.get(each.field, ""),
        )
        for each in verdict.changes
    )
    return _Shared(current, wanted, verdict, changes, tuple(_masked(goal, wanted, verdict, after)))


def _masked(
    goal: Goal, wanted: Composition, verdict: Review, revisions: Sequence[Revision]
) -> Iterable[Remark]:
    """The profile's values that will have no effect, beyond those that hold the node."""
    objected = {each.field for each in verdict.objections}
    for each in wanted.unapplied:
        if wanted.profiles.get(each.field) == goal.name and each.field not in objected:
            field = format_path(each.field)
            yield Remark(reason="NotApplied", rule=each.rule, field=field, message=each.message)
    for path, value in values_of(goal.revision).items() if goal.revision in revisions else ():
        winner = wanted.profiles.get(path, goal.name)
        if winner != goal.name and wanted.values[path] != value:
            message = f"{format_path(path)} is set by profile {winner}, which has a higher priority"
            yield Remark(reason="Overridden", field=format_path(path), message=message)
