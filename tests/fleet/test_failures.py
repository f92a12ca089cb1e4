"""The ways back: failure, undo, deletion, and objects that were lost or that lie."""

from datetime import UTC, datetime, timedelta

import msgspec
import pytest
from msgspec.structs import replace

from kubedial.api.history import StoredRevision
from kubedial.api.meta import ObjectMeta
from kubedial.api.nodeconfig import (
    AssignmentRef,
    NodeError,
    NodeKubeletConfig,
    RevisionRef,
    TrialStatus,
    UnappliedValue,
)
from kubedial.api.profile import RETRY, UNDO
from kubedial.fleet.model import history
from kubedial.fleet.rollout.planner import plan
from tests.fleet.simulation import BAD, World


def running(nodes: int, pods: int, **rollout: object) -> World:
    world = World(nodes)
    world.apply(pods=pods, rollout=rollout)
    world.run().order.clear()
    world.peak = 0
    return world


def test_a_bad_change_disturbs_one_node_which_keeps_the_reason_until_the_fix() -> None:
    world = running(4, 200)
    world.apply(pods=BAD, rollout={"maxUnavailable": 4, "maxFailures": 3})
    assert world.run().order == ["n1"]
    assert (world.conditions(), world.configs["n1"].status.state) == ({"Stalled"}, "RolledBack")
    assert world.ready().message.startswith("failed on n1: it crashed. The nodes run revision")
    world.apply(pods=201)
    assert world.run().order == ["n1", "n1", "n2", "n3", "n4"]
    assert (world.conditions(), world.status().failure) == ({"Ready"}, None)


def test_putting_the_old_spec_back_restarts_nothing() -> None:
    world = running(3, 200)
    world.apply(pods=BAD)
    world.run().apply(pods=200)
    assert (world.run().order, world.conditions()) == (["n1"], {"Ready"})
    assert world.configs["n1"].status.state == "Promoted"


def test_a_revision_promoted_just_as_it_is_superseded_is_known_to_be_there() -> None:
    world = running(2, 200)
    world.apply(pods=201)
    world.settle().apply(pods=BAD)
    world.now += timedelta(minutes=10)
    while world.carry_out(plan(world.fleet())):
        pass
    assert world.run(601).configs["n1"].spec.steps[0].role == "Batch"
    assert [each[0].content for each in world.agents["n1"].tried[1:]] == [
        f'{{"maxPods":{pods}}}' for pods in (201, BAD, 200)
    ]


def test_a_failure_is_remembered_after_its_node_has_gone() -> None:
    world = running(3, 200)
    world.apply(pods=BAD)
    world.run().remove_node("n1")
    assert (world.run().order, world.ready().reason) == (["n1"], "Failed")


def test_another_profile_never_builds_on_a_failed_revision_nor_erases_the_failure() -> None:
    world = running(2, 200)
    world.apply(pods=BAD)
    world.run().apply("other", config={"podPidsLimit": 5})
    assert world.run().agents["n1"].values == {"maxPods": 200, "podPidsLimit": 5}
    assert (world.ready("other").reason, world.status().problems[0].nodes) == ("Promoted", ("n1",))


@pytest.mark.parametrize(("policy", "changed"), [("Rollback", []), ("Stay", list("1234678"))])
def test_a_later_failure_stops_it_and_by_default_returns_the_rest(policy: str, changed) -> None:
    world = running(9, 200, maxUnavailable=3)
    world.agents["n5"].verdict = "RolledBack"
    world.apply(pods=201, rollout={"maxUnavailable": 3, "onFailure": policy})
    world.run()
    assert set(world.running(201)) <= {f"n{number}" for number in changed}
    assert len(world.running(201)) >= len(changed) - 2
    assert (world.peak, world.ready().reason, "n9" in world.order) == (3, "Failed", False)


@pytest.mark.parametrize(("allowed", "updated"), [(1, 0), (2, 4)])
def test_max_failures_lets_some_nodes_fail_after_the_canary(allowed: int, updated: int) -> None:
    world = World(6)
    world.agents["n3"].verdict = world.agents["n4"].verdict = "Refused"
    world.apply(pods=200, rollout={"maxFailures": allowed})
    assert len(world.run().running(200)) == updated
    assert (bool(world.status().completed), world.conditions()) == (bool(updated), {"Stalled"})
    assert [(each.state, each.nodes) for each in world.status().problems] == [
        ("Failed", ("n3", "n4"))
    ]


