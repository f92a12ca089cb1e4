import json

import pytest

from kubedial.engine.documents import read_plain
from kubedial.engine.layers import DropInFolder, File, Layers
from kubedial.engine.loading.config_file import HEADER
from kubedial.engine.release import Release
from kubedial.engine.schema import DEFAULT_RELEASE
from kubedial.engine.validation import check_fragment, validate
from tools.confirm.cases import all_cases


def found(config):
    return [f"{each.severity} {each.rule}" for each in check_fragment(config, DEFAULT_RELEASE)]


@pytest.mark.parametrize(
    ("alone", "rest", "rule"),
    [
        ({"imageGCHighThresholdPercent": 70}, {"imageGCLowThresholdPercent": 75}, "image-gc-order"),
        ({"maxParallelImagePulls": 3}, {"serializeImagePulls": True}, "setting-requires"),
        (
            {"shutdownGracePeriodCriticalPods": "9s"},
            {"shutdownGracePeriod": "5s"},
            "shutdown-order",
        ),
        (
            {"cpuCFSQuotaPeriod": "5ms"},
            {"featureGates": {"CustomCPUCFSQuotaPeriod": False}},
            "gate-required",
        ),
        (
            {"topologyManagerPolicyOptions": {"nearest": "true"}},
            {"topologyManagerPolicy": "restricted"},
            "policy-option-unknown",
        ),
    ],
)
def test_an_error_needs_every_field_that_it_rests_on(alone, rest, rule):
    assert found(alone) == [f"warning {rule}"]
    assert found(alone | rest) == [f"error {rule}"]


def test_the_warning_names_what_the_base_must_set():
    (finding,) = check_fragment({"evictionSoft": {"pid.available": "5%"}}, DEFAULT_RELEASE)
    assert finding.message.endswith("sets evictionSoftGracePeriod.pid.available")
    assert (finding.field, finding.origin) == (("evictionSoft", "pid.available"), None)


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({}, []),
        ({"evictionHard": {"memory.available": "1Gi"}}, []),
        ({"reservedMemory": [{"limits": {"memory": "1Gi"}}]}, []),
        ({"maxPods": -1}, ["error value-out-of-range"]),
        ({"maxPods": "5"}, ["error wrong-type"]),
        ({"maxPod": 5}, ["warning field-unknown"]),
        ({"maxPods": 0}, ["warning zero-means-default"]),
        ({"featureGates": {"Gone": True}}, ["error gate-unknown"]),
        ({"evictionHard": {"memory.free": "1Gi"}}, ["error eviction-signal-unknown"]),
    ],
)
def test_what_is_so_on_any_base(config, expected):
    assert found(config) == expected


def test_endless_nesting_is_a_finding():
    config = {}
    for _ in range(5000):
        config = {"logging": config}
    assert found(config) == ["error file-limit"]


@pytest.mark.parametrize("release", [Release(1, 31), DEFAULT_RELEASE], ids=str)
@pytest.mark.slow
def test_no_base_rescues_a_fragment_that_has_an_error(release):
    bases = (
        {
            "featureGates": {"AllAlpha": True, "AllBeta": True},
            "serializeImagePulls": False,
            "cgroupRoot": "/",
            "cpuManagerPolicy": "static",
            "kubeReserved": {"cpu": "1", "memory": "100Mi"},
            "imageGCLowThresholdPercent": 1,
            "imageMinimumGCAge": "1s",
            "shutdownGracePeriod": "1h",
            "evictionSoftGracePeriod": {"nodefs.available": "1m"},
            "tlsMinVersion": "VersionTLS13",
            "tlsCertFile": "/c",
            "tlsPrivateKeyFile": "/k",
            "port": 1,
        },
        {"enforceNodeAllocatable": ["none"], "cgroupsPerQOS": True, "staticPodPath": ""},
    )
    rescued = set()
    for case in (each for each in all_cases() if each.stops and not each.flags):
        (drop_in,) = case.layers().drop_ins.files
        (fragment,) = read_plain(drop_in)
        if any(each.severity == "error" for each in check_fragment(fragment, release)):
            for base in bases:
                config = File("/config.json", json.dumps(HEADER | base).encode())
                layers = Layers(config=config, drop_ins=DropInFolder("/case/conf.d", (drop_in,)))
                if not any(each.severity == "error" for each in validate(layers, release)):
                    rescued.add(str(case))
    assert rescued == set()
