import json

import pytest

from kubedial.engine.change.compose import compose_values
from kubedial.engine.change.dropin import flatten
from kubedial.engine.change.pod_risk.occupancy import Occupancy
from kubedial.engine.change.review import review
from kubedial.engine.facts import HostFacts
from kubedial.engine.layers import DropInFolder, File, Layers
from kubedial.engine.loader import load
from kubedial.engine.loading.config_file import DEFAULT_CONFIG, HEADER
from kubedial.engine.schema import DEFAULT_RELEASE, RELEASES
from kubedial.engine.validation import check_fragment, validate

RULE = "value-never-acts"
MEMORY, DISK = "memory.available", "nodefs.available"


def soft(signal, amount, hard=None):
    config = {"evictionSoft": {signal: amount}, "evictionSoftGracePeriod": {signal: "1m"}}
    return config | ({"evictionHard": {signal: hard}} if hard else {})


def by_priority(*entries):
    listed = [{"priority": p, "shutdownGracePeriodSeconds": seconds} for p, seconds in entries]
    return {"shutdownGracePeriodByPodPriority": listed}


def messages(config, facts=None, release=DEFAULT_RELEASE):
    layers = Layers(config=File("c", json.dumps(HEADER | config).encode()))
    found = validate(layers, release, facts)
    assert [each for each in found if each.severity == "error"] == []
    return [each.message for each in found if each.rule == RULE]


# The field that never acts, a configuration in which it does not, and the change that lets it.
CASES = [
    ("evictionSoft", soft(MEMORY, "50Mi"), soft(MEMORY, "101Mi")),
    ("evictionSoft", soft(MEMORY, "1024Mi", "1Gi"), {"evictionHard": {MEMORY: "1G"}}),
    ("evictionSoft", soft(DISK, "7.5%"), {"evictionHard": {DISK: "0%"}}),
    ("evictionSoftGracePeriod", {"evictionSoftGracePeriod": {DISK: "1m"}}, soft(DISK, "12%")),
    (
        "evictionMinimumReclaim",
        {"evictionMinimumReclaim": {"pid.available": "5%", "containerfs.available": "1Gi"}},
        {"evictionHard": {"pid.available": "9%"}},
    ),
    ("evictionMaxPodGracePeriod", {"evictionMaxPodGracePeriod": 60}, soft(MEMORY, "1Gi")),
    (
        "evictionMaxPodGracePeriod",
        {"evictionMaxPodGracePeriod": -5},
        {"evictionMaxPodGracePeriod": 0},
    ),
    (
        "evictionPressure",
        {"evictionPressureTransitionPeriod": "-1m"},
        {"evictionPressureTransitionPeriod": "1m"},
    ),
    ("imageGCHigh", {"imageGCHighThresholdPercent": 86}, {"imageGCHighThresholdPercent": 100}),
    ("imageGCHigh", {"evictionHard": {DISK: "20%"}}, {"evictionHard": {DISK: "15%"}}),
    (
        "imageGCHigh",
        {"imageGCHighThresholdPercent": 90, "evictionHard": {"imagefs.available": "10%"}},
        {"imageGCHighThresholdPercent": 89},
    ),
    ("imageGCHigh", soft("imagefs.available", "18%"), {"imageGCHighThresholdPercent": 81}),
    (
        "shutdownGracePeriodCriticalPods",
        {"shutdownGracePeriod": "1m", "shutdownGracePeriodCriticalPods": "60s"},
        {"shutdownGracePeriod": "2m"},
    ),
    ("shutdownGracePeriodByPodPriority", by_priority((0, -1)), by_priority((0, 1))),
    ("shutdownGracePeriodByPodPriority", by_priority((0, 5), (0, 9)), by_priority((0, 5), (1, 9))),
    ("nodeStatusReport", {"nodeStatusReportFrequency": "5s"}, {"nodeStatusUpdateFrequency": "5s"}),
    ("memorySwap", {"memorySwap": {"swapBehavior": "LimitedSwap"}}, {"failSwapOn": False}),
    ("memoryThrottling", {"memoryThrottlingFactor": 0.7}, {"featureGates": {"MemoryQoS": True}}),
    (
        "topologyManagerScope",
        {"topologyManagerScope": "pod"},
        {"topologyManagerPolicy": "restricted"},
    ),
    ("podsPerCore", {"podsPerCore": 110}, {"maxPods": 111}),
    ("port", {"enableServer": False, "port": 9000}, {"port": 10250}),
    ("httpCheckFrequency", {"httpCheckFrequency": "1m"}, {"httpCheckFrequency": "20s"}),
    (
        "enableContentionProfiling",
        {"enableContentionProfiling": True, "enableProfilingHandler": False},
        {"enableProfilingHandler": True},
    ),
    ("registryBurst", {"registryPullQPS": 0, "registryBurst": 20}, {"registryPullQPS": 9}),
    (
        "tlsCipherSuites",
        {"tlsMinVersion": "VersionTLS13", "tlsCipherSuites": ["TLS_AES_128_GCM_SHA256"]},
        {"tlsCipherSuites": []},
    ),
    (
        "kubeReserved.ephemeral-storage",
        {"localStorageCapacityIsolation": False, "kubeReserved": {"ephemeral-storage": "1Gi"}},
        {"localStorageCapacityIsolation": True},
    ),
    ("staticPodURLHeader", {"staticPodURLHeader": {"A": ["secret"]}}, {"staticPodURL": "http://a"}),
]


@pytest.mark.parametrize(("field", "config", "remedy"), CASES)
def test_a_value_that_never_acts_is_named_and_its_twin_is_not(field, config, remedy):
    (message,) = messages(config)
    assert message.startswith(field)
    assert "secret" not in message
    assert messages(config | remedy) == []


@pytest.mark.parametrize(("field", "config", "remedy"), CASES)
def test_it_is_a_warning_in_a_profile_and_holds_no_node(field, config, remedy):
    found = check_fragment(config, DEFAULT_RELEASE)
    assert {each.severity for each in found} == {"warning"}
    own = Layers(config=DEFAULT_CONFIG, drop_ins=DropInFolder("/d"))
    before, after = (compose_values(v, own, DEFAULT_RELEASE) for v in ({}, flatten(config)))
    rules = {each.rule for each in review(before, after, HostFacts(), Occupancy()).objections}
    assert rules <= {"needs-drain", "loses-logs-and-exec"}


def test_an_amount_and_a_percentage_are_compared_only_on_a_known_host():
    config = soft(MEMORY, "1Gi", hard="5%")
    assert messages(config) == messages(config, HostFacts(memory_bytes=16 << 30)) == []
    (message,) = messages(config, HostFacts(memory_bytes=32 << 30))
    assert "32Gi" in message


def test_pods_per_core_can_keep_a_host_below_max_pods():
    config = {"maxPods": 250, "podsPerCore": 10}
    assert messages(config) == messages(config, HostFacts(online_cpus="0-31")) == []
    assert "allows 80 on this host" in messages(config, HostFacts(online_cpus="0-7"))[0]


@pytest.mark.parametrize("release", RELEASES)
def test_a_file_that_lists_every_default_gives_no_warning(release):
    defaults = load(Layers(config=DEFAULT_CONFIG), release).values
    off = {"cpuCFSQuota": False, "healthzPort": 0, "enableDebuggingHandlers": False}
    assert messages(defaults | off, release=release) == []
