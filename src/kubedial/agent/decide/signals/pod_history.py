"""Records how the node's pods did before a change, and what has happened to them since.

Pods are compared by workload, so that a new pod is judged by the ones that came before it.
"""

import re
from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Literal

from kubedial.agent.decide.observation import Observation
from kubedial.agent.decide.state import Baseline, Incident, PodRecord, Trial
from kubedial.api.core import ContainerStatus, ContainerTerminated, Pod

IncidentKind = Literal["rejected", "not started", "out of memory", "killed", "exited"]

WINDOW = 600
"""The seconds over which incidents add up. A kubelet, too, forgets a crash after this long."""

_KILLED_BY_THE_RESTART_WITHIN = 60
_MOST_RECORDS = 256
_MOST_INCIDENTS = 16
_SETTLED_READINESS = timedelta(minutes=2)
_KILLED = (137, 143, 159)
"""The exit codes after SIGKILL, SIGTERM and the SIGSYS of a seccomp filter."""

_STARTING = ("ContainerCreating", "PodInitializing")
_REPLACING_IN_PLACE = ("DaemonSet", "StatefulSet")
# Why a pod ends when neither the pod nor the kubelet's configuration is at fault.
_OUTSIDE_ENDS = ("DeadlineExceeded", "Terminated", "NodeShutdown", "Preempting")
_ENDED_BY_A_REBOOT = ("Unknown", "ContainerStatusUnknown")
_SCHEDULED_TIME = re.compile(r"-\d{8,}$")

# For each kind of incident, the settings that can bring it about in a pod which we know nothing of.
# `tightened` adds the resources that the change made scarcer.
_CAUSES: dict[str, frozenset[str]] = {
    kind: frozenset(names.split())
    for kind, names in {
        "rejected": "featureGates allowedUnsafeSysctls cpuManagerPolicy cpuManagerPolicyOptions "
        "memoryManagerPolicy topologyManagerPolicy topologyManagerPolicyOptions "
        "topologyManagerScope",
        "out of memory": "memorySwap memoryThrottlingFactor singleProcessOOMKill qosReserved",
        "exited": "seccompDefault resolvConf userNamespaces",
        "killed": "seccompDefault cpuCFSQuota cpuCFSQuotaPeriod",
        "not started": "runtimeRequestTimeout registryPullQPS registryBurst serializeImagePulls "
        "maxParallelImagePulls imagePullCredentialsVerificationPolicy volumePluginDir "
        "preloadedImagesVerificationAllowlist enableControllerAttachDetach userNamespaces",
    }.items()
}

ALL_PODS = "*"
"""In `Observation.at_pid_limit`: the limit that all pods share has been reached."""
POD_PIDS = "pod-pids"
"""In `Trial.tightened`: each new pod may have fewer processes than before."""


def workload_name(pod: Pod) -> str:
    """Return a name that the pods of one template share, the jobs of one CronJob included."""
    meta = pod.metadata
    owner = next((each for each in meta.owner_references if each.kind != "Node"), None)
    if owner is None:
        return pod.full_name
    name = _SCHEDULED_TIME.sub("", owner.name) if owner.kind == "Job" else owner.name
    return f"{meta.namespace}/{owner.kind}/{name}/{meta.labels.get('controller-revision-hash', '')}"


def in_place_controller(pod: Pod) -> str:
    """Return the UID of the pod's DaemonSet or StatefulSet, or nothing if it has neither."""
    owners = pod.metadata.owner_references
    return next((each.uid for each in owners if each.kind in _REPLACING_IN_PLACE), "")


def list_containers(pod: Pod) -> tuple[ContainerStatus, ...]:
    return (*pod.status.init_container_statuses, *pod.status.container_statuses)


def is_rejected(pod: Pod) -> bool:
    """Return True if the kubelet would not admit the pod, whatever it calls the reason."""
    status = pod.status
    if status.phase != "Failed" or status.reason in ("", *_OUTSIDE_ENDS):
        return False
    return status.reason != "Evicted" or status.message.startswith("Pod was rejected")


