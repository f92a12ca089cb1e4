"""What `plan` predicts for the pods of each node."""

from kubedial.api.report import Report, ReportedLayers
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
