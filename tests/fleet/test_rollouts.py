"""The way forward: canaries, batches, budgets, and nodes that cannot take their turn."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from kubedial.api.nodeconfig import FREEZE_ANNOTATION, STARTUP_TAINT, NodeError
from kubedial.api.profile import APPROVE, PAUSE, RESTART, RETRY
from kubedial.fleet.rollout.node_patches import CORDONED, SCALE_DOWN_DISABLED
from kubedial.fleet.rollout.spec_rules import MAX_ASSIGNED_HOLDS
from kubedial.fleet.views.doctor import diagnose
from kubedial.fleet.views.node_rows import build_node_row
from tests.fleet.simulation import BAD, World

SOAK = 600
OLD = timedelta(days=30)
CONTROL_PLANE = {"node-role.kubernetes.io/control-plane": ""}
CROWDED = NodeError(reason="PodsAtRisk", message="too many pods", needs_drain=True)


def batches(world: World) -> list[list[str]]:
    found = []
    while world.settle().on_trial:
        found.append(world.on_trial)
        world.run(SOAK)
    return found


def test_batches_double_after_the_canary_up_to_the_budget() -> None:
    world = World(20)
    revision = world.apply(pods=200, rollout={"maxUnavailable": "25%"})
    assert [len(batch) for batch in batches(world)] == [1, 2, 4, 5, 5, 3]
    assert world.conditions() == {"Ready"}
    assert [each.revision for each in world.status().completed] == [revision]


def test_zones_take_turns_and_the_control_plane_comes_last_one_at_a_time() -> None:
    world = World()
    for name in ("a1", "a2", "a3", "b1", "b2", "c1"):
        world.add_node(name, {"topology.kubernetes.io/zone": name[0]}, OLD)
    for name in ("0cp", "1cp"):
        world.add_node(name, CONTROL_PLANE, OLD)
    world.apply(pods=200, rollout={"maxUnavailable": "100%"})
    assert batches(world) == [["a1"], ["b1", "c1"], ["a2", "a3", "b2"], ["0cp"], ["1cp"]]


def test_no_control_plane_node_is_restarted_while_another_is_down() -> None:
    world = World(3, **CONTROL_PLANE)
    world.set_power("n3", False)
    world.apply(pods=200)
    assert world.run().order == []
    assert "control-plane" in world.ready().message


def test_held_control_plane_nodes_do_not_start_together_when_their_holds_end() -> None:
    world = World(3, **CONTROL_PLANE)
    for agent in world.agents.values():
        agent.hold = CROWDED
    world.apply(pods=200)
    for agent in world.settle().agents.values():
        agent.hold = None
    assert (world.run().peak, world.conditions()) == (1, {"Ready"})


def test_profiles_share_one_cap_and_a_node_tries_one_at_a_time() -> None:
    world = World(8)
    world.settings["cap"] = "3"
    world.apply("a", 200, rollout={"maxUnavailable": 8})
    world.apply("b", config={"podPidsLimit": 5}, rollout={"maxUnavailable": 8})
    assert world.run().peak == 3
    assert all(list(map(len, agent.tried)) == [1, 2] for agent in world.agents.values())


def test_many_small_profiles_do_not_restart_the_fleet_at_once() -> None:
    world = World(20)
    for name in world.nodes:
        world.apply(name, 200, nodeNames=[name])
    assert world.run().peak == 2
    assert len(world.running(200)) == 20


@pytest.mark.parametrize("edit", ["relabel", "widen", "narrow", "delete"])
def test_every_kind_of_edit_is_paced(edit: str) -> None:
    world = World(6, pool="x")
    selectors = {"widen": ("y", "x"), "narrow": ("x", "y"), "relabel": ("y", "y")}
    first, second = ({"matchLabels": {"pool": p}} for p in selectors.get(edit, ("x", "x")))
    world.apply(pods=200, nodeSelector=first, rollout={"maxUnavailable": 2})
    world.run().order.clear()
    world.apply(pods=200, nodeSelector=second, rollout={"maxUnavailable": 2})
    for name in world.nodes if edit == "relabel" else ():
        world.patch_node(name, {"metadata": {"labels": {"pool": "y"}}})
    if edit == "delete":
        world.delete()
    assert [len(batch) for batch in batches(world)] == [1, 2, 2, 1]
    assert len(world.running(200)) == (6 if edit in ("relabel", "widen") else 0)
    assert ("p" in world.profiles) == (edit != "delete")


def test_a_node_that_restarted_nothing_is_no_canary() -> None:
    world = World(4)
    world.agents["n1"].indifferent = True
    world.apply(pods=200, rollout={"maxUnavailable": 4})
    assert batches(world) == [["n2"], ["n3", "n4"]]


def test_a_newer_revision_takes_over_the_canary_and_restarts_the_clock() -> None:
    world = World(3)
    world.set_power("n1", False)
    world.apply(pods=200)
    world.run(SOAK - 1).set_power("n1", True)
    world.apply(pods=201)
    assert world.run(SOAK - 1).order == ["n2", "n2"]
    assert world.run().running(201) == ["n1", "n2", "n3"]


def test_a_shorter_soak_reaches_the_node_on_trial() -> None:
    world = World(2)
    world.apply(pods=200)
    world.settle().apply(pods=200, rollout={"soak": "5s"})
    assert world.settle().configs["n1"].spec.assignment.soak == "5s"
    assert world.order == ["n1"]


def test_a_canary_that_vanishes_is_replaced() -> None:
    world = World(4)
    world.apply(pods=200, rollout={"maxUnavailable": 4})
    world.settle().remove_node("n1")
    assert batches(world) == [["n2"], ["n3", "n4"]]


def test_nodes_that_are_down_shrink_the_budget_and_catch_up() -> None:
    world = World(9)
    for name in ("n1", "n2"):
        world.set_power(name, False)
    revision = world.apply(pods=200, rollout={"maxUnavailable": 4})
    assert world.run().peak == 2
    assert (world.ready().reason, world.status().nodes.unreachable) == ("NodesUnreachable", 2)
    assert world.status().completed[0].revision == revision
    for name in ("n1", "n2"):
        world.set_power(name, True)
    assert world.run().conditions() == {"Ready"}


def test_an_agent_that_never_answers_gives_its_turn_and_its_assignment_back() -> None:
    world = World(3)
    world.agents["n1"].alive = False
    world.apply(pods=200)
    assert world.run(59).order == []
    assert world.run().order == ["n2", "n3"]
    assert world.configs["n1"].spec.assignment.revisions == ()
    assert [(each.state, each.nodes) for each in world.status().problems] == [("NoAgent", ("n1",))]


def test_a_canary_that_falls_silent_keeps_its_slot_until_a_retry() -> None:
    world = World(3)
    revision = world.apply(pods=200)
    world.settle().set_power("n1", False)
    assert world.run().order == ["n1"]
    assert (world.conditions(), world.status().problems[0].state) == ({"Stalled"}, "Lost")
    world.annotate(RETRY, revision)
    assert world.run().order == ["n1", "n2", "n3"]


def test_a_canary_that_dies_after_its_soak_proves_nothing() -> None:
    world = World(6)
    world.apply(pods=200, rollout={"maxUnavailable": 6})
    world.settle().now += timedelta(seconds=SOAK)
    world.answer("n1")
    world.set_power("n1", False)
    assert world.run().order == ["n1"]


def test_a_fix_reaches_crashed_kubelets_through_a_canary() -> None:
    world = World(3)
    for name, agent in world.agents.items():
        agent.crashed = True
        world.set_ready(name, False)
    world.apply(pods=200)
    assert world.settle().on_trial == ["n1"]
    world.set_ready("n1", True)
    assert world.run().running(200) == ["n1", "n2", "n3"]


def test_held_nodes_block_nobody_and_cannot_all_start_at_once() -> None:
    world = World(27)
    held = [world.agents[name] for name in sorted(world.agents)[:25]]
    for agent in held:
        agent.hold = CROWDED
    world.apply(pods=200)
    assert world.run(3 * SOAK).running(200) == ["n8", "n9"]
    assert [(each.reason, each.count) for each in world.status().problems] == [("PodsAtRisk", 25)]
    parked = [each for each in world.configs.values() if each.status.state == "Held"]
    assert len(parked) == MAX_ASSIGNED_HOLDS
    assert world.ready().reason == "NodesHeld"
    for agent in held:
        agent.hold = None
    assert world.run().conditions() == {"Ready"}
    assert world.peak == 2


def test_a_node_held_for_one_profile_still_takes_another() -> None:
    world = World(1)
    world.agents["n1"].hold = CROWDED
    world.apply("a", 200)
    world.settle().apply("b", config={"podPidsLimit": 5}, rollout={"drain": {}})
    assert world.run(SOAK).agents["n1"].values == {"podPidsLimit": 5}
    assert world.configs["n1"].status.state == "Held"
    assert (world.ready("a").reason, world.ready("b").reason) == ("NodesHeld", "Promoted")


def test_a_pause_lets_the_trial_end_and_starts_no_other() -> None:
    world = World(3)
    revision = world.apply(pods=200)
    world.settle().annotate(PAUSE, revision)
    assert (world.run().running(200), world.ready().reason) == (["n1"], "Paused")
    world.annotate(PAUSE, None)
    assert world.run().conditions() == {"Ready"}


def test_an_approval_counts_only_for_the_revision_that_it_names() -> None:
    world = World(3)
    first = world.apply(pods=200, rollout={"requireApproval": True})
    assert (world.run().running(200), world.ready().reason) == (["n1"], "AwaitingApproval")
    world.annotate(APPROVE, first)
    assert world.run().conditions() == {"Ready"}
    world.apply(pods=201, rollout={"requireApproval": True})
    assert world.run().running(201) == ["n1"]


def test_steps_start_only_inside_a_window() -> None:
    world = World(3)  # It is 21:00 on Monday in Tokyo.
    window = {"days": ["Mon"], "start": "22:00", "end": "22:15", "timeZone": "Asia/Tokyo"}
    world.apply(pods=200, rollout={"windows": [window]})
    assert world.run(3599).order == []
    assert world.ready().message == "the next window opens on Mon 2026-03-02 at 22:00 JST"
    assert world.run(3600).running(200) == ["n1", "n2"]
    assert world.ready().reason == "OutsideWindow"


def test_frozen_nodes_are_told_and_passed_over() -> None:
    world = World(3)
    world.patch_node("n1", {"metadata": {"annotations": {FREEZE_ANNOTATION: "true"}}})
    world.agents["n2"].paused = True
    world.settle().apply(pods=200)
    assert world.run().order == ["n3"]
    assert [config.spec.frozen for config in world.configs.values()] == [True, False, False]
    assert world.status().nodes.held == 2
    fleet = world.fleet()
    rows = [build_node_row(fleet.nodes[name], fleet) for name in ("n1", "n2")]
    assert [(row.state, row.error and row.error.reason) for row in rows] == [
        ("Frozen", None),
        ("Frozen", "AgentPaused"),
    ]


def test_a_frozen_fleet_neither_moves_nor_completes() -> None:
    world = World(3)
    world.apply(pods=200)
    world.run(SOAK).settings["frozen"] = True
    assert world.run().order == ["n1", "n2"]
    assert all(config.spec.frozen for config in world.configs.values())
    assert (world.ready().reason, world.status().completed) == ("Frozen", ())
    world.settings["frozen"] = False
    assert world.run().order == ["n1", "n2", "n3"]


def test_a_restart_is_paced_and_is_served_once() -> None:
    world = World(4)
    revision = world.apply(pods=200, rollout={"maxUnavailable": 2})
    for agent in world.run().agents.values():
        agent.pending_edits = True
    world.annotate(RESTART, f"{revision}/1")
    assert [len(batch) for batch in batches(world)] == [1, 2, 1]
    world.agents["n1"].pending_edits = True
    world.apply("other", config={"podPidsLimit": 5})
    assert world.run().status("other").problems[0].reason == "PendingEdits"


def test_a_new_node_gets_what_is_completed_at_once_and_then_takes_pods() -> None:
    world = World(3)
    world.apply("a", 200)
    world.apply("b", config={"podPidsLimit": 5})
    world.run().apply("a", BAD)
    new = world.settle().add_node("new")
    taints = [{"key": key, "effect": "NoSchedule"} for key in (STARTUP_TAINT, "theirs")]
    world.patch_node("new", {"spec": {"taints": taints}})
    assert world.settle().on_trial == ["n1", "new"]
    assert len(world.nodes["new"].spec.taints) == 2
    assert [taint.key for taint in world.run(2).nodes["new"].spec.taints] == ["theirs"]
    assert (new.values, len(new.tried)) == ({"maxPods": 200, "podPidsLimit": 5}, 1)


def test_a_new_node_is_not_made_a_canary_while_it_joins() -> None:
    world = World(1)
    world.apply(pods=200)
    world.run().apply(pods=201, rollout={"canary": 2})
    new = world.settle().add_node("new")
    assert world.settle().on_trial == ["n1", "new"]
    assert new.values == {"maxPods": 200}


def test_old_nodes_whose_agents_come_late_are_not_new() -> None:
    world = World(1)
    world.apply(pods=200)
    world.run()
    for number in range(5):
        world.add_node(f"late{number}", age=timedelta(hours=1))
    assert world.run().peak == 1


def test_the_autoscaler_is_kept_from_a_node_on_trial_and_an_earlier_annotation_returns() -> None:
    world = World(3)
    theirs = {"n1": {}, "n2": {SCALE_DOWN_DISABLED: "true"}, "n3": {SCALE_DOWN_DISABLED: "false"}}
    for name, annotations in theirs.items():
        world.patch_node(name, {"metadata": {"annotations": annotations}})
    world.apply(pods=200)
    for name in world.nodes:
        assert world.settle().nodes[name].metadata.annotations[SCALE_DOWN_DISABLED] == "true"
        world.run(SOAK)
    assert {name: node.metadata.annotations for name, node in world.nodes.items()} == theirs


@pytest.mark.parametrize("pods", [200, BAD])
@pytest.mark.parametrize("cordoned_before", [False, True])
def test_a_drained_node_stays_cordoned_until_its_verdict(cordoned_before: bool, pods: int) -> None:
    world = World(1)
    world.patch_node("n1", {"spec": {"unschedulable": cordoned_before}})
    world.agents["n1"].hold = CROWDED
    world.apply(pods=pods, rollout={"drain": {}})
    assert world.run(SOAK - 1).on_trial == ["n1"]
    assert world.nodes["n1"].spec.unschedulable
    assert world.run().nodes["n1"].spec.unschedulable == cordoned_before
    assert CORDONED not in world.nodes["n1"].metadata.annotations


def test_a_blocked_drain_keeps_its_slot_then_uncordons_and_holds_until_a_retry() -> None:
    world = World(2)
    world.agents["n1"].hold = CROWDED
    world.pods["n1"] = ("shop/db-0",)
    revision = world.apply(pods=200, rollout={"drain": {"timeout": "5m"}})
    assert (world.run(299).order, world.nodes["n1"].spec.unschedulable) == ([], True)
    assert (world.run().order, world.nodes["n1"].spec.unschedulable) == (["n2"], False)
    (problem,) = world.status().problems
    assert (problem.reason, "shop/db-0" in problem.message) == ("DrainTimedOut", True)
    world.pods.clear()
    assert world.run().order == ["n2"]
    world.annotate(RETRY, revision)
    assert world.run().conditions() == {"Ready"}


def test_an_agent_that_is_installed_again_waits_for_its_turn() -> None:
    world = World(1)
    world.apply(pods=200)
    config = world.run().configs["n1"]
    world.agents["n1"].alive = False
    world.configs["n1"] = replace(config, status=replace(config.status, state="Uninstalled"))
    assert world.settle().configs["n1"].spec.assignment is None
    assert world.status().problems[0].state == "NoAgent"


def test_only_canaries_are_asked_for_a_probe():
    world = World(3)
    world.apply(pods=150)
    world.run()
    asked = [config.spec.assignment.probe for config in world.configs.values()]
    assert (world.order[0], asked) == ("n1", [True, False, False])


def test_a_node_that_is_too_full_for_a_probe_follows_another_canary():
    world = World(3)
    world.agents["n1"].full = True
    world.apply(pods=150)
    world.run(1900)
    assert (world.order[0], world.running(150)) == ("n2", ["n1", "n2", "n3"])


@pytest.mark.parametrize("reason", ["DrainTimedOut", "ValueMasked", "ServingCertificatePending"])
def test_whatever_needs_a_person_stalls_the_profile_and_blocks_in_doctor(reason):
    world, error = World(1), NodeError(reason=reason, message="it needs you")
    world.agents["n1"].hold = None if reason == "ServingCertificatePending" else error
    world.apply(pods=200)
    config = world.settle().configs["n1"]
    world.agents["n1"].alive = False
    world.configs["n1"] = replace(config, status=replace(config.status, error=error))
    assert ("Stalled" in world.settle().conditions(), world.ready().message[-12:]) == (
        True,
        "it needs you",
    )
    assert [(d.state, d.cause) for d in diagnose(world.fleet(), "p", [])] == [("blocked", reason)]


def test_a_hold_that_ends_by_itself_does_not_stall_the_profile():
    world = World(1)
    world.agents["n1"].hold = NodeError(reason="NodeUnhealthy", message="not Ready yet")
    world.apply(pods=200)
    assert world.settle().conditions() == {"Reconciling"}
