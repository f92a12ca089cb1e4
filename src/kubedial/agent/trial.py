"""From a restart to a verdict: promote, wait, or undo. Pure: state in, state out."""

from msgspec.structs import replace

from kubedial.agent.health import (
    CONTACT_REASONS,
    Symptom,
    contact_symptoms,
    diagnose,
    kubelet_symptoms,
)
from kubedial.agent.observation import Observation
from kubedial.agent.state import Failure, Setback, State, Trial, Watch, digest_of
from kubedial.api.meta import clipped
from kubedial.api.nodeconfig import MAX_LISTED, NodeError, NodeState
from kubedial.engine.words import listed

SHORTEST_SOAK = 2
"""A kubelet that rejects pods says so within this many seconds of being up."""

_MOST_INTERRUPTIONS = 3
_MORE_PATIENCE_AFTER_AN_OUTAGE = 120
_LONGEST_OUTAGE = 180
"""However a kubelet's symptoms take turns, as when it is killed each time that it starts."""
_FAILURES_REMEMBERED = 16
_PASSING = ("PodsNotReady", "DevicesMissing", "StaticPodLost")

# Every start shows symptoms at first. Only one that lasts this long is worth a status write.
_WORTH_TELLING_AFTER = 5


def new_watch(seen: Observation) -> Watch:
    return Watch(boot_id=seen.boot_id, began=seen.now)


def resumed(state: State) -> State:
    """The state as a new agent process takes it up. Time that nobody watched counts for nothing."""
    if state.trial is None:
        return state
    return _watching(
        state, state.trial.watch.but(healthy_since=None, unwell_since={}, down_since=None)
    )


def restarted(state: State, seen: Observation) -> State:
    """The restart that was due has been handed to systemd."""
    state = state.but(restart_due=False)
    if state.trial is None:
        return state
    watch = new_watch(seen).but(
        replaced=seen.kubelet.run, interruptions=state.trial.watch.interruptions
    )
    return _watching(state, watch)


def supervise(state: State, seen: Observation, *, frozen: bool) -> State:
    """Take in one observation of the trial that is on, if one is."""
    if state.trial is None:
        return _after_repair(state, seen)
    if state.restart_due:
        return state
    trial = _following(state.trial, seen)
    if _checkpoint_came_back(trial, seen):
        trial = trial.but(watch=trial.watch.but(interruptions=trial.watch.interruptions + 1))
        return state.but(trial=trial, restart_due=True)
    symptoms = diagnose(trial, seen)
    trial = trial.but(watch=_clocked(trial.watch, symptoms, seen))
    overdue = _overdue(symptoms, trial.watch, seen.now)
    state = state.but(trial=trial)
    if trial.undone:
        return state if symptoms and not overdue else _concluded(state, trial, overdue)
    setback = _setback(state, trial, symptoms, overdue, seen)
    state = state.but(trial=trial.but(setback=setback))
    if not (setback or frozen or symptoms) and remaining_soak(trial, seen.now) == 0:
        return promoted(state)
    return state


def promoted(state: State) -> State:
    return state.but(last_known_good=state.active, trial=None, damage="")


def undone(
    state: State, cost: tuple[str, ...], checkpoints: tuple[str, ...], *, restart: bool
) -> State:
    """Return to last-known-good, at the `cost` of these pods."""
    assert state.trial
    assert state.trial.setback
    setback = state.trial.setback
    if cost:
        error = setback.error
        message = clipped(f"{error.message}. Undoing it costs these pods: {listed(cost)}")
        pods = (*error.pods, *cost)[:MAX_LISTED]
        error = NodeError(reason=error.reason, rule=error.rule, message=message, pods=pods)
        setback = setback.but(error=error)
    trial = state.trial.but(
        undone=True,
        setback=setback,
        checkpoints=tuple(sorted({*state.trial.checkpoints, *checkpoints})),
        watch=state.trial.watch.but(interruptions=0),
    )
    return state.but(active=state.last_known_good, trial=trial, restart_due=restart)


