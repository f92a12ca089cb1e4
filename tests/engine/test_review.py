"""From profiles to a drop-in, and the verdict on trying it."""

import json

import msgspec
import pytest

from kubedial.api.core import Node, Pod
from kubedial.api.nodeconfig import Revision
from kubedial.api.workloads import build_occupancy
from kubedial.engine.change.compose import compose, compose_values
from kubedial.engine.change.dropin import drop_in_text, flatten, merge, read_drop_in_header
from kubedial.engine.change.pod_risk.amounts import has_room_for
from kubedial.engine.change.pod_risk.occupancy import Gauge
from kubedial.engine.change.review import review
from kubedial.engine.change.sizing import size_reservation
from kubedial.engine.change.upgrade_filter import find_values_to_omit
from kubedial.engine.documents import read_plain
from kubedial.engine.facts import HostFacts
from kubedial.engine.layers import DropInFolder, File, Layers
from kubedial.engine.release import Release

HEADER = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
GIB = 2**30
FACTS = HostFacts(online_cpus="0-3", memory_bytes=8 * GIB, ephemeral_storage_bytes=100 * GIB)
LATEST = Release(1, 34)


def revision(config, profile="p", **more):
    return Revision(profile=profile, revision="r", content=json.dumps(config), **more)


def layers(base="", later="", flags=()):
    files = (File("/d/99-later.conf", (HEADER + later).encode()),) if later else ()
    return Layers(
        config=File("/config.yaml", (HEADER + base).encode()),
        drop_ins=DropInFolder("/d", files),
        flags=("--kubeconfig=/k", *flags),
    )


def pod(name, requests=None, metadata=None, **spec):
    spec = {"containers": [{"resources": {"requests": requests or {}}}]} | spec
    return msgspec.convert({"metadata": {"name": name} | (metadata or {}), "spec": spec}, Pod)


def verdict(config, *pods, before=None, node=None, on=None, signals=None, **options):
    on = on or layers()
    occupancy = build_occupancy(msgspec.convert({"metadata": {}} | (node or {}), Node), pods)
    occupancy = msgspec.structs.replace(occupancy, signals=signals or {})
    sides = (compose([revision(each)], on, LATEST, FACTS) for each in (before or {}, config))
    return review(*sides, FACTS, occupancy, **options)


def objections(result):
    return [(each.rule, *(name.lstrip("/") for name in each.pods)) for each in result.objections]


def test_profiles_merge_maps_by_key_and_lists_whole():
    low = {"featureGates": {"A": True, "B": True}, "clusterDNS": ["a", "b"], "logging": {"x": 1}}
    high = {"featureGates": {"B": None}, "clusterDNS": ["c"], "logging": None, "kind": "Other"}
    values, profiles = merge([revision(low, "low"), revision(high, "high")], FACTS)
    assert values == {
        ("featureGates", "A"): True,
        ("featureGates", "B"): None,
        ("clusterDNS",): ["c"],
        ("logging",): None,
    }
    assert (profiles["featureGates", "A"], profiles["clusterDNS",]) == ("low", "high")


@pytest.mark.parametrize(
    "text",
    [
        "y",
        "on",
        "1e3",
        "0o7",
        "~",
        "a\nb: c",
        "# x",
        "a: b",
        " ",
        "\x85\u2028",
        "é",
        "*a",
        "<<",
        "a\n",
    ],
)
def test_text_stays_text_in_the_drop_in(text):
    values = {("providerID",): text, ("featureGates", text): True}
    written = drop_in_text(values, {"name": text})
    assert flatten(read_plain(File("", written.encode()))[0]) == values
    assert json.loads(read_drop_in_header(written)) == {"name": text}


