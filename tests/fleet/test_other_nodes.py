"""Rollouts over k3s servers, and over nodes on which no agent can live."""

from datetime import timedelta

import msgspec
import pytest
from msgspec.structs import replace

from kubedial.api.install.installer import installer_spec
from kubedial.api.meta import LabelSelector
from kubedial.api.nodeconfig import NodeConfigStatus
from kubedial.api.report import Report, ReportedLayers
from kubedial.engine.change.launcher_info import LauncherInfo
from kubedial.fleet.views.doctor import diagnose
from kubedial.fleet.views.node_forecast import Forecaster
from kubedial.fleet.views.node_rows import build_node_row
from kubedial.fleet.views.plan_preview import preview
from tests.engine.test_review import FACTS, layers
from tests.fleet.simulation import BAD, World

OLD = timedelta(days=30)
SERVER = LauncherInfo(kind="k3s", unit="k3s", restarts_control_plane=True)
RKE2 = LauncherInfo(kind="rke2", unit="rke2-agent", log_file="/data dir/kubelet.log")


def with_servers(workers, servers):
    """The servers have no label, and names that would put them first."""
    world = World(workers)
    for number in range(servers):
        world.add_node(f"a{number}", age=OLD, launcher=SERVER)
    return world


def plan(world):
    fleet = world.fleet()
    report = Report(kubelet_version="v1.34.0", layers=ReportedLayers.of(layers()), facts=FACTS)
    forecaster = Forecaster(dict.fromkeys(fleet.nodes, report), [])
    return preview(fleet, [fleet.profiles["p"]], forecaster)[0]


def test_servers_go_last_and_the_plan_says_so():
    world = with_servers(2, 2)
    world.apply(pods=200, rollout={"maxUnavailable": "100%"})
    planned = plan(world)
    steps = [(each.role, *each.nodes) for each in planned.batches]
    assert steps[-2:] == [("ControlPlane", "a0"), ("ControlPlane", "a1")]
    assert "a0, a1: the change can restart k3s and its control plane" in planned.warnings[-1]
    assert world.run().order == ["n1", "n2", "a0", "a1"]


def test_servers_of_different_profiles_change_one_at_a_time():
    world = with_servers(0, 3)
    world.settings["cap"] = "100%"
    for name in world.nodes:
        world.apply(name, 200, nodeNames=[name])
    assert (world.run().peak, len(world.running(200))) == (1, 3)


def test_new_servers_get_their_profiles_one_at_a_time():
    world = with_servers(0, 1)
    world.apply(pods=200)
    world.run()
    for name in ("b1", "b2"):
        world.add_node(name, launcher=SERVER)
    assert (world.run().peak, len(world.running(200))) == (1, 3)


def test_a_lone_server_is_its_own_canary():
    world = with_servers(0, 1)
    world.apply(pods=200)
    assert plan(world).warnings[-1].endswith("The API is down meanwhile")
    assert world.run().conditions() == {"Ready"}


def test_a_remedy_has_the_commands_of_the_nodes_launcher():
    world = World()
    world.add_node("n1", age=OLD, launcher=RKE2)
    world.apply(pods=BAD)
    (found,) = diagnose(world.run().fleet(), "p", ["n1"])
    assert "`tail -n 200 '/data dir/kubelet.log'` and `journalctl -u rke2-agent " in found.fix


def add_closed_node(world, image, label="", value="true"):
    world.add_node("closed", {label: value} if label else {}, OLD, alive=False)
    world.patch_node("closed", {"status": {"nodeInfo": {"osImage": image}}})
    world.configs["closed"] = replace(world.configs["closed"], status=NodeConfigStatus())


@pytest.mark.parametrize(
    ("image", "label", "form"),
    [
        ("Bottlerocket OS 1.47.0 (aws-k8s-1.34)", "", "bottlerocket"),
        ("Talos (v1.11.2)", "", "talos"),
        ("Red Hat Enterprise Linux CoreOS 9.6.20250916-0 (Plow)", "", "openshift"),
        ("Fedora CoreOS 39", "node.openshift.io/os_id", "openshift"),
        ("Container-Optimized OS from Google", "", "gke"),
        ("Ubuntu 24.04.3 LTS", "microk8s.io/cluster", "microk8s"),
    ],
)
def test_nothing_waits_for_a_node_that_cannot_have_an_agent(image, label, form):
    world = World(2)
    add_closed_node(world, image, label)
    world.apply(pods=200)
    planned = plan(world)
    world.run().taint("closed")
    fleet = world.settle().fleet()

    command = f"kubedial export --profile p --format {form}"
    assert (planned.holds, command in planned.warnings[0]) == ((), True)
    assert (world.conditions(), command in world.ready().message) == ({"Ready"}, True)
    assert not fleet.nodes["closed"].has_startup_taint
    (found,) = (each for each in diagnose(fleet, "p", []) if each.nodes == ("closed",))
    assert (found.cause, found.fix.endswith(command)) == ("AgentUnsupported", True)
    assert f"--format {form}" in build_node_row(fleet.nodes["closed"], fleet).error.message


@pytest.mark.parametrize(
    ("label", "value", "is_closed"),
    [
        ("eks.amazonaws.com/compute-type", "fargate", True),
        ("eks.amazonaws.com/compute-type", "hybrid", False),
        ("eks.amazonaws.com/compute-type", "auto", True),
        ("type", "virtual-kubelet", True),
        ("type", "worker", False),
        ("kubernetes.io/os", "windows", True),
        ("kubernetes.io/os", "linux", False),
    ],
)
def test_a_node_that_is_closed_by_a_labels_value_gets_no_installer_and_no_wait(
    label, value, is_closed
):
    world = World(2)
    add_closed_node(world, "Amazon Linux 2", label, value)
    world.apply(pods=200)
    assert (world.run().conditions() == {"Ready"}) == is_closed
    assert "export" not in world.ready().message

    affinity = installer_spec("image", (), {})["template"]["spec"]["affinity"]["nodeAffinity"]
    (term,) = affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    assert msgspec.convert(term, LabelSelector).matches({label: value}) != is_closed


def test_a_revision_that_could_reach_only_such_nodes_is_not_completed():
    world = World()
    add_closed_node(world, "Talos (v1.11.2)")
    world.apply(pods=200)
    assert world.run().status().completed == ()
    assert "selects no node but closed: the agent cannot run on Talos" in world.ready().message


def test_an_ordinary_node_without_an_agent_is_still_waited_for():
    world = World(1)
    add_closed_node(world, "Fedora CoreOS 39")
    world.apply(pods=200)
    assert world.run().ready().reason == "NodesUnreachable"
