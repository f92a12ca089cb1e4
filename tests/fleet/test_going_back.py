"""What needs no canary and no soak: a way back, and a change that restarts nothing."""

import pytest

from kubedial.api.profile import UNDO
from tests.fleet.simulation import World


def completed(nodes, *values):
    world = World(nodes)
    for pods in values:
        world.apply(pods=pods, rollout={"soak": "0s", "maxUnavailable": "100%"})
        world.run()
    world.peak = 0
    return world


def test_an_undo_goes_at_the_full_budget_with_a_short_check():
    world = completed(40, 200, 201)
    world.annotate(UNDO, world.apply(pods=201))
    assert len(world.settle().on_trial) == 4
    assert (len(world.run(101).running(200)), world.peak) == (40, 4)
    assert world.ready().reason == "Undone"


def test_an_undo_goes_to_crashed_kubelets_first_and_reaches_nodes_that_are_not_ready():
    world = completed(20, 200, 201)
    world.order.clear()
    world.agents["n9"].crashed = True
    world.answer("n9")
    world.set_ready("n2", False)
    world.annotate(UNDO, world.apply(pods=201))
    assert (world.run().running(201), world.order[0], world.order[-1]) == ([], "n9", "n2")


@pytest.mark.parametrize("how", ["a failure", "the old spec"])
def test_nodes_that_had_promoted_an_abandoned_revision_go_back_as_fast(how):
    world = completed(20, 200)
    rollout = {"maxUnavailable": 4}
    world.apply(pods=201, rollout=rollout)
    assert len(world.run(4 * 600 + 1).running(201)) == 15
    if how == "a failure":
        world.agents[world.on_trial[0]].verdict = "RolledBack"
        world.run(599)
    else:
        world.apply(pods=200, rollout=rollout)
    assert (len(world.run(45).running(200)), world.peak) == (20, 4)


def test_applying_an_old_revision_anew_is_a_change_like_any_other():
    world = completed(3, 200, 201)
    world.apply(pods=200)
    assert world.run(599).on_trial == ["n1"]


def test_a_change_that_restarts_nothing_needs_no_slot():
    world = completed(9, 200)
    world.apply("slow", config={"podPidsLimit": 5}, nodeNames=["n1"])
    world.settle().order.clear()
    world.apply(pods=200, priority=3)
    assert (world.settle().status().nodes.updated, world.order) == (8, [])


def test_a_change_that_does_restart_is_only_asked_about_without_a_slot():
    world = completed(9, 200)
    world.apply("slow", config={"podPidsLimit": 5}, nodeNames=["n1"])
    world.settle().order.clear()
    world.apply(pods=201)
    assert (world.run(599).order, world.status().nodes.waiting) == ([], 9)
    assert (len(world.run().running(201)), world.peak) == (9, 1)


def test_a_node_that_only_looks_like_an_unchanged_one_waits_for_its_turn():
    world = World(5)
    world.agents["n1"].indifferent = True
    world.apply(pods=200, rollout={"maxUnavailable": 5})
    assert world.settle().on_trial == ["n2"]
    assert world.run().conditions() == {"Ready"}
