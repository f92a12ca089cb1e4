"""Changes under which a real kubelet would stay up, and pods or clients would suffer."""

import json
from pathlib import Path

import pytest

from kubedial.api.nodeconfig import Assignment, Revision
from sandbox import IMAGE, product, wait_for
from tests.real.bench import single_node
from tests.real.sharing import shared_fixture

pytestmark = pytest.mark.real

STATIC_CPU = {"cpuManagerPolicy": "static", "kubeReserved": {"cpu": "1"}}


@shared_fixture
def shared():
    with single_node("test-harm") as bench:
        product.allow(bench.node, "allowedUnsafeSysctls", "staticPodPath", "healthzBindAddress")
        yield bench


@pytest.fixture
def bench(shared):
    return shared.reset()


def test_too_few_slots_hold_a_change_until_the_pods_have_gone(bench):
    cores = int(bench.capacity()["cpu"])
    names = sorted(bench.cluster.run_pods(per_node=min(cores, 8) + 1))
    if len(names) > cores:
        bench.check_held({"podsPerCore": 1}, "pod-slots", names[cores:])
    status = bench.check_held({"maxPods": 1}, "pod-slots", names[1:])
    assert (status.error.field, status.error.needs_drain) == ("maxPods", True)
    bench.delete_pods(*names[1:])
    bench.reach("Promoted")
    assert bench.configz()["maxPods"] == 1
    assert product.list_containers(bench.cluster)[names[0]][0] == "Running"


def test_reservations_may_not_squeeze_out_requests_or_use(bench):
    hoard = ["sh", "-c", "head -c 60m /dev/zero > /dev/shm/x && touch /tmp/full && exec sleep 1d"]
    full = {"exec": {"command": ["cat", "/tmp/full"]}, "periodSeconds": 1}
    bench.pod("hoarder", {"command": hoard, "readinessProbe": full})
    bench.check_held(bench.all_memory_but(30), "pod-memory-use", ["hoarder"])
    bench.pod("large", {"resources": {"requests": {"memory": "1Gi", "cpu": "500m"}}})
    bench.check_held(bench.all_memory_but(900), "pod-requests", ["large"])
    all_but_400m = f"{int(bench.capacity()['cpu']) * 1000 - 400}m"
    bench.check_held({"systemReserved": {"cpu": all_but_400m}}, "pod-requests", ["large"])
    before = product.list_containers(bench.cluster)
    bench.promote(bench.all_memory_but(1024))
    assert product.list_containers(bench.cluster) == before


def test_a_threshold_that_is_crossed_already_is_held(bench):
    bench.pod("web")
    for signal in ("nodefs.available", "imagefs.inodesFree", "memory.available", "pid.available"):
        status = bench.check_held({"evictionHard": {signal: "99.999%"}}, "pod-eviction", ["web"])
        assert signal in status.error.message
        assert not status.error.needs_drain


def test_a_sysctl_in_use_stays_allowed(bench):
    bench.promote({"allowedUnsafeSysctls": ["net.core.*"]})
    bench.pod("tuned", securityContext={"sysctls": [{"name": "net.core.somaxconn", "value": "99"}]})
    bench.check_held(None, "pod-sysctls", ["tuned"])
    refused = bench.node.run("kubedial", "agent", "uninstall", check=False)
    assert (refused.returncode, "default/tuned" in refused.stderr) == (1, True)
    assert bench.configz()["allowedUnsafeSysctls"] == ["net.core.*"]


def test_no_restart_happens_under_a_pod_whose_selector_no_longer_matches(bench):
    bench.cluster.kubectl("label", "node", "n1", "disk=fast")
    wait_for(lambda: "fast" in bench.cluster.kubectl("get", "node", "--show-labels"), "the label")
    bench.pod("picky", nodeSelector={"disk": "fast"})
    bench.cluster.kubectl("label", "node", "n1", "disk-")
    bench.check_held({"maxPods": 150}, "pod-misplaced", ["picky"])


def test_pods_that_die_after_an_overridden_prediction_undo_the_change(bench):
    bench.promote({"allowedUnsafeSysctls": ["net.core.somaxconn"]})
    bench.pod("tuned", securityContext={"sysctls": [{"name": "net.core.somaxconn", "value": "99"}]})
    status = bench.outcome({"maxPods": 150}, soak="1m", acknowledge=("pod-sysctls",))
    assert (status.state, status.error.reason) == ("RolledBack", "PodsLost")
    assert status.error.pods == ("default/tuned",)


def test_a_cpu_policy_needs_a_drain_and_a_fresh_checkpoint_both_ways(bench):
    def policy():
        return json.loads(bench.node.read("/var/lib/kubelet/cpu_manager_state"))["policyName"]

    bench.pod("web")
    assert bench.check_held(STATIC_CPU, "needs-drain", ["web"]).error.needs_drain
    bench.check_held(STATIC_CPU, "needs-drain", ["web"], drained=True)
    bench.delete_pods()
    bench.reach("Promoted")
    assert policy() == "static"

    product.add_start_hook(bench.node, "maxPods: 123", "test ! -e /run/refuse")
    bench.assign({"maxPods": 123}, soak="10m", drained=True)
    bench.soaking()
    assert policy() == "none"
    bench.node.run("sh", "-c", "touch /run/refuse; systemctl restart kubelet; true")
    bench.reach("RolledBack")
    assert (policy(), bench.configz()["cpuManagerPolicy"]) == ("static", "static")
    bench.promote(None, drained=True)


def test_the_memory_manager_gets_a_fresh_checkpoint_too(bench):
    reserved = [{"numaNode": 0, "limits": {"memory": "100Mi"}}]
    config = {"memoryManagerPolicy": "Static", "reservedMemory": reserved}
    bench.check_held(config, "needs-drain", [])
    bench.promote(config, drained=True)
    assert bench.configz()["memoryManagerPolicy"] == "Static"
    bench.promote(None, drained=True)