def take_pod_baseline(observed: Observation, earlier: Baseline) -> Baseline:
    """Return which pods and workloads work now. What `earlier` lists must work again too."""
    pods = observed.cluster.pods if observed.cluster else ()
    ending = {pod.metadata.uid for pod in pods if pod.ended or pod.metadata.deletion_timestamp}
    # The watch goes on if one trial follows another at once.
    if observed.cluster:
        ending |= {pod.metadata.uid for pod in observed.cluster.deleted_pods}
    staying = [pod for pod in pods if pod.metadata.uid not in ending]
    troubled = {workload_name(pod) for pod in pods if _is_in_trouble(pod, observed.date)}
    troubled -= earlier.workloads.keys()
    rates: dict[str, float] = {}
    for pod in filter(_has_worked, pods):
        if (name := workload_name(pod)) not in troubled:
            rates[name] = rates.get(name, 0) + _restart_rate(pod, observed.date)
    # A service's pod that the kubelet once rejected stays listed, beside siblings that work.
    troubled |= {workload_name(pod) for pod in pods if pod.status.phase == "Failed"} - rates.keys()
    troubled -= earlier.workloads.keys()
    unsteady = {pod.full_name for pod in pods if workload_name(pod) in troubled}
    services = [pod for pod in staying if _is_service(pod) and pod.full_name not in unsteady]
    return Baseline(
        pods={pod.metadata.uid: in_place_controller(pod) for pod in staying if _is_admitted(pod)},
        ready_pods=earlier.ready_pods
        | {pod.metadata.uid for pod in services if _is_steadily_ready(pod, observed)},
        lasting_pods=observed.runtime.pods & {pod.full_name for pod in services},
        static_pods=earlier.static_pods | (observed.runtime.static_pods - unsteady),
        ended_pods=frozenset(ending),
        restarts={pod.metadata.uid: count for pod in staying if (count := _restarts(pod))},
        workloads=rates | earlier.workloads,
        restarting_at_start=frozenset(
            {workload_name(pod) for pod in services if _restarts(pod)}
            - {workload_name(pod) for pod in services if not _restarts(pod)}
        ),
        troubled_workloads=frozenset(troubled),
    )


def select_recovered(workloads: dict[str, float], observed: Observation) -> dict[str, float]:
    """Return those of the workloads that have not failed since the kubelet started."""
    started = observed.kubelet.started_at or observed.date
    pods = observed.cluster.pods if observed.cluster else ()
    ends = ((pod, _latest_failure(pod)[1]) for pod in pods)
    failing = {
        workload_name(pod)
        for pod, end in ends
        if end.exit_code and end.finished_at and end.finished_at > started
    }
    return {name: rate for name, rate in workloads.items() if name not in failing}


def _is_service(pod: Pod) -> bool:
    return pod.spec.restart_policy == "Always"


def _age(pod: Pod, now: datetime) -> float:
    return (now - (pod.metadata.creation_timestamp or now)).total_seconds()


def _is_admitted(pod: Pod) -> bool:
    return pod.status.phase == "Running" or bool(list_containers(pod))


def _has_worked(pod: Pod) -> bool:
    """Return True for a ready service or a finished job. A running job may yet fail by itself."""
    return pod.ready if _is_service(pod) else pod.status.phase == "Succeeded"


def _is_in_trouble(pod: Pod, now: datetime) -> bool:
    if pod.metadata.deletion_timestamp:
        return False
    if pod.ended:
        return pod.status.phase == "Failed" and not _is_service(pod)
    return any(
        _cannot_start(each) or _keeps_crashing(each, pod, now) for each in list_containers(pod)
    )


def _cannot_start(container: ContainerStatus) -> bool:
    waiting, ended = container.state.waiting, container.state.terminated
    return bool((waiting and waiting.reason not in _STARTING) or (ended and ended.exit_code))


