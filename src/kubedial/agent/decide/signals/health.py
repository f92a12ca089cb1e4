"""Checks the health of a node on trial. `SIGNALS` lists what is checked, in order."""

from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from typing import NamedTuple

from kubedial.agent.decide.observation import NodeSnapshot, Observation
from kubedial.agent.decide.signals import pod_health, pod_history, probe_pod
from kubedial.agent.decide.signals.symptoms import Symptom, symptom
from kubedial.agent.decide.state import Baseline, State, Trial
from kubedial.api.reasons import REASONS
from kubedial.engine.words import format_list

# A runtime's socket appears a moment before it serves, and a kubelet takes a moment to crash.
_WARM_UP = 5
_LONGEST_WAIT_FOR_NEXT_START = 60
_SHORTEST_LEASE = 40
_RENEWALS_PER_LEASE = 4


def kubelet_symptoms(
    observed: Observation, replaced: str = "", since: float = 0
) -> Iterator[Symptom]:
    """Yield what is wrong with the kubelet itself. Our restart at `since` ended run `replaced`."""
    kubelet, probes, runtime = observed.kubelet, observed.probes, observed.runtime
    if kubelet.phase == "stopped":
        yield symptom("KubeletStopped", "the kubelet is stopped, and kubedial will not start it")
    elif runtime.problem and not _takes_runtime_along(observed):
        yield symptom("RuntimeDown", f"the container runtime does not answer: {runtime.problem}")
    elif observed.awaits_mount:
        yield symptom("KubeletStarting", "the kubelet's directory has not been mounted")
    elif kubelet.phase == "starting" or (replaced and kubelet.run == replaced):
        yield symptom("KubeletStarting", f"{observed.launcher.title} has not started the kubelet")
    elif kubelet.phase == "killed":
        yield symptom("KubeletKilled", "the kubelet was ended from outside")
    elif kubelet.phase == "crashed":
        yield _crash_symptom(observed, since)
    elif probes.health_problem:
        yield symptom("KubeletUnhealthy", f"the health check fails: {probes.health_problem}")
    elif not probes.finished_starting:
        yield symptom("KubeletUnhealthy", "the kubelet has not finished starting")
    elif probes.secure_port_problem and not probes.awaits_certificate:
        message = f"the secure port does not work: {probes.secure_port_problem}"
        yield symptom("SecurePortBroken", message)


def _takes_runtime_along(observed: Observation) -> bool:
    """Return True if the kubelet's state explains a runtime that is down, and not the reverse.

    A distribution starts its own containerd, and k3s ends it when the kubelet fails. Pausing the
    trial for that would leave a fatal change in place for ever.
    """
    phase, launcher = observed.kubelet.phase, observed.launcher
    if launcher.is_embedded:
        return phase != "running"
    return phase == "starting" and launcher.kind != "systemd"


def _crash_symptom(observed: Observation, since: float) -> Symptom:
    """Return what a crash means. One that came before the node was ready says nothing yet."""
    crashed_at = observed.kubelet.changed_at
    crash = symptom("KubeletCrashed", f"the kubelet exited: {observed.kubelet.crash_message}")
    # k3s waits for its runtime, so every crash comes just after that is up.
    runtime_up_since = 0 if observed.launcher.is_embedded else observed.runtime.up_since
    prerequisites = (
        (runtime_up_since, _WARM_UP, "RuntimeDown", "the container runtime was up"),
        (observed.mounted_at, _WARM_UP, "KubeletStarting", "its directory was mounted"),
        (observed.files_written_at, 0, "KubeletStarting", "its files were written"),
    )
    for ready_at, warm_up, reason, event in prerequisites:
        if since < ready_at and crashed_at < ready_at + warm_up:
            if observed.now - ready_at > _LONGEST_WAIT_FOR_NEXT_START:
                # systemd has given the kubelet up, so more waiting would lose the node.
                return crash.replace(blames=False)
            return symptom(reason, f"the kubelet started before {event}")
    return crash


def is_hanging(observed: Observation) -> bool:
    """Return True if a kubelet that has had its time to start does not answer."""
    kubelet, timeout = observed.kubelet, REASONS["KubeletUnhealthy"].timeout or 0
    had_time = kubelet.phase == "running" and observed.now - kubelet.changed_at > timeout
    return had_time and bool(observed.probes.health_problem)


def describe_api_outage(observed: Observation, silence: str = "does not answer") -> Symptom:
    """Return the symptom for an observation that has no snapshot from the API server."""
    if observed.obstacle:
        return symptom(observed.obstacle.reason, observed.obstacle.message)
    return symptom("APIServerUnreachable", f"the API server {silence}")


def contact_symptoms(observed: Observation, cluster: NodeSnapshot) -> Iterator[Symptom]:
    """Yield why the cluster does not hear from this run of the kubelet, if it does not.

    The lease comes first, because a Node stays Ready long after its kubelet has gone.
    """
    lease = cluster.lease.spec if cluster.lease else None
    started = observed.kubelet.started_at
    if not (lease and lease.renew_time and started and lease.renew_time >= started) or (
        cluster.taken_at - lease.renew_time
        > timedelta(seconds=max(lease.lease_duration_seconds, _SHORTEST_LEASE))
    ):
        message = "the API server answers the agent, but the kubelet does not renew its lease"
        yield symptom("LeaseNotRenewed", message)
    elif observed.runtime.network_problem:
        message = f"the pod network is down: {observed.runtime.network_problem}"
        yield symptom("NetworkNotReady", message)
    elif not cluster.node.ready:
        conditions = cluster.node.status.conditions
        why = "".join(each.message for each in conditions if each.type == "Ready")
        if "node is shutting down" in why:
            yield symptom("NodeShuttingDown", "the node is shutting down")
        else:
            yield symptom("NodeNotReady", f"the Node is not Ready: {why}")


