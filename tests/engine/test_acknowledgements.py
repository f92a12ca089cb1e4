"""What one profile's acknowledgement means for the changes of another."""

import msgspec
import pytest

from kubedial.api.core import Node
from kubedial.api.report import Report, ReportedLayers
from kubedial.api.workloads import build_occupancy
from kubedial.engine.change.compose import add_implied_acknowledgements, compose
from kubedial.engine.change.review import review
from kubedial.fleet.views.node_forecast import Forecaster
from kubedial.fleet.views.plan_preview import preview
from tests.engine.test_review import FACTS, LATEST, layers, pod, revision
from tests.fleet.simulation import World

TOO_MUCH = {"kubeReserved": {"memory": "9Gi"}}
MASKING = layers(flags=["--max-pods=6"])


def judge(before, after, by_a, *pods, on=None):
    """Each side is the config of profile a, and maybe that of b, which has the higher priority."""
    sides = (
        compose(list(map(revision, side, "ab")), on or layers(), LATEST, FACTS)
        for side in (before, after)
    )
    occupancy = build_occupancy(msgspec.convert({"metadata": {}}, Node), pods)
    return review(*sides, FACTS, occupancy, acknowledged_by={"a": by_a})


def rules(verdict):
    return [each.rule for each in verdict.objections]


@pytest.mark.parametrize(
    ("a", "on", "rule"),
    [
        (TOO_MUCH, None, "capacity-exceeded"),
        ({"registryBurst": 3}, layers("oomScoreAdj: 9999"), "value-out-of-range"),
    ],
)
def test_an_acknowledged_error_holds_neither_anothers_change_nor_its_removal(a, on, rule):
    for sides in ([a], [a, {"maxPods": 5}]), ([a, {"maxPods": 5}], [a]):
        assert rules(judge(*sides, (), on=on)) == [rule]
        assert judge(*sides, (rule,), on=on).outcome == "go"


@pytest.mark.parametrize(
    ("a", "b", "rule"),
    [
        ({"oomScoreAdj": 9999}, {"maxPods": -1}, "value-out-of-range"),
        ({"oomScoreAdj": 9999}, {"oomScoreAdj": 8888}, "value-out-of-range"),
        (TOO_MUCH, {"systemReserved": {"memory": "1Gi"}}, "capacity-exceeded"),
        ({"maxPods": 5}, {"maxPods": 2}, "pod-slots"),
        ({"registryBurst": 3}, {"clusterDomain": "other"}, "not-for-live-nodes"),
        ({"maxPod": 1}, {"maxPodz": 1}, "field-unknown"),
    ],
)
def test_it_excuses_nothing_that_another_profile_brings_about(a, b, rule):
    assert rule in rules(judge([a], [a, b], (rule,), *map(pod, "xyz")))


@pytest.mark.parametrize(
    ("a", "b", "on", "rule"),
    [
        ({"oomScoreAdj": 9999}, {"oomScoreAdj": 1}, None, "value-out-of-range"),
        ({"maxPods": 5}, {"maxPods": 6}, MASKING, "value-masked"),
        ({"maxPods": 0}, {"maxPods": 6}, None, "zero-means-default"),
        ({"clusterDomain": "a"}, {"clusterDomain": "b"}, None, "not-for-live-nodes"),
        ({"enableServer": False}, {"enableServer": True}, None, "loses-logs-and-exec"),
    ],
)
def test_a_removal_may_uncover_a_value_that_its_own_profile_acknowledges(a, b, on, rule):
    assert rules(judge([a, b], [a], (), on=on)) == [rule]
    assert rules(judge([a, b], [a], (rule,), on=on)) == []


def test_a_removal_that_would_cost_pods_is_held_all_the_same():
    a, b = {"maxPods": 2}, {"maxPods": 9}
    assert rules(judge([a, b], [a], ("pod-slots",), *map(pod, "xyz"))) == ["pod-slots"]


@pytest.mark.parametrize("b", [{"maxPods": 5}, {"oomScoreAdj": 1}])
def test_an_undo_may_return_to_an_acknowledged_error(b):
    a = {"oomScoreAdj": 9999}
    undo = judge([a, b], [a], ())
    assert undo.without(judge([a], [a, b], ("value-out-of-range",)).excused).outcome == "go"
    assert rules(undo.without(judge([a], [a, b], ()).excused)) == ["value-out-of-range"]


def test_mode_replace_excuses_only_its_own_masked_values():
    whole, part = revision({}, "a", replace=True), revision({"maxPods": 5}, "b")
    granted = add_implied_acknowledgements({}, [whole, part])
    assert granted == {"a": ("value-masked",)}
    assert rules(judge([{}], [{}, {"maxPods": 5}], granted["a"], on=MASKING)) == ["value-masked"]


def test_an_assignment_says_what_each_profile_acknowledges_even_after_it_is_gone():
    world = World(1)
    world.apply("a", pods=50, acknowledge=["port-in-use"], deletionPolicy="Retain")
    world.run()
    for pods in (60, 70):
        world.apply("b", pods=pods, priority=1)
        (config,) = world.run().configs.values()
        assert world.running(pods)
        assert config.spec.assignment.acknowledge == ()
        assert config.spec.assignment.acknowledged_by == {"a": ("port-in-use",)}
        if "a" in world.profiles:
            world.delete("a")
            world.run()


def test_an_acknowledged_error_in_loading_leaves_the_other_checks_on():
    on, a = layers(flags=["--newer-than-we-know"]), {"registryBurst": 3}
    for slots, expected in ((3, []), (2, ["pod-slots"])):
        verdict = judge([a], [a, {"maxPods": slots}], ("flag-unknown",), *map(pod, "xyz"), on=on)
        assert rules(verdict) == expected


@pytest.mark.parametrize(
    ("acknowledged", "outcome"), [([], "Held"), (["capacity-exceeded"], "Restart")]
)
def test_plan_agrees_with_the_agent(acknowledged, outcome):
    world = World(1)
    world.apply("a", config=TOO_MUCH, acknowledge=acknowledged)
    world.run()
    world.apply("b", pods=60)
    fleet = world.fleet()
    report = Report(kubelet_version="v1.34.0", layers=ReportedLayers.of(layers()), facts=FACTS)
    forecaster = Forecaster(dict.fromkeys(fleet.nodes, report), ())
    (planned,) = preview(fleet, [fleet.profiles["b"]], forecaster)
    assert [group.outcome for group in planned.groups] == [outcome]
