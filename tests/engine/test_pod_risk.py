"""Losses that a review foresees, each beside the harmless change that is nearest to it."""

import msgspec
import pytest

from kubedial.api.core import Node, Pod
from kubedial.api.pod_features import check_features
from kubedial.api.workloads import build_occupancy
from kubedial.engine.change.compose import compose
from kubedial.engine.change.pod_risk.occupancy import Gauge, Usage
from kubedial.engine.change.review import review
from kubedial.engine.release import Release
from kubedial.engine.schema import RELEASES, read_gates
from tests.engine.test_review import FACTS, GIB, layers, objections, pod, revision

MIB = 2**20
HOST = msgspec.structs.replace(FACTS, max_pids=30_000)


def judged(config, *pods, before=None, minor=34, on=None, facts=HOST, node=None, **measured):
    occupancy = build_occupancy(msgspec.convert({"metadata": {}} | (node or {}), Node), pods)
    sides = (
        compose([revision(each)], on or layers(), Release(1, minor), facts)
        for each in (before or {}, config)
    )
    return objections(review(*sides, facts, msgspec.structs.replace(occupancy, **measured)))


def with_status(each, status):
    return msgspec.convert(msgspec.to_builtins(each) | {"status": status}, Pod)


def container(**fields):
    return pod("user", containers=[fields])


def volume(**source):
    return pod("user", volumes=[source])


RESIZING = with_status(
    container(name="main", resources={"requests": {"cpu": "100"}}),
    {"containerStatuses": [{"name": "main", "allocatedResources": {"cpu": "1"}}]},
)
USERS = {
    "PodLevelResources": pod("user", resources={"limits": {"cpu": "1"}}),
    "SidecarContainers": pod("user", initContainers=[{"restartPolicy": "Always"}]),
    "AppArmor": pod(
        "user", metadata={"annotations": {"container.apparmor.security.beta.kubernetes.io/a": "x"}}
    ),
    "AppArmorFields": container(securityContext={"appArmorProfile": {"type": "RuntimeDefault"}}),
    "SupplementalGroupsPolicy": pod("user", securityContext={"supplementalGroupsPolicy": "Strict"}),
    "TaintTolerationComparisonOperators": pod("user", tolerations=[{"operator": "Gt"}]),
    "InPlacePodVerticalScaling": RESIZING,
    "InPlacePodLevelResourcesVerticalScaling": with_status(
        pod("user", resources={"requests": {"cpu": "100"}}), {"allocatedResources": {"cpu": "1"}}
    ),
    "DRAExtendedResource": with_status(pod("user"), {"extendedResourceClaimStatus": {}}),
    "RestartAllContainersOnContainerExits": container(
        restartPolicyRules=[{"action": "RestartAllContainers"}]
    ),
    "UserNamespacesHostNetworkSupport": pod("user", hostNetwork=True, hostUsers=False),
    "VolumeBindMountOptions": container(volumeMounts=[{"bindMountOptions": ["noexec"]}]),
    "UserNamespacesSupport": pod("user", hostUsers=False),
    "RecursiveReadOnlyMounts": container(volumeMounts=[{"recursiveReadOnly": "Enabled"}]),
    "ImageVolume": volume(image={"reference": "data"}),
    "GitRepoVolumeDriver": volume(gitRepo={"repository": "r"}),
    "ClusterTrustBundleProjection": volume(projected={"sources": [{"clusterTrustBundle": {}}]}),
    "PodCertificateRequest": volume(projected={"sources": [{"podCertificate": {}}]}),
    "DynamicResourceAllocation": pod("user", resourceClaims=[{"name": "gpu"}]),
    "ContainerRestartRules": container(restartPolicy="Never"),
    "EnvFiles": container(env=[{"valueFrom": {"fileKeyRef": {"key": "k"}}}]),
    "HostnameOverride": pod("user", hostnameOverride="db"),
    "ContainerStopSignals": container(lifecycle={"stopSignal": "SIGUSR1"}),
    "PodLifecycleSleepAction": container(lifecycle={"preStop": {"sleep": {"seconds": 5}}}),
    "H2CContainerProbe": container(livenessProbe={"httpGet": {"protocol": "HTTP2"}}),
    "GRPCContainerProbeTLS": container(startupProbe={"grpc": {"mode": "TLS"}}),
    "EmptyDirVolumeMode": volume(emptyDir={"mode": 0o700}),
}


@pytest.mark.parametrize("gate", [feature.gate for feature in check_features(pod("any"))])
def test_a_gate_stays_on_for_the_pods_that_use_it(gate):
    minor = max(
        r.minor for r in RELEASES if gate in read_gates(r) and not read_gates(r)[gate].locked
    )

    def held(before, after):
        old, new = ({"featureGates": {gate: on}, "maxPods": n} for on, n in (before, after))
        found = judged(new, USERS[gate], pod("bystander"), before=old, minor=minor)
        return [each for each in found if each[0] == "pod-features"]

    assert held((True, 50), (False, 50)) == [("pod-features", "user")]
    assert held((False, 50), (False, 60)) == held((True, 50), (True, 60)) == []


