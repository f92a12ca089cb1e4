"""Is the kubelet well, and if it is not, what does that say of the change on trial? Pure."""

from collections.abc import Collection, Iterable, Iterator
from datetime import timedelta

import msgspec

from kubedial.agent.observation import Cluster, Observation
from kubedial.agent.state import Baseline, Trial
from kubedial.api.core import Pod
from kubedial.api.meta import clipped
from kubedial.api.nodeconfig import MAX_LISTED, NodeError
from kubedial.engine.words import listed

# How many seconds each symptom may last before the change is undone.
_TO_START = 30
_TO_STOP = 120  # systemd gives a kubelet that hangs 90 s.
_TO_BE_RESTARTED = 45  # The packaged unit waits 10 s.
_TO_RENEW_LEASE = 30  # Less than the 40 s after which a cluster gives a node up.
_TO_BE_READY = 60
_TO_REGISTER_DEVICES = 60
_FOR_A_STOPPED_POD = 10
_FOR_PODS = 120
_FOR_FIRST_CONTACT = 120

# A runtime's socket appears a moment before it serves.
_RUNTIME_WARM_UP = 5
_SHORTEST_LEASE = 40

# Why a kubelet fails a pod that it has run. Other reasons need not stem from its configuration.
_REJECTIONS = (
    "OutOf",
    "SysctlForbidden",
    "TopologyAffinity",
    "SMTAlignment",
    "UnexpectedAdmission",
)

# A pod that fails by itself has no reason.
_OTHER_ENDS = ("", "DeadlineExceeded", "Terminated", "NodeShutdown", "Preempting")
_FOR_THE_NODE = ("The node ", "Pod was rejected")
_REPLACING_IN_PLACE = ("DaemonSet", "StatefulSet")

NODE_UNHEALTHY = "node-unhealthy"
CONTACT_REASONS = ("LeaseNotRenewed", "NodeNotReady")


class Symptom(msgspec.Struct, frozen=True):
    error: NodeError
    patience: float | None
    """None for a cause outside the change: that pauses a trial, for however long."""
    blames: bool = False
    kubelet_works: bool = False


def _excuse(reason: str, message: str) -> Symptom:
    return Symptom(NodeError(reason=reason, message=clipped(message)), None)


def _fault(reason: str, message: str, patience: float, *, blames: bool = True) -> Symptom:
    return Symptom(NodeError(reason=reason, message=clipped(message)), patience, blames)


def _pod_fault(
    reason: str, rule: str, what: str, pods: Iterable[str], patience: float, *, blames: bool = False
) -> Symptom:
    names = sorted(pods)
    message = clipped(f"{what}: {listed(names)}")
    error = NodeError(reason=reason, rule=rule, message=message, pods=tuple(names[:MAX_LISTED]))
    return Symptom(error, patience, blames, kubelet_works=True)


def diagnose(trial: Trial, seen: Observation) -> list[Symptom]:
    """What is wrong during a trial, up to the first cause that explains whatever follows it."""
    if own := next(kubelet_symptoms(seen, trial.watch.replaced, trial.watch.began), None):
        return [own]
    found = []
    for symptom in _while_undoing(trial, seen) if trial.undone else _while_trying(trial, seen):
        if symptom.error.rule not in trial.acknowledged:
            found.append(symptom)
            if symptom.patience is None:
                break
    return found


def _while_trying(trial: Trial, seen: Observation) -> Iterator[Symptom]:
    if lost := trial.baseline.static_pods - seen.runtime.static_pods:
        symptom = _pod_fault(
            "StaticPodLost", "static-pod-lost", "static pods stopped", lost, _FOR_A_STOPPED_POD
        )
        # If that was the API server, nobody is left to let a waiting undo go ahead.
        yield msgspec.structs.replace(symptom, kubelet_works=seen.cluster is not None)
    if seen.cluster is None:
        yield from _without_api(trial, seen)
        return
    yield from _lost_pods(trial, seen.cluster)
    yield from contact_symptoms(seen, seen.cluster)
    yield from _missing_devices(trial.baseline, seen)
    yield from _unready_pods(trial.baseline, seen.cluster)
    if seen.probes.awaits_certificate:
        requests = listed(seen.cluster.pending_certificate_requests[-1:]) or "NAME"
        yield _excuse(
            "ServingCertificatePending",
            "the kubelet has no serving certificate, so logs and exec do not work. "
            f"Approve its request: kubectl certificate approve {requests}",
        )


