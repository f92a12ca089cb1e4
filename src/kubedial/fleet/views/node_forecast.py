"""Predicts what a change would do to each node, by running the agent's checks on its report."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from msgspec.structs import asdict, replace

from kubedial.api.budgets import DisruptionBudget
from kubedial.api.core import Pod
from kubedial.api.meta import Model
from kubedial.api.nodeconfig import AssignmentRef, Revision
from kubedial.api.profile import Drain
from kubedial.api.report import Report
from kubedial.api.workloads import build_occupancy
from kubedial.engine.change.compose import AcknowledgedBy, Composition, add_implied_acknowledgements
from kubedial.engine.change.difference import diff
from kubedial.engine.change.flag_changes import FlagChange, diff_flag_edits
from kubedial.engine.change.gate import NodeView, ProposedChange, check_restart
from kubedial.engine.change.kubelet_inputs import KubeletInputs
from kubedial.engine.change.launcher_info import KUBELET_SERVICE
from kubedial.engine.change.pod_risk import depends_on_use
from kubedial.engine.change.policy import find_weakenings
from kubedial.engine.change.review import Objection, Review, occupancy_objections
from kubedial.engine.facts import HostFacts
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.loading.flags import flag_value
from kubedial.engine.schema import Needs
from kubedial.errors import KubedialError
from kubedial.fleet.model.evictions import FIXES, Hazard, find_hazards
from kubedial.fleet.model.nodes import FleetNode
from kubedial.fleet.model.reported_config import compose_from_report, compute_kind
from kubedial.fleet.model.revisions import read_values
from kubedial.fleet.rollout.drains import DRAIN_BLOCKED
from kubedial.fleet.rollout.targets import RolloutTarget
from kubedial.fleet.views.allocatable import AllocatableChange, compare_allocatable

_NODE_BY_NODE = ("PodsAtRisk", "NoRoomForPods")
_LABELS = ("--node-labels",)


class Outcome(StrEnum):
    REFUSED = "Refused"
    HELD = "Held"
    DRAIN = "Drain"
    RESTART = "Restart"
    NO_RESTART = "NoRestart"
    UNKNOWN = "Unknown"
    """The node has no usable report."""
    UP_TO_DATE = "UpToDate"


class ValueChange(Model, frozen=True, kw_only=True):
    field: str
    before: Any
    after: Any
    needs: Needs
    profile: str = ""
    """The profile that sets the new value, if one does."""
    weakens_security: str = ""
    """How the change weakens security, if it does."""


class Remark(Model, frozen=True, kw_only=True):
    reason: str
    rule: str = ""
    field: str = ""
    message: str


class MarkedPod(Hazard, frozen=True, kw_only=True):
    """A pod that a drain would destroy with the profile's consent, or that would block it."""

    node: str
    blocks_drain: bool
    fix: str


class Forecast(NamedTuple):
    outcome: Outcome
    changes: tuple[ValueChange, ...] = ()
    remarks: tuple[Remark, ...] = ()
    pods: tuple[str, ...] = ()
    """The pods that a hold protects, or that a drain or an acknowledged rule would cost."""
    marked: tuple[MarkedPod, ...] = ()
    flags: tuple[FlagChange, ...] = ()
    allocatable: tuple[AllocatableChange, ...] = ()


class _Shared(NamedTuple):
    """The part of a forecast that holds for every node with the same layers and hardware."""

    current: Composition
    wanted: Composition
    review: Review
    changes: tuple[ValueChange, ...]
    flags: tuple[FlagChange, ...]
    remarks: tuple[Remark, ...]


