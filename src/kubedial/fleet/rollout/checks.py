"""Follows a rollout's checks on metrics over time, and says whether it may go on or has failed.

The answers come from the controller's memory, and a new controller simply asks again. What it
could not ask again, such as how long a check has been failing, is in the profile's status.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from kubedial.api.checks import Check, CheckReason, CheckResult, ChecksStatus
from kubedial.api.meta import clipped, find_condition
from kubedial.api.profile import OVERRIDE_CHECKS, KubeletProfile, Problem, Reason
from kubedial.api.queries import Answer, Query
from kubedial.api.remedies import CHECK_REMEDIES, OVERRIDE_CHECK
from kubedial.fleet.model.check_verdicts import Reading, Scope, build_overridden_result, read_check
from kubedial.fleet.model.nodes import UNCHANGED, Fleet, duration
from kubedial.fleet.model.revisions import digest
from kubedial.fleet.rollout.node_states import NodeRolloutState, RolloutState
from kubedial.fleet.rollout.targets import Direction, Obstacle, RolloutTarget

CHECK_FAILED = "CheckFailed"

_SHORTEST_INTERVAL, _LONGEST_INTERVAL = timedelta(seconds=1), timedelta(seconds=15)
_ANSWER_LIFETIME = timedelta(seconds=90)
_REWRITE_AFTER = timedelta(minutes=2)
"""How often the status is written if only the values have changed."""
_CLOCK_ERROR = timedelta(seconds=2)
"""Prometheus stamps its samples by another clock than ours."""
_STALLED_AFTER = timedelta(minutes=10)
_PROFILE_REASONS: dict[str, Reason] = {
    CheckReason.UNHEALTHY: Reason.CHECK_FAILING,
    CheckReason.ALREADY_UNHEALTHY: Reason.CHECK_ALREADY_FAILING,
    CheckReason.NO_SERVER: Reason.CHECK_UNUSABLE,
    CheckReason.QUERY_REFUSED: Reason.CHECK_UNUSABLE,
}
_NOT_ASKED = (CheckReason.NOT_ASKED, "Prometheus has not answered yet")


class Judgement(NamedTuple):
    """What the checks say about a rollout. The defaults are for one that they do not judge."""

    status: ChecksStatus | None = None
    queries: Mapping[Query, timedelta] = {}
    """What to ask, and how often."""
    obstacle: Obstacle | None = None
    """What forbids the rollout to start on a further node, and to complete."""
    failure: Problem | None = None


class _Nodes(NamedTuple):
    changed: tuple[str, ...]
    """The nodes that have the change on trial, or have promoted it."""
    others: tuple[str, ...]
    promoted: list[str]


class _Run(NamedTuple):
    """One check in one pass."""

    result: CheckResult
    counts: bool
    """It passes, on an answer that is late enough for the rollout to go on."""
    failure: Problem | None = None
    queries: Sequence[Query] = ()
    interval: timedelta = _LONGEST_INTERVAL


class _Asker:
    """Looks up the answers for one check, and notes which ones were wanted."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self.wanted: list[Query] = []
        self.asked_at = fleet.now
        """When the oldest of the answers about the present was asked for."""

    def __call__(self, query: Query) -> Answer:
        self.wanted.append(query)
        answer = (self._fleet.answers or {}).get(query)
        if answer is None or answer.asked_at < self._fleet.now - _ANSWER_LIFETIME:
            return Answer(self._fleet.now, problem=_NOT_ASKED)
        if query.at is None:
            self.asked_at = min(self.asked_at, answer.asked_at)
        return answer


def list_overridden(profile: KubeletProfile, revision: str) -> list[str]:
    """Return the names of the checks that the operator has overridden for this revision."""
    named, _, names = profile.metadata.annotations.get(OVERRIDE_CHECKS, "").partition("/")
    return [name.strip() for name in names.split(",") if name] if named == revision else []


def keep_results(target: RolloutTarget) -> Judgement:
    """Return a judgement that holds nothing up, and keeps the last results in the status."""
    old = target.profile.status
    is_kept = target.policy.checks and old.revision == target.revision.revision
    return Judgement(old.checks if is_kept and target.direction is Direction.FORWARD else None)


