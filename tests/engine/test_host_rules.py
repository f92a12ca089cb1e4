import json

import msgspec
import pytest

from kubedial.engine.facts import HostFacts, NumaNode
from kubedial.engine.layers import File, Layers
from kubedial.engine.loader import load
from kubedial.engine.loading.config_file import HEADER
from kubedial.engine.release import Release
from kubedial.engine.schema import DEFAULT_RELEASE
from kubedial.engine.validation import (
    check,
    find_stale_checkpoints,
    list_named_cgroups,
    list_named_paths,
)

GI = 2**30
HOST = HostFacts(
    online_cpus="0-3",
    sockets=1,
    numa_nodes=(NumaNode(0, 8 * GI),),
    memory_bytes=8 * GI,
    ephemeral_storage_bytes=100 * GI,
    swap_on=False,
    cgroup_version=2,
    paths={},
)
STATIC = {"cpuManagerPolicy": "static", "reservedSystemCPUs": "0"}
STRICT = STATIC | {"cpuManagerPolicyOptions": {"strict-cpu-reservation": "true"}}
NINE_NODES = tuple(NumaNode(number, GI) for number in range(9))


def loaded(config, release=DEFAULT_RELEASE, flags=()):
    base = File("/etc/kubelet.json", json.dumps(HEADER | config).encode())
    return load(Layers(config=base, flags=flags), release)


def found(config, release=DEFAULT_RELEASE, flags=(), **facts):
    findings = check(loaded(config, release, flags), msgspec.structs.replace(HOST, **facts))
    return [f"{finding.severity} {finding.rule}" for finding in findings]


def static_memory(amount):
    reserved = [{"numaNode": 0, "limits": {"memory": amount}}]
    return {"memoryManagerPolicy": "Static", "reservedMemory": reserved}


@pytest.mark.parametrize(
    ("config", "facts", "expected"),
    [
        (
            {"kubeReserved": {"cpu": "3"}, "systemReserved": {"cpu": "1001m"}},
            {},
            "capacity-exceeded",
        ),
        ({"kubeReserved": {"memory": "8093Mi"}}, {}, "capacity-exceeded"),
        ({"kubeReserved": {"ephemeral-storage": "91Gi"}}, {}, "capacity-exceeded"),
        ({"reservedSystemCPUs": "3-4"}, {}, "cpus-offline"),
        ({"topologyManagerPolicy": "restricted"}, {"numa_nodes": NINE_NODES}, "numa-mismatch"),
        (static_memory("100Mi"), {"numa_nodes": (NumaNode(1, GI),)}, "numa-mismatch"),
        (
            STATIC
            | {"cpuManagerPolicyOptions": {"align-by-socket": "true"}}
            | {"featureGates": {"CPUManagerPolicyAlphaOptions": True}},
            {"sockets": 2},
            "numa-mismatch",
        ),
        ({}, {"swap_on": True}, "swap-on"),
        ({"singleProcessOOMKill": False}, {"cgroup_version": 1}, "cgroup-v1"),
        ({"cgroupRoot": "/pods"}, {"cgroups": {"/pods": False}}, "cgroup-missing"),
        (
            {"protectKernelDefaults": True},
            {"sysctls": {"kernel.panic": "0"}},
            "kernel-setting-differs",
        ),
        ({}, {"ports_in_use": (10250,)}, "port-in-use"),
        (
            {"authentication": {"x509": {"clientCAFile": "ca.crt"}}},
            {"paths": {"/etc/ca.crt": False}},
            "file-missing",
        ),
        ({}, {"paths": {"/run/containerd/containerd.sock": False}}, "runtime-socket-missing"),
        ({}, {"paths": {"/var/lib/kubelet/pki/kubelet.key": False}}, "tls-pair-incomplete"),
    ],
)
def test_a_host_rule_runs_only_with_its_facts(config, facts, expected):
    assert found(config, **facts) == [f"error {expected}"]
    assert check(loaded(config)) == ()


@pytest.mark.parametrize(
    ("config", "facts"),
    [
        ({"kubeReserved": {"cpu": "4", "memory": "8092Mi"}}, {}),
        ({"failSwapOn": False}, {"swap_on": True}),
        ({"memorySwap": {"swapBehavior": "LimitedSwap"}, "failSwapOn": False}, {}),
        ({}, {"numa_nodes": NINE_NODES, "sysctls": {"kernel.panic": "0"}}),
        (
            {"topologyManagerPolicy": "restricted"}
            | {"topologyManagerPolicyOptions": {"max-allowable-numa-nodes": "9"}},
            {"numa_nodes": NINE_NODES},
        ),
        ({}, {"paths": {f"/var/lib/kubelet/pki/kubelet.{end}": False for end in ("crt", "key")}}),
        ({"maxPods": 253}, {"pod_cidrs": ("10.0.0.0/24", "fd00::/64")}),
    ],
)
def test_the_nearest_valid_neighbour_passes(config, facts):
    assert found(config, **facts) == []


