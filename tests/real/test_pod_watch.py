"""What a trial makes of the pods on a real node, whether the change harms them or not."""

import json

import pytest

from sandbox import IMAGE, wait_for
from tests.real.bench import is_settled, single_node
from tests.real.sharing import shared_fixture

pytestmark = [pytest.mark.real, pytest.mark.extended]

LONG = "10m"
FORKS = "for i in $(seq 40); do sleep 600 & done; wait"
EXITS_ON_REQUEST = "until [ -e /tmp/exit ]; do sleep 0.2; done; exit 3"


@shared_fixture
def shared():
    with single_node("test-pod-watch") as bench:
        yield bench


@pytest.fixture
def bench(shared):
    shared.cluster.kubectl("delete", "replicasets,jobs", "--all")
    return shared.reset()


def pod_spec(script, **spec):
    container = {"name": "main", "image": IMAGE, "command": ["sh", "-c", script]}
    return {"nodeName": "n1", "terminationGracePeriodSeconds": 0, "containers": [container]} | spec


def create(bench, api_version, kind, name, spec):
    manifest = {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}
    bench.cluster.kubectl("create", "--validate=false", "-f-", input=json.dumps(manifest))


def create_job(bench, name, script, **spec):
    template = {"spec": pod_spec(script, restartPolicy="Never")}
    create(bench, "batch/v1", "Job", name, {"template": template} | spec)


def create_replica_set(bench, name, script):
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": pod_spec(script)}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    create(bench, "apps/v1", "ReplicaSet", name, spec)
    wait_for(lambda: field(bench, f"rs/{name}", "status.readyReplicas") == "1", f"{name} to run")


def field(bench, what, path):
    return bench.cluster.kubectl("get", what, f"--output=jsonpath={{.{path}}}")


def restarts(bench, pod):
    return int(field(bench, f"pod/{pod}", "status.containerStatuses[0].restartCount") or 0)


def crash(bench, pod):
    """Returns once the pod's container has been started again."""
    before = restarts(bench, pod)
    bench.cluster.kubectl("exec", pod, "--", "touch", "/tmp/exit", check=False)
    wait_for(lambda: restarts(bench, pod) > before, f"{pod} to restart", 60)
    bench.cluster.kubectl("wait", "--for=condition=Ready", f"pod/{pod}")


def test_a_steady_pod_may_restart_once_but_not_twice(bench):
    bench.pod("web", {"command": ["sh", "-c", EXITS_ON_REQUEST]})
    bench.assign({"maxPods": 150}, soak=LONG)
    bench.soaking()
    crash(bench, "web")
    bench.promote({"maxPods": 150})
    bench.delete_pods()

    bench.pod("db", {"command": ["sh", "-c", EXITS_ON_REQUEST]})
    bench.assign({"maxPods": 151}, soak=LONG)
    bench.soaking()
    crash(bench, "db")
    crash(bench, "db")
    error = bench.reach("Inconclusive", "PodsFailing").error
    assert (error.pods, "exit code 3" in error.message) == (("default/db",), True)
    assert bench.configz()["maxPods"] == 150


def test_a_pod_that_dies_of_a_low_pid_limit_is_noticed_although_it_is_deleted_at_once(bench):
    bench.assign({"podPidsLimit": 30}, soak=LONG)
    bench.soaking()
    create_job(bench, "forks", FORKS, backoffLimit=0, ttlSecondsAfterFinished=0)
    error = bench.reach("RolledBack", "PidLimitReached").error
    assert error.pods[0].startswith("default/forks-")


def test_a_replacement_that_cannot_fork_is_noticed_although_it_keeps_running(bench):
    create_replica_set(bench, "api", f"({FORKS}); exec sleep 600")
    bench.assign({"podPidsLimit": 31}, soak=LONG, acknowledge=("pod-pids",))
    bench.soaking()
    bench.delete_pods()
    assert bench.reach("RolledBack", "PidLimitReached").error.pods[0].startswith("default/api-")


def test_pods_that_fail_for_reasons_of_their_own_stop_nothing(bench):
    create(bench, "v1", "Pod", "crasher", pod_spec("sleep 1; exit 1"))
    create_replica_set(bench, "api", FORKS)
    create_job(bench, "running", EXITS_ON_REQUEST, backoffLimit=0)
    wait_for(lambda: restarts(bench, "crasher") >= 1, "the pod to crash")
    bench.assign({"podPidsLimit": 500}, soak=LONG)
    bench.soaking()
    before = restarts(bench, "crasher")
    bench.cluster.kubectl("exec", "job/running", "--", "touch", "/tmp/exit", check=False)
    create_job(bench, "broken", "exit 1", parallelism=3, completions=3)
    bench.cluster.kubectl("delete", "pods", "--selector=app=api")
    wait_for(lambda: int(field(bench, "job/broken", "status.failed") or 0) >= 3, "jobs to fail")
    wait_for(lambda: restarts(bench, "crasher") >= before + 2, "more crashes", 90)
    assert bench.outcome({"podPidsLimit": 500}).state == "Promoted"


def test_any_rejection_is_blamed_whatever_its_reason_is_called(bench):
    bench.pod("sized", resources={"requests": {"memory": "16Mi"}})
    gate_off = {"featureGates": {"PodLevelResources": False}}
    bench.assign(gate_off, acknowledge=("pod-features",))
    status = bench.wait(is_settled, "a verdict")
    assert (status.state, status.error.reason) == ("RolledBack", "PodsLost")
    assert status.error.pods == ("default/sized",)
