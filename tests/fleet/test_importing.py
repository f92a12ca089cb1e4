"""Profiles made from nodes give each node what it has, and no other node anything."""

import json
import random

import msgspec
import pytest

from kubedial.api.core import Node
from kubedial.api.profile import KubeletProfile
from kubedial.convert import import_nodes, import_profiles, upgrade
from kubedial.convert.kubeadm_rewrite import KUBEADM_CONFIG_MAP, predict_rewrite
from kubedial.engine import DropInFolder, File, Layers, Release, diff
from kubedial.engine.kubeadm.writing import KUBEADM_FILE
from kubedial.engine.loading.config_file import HEADER
from kubedial.fleet.model.configz_layers import infer_layers
from kubedial.fleet.model.reported_config import NodeKubelet
from kubedial.fleet.model.revisions import build_revision
from kubedial.fleet.model.validation import find_rejections

CHOICES = [
    {"maxPods": 50},
    {"maxPods": 60, "syncFrequency": "0s"},
    {"resolvConf": "/etc/other.conf"},
    {"evictionHard": {"memory.available": "1Gi"}},
    {"maxParallelImagePulls": 4},
    {"nodeStatusUpdateFrequency": "20s", "nodeStatusReportFrequency": "5m"},
    {"enforceNodeAllocatable": []},
    {"reservedSystemCPUs": "0", "systemReserved": {"cpu": "3", "memory": "1Gi"}},
    {"featureGates": {"AllAlpha": False, "QOSReserved": True}},
    {"staticPodPath": "pods"},
    {"mergeDefaultEvictionSettings": True},
]


def node(name, **labels):
    metadata = {"name": name, "labels": {"kubernetes.io/hostname": name, **labels}}
    return msgspec.convert({"metadata": metadata}, Node)


def file(path, config):
    return File(path, json.dumps(HEADER | config, indent=1).encode())


def kubelet(name, config, minor=34, flags=(), **labels):
    layers = Layers(config=file(KUBEADM_FILE, config), drop_ins=DropInFolder("/d"), flags=flags)
    return NodeKubelet(node(name, **labels), Release(1, minor), layers)


def applied(subject, proposals):
    profiles = [msgspec.convert(each.build_manifest(), KubeletProfile) for each in proposals]
    selecting = [
        each
        for each in sorted(profiles, key=lambda each: each.spec.priority)
        if subject.name in (each.spec.node_names or ())
        or (
            each.spec.node_selector
            and each.spec.node_selector.matches(subject.node.metadata.labels)
        )
    ]
    assert not [
        f for p in selecting for f in find_rejections(p, build_revision(p), [subject.release])
    ]
    return subject._replace(active=tuple(map(build_revision, selecting)))


def imported(kubelets, unread=()):
    nodes = [*(each.node for each in kubelets), *unread]
    return import_nodes.import_cluster("p", nodes, kubelets, {}).proposals


def without_agent(subject):
    layers = infer_layers(subject.load().values, subject.release)
    return NodeKubelet(subject.node, subject.release, layers, is_reported=False)


@pytest.mark.parametrize("seed", range(12))
def test_applying_an_import_changes_nothing_on_any_node(seed):
    chance = random.Random(seed)
    shared, *pools = (chance.choice(CHOICES) | chance.choice(CHOICES) for _ in range(3))
    kubelets = [
        kubelet(
            f"n{n}",
            shared | pools[n % 2] | chance.choice([{}, *CHOICES]),
            chance.choice([29, 31, 32, 34]),
            chance.choice([(), ("--max-pods=9",), ("--eviction-hard=pid.available<1%",)]),
            pool=str(n % 2),
        )
        for n in range(5)
    ]
    seen = [chance.choice([each, without_agent(each)]) for each in kubelets]
    proposals = imported(seen)
    assert proposals
    for each in kubelets:
        after = applied(each, proposals).compose()
        assert (diff(each.load(), after.effective), after.unapplied) == ((), ())