def judge(rollout: RolloutState, fleet: Fleet) -> Judgement:
    """Return what the checks say. They judge only a new revision, and never a way back."""
    target = rollout.target
    if target.rejections or not (target.policy.checks and target.has_new_revision):
        return keep_results(target)
    nodes, stop = _sort_nodes(rollout), target.blocked_by or target.outside_window
    if not (nodes.changed or rollout.changing) and (stop or not target.selected):
        # Nothing is asked until it could start, and it must not complete unjudged meanwhile.
        return Judgement(obstacle=stop)
    old = keep_results(target).status
    new = _begin_status(rollout, old, nodes, fleet.now.replace(microsecond=0))
    scope = Scope(_list_baseline_nodes(target))
    if nodes.changed:
        scope = Scope(nodes.changed, nodes.others, new.started_at, new.last_batch_at)
    runs = [_run_check(each, target, scope, old, new, fleet) for each in target.policy.checks]
    new = replace(new, results=tuple(run.result for run in runs))
    failure = next((run.failure for run in runs if run.failure), None)
    # The rollout goes on only from what a controller that takes over would find in the status.
    is_recorded = old is not None and _list_facts(old) == _list_facts(new)
    awaited = [run.result for run in runs if not (run.counts and is_recorded)]
    is_last = failure or (rollout.finished and not awaited)
    if old and is_recorded and not is_last and fleet.now < old.updated_at + _REWRITE_AFTER:
        new = old
    obstacle = _find_trouble(new, target, fleet.now) or _describe_wait(awaited, fleet.now)
    queries = {query: run.interval for run in runs for query in run.queries}
    return Judgement(new, queries, obstacle, failure)


def _run_check(
    check: Check,
    target: RolloutTarget,
    scope: Scope,
    old: ChecksStatus | None,
    new: ChecksStatus,
    fleet: Fleet,
) -> _Run:
    if check.name in list_overridden(target.profile, target.revision.revision):
        return _Run(build_overridden_result(check), counts=True)
    earlier = old.results if old and old.rollout == new.rollout else ()
    before = next((each for each in earlier if each.name == check.name and each.since), None)
    ask = _Asker(fleet)
    reading = read_check(check, scope, ask)
    result = _follow(check, reading, scope, before, ask.asked_at)
    if new.promoted and not (before and old and old.promoted == new.promoted):
        # A node that has just promoted the change has had it for one soak.
        rest = max(duration(check.delay) - duration(target.policy.soak), timedelta())
        time = new.updated_at + rest
        result = replace(result, counts_from=max(result.counts_from or time, time))
    # A command has no answers, and takes the controller's word.
    passes = (result.verdict if fleet.answers is None else reading.reason.verdict) == "Pass"
    counts = passes and ask.asked_at >= (result.counts_from or ask.asked_at)
    has_lasted = ask.asked_at - (result.since or ask.asked_at) >= duration(check.fail_after)
    has_failed = reading.reason is CheckReason.UNHEALTHY and has_lasted
    failure = _build_failure(result, reading, check) if has_failed else None
    return _Run(result, counts, failure, ask.wanted, _choose_interval(check))


def _sort_nodes(rollout: RolloutState) -> _Nodes:
    target, changed, others, promoted = rollout.target, [], [], []
    revision = target.revision.revision
    for name, node in sorted(target.selected.items()):
        step = node.steps.get(target.name)
        if node.promoted(target.name) == revision:
            # A node on which the revision altered no value says nothing about it.
            if step is None or (step.outcome or node.outcome) != UNCHANGED:
                changed.append(name)
                promoted.append(name)
        elif step and step.revision == revision == node.active.get(target.name):
            changed.append(name)
        elif node.up:
            others.append(name)
    return _Nodes(tuple(changed), tuple(others), promoted)


def _list_baseline_nodes(target: RolloutTarget) -> tuple[str, ...]:
    """Return the nodes that have to pass before the first change.

    Those with an abandoned revision are left out, or its harm would keep its correction from them.
    """
    active = {name: node.active.get(target.name) for name, node in target.selected.items()}
    names = [name for name, each in active.items() if not each or target.has_completed(each)]
    return tuple(sorted(names or active))