def test_a_gate_is_turned_off_by_its_stage_or_by_going_back_to_its_default():
    off = {"featureGates": {"AllBeta": False}}
    assert ("pod-features", "user") in judged(off, USERS["PodLevelResources"])
    on = {"featureGates": {"EnvFiles": True}}
    assert judged({}, USERS["EnvFiles"], before=on) == [("pod-features", "user")]


def test_a_pending_resize_counts_with_what_the_kubelet_has_granted():
    assert judged({"kubeReserved": {"cpu": "3"}}, RESIZING) == []
    assert judged({"kubeReserved": {"cpu": "3001m"}}, RESIZING) == [("pod-requests", "user")]


@pytest.mark.parametrize("name", ["tcp_slow_start_after_idle", "tcp_notsent_lowat"])
def test_a_sysctl_is_safe_from_the_release_that_made_it_so(name):
    tuned = pod("a", securityContext={"sysctls": [{"name": f"net.ipv4.{name}"}]})
    assert judged({"maxPods": 50}, tuned, minor=36) == [("pod-sysctls", "a")]
    assert judged({"maxPods": 50}, tuned, minor=37) == []


@pytest.mark.parametrize(("bound", "found"), [("4", []), ("5", [("pod-misplaced", "a")])])
def test_a_toleration_may_compare_numbers(bound, found):
    node = {"spec": {"taints": [{"key": "t", "value": "5", "effect": "NoExecute"}]}}
    picky = pod("a", tolerations=[{"key": "t", "operator": "Gt", "value": bound}])
    assert judged({"maxPods": 50}, picky, node=node) == found


@pytest.mark.parametrize("field", ["evictionHard", "evictionSoft"])
@pytest.mark.parametrize(
    ("threshold", "more", "held"),
    [
        ("5Gi", {}, False),
        ("7Gi", {}, True),
        ("80%", {}, True),
        ("5Gi", {"kubeReserved": {"memory": "2Gi"}}, True),
        ("5Gi", {"kubeReserved": {"memory": "2Gi"}, "enforceNodeAllocatable": ["none"]}, False),
    ],
)
def test_allocatable_memory_is_read_against_the_new_limit(field, threshold, more, held):
    signal = "allocatableMemory.available"
    config = {field: {signal: threshold}, "evictionSoftGracePeriod": {signal: "1m"}} | more
    pods = (pod("a"), pod("critical", priority=2_000_000_000))
    assert judged(config, *pods, all_pods=Usage(memory=2 * GIB)) == [("pod-eviction", "a")] * held


@pytest.mark.parametrize(
    ("signal", "rejected"), [("nodefs.available", ("a", "b")), ("memory.available", ("a",))]
)
def test_no_restart_happens_under_a_pressure_that_it_does_not_end(signal, rejected):
    pods = [with_status(pod("a"), {"qosClass": "BestEffort"}), pod("b", {"cpu": "1"})]
    old, signals = {"evictionHard": {signal: "20%"}}, {signal: Gauge(GIB, 8 * GIB)}
    found = judged(old | {"maxPods": 50}, *pods, before=old, signals=signals)
    assert found == [("pod-eviction", *rejected)]
    assert judged({"evictionHard": {signal: "10%"}}, *pods, before=old, signals=signals) == []


def test_a_reservation_can_cross_a_threshold_that_stays_as_it_is():
    old = {"evictionHard": {"allocatableMemory.available": "5Gi"}}
    new = old | {"kubeReserved": {"memory": "2Gi"}}
    found = judged(new, pod("a"), before=old, all_pods=Usage(memory=2 * GIB))
    assert found == [("pod-eviction", "a")]


@pytest.mark.parametrize(
    "threshold",
    [
        {"allocatableMemory.available": "100Gi"},
        {"memory.available": "99.999%"},
        {"pid.available": "40000"},
    ],
)
def test_a_threshold_that_even_an_idle_node_crosses_needs_no_reading(threshold):
    assert judged({"evictionHard": threshold}, pod("a")) == [("pod-eviction", "a")]


@pytest.mark.parametrize(("minor", "held"), [(36, False), (37, True)])
def test_huge_pages_are_not_available_memory_from_1_37(minor, held):
    found = judged(
        {"evictionHard": {"memory.available": "2Gi"}},
        pod("a"),
        minor=minor,
        node={"status": {"capacity": {"hugepages-2Mi": "4Gi"}}},
        signals={"memory.available": Gauge(5 * GIB, 8 * GIB)},
    )
    assert found == [("pod-eviction", "a")] * held


