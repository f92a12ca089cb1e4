"""Times a trial: how long the node has been healthy, and how long each symptom has lasted."""

from kubedial.agent.decide.observation import Observation
from kubedial.agent.decide.signals.health import contact_symptoms, kubelet_symptoms
from kubedial.agent.decide.signals.symptoms import Symptom
from kubedial.agent.decide.state import Trial, TrialClock

_SHORTEST_SOAK = 2
"""A kubelet that rejects pods says so within this many seconds of being up."""
_LONGEST_OVERTIME = 150
"""Long enough for a new pod that is stuck at the end of the soak to time out."""
_LONGEST_DOWNTIME = 180
"""The limit for a kubelet whose symptoms alternate, as when it is killed at every start."""
_EXTRA_TIME_AFTER_OUTAGE = 120
_PODS_RECOVER_FROM_OUTAGE = 20
_PODS_RECOVER_FROM_REBOOT = 120
_REPORT_SYMPTOM_AFTER = 5
"""Every start shows symptoms at first. Only one that lasts this long is worth a status write."""
_MOST_SYMPTOMS_REMEMBERED = 256


def start_clock(observed: Observation) -> TrialClock:
    return TrialClock(boot_id=observed.boot_id, began=observed.now)


def remaining_soak(trial: Trial, now: float) -> float | None:
    """Return the seconds until promotion, or None while the clock is stopped."""
    clock = trial.clock
    if clock.healthy_since is None:
        return None
    stretch = now - clock.healthy_since
    return max(trial.soak - clock.soaked - stretch, _SHORTEST_SOAK - stretch, 0)


def count_interruptions(trial: Trial, observed: Observation) -> Trial:
    """Count reboots and other people's restarts, each once however many starts it takes."""
    clock = trial.clock
    # A store of format 1 may hold only the kernel's part of the ID.
    if clock.boot_id not in (observed.boot_id, observed.boot_id.partition(" ")[0]):
        return _after_reboot(trial, observed)
    if clock.run and observed.kubelet.run != clock.run:
        clock = clock.replace(
            run="", symptom_since={}, past_symptoms={}, interruptions=clock.interruptions + 1
        )
    if not any(kubelet_symptoms(observed, clock.replaced_run)):
        in_contact = observed.cluster and not any(contact_symptoms(observed, observed.cluster))
        clock = clock.replace(
            run=observed.kubelet.run, reached_api=clock.reached_api or bool(in_contact)
        )
    return trial.replace(clock=clock)


def _after_reboot(trial: Trial, observed: Observation) -> Trial:
    clock = TrialClock(
        boot_id=observed.boot_id,
        began=0,
        interruptions=trial.clock.interruptions + 1,
        had_outage=True,
        reached_api=trial.clock.reached_api,
        soaked=trial.clock.soaked,
        excused_until=observed.now + _PODS_RECOVER_FROM_REBOOT,
    )
    # A reboot stops every pod, and fails some, such as those whose devices are late.
    baseline = trial.baseline.replace(pods={}, lasting_pods=frozenset())
    reason = trial.undo_reason
    if reason and reason.error.reason != "KubeletCrashed":
        reason = reason.replace(blames=False)  # The symptom may have been the shutdown itself.
    return trial.replace(clock=clock, baseline=baseline, undo_reason=reason, pod_records={})


def record_end_of_soak(trial: Trial, now: float) -> Trial:
    if trial.clock.soak_ended_at is None and remaining_soak(trial, now) == 0:
        return trial.replace(clock=trial.clock.replace(soak_ended_at=now))
    return trial


def select_blocking(symptoms: list[Symptom], clock: TrialClock, now: float) -> list[Symptom]:
    """Return the symptoms that stop the soak. Routine ones do so only for a while after its end."""
    in_overtime = clock.soak_ended_at is not None and now - clock.soak_ended_at < _LONGEST_OVERTIME
    return [each for each in symptoms if in_overtime or not each.routine]