class Forecaster:
    """Checks a change once for each kind of node. Only the pods are checked node by node."""

    def __init__(
        self,
        reports: Mapping[str, Report],
        pods: Iterable[Pod],
        budgets: Iterable[DisruptionBudget] | None = (),
    ) -> None:
        """`budgets` is None if the user may not list them."""
        self._reports = reports
        self._knows_budgets = budgets is not None
        self._budgets: dict[str, list[DisruptionBudget]] = defaultdict(list)
        for budget in budgets or ():
            self._budgets[budget.metadata.namespace].append(budget)
        self._shared: dict[tuple[object, ...], _Shared] = {}
        self.pods: dict[str, list[Pod]] = defaultdict(list)
        for pod in pods:
            if not pod.ended:
                self.pods[pod.spec.node_name].append(pod)

    def forecast(
        self,
        target: RolloutTarget,
        node: FleetNode,
        before: Sequence[Revision],
        after: Sequence[Revision],
        acknowledged_by: AcknowledgedBy | None = None,
    ) -> Forecast:
        report = self._reports.get(node.name) or Report()
        rules = add_implied_acknowledgements(acknowledged_by or {}, after)
        active = node.status.active
        key = (target.name, *before, None, *after, compute_kind(report), active, *rules.items())
        if report.layers and any(_LABELS in read_values(each) for each in (*before, *after)):
            key += (flag_value(report.layers.flags, *_LABELS),)  # A kind leaves its value out.
        try:
            if key not in self._shared:
                self._shared[key] = _check_kind(target, report, before, after, active, rules)
            return self._with_pods(self._shared[key], target, node, report.facts)
        except (KubedialError, ValueError, ArithmeticError) as error:  # A report is untrusted.
            remark = Remark(reason="NoReport", message=str(error))
            return Forecast(Outcome.UNKNOWN, remarks=(remark,))

    def _with_pods(
        self, shared: _Shared, target: RolloutTarget, node: FleetNode, facts: HostFacts
    ) -> Forecast:
        objections, pods = list(shared.review.objections), self.pods.get(node.name, [])
        overridden: list[Objection] = []
        allocatable: tuple[AllocatableChange, ...] = ()
        if not shared.review.unchanged:
            occupancy = build_occupancy(node.kube_node, pods)
            for each in occupancy_objections(shared.current, shared.wanted, facts, occupancy):
                acknowledged = each.rule in target.profile.spec.acknowledge
                (overridden if acknowledged else objections).append(each)
            if (old := shared.current.effective) and (new := shared.wanted.effective):
                allocatable = tuple(compare_allocatable(node.name, old, new, facts, occupancy))
        objections.sort(key=lambda each: each.outcome != "refuse")
        outcome = _choose_outcome(shared.review, objections, target)
        harmed = [name for each in (*objections, *overridden) for name in each.pods]
        if outcome is Outcome.DRAIN or any(each.reason == "DrainRequired" for each in objections):
            harmed += [pod.full_name for pod in pods if pod.drainable]
        remarks = (
            *(_build_remark(each, each.reason) for each in objections),
            *(_build_remark(each, "Acknowledged") for each in overridden),
            *shared.remarks,
        )
        at_risk = tuple(dict.fromkeys(harmed))
        forecast = Forecast(
            outcome, shared.changes, remarks, at_risk, (), shared.flags, allocatable
        )
        drain = target.policy.drain if outcome is Outcome.DRAIN else None
        return self._with_drain(forecast, node.name, drain) if drain else forecast

    def _with_drain(self, forecast: Forecast, node: str, drain: Drain) -> Forecast:
        pods = self.pods.get(node, [])
        namespaces = {pod.metadata.namespace for pod in pods}
        budgets = [budget for each in namespaces for budget in self._budgets.get(each, ())]
        marked = tuple(
            MarkedPod(
                **asdict(each), node=node, blocks_drain=each.blocks(drain), fix=FIXES[each.cause]
            )
            for each in find_hazards(pods, budgets)
        )
        outcome, remarks = forecast.outcome, forecast.remarks
        if any(each.blocks_drain for each in marked):
            blocked = Remark(reason=DRAIN_BLOCKED, message="nothing would be evicted")
            outcome, remarks = Outcome.HELD, (*remarks, blocked)
        if not self._knows_budgets:
            message = "you may not list poddisruptionbudgets, and one could block the drain"
            remarks += (Remark(reason="BudgetsUnknown", message=message),)
        return forecast._replace(outcome=outcome, remarks=remarks, marked=marked)


