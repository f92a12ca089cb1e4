"""Decides when the next reconcile is due, and how recent the API server's data must be for it."""

from typing import NamedTuple

from kubedial.agent.decide.observation import Observation
from kubedial.agent.decide.state import State
from kubedial.agent.decide.trial import awaits_repair
from kubedial.agent.decide.trial_clock import remaining_soak
from kubedial.api.nodeconfig import NodeError, NodeState
from kubedial.engine.change.gate import NodeView

# Seconds between reconciles. A change to the node's files or to its spec starts one at once.
BUSY_INTERVAL = 1
DEGRADED_INTERVAL = 5
IDLE_INTERVAL = 120
_STALE_PODS_INTERVAL = 20
# Most failures come right after a restart.
_START_INTERVAL = 0.3
_START_LASTS = 10
# A hold is checked again soon at first, and then so seldom that a whole fleet of them is no load.
_FIRST_RECHECK = 0.5
_LONGEST_RECHECK = 15

FRESH = 0.2
_RECENT = 5


class Hold(NamedTuple):
    """Why an assignment or an undo cannot go ahead, and when to check again."""

    error: NodeError
    inputs: object
    """What the check depended on. If that changes, it is repeated at once."""
    delay: float
    recheck_at: float


class SnapshotRequest(NamedTuple):
    """How a reconcile gets the node and its pods from the API server. All are seconds."""

    refresh_after: float
    wait: float
    max_age: float
    """An older snapshot counts as no answer from the API server."""


def schedule_recheck(earlier: Hold | None, error: NodeError, inputs: object, now: float) -> Hold:
    """Return the hold for this error. Its delay doubles for as long as the inputs stay the same."""
    if earlier is None or earlier.inputs != inputs:
        return Hold(error, inputs, _FIRST_RECHECK, now + _FIRST_RECHECK)
    # A message may quote a reading that moves, which is no reason to write the status again.
    if _cause(error) == _cause(earlier.error):
        error = earlier.error
    delay = min(earlier.delay * 2, _LONGEST_RECHECK)
    return Hold(error, inputs, delay, now + delay)


def _cause(error: NodeError) -> object:
    return error.reason, error.rule, error.field, error.pods, error.needs_drain


def seconds_until_next(
    state: State, observed: Observation, node: NodeView, hold: Hold | None
) -> float:
    """Return how long the agent may sleep if nothing wakes it."""
    if state.trial and not observed.paused:
        starting = state.trial.clock.healthy_since is None and _is_starting(state, observed)
        return _START_INTERVAL if state.restart_due or starting else BUSY_INTERVAL
    kubelet_runs = node.running and observed.kubelet.phase == "running"
    if state.restart_due or awaits_repair(state) or not kubelet_runs:
        return BUSY_INTERVAL
    interval = _STALE_PODS_INTERVAL if state.stale_pods else IDLE_INTERVAL
    if not observed.probes.finished_starting:
        interval = DEGRADED_INTERVAL
    return min(interval, hold.recheck_at - observed.now) if hold else interval


def request_snapshot(
    state: State, observed: Observation, shown: str, *, checks_assignment: bool
) -> SnapshotRequest | None:
    """Return what this reconcile needs from the API server. `shown` is the status's state."""
    max_age = 4 if checks_assignment else 10
    if state.trial is None:
        watches_pods = (
            shown == NodeState.HELD or awaits_repair(state) or state.stale_pods or state.unused
        )
        request = SnapshotRequest(FRESH if checks_assignment else _RECENT, 3, max_age)
        return request if checks_assignment or watches_pods else None
    remaining = remaining_soak(state.trial, observed.now)
    ending = shown == NodeState.TRIAL and remaining is not None and remaining <= BUSY_INTERVAL
    just_started = _is_starting(state, observed) and observed.probes.finished_starting
    # A dead kubelet is not kept waiting for an API server that may never answer.
    wait = 0 if observed.kubelet.phase == "crashed" else 0.5
    fresh = checks_assignment or ending or just_started
    return SnapshotRequest(FRESH if fresh else _RECENT, wait, max_age)


def _is_starting(state: State, observed: Observation) -> bool:
    return state.trial is not None and observed.now - state.trial.clock.began < _START_LASTS
