"""Which nodes go first, and what their passing counts for."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from kubedial.api.nodeconfig import TrialStatus
from kubedial.api.profile import PAUSE, RETRY, UNDO
from kubedial.fleet.views.doctor import diagnose
from kubedial.fleet.views.node_rows import build_node_row
from tests.fleet.simulation import BAD, World
from tests.fleet.test_rollouts import CONTROL_PLANE, OLD, batches

KINDS = {
    "release": lambda world, name: world.set_release(name, "1.33"),
    "runtime": lambda world, name: world.patch_node(
        name, {"status": {"nodeInfo": {"containerRuntimeVersion": "cri-o://1.34.0"}}}
    ),
    "architecture": lambda world, name: world.patch_node(
        name, {"status": {"nodeInfo": {"architecture": "arm64"}}}
    ),
    "local layers": lambda world, name: setattr(world.agents[name], "local_config", "other"),
}


def test_the_busiest_node_is_the_canary_and_is_named():
    world = World(4)
    world.busy = {"n2": 3, "n3": 40}
    world.apply(pods=200)
    assert (world.settle().on_trial, world.status().canaries) == (["n3"], ("n3",))
    assert world.run().status().canaries == ("n3",)


@pytest.mark.parametrize("difference", KINDS)
def test_each_kind_of_node_has_a_canary(difference):
    world = World(6)
    for name in ("n4", "n5"):
        KINDS[difference](world, name)
    world.busy = {"n2": 5, "n3": 4, "n5": 1}
    world.settle().apply(pods=200, rollout={"maxUnavailable": 4})
    assert batches(world) == [["n2", "n5"], ["n1", "n3", "n4"], ["n6"]]
    assert world.status().canaries == ("n2", "n5")


def test_a_patch_release_and_the_control_plane_make_no_kind():
    world = World(3)
    world.patch_node("n2", {"status": {"nodeInfo": {"kubeletVersion": "v1.34.9-eks-1"}}})
    world.add_node("0cp", CONTROL_PLANE, OLD, local_config="static pods")
    world.apply(pods=200, rollout={"maxUnavailable": 4, "requireApproval": True})
    assert (world.run().order, world.ready().reason) == (["n1"], "AwaitingApproval")


@pytest.mark.parametrize(("budget", "canaries"), [(1, 1), (3, 3), (20, 8)])
def test_there_are_no_more_canaries_than_the_budget_allows(budget, canaries):
    world = World(20)
    for name, agent in world.agents.items():
        agent.local_config = name
    world.settle().apply(pods=200, rollout={"maxUnavailable": budget, "requireApproval": True})
    assert len(world.run().order) == canaries


def test_one_kind_without_a_verdict_keeps_the_change_from_all_others():
    world = World(4)
    world.set_release("n4", "1.33")
    world.agents["n4"].verdict = "Inconclusive"
    world.apply(pods=200, rollout={"maxUnavailable": 4})
    assert (world.run().order, world.ready().reason) == (["n1", "n4"], "Inconclusive")


def with_trial(world, name, trial):
    config = world.configs[name]
    world.agents[name].alive = False
    world.configs[name] = replace(config, status=replace(config.status, trial=trial))


@pytest.mark.parametrize("silent", ["the node", "the agent"])
def test_a_canary_that_falls_silent_at_once_is_lost_within_two_minutes(silent):
    world = World(3)
    world.apply(pods=200)
    with_trial(world.settle(), "n1", TrialStatus(started_at=world.now))
    if silent == "the node":
        world.run(50).set_power("n1", False)
    else:
        world.run(50)
    assert world.run(50).ready().reason == "Canary"
    assert (world.run(21).ready().reason, world.conditions()) == ("Lost", {"Stalled"})


def test_a_lost_canary_has_one_name_and_undo_is_offered_first():
    world = World(3)
    world.apply(pods=200)
    world.settle().set_power("n1", False)
    fleet = world.run(61).fleet()
    found = diagnose(fleet, "p", [])
    names = {world.ready().reason, build_node_row(fleet.nodes["n1"], fleet).state}
    names |= {each.reason for each in world.status().problems} | {each.cause for each in found}
    assert names == {"Lost"}
    for hint in (world.ready().message, *(each.fix for each in found)):
        assert hint.index("rollout undo p") < hint.index("rollout retry p")


def test_doctor_names_a_lost_canary_as_the_obstacle_while_another_is_still_on_trial():
    world = World(4)
    world.apply(pods=200, rollout={"canary": 2, "maxUnavailable": 4})
    world.settle().set_power("n1", False)
    (found,) = diagnose(world.run(61).fleet(), "p", ["n4"])
    assert world.on_trial == ["n1", "n2"]
    assert (found.state, found.cause) == ("blocked", "Lost")
    assert world.ready().message == f"{found.message}. {found.fix}"


@pytest.mark.parametrize("hours", [-3, 3])
def test_a_nodes_clock_has_no_say_in_when_it_is_lost(hours):
    world = World(2)
    world.apply(pods=200)
    start = world.now + timedelta(hours=hours)
    trial = TrialStatus(started_at=start, ends_at=start + timedelta(minutes=10))
    with_trial(world.settle(), "n1", trial)
    assert world.run(650).ready().reason == "Canary"
    assert world.run(20).ready().reason == "Lost"


def overridden(pods, nodes=3):
    """Profile `low` has completed with a value that `high` overrides on every node."""
    world = World(nodes, high="yes")
    rollout = {"soak": "1s", "maxUnavailable": "100%"}
    world.apply(
        "high", 150, priority=1, nodeSelector={"matchLabels": {"high": "yes"}}, rollout=rollout
    )
    world.run().apply("low", config={"maxPods": pods, "eventBurst": 7}, rollout={"soak": "20m"})
    world.run().order.clear()
    assert world.status("low").completed[0].untried == ("maxPods",)
    assert "override maxPods on all of them" in world.ready("low").message
    return world


def unlabel(world):
    for name in world.nodes:
        world.patch_node(name, {"metadata": {"labels": {"high": None}}})


UNCOVERINGS = {
    "relabelled": unlabel,
    "deleted": lambda world: world.delete("high"),
    "edited": lambda world: world.apply(
        "high", priority=1, rollout={"soak": "1s", "maxUnavailable": "100%"}
    ),
}


@pytest.mark.parametrize("how", UNCOVERINGS)
def test_an_overridden_value_gets_its_own_canary_and_soak_when_it_first_runs(how):
    world = overridden(200)
    UNCOVERINGS[how](world)
    assert world.run(1199).order == world.on_trial == ["n1"]
    assert world.configs["n1"].spec.assignment.probe
    assert len(world.run(20).running(200)) == 3
    assert world.status("low").completed[0].untried == ()


@pytest.mark.parametrize("how", UNCOVERINGS)
def test_an_overridden_value_takes_the_blame_when_it_first_runs(how):
    world = overridden(BAD)
    UNCOVERINGS[how](world)
    assert (world.run().order, world.ready("low").reason) == (["n1"], "Failed")
    assert (world.status("high").failure, world.status("high").nodes.failed) == (None, 0)
    assert "low's maxPods" in world.ready("high").message
    world.apply("low", config={"maxPods": 201, "eventBurst": 7})
    assert len(world.run().running(201)) == 3
    assert all(world.conditions(name) == {"Ready"} for name in world.profiles)


def test_a_retry_or_a_pause_of_the_overridden_profile_is_obeyed():
    world = overridden(200)
    revision = world.status("low").revision
    world.annotate(PAUSE, revision, "low")
    world.agents["n1"].verdict = "Inconclusive"
    unlabel(world)
    assert world.run().order == []
    world.annotate(PAUSE, None, "low")
    assert (world.run().order, world.ready("low").reason) == (["n1"], "Inconclusive")
    world.agents["n1"].verdict = ""
    world.annotate(RETRY, f"{revision}/1", "low")
    assert len(world.run().running(200)) == 3


@pytest.mark.parametrize("pods", [200, BAD])
def test_new_nodes_without_the_override_take_pods_while_one_of_them_is_its_canary(pods):
    world = overridden(pods)
    for name in ("new1", "new2"):
        world.add_node(name)
        world.taint(name)
    assert world.run(1199).order == world.on_trial == ["new1"]
    assert not any(node.spec.taints for node in world.nodes.values())
    reason = world.run().ready("low").reason
    assert (reason, len(world.order)) == (("Failed", 1) if pods == BAD else ("Promoted", 2))


def test_a_canary_on_which_a_value_is_overridden_does_not_test_it():
    world = World(5)
    world.apply("high", 150, priority=1, nodeNames=["n1"])
    world.run().order.clear()
    world.apply(config={"maxPods": BAD, "eventBurst": 7}, rollout={"maxUnavailable": 5})
    world.run()
    assert [name for name in world.order if name != "n1"] == ["n2"]


def test_a_lost_node_stalls_the_profile_at_once_and_no_other_starts():
    world = World(40)
    world.apply(pods=200)
    world.run(601).set_power(world.on_trial[0], False)
    assert (world.run(61).ready().reason, world.conditions()) == ("Lost", {"Stalled"})
    assert len(world.run().order) == 3


def test_a_node_that_dies_after_promoting_is_lost_in_every_view():
    world = World(3)
    world.apply(pods=200)
    world.run(601).set_power("n1", False)
    fleet = world.run(700).fleet()
    assert (world.ready().reason, build_node_row(fleet.nodes["n1"], fleet).state) == ("Lost",) * 2


def test_a_fix_for_a_kubelet_that_has_long_been_down_is_not_lost_at_once():
    world = World(1)
    world.set_power("n1", False)
    vars(world.agents["n1"]).update(alive=True, crashed=True)
    world.run(600).apply(pods=201)
    assert (world.settle().on_trial, world.ready().reason) == (["n1"], "Canary")


def test_the_commonest_kind_is_not_left_without_a_canary():
    world = World(30)
    world.busy["n12"] = 1
    for name in ("odd1", "odd2", "odd3"):
        world.add_node(name, age=OLD, local_config=name)
        world.busy[name] = 9
    world.apply(pods=200)
    assert world.settle().on_trial == ["n12", "odd1", "odd2"]


def test_a_failed_first_use_is_remembered_after_its_node_has_gone():
    world = overridden(BAD)
    unlabel(world)
    world.run().remove_node("n1")
    assert (world.run().order, world.ready("low").reason) == (["n1"], "Failed")


def test_a_node_that_dies_of_a_first_use_stalls_that_values_profile():
    world = overridden(200)
    unlabel(world)
    world.settle().set_power("n1", False)
    assert "kubedial rollout undo low" in world.run(61).ready("low").message


def test_a_node_that_was_only_asked_does_not_run_a_paused_profiles_untried_value():
    world = overridden(200)
    world.apply("slow", config={"podPidsLimit": 5}, nodeNames=["n3"])
    world.settings["cap"] = "1"
    unlabel(world.settle())
    world.settle().annotate(PAUSE, world.status("low").revision, "low")
    assert world.run().running(200) == []


def test_an_undo_to_an_untried_value_gets_its_canary():
    world = overridden(200)
    revision = world.apply("low", config={"maxPods": 201, "eventBurst": 7})
    unlabel(world.run())
    world.run().annotate(UNDO, revision, "low")
    assert world.run(599).on_trial == ["n1"]
    assert len(world.run(30).running(200)) == 3