def _begin_status(
    rollout: RolloutState, old: ChecksStatus | None, nodes: _Nodes, now: datetime
) -> ChecksStatus:
    """Return the status without its results. A time stands still once the next step has begun."""
    started_at = last_batch_at = just_before = now - _CLOCK_ERROR
    starting = [entry.node.name for entry in rollout.changing if entry.current]
    if old and (nodes.changed or starting):
        started_at = old.started_at
        last_batch_at = just_before if set(nodes.others).difference(starting) else old.last_batch_at
    elif nodes.changed:
        # The checks were added in mid-rollout, which began when Ready became false.
        ready = find_condition(rollout.target.profile.status.conditions, "Ready")
        started_at = last_batch_at = ((ready and ready.last_transition_time) or now) - _CLOCK_ERROR
    return ChecksStatus(
        rollout=rollout.target.rollout_id,
        results=(),
        updated_at=now,
        started_at=started_at,
        last_batch_at=last_batch_at,
        promoted=digest(nodes.promoted) if nodes.promoted else "",
    )


def _follow(
    check: Check, reading: Reading, scope: Scope, before: CheckResult | None, asked_at: datetime
) -> CheckResult:
    """Return the result of the reading, with the times that follow from the result before it."""
    if before and reading.reason is CheckReason.NOT_ASKED:
        return before
    result, time = reading.to_result(check, scope), asked_at.replace(microsecond=0)
    if before is None:
        return replace(result, since=time)
    counts_from = before.counts_from
    # One good answer is not enough: the value may waver, and a server that has just restarted
    # answers from the samples that it had before.
    if result.verdict == "Pass" != before.verdict and before.reason != CheckReason.NOT_ASKED:
        counts_from = max(counts_from or time, time + duration(check.delay))
    since = before.since if before.reason == result.reason else time
    return replace(result, since=since, counts_from=counts_from)


def _choose_interval(check: Check) -> timedelta:
    quarter = min(duration(check.delay), duration(check.fail_after)) / 4
    return min(max(quarter, _SHORTEST_INTERVAL), _LONGEST_INTERVAL)


def _build_failure(result: CheckResult, reading: Reading, check: Check) -> Problem:
    message = f"check {check.name} kept failing for {check.fail_after}: {reading.detail}"
    return Problem(
        state=NodeRolloutState.FAILED.value,
        reason=CHECK_FAILED,
        message=clipped(message),
        count=result.node_count,
        nodes=result.nodes,
    )


def _list_facts(status: ChecksStatus) -> object:
    """Return the parts of the status whose change is worth a write at once."""
    results = [(e.name, e.reason, e.nodes, e.since, e.counts_from) for e in status.results]
    return status.rollout, status.promoted, results


def _find_trouble(status: ChecksStatus, target: RolloutTarget, now: datetime) -> Obstacle | None:
    """Return an obstacle if a check has been asked, and does not pass."""
    troubled = [
        each
        for each in status.results
        if each.verdict != "Pass" and each.reason != CheckReason.NOT_ASKED
    ]
    if not troubled:
        return None
    result = min(troubled, key=lambda e: (e.reason != CheckReason.UNHEALTHY, e.verdict != "Fail"))
    is_old = result.since is not None and now >= result.since + _STALLED_AFTER
    fix = advise_on(result, target.name)
    return Obstacle(find_reason(result), result.message, fix, overdue=is_old)


def find_reason(result: CheckResult) -> Reason:
    """Return the profile's reason for a check that does not pass."""
    return _PROFILE_REASONS.get(result.reason, Reason.CHECK_UNKNOWN)


def advise_on(result: CheckResult, profile: str) -> str:
    override = OVERRIDE_CHECK.format(profile=profile, check=result.name)
    return f"{CHECK_REMEDIES.get(result.reason, '')} {override}".lstrip()


def _describe_wait(awaited: list[CheckResult], now: datetime) -> Obstacle | None:
    if not awaited:
        return None
    last = max(awaited, key=lambda each: each.counts_from or now)
    problem = f"waiting for check {last.name} to pass"
    if last.counts_from and last.counts_from > now:
        problem += f" at {last.counts_from:%H:%M:%S %Z}, when harm would have had time to show"
    return Obstacle(Reason.AWAITING_CHECKS, problem)