def _keeps_crashing(container: ContainerStatus, pod: Pod, now: datetime) -> bool:
    last = container.last_state.terminated
    if not (last and last.finished_at) or last.reason in _ENDED_BY_A_REBOOT:
        # The time of its last crash is lost after a reboot, and once the kubelet has removed the
        # dead container. For an older pod, its rate of restarts tells.
        return container.restart_count > 1 and _age(pod, now) < 2 * WINDOW
    uptime = (now - last.finished_at).total_seconds()
    first_life = (last.finished_at - (pod.metadata.creation_timestamp or now)).total_seconds()
    outlived_its_one_crash = container.restart_count <= 1 and uptime > 2 * first_life
    return uptime < WINDOW and not outlived_its_one_crash


def _is_steadily_ready(pod: Pod, observed: Observation) -> bool:
    """Return True if the pod is ready, and is not an old one that turned ready a moment ago.

    Such a pod may be flapping, unless a start of the kubelet has made it turn ready again.
    """
    now, started = observed.date, observed.kubelet.started_at or observed.date
    is_old = _age(pod, now) > WINDOW
    just_turned = any(
        each.type == "Ready"
        and each.last_transition_time
        and now - each.last_transition_time < _SETTLED_READINESS
        and not started <= each.last_transition_time < started + _SETTLED_READINESS
        for each in pod.status.conditions
    )
    return pod.ready and not (is_old and just_turned)


def _restarts(pod: Pod) -> int:
    """Count the pod's restarts, including those that a crashed container is waiting for."""
    awaited = sum(_awaits_restart(each, pod) for each in _counted_containers(pod))
    return awaited + sum(each.restart_count for each in list_containers(pod))


def _counted_containers(pod: Pod) -> tuple[ContainerStatus, ...]:
    """Return the containers but a finished job's sidecars, which the kubelet kills on purpose."""
    own = pod.status.container_statuses
    done = own and not _is_service(pod) and all(each.state.terminated for each in own)
    return own if done else list_containers(pod)


def _awaits_restart(container: ContainerStatus, pod: Pod) -> bool:
    waiting, ended = container.state.waiting, container.state.terminated
    if waiting:
        return waiting.reason == "CrashLoopBackOff"
    return bool(ended and ended.exit_code) and pod.spec.restart_policy != "Never"


def _restart_rate(pod: Pod, now: datetime) -> float:
    """Return the restarts per second, not counting the first."""
    return max(_restarts(pod) - 1, 0) / max(_age(pod, now), WINDOW)


def list_trial_pods(trial: Trial, observed: Observation) -> Iterator[Pod]:
    """Yield each pod that has lived on the node since the restart, deleted ones too."""
    if observed.cluster is None:
        return
    # A pod that is being deleted fails as a matter of course. What counts is how it was before.
    present = (pod for pod in observed.cluster.pods if not pod.metadata.deletion_timestamp)
    latest = {pod.metadata.uid: pod for pod in (*present, *observed.cluster.deleted_pods)}
    yield from (pod for uid, pod in latest.items() if uid not in trial.baseline.ended_pods)


def could_cause(trial: Trial, kind: IncidentKind) -> bool:
    return not _CAUSES.get(kind, frozenset()).isdisjoint(trial.changed)


