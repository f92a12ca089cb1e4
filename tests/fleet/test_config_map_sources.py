import json

import msgspec
import pytest

from benchmarks.simulated import report
from kubedial.api.core import ConfigMap
from kubedial.api.meta import find_condition
from kubedial.api.nodeconfig import AssignmentRef, NodeConfigStatus
from kubedial.api.profile import KubeletProfile
from kubedial.fleet.model.configmaps import SourceError
from kubedial.fleet.model.revisions import build_revision
from kubedial.fleet.rollout.targets import build_targets
from kubedial.fleet.views.node_forecast import Forecaster
from tests.fleet.simulation import BAD, World

REF = {"namespace": "ns", "name": "c", "kubeletConfigKey": "k"}


def config_maps(name="c", version="1", binary=None, **data):
    metadata = {"namespace": "ns", "name": name, "uid": "u", "resourceVersion": version}
    fields = {"metadata": metadata, "data": data, "binaryData": binary or {}}
    return {"ns": {name: msgspec.convert(fields, ConfigMap)}}


def revision(maps, **spec):
    spec = {"nodeSelector": {}, "configMap": REF} | spec
    return build_revision(
        msgspec.convert({"metadata": {"name": "p"}, "spec": spec}, KubeletProfile), maps
    )


def ready(world):
    world.run()
    return find_condition(world.profiles["p"].status.conditions, "Ready")


def test_a_revision_follows_content_files_and_mode_and_nothing_else():
    first = revision(config_maps(k="maxPods: 5", f="a"))
    assert revision(config_maps(version="2", k='# hi\n{"maxPods": 5.0}', f="a")).key == first.key
    others = (
        revision(config_maps(k="maxPods: 6", f="a")),
        revision(config_maps(k="maxPods: 5", f="b")),
        revision(config_maps(k="maxPods: 5", g="a")),
        revision(config_maps(k="maxPods: 5", f="a", binary={"b": "/w=="})),
        revision(config_maps(k="maxPods: 5", f="a"), mode="Replace"),
    )
    assert len({first.key, *(each.key for each in others)}) == 6
    assert [each.files_directory == first.files_directory for each in others[:2]] == [True, False]


def test_the_zeros_that_kubeadm_writes_set_nothing():
    text = "syncFrequency: 0s\ncontainerRuntimeEndpoint: ''\nlogging: {flushFrequency: 0}\n"
    text += "readOnlyPort: 0\nhealthzPort: 0\nfailSwapOn: false\nresolvConf:\nmemorySwap: {}"
    content = json.loads(revision(config_maps(k=text)).content)
    assert content == {"readOnlyPort": 0, "healthzPort": 0, "failSwapOn": False}


@pytest.mark.parametrize(
    ("maps", "message"),
    [
        ({}, "namespace ns may not be read"),
        ({"ns": {}}, "there is no ConfigMap ns/c"),
        (config_maps(kubelet="maxPods: 5"), "has no key k"),
        (config_maps(k=""), "is empty"),
        (config_maps(k="- a"), "is not a map"),
        (config_maps(k="kind: KubeProxyConfiguration"), "its kind is not"),
        (config_maps(k="a: 1\nstaticPodURLHeader: {b: [hunter2"), "key k, line"),
    ],
)
def test_a_source_that_gives_nothing_stalls_the_profile_and_nodes_keep_what_they_have(
    maps, message
):
    with pytest.raises(SourceError, match=message):
        revision(maps)
    for earlier in (None, config_maps(k="maxPods: 5")):
        world = World(3)
        world.settings["config_maps"] = earlier or maps
        world.apply(configMap=REF)
        world.run()
        world.settings["config_maps"] = maps
        condition = ready(world)
        assert (condition.status, condition.reason) == ("False", "SourceUnavailable")
        assert message in condition.message
        assert "hunter2" not in condition.message
        assert [agent.values for agent in world.agents.values()] == [
            {"maxPods": 5} if earlier else {}
        ] * 3
        world.delete()
        world.run()
        assert (world.profiles, world.agents["n1"].values) == ({}, {})


def test_a_failure_is_remembered_while_the_config_map_is_unreadable():
    world = World(3)
    bad = world.settings["config_maps"] = config_maps(k=f"maxPods: {BAD}")
    world.apply(configMap=REF)
    assert ready(world).reason == "Failed"
    world.settings["config_maps"] = {}
    world.run()
    world.settings["config_maps"] = bad
    assert (ready(world).reason, world.order) == ("Failed", ["n1"])


@pytest.mark.parametrize(
    ("text", "version", "files", "words"),
    [
        ("maxPods: -1", "v1.34.0", {}, "ConfigMap ns/c: maxPods is -1"),
        ("maxPods: 5", "v1.31.0", {}, "mode Replace needs kubelet 1.32"),
        ("maxPods: 5", "v1.34.0", {"big": "x" * 2**19}, "settings and files take"),
    ],
)
def test_what_no_node_could_run_reaches_none(text, version, files, words):
    world = World(2)
    for name in world.nodes:
        world.patch_node(name, {"status": {"nodeInfo": {"kubeletVersion": version}}})
    world.settings["config_maps"] = config_maps(k=text, **files)
    world.apply(configMap=REF, mode="Replace")
    condition = ready(world)
    assert (condition.reason, words in condition.message) == ("InvalidConfiguration", True)
    assert world.order == []


def test_alike_nodes_that_kept_different_variants_get_forecasts_of_their_own():
    maps = {
        f"c-1.{n}": config_maps(f"c-1.{n}", k=f"maxPods: 1{n}")["ns"][f"c-1.{n}"] for n in (31, 32)
    }
    both = revision({"ns": maps}, configMap=REF | {"perRelease": True})
    world = World(2)
    world.apply(pods=150)
    for name, variant in zip(world.configs, both.variants, strict=True):
        status = NodeConfigStatus(active=AssignmentRef.of([both.as_variant(variant)]))
        world.configs[name] = msgspec.structs.replace(world.configs[name], status=status)
    fleet = world.fleet()
    forecaster, (target,) = (
        Forecaster(dict.fromkeys(fleet.nodes, report()), ()),
        build_targets(fleet),
    )
    forecasts = [forecaster.forecast(target, each, [both], []) for each in fleet.nodes.values()]
    assert [each.changes[0].before for each in forecasts] == [131, 132]
