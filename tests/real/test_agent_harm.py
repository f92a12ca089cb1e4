"""Changes under which a real kubelet would stay up, and pods or clients would suffer."""

import json
from pathlib import Path

import pytest

from sandbox import IMAGE, product, wait_for
from tests.real.bench import single_node

pytestmark = pytest.mark.real

STATIC_CPU = {"cpuManagerPolicy": "static", "kubeReserved": {"cpu": "1"}}


@pytest.fixture(scope="module")
def shared():
    with single_node("test-harm") as bench:
        product.allow(bench.node, "allowedUnsafeSysctls", "staticPodPath", "healthzBindAddress")
        yield bench


@pytest.fixture
def bench(shared):
    yield shared
    shared.delete_pods()
    shared.promote(None)


def capacity(bench):
    node = json.loads(bench.cluster.kubectl("get", "node", "n1", "-o", "json"))
    return node["status"]["capacity"]


def all_memory_but(bench, mebibytes):
    total = int(capacity(bench)["memory"].removesuffix("Ki"))
    eviction_threshold = 100
    return {"kubeReserved": {"memory": f"{total - (mebibytes + eviction_threshold) * 1024}Ki"}}


def check_held(bench, config, rule, pods, **options):
    before = product.containers(bench.cluster)
    with bench.untouched():
        status = bench.outcome(config, **options)
    assert (status.state, status.error.rule) == ("Held", rule)
    assert status.error.pods == tuple(f"default/{name}" for name in pods)
    assert product.containers(bench.cluster) == before
    return status


def test_too_few_slots_hold_a_change_until_the_pods_have_gone(bench):
    cores = int(capacity(bench)["cpu"])
    names = sorted(bench.cluster.run_pods(per_node=min(cores, 8) + 1))
    if len(names) > cores:
        check_held(bench, {"podsPerCore": 1}, "pod-slots", names[cores:])
    status = check_held(bench, {"maxPods": 1}, "pod-slots", names[1:])
    assert (status.error.field, status.error.needs_drain) == ("maxPods", True)
    bench.delete_pods(*names[1:])
    bench.reach("Promoted")
    assert bench.configz()["maxPods"] == 1
    assert product.containers(bench.cluster)[names[0]][0] == "Running"


def test_reservations_may_not_squeeze_out_requests_or_use(bench):
    hoard = ["sh", "-c", "head -c 60m /dev/zero > /dev/shm/x && touch /tmp/full && exec sleep 1d"]
    full = {"exec": {"command": ["cat", "/tmp/full"]}, "periodSeconds": 1}
    bench.pod("hoarder", {"command": hoard, "readinessProbe": full})
    check_held(bench, all_memory_but(bench, 30), "pod-memory-use", ["hoarder"])
    bench.pod("large", {"resources": {"requests": {"memory": "1Gi", "cpu": "500m"}}})
    check_held(bench, all_memory_but(bench, 900), "pod-requests", ["large"])
    all_but_400m = f"{int(capacity(bench)['cpu']) * 1000 - 400}m"
    check_held(bench, {"systemReserved": {"cpu": all_but_400m}}, "pod-requests", ["large"])
    before = product.containers(bench.cluster)
    bench.promote(all_memory_but(bench, 1024))
    assert product.containers(bench.cluster) == before


def test_a_threshold_that_is_crossed_already_is_held(bench):
    bench.pod("web")
    for signal in ("nodefs.available", "imagefs.inodesFree", "memory.available", "pid.available"):
        status = check_held(bench, {"evictionHard": {signal: "99.999%"}}, "pod-eviction", ["web"])
        assert signal in status.error.message
        assert not status.error.needs_drain


def test_a_sysctl_in_use_stays_allowed(bench):
    bench.promote({"allowedUnsafeSysctls": ["net.core.*"]})
    bench.pod("tuned", securityContext={"sysctls": [{"name": "net.core.somaxconn", "value": "99"}]})
    check_held(bench, None, "pod-sysctls", ["tuned"])
    refused = bench.node.run("kubedial", "agent", "uninstall", check=False)
    assert (refused.returncode, "default/tuned" in refused.stderr) == (1, True)
    assert bench.configz()["allowedUnsafeSysctls"] == ["net.core.*"]


def test_no_restart_happens_under_a_pod_whose_selector_no_longer_matches(bench):
    bench.cluster.kubectl("label", "node", "n1", "disk=fast")
    wait_for(lambda: "fast" in bench.cluster.kubectl("get", "node", "--show-labels"), "the label")
    bench.pod("picky", nodeSelector={"disk": "fast"})
    bench.cluster.kubectl("label", "node", "n1", "disk-")
    check_held(bench, {"maxPods": 150}, "pod-misplaced", ["picky"])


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
    assert check_held(bench, STATIC_CPU, "needs-drain", ["web"]).error.needs_drain
    check_held(bench, STATIC_CPU, "needs-drain", ["web"], drained=True)
    bench.delete_pods()
    bench.reach("Promoted")
    assert policy() == "static"

    product.before_start(bench.node, "maxPods: 123", "test ! -e /run/refuse")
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
    check_held(bench, config, "needs-drain", [])
    bench.promote(config, drained=True)
    assert bench.configz()["memoryManagerPolicy"] == "Static"
    bench.promote(None, drained=True)


def test_losing_a_static_pod_is_undone_as_inconclusive(bench):
    containers = [{"name": "main", "image": IMAGE}]
    spec = {"containers": containers, "terminationGracePeriodSeconds": 1}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "etcd"}, "spec": spec}
    bench.node.write("/etc/kubernetes/manifests/etcd.json", json.dumps(pod))
    wait_for(lambda: "Running" in product.containers(bench.cluster).get("etcd-n1", ()), "the pod")
    bench.node.run("mkdir", "/empty")
    check_held(bench, {"staticPodPath": "/empty"}, "pod-static-source", ["etcd-n1"])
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
    assert bench.outcome(config).state == "Promoted"


def test_a_pending_serving_certificate_is_named_and_blocks_promotion(bench):
    bench.assign({"serverTLSBootstrap": True})
    status = bench.wait(lambda s: s.error and "csr-" in s.error.message, "the request's name")
    assert (status.state, status.error.reason) == ("Trial", "ServingCertificatePending")
    bench.cluster.kubectl("certificate", "approve", status.error.message.split()[-1])
    bench.reach("Promoted")


def test_promotion_waits_for_devices_and_for_pods_to_turn_ready(bench):
    bench.node.write("/opt/widgets.py", Path(__file__).with_name("device_plugin.py").read_text())
    bench.node.run("systemd-run", "--unit=widgets", product.PYTHON, "/opt/widgets.py")
    wait_for(lambda: capacity(bench).get("example.com/widget") == "2", "the widgets")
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