def record_incidents(trial: Trial, observed: Observation) -> Trial:
    """Return the trial with what has newly happened to pods added to its records."""
    records = dict(trial.pod_records)
    worked = set(trial.succeeded_workloads)
    for pod in list_trial_pods(trial, observed):
        uid, workload = pod.metadata.uid, workload_name(pod)
        if workload in trial.baseline.troubled_workloads:
            continue
        is_new = uid not in trial.baseline.pods
        if is_new and pod.status.phase == "Succeeded" and workload in trial.baseline.workloads:
            worked.add(workload)
        record = records.get(uid) or PodRecord(
            name=pod.full_name,
            workload=workload,
            is_job=not _is_service(pod),
            failures=trial.baseline.restarts.get(
                uid, int(is_new and workload in trial.baseline.restarting_at_start)
            ),
        )
        failures = _restarts(pod) + _has_failed(pod)
        if failures <= record.failures:
            continue
        incident = _incident(pod, trial, observed)
        if not (incident.suspect or workload in trial.baseline.workloads):
            continue
        more, record = (incident,) * (failures - record.failures), record.replace(failures=failures)
        if _failed_before(pod, trial):
            records[uid] = record
        elif observed.now < trial.clock.excused_until:
            # Pods fail after a reboot or an outage for want of what they depend on.
            records[uid] = record.replace(excused_at=observed.now)
        else:
            records[uid] = record.replace(incidents=(*record.incidents, *more)[-_MOST_INCIDENTS:])
    kept = dict(list(records.items())[-_MOST_RECORDS:])
    return trial.replace(pod_records=kept, succeeded_workloads=frozenset(worked))


def _failed_before(pod: Pod, trial: Trial) -> bool:
    """Return True if the pod's latest failure was a reboot's doing, or came before the change."""
    _, end = _latest_failure(pod)
    # The API server may hear late of a failure, as when a trial begins straight after a boot.
    earlier = end.finished_at is not None and end.finished_at < trial.started_at
    return not is_rejected(pod) and (earlier or end.reason in _ENDED_BY_A_REBOOT)


def _has_failed(pod: Pod) -> bool:
    """Return True if the pod failed, other than by an eviction or because it did not fit."""
    status = pod.status
    if is_rejected(pod):
        return not status.reason.startswith(("OutOf", "NodeAffinity", "NodePorts", "Taint"))
    return status.phase == "Failed" and not status.reason


def _incident(pod: Pod, trial: Trial, observed: Observation) -> Incident:
    if is_rejected(pod):
        detail = f"rejected as {pod.status.reason}"
        return Incident(at=observed.now, detail=detail, suspect=could_cause(trial, "rejected"))
    container, end = _latest_failure(pod)
    kind: IncidentKind = "killed" if end.exit_code in _KILLED else "exited"
    kind = "out of memory" if end.reason == "OOMKilled" else kind
    has_own_limit = "memory" in pod.spec.resources.limits or any(
        each.name == container and "memory" in each.resources.limits
        for each in (*pod.spec.init_containers, *pod.spec.containers)
    )
    short_of_memory = kind == "out of memory" and "memory" in trial.tightened and not has_own_limit
    is_short = short_of_memory or _short_of_pids(trial, observed)
    # A pod that the restart kills for good gets no second chance to show it.
    lost = kind == "killed" and pod.ended and pod.metadata.uid in trial.baseline.pods
    lost = lost and observed.now - trial.clock.began < _KILLED_BY_THE_RESTART_WITHIN
    return Incident(
        at=observed.now,
        detail="OOMKilled" if kind == "out of memory" else f"exit code {end.exit_code}",
        suspect=could_cause(trial, kind) or is_short or lost,
    )


def _latest_failure(pod: Pod) -> tuple[str, ContainerTerminated]:
    """Return the name of the container that last ended badly, and how it ended."""
    ends = [
        (each.name, end)
        for each in _counted_containers(pod)
        if (end := each.state.terminated or each.last_state.terminated)
    ]
    return max(
        ends,
        key=lambda each: (bool(each[1].exit_code), str(each[1].finished_at)),
        default=("", ContainerTerminated()),
    )


def _short_of_pids(trial: Trial, observed: Observation) -> bool:
    if observed.at_pid_limit is None:
        return not {POD_PIDS, "pids"}.isdisjoint(trial.tightened)
    return "pids" in trial.tightened and ALL_PODS in observed.at_pid_limit


def count_recent_incidents(trial: Trial, now: float) -> Counter[str]:
    """Return how many incidents each workload has had within the window."""
    counts: Counter[str] = Counter()
    for record in trial.pod_records.values():
        counts[record.workload] += sum(now - each.at < WINDOW for each in record.incidents)
    return +counts
