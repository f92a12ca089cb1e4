import json

import pytest

from kubedial.engine.layers import DropInFolder, File, Layers
from kubedial.engine.loading.config_file import HEADER
from kubedial.engine.release import Release
from kubedial.engine.schema import DEFAULT_RELEASE
from kubedial.engine.validation import check_fragment, validate

# Named like a drop-in, as some distributions do.
BASE = "/kubelet.conf"
GENERATED = dict.fromkeys(
    (
        "cpuManagerReconcilePeriod",
        "fileCheckFrequency",
        "httpCheckFrequency",
        "volumeStatsAggPeriod",
    ),
    "0s",
)


def findings(base, *drop_ins, flags=(), release=DEFAULT_RELEASE):
    def file(path, config):
        return File(path, json.dumps(HEADER | config).encode())

    files = tuple(file(f"/d/{number}.conf", config) for number, config in enumerate(drop_ins))
    config = None if base is None else file(BASE, base)
    return validate(Layers(config=config, drop_ins=DropInFolder("/d", files), flags=flags), release)


def places(rule, *layers, **options):
    return [each.origin.source for each in findings(*layers, **options) if each.rule == rule]


def test_a_flag_masks_every_file():
    layers = ({"maxPods": 1}, {"maxPods": 2})
    assert places("value-masked", *layers, flags=("--max-pods=3",)) == [BASE, "/d/0.conf"]


def test_a_later_drop_in_masks_an_earlier_one_but_not_the_base():
    assert places("value-masked", {"maxPods": 1}, {"maxPods": 2}, {"maxPods": 3}) == ["/d/0.conf"]


def test_the_same_value_again_masks_nothing():
    assert places("value-masked", {}, {"maxPods": 2}, {"maxPods": 2}, flags=("--max-pods=2",)) == []


def test_a_map_flag_masks_the_keys_that_it_does_not_repeat():
    found = findings({"kubeReserved": {"cpu": "1"}}, flags=("--kube-reserved=memory=1Gi",))
    (masked,) = (each for each in found if each.rule == "value-masked")
    assert masked.field == ("kubeReserved", "cpu")
    assert "--kube-reserved removes it" in masked.message


def test_a_masked_secret_is_not_quoted():
    base = {"staticPodURL": "http://u:hunter2@a", "staticPodURLHeader": {"A": ["hunter2"]}}
    found = findings(
        base, flags=("--manifest-url-header=A:hunter3", "--manifest-url=//u:hunter3@b")
    )
    assert sum(each.rule == "value-masked" for each in found) == 2
    assert "hunter" not in repr(found)


@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        (({"maxPods": 0},), [BASE]),
        (({}, {"streamingConnectionIdleTimeout": "0s"}), ["/d/0.conf"]),
        (({"healthzPort": 0, "readOnlyPort": 0, "shutdownGracePeriod": "0s"},), []),
        (({"cgroupDriver": ""},), []),
        (({"cgroupDriver": "systemd"}, {"cgroupDriver": ""}), ["/d/0.conf"]),
        ((GENERATED | {"syncFrequency": "0s"},), []),
        (({"syncFrequency": "9s"}, GENERATED | {"syncFrequency": "0s"}), ["/d/0.conf"]),
    ],
)
def test_zero_that_means_the_default(layers, expected):
    assert places("zero-means-default", *layers) == expected


def test_before_1_32_a_drop_in_can_choose_zero():
    assert findings({}, {"maxPods": 0}, release=Release(1, 31)) == ()


PARTIAL = {"evictionHard": {"memory.available": "1Gi"}}


@pytest.mark.parametrize(
    ("layers", "flags", "expected"),
    [
        ((PARTIAL,), (), [BASE]),
        ((PARTIAL | {"mergeDefaultEvictionSettings": True},), (), []),
        ((PARTIAL, {"mergeDefaultEvictionSettings": True}), (), [BASE]),
        (({}, PARTIAL), (), []),
        (({}, {"evictionHard": {"nodefs.available": None}}), (), []),
        (({}, {"evictionHard": None}), (), ["/d/0.conf"]),
        (({},), ("--eviction-hard=memory.available<1Gi",), ["--eviction-hard"]),
    ],
)
def test_dropped_eviction_defaults(layers, flags, expected):
    assert places("eviction-defaults-dropped", *layers, flags=flags) == expected


