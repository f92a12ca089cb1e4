"""The pods of a busy cluster, which crash, fail, come and go whatever the kubelets' settings."""

import random
from collections.abc import Iterator
from typing import Any, NamedTuple

from kubedial.api.core import Pod
from sandbox import IMAGE

Manifest = dict[str, Any]

NAMESPACE = "background"

# Each runs on every node. The first three have crashed before the first change is made.
_CRASHING = {
    "crash-loop": "exit 1",
    "out-of-memory": "sleep 5; exec dd if=/dev/zero of=/dev/null bs=96M count=1",
    "crash-often": "sleep 20; exit 2",
    # After ten minutes a kubelet forgets a crash, so this one is restarted at a steady rate.
    "crash-seldom": "sleep $((610 + RANDOM % 60)); exit 3",
}
_CRASHED_BEFOREHAND = tuple(_CRASHING)[:3]

_SUCCEEDS, _FAILS = "sleep 3", "sleep 3; exit 4"
_CRON_JOBS = {
    "succeeds": _SUCCEEDS,
    "fails": _FAILS,
    "flaky": "sleep $((RANDOM % 20)); [ $(head -c1 /dev/urandom | od -An -tu1) -lt 170 ]",
}
_MOST_REPLICAS = 6


class Churn(NamedTuple):
    """Something that the cluster's other users do."""

    at: float
    what: str
    manifest: Manifest


def standing_workloads() -> Iterator[Manifest]:
    """Yield what is created before the run begins."""
    yield {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}
    for name, script in _CRASHING.items():
        yield _service("DaemonSet", name, script)
    for name, script in _CRON_JOBS.items():
        job = {"spec": _job(name, script) | {"completions": 2, "parallelism": 2}}
        spec = {"schedule": "* * * * *", "concurrencyPolicy": "Forbid", "jobTemplate": job}
        yield _object("batch/v1", "CronJob", name, spec)
    yield _deployment(replicas=3, version=0)


def has_warmed_up(pods: list[Pod], nodes: int) -> bool:
    """Return True once the pods that are to count as already crashing have been restarted."""
    restarted = [
        pod
        for pod in pods
        if pod.metadata.labels.get("app") in _CRASHED_BEFOREHAND
        and any(each.restart_count for each in pod.status.container_statuses)
    ]
    return len(restarted) == nodes * len(_CRASHED_BEFOREHAND)


def churn(seed: int, seconds: float) -> Iterator[Churn]:
    """Yield the other users' actions in order of time. The seed alone decides them."""
    dice = random.Random(f"churn {seed}")
    now, serial, replicas, version = 0.0, 0, 3, 0
    while (now := now + dice.uniform(5, 25)) < seconds:
        serial += 1
        match what := dice.choice(("scaling", "rolling update", "good job", "failing job")):
            case "scaling":
                replicas = dice.choice([n for n in range(1, _MOST_REPLICAS + 1) if n != replicas])
                yield Churn(now, what, _deployment(replicas, version))
            case "rolling update":
                version = serial
                yield Churn(now, what, _deployment(replicas, version))
            case _:
                name = f"job-{serial}"
                spec = _job(name, _SUCCEEDS if what == "good job" else _FAILS)
                spec |= {"backoffLimit": 2, "ttlSecondsAfterFinished": 30}
                if dice.random() < 0.5:
                    spec["template"]["spec"]["restartPolicy"] = "OnFailure"
                yield Churn(now, what, _object("batch/v1", "Job", name, spec))


def container_ends(pod: Pod) -> Iterator[tuple[str, str]]:
    """Yield an ID and a word for each end of a container that the pod's status still shows."""
    for container in pod.status.container_statuses:
        for end in filter(None, (container.state.terminated, container.last_state.terminated)):
            what = "failed" if end.exit_code else "succeeded"
            what = "stopped" if pod.metadata.deletion_timestamp else what
            what = "OOM-killed" if end.reason == "OOMKilled" else what
            yield f"{pod.metadata.uid} {end.finished_at}", what


def _deployment(replicas: int, version: int) -> Manifest:
    # As process 1, `sleep` ignores SIGTERM, so each pod that is scaled away ends with code 137.
    deployment = _service("Deployment", "rolled", f"exec sleep 1000000 # version {version}")
    deployment["spec"] |= {"replicas": replicas, "revisionHistoryLimit": 1}
    return deployment


def _service(kind: str, name: str, script: str) -> Manifest:
    template = _template(name, script, "Always")
    spec = {"selector": {"matchLabels": {"app": name}}, "template": template}
    return _object("apps/v1", kind, name, spec)


def _job(name: str, script: str) -> Manifest:
    return {"backoffLimit": 1, "template": _template(name, script, "Never")}


def _template(name: str, script: str, restart_policy: str) -> Manifest:
    container = {
        "name": "main",
        "image": IMAGE,
        "command": ["sh", "-c", script],
        "resources": {"limits": {"memory": "48Mi"}},
    }
    spec = {
        "restartPolicy": restart_policy,
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": False,
        "containers": [container],
    }
    return {"metadata": {"labels": {"app": name}}, "spec": spec}


def _object(api_version: str, kind: str, name: str, spec: Manifest) -> Manifest:
    metadata = {"name": name, "namespace": NAMESPACE}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}
