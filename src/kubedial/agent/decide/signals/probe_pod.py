"""Checks that a canary can run a new pod: when to ask for a probe pod, and what it shows."""

from collections.abc import Iterator

from kubedial.agent.decide.observation import Observation
from kubedial.agent.decide.probe_findings import ProbeFindings
from kubedial.agent.decide.signals.symptoms import Symptom, symptom
from kubedial.agent.decide.state import Trial, compute_digest
from kubedial.api.core import Pod
from kubedial.api.probe import ProbeReport
from kubedial.api.reasons import REASONS

_UNREACHABLE = "KubeletUnreachable"
_RETRY_AFTER = 10
"""Seconds before a probe pod that has failed is replaced."""


def wanted_probe_id(trial: Trial | None) -> str:
    """Return the ID of the probe that the trial needs now, or nothing if it needs none."""
    if trial is None or trial.clock.probe_passed or not trial.clock.run:
        return ""
    if reason := trial.undone_for:
        wanted = reason.affects == "new pods" and reason.blames
    else:
        wanted = trial.probe and REASONS["NewPodFailed"].rule not in trial.acknowledged
    return compute_digest(trial.clock.run, trial.clock.probe_retried_at) if wanted else ""


def record_progress(trial: Trial, observed: Observation) -> Trial:
    """Return the trial with its probe marked as passed, or with a failed probe pod given up."""
    found, clock = observed.probe, trial.clock
    if not found.id or found.id != wanted_probe_id(trial) or observed.cluster is None:
        return trial
    if not any(_problems(trial, observed)):
        return trial.replace(clock=clock.replace(probe_passed=True))
    if found.pod and found.pod.ended and observed.now - clock.probe_retried_at >= _RETRY_AFTER:
        failure = _failure(found.pod).error
        return trial.replace(
            clock=clock.replace(probe_retried_at=observed.now, probe_failure=failure)
        )
    return trial


def symptoms(trial: Trial, observed: Observation) -> Iterator[Symptom]:
    """Yield the first step of the probe that has not succeeded, if there is one."""
    if wanted_probe_id(trial):
        yield next(_problems(trial, observed), _waiting("the probe has yet to be confirmed"))


def _problems(trial: Trial, observed: Observation) -> Iterator[Symptom]:
    found = observed.probe if observed.probe.id == wanted_probe_id(trial) else ProbeFindings()
    report = found.report or ProbeReport(id=found.id)
    if found.pod is None or not found.pod.ready:
        yield _not_running(trial, found, report)
        return
    can_serve_logs = found.serves_logs and not observed.probes.awaits_certificate
    if can_serve_logs and _checks_for(trial, _UNREACHABLE):
        if report.logs_problem:
            message = f"the API server cannot get logs from the kubelet: {report.logs_problem}"
            yield symptom(_UNREACHABLE, message)
        elif not report.logs_read:
            yield _waiting("the controller has not fetched the probe pod's logs")
    if _checks_for(trial, "DNSFailed"):
        if found.dns is None or found.dns.problem:
            problem = f": {found.dns.problem}" if found.dns else " yet"
            yield _waiting(f"DNS has not been asked from the probe pod{problem}")
        elif found.dns.answer < found.dns.expected:
            what = "no address" if found.dns.answer else "no answer"
            message = f"a new pod gets {what} for kubernetes.default from {found.dns.asked}"
            yield symptom("DNSFailed", message)


def _checks_for(trial: Trial, reason: str) -> bool:
    """Return True if the trial checks for this. After an undo, only the undo's reason counts."""
    if trial.undone_for:
        return trial.undone_for.error.reason == reason
    return REASONS[reason].rule not in trial.acknowledged


def _not_running(trial: Trial, found: ProbeFindings, report: ProbeReport) -> Symptom:
    if found.pod and found.pod.ended:
        return _failure(found.pod)
    if earlier := trial.clock.probe_failure:  # It stands until its successor does better.
        return symptom(earlier.reason, earlier.message)
    if found.pod:
        states = (each.state.waiting for each in found.pod.status.container_statuses)
        waiting = next((each for each in states if each), None)
        why = report.warning or (waiting and (waiting.message or waiting.reason))
        if waiting and waiting.reason == "ErrImageNeverPull":
            why = f"the kubelet lacks the sandbox image {found.image}, or will not use it unpulled"
        return symptom("NewPodFailed", f"a new pod has not started: {why or 'it stays Pending'}")
    if found.id and not found.image:
        return _waiting("the container runtime does not say which sandbox image it uses")
    if report.creation_problem:
        return _waiting(f"the controller cannot create the probe pod: {report.creation_problem}")
    return _waiting("the controller has not created the probe pod. Check that it runs")


def _failure(pod: Pod) -> Symptom:
    status = pod.status
    if status.reason.startswith("OutOf"):  # There was room before the restart.
        return _waiting(f"other pods have taken the room for the probe pod: {status.message}")
    ends = (each.state.terminated for each in status.container_statuses)
    why = next((e.message or f"exit code {e.exit_code}" for e in ends if e), "it has ended")
    return symptom("NewPodFailed", f"a new pod fails: {status.message or why}")


def _waiting(message: str) -> Symptom:
    return symptom("ProbeNotRun", message)