@pytest.mark.parametrize(("reserved", "held"), [("14000", False), ("14600", True)])
def test_reserved_pids_leave_the_pods_what_they_use(reserved, held):
    config = {"kubeReserved": {"pid": reserved}, "systemReserved": {"pid": "15000"}}
    assert judged(config, pod("a"), all_pods=Usage(pids=500)) == [("pod-pids", "a")] * held


@pytest.mark.parametrize(
    ("old", "new", "held"),
    [
        (-1, 100, True),
        (500, 100, True),
        (-1, 200, False),
        (50, 100, False),
        (-1, 12, True),
        (-1, 1, False),
    ],
)
def test_a_pod_has_to_fit_the_pid_limit_that_its_replacement_gets(old, new, held):
    pods = (pod(name, metadata={"uid": name}) for name in "ab")
    config, before = {"podPidsLimit": new}, {"podPidsLimit": old}
    found = judged(config, *pods, before=before, pids_by_pod={"a": 200, "b": 3})
    assert found == [("pod-pids", "a")] * held


@pytest.mark.parametrize("owner", ["kube", "system"])
@pytest.mark.parametrize(
    ("amounts", "suffix", "held"),
    [
        ({"memory": "60Mi"}, "", True),
        ({"memory": "410Mi"}, "", True),
        ({"memory": "1Gi", "pid": "1000"}, "", False),
        ({"memory": "1Gi", "pid": "100"}, "", True),
        ({"cpu": "10m", "memory": "0"}, "", False),
        ({"cpu": "10m", "memory": "60Mi"}, "-compressible", False),
    ],
)
def test_an_enforced_reservation_has_to_hold_its_daemons(owner, amounts, suffix, held):
    field = f"{owner}Reserved"
    config = {field: amounts, f"{field}Cgroup": "/system.slice"}
    enforced = config | {"enforceNodeAllocatable": ["pods", f"{owner}-reserved{suffix}"]}
    daemons = {field: Usage(memory=400 * MIB, pids=150)}
    assert judged(enforced, pod("a"), daemons=daemons) == [("reservation-below-use", "a")] * held
    assert judged(config, pod("a"), daemons=daemons) == []
    assert judged(enforced | {"maxPods": 50}, before=enforced, daemons=daemons) == []


@pytest.mark.parametrize("field", ["enableServer", "enableDebuggingHandlers"])
def test_giving_up_logs_and_exec_is_held_once(field):
    off = {field: False}
    assert judged(off) == [("loses-logs-and-exec",)]
    assert judged(off | {"maxPods": 50}, before=off) == []
    assert judged({}, before={field: True}, on=layers(f"{field}: false")) == []


@pytest.mark.parametrize(("value", "held"), [("1ms", True), ("0.5s", True), ("1s", False)])
def test_a_heartbeat_that_would_time_out_is_held(value, held):
    assert judged({"nodeStatusUpdateFrequency": value}) == [("heartbeat-timeout",)] * held


@pytest.mark.parametrize(
    ("config", "refused"),
    [
        ({"kubeReserved": {"cpu": "4"}}, True),
        ({"kubeReserved": {"cpu": "2"}, "systemReserved": {"cpu": "1999m"}}, True),
        ({"kubeReserved": {"cpu": "3900m"}}, False),
        ({"reservedSystemCPUs": "0-3"}, True),
        ({"systemReserved": {"memory": "8090Mi"}}, True),
        ({"systemReserved": {"memory": "8000Mi"}}, False),
        ({"kubeReserved": {"pid": "29995"}}, True),
        ({"podPidsLimit": 1}, False),
    ],
)
def test_a_node_has_to_keep_room_for_a_small_pod(config, refused):
    assert (judged(config)[:1] == [("no-room-for-pods",)]) == refused
    assert judged(config | {"maxPods": 50}, before=config) == []


def test_a_new_address_for_static_pods_has_to_be_vouched_for():
    url, header = {"staticPodURL": "http://pods.example"}, {"staticPodURLHeader": {"A": ["b"]}}
    assert judged(url) == judged(url | header, before=url) == [("pod-static-source",)]
    assert judged(url | {"maxPods": 50}, before=url) == judged(header) == []


def test_protecting_kernel_defaults_is_judged_by_the_next_boot():
    on, live = {"protectKernelDefaults": True}, {"kernel.panic": "10"}
    lost = msgspec.structs.replace(HOST, sysctls=live, boot_sysctls={"kernel.panic": "0"})
    assert judged(on, facts=lost) == [("kernel-setting-differs",)]
    assert judged(on, facts=msgspec.structs.replace(lost, boot_sysctls=live)) == []
    assert judged({"maxPods": 50}, on=layers("protectKernelDefaults: true"), facts=lost) == []
