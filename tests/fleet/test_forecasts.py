"""What `plan` predicts for the pods of each node."""

import pytest
from msgspec.structs import replace

from kubedial.api.core import NodeSpec
from kubedial.api.report import Report, ReportedLayers
from kubedial.cli.output.plan_view import print_plan
from kubedial.fleet.views.node_forecast import Forecaster, Outcome
from kubedial.fleet.views.plan_preview import preview
from tests.engine.test_review import FACTS, layers, pod
from tests.fleet.simulation import World


def test_pods_at_risk_are_listed_for_the_whole_group_and_not_in_its_remark():
    world = World(2)
    world.apply("p", pods=2)
    fleet = world.fleet()
    pods = [
        pod(f"web-{node}-{index}", metadata={"namespace": "shop"}, nodeName=node)
        for node in fleet.nodes
        for index in range(3)
    ]
    report = Report(kubelet_version="v1.34.0", layers=ReportedLayers.of(layers()), facts=FACTS)
    forecaster = Forecaster(dict.fromkeys(fleet.nodes, report), pods)

    (planned,) = preview(fleet, [fleet.profiles["p"]], forecaster)

    (group,) = planned.groups
    assert group.outcome is Outcome.HELD
    assert group.pods == tuple(f"shop/web-{node}-2" for node in group.nodes)
    (remark,) = (each for each in group.remarks if each.rule == "pod-slots")
    assert "web-" not in remark.message


def plan(config, pods=(), cidrs=()):
    world = World(2)
    world.apply("p")
    fleet = world.fleet()
    nodes = {
        name: replace(n, kube_node=replace(n.kube_node, spec=NodeSpec(pod_cidrs=cidrs)))
        for name, n in fleet.nodes.items()
    }
    profile = fleet.profiles["p"]
    profile = replace(profile, spec=replace(profile.spec, config=config))
    report = Report(kubelet_version="v1.34.0", layers=ReportedLayers.of(layers()), facts=FACTS)
    forecaster = Forecaster(dict.fromkeys(nodes, report), pods)
    return preview(replace(fleet, nodes=nodes), [profile], forecaster)[0]


def test_a_reservation_shows_what_it_takes_on_the_fullest_node(capsys):
    fullest = max(World(2).fleet().nodes)
    containers = [{"resources": {"requests": {"memory": "1Gi"}}}]
    planned = plan(
        {"systemReserved": {"memory": "2Gi"}}, [pod("a", nodeName=fullest, containers=containers)]
    )

    ((change,),) = (group.allocatable for group in planned.groups)
    assert (change.resource, change.node, change.requested) == ("memory", fullest, 2**30)
    assert change.before - change.after == 2 * 2**30
    print_plan([planned])
    assert f"headroom {change.before // 2**20 - 1024}Mi -> " in capsys.readouterr().out


def test_a_change_that_takes_nothing_shows_no_allocatable():
    assert [group.allocatable for group in plan({"maxPods": 120}).groups] == [()]


@pytest.mark.parametrize(("most", "warnings"), [(253, 0), (254, 1)])
def test_more_pods_than_addresses_are_warned_of(most, warnings):
    planned = plan({"maxPods": most}, cidrs=("fd00::/64", "10.0.0.0/24"))
    assert sum("[pod-cidr-small]" in each for each in planned.warnings) == warnings
