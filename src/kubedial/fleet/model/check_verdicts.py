"""Works out what one check says at this moment. `rollout/checks.py` follows that over time."""

import math
from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

from kubedial.api.checks import MAX_NAMED_NODES, Check, CheckReason, CheckResult
from kubedial.api.meta import clipped
from kubedial.api.queries import Answer, Query, Sample, build_query
from kubedial.engine.words import format_list

Ask = Callable[[Query], Answer]


class Scope(NamedTuple):
    """The nodes and the times that a check is about."""

    nodes: tuple[str, ...]
    """The nodes that have the change. Before the first change, they are all the selected ones."""
    others: tuple[str, ...] = ()
    """The selected nodes that do not have it yet."""
    started_at: datetime | None = None
    """A time just before the first change, or None while no node has the change."""
    last_batch_at: datetime | None = None


class Reading(NamedTuple):
    reason: CheckReason
    detail: str
    value: str = ""

    def to_result(self, check: Check, scope: Scope) -> CheckResult:
        verb = {"Pass": "passes", "Fail": "fails", "Unknown": "has no verdict"}[self.reason.verdict]
        message = f"check {check.name} {verb} on {format_list(scope.nodes, 3)}: {self.detail}"
        return CheckResult(
            name=check.name,
            verdict=self.reason.verdict,
            reason=self.reason.value,
            message=clipped(message),
            value=self.value,
            nodes=scope.nodes[:MAX_NAMED_NODES],
            node_count=len(scope.nodes),
        )


def build_overridden_result(check: Check) -> CheckResult:
    reason, message = CheckReason.OVERRIDDEN, f"check {check.name} is overridden for this revision"
    return CheckResult(
        name=check.name, verdict=reason.verdict, reason=reason.value, message=message
    )


def read_check(check: Check, scope: Scope, ask: Ask) -> Reading:
    """Return the check's reading. It is UNHEALTHY only if it did not fail before the change."""
    present = _measure(check, scope, None, ask)
    if present.reason is not CheckReason.UNHEALTHY:
        return present
    if scope.started_at is None:
        return present._replace(reason=CheckReason.ALREADY_UNHEALTHY)
    # These few nodes may have failed all along, although the selected nodes passed as a whole.
    past = _measure(check, scope, scope.started_at, ask)
    if past.reason is CheckReason.UNHEALTHY:
        return present._replace(reason=CheckReason.ALREADY_UNHEALTHY)
    return past if past.reason in (CheckReason.NOT_ASKED, CheckReason.NO_ANSWER) else present


def _measure(check: Check, scope: Scope, at: datetime | None, ask: Ask) -> Reading:
    answer = ask(build_query(check, scope.nodes, at))
    if answer.problem:
        return Reading(*answer.problem)
    if check.alerts:
        if answer.highest:
            return Reading(CheckReason.UNHEALTHY, f"alert {answer.highest.labels} is firing")
        return Reading(CheckReason.HEALTHY, "none of its alerts is firing")
    if _is_empty(answer):
        reason = CheckReason.HEALTHY if check.on_empty == "Pass" else CheckReason.NO_DATA
        return Reading(reason, "the query returns no data")
    if not (check.compare and scope.started_at):
        return _apply_bounds(check, answer, answer if check.compare else None, "the same nodes")
    reference, title = _find_reference(check, scope, at, ask)
    if reference.problem:
        return Reading(*reference.problem)
    if _is_empty(reference) and check.on_empty == "Pass":  # As for a counter of errors.
        reference = reference._replace(lowest=Sample(0), highest=Sample(0))
    if reference.highest is None:
        reason = CheckReason.NO_DATA if _is_empty(reference) else CheckReason.NOT_A_NUMBER
        return Reading(reason, f"the query returns no number for {title}")
    return _apply_bounds(check, answer, reference, title)


def _find_reference(
    check: Check, scope: Scope, at: datetime | None, ask: Ask
) -> tuple[Answer, str]:
    """Return what to compare with: the other nodes if they have data, or else an earlier time."""
    if not scope.others:
        earlier = at or scope.last_batch_at
        return ask(build_query(check, scope.nodes, earlier)), "the time before the last batch"
    answer = ask(build_query(check, scope.others, at))
    if answer.problem or not _is_empty(answer) or check.on_empty == "Pass":
        return answer, "the other nodes"
    return ask(build_query(check, scope.nodes, scope.started_at)), "the time before the change"


def _is_empty(answer: Answer) -> bool:
    return answer.highest is None and answer.not_a_number is None


def _apply_bounds(check: Check, answer: Answer, reference: Answer | None, title: str) -> Reading:
    """Hold the highest value to `max` and the lowest to `min`, so that every series is judged."""
    against = reference or Answer(answer.asked_at)
    readings = [
        _apply_bound(check, side, bound, sample, base, title)
        for side, bound, sample, base in (
            ("max", check.max, answer.highest, against.highest),
            ("min", check.min, answer.lowest, against.lowest),
        )
        if bound is not None and sample is not None
    ]
    if nan := answer.not_a_number:
        detail = f"the value{_name_series(nan)} is NaN"
        readings.append(Reading(CheckReason.NOT_A_NUMBER, detail, "NaN"))
    return min(readings, key=lambda each: ("Fail", "Unknown", "Pass").index(each.reason.verdict))


def _apply_bound(
    check: Check, side: str, bound: float, sample: Sample, base: Sample | None, title: str
) -> Reading:
    value, what = sample.value, f"the value{_name_series(sample)} is {_format(sample.value)}"
    if base is not None:
        is_ratio = check.compare == "Ratio"
        value = _divide(sample.value, base.value) if is_ratio else sample.value - base.value
        kind = "ratio" if is_ratio else "difference"
        what += f" against {_format(base.value)} for {title}, a {kind} of {_format(value)}"
    if math.isnan(value):
        return Reading(CheckReason.NOT_A_NUMBER, what, "NaN")
    holds = value <= bound if side == "max" else value >= bound
    reason = CheckReason.HEALTHY if holds else CheckReason.UNHEALTHY
    return Reading(reason, f"{what}, and the {side} is {_format(bound)}", _format(value))


def _divide(value: float, base: float) -> float:
    if base == 0:  # No errors here and none there is no difference, and not an unknown one.
        return math.copysign(math.inf, value) if value else 1
    return value / base


def _name_series(sample: Sample) -> str:
    return f" of {sample.labels}" if sample.labels else ""


def _format(value: float) -> str:
    return f"{value:.6g}"