def remembering(state: State, failure: Failure) -> State:
    others = [each for each in state.failures if each.attempt != failure.attempt]
    return state.but(failures=(*others, failure)[-_FAILURES_REMEMBERED:])


def awaits_repair(state: State) -> bool:
    return any(each.untried or _is_node_fault(each) for each in state.failures)


def remaining_soak(trial: Trial, now: float) -> float | None:
    """Seconds until promotion, or None while the clock is stopped."""
    watch = trial.watch
    if watch.healthy_since is None:
        return None
    stretch = now - watch.healthy_since
    return max(trial.soak - watch.soaked - stretch, SHORTEST_SOAK - stretch, 0)


def _watching(state: State, watch: Watch) -> State:
    assert state.trial
    return state.but(trial=state.trial.but(watch=watch))


def _following(trial: Trial, seen: Observation) -> Trial:
    """Count reboots and other people's restarts, each once however many starts it takes."""
    watch = trial.watch
    if seen.boot_id != watch.boot_id:
        watch = Watch(
            boot_id=seen.boot_id,
            began=0,
            interruptions=watch.interruptions + 1,
            disturbed=True,
            reached_api=watch.reached_api,
            soaked=watch.soaked,
        )
        # A reboot stops every pod, and fails some, such as those whose devices are late.
        baseline = trial.baseline.but(pods={}, lasting_pods=frozenset())
        setback = trial.setback
        if setback and setback.error.reason != "KubeletCrashed":
            setback = setback.but(blames=False)  # It may have been the shutdown that we saw.
        return trial.but(watch=watch, baseline=baseline, setback=setback)
    if watch.run and seen.kubelet.run != watch.run:
        watch = watch.but(run="", unwell_since={}, interruptions=watch.interruptions + 1)
    if not any(kubelet_symptoms(seen, watch.replaced)):
        watch = watch.but(run=seen.kubelet.run)
        if seen.cluster and not any(contact_symptoms(seen, seen.cluster)):
            watch = watch.but(reached_api=True)
    return trial.but(watch=watch)


def _checkpoint_came_back(trial: Trial, seen: Observation) -> bool:
    """The outgoing kubelet can write its checkpoint again after we have set it aside."""
    return (
        trial.watch.interruptions < _MOST_INTERRUPTIONS
        and seen.kubelet.run != trial.watch.replaced
        and any(name in trial.checkpoints for name in seen.stale_checkpoints)
    )


def _clocked(watch: Watch, symptoms: list[Symptom], seen: Observation) -> Watch:
    """Run the soak's clock while the node is healthy, and one for each symptom while it is not."""
    now = seen.now
    if not symptoms:
        since = now if watch.healthy_since is None else watch.healthy_since
        return watch.but(healthy_since=since, unwell_since={}, down_since=None, trouble=None)
    first = symptoms[0]
    if watch.healthy_since is not None:
        watch = watch.but(soaked=watch.soaked + now - watch.healthy_since, healthy_since=None)
        if seen.cluster and seen.cluster.node.given_up:
            # A kubelet that reports too seldom is given up again and again, but never for long.
            watch = watch.but(interruptions=watch.interruptions + 1)
    timed = [each for each in symptoms if each.patience is not None]
    clocks = {each.error.reason: watch.unwell_since.get(each.error.reason, now) for each in timed}
    down = any(not each.kubelet_works for each in timed)
    excused = first.patience is None
    lasting = excused or now - clocks[first.error.reason] >= _WORTH_TELLING_AFTER
    return watch.but(
        unwell_since=clocks,
        down_since=(now if watch.down_since is None else watch.down_since) if down else None,
        disturbed=watch.disturbed or excused,
        trouble=first.error if lasting else None,
    )