@pytest.mark.parametrize("verdict", ["Inconclusive", "NodeFault", "SomethingNew"])
def test_an_inconclusive_node_neither_fails_nor_spreads_the_change_until_a_retry(
    verdict: str,
) -> None:
    world = World(3)
    world.agents["n1"].verdict = verdict
    revision = world.apply(pods=200)
    assert world.run().order == ["n1"]
    assert (world.ready().reason, world.status().failure) == ("Inconclusive", None)
    world.agents["n1"].verdict = ""
    world.annotate(RETRY, revision)
    assert world.run().conditions() == {"Ready"}


def test_a_new_node_that_fails_does_not_reverse_the_fleet() -> None:
    world = running(3, 200)
    world.add_node("new", verdict="RolledBack")
    assert (world.run().order, len(world.running(200))) == (["new"], 3)
    assert world.status().problems[0].nodes == ("new",)


def test_undo_returns_to_the_revision_before_and_it_is_never_fallen_back_to() -> None:
    world = running(3, 200)
    second = world.apply(pods=201)
    world.run().annotate(UNDO, second)
    assert (len(world.run().running(200)), world.peak, world.ready().reason) == (3, 1, "Undone")
    world.apply(pods=BAD)
    assert world.run().add_node("new")
    assert len(world.run().running(200)) == 4


@pytest.mark.parametrize(
    "spec",
    [
        {"config": {"maxPod": 5}},
        {"config": {"maxPods": "many"}},
        {"config": {"evictionHard": {"memory.availabel": "1Gi"}}},
        {"config": {"maxPods": 5}, "unset": ["maxPods"]},
        {"config": {"clusterDomain": "x" * 40_000}},
        {"config": msgspec.json.decode('{"a":' * 500 + "1" + "}" * 500)},
        {"rollout": {"windows": [{"start": "01:00", "end": "02:00", "timeZone": "../x"}]}},
    ],
)
def test_a_rejected_revision_reaches_no_node_and_stops_no_other_profile(spec: dict) -> None:
    world = running(2, 200)
    world.apply(**spec)
    world.apply("other", config={"podPidsLimit": 5})
    assert world.run().agents["n2"].values == {"maxPods": 200, "podPidsLimit": 5}
    assert (world.ready().reason, world.conditions()) == ("InvalidConfiguration", {"Stalled"})


def test_a_gate_that_no_release_knows_can_be_unset() -> None:
    world = World(1)
    world.apply(unset=["featureGates.LongGone"])
    assert world.run().agents["n1"].values == {"featureGates": {"LongGone": None}}


def test_an_acknowledged_rule_does_not_reject() -> None:
    world = World(1)
    world.apply(config={"fieldOfTheFuture": 1}, acknowledge=["field-unknown"])
    assert world.run().conditions() == {"Ready"}


def test_equal_priorities_that_disagree_change_nothing_and_both_say_so() -> None:
    world = running(2, 200)
    world.apply("rival", 201, nodeNames=["n2"])
    assert world.run().order == []
    assert world.conditions("rival") == {"Stalled", "Conflicted"}
    assert world.conditions("p") == {"Ready", "Conflicted"}
    assert "disagrees on maxPods on n2" in world.ready("rival").message
    world.apply("rival", 201, nodeNames=["n2"], priority=1)
    assert world.run().running(201) == ["n2"]


def test_retain_deletes_at_once_and_a_recreated_profile_takes_over() -> None:
    world = World(3)
    world.apply(pods=200, deletionPolicy="Retain")
    world.run().delete()
    world.settle().apply("other", config={"podPidsLimit": 5})
    assert (list(world.run().profiles), len(world.running(200))) == (["other"], 3)
    world.apply(pods=BAD)
    assert len(world.run().running(200)) == 3


def test_deleting_the_crd_or_the_namespace_changes_no_node() -> None:
    world = running(2, 200)
    world.settings["being_uninstalled"] = True
    world.delete()
    assert (world.run().profiles, world.order) == ({}, [])


def test_a_deletion_leaves_its_removal_for_a_node_that_is_down() -> None:
    world = running(3, 200)
    world.set_power("n2", False)
    world.delete()
    assert (world.run().profiles, world.running(200)) == ({}, ["n2"])
    world.set_power("n2", True)
    assert world.run().running(200) == []


def test_a_removal_that_is_held_is_not_lost_to_another_profiles_change() -> None:
    world = running(2, 200)
    world.set_power("n2", False)
    world.delete()
    world.run().agents["n2"].paused = True
    world.set_power("n2", True)
    world.apply("other", config={"podPidsLimit": 5})
    world.run().agents["n2"].paused = False
    world.agents["n2"].pending_edits = True
    world.run().agents["n2"].pending_edits = False
    assert world.run().agents["n2"].values == {"podPidsLimit": 5}


def on_trial_for_another_profile() -> World:
    world = running(1, 200)
    world.apply("other", config={"podPidsLimit": 5})
    assert world.settle().on_trial == ["n1"]
    return world