@pytest.mark.parametrize(
    ("cpus", "gib", "cpu", "memory"),
    [("0", 1, "60m", "256Mi"), ("0-3", 16, "80m", "2662Mi"), ("0-63", 256, "230m", "12165Mi")],
)
def test_reservations_are_sized_from_capacity(cpus, gib, cpu, memory):
    for missing in (0, 40960):
        facts = HostFacts(online_cpus=cpus, memory_bytes=gib * GIB - missing)
        assert (size_reservation("cpu", facts), size_reservation("memory", facts)) == (
            cpu,
            memory,
        )


def test_a_stated_reservation_beats_a_sized_one():
    sized = revision({"kubeReserved": {"cpu": "1"}}, auto_reserve=("cpu", "memory"))
    assert merge([sized], FACTS)[0] == {
        ("kubeReserved", "cpu"): "1",
        ("kubeReserved", "memory"): "1843Mi",
    }


@pytest.mark.parametrize(
    ("config", "on", "minor", "rule"),
    [
        ({"maxPods": 5}, layers(flags=["--max-pods=6"]), 34, "value-masked"),
        ({"maxPods": 5}, layers(flags=["--max-pods=5"]), 34, None),
        ({"maxPods": 5}, layers(later="maxPods: 6"), 34, "value-masked"),
        ({"maxPods": None}, layers(flags=["--max-pods=6"]), 34, "value-masked"),
        ({"maxPods": None}, layers(later="maxPods: 6"), 34, "value-masked"),
        ({"maxPods": None}, layers("maxPods: 6"), 34, None),
        ({"maxPods": None}, layers("maxPods: 6"), 31, "field-ignored"),
        (
            {"kubeReserved": {"cpu": "1"}},
            layers(flags=["--kube-reserved=pid=9"]),
            34,
            "value-masked",
        ),
        ({"resolvConf": "/other"}, layers(), 31, "field-ignored"),
        ({"failCgroupV1": False}, layers(), 30, "field-not-in-release"),
        ({"loging": {"verbosity": 1}}, layers(), 34, "field-unknown"),
        (
            {"topologyManagerPolicy": "none"},
            layers("topologyManagerPolicyOptions: {a: b}"),
            34,
            None,
        ),
        ({"maxPods": 0}, layers(), 34, "zero-means-default"),
        ({"syncFrequency": "0s"}, layers(flags=["--sync-frequency=5s"]), 34, "value-masked"),
    ],
)
def test_a_value_without_effect_is_reported(config, on, minor, rule):
    unapplied = compose([revision(config)], on, Release(1, minor), FACTS).unapplied
    assert [(each.field, each.rule) for each in unapplied] == [
        (path, rule) for path in flatten(config) if rule
    ]


def test_a_value_that_was_masked_later_does_not_block_other_changes():
    masked = layers(flags=["--max-pods=6"])
    assert verdict({"maxPods": 5}, on=masked).outcome == "hold"
    assert (
        verdict({"maxPods": 5, "registryBurst": 3}, before={"maxPods": 5}, on=masked).outcome
        == "go"
    )


def test_someone_elses_mistake_holds_a_change_and_its_own_refuses_it():
    result = verdict({"maxPods": 5}, on=layers("oomScoreAdj: 9999"))
    assert (result.outcome, result.objections[0].reason) == ("hold", "LocalConfigInvalid")
    assert result.objections[0].message.startswith("/config.yaml:3: ")
    assert verdict({"oomScoreAdj": 9999}).outcome == "refuse"
    assert verdict({"oomScoreAdj": 0}, on=layers("oomScoreAdj: 9999")).outcome == "go"


def test_the_youngest_pods_lose_their_slots_and_static_ones_never():
    old, young = ({"creationTimestamp": f"{year}-01-01T00:00:00Z"} for year in (2020, 2021))
    static = young | {"annotations": {"kubernetes.io/config.mirror": ""}}
    pods = (pod("a", metadata=young), pod("b", metadata=old), pod("z", metadata=static))
    assert objections(verdict({"maxPods": 2}, *pods)) == [("pod-slots", "a")]
    assert verdict({"maxPods": 3}, *pods).outcome == "go"
    assert verdict({"maxPods": 2}, *pods, acknowledged=["pod-slots"]).outcome == "go"


