"""Takes a trial from the restart to its verdict: wait, promote, or undo."""

from collections.abc import Callable

from kubedial.agent.decide import trial_clock
from kubedial.agent.decide.observation import Observation
from kubedial.agent.decide.signals import health, pod_history, probe_pod
from kubedial.agent.decide.signals.symptoms import Symptom
from kubedial.agent.decide.state import (
    FailedAttempt,
    Idle,
    Soaking,
    State,
    Trial,
    UndoReason,
    UndoWaiting,
    VerifyingUndo,
    compute_digest,
)
from kubedial.api.meta import clipped
from kubedial.api.nodeconfig import NodeError, NodeState
from kubedial.api.reasons import REASONS, node_error

DEFAULT_SOAK = 600
"""For a trial that no assignment began. If one turns out to be active, its own soak applies."""

_MOST_INTERRUPTIONS = 3
_MOST_FAILURES_REMEMBERED = 16


def new_trial(observed: Observation, soak: float) -> Trial:
    return Trial(
        attempt="",
        soak=soak,
        started_at=observed.date.replace(microsecond=0),
        clock=trial_clock.start_clock(observed),
        other_layers_digest=observed.other_layers_digest,
    )


def supervise(
    state: State,
    observed: Observation,
    *,
    frozen: bool,
    diagnose: Callable[[Trial, Observation], list[Symptom]] = health.diagnose,
) -> State:
    """Return the state after one more observation. A failure only sets the trial's undo reason."""
    match state.phase:
        case Idle():
            return _notice_repair(state, observed)
        case Soaking(trial) | UndoWaiting(trial, _) if observed.fallback_ran:
            return _adopt_fallback_undo(state, trial, observed)
        case Soaking(trial) | UndoWaiting(trial, _) | VerifyingUndo(trial, _):
            if state.restart_due:
                return state
            trial = trial_clock.count_interruptions(trial, observed)
    if _checkpoint_came_back(trial, observed):
        clock = trial.clock.replace(interruptions=trial.clock.interruptions + 1)
        return state.replace(trial=trial.replace(clock=clock), restart_due=True)

    now = observed.now
    trial = probe_pod.record_progress(trial_clock.record_end_of_soak(trial, now), observed)
    if not trial.undone:
        trial = pod_history.record_incidents(trial, observed)
    symptoms = diagnose(trial, observed)
    blocking = trial_clock.select_blocking(symptoms, trial.clock, now)
    clock = trial_clock.time_symptoms(trial.clock, symptoms, observed)
    clock = trial_clock.excuse_own_outage(clock, observed)
    trial = trial.replace(clock=trial_clock.time_soak(clock, blocking, observed))
    timed_out = trial_clock.find_timed_out(symptoms, trial.clock, now)
    state = state.replace(trial=trial)

    if isinstance(phase := state.phase, VerifyingUndo):
        return state if blocking and not timed_out else _record_verdict(state, *phase, timed_out)
    reason = _find_undo_reason(state, trial, blocking, timed_out, observed)
    soaked = trial.clock.soak_ended_at is not None and trial_clock.remaining_soak(trial, now) == 0
    if soaked and not reason and not frozen:
        return promote(state)
    return state.replace(trial=trial.replace(undo_reason=reason))


def promote(state: State) -> State:
    """Return the state with the active configuration as last-known-good."""
    return state.replace(
        last_known_good=state.active, trial=None, unused=(), harmed_workloads={}, store_damage=""
    )


def begin_undo(state: State, trial: Trial, reason: UndoReason, *, restart: bool) -> State:
    """Return the state with last-known-good active again, and on trial in its turn."""
    clock = trial.clock.replace(interruptions=0, past_symptoms={}, probe_passed=False)
    trial = trial.replace(undone=True, undo_reason=reason, clock=clock)
    return state.replace(active=state.last_known_good, trial=trial, restart_due=restart)


def record_restart(state: State, observed: Observation) -> State:
    """Return the state after the restart that was due has been handed to systemd."""
    if (trial := state.trial) is not None:
        clock = trial_clock.start_clock(observed).replace(
            replaced_run=observed.kubelet.run,
            interruptions=trial.clock.interruptions,
            excused_until=trial.clock.excused_until,
        )
        trial = trial.replace(clock=clock)
    return state.replace(trial=trial, restart_due=False)


def reset_clocks(state: State) -> State:
    """Return the state with a trial's timers stopped, because unwatched time proves nothing."""
    if state.trial is None:
        return state
    clock = state.trial.clock.replace(
        healthy_since=None, symptom_since={}, down_since=None, paused_since=None
    )
    return state.replace(trial=state.trial.replace(clock=clock))


def record_failure(state: State, failure: FailedAttempt) -> State:
    others = [each for each in state.failures if each.attempt != failure.attempt]
    return state.replace(failures=(*others, failure)[-_MOST_FAILURES_REMEMBERED:])


def awaits_repair(state: State) -> bool:
    """Return True if a trial has ended on a broken node that has not been seen to work since."""
    return any(each.untried or each.verdict == NodeState.NODE_FAULT for each in state.failures)