def time_symptoms(clock: TrialClock, symptoms: list[Symptom], observed: Observation) -> TrialClock:
    """Run a timer for each symptom. It stops while the symptom is away, and then goes on."""
    now, timed = observed.now, [each for each in symptoms if each.timeout is not None]
    earlier = clock.past_symptoms | {key: now - since for key, since in clock.symptom_since.items()}
    if len(timed) < len(symptoms) or observed.kubelet.phase != "running":
        # Symptoms around an outage say nothing of the change, and each start gets its own time.
        earlier = {}
    keys = (each.clock_key for each in timed)
    since = {key: clock.symptom_since.get(key, now - earlier.get(key, 0)) for key in keys}
    away = [(key, seconds) for key, seconds in earlier.items() if key not in since]
    down_since = now if clock.down_since is None else clock.down_since
    return clock.replace(
        symptom_since=since,
        past_symptoms=dict(away[-_MOST_SYMPTOMS_REMEMBERED:]),
        down_since=down_since if any(not each.kubelet_works for each in timed) else None,
    )


def excuse_own_outage(clock: TrialClock, observed: Observation) -> TrialClock:
    """Excuse the pods that fail because a restart has taken the runtime or the API server along."""
    launcher, now = observed.launcher, observed.now
    restarts_more = launcher.is_embedded or launcher.restarts_control_plane
    is_down = observed.kubelet.run == clock.replaced_run or any(kubelet_symptoms(observed))
    if restarts_more and is_down and clock.excused_until < now + _PODS_RECOVER_FROM_OUTAGE:
        return clock.replace(excused_until=now + 2 * _PODS_RECOVER_FROM_OUTAGE)
    return clock


def time_soak(clock: TrialClock, blocking: list[Symptom], observed: Observation) -> TrialClock:
    """Run the soak's timer while nothing blocks it, and otherwise record why it has stopped."""
    now = observed.now
    if not blocking:
        since = now if clock.healthy_since is None else clock.healthy_since
        return clock.replace(healthy_since=since, paused_since=None, stopped_by=None)
    if clock.healthy_since is not None:
        clock = clock.replace(soaked=clock.soaked + now - clock.healthy_since, healthy_since=None)
        if observed.cluster and observed.cluster.node.unreachable:
            # A kubelet that reports too seldom turns Unknown again and again, but never for long.
            clock = clock.replace(interruptions=clock.interruptions + 1)
    first = blocking[0]
    if first.timeout is not None:
        lasting = now - clock.symptom_since[first.clock_key] >= _REPORT_SYMPTOM_AFTER
        return clock.replace(paused_since=None, stopped_by=first.error if lasting else None)
    since = now if clock.paused_since is None else clock.paused_since
    is_outage = now - since >= _REPORT_SYMPTOM_AFTER
    if is_outage and clock.excused_until < now + _PODS_RECOVER_FROM_OUTAGE:
        # Twice the time, so that a long outage does not change the state at every reconcile.
        clock = clock.replace(excused_until=now + 2 * _PODS_RECOVER_FROM_OUTAGE)
    return clock.replace(paused_since=since, had_outage=True, stopped_by=first.error)


def find_timed_out(symptoms: list[Symptom], clock: TrialClock, now: float) -> Symptom | None:
    """Return a symptom that has outlasted its timeout. One of the kubelet comes before its pods."""
    extra = _EXTRA_TIME_AFTER_OUTAGE if clock.had_outage else 0
    for symptom in sorted(symptoms, key=lambda each: each.kubelet_works):
        if symptom.timeout is None:
            continue
        timeout = symptom.timeout + extra if symptom.timeout else 0
        if now - clock.symptom_since[symptom.clock_key] >= timeout:
            return symptom
        if clock.down_since is not None and now - clock.down_since >= _LONGEST_DOWNTIME + extra:
            return symptom.replace(blames=False)
    return None