def _choose_outcome(shared: Review, objections: list[Objection], target: RolloutTarget) -> Outcome:
    if any(each.outcome == "refuse" for each in objections):
        return Outcome.REFUSED
    if not objections:
        return Outcome.NO_RESTART if shared.unchanged else Outcome.RESTART
    curable = target.policy.drain is not None and all(each.needs_drain for each in objections)
    return Outcome.DRAIN if curable else Outcome.HELD


def _build_remark(objection: Objection, reason: str) -> Remark:
    # The message ends with this node's pods. A plan lists those of a whole group of nodes instead.
    message = objection.message.partition("; at risk: ")[0]
    field = format_path(objection.field)
    return Remark(reason=reason, rule=objection.rule, field=field, message=message)


def _check_kind(
    target: RolloutTarget,
    report: Report,
    before: Sequence[Revision],
    after: Sequence[Revision],
    active: AssignmentRef | None,
    acknowledged_by: AcknowledgedBy,
) -> _Shared:
    current, wanted = (
        compose_from_report(report, each, active).assume_acknowledged(acknowledged_by)
        for each in (before, after)
    )
    node = NodeView(
        next_start=KubeletInputs(program="", version=report.kubelet_version, layers=current.layers),
        launcher=report.launcher or KUBELET_SERVICE,
        policy=report.policy,
        read_facts=lambda _: report.facts,
        flags_unavailable=report.flags_unavailable,
    )
    change = ProposedChange(
        active=current.values,
        wanted=wanted.values,
        accepted=[current.values],
        owners=wanted.profiles,
        acknowledged=target.profile.spec.acknowledge,
        acknowledged_by=acknowledged_by,
    )
    verdict = check_restart(node, change)
    # These are found again for each node, with its pods and huge pages.
    of_any_node = (each for each in verdict.objections if each.reason not in _NODE_BY_NODE)
    verdict = replace(verdict, objections=tuple(of_any_node))
    old, new = current.effective, wanted.effective
    dangers = find_weakenings(old, new) if old and new else {}
    changes = tuple(
        ValueChange(
            field=format_path(each.field),
            before=each.before,
            after=each.after,
            needs=each.needs,
            profile=wanted.profiles.get(each.field, ""),
            weakens_security=dangers.get(each.field, ""),
        )
        for each in (diff(old, new) if old and new else ())
    )
    remarks = tuple(_remark_on_unused_values(target, wanted, verdict, after))
    if old and new and depends_on_use(old, new, report.facts):  # No report has the current usage.
        message = "the node will also hold the change if more is in use than the new values allow"
        remarks += (Remark(reason="CheckedOnNode", message=message),)
    edits = diff_flag_edits(current.layers, wanted.layers, wanted.profiles)
    flags = tuple(each for each in edits if each.action == "Set" or each.before != each.after)
    return _Shared(current, wanted, verdict, changes, flags, remarks)


def _remark_on_unused_values(
    target: RolloutTarget, wanted: Composition, verdict: Review, revisions: Sequence[Revision]
) -> Iterable[Remark]:
    """Yield the profile's values that will have no effect, except those that hold the node."""
    objected = {each.field for each in verdict.objections}
    for each in wanted.unapplied:
        if wanted.profiles.get(each.field) == target.name and each.field not in objected:
            field = format_path(each.field)
            yield Remark(reason="NotApplied", rule=each.rule, field=field, message=each.message)
    for path, value in read_values(target.revision).items() if target.revision in revisions else ():
        winner = wanted.profiles.get(path, target.name)
        if winner != target.name and wanted.values[path] != value:
            message = f"{format_path(path)} is set by profile {winner}, which has a higher priority"
            yield Remark(reason="Overridden", field=format_path(path), message=message)