def _while_undoing(trial: Trial, seen: Observation) -> Iterator[Symptom]:
    """Last-known-good has to be free of the symptom that the change is accused of."""
    if trial.setback and trial.setback.error.reason in CONTACT_REASONS:
        yield from contact_symptoms(seen, seen.cluster) if seen.cluster else (API_AWAY,)


API_AWAY = _excuse("APIServerUnreachable", "the API server does not answer")


def kubelet_symptoms(seen: Observation, replaced: str = "", since: float = 0) -> Iterator[Symptom]:
    """What can be told on the node itself, of a kubelet that was restarted at `since`."""
    kubelet, probes, runtime = seen.kubelet, seen.probes, seen.runtime
    if kubelet.phase == "stopped":
        yield _excuse("KubeletStopped", "the kubelet is stopped, and kubedial will not start it")
    elif runtime.problem:
        yield _excuse("RuntimeDown", f"the container runtime does not answer: {runtime.problem}")
    elif kubelet.phase == "starting" or (replaced and kubelet.run == replaced):
        yield _fault(
            "KubeletStarting", "systemd has not started the kubelet", _TO_STOP, blames=False
        )
    elif kubelet.phase == "killed":
        message = "the kubelet was ended from outside"
        yield _fault("KubeletKilled", message, _TO_BE_RESTARTED, blames=False)
    elif kubelet.phase == "crashed":
        if since < runtime.up_since and kubelet.changed_at < runtime.up_since + _RUNTIME_WARM_UP:
            yield _excuse("RuntimeDown", "the kubelet started before the container runtime was up")
        else:
            yield _fault("KubeletCrashed", f"the kubelet exited: {kubelet.last_words}", 0)
    elif probes.health_problem:
        yield _fault(
            "KubeletUnhealthy", f"the health check fails: {probes.health_problem}", _TO_START
        )
    elif not probes.finished_starting:
        yield _fault("KubeletUnhealthy", "the kubelet has not finished starting", _TO_START)
    elif probes.secure_port_problem and not probes.awaits_certificate:
        message = f"the secure port does not work: {probes.secure_port_problem}"
        yield _fault("SecurePortBroken", message, _TO_START)


def hangs(seen: Observation) -> bool:
    """Whether a kubelet that has had its time to start does not answer."""
    kubelet = seen.kubelet
    had_time = kubelet.phase == "running" and seen.now - kubelet.changed_at > _TO_START
    return had_time and bool(seen.probes.health_problem)


def contact_symptoms(seen: Observation, cluster: Cluster) -> Iterator[Symptom]:
    """Whether the cluster hears from this run of the kubelet. A Node stays Ready long after."""
    lease = cluster.lease.spec if cluster.lease else None
    started = seen.kubelet.started_at
    if not (lease and lease.renew_time and started and lease.renew_time >= started) or (
        cluster.taken_at - lease.renew_time
        > timedelta(seconds=max(lease.lease_duration_seconds, _SHORTEST_LEASE))
    ):
        message = "the API server answers the agent, but the kubelet does not renew its lease"
        yield _fault("LeaseNotRenewed", message, _TO_RENEW_LEASE)
    elif seen.runtime.network_problem:
        message = clipped(f"the pod network is down: {seen.runtime.network_problem}")
        yield Symptom(
            NodeError(reason="NetworkNotReady", rule=NODE_UNHEALTHY, message=message), None
        )
    elif not cluster.node.ready:
        why = "".join(
            each.message for each in cluster.node.status.conditions if each.type == "Ready"
        )
        if "node is shutting down" in why:
            yield _excuse("NodeShuttingDown", "the node is shutting down")
        else:
            yield _fault("NodeNotReady", f"the Node is not Ready: {why}", _TO_BE_READY)