def _adopt_fallback_undo(state: State, trial: Trial, observed: Observation) -> State:
    """Take over the undo that systemd has made, and restart only if it has not done that too."""
    message = "the agent was not running during the trial, so systemd undid the change"
    reason = UndoReason(error=node_error("AgentDown", message), blames=False, kubelet_works=False)
    trial = trial.replace(clock=trial_clock.start_clock(observed).replace(had_outage=True))
    restart = observed.loaded_drop_in not in (None, state.last_known_good.drop_in)
    return begin_undo(state, trial, trial.undo_reason or reason, restart=restart)


def _checkpoint_came_back(trial: Trial, observed: Observation) -> bool:
    """Return True if the outgoing kubelet wrote a checkpoint again after we had set it aside."""
    return (
        trial.clock.interruptions < _MOST_INTERRUPTIONS
        and observed.kubelet.run != trial.clock.replaced_run
        and any(name in trial.checkpoints for name in observed.stale_checkpoints)
    )


def _find_undo_reason(
    state: State,
    trial: Trial,
    blocking: list[Symptom],
    timed_out: Symptom | None,
    observed: Observation,
) -> UndoReason | None:
    if earlier := trial.undo_reason:
        # While an undo waits, its reason stands, unless it passes or the kubelet stops working.
        passed = REASONS[earlier.error.reason].can_pass and not blocking
        got_worse = timed_out and not timed_out.kubelet_works
        if not (earlier.kubelet_works and (passed or got_worse)):
            return earlier
    if timed_out:
        # After someone else's edit, even a last-known-good that works would prove nothing.
        untouched = observed.other_layers_digest == trial.other_layers_digest
        blames = timed_out.blames and untouched and observed.drop_in == state.active.drop_in
        return UndoReason(
            error=timed_out.error, blames=blames, kubelet_works=timed_out.kubelet_works
        )
    if message := _why_it_proves_nothing(state, trial, observed):
        error = node_error("Interrupted", message)
        return UndoReason(error=error, blames=False, kubelet_works=True)
    return None


def _why_it_proves_nothing(state: State, trial: Trial, observed: Observation) -> str:
    if trial.clock.interruptions >= _MOST_INTERRUPTIONS:
        return (
            f"the trial was interrupted {trial.clock.interruptions} times, "
            "by reboots, restarts or the Node turning Unknown"
        )
    loaded = observed.loaded_drop_in
    is_ours = loaded in (None, state.active.drop_in) or compute_digest(loaded) in trial.drop_ins
    if not is_ours and observed.kubelet.run != trial.clock.replaced_run:
        return "the kubelet was started without our drop-in as we wrote it"
    return ""


def _record_verdict(
    state: State, trial: Trial, reason: UndoReason, persisting: Symptom | None
) -> State:
    """End an undone trial. `persisting` is what is wrong on last-known-good too, if anything."""
    verdict, error = _judge(trial, reason, persisting)
    failure = FailedAttempt(
        attempt=trial.attempt, verdict=verdict, error=error, untried=trial.kubelet_was_down
    )
    failed = {each.workload for each in trial.pod_records.values() if each.incidents}
    harmed = {name: rate for name, rate in trial.baseline.workloads.items() if name in failed}
    state = state.replace(trial=None, harmed_workloads=state.harmed_workloads | harmed)
    return record_failure(state, failure)


def _judge(
    trial: Trial, reason: UndoReason, persisting: Symptom | None
) -> tuple[NodeState, NodeError]:
    """Return the verdict and its error. A change is blamed only if last-known-good did better."""
    error = reason.error
    if persisting and not persisting.kubelet_works:
        message = (
            "the kubelet does not work on last-known-good either, so the fault is the node's: "
            f"{persisting.error.message}"
        )
        return NodeState.NODE_FAULT, NodeError(
            reason=persisting.error.reason, message=clipped(message)
        )
    if persisting and persisting.error.reason == error.reason:
        excuse = "That happens on last-known-good too"
    elif persisting:
        excuse = f"Last-known-good could not be compared ({persisting.error.message})"
    elif reason.blames and _was_slow_too(trial, error.reason):
        excuse = "Last-known-good was slow too"
    elif reason.blames and not trial.kubelet_was_down:
        return NodeState.ROLLED_BACK, error
    else:
        return NodeState.INCONCLUSIVE, error
    message = f"{error.message}. {excuse}, so the change is not blamed"
    return NodeState.INCONCLUSIVE, node_error(error.reason, message, error.pods)


def _was_slow_too(trial: Trial, reason: str) -> bool:
    """Return True if last-known-good took over half of the timeout, as on a starved node."""
    timeout = REASONS[reason].timeout
    return bool(timeout and trial.clock.past_symptoms.get(reason, 0) > timeout / 2)


def _notice_repair(state: State, observed: Observation) -> State:
    """Once a broken node works again, forget the failures of changes that it never really ran."""
    if not awaits_repair(state) or any(health.kubelet_symptoms(observed)):
        return state
    faults = [each for each in state.failures if each.verdict == NodeState.NODE_FAULT]
    was_cut_off = any(REASONS[each.error.reason].affects == "contact" for each in faults)
    cluster = observed.cluster
    if was_cut_off and (cluster is None or any(health.contact_symptoms(observed, cluster))):
        return state
    message = "the trial ended in a fault of the node, which has since recovered"
    recovered = {"verdict": NodeState.INCONCLUSIVE, "error": node_error("NodeRecovered", message)}
    tried = (each for each in state.failures if not each.untried)
    return state.replace(
        failures=tuple(f.replace(**recovered) if f in faults else f for f in tried)
    )
