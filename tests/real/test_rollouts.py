"""Canaries, first uses, ways back and new nodes, where real kubelets decide the outcome."""

import json

import pytest

from kubedial.api.core import NODES, PODS
from kubedial.api.nodeconfig import STARTUP_TAINT
from kubedial.api.profile import PROFILES
from sandbox import Sandbox, product, wait_for
from tests.controller.harness import Installation, manifest
from tests.real.sharing import shared_fixture

pytestmark = pytest.mark.real

BOTH = {"nodeNames": ["n1", "n2"]}


@shared_fixture
def shared():
    """Two nodes, of which only the second has pods."""
    with Sandbox("test-rollouts") as cluster:
        nodes = cluster.add_nodes("n1", "n2")
        fleet = Installation(cluster)
        for node in nodes:
            product.install_agent(cluster, node)
        cluster.run_pods(1, ["n2"])
        fleet.await_agents("n1", "n2")
        yield fleet


@pytest.fixture
def fleet(shared):
    product.delete_profiles(shared.cluster)
    return shared


def max_pods(fleet):
    return [fleet.cluster.configz(name)["maxPods"] for name in ("n1", "n2")]


def runs(fleet):
    return [product.read_kubelet_run(fleet.cluster.node(name)) for name in ("n1", "n2")]


def test_the_busy_node_is_the_canary_and_an_undo_names_the_pods_that_keep_the_value(fleet):
    cluster, rollout = fleet.cluster, {"requireApproval": True}
    profile = manifest("pids", config={"podPidsLimit": 900}, rollout=rollout, **BOTH)
    planned = fleet.kubedial("plan", "-f", "-", "-o", "json", stdin=json.dumps(profile)).stdout
    first, *_ = json.loads(planned)["profiles"][0]["batches"]
    assert (first["role"], first["nodes"]) == ("Canary", ["n2"])
    fleet.kubectl_apply(profile)
    fleet.await_state("pids", "AwaitingApproval")
    assert fleet.profile("pids").status.canaries == ("n2",)
    assert len({fleet.config(name).status.local_config for name in ("n1", "n2")}) == 1

    (pod,) = cluster.run_pods(1, ["n2"], app="young")
    fleet.apply("pids", config={"podPidsLimit": 900}, rollout=rollout | {"soak": "1h"}, **BOTH)
    undone = fleet.kubedial("rollout", "undo", "pids", "--timeout=180s")
    assert (undone.returncode, cluster.configz("n2")["podPidsLimit"]) == (0, -1)
    assert fleet.config("n2").status.stale_pods.pods == (f"default/{pod}",)
    assert "StalePods" in fleet.kubedial("doctor").stdout

    before = fleet.client.get(PODS.within("default"), pod).metadata.uid
    cluster.run("sh", "-ec", undone.stdout.partition("To replace them: ")[2].splitlines()[0])
    assert fleet.client.get(PODS.within("default"), pod).metadata.uid != before
    wait_for(lambda: not fleet.profile("pids").status.problems, "the list to be empty")


def test_an_overridden_fatal_value_is_blamed_on_its_own_profile_when_it_first_runs(fleet):
    for name in ("n1", "n2"):
        product.add_start_hook(fleet.cluster.node(name), "maxPods: 66", "exit 1")
    fleet.cluster.kubectl("label", "nodes", "n1", "n2", "pool=high")
    fleet.apply("high", 150, priority=1, rollout={"maxUnavailable": 2})
    fleet.await_state("high", "Promoted")
    before = runs(fleet)
    fleet.apply("low", 66, **BOTH)
    assert "override maxPods" in fleet.await_state("low", "Promoted").message
    assert runs(fleet) == before

    fleet.cluster.kubectl("label", "nodes", "n1", "n2", "pool-")
    assert "the kubelet exited" in fleet.await_state("low", "Failed").message
    assert "low's maxPods" in fleet.await_state("high", "NodesHeld").message
    assert sum(now != then for now, then in zip(runs(fleet), before, strict=True)) == 1
    assert max_pods(fleet) == [150, 150]


@pytest.mark.extended
def test_after_a_restore_of_etcd_no_kubelet_restarts_before_its_turn(fleet):
    cluster = fleet.cluster
    fleet.apply("old", 120, **BOTH)
    fleet.await_state("old", "Promoted")
    with fleet.controller_stopped():
        cluster.save_etcd()
    fleet.apply("old", 130, **BOTH)
    fleet.await_state("old", "Promoted")
    before = runs(fleet)
    with fleet.controller_stopped():
        cluster.restore_etcd()
        assert fleet.profile("old").spec.config == {"maxPods": 120}
        wait_for(
            lambda: all(fleet.config(name).status.outdated for name in ("n1", "n2")),
            "the agents to see the older specs",
        )
        fleet.apply("old", 130, **BOTH)
    fleet.await_state("old", "Promoted")
    assert (runs(fleet), max_pods(fleet)) == (before, [130, 130])


@pytest.mark.extended
def test_a_new_node_takes_pods_although_its_release_has_dropped_a_gate(fleet):
    cluster, selector = fleet.cluster, {"matchLabels": {"pool": "mixed"}}
    old = cluster.add_node("old", "1.33", labels={"pool": "mixed"})
    product.install_agent(cluster, old)
    fleet.await_agents("old")
    config = {"maxPods": 140, "featureGates": {"DevicePluginCDIDevices": True}}
    fleet.apply("mixed", config=config, nodeSelector=selector, deletionPolicy="Retain")
    fleet.await_state("mixed", "Promoted")

    new = cluster.boot_node("new")
    flags = f"--register-with-taints={STARTUP_TAINT}:NoSchedule --node-labels=pool=mixed"
    new.write("/etc/default/kubelet", f'KUBELET_EXTRA_ARGS="{flags}"\n')
    new.join()
    wait_for(lambda: "start-up taint" in fleet.kubedial("status", "new").stdout, "it to be told")
    product.install_agent(cluster, new)
    wait_for(lambda: not fleet.client.get(NODES, "new").spec.taints, "the taint to go")
    assert cluster.configz("new")["maxPods"] == 140
    assert "is left out" in fleet.await_state("mixed", "ValuesNotApplied").message
    for node in (old, new):
        node.cut_power()
        fleet.client.delete(NODES, node.name)


@pytest.mark.extended
def test_a_canary_that_falls_silent_after_its_restart_is_lost(fleet):
    node = fleet.cluster.node("n1")
    fleet.apply("silent", 125, nodeNames=["n1"], rollout={"soak": "1h"}, deletionPolicy="Retain")
    wait_for(lambda: fleet.config("n1").status.state == "Trial", "the trial")
    node.cut_power()
    try:

        def ready():
            return fleet.client.get(PROFILES, "silent").status.conditions[0]

        wait_for(lambda: ready().reason == "Lost", "the profile to stall", 150)
        assert "kubedial rollout undo silent" in ready().message
        assert fleet.kubedial("rollout", "undo", "silent", "--no-wait").returncode == 0
    finally:
        node.power_on()
    wait_for(lambda: max_pods(fleet)[0] == 110, "the undo to reach the node")