def test_a_node_that_is_not_ready_during_a_trial_is_waited_for_by_other_profiles() -> None:
    world = on_trial_for_another_profile()
    world.set_ready("n1", False)
    world.apply(pods=210)
    assert world.settle().ready().reason == "Canary"
    world.delete()
    assert world.settle().ready().reason == "Removing"
    world.set_ready("n1", True)
    assert (list(world.run().profiles), world.conditions("other")) == (["other"], {"Ready"})
    assert world.order == ["n1", "n1"]


def test_a_deletion_does_not_cut_short_the_trial_of_a_node_that_is_lost() -> None:
    world = on_trial_for_another_profile()
    world.set_power("n1", False)
    world.delete()
    assert world.run(3600).status("other").problems[0].state == "Lost"
    world.set_power("n1", True)
    assert (list(world.run().profiles), world.conditions("other")) == (["other"], {"Ready"})


def test_a_deletion_does_not_pin_an_old_failure_on_a_fix_that_is_unanswered() -> None:
    world = running(1, 200)
    world.apply("other", pods=BAD, priority=1)
    world.run().agents["n1"].alive = False
    world.apply("other", pods=210, priority=1)
    world.settle().set_power("n1", False)
    world.delete()
    assert world.run(3600).status("other").failure is None
    world.set_power("n1", True)
    assert (list(world.run().profiles), world.running(210)) == (["other"], ["n1"])


def recreate_configs(world: World) -> None:
    for name in world.configs:
        world.configs[name] = NodeKubeletConfig(metadata=ObjectMeta(name=name, generation=1))


def test_recreated_objects_adopt_what_the_agents_report() -> None:
    world = running(3, 200)
    recreate_configs(world)
    assert (world.run().order, world.conditions()) == ([], {"Ready"})
    world.apply("other", config={"podPidsLimit": 5})
    assert world.run().agents["n1"].values == {"maxPods": 200, "podPidsLimit": 5}


def test_values_whose_content_is_lost_are_not_dropped_unless_acknowledged() -> None:
    world = running(1, 200)
    recreate_configs(world)
    world.profiles.clear()
    world.history.clear()
    world.apply("other", config={"podPidsLimit": 5})
    assert world.run().status("other").problems[0].reason == "RevisionUnknown"
    world.apply("other", config={"podPidsLimit": 5}, acknowledge=["revision-unknown"])
    assert world.run().agents["n1"].values == {"podPidsLimit": 5}


def lie(world: World, name: str, **status: object) -> None:
    config = world.configs[name]
    world.agents[name].alive = False
    world.configs[name] = replace(config, status=replace(config.status, **status))


def test_a_lying_node_gets_no_other_content_and_passes_for_no_canary() -> None:
    world = running(3, 200)
    secret = world.apply("secret", config={"podPidsLimit": 5}, nodeNames=["n3"])
    claim = AssignmentRef.of([RevisionRef(profile="secret", revision=secret)])
    lie(world.run(), "n1", active=claim, last_known_good=claim)
    world.apply(pods=201)
    config = world.settle().configs["n1"]
    assert [each.profile for each in config.spec.assignment.revisions] == ["p"]
    lie(world, "n1", observed_generation=config.metadata.generation, state="Promoted")
    assert world.run().running(201) == []


def test_the_status_stays_small_whatever_the_nodes_say() -> None:
    world = World(200)
    for number, agent in enumerate(world.agents.values()):
        agent.hold = NodeError(reason=f"Cause{number // 2}", message="x" * 2048)
    world.apply(pods=200, rollout={"canary": 50, "maxUnavailable": 50})
    far = datetime.max.replace(tzinfo=UTC)
    lie(world.settle(), "n1", trial=TrialStatus(started_at=far, ends_at=far))
    assert world.settle().status().nodes.held == 199
    assert len(msgspec.json.encode(world.status())) < 12_000


def test_a_masked_value_is_never_shown_as_applied() -> None:
    world = running(2, 200)
    lie(world, "n2", unapplied=(UnappliedValue(field="maxPods", rule="r", message="a flag wins"),))
    assert world.settle().ready().reason == "ValuesNotApplied"
    assert world.ready().message.endswith("not in effect on n2: a flag wins")


def test_history_is_pruned_but_never_while_referred_to() -> None:
    world = running(2, 100)
    world.set_power("n2", False)
    for pods in range(101, 113):
        world.apply(pods=pods)
        world.run()
    stored = history.group_by_profile(map(StoredRevision.of, world.history.values(), range(13)))
    assert [each.revision for each in history.find_expired(stored, world.fleet())] == [1, 2]
    recreate_configs(world)
    assert history.find_expired(stored, world.fleet()) == []