def test_values_are_split_into_shared_pool_and_node():
    def member(name, pool, zone, **config):
        return kubelet(name, {"port": 1, "address": "10.0.0.1"} | config, group=pool, zone=zone)

    kubelets = [
        member("a", "dense", "x", maxPods=200),
        member("b", "dense", "y", maxPods=200, podsPerCore=2),
        member("c", "plain", "x"),
    ]
    others = {"key": "kubernetes.io/hostname", "operator": "NotIn", "values": ["down"]}
    address = {"address": "10.0.0.1"}
    assert {p.name: p.build_manifest()["spec"] for p in imported(kubelets, [node("down")])} == {
        "p": {
            "nodeSelector": {"matchExpressions": [others]},
            "priority": -30,
            "config": {"port": 1},
        },
        "p-pool-dense": {
            "nodeSelector": {"matchLabels": {"group": "dense"}},
            "priority": -20,
            "config": {"maxPods": 200},
        },
        "p-nodes-a": {"nodeNames": ["a", "c"], "priority": -10, "config": address},
        "p-node-b": {"nodeNames": ["b"], "priority": -10, "config": address | {"podsPerCore": 2}},
    }


def test_adoption_keeps_additions_and_removals_through_a_rewrite():
    cluster = {"cgroupDriver": "systemd", "maxPods": 50, "kubeReserved": {"cpu": "1"}}
    config_map = file(KUBEADM_CONFIG_MAP, cluster)
    written = predict_rewrite(kubelet("a", cluster), config_map).load().values
    own = {k: v for k, v in written.items() if k != "kubeReserved"} | {"maxPods": 110}
    subject = kubelet("a", own)

    def lost(subject):
        issues = upgrade.find_node_issues(subject, Release(1, 35), config_map)
        return [issue.field for issue in issues if issue.outcome == "Lost"]

    (held,), notes, _ = import_nodes.import_node("p", subject, config_map)
    assert (held.values, notes) == ({("kubeReserved", "cpu"): None, ("maxPods",): 110}, [])
    assert lost(subject) == ["kubeReserved.cpu", "maxPods"]
    adopted = applied(subject, [held])
    assert lost(adopted) == []
    upgraded = kubelet("a", written)._replace(active=adopted.active)
    assert import_nodes.import_node("p", upgraded, config_map).proposals == [held]


def test_a_break_names_the_layer_to_edit_and_groups_its_nodes():
    gate = {"featureGates": {"SizeMemoryBackedVolumes": True}}
    by_profile = import_profiles.Proposal(
        "old", {"nodeSelector": {}}, {(*gate, *gate["featureGates"]): True}
    )
    kubelets = [
        applied(kubelet("a", {}), [by_profile]),
        applied(kubelet("b", {}), [by_profile]),
        kubelet("c", gate),
        kubelet("d", {}, flags=("--feature-gates=SizeMemoryBackedVolumes=true",)),
    ]
    issues = upgrade.check_nodes(kubelets, {}, None, None, []).issues
    config_map = file(KUBEADM_CONFIG_MAP, gate)
    issues |= upgrade.check_nodes([kubelet("e", {})], {}, None, config_map, []).issues
    breaks = [each for each in issues if each.outcome == "Breaks"]
    removal = "Remove featureGates.SizeMemoryBackedVolumes."
    from_flag = "Remove SizeMemoryBackedVolumes from --feature-gates."
    assert [(issues[each], each.place.partition(" (")[0], each.fix) for each in breaks] == [
        (["a", "b"], "profile old", removal),
        (["c"], f"{KUBEADM_FILE}:5", removal),
        (["d"], "the kubelet's flags", f"{from_flag} The proposed profile does that."),
        (["e"], "kubectl edit configmap kubelet-config --namespace kube-system", removal),
    ]


def test_profiles_that_come_or_go_with_the_release_are_named():
    def bounded(name, versions, node="a"):
        return import_profiles.Proposal(
            name, {"nodeNames": [node], "kubeletVersions": versions}, {}
        )

    has = [bounded("old", "<1.35"), bounded("both", ">=1.33")]
    every = [*has, bounded("new", ">=1.35"), bounded("elsewhere", ">=1.35", node="b")]
    profiles = [msgspec.convert(each.build_manifest(), KubeletProfile) for each in every]
    found = upgrade.find_selection_changes(applied(kubelet("a", {}), has), Release(1, 35), profiles)
    assert [issue.message.partition(" a node")[0] for issue in found] == [
        "profile old will be taken off",
        "profile new will be rolled out to",
    ]


def test_names_that_had_to_change_stay_valid_and_apart():
    names = [
        import_profiles.build_name("p", text) for text in ("a-b", "a.b", "A_b", "x" * 99, "x" * 98)
    ]
    assert names[0] == "p-a-b"
    assert len(set(names)) == len(names)
    assert all(len(name) <= 63 and name.replace("-", "").isalnum() for name in names)
