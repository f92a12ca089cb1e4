"""Checks on metrics, in the simulated cluster."""

import math
from datetime import timedelta

import pytest
from msgspec.structs import replace

from kubedial.api.profile import APPROVE, OVERRIDE_CHECKS, PAUSE, RETRY, UNDO
from kubedial.errors import KubedialError
from kubedial.fleet.rollout.planner import plan
from kubedial.fleet.views.approval import build_approval
from kubedial.fleet.views.check_preview import add_check_results
from kubedial.fleet.views.doctor import diagnose
from kubedial.fleet.views.node_forecast import Forecaster
from kubedial.fleet.views.plan_preview import preview
from tests.fleet.monitoring import CHECK, HARMFUL
from tests.fleet.simulation import World

HOUR = 3600
COMPARISON = {"compare": "Ratio", "max": 1.5}


def settled(nodes: int) -> World:
    world = World(nodes)
    world.apply(pods=100)
    world.run().order.clear()
    return world


def change(world: World, pods: int, check: dict | None = None, **rollout) -> str:
    checks = [CHECK | (check or {})]
    return world.apply(pods=pods, rollout={"maxUnavailable": "100%", "checks": checks} | rollout)


def set_all(world: World, value: float | None) -> None:
    for name in world.nodes:
        world.monitoring.set(name, value, world.now)


def result(world: World):
    return world.status().checks.results[0]


def doctor(world: World) -> dict:
    as_a_command_sees_it = replace(world.fleet(), answers=None)
    return {each.cause: each for each in diagnose(as_a_command_sees_it, "p", ())}


def test_a_harmless_change_completes_with_few_writes_and_then_asks_nothing():
    world = settled(7)
    change(world, 101)
    world.status_writes = 0
    assert world.run(32 * 60).ready().reason == "Promoted"
    assert (result(world).verdict, result(world).value, result(world).node_count) == (
        "Pass",
        "0",
        7,
    )
    assert world.status_writes < 30
    assert plan(world.fleet()).queries == {}


def test_harm_is_undone_during_the_soak_and_named_everywhere():
    world = settled(4)
    change(world, HARMFUL)
    assert world.run(60).ready().reason == "CheckFailing"
    said = 'check errors fails on n1: the value of {node="n1"} is 9, and the max is 1'
    assert said in world.ready().message
    assert doctor(world)["CheckFailing"].message == said
    assert world.run(60).ready().reason == "Failed"
    assert "failed on n1: check errors kept failing for 1m: the value" in world.ready().message
    assert "check errors" in doctor(world)["RolloutFailed"].message
    assert (world.running(100), set(world.order)) == (list(world.nodes), {"n1"})


def test_a_failure_that_does_not_last_only_delays():
    world = settled(3)
    change(world, 101, soak="1m")
    set_all(world.run(30), 5)
    set_all(world.run(45), 0)
    assert world.run(100).order == ["n1"]
    assert world.run(HOUR).ready().reason == "Promoted"


@pytest.mark.parametrize("check", [{}, COMPARISON], ids=["bound", "comparison"])
@pytest.mark.parametrize("nodes", [1, 3])
def test_the_last_batch_is_judged_too_even_without_a_soak(nodes, check):
    world = settled(nodes)
    world.monitoring.immune = set(list(world.nodes)[:-1])
    harmful = change(world, HARMFUL, check, soak="0s")
    while not world.status().failure:
        assert "Ready" not in world.run(15).conditions()
    assert set(world.order) == set(world.nodes)
    assert harmful not in [each.revision for each in world.run(HOUR).status().completed]
    assert world.running(100) == list(world.nodes)


@pytest.mark.parametrize(
    ("value", "reason"), [(None, "NoData"), (math.nan, "NotANumber"), ("down", "NoAnswer")]
)
def test_no_verdict_neither_goes_on_nor_undoes(value, reason):
    world = settled(3)
    change(world, 101)
    world.run(60)
    world.monitoring.up = value != "down"
    set_all(world, 0 if value == "down" else value)
    assert (world.run(60).ready().reason, result(world).reason) == ("CheckUnknown", reason)
    assert (world.conditions(), doctor(world)["CheckUnknown"].state) == ({"Reconciling"}, "waiting")
    assert world.run(HOUR).conditions() == {"Reconciling", "Stalled"}
    assert (world.running(101), doctor(world)["CheckUnknown"].state) == (["n1"], "blocked")

    world.monitoring.up = True
    set_all(world, 0)
    assert world.run(100).order == ["n1"], "the first answers may be from old samples"
    assert world.run(HOUR).ready().reason == "Promoted"


def test_no_data_may_be_declared_a_pass_but_no_answer_never_is():
    world = settled(2)
    set_all(world, None)
    world.monitoring.up = False
    change(world, 101, {"onEmpty": "Pass"})
    assert world.run(HOUR).order == []
    world.monitoring.up = True
    assert world.run(HOUR).ready().reason == "Promoted"


def test_a_failing_series_outweighs_one_that_is_not_a_number():
    world = settled(2)
    change(world, HARMFUL, canary=2)
    world.run(1).monitoring.set("n1", math.nan, world.now + timedelta(seconds=31))
    assert '{node="n2"} is 9' in world.run(HOUR).status().failure.cause.message


def test_a_check_that_is_red_beforehand_holds_the_start_and_blames_nothing():
    world = settled(3)
    set_all(world, 5)
    change(world, 101)
    assert world.run(HOUR).ready().reason == "CheckAlreadyFailing"
    assert (world.order, world.status().failure) == ([], None)
    set_all(world, 0)
    assert world.run(HOUR).ready().reason == "Promoted"


