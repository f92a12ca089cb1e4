"""The agent's state as the status of its NodeKubeletConfig. Pure."""

from collections.abc import Iterable, Iterator
from datetime import timedelta

import msgspec

from kubedial.agent.change import failure_of, is_active, is_frozen
from kubedial.agent.health import hangs
from kubedial.agent.observation import Observation
from kubedial.agent.state import State, Trial
from kubedial.agent.trial import remaining_soak
from kubedial.api.meta import Condition, clipped, with_transition_times
from kubedial.api.nodeconfig import (
    MAX_LISTED,
    Drift,
    DriftKind,
    NodeConfigSpec,
    NodeConfigStatus,
    NodeError,
    NodeState,
    TrialStatus,
    UnappliedValue,
)
from kubedial.engine.compose import Unapplied
from kubedial.engine.fieldpaths import format_path

_PAUSED = NodeError(
    reason="AgentPaused", message="the agent is paused. On the node: kubedial agent resume"
)
_FROZEN = NodeError(reason="Frozen", message="the node or the whole fleet is frozen")


def status_of(
    state: State,
    seen: Observation,
    spec: NodeConfigSpec,
    *,
    generation: int,
    hold: NodeError | None,
    unapplied: Iterable[Unapplied],
    drift: Iterable[Drift],
    more_conditions: Iterable[Condition],
    previous: NodeConfigStatus,
) -> NodeConfigStatus:
    """Equal to `previous` unless something has happened, so that a node at rest writes nothing."""
    standing, error = _standing(state, seen, spec, hold)
    values = tuple(
        UnappliedValue(
            field=clipped(format_path(each.field), 512),
            rule=each.rule,
            message=clipped(each.message),
        )
        for each in (*state.active.left_out, *unapplied)
    )
    gravest_first = sorted(drift, key=lambda each: list(DriftKind).index(DriftKind(each.kind)))
    conditions = (
        msgspec.structs.replace(each, observed_generation=generation)
        for each in (
            *_conditions(state, seen, spec, standing, error, gravest_first),
            *more_conditions,
        )
    )
    trial = state.trial
    return NodeConfigStatus(
        observed_generation=generation,
        state=standing.value,
        assigned=state.assigned,
        active=state.active.label.assignment,
        last_known_good=state.last_known_good.label.assignment,
        error=error,
        trial=_trial_status(trial, seen, previous.trial) if trial and not trial.undone else None,
        unchanged=state.unchanged and state.trial is None,
        unapplied=values[:MAX_LISTED],
        drift=tuple(gravest_first[:MAX_LISTED]),
        conditions=with_transition_times(conditions, previous.conditions, seen.date),
    )


def _standing(
    state: State, seen: Observation, spec: NodeConfigSpec, hold: NodeError | None
) -> tuple[NodeState, NodeError | None]:
    assignment, trial = spec.assignment, state.trial
    if trial and trial.setback:
        error = trial.setback.error
        if hold and not trial.undone:
            message = clipped(f"{error.message}. The undo has to wait: {hold.message}")
            return NodeState.ROLLING_BACK, msgspec.structs.replace(hold, message=message)
        return NodeState.ROLLING_BACK, error
    if assignment and (failure := failure_of(state, assignment, seen)):
        return failure.verdict, failure.error
    pending = not is_active(state, assignment) if assignment else False
    if (pending or trial) and is_frozen(spec, seen):
        return NodeState.FROZEN, _PAUSED if seen.paused else _FROZEN
    if pending:
        return NodeState.HELD, hold
    if trial:
        return NodeState.TRIAL, hold or trial.watch.trouble
    if state.assigned != state.active.label.assignment:
        return _without_spec(state)
    return NodeState.PROMOTED, hold


def _without_spec(state: State) -> tuple[NodeState, NodeError | None]:
    """The last assignment did not become active, and now there is none."""
    if state.failures:
        return state.failures[-1].verdict, state.failures[-1].error
    return NodeState.HELD, NodeError(reason="NoAssignment", message="the node has no assignment")


def _trial_status(trial: Trial, seen: Observation, previous: TrialStatus | None) -> TrialStatus:
    remaining = remaining_soak(trial, seen.now)
    if remaining is None:
        return TrialStatus(started_at=trial.started_at)
    ends_at = (seen.date + timedelta(seconds=remaining)).replace(microsecond=0)
    # Two clocks never agree to the last digit, and an end that has passed stays where it was.
    if previous and previous.ends_at and previous.started_at == trial.started_at:
        close = abs(ends_at - previous.ends_at) <= timedelta(seconds=2)
        if close or (remaining == 0 and previous.ends_at < ends_at):
            return previous
    return TrialStatus(started_at=trial.started_at, ends_at=ends_at)


def _conditions(
    state: State,
    seen: Observation,
    spec: NodeConfigSpec,
    standing: NodeState,
    error: NodeError | None,
    drift: list[Drift],
) -> Iterator[Condition]:
    def condition(type_: str, holds: bool, reason: str, message: str = "") -> Condition:
        return Condition(
            type=type_, status="True" if holds else "False", reason=reason, message=clipped(message)
        )

    promoted = standing == NodeState.PROMOTED
    yield condition("Ready", promoted, standing.value, error.message if error else "")
    kubelet = seen.kubelet
    # A restart is not worth two transitions.
    if kubelet.phase not in ("running", "starting"):
        yield condition("KubeletHealthy", False, kubelet.phase.capitalize(), kubelet.last_words)
    elif hangs(seen):
        yield condition("KubeletHealthy", False, "Unresponsive", seen.probes.health_problem)
    else:
        yield condition("KubeletHealthy", True, "Running")
    if drift:
        yield condition("Drifted", True, drift[0].kind, drift[0].message)
    else:
        yield condition("Drifted", False, "InSync")
    frozen = is_frozen(spec, seen)
    reason = (_PAUSED if seen.paused else _FROZEN).reason if frozen else "NotFrozen"
    yield condition("Frozen", frozen, reason)
    yield condition(
        "StoreIntact", not state.damage, "Rebuilt" if state.damage else "Intact", state.damage
    )