@pytest.mark.parametrize(
    ("spec", "cores"),
    [
        ({"overhead": {"cpu": "250m"}}, "1250m"),
        ({"initContainers": [{"resources": {"requests": {"cpu": "2"}}}]}, "2"),
        (
            {
                "initContainers": [
                    {"restartPolicy": "Always", "resources": {"requests": {"cpu": "2"}}}
                ]
            },
            "3",
        ),
        ({"resources": {"requests": {"cpu": "1500m"}}}, "1500m"),
    ],
)
def test_a_pods_requests_are_added_up_as_the_kubelet_does(spec, cores):
    spare = 4000 - (int(cores[:-1]) if cores.endswith("m") else int(cores) * 1000)
    hungry = pod("a", {"cpu": "1"}, **spec)
    assert verdict({"kubeReserved": {"cpu": f"{spare}m"}}, hungry).outcome == "go"
    assert objections(verdict({"kubeReserved": {"cpu": f"{spare + 1}m"}}, hungry)) == [
        ("pod-requests", "a")
    ]


def test_a_flag_can_keep_the_eviction_threshold_allocatable():
    config, hungry = {"evictionHard": {"memory.available": "25%"}}, pod("a", {"memory": "7Gi"})
    assert objections(verdict(config, hungry)) == [("pod-requests", "a")]
    ignoring = layers(flags=["--experimental-allocatable-ignore-eviction"])
    assert verdict(config, hungry, on=ignoring).outcome == "go"


def test_huge_pages_and_the_eviction_threshold_are_not_allocatable():
    config, hungry = {"evictionHard": {"memory.available": "25%"}}, pod("a", {"memory": "5Gi"})
    assert verdict(config, hungry).outcome == "go"
    node = {"status": {"capacity": {"hugepages-2Mi": "2Gi"}}}
    assert objections(verdict(config, hungry, node=node)) == [("pod-requests", "a")]


@pytest.mark.parametrize(
    ("threshold", "outcome"), [("30%", "hold"), ("30Gi", "hold"), ("8%", "go"), ("100%", "go")]
)
def test_only_a_threshold_that_rises_past_the_reading_is_held(threshold, outcome):
    signals = {"nodefs.available": Gauge(5 * GIB, 100 * GIB)}
    assert (
        verdict({"evictionHard": {"nodefs.available": threshold}}, signals=signals).outcome
        == outcome
    )


def test_sysctls_match_in_either_spelling():
    tuned = pod(
        "a", securityContext={"sysctls": [{"name": "net/core/x"}, {"name": "net.ipv4.tcp_rmem"}]}
    )
    assert verdict({"allowedUnsafeSysctls": ["net.core.*"]}, tuned).outcome == "go"
    assert objections(verdict({"allowedUnsafeSysctls": ["net.core.y"]}, tuned)) == [
        ("pod-sysctls", "a")
    ]


def affinity(**requirement):
    terms = [{"matchExpressions": [requirement]}]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return {"affinity": {"nodeAffinity": required}}


@pytest.mark.parametrize(
    ("spec", "stays"),
    [
        ({"nodeSelector": {"size": "5"}}, True),
        ({"nodeSelector": {"size": "6"}}, False),
        (affinity(key="size", operator="Gt", values=["4"]), True),
        (affinity(key="size", operator="Lt", values=["5"]), False),
        (affinity(key="other", operator="NotIn", values=["5"]), True),
        (affinity(key="other", operator="Exists"), False),
        ({"tolerations": [{"key": "t", "value": "other"}]}, False),
    ],
)
def test_any_restart_admits_pods_afresh(spec, stays):
    taints = [{"key": "t", "effect": "NoExecute"}, {"key": "u", "effect": "NoSchedule"}]
    node = {"metadata": {"labels": {"size": "5"}}, "spec": {"taints": taints}}
    placed = pod("a", **{"tolerations": [{"key": "t", "operator": "Exists"}]} | spec)
    assert objections(verdict({"maxPods": 9}, placed, node=node)) == [("pod-misplaced", "a")] * (
        not stays
    )
    assert verdict({"maxPods": 110}, placed, node=node).outcome == "unchanged"