def _stopped_static_pods(trial: Trial, observed: Observation) -> Iterator[Symptom]:
    if lost := trial.baseline.static_pods - observed.runtime.static_pods:
        # If that was the API server, nobody is left to let a waiting undo go ahead.
        works = observed.cluster is not None
        yield symptom("StaticPodLost", "static pods stopped", lost).replace(kubelet_works=works)


def _pods_stopped_without_api(trial: Trial, observed: Observation) -> Iterator[Symptom]:
    if observed.cluster is None and (lost := trial.baseline.lasting_pods - observed.runtime.pods):
        stopped = symptom("PodsLost", "pods stopped", lost)
        yield stopped.replace(timeout=REASONS["PodsNotReady"].timeout, blames=False)


def _lost_contact(trial: Trial, observed: Observation) -> Iterator[Symptom]:
    if observed.cluster:
        yield from contact_symptoms(observed, observed.cluster)
        return
    if not (trial.clock.reached_api or trial.undone):
        # The change may be what cut the node off, and then waiting would lose the node.
        yield describe_api_outage(observed, "has not answered since the change")
    yield describe_api_outage(observed).replace(timeout=None)


def _overlong_lease(trial: Trial, observed: Observation) -> Iterator[Symptom]:
    """Check the Lease's duration, because a soak may end before the Node turns Unknown."""
    if observed.cluster is None or observed.cluster.lease is None:
        return
    interval = observed.cluster.lease.spec.lease_duration_seconds // _RENEWALS_PER_LEASE
    if "nodeLeaseDurationSeconds" in trial.changed and interval >= _SHORTEST_LEASE:
        message = f"the kubelet renews its lease only every {interval} s, so the node would be lost"
        yield symptom("LeaseTooLong", message)


def _missing_devices(trial: Trial, observed: Observation) -> Iterator[Symptom]:
    had, has = trial.baseline.devices, observed.probes.devices
    if missing := sorted(name for name in had if has.get(name, 0) < had[name]):
        yield symptom("DevicesMissing", f"devices have not come back: {format_list(missing)}")


def _pending_certificate(trial: Trial, observed: Observation) -> Iterator[Symptom]:
    newly_awaited = observed.probes.awaits_certificate and not trial.baseline.awaited_certificate
    if observed.cluster and newly_awaited:
        request = format_list(observed.cluster.pending_certificate_requests[-1:]) or "NAME"
        yield symptom(
            "ServingCertificatePending",
            "the kubelet has no serving certificate, so logs and exec do not work. "
            f"Approve its request: kubectl certificate approve {request}",
        )


class Signal(NamedTuple):
    check: Callable[[Trial, Observation], Iterable[Symptom]]
    retests: tuple[str, ...] = ()
    """The check also runs on last-known-good, after an undo whose reason `affects` one of these."""


SIGNALS = (
    Signal(_stopped_static_pods),
    Signal(_pods_stopped_without_api),
    Signal(pod_health.lost_pods),
    Signal(pod_health.pods_at_pid_limit),
    Signal(_lost_contact, retests=("contact", "new pods")),
    Signal(_overlong_lease),
    Signal(_missing_devices),
    Signal(_pending_certificate),
    Signal(probe_pod.symptoms, retests=("new pods",)),
    Signal(pod_health.failing_pods),
    Signal(pod_health.unready_pods),
)
"""What a trial checks once the kubelet is up. A symptom that pauses the trial ends the list."""


def diagnose(trial: Trial, observed: Observation) -> list[Symptom]:
    """Return what is wrong during a trial, up to the first cause that pauses it."""
    if own := next(kubelet_symptoms(observed, trial.clock.replaced_run, trial.clock.began), None):
        return [own]
    undone_for = trial.undone_for
    signals = [each for each in SIGNALS if not undone_for or undone_for.affects in each.retests]
    found = []
    for each in (each for signal in signals for each in signal.check(trial, observed)):
        # Blame must rest on a test that last-known-good has really passed.
        is_retest = trial.undone and each.timeout is not None
        if is_retest or not (each.error.rule and each.error.rule in trial.acknowledged):
            found.append(each)
            if each.timeout is None:
                break
    return found


def take_baseline(observed: Observation, state: State) -> Baseline:
    """Return what works now. What an earlier trial has broken must still recover."""
    earlier = Baseline(
        workloads=pod_history.select_recovered(state.harmed_workloads, observed),
        awaited_certificate=observed.probes.awaits_certificate,
    )
    earlier = state.trial.baseline if state.trial else earlier
    return pod_history.take_pod_baseline(observed, earlier).replace(
        devices={**observed.probes.devices, **earlier.devices},
        awaited_certificate=earlier.awaited_certificate,
    )
