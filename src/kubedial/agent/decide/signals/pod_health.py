"""Finds the symptoms that the node's own pods show during a trial."""

import math
from collections.abc import Collection, Iterator

from kubedial.agent.decide.observation import Observation
from kubedial.agent.decide.signals import pod_history
from kubedial.agent.decide.signals.pod_history import in_place_controller, list_trial_pods
from kubedial.agent.decide.signals.symptoms import Symptom, symptom
from kubedial.agent.decide.state import PodRecord, Trial
from kubedial.api.core import Pod
from kubedial.engine.words import format_count, format_list

# On a busy node some pod restarts once in most trials. Twice is a pattern, as is three times the
# workload's usual rate, or one restart each in several workloads.
_TOO_MANY_INCIDENTS = 2
_MORE_FOR_A_JOB = 1
_RATE_FACTOR = 3
_TOO_MANY_WORKLOADS = 3
_SECOND_CRASH_WITHIN = 30
"""A pod that is going to crash again does so within this many seconds, its back-off included."""


def lost_pods(trial: Trial, observed: Observation) -> Iterator[Symptom]:
    """Yield a symptom if the kubelet has rejected or evicted pods."""
    pods = list(list_trial_pods(trial, observed))
    scarcer = tuple(f"low on resource: {resource}" for resource in trial.tightened)
    ran_before = _with_replacements(trial.baseline.pods.keys(), trial, pods)
    blamed = [pod for pod in ran_before if pod_history.is_rejected(pod)]
    # A stored trial may lack `changed`, and then does not say which pods had ended before it.
    exposed = pods if trial.changed else ran_before
    blamed += [pod for pod in exposed if _is_evicted(pod) and _mentions(pod, scarcer)]
    if lost := blamed + [pod for pod in ran_before if _is_evicted(pod)]:
        why = format_list(sorted({pod.status.reason for pod in lost}))
        found = symptom("PodsLost", f"the kubelet ended pods ({why})", (p.full_name for p in lost))
        # Someone else's restart admits the pods afresh too, and we did not check for that one.
        yield found.replace(blames=bool(blamed) and not trial.clock.interruptions)


def _is_evicted(pod: Pod) -> bool:
    """Return True if the node was short of something, and not the pod over a limit of its own."""
    return pod.status.reason == "Evicted" and pod.status.message.startswith("The node ")


def _mentions(pod: Pod, phrases: Collection[str]) -> bool:
    return any(each in pod.status.message for each in phrases)


def _with_replacements(uids: Collection[str], trial: Trial, pods: list[Pod]) -> list[Pod]:
    """Return these pods, and any that a DaemonSet or StatefulSet has created in their place."""
    before = trial.baseline.pods
    gone = set(uids) - {pod.metadata.uid for pod in pods}
    controllers = {before.get(uid, "") for uid in gone} - {""}
    return [
        pod
        for pod in pods
        if pod.metadata.uid in uids
        or (pod.metadata.uid not in before and in_place_controller(pod) in controllers)
    ]


def pods_at_pid_limit(trial: Trial, observed: Observation) -> Iterator[Symptom]:
    """Yield a symptom if the kernel says that a pod under the new limit has reached it."""
    if pod_history.POD_PIDS in trial.tightened and observed.at_pid_limit:
        new = observed.at_pid_limit - trial.baseline.pods.keys()
        if names := [
            p.full_name for p in list_trial_pods(trial, observed) if p.metadata.uid in new
        ]:
            yield symptom("PidLimitReached", "new pods have run out of process IDs", names)


def failing_pods(trial: Trial, observed: Observation) -> Iterator[Symptom]:
    """Yield a symptom if pods restart or fail more than they did before the change."""
    counts = pod_history.count_recent_incidents(trial, observed.now)
    for workload in {each.workload for each in trial.pod_records.values() if each.is_job}:
        # Jobs often fail by themselves. They count only if none has succeeded in the whole soak.
        in_doubt = workload in trial.succeeded_workloads or trial.clock.soak_ended_at is None
        counts[workload] = 0 if in_doubt else counts[workload] - _MORE_FOR_A_JOB
    usual = _RATE_FACTOR * min(observed.now - trial.clock.began, pod_history.WINDOW)
    excess = {
        workload: count - math.floor(usual * trial.baseline.workloads.get(workload, 0))
        for workload, count in counts.items()
    }
    unusual = {workload for workload in excess if excess[workload] > 0}
    widespread = len(unusual) >= min(_TOO_MANY_WORKLOADS, max(len(trial.baseline.workloads), 2))
    records = [each for each in trial.pod_records.values() if each.incidents]
    failing = [
        each
        for each in records
        if any(incident.suspect for incident in each.incidents)
        or (each.workload in unusual and widespread)
        or excess.get(each.workload, 0) >= _TOO_MANY_INCIDENTS
    ]
    recent = [
        each
        for each in records
        if each.workload in unusual and observed.now - each.incidents[-1].at < _SECOND_CRASH_WITHIN
    ]
    if failing:
        yield _failing("pods have failed since the change", failing)
    elif recent:
        found = _failing("waiting to see whether these pods fail again", recent)
        yield found.replace(timeout=math.inf, routine=True, subject="once")
    elif recovering := [
        each.name
        for each in trial.pod_records.values()
        if each.excused_at is not None and observed.now - each.excused_at < _SECOND_CRASH_WITHIN
    ]:
        found = symptom("PodsFailing", "waiting to see whether these pods recover", recovering)
        yield found.replace(timeout=math.inf, routine=True, subject="once")


def _failing(what: str, records: list[PodRecord]) -> Symptom:
    incidents = [incident for each in records for incident in each.incidents]
    details = format_list(sorted({each.detail for each in incidents}), 3)
    message = f"{what} ({format_count(len(incidents), 'time')}; {details})"
    return symptom("PodsFailing", message, (each.name for each in records))


def unready_pods(trial: Trial, observed: Observation) -> Iterator[Symptom]:
    """Yield a symptom for each pod that was ready and is not, and each new one that is stuck."""
    present = observed.cluster.pods if observed.cluster else ()
    live = [pod for pod in present if not (pod.ended or pod.metadata.deletion_timestamp)]
    were_ready = _with_replacements(trial.baseline.ready_pods, trial, live)
    unready = [pod.full_name for pod in were_ready if not pod.ready]
    found = symptom("PodsNotReady", "pods are not ready", unready)
    yield from (found.replace(subject=name) for name in unready)
    new = (pod for pod in live if pod.full_name not in unready and _should_start(pod, trial))
    stuck = {pod.full_name: reason for pod in new if (reason := _why_not_started(pod))}
    what = f"new pods have not started ({format_list(sorted(set(stuck.values())))})"
    found = symptom("PodsNotReady", what, stuck)
    yield from (found.replace(subject=name, routine=True) for name in stuck)


def _should_start(pod: Pod, trial: Trial) -> bool:
    baseline, workload = trial.baseline, pod_history.workload_name(pod)
    if pod.metadata.uid in baseline.pods or workload in baseline.troubled_workloads:
        return False
    return workload in baseline.workloads or pod_history.could_cause(trial, "not started")


def _why_not_started(pod: Pod) -> str:
    """Return why the pod does not start, or nothing if it has or its init containers are busy."""
    containers = pod_history.list_containers(pod)
    if pod.status.phase == "Running":
        return ""
    never_run = (each.state.waiting for each in containers if not each.container_id)
    reasons = [each.reason for each in never_run if each]
    if any(each.container_id for each in containers):
        return next((each for each in reasons if each != "PodInitializing"), "")
    return next(iter(reasons), "Pending")