def test_legacy_defaults_are_named_until_each_is_overridden():
    def legacy(drop_in):
        return [each.message for each in findings(None, drop_in) if each.rule == "legacy-defaults"]

    closed = {
        "authentication": {"anonymous": {"enabled": False}, "webhook": {"enabled": True}},
        "authorization": {"mode": "Webhook"},
    }
    assert "AlwaysAllow" in legacy({})[0]
    assert legacy(closed)[0].endswith(": readOnlyPort is 10255")
    assert legacy(closed | {"readOnlyPort": 0}) == []


def test_each_deprecated_flag_is_reported_once():
    flags = ("--kube-reserved=cpu=1,pid=9", "--containerd=/c", "--node-ip=10.0.0.1", "-v=2")
    assert sorted(places("flag-deprecated", {}, flags=flags)) == ["--containerd", "--kube-reserved"]


@pytest.mark.parametrize(
    ("config", "rule"),
    [
        ({"cgroupDriver": "systemD"}, "value-ignored"),
        ({"clusterDNS": ["10.0.0.10:53"]}, "value-ignored"),
        ({"qosReserved": {"memory": "50%"}}, "value-ignored"),
        ({"reservedSystemCPUs": "0", "kubeReserved": {"cpu": "500m"}}, "value-ignored"),
        ({"reservedMemory": [{"limits": {"memory": "1Gi"}}]}, "value-ignored"),
        ({"evictionHard": {"containerfs.available": "5%"}}, "value-ignored"),
        ({"mergeDefaultEvictionSettings": True}, "value-ignored"),
        ({"imageServiceEndpoint": "unix://run/images.sock"}, "endpoint-invalid"),
        ({"userNamespaces": {"idsPerPod": 131072}}, "value-ignored"),
        ({"port": 10248}, "health-port-unusable"),
        ({"featureGates": {"SizeMemoryBackedVolumes": True}}, "gate-removed-next"),
        ({"containerRuntimeEndpoint": "npipe://./pipe/runtime"}, "windows-unchecked"),
    ],
)
def test_other_warnings(config, rule):
    assert [(each.severity, each.rule) for each in findings({}, config)] == [("warning", rule)]


def enforced(reservation):
    enforcement = {"enforceNodeAllocatable": ["system-reserved"], "systemReservedCgroup": "/s"}
    return {"systemReserved": reservation} | enforcement


@pytest.mark.parametrize(
    ("ruinous", "usual"),
    [
        ({"kubeAPIQPS": 1}, {"kubeAPIQPS": 5}),
        ({"kubeAPIBurst": 1}, {"kubeAPIBurst": 10}),
        ({"nodeLeaseDurationSeconds": 200}, {"nodeLeaseDurationSeconds": 60}),
        ({"nodeStatusUpdateFrequency": "10m"}, {"nodeStatusUpdateFrequency": "1m"}),
        ({"runtimeRequestTimeout": "20ms"}, {"runtimeRequestTimeout": "0s"}),
        ({"podPidsLimit": 1}, {"podPidsLimit": -1}),
        ({"containerLogMaxSize": "1Ki"}, {"containerLogMaxSize": "1Mi"}),
        ({"memoryThrottlingFactor": 1e-05}, {"memoryThrottlingFactor": 0.8}),
        ({"oomScoreAdj": 1000}, {"oomScoreAdj": -500}),
        ({"evictionHard": {"pid.available": "90%"}}, {"evictionHard": {"pid.available": "100%"}}),
        (enforced({"memory": "60Mi"}), {"systemReserved": {"memory": "60Mi"}}),
    ],
)
def test_a_legal_but_ruinous_value_is_named_in_files_and_in_profiles(ruinous, usual):
    def named(found):
        return [(each.field[0], each.severity) for each in found if each.rule == "value-ruinous"]

    expected = [(next(iter(ruinous)), "warning")]
    assert named(findings(ruinous)) == named(check_fragment(ruinous, DEFAULT_RELEASE)) == expected
    assert named(findings(usual)) == []