def test_a_drain_leaves_daemon_pods():
    config = {"cpuManagerPolicy": "static", "kubeReserved": {"cpu": "1"}}
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "u"}
    daemon = pod("d", metadata={"ownerReferences": [owner]})
    assert objections(verdict(config, daemon, pod("a"), drained=True)) == [("needs-drain", "a")]
    result = verdict(config, daemon, drained=True)
    assert (result.outcome, result.checkpoints) == ("go", ("cpu_manager_state",))


def left_out(config, ask=lambda _: None, on=None):
    return [
        ".".join(each.field)
        for each in find_values_to_omit(flatten(config), on or layers(), LATEST, ask)
    ]


def test_an_upgrade_leaves_out_what_the_engine_knows_to_be_fatal():
    config = {"maxPods": 5, "featureGates": {"CSIMigration": True, "QOSReserved": True}}
    assert left_out(config) == ["featureGates.CSIMigration"]
    assert left_out({"maxPods": 5}, on=layers("oomScoreAdj: 9999")) == []


@pytest.mark.parametrize("fatal", [["maxPods"], ["maxPods", "registryBurst"]])
def test_the_binary_finds_what_the_engine_cannot_know(fatal):
    def ask(values):
        starts = not compose_values(values, layers(), LATEST).errors
        return None if starts and not any((name,) in values for name in fatal) else "no"

    soft = {
        "evictionSoft": {"pid.available": "1%"},
        "evictionSoftGracePeriod": {"pid.available": "1m"},
    }
    assert left_out({"maxPods": 5, "registryBurst": 3} | soft, ask) == fatal
    assert left_out({"maxPods": 5}, lambda _: "not our doing") == []


def test_a_value_of_ours_that_has_gone_bad_is_no_fault_of_the_next_change():
    before = {"oomScoreAdj": 9999}
    assert verdict(before | {"maxPods": 5}, before=before).outcome == "hold"
    assert verdict({"oomScoreAdj": 8888}, before=before).outcome == "refuse"


def test_a_malformed_list_of_cpus_counts_as_unknown():
    def judged(cpus):
        facts = msgspec.structs.replace(FACTS, online_cpus=cpus)
        change = revision({"podsPerCore": 1, "maxPods": 1}, auto_reserve=("cpu",))
        sides = (compose(each, layers(), LATEST, facts) for each in ([], [change]))
        occupancy = build_occupancy(msgspec.convert({"metadata": {}}, Node), [pod("a"), pod("b")])
        return objections(review(*sides, facts, occupancy))

    assert judged("3-x") == judged(None) == [("pod-slots", "b")]


@pytest.mark.parametrize(
    ("config", "requests", "fits"),
    [
        ({"maxPods": 2}, {"cpu": "1"}, True),
        ({"maxPods": 1}, {}, False),
        ({}, {"cpu": "1001m"}, False),
        ({"kubeReserved": {"cpu": "2"}}, {"memory": "1Mi"}, True),
        ({"kubeReserved": {"memory": "7Gi"}}, {"memory": "1Gi"}, False),
    ],
)
def test_one_more_pod_needs_a_slot_and_its_requests(config, requests, fits):
    node = msgspec.convert({"metadata": {}}, Node)
    (newcomer,) = build_occupancy(node, [pod("new", requests)]).pods
    effective = compose([revision(config)], layers(), LATEST, FACTS).effective
    occupancy = build_occupancy(node, [pod("a", {"cpu": "3"})])
    assert has_room_for(newcomer, effective, FACTS, occupancy) == fits