def _without_api(trial: Trial, seen: Observation) -> Iterator[Symptom]:
    if lost := trial.baseline.lasting_pods - seen.runtime.pods:
        yield _pod_fault("PodsLost", "pods-lost", "pods stopped", lost, _FOR_PODS)
    if not trial.watch.reached_api:
        # The change may be what cut the node off, and then waiting would lose the node.
        message = "the API server has not answered since the change"
        yield _fault(API_AWAY.error.reason, message, _FOR_FIRST_CONTACT, blames=False)
    yield API_AWAY


def _lost_pods(trial: Trial, cluster: Cluster) -> Iterator[Symptom]:
    pods = _and_replacements(trial.baseline.pods.keys(), trial.baseline, cluster)
    if lost := [pod for pod in pods if _ended_by_the_kubelet(pod)]:
        evicted_for = tuple(f"low on resource: {resource}" for resource in trial.tightened)
        # Someone else's restart admits the pods afresh too, and we did not check for that one.
        blames = not trial.watch.interruptions and any(
            pod.status.reason.startswith(_REJECTIONS)
            or any(words in pod.status.message for words in evicted_for)
            for pod in lost
        )
        what = f"the kubelet ended pods ({listed(sorted({pod.status.reason for pod in lost}))})"
        names = (pod.full_name for pod in lost)
        yield _pod_fault("PodsLost", "pods-lost", what, names, 0, blames=blames)


def _ended_by_the_kubelet(pod: Pod) -> bool:
    status = pod.status
    # A pod over a storage limit of its own is evicted too, with words that speak of that limit.
    over_own_limit = status.reason == "Evicted" and not status.message.startswith(_FOR_THE_NODE)
    return status.phase == "Failed" and status.reason not in _OTHER_ENDS and not over_own_limit


def _and_replacements(uids: Collection[str], baseline: Baseline, cluster: Cluster) -> list[Pod]:
    """A DaemonSet or StatefulSet deletes a pod that has failed at once, and makes another."""
    gone = set(uids) - {pod.metadata.uid for pod in cluster.pods}
    bereaved = {baseline.pods.get(uid, "") for uid in gone} - {""}
    return [
        pod
        for pod in cluster.pods
        if pod.metadata.uid in uids
        or (pod.metadata.uid not in baseline.pods and _controller_of(pod) in bereaved)
    ]


def _controller_of(pod: Pod) -> str:
    owners = pod.metadata.owner_references
    return next((each.uid for each in owners if each.kind in _REPLACING_IN_PLACE), "")


def _missing_devices(baseline: Baseline, seen: Observation) -> Iterator[Symptom]:
    devices = seen.probes.devices
    if missing := [name for name, had in baseline.devices.items() if devices.get(name, 0) < had]:
        message = clipped(f"devices have not come back: {listed(sorted(missing))}")
        error = NodeError(reason="DevicesMissing", rule="devices-missing", message=message)
        yield Symptom(error, _TO_REGISTER_DEVICES, kubelet_works=True)


def _unready_pods(baseline: Baseline, cluster: Cluster) -> Iterator[Symptom]:
    unready = [
        pod.full_name
        for pod in _and_replacements(baseline.ready_pods, baseline, cluster)
        if not (pod.ready or pod.ended or pod.metadata.deletion_timestamp)
    ]
    if unready:
        yield _pod_fault("PodsNotReady", "pods-not-ready", "pods are not ready", unready, _FOR_PODS)


def baseline_of(seen: Observation, superseded: Baseline | None = None) -> Baseline:
    """What runs now. What a superseded trial has disturbed is still owed."""
    owed = superseded or Baseline()
    pods = [pod for pod in (seen.cluster.pods if seen.cluster else ()) if not pod.ended]
    staying = [pod for pod in pods if not pod.metadata.deletion_timestamp]
    lasting = {pod.full_name for pod in staying if pod.spec.restart_policy == "Always"}
    return Baseline(
        pods={pod.metadata.uid: _controller_of(pod) for pod in staying},
        ready_pods=owed.ready_pods | {pod.metadata.uid for pod in staying if pod.ready},
        lasting_pods=seen.runtime.pods & lasting,
        static_pods=owed.static_pods | seen.runtime.static_pods,
        devices={**seen.probes.devices, **owed.devices},
    )