@pytest.mark.parametrize(
    ("config", "facts", "expected"),
    [
        ({"maxPods": 254}, {"pod_cidrs": ("10.0.0.0/24",)}, "pod-cidr-small"),
        ({}, {"ports_in_use": (10248,)}, "health-port-unusable"),
        ({}, {"paths": {"/etc/resolv.conf": False}}, "resolv-conf-missing"),
        ({"address": "10.0.0.1"}, {"ports_in_use": (10250,)}, "port-in-use"),
    ],
)
def test_what_need_not_stop_the_kubelet_only_warns(config, facts, expected):
    assert found(config, **facts) == [f"warning {expected}"]


def test_cgroup_v1_is_refused_by_default_from_1_35():
    assert found({}, cgroup_version=1) == []
    assert found({}, Release(1, 35), cgroup_version=1) == ["error cgroup-v1"]


def test_a_percentage_is_worked_out_to_the_byte_as_the_kubelet_does():
    # The amount is the one that a real kubelet asked for on a host of this size.
    thresholds = {"evictionHard": {"memory.available": "1%"}, "mergeDefaultEvictionSettings": True}
    assert found(static_memory("252735359") | thresholds, memory_bytes=25273536512) == []
    assert found(static_memory("252735365") | thresholds, memory_bytes=25273536512) != []


@pytest.mark.parametrize(
    ("config", "minor", "reports", "expected"),
    [
        ({}, 30, True, ["error cgroup-driver-mismatch"]),
        ({}, 34, False, ["error cgroup-driver-mismatch"]),
        ({}, 34, None, ["warning cgroup-driver-mismatch"]),
        ({}, 34, True, []),
        ({"cgroupDriver": "cgroupfs"}, 34, True, ["warning value-ignored"]),
        ({"cgroupDriver": "systemd"}, 30, False, []),
    ],
)
def test_the_runtime_may_choose_the_cgroup_driver(config, minor, reports, expected):
    runtime = {"runtime_cgroup_driver": "systemd", "runtime_reports_cgroup_driver": reports}
    assert found(config, Release(1, minor), **runtime) == expected


def test_a_missing_kubeconfig_counts_only_on_a_whole_command_line():
    assert found({}, flags=("--root-dir=/k",)) == []
    assert found({}, flags=("--config=/etc/kubelet.json", "--kubeconfig=/k")) == []
    assert found({}, flags=("--config=/etc/kubelet.json",)) == ["error kubeconfig-missing"] * 2


def test_what_to_look_up_on_the_host():
    config = {
        "serverTLSBootstrap": True,
        "imageServiceEndpoint": "unix:///run/images.sock",
        "cgroupRoot": "/a/b-c",
        "enforceNodeAllocatable": ["system-reserved"],
        "systemReservedCgroup": "/system.slice",
        "kubeReservedCgroup": "/not-enforced",
    }
    assert list_named_paths(loaded(config)) == (
        "/etc/resolv.conf",
        "/run/containerd/containerd.sock",
        "/run/images.sock",
    )
    assert list_named_cgroups(loaded(config)) == ("/a.slice/a-b_c.slice", "/a/b-c", "/system.slice")


def cpu_state(policy, shared="", pinned=""):
    entries = {"pod": {"app": pinned}} if pinned else None
    return json.dumps({"policyName": policy, "defaultCpuSet": shared, "entries": entries})


@pytest.mark.parametrize(
    ("config", "state", "stale"),
    [
        (STATIC, "", False),
        ({}, cpu_state("none"), False),
        ({}, "{", True),
        (STATIC, cpu_state("none"), True),
        ({}, cpu_state("static", "0-3"), True),
        (STATIC, cpu_state("static", "0-1", "2-3"), False),
        (STATIC | {"reservedSystemCPUs": "2"}, cpu_state("static", "0-1", "2-3"), True),
        (STATIC, cpu_state("static", "0-7"), True),
        (STATIC, cpu_state("static", "1-3"), True),
        (STRICT, cpu_state("static", "1-3"), False),
        (STRICT, cpu_state("static", "0-3"), True),
        (STRICT, cpu_state("static", "2-3"), True),
        (
            {"cpuManagerPolicy": "static", "kubeReserved": {"cpu": "2100m"}},
            cpu_state("static", "0-1", "2-3"),
            True,
        ),
    ],
)
def test_cpu_checkpoints(config, state, stale):
    facts = msgspec.structs.replace(HOST, cpu_manager_state=state)
    assert find_stale_checkpoints(loaded(config), facts) == ("cpu_manager_state",) * stale
    assert found(config, cpu_manager_state=state) == ["error checkpoint-stale"] * stale


@pytest.mark.parametrize(
    ("config", "total", "stale"),
    [
        (static_memory("100Mi"), 8 * GI, False),
        (static_memory("101Mi"), 8 * GI, True),
        (static_memory("100Mi"), 4 * GI, True),
        ({}, 8 * GI, True),
    ],
)
def test_memory_checkpoints(config, total, stale):
    node = {"memoryMap": {"memory": {"total": total, "systemReserved": 100 * 2**20}}}
    state = json.dumps({"policyName": "Static", "machineState": {"0": node}})
    facts = msgspec.structs.replace(HOST, memory_manager_state=state)
    assert find_stale_checkpoints(loaded(config), facts) == ("memory_manager_state",) * stale