@pytest.mark.extended
def test_an_error_that_another_profile_acknowledges_holds_neither_a_change_nor_its_undo(bench):
    def assign(*revisions, soak="0s", **options):
        bench.write_spec({"assignment": Assignment(revisions=revisions, soak=soak, **options)})

    reserved = {
        "enforceNodeAllocatable": ["pods", "system-reserved"],
        "systemReservedCgroup": "/late",
        "systemReserved": {"memory": "100Mi"},
        "registryBurst": 11,
    }
    a = Revision(profile="a", revision="1", content=json.dumps(reserved))
    b = Revision(profile="b", revision="1", content=json.dumps({"maxPods": 150}))
    # The unit makes the cgroup just before each start, so the prediction is wrong.
    tops = "$(realpath -qe /sys/fs/cgroup/cgroup.controllers /sys/fs/cgroup/*/tasks | sort -u)"
    make, remove = (
        f"for each in {tops}; do {verb} ${{each%/*}}/late; done" for verb in ("mkdir -p", "rmdir")
    )
    product.add_start_hook(bench.node, "registryBurst: 11", make)
    rules = ("cgroup-missing",)
    assign(a, acknowledge=rules)
    bench.reach("Promoted")
    bench.node.run("sh", "-c", remove)
    assign(a, b)
    bench.reach("Held", "LocalConfigInvalid")
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "own"}}
    pod["spec"] = {
        "containers": [{"name": "c", "image": IMAGE}],
        "terminationGracePeriodSeconds": 1,
    }
    bench.node.write("/etc/kubernetes/manifests/own.json", json.dumps(pod))
    wait_for(
        lambda: "Running" in product.list_containers(bench.cluster).get("own-n1", ()), "the pod"
    )
    assign(a, b, soak="10m", acknowledged_by={"a": rules})
    bench.soaking()
    bench.node.run("sh", "-c", remove)
    bench.node.run("rm", "/etc/kubernetes/manifests/own.json")
    bench.wait(lambda status: status.state in ("RolledBack", "Inconclusive"), "the undo")
    assert bench.configz()["maxPods"] == 110


@pytest.mark.extended
def test_losing_a_static_pod_is_undone_as_inconclusive(bench):
    containers = [{"name": "main", "image": IMAGE}]
    spec = {"containers": containers, "terminationGracePeriodSeconds": 1}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "etcd"}, "spec": spec}
    bench.node.write("/etc/kubernetes/manifests/etcd.json", json.dumps(pod))
    wait_for(
        lambda: "Running" in product.list_containers(bench.cluster).get("etcd-n1", ()), "the pod"
    )
    bench.node.run("mkdir", "/empty")
    bench.check_held({"staticPodPath": "/empty"}, "pod-static-source", ["etcd-n1"])
    status = bench.outcome(
        {"staticPodPath": "/empty"}, soak="1m", acknowledge=("pod-static-source",)
    )
    assert (status.state, status.error.pods) == ("Inconclusive", ("default/etcd-n1",))
    bench.node.run("rm", "/etc/kubernetes/manifests/etcd.json")


@pytest.mark.parametrize(
    "config",
    [
        {"healthzPort": 0},
        {"healthzPort": 10333, "healthzBindAddress": "0.0.0.0", "logging": {"format": "json"}},
        {"healthzPort": 0, "enableServer": False},
    ],
)
def test_health_is_found_wherever_the_configuration_puts_it(bench, config):
    assert bench.outcome(config, acknowledge=("loses-logs-and-exec",)).state == "Promoted"


def test_a_pending_serving_certificate_is_named_and_blocks_promotion(bench):
    bench.assign({"serverTLSBootstrap": True})
    status = bench.wait(lambda s: s.error and "csr-" in s.error.message, "the request's name")
    assert (status.state, status.error.reason) == ("Trial", "ServingCertificatePending")
    bench.cluster.kubectl("certificate", "approve", status.error.message.split()[-1])
    bench.reach("Promoted")


def test_promotion_waits_for_devices_and_for_pods_to_turn_ready(bench):
    bench.node.write("/opt/widgets.py", Path(__file__).with_name("device_plugin.py").read_text())
    bench.node.run("systemd-run", "--unit=widgets", product.PYTHON, "/opt/widgets.py")
    wait_for(lambda: bench.capacity().get("example.com/widget") == "2", "the widgets")
    ready = {"exec": {"command": ["test", "!", "-e", "/tmp/sick"]}, "periodSeconds": 1}
    bench.pod("web", {"readinessProbe": ready | {"failureThreshold": 1}})
    bench.node.run("touch", "/run/widgets-absent")
    bench.assign({"maxPods": 150})
    assert "example.com/widget" in bench.reach("Trial", "DevicesMissing").error.message
    bench.cluster.kubectl("exec", "web", "--", "touch", "/tmp/sick")
    bench.cluster.kubectl("wait", "--for=condition=Ready=false", "pod/web")
    bench.node.run("rm", "/run/widgets-absent")
    assert bench.reach("Trial", "PodsNotReady").error.pods == ("default/web",)
    bench.cluster.kubectl("exec", "web", "--", "rm", "/tmp/sick")
    bench.reach("Promoted")


def test_a_change_that_cuts_the_kubelet_off_from_the_api_server_is_undone(bench):
    status = bench.outcome(
        {"contentType": "text/unknown"}, timeout=90, acknowledge=("value-not-allowed",)
    )
    assert (status.state, status.error.reason) == ("RolledBack", "LeaseNotRenewed")
