"""Builds the status of the node's NodeKubeletConfig from the agent's state."""

from collections.abc import Iterable, Iterator
from datetime import timedelta

import msgspec

from kubedial.agent.decide.assignment import find_failure, is_active, is_frozen, is_outdated
from kubedial.agent.decide.observation import Observation
from kubedial.agent.decide.signals.health import is_hanging
from kubedial.agent.decide.signals.probe_pod import wanted_probe_id
from kubedial.agent.decide.state import Soaking, State, Trial, UndoWaiting, VerifyingUndo
from kubedial.agent.decide.trial_clock import remaining_soak
from kubedial.api import nodeconfig
from kubedial.api.meta import Condition, clipped, with_transition_times
from kubedial.api.nodeconfig import Drift, NodeConfigSpec, NodeConfigStatus, NodeError, NodeState
from kubedial.api.reasons import node_error
from kubedial.engine.change.compose import Unapplied
from kubedial.engine.change.launcher_info import KUBELET_SERVICE
from kubedial.engine.fieldpaths import format_path

_PAUSED = node_error("AgentPaused", "the agent is paused. On the node: kubedial agent resume")
_OUTDATED = node_error(
    "AwaitingTurn",
    "the assignment is older than one that the node has had, as after a restore of etcd. "
    "The node keeps what it runs until the controller gives it a turn",
)
_FROZEN = node_error("Frozen", "the node or the whole fleet is frozen")


def build_status(
    state: State,
    observed: Observation,
    spec: NodeConfigSpec,
    *,
    generation: int,
    hold: NodeError | None,
    unapplied: Iterable[Unapplied],
    drift: Iterable[Drift],
    more_conditions: Iterable[Condition],
    previous: NodeConfigStatus,
) -> NodeConfigStatus:
    """Return the status. It equals `previous` if nothing happened, so idle nodes write nothing."""
    node_state, error = _choose_state(state, observed, spec, hold)
    values = tuple(
        nodeconfig.UnappliedValue(
            field=clipped(format_path(each.field), 512),
            rule=each.rule,
            message=clipped(each.message),
        )
        for each in (*state.active.left_out, *unapplied)
    )
    kinds: list[str] = list(nodeconfig.DriftKind)
    gravest_first = sorted(drift, key=lambda each: kinds.index(each.kind))
    conditions = (
        msgspec.structs.replace(each, observed_generation=generation)
        for each in (
            *_conditions(state, observed, spec, node_state, error, gravest_first),
            *more_conditions,
        )
    )
    trial, probe = state.trial, observed.probe
    asks_for_probe = probe.image and probe.id == wanted_probe_id(trial) and not observed.paused
    on_trial = trial if trial and not trial.undone else None
    return NodeConfigStatus(
        observed_generation=generation,
        state=node_state.value,
        assigned=state.assigned,
        active=state.active.header.assignment,
        last_known_good=state.last_known_good.header.assignment,
        error=error,
        trial=_trial_status(on_trial, observed, previous.trial) if on_trial else None,
        probe=nodeconfig.ProbeRequest(id=probe.id, image=probe.image) if asks_for_probe else None,
        unchanged=state.unchanged and state.trial is None,
        outdated=is_outdated(state),
        launcher=None if observed.launcher == KUBELET_SERVICE else observed.launcher,
        local_config=observed.local_config,
        features=(nodeconfig.FLAGS_FEATURE,),
        stale_pods=state.stale_pods,
        unapplied=values[: nodeconfig.MAX_LISTED],
        drift=tuple(gravest_first[: nodeconfig.MAX_LISTED]),
        conditions=with_transition_times(conditions, previous.conditions, observed.date),
    )


def _choose_state(
    state: State, observed: Observation, spec: NodeConfigSpec, hold: NodeError | None
) -> tuple[NodeState, NodeError | None]:
    """Return the state and the error that the status shows. The first case that fits wins."""
    assignment = spec.assignment
    failure = assignment and find_failure(state, assignment, observed)
    pending = assignment is not None and not is_active(state, assignment)
    was_withdrawn = assignment is None and state.assigned != state.active.header.assignment
    match state.phase:
        case UndoWaiting(_, reason) if hold:
            message = clipped(f"{reason.error.message}. The undo has to wait: {hold.message}")
            return NodeState.ROLLING_BACK, msgspec.structs.replace(hold, message=message)
        case UndoWaiting(_, reason) | VerifyingUndo(_, reason):
            return NodeState.ROLLING_BACK, reason.error
        case _ if failure:
            return failure.verdict, failure.error
        case _ if (pending or state.trial) and is_frozen(spec, observed):
            return NodeState.FROZEN, _PAUSED if observed.paused else _FROZEN
        case _ if pending:
            return NodeState.HELD, hold
        case Soaking(trial):
            return NodeState.TRIAL, hold or trial.clock.stopped_by
        case _ if is_outdated(state):
            return NodeState.HELD, _OUTDATED
        case _ if was_withdrawn and state.failures:
            return state.failures[-1].verdict, state.failures[-1].error
        case _ if was_withdrawn:
            return NodeState.HELD, node_error("NoAssignment", "the node has no assignment")
    return NodeState.PROMOTED, hold


def _trial_status(
    trial: Trial, observed: Observation, previous: nodeconfig.TrialStatus | None
) -> nodeconfig.TrialStatus:
    remaining = remaining_soak(trial, observed.now)
    if remaining is None:
        return nodeconfig.TrialStatus(started_at=trial.started_at)
    ends_at = (observed.date + timedelta(seconds=remaining)).replace(microsecond=0)
    # Two clocks never agree to the last digit, and an end that has passed stays where it was.
    if previous and previous.ends_at and previous.started_at == trial.started_at:
        close = abs(ends_at - previous.ends_at) <= timedelta(seconds=2)
        if close or (remaining == 0 and previous.ends_at < ends_at):
            return previous
    return nodeconfig.TrialStatus(started_at=trial.started_at, ends_at=ends_at)


def _conditions(
    state: State,
    observed: Observation,
    spec: NodeConfigSpec,
    node_state: NodeState,
    error: NodeError | None,
    drift: list[Drift],
) -> Iterator[Condition]:
    def condition(type_: str, holds: bool, reason: str, message: str = "") -> Condition:
        return Condition(
            type=type_, status="True" if holds else "False", reason=reason, message=clipped(message)
        )

    promoted = node_state == NodeState.PROMOTED
    yield condition("Ready", promoted, node_state.value, error.message if error else "")
    kubelet = observed.kubelet
    # A restart is not worth two transitions.
    if kubelet.phase not in ("running", "starting"):
        yield condition("KubeletHealthy", False, kubelet.phase.capitalize(), kubelet.crash_message)
    elif is_hanging(observed):
        yield condition("KubeletHealthy", False, "Unresponsive", observed.probes.health_problem)
    else:
        yield condition("KubeletHealthy", True, "Running")
    if drift:
        yield condition("Drifted", True, drift[0].kind, drift[0].message)
    else:
        yield condition("Drifted", False, "InSync")
    frozen = is_frozen(spec, observed)
    reason = (_PAUSED if observed.paused else _FROZEN).reason if frozen else "NotFrozen"
    yield condition("Frozen", frozen, reason)
    damage = state.store_damage
    yield condition("StoreIntact", not damage, "Rebuilt" if damage else "Intact", damage)
