"""Each prediction beside the kubelet's own behaviour, and beside a harmless change."""

import json

import pytest

from sandbox import product
from tests.real.bench import single_node
from tests.real.sharing import shared_fixture

pytestmark = [pytest.mark.real, pytest.mark.extended]


@shared_fixture
def shared():
    with single_node("test-predictions") as bench:
        product.allow(bench.node, "staticPodURL")
        yield bench


@pytest.fixture
def bench(shared):
    return shared.reset()


def check_harmless(bench, config, **options):
    before = product.list_containers(bench.cluster)
    bench.promote(config, **options)
    assert product.list_containers(bench.cluster) == before


def plan(bench, config):
    text = product.profile("planned", config, rollout=None)
    shown = bench.cluster.run("kubedial", "plan", "-f-", "-o=json", input=text, check=False)
    return json.loads(shown.stdout)["profiles"][0]


def planned(bench, config):
    (group,) = plan(bench, config)["groups"]
    return group["outcome"], group["remarks"][0]["rule"], group["pods"]


def test_a_gate_stays_on_while_a_pod_uses_it(bench):
    off = {"featureGates": {"PodLevelResources": False}}
    bench.pod("plain")
    bench.pod("sized", resources={"requests": {"memory": "16Mi"}})
    assert planned(bench, off) == ("Held", "pod-features", ["default/sized"])
    bench.check_held(off, "pod-features", ["sized"])
    bench.delete_pods("sized")
    check_harmless(bench, off)


def test_a_pending_resize_holds_only_the_gate_that_it_needs(bench):
    bench.pod("growing", {"resources": {"requests": {"cpu": "100m"}}})
    grown = {"containers": [{"name": "main", "resources": {"requests": {"cpu": "1000"}}}]}
    patch = json.dumps({"spec": grown})
    bench.cluster.kubectl("patch", "pod", "growing", "--subresource=resize", "--patch", patch)
    bench.cluster.kubectl("wait", "--for=condition=PodResizePending", "pod/growing")
    off = {"featureGates": {"InPlacePodVerticalScaling": False}}
    bench.check_held(off, "pod-features", ["growing"])
    check_harmless(bench, {"kubeReserved": {"cpu": "100m"}})


def test_every_signal_that_evicts_is_held(bench):
    bench.pod("web")
    signal = "allocatableMemory.available"
    hard = {"evictionHard": {signal: "100Ti"}}
    assert planned(bench, hard) == ("Held", "pod-eviction", ["default/web"])
    bench.check_held(hard, "pod-eviction", ["web"])
    soft = {"evictionSoft": {signal: "100Ti"}, "evictionSoftGracePeriod": {signal: "1h"}}
    bench.check_held(soft, "pod-eviction", ["web"])
    # The kubelet takes no notice of a threshold for containerfs.
    harmless = {"evictionHard": {signal: "100Mi", "containerfs.available": "99.999%"}}
    check_harmless(bench, harmless, soak="12s", acknowledge=("value-ignored",))


def test_no_restart_happens_under_a_pressure_that_it_does_not_end(bench):
    signal = "allocatableMemory.available"
    all_but_100_mib = int(bench.capacity()["memory"].removesuffix("Ki")) - 100 * 1024
    soft = {"evictionSoft": {signal: f"{all_but_100_mib}Ki"}}
    soft["evictionSoftGracePeriod"] = {signal: "1h"}
    bench.promote(soft)
    hoard = "fallocate -l 120M /ram/x && exec sleep 1d"
    hoarder = {
        "command": ["sh", "-c", hoard],
        "volumeMounts": [{"name": "ram", "mountPath": "/ram"}],
    }
    bench.pod("hoarder", hoarder, volumes=[{"name": "ram", "emptyDir": {"medium": "Memory"}}])
    bench.cluster.kubectl("wait", "--for=condition=MemoryPressure", "node/n1", "--timeout=60s")
    status = bench.check_held(soft | {"maxPods": 150}, "pod-eviction", ["hoarder"])
    assert "under pressure" in status.error.message
    check_harmless(bench, {"maxPods": 150})


def test_pid_limits_leave_pods_what_they_use(bench):
    forks = "for i in $(seq 40); do sleep 1d & done; touch /tmp/full; wait"
    full = {"exec": {"command": ["cat", "/tmp/full"]}, "periodSeconds": 1}
    bench.pod("forker", {"command": ["sh", "-c", forks], "readinessProbe": full})
    bench.pod("plain")
    bench.check_held({"podPidsLimit": 12}, "pod-pids", ["forker"])
    limits = bench.node.run("cat", "/proc/sys/kernel/pid_max", "/proc/sys/kernel/threads-max")
    all_but_30 = {"pid": str(min(map(int, limits.stdout.split())) - 30)}
    bench.check_held({"kubeReserved": all_but_30}, "pod-pids", ["forker", "plain"])
    check_harmless(bench, {"podPidsLimit": 100, "kubeReserved": {"pid": "1000"}})


def test_an_enforced_reservation_has_to_hold_the_daemons(bench):
    bench.pod("web")
    # On cgroup v1, systemd makes the slice only in some of the hierarchies that the kubelet needs.
    everywhere = "for each in /sys/fs/cgroup/*/tasks; do mkdir -p ${each%/*}/system.slice; done"
    bench.node.run("sh", "-c", f"test -e /sys/fs/cgroup/cgroup.controllers || {everywhere}")
    for amounts in ({"memory": "20Mi"}, {"pid": "10"}):
        config = {
            "systemReserved": amounts,
            "systemReservedCgroup": "/system.slice",
            "enforceNodeAllocatable": ["pods", "system-reserved"],
        }
        status = bench.check_held(config, "reservation-below-use", ["web"])
        assert "/system.slice" in status.error.message
    check_harmless(bench, config | {"systemReserved": {"memory": "4Gi", "pid": "4000"}})


def test_logs_and_exec_are_given_up_only_on_request(bench):
    assert planned(bench, {"enableServer": False}) == ("Held", "loses-logs-and-exec", [])
    for field in ("enableServer", "enableDebuggingHandlers"):
        status = bench.check_held({field: False}, "loses-logs-and-exec", [])
        assert status.error.reason == "LosesLogsAndExec"


def test_an_address_for_static_pods_is_not_taken_on_trust(bench):
    bench.check_held({"staticPodURL": "http://127.0.0.1:1/pods"}, "pod-static-source", [])


def test_a_change_that_leaves_no_room_for_a_pod_is_refused(bench):
    config = {"kubeReserved": {"cpu": bench.capacity()["cpu"]}}
    assert planned(bench, config) == ("Refused", "no-room-for-pods", [])
    with bench.untouched():
        status = bench.outcome(config)
    assert (status.error.reason, status.error.field) == ("NoRoomForPods", "kubeReserved.cpu")


def test_plan_warns_of_ruinous_values_and_of_the_need_for_an_approver(bench):
    shown = plan(bench, {"kubeAPIQPS": 1, "serverTLSBootstrap": True})
    assert [group["outcome"] for group in shown["groups"]] == ["Restart"]
    ruinous, approver = shown["warnings"]
    assert ("kubeAPIQPS (1)" in ruinous, "needs an approver" in approver) == (True, True)
    assert plan(bench, {"kubeAPIQPS": 100})["warnings"] == []