def _overdue(symptoms: list[Symptom], watch: Watch, now: float) -> Symptom | None:
    """The symptom that has outlasted our patience. A node that is lost comes before its pods."""
    extra = _MORE_PATIENCE_AFTER_AN_OUTAGE if watch.disturbed else 0
    for symptom in sorted(symptoms, key=lambda each: each.kubelet_works):
        if symptom.patience is None:
            continue
        if now - watch.unwell_since[symptom.error.reason] >= (
            symptom.patience and symptom.patience + extra
        ):
            return symptom
        if watch.down_since is not None and now - watch.down_since >= _LONGEST_OUTAGE + extra:
            return replace(symptom, blames=False)
    return None


def _setback(
    state: State, trial: Trial, symptoms: list[Symptom], overdue: Symptom | None, seen: Observation
) -> Setback | None:
    # While an undo waits, the first reason stands, unless it passes or the kubelet stops working.
    standing = trial.setback
    if standing and standing.kubelet_works:
        passed = standing.error.reason in _PASSING and not symptoms
        standing = None if passed or (overdue and not overdue.kubelet_works) else standing
    if standing:
        return standing
    if overdue:
        # After someone else's edit, even a last-known-good that works would prove nothing.
        untouched = (seen.surroundings, seen.drop_in) == (trial.surroundings, state.active.drop_in)
        blames = overdue.blames and untouched
        return Setback(error=overdue.error, blames=blames, kubelet_works=overdue.kubelet_works)
    if message := _why_it_proves_nothing(state, trial, seen):
        error = NodeError(reason="Interrupted", message=message)
        return Setback(error=error, blames=False, kubelet_works=True)
    return None


def _why_it_proves_nothing(state: State, trial: Trial, seen: Observation) -> str:
    if trial.watch.interruptions >= _MOST_INTERRUPTIONS:
        return (
            f"the trial was interrupted {trial.watch.interruptions} times, "
            "by reboots, restarts or the cluster giving the node up"
        )
    loaded = seen.loaded_drop_in
    swapped = loaded not in (None, state.active.drop_in) and digest_of(loaded) not in trial.drop_ins
    if swapped and seen.kubelet.run != trial.watch.replaced:
        return "the kubelet was started without our drop-in as we wrote it"
    return ""


def _concluded(state: State, trial: Trial, persisting: Symptom | None) -> State:
    """The verdict, now that last-known-good has had its turn."""
    assert trial.setback
    if persisting:
        message = (
            "the kubelet does not work on last-known-good either, so the fault is the node's: "
            f"{persisting.error.message}"
        )
        verdict = NodeState.NODE_FAULT
        error = NodeError(reason=persisting.error.reason, message=clipped(message))
    else:
        blamed = trial.setback.blames and not trial.rescue
        verdict = NodeState.ROLLED_BACK if blamed else NodeState.INCONCLUSIVE
        error = trial.setback.error
    failure = Failure(attempt=trial.attempt, verdict=verdict, error=error, untried=trial.rescue)
    return remembering(state.but(trial=None), failure)


def _after_repair(state: State, seen: Observation) -> State:
    """Once a faulty node works again, a change that it never really tried gets its turn."""
    if not awaits_repair(state) or any(kubelet_symptoms(seen)):
        return state
    cut_off = any(_is_node_fault(f) and f.error.reason in CONTACT_REASONS for f in state.failures)
    if cut_off and (seen.cluster is None or any(contact_symptoms(seen, seen.cluster))):
        return state
    message = "the trial ended in a fault of the node, which has since recovered"
    recovered = NodeError(reason="NodeRecovered", message=message)
    failures = [
        each.but(verdict=NodeState.INCONCLUSIVE, error=recovered) if _is_node_fault(each) else each
        for each in state.failures
        if not each.untried
    ]
    return state.but(failures=tuple(failures))


def _is_node_fault(failure: Failure) -> bool:
    return failure.verdict == NodeState.NODE_FAULT