def test_a_canary_that_always_differed_from_the_rest_is_not_blamed():
    world = settled(3)
    set_all(world, 2)
    world.monitoring.set("n1", 4, world.now)
    change(world.run(60), 101, COMPARISON)
    assert world.run(HOUR).ready().reason == "CheckAlreadyFailing"
    assert "is 4 against 2 for the other nodes, a ratio of 2" in world.ready().message
    assert (world.running(101), world.status().failure) == (["n1"], None)


def test_a_comparison_ignores_what_happens_to_all_nodes_alike():
    world = settled(3)
    set_all(world, 2)
    change(world, 101, COMPARISON)
    set_all(world.run(60), 20)
    assert world.run(HOUR).ready().reason == "Promoted"


def test_each_batch_needs_an_answer_from_now():
    world = settled(3)
    revision = change(world, 101, requireApproval=True)
    assert world.run(HOUR).ready().reason == "AwaitingApproval"
    world.now += timedelta(minutes=5)  # No controller runs.
    world.monitoring.up = False
    world.annotate(APPROVE, revision)
    assert world.run(HOUR).order == ["n1"]


def test_a_restarted_controller_knows_how_long_a_check_has_failed():
    world = settled(2)
    change(world, HARMFUL, {"failAfter": "5m"})
    since = result(world.run(120)).since
    world.answers, world.now = {}, since + timedelta(minutes=5)
    assert world.settle().status().failure.cause.reason == "CheckFailed"


@pytest.mark.parametrize("way", ["undo", "revert", "delete", "rollback"])
def test_no_way_back_waits_for_the_checks(way):
    world = settled(4)
    revision = change(world, 101)
    world.run(22 * 60).monitoring.up = False
    assert len(world.running(101)) == 4
    match way:
        case "undo":
            world.annotate(UNDO, revision)
        case "revert":
            change(world, 100)
        case "delete":
            world.delete()
        case "rollback":
            world.agents["n4"].verdict = "RolledBack"
    assert world.run(HOUR).running(101) == []


def test_editing_the_checks_renames_no_revision_and_restarts_nothing():
    world = settled(2)
    world.monitoring.up = False
    assert change(world, 100) == world.status().revision
    assert (world.run(HOUR).ready().reason, world.order) == ("Promoted", [])
    world.monitoring.up = True
    revision = change(world, 101)
    world.run(60)
    assert change(world, 101, {"name": "other", "max": 2}) == revision
    assert (world.run(HOUR).ready().reason, world.order) == ("Promoted", ["n1", "n2"])


def test_a_check_that_is_added_in_mid_rollout_does_not_blame_old_trouble():
    world = settled(2)
    set_all(world, 5)
    world.run(60).apply(pods=101)
    change(world.run(60), 101)
    assert world.run(HOUR).ready().reason == "CheckAlreadyFailing"


def test_a_paused_rollout_asks_nothing_until_a_node_has_the_change():
    world = settled(2)
    world.annotate(PAUSE, change(world, 101))
    assert (world.run(HOUR).ready().reason, world.answers) == ("Paused", {})


def test_an_override_is_for_one_check_and_one_revision():
    world = settled(2)
    set_all(world, 5)
    checks = [CHECK, CHECK | {"name": "second"}]
    revision = change(world, 101, checks=checks)
    for name, reason in (("errors", "CheckAlreadyFailing"), ("second", "Promoted")):
        annotations, _ = build_approval(world.run(60).profiles["p"], revision, [name])
        world.annotate(OVERRIDE_CHECKS, annotations[OVERRIDE_CHECKS])
        assert world.run(HOUR).ready().reason == reason
    change(world, 102, checks=checks)
    assert world.run(HOUR).ready().reason == "CheckAlreadyFailing"


def test_the_harm_of_one_revision_neither_holds_nor_blames_its_correction():
    world = settled(3)
    change(world, HARMFUL)
    assert world.run(45).ready().reason == "CheckFailing"
    world.monitoring.lag = timedelta(minutes=3)
    change(world, 101)
    assert world.run(HOUR).ready().reason == "Promoted"


@pytest.mark.parametrize(("value", "said"), [(None, "no data"), (5, "is 5"), (math.nan, "NaN")])
def test_a_plan_says_what_would_hold_the_start(value, said):
    world = settled(2)
    set_all(world, value)
    change(world, 101, soak="0s")
    profile = world.profiles["p"]
    (bare,) = preview(world.fleet(), [profile], Forecaster({}, [], []))
    shown = add_check_results(
        bare, profile, world.nodes, lambda query: world.monitoring.ask(query, world.now), None
    )
    assert said in shown.holds[-1]
    assert (shown.checks[0].nodes, shown.estimated_seconds) == (("n1", "n2"), 2 * 120)


def test_a_retry_judges_anew():
    world = settled(2)
    revision = change(world, HARMFUL)
    world.run(HOUR).monitoring.immune = set(world.nodes)
    world.annotate(RETRY, f"{revision}/1")
    assert world.run(HOUR).ready().reason == "Promoted"


@pytest.mark.parametrize(
    ("pods", "seconds", "checks", "complaint"),
    [
        (100, 1, [], "has completed its rollout"),
        (101, 1, [], "does not have spec.rollout.requireApproval"),
        (101, 1, ["eror"], "has no check eror"),
        (HARMFUL, 60, [], "waits for a check, and not for approval"),
        (HARMFUL, HOUR, [], "has failed"),
    ],
)
def test_an_approval_that_would_do_nothing_is_refused(pods, seconds, checks, complaint):
    world = settled(2)
    revision = change(world, pods)
    with pytest.raises(KubedialError, match=complaint):
        build_approval(world.run(seconds).profiles["p"], revision, checks)
