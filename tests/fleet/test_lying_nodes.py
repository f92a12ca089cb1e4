"""A node may stop the rollouts that select it. Nothing that it says reaches any further."""

import random
from datetime import timedelta

import msgspec
import pytest
from msgspec.structs import replace

from benchmarks import simulated
from kubedial.api.meta import ObjectMeta
from kubedial.api.nodeconfig import NodeConfigSpec, TrialStatus
from kubedial.api.profile import ProfileStatus
from kubedial.api.report import NodeKubeletReport, ReportedDirectory, ReportedFile
from kubedial.controller.metrics import Metrics
from kubedial.fleet.rollout.planner import plan
from kubedial.fleet.views.node_forecast import Forecaster, Outcome
from kubedial.fleet.views.node_rows import build_node_row
from kubedial.fleet.views.plan_preview import preview
from tests.fleet.lies import BOMB, HEADER, claiming, lying_report, lying_status
from tests.fleet.simulation import World

OURS = {"nodeSelector": {"matchLabels": {"pool": "ours"}}}
VAULT = {"nodeSelector": {"matchLabels": {"pool": "vault"}}, "priority": 1}


def two_pools() -> World:
    """The profile `vault` does not select the liar, and `p` does."""
    world = World(3, pool="vault")
    for name in ("liar", "neighbour"):
        world.add_node(name, {"pool": "ours"}, timedelta(days=1))
    world.apply("vault", 200, **VAULT)
    return world.run()


def say(world: World, **lies) -> None:
    config, world.agents["liar"].alive = world.configs["liar"], False
    status = replace(config.status, **{"observed_generation": config.metadata.generation} | lies)
    world.configs["liar"] = replace(config, status=status)


def given(world: World, node: str) -> set[str]:
    assignment = world.configs[node].spec.assignment
    return {each.profile for each in assignment.revisions} if assignment else set()


def series(world: World) -> set:
    metrics = Metrics(lambda: True)
    metrics.follow(world.fleet())
    return {each.labels.get("state") for family in metrics.collect() for each in family.samples}


@pytest.mark.parametrize("seed", range(12))
def test_no_lie_reaches_beyond_the_liars_own_profiles(seed):
    rng, world = random.Random(seed), two_pools()
    labels = series(world)
    world.apply("vault", 201, **VAULT)
    for _ in range(80):
        deleting = "p" in world.profiles and world.profiles["p"].metadata.deletion_timestamp
        if rng.random() < 0.1 and not deleting:
            rollout = {"soak": "1m", "drain": rng.choice([None, {}])}
            world.apply("p", rng.randint(100, 103), rollout=rollout, **OURS)
        elif rng.random() < 0.02 and "p" in world.profiles:
            world.delete("p")
        config = world.configs["liar"]
        status = lying_status(rng, world.agents["liar"].answer(config, world.now), world.history)
        world.configs["liar"] = replace(config, status=status)
        decided = plan(world.fleet())
        for model, writes in ((NodeConfigSpec, decided.specs), (ProfileStatus, decided.statuses)):
            for each in writes.values():
                assert msgspec.json.decode(msgspec.json.encode(each), type=model) == each
        world.carry_out(decided)
        build_node_row(world.fleet().nodes["liar"], world.fleet())
        assert given(world, "liar") | given(world, "neighbour") <= {"p"}
        assert given(world, "n1") == {"vault"}
        for name in world.nodes.keys() - {"liar"}:
            world.answer(name)
        world.now += timedelta(seconds=rng.choice([0, 1, 90]))
    world.agents["liar"].alive = False
    assert series(world) == labels
    assert world.run().ready("vault").status == "True"


def test_claiming_a_revision_does_not_get_a_copy_of_it():
    world = two_pools()
    claim = claiming(*world.history)
    say(world, active=claim, last_known_good=claim)
    world.apply("p", 100, **OURS)
    assert given(world.settle(), "liar") == {"p"}
    assert world.ready("vault").status == "True"


def test_claiming_what_a_deleted_profile_has_left_behind_gets_no_copy():
    world = two_pools()
    claim = claiming(*world.history)
    del world.profiles["vault"]
    say(world, active=claim, last_known_good=claim)
    world.apply("p", 100, **OURS)
    assert given(world.run(), "liar") == set()
    assert [each.reason for each in world.status().problems] == ["RevisionUnknown"]


def test_a_node_whose_object_was_recreated_can_still_leave_its_profile():
    world = two_pools()
    world.configs["n1"] = replace(world.configs["n1"], spec=NodeConfigSpec())
    assert len(world.run().agents["n1"].tried) == 1
    world.patch_node("n1", {"metadata": {"labels": {"pool": "ours"}}})
    assert world.run().running(200) == ["n2", "n3"]


@pytest.mark.parametrize("assigned", [False, True])
def test_an_endless_trial_does_not_hold_the_cluster_wide_cap(assigned):
    world = two_pools()
    if assigned:
        world.apply("p", 100, nodeNames=["liar"])
    never = TrialStatus(started_at=world.now, ends_at=world.now.replace(year=9999))
    say(world.settle(), state="Trial", trial=never)
    world.apply("vault", 201, **VAULT)
    assert world.run(2 * 3600).ready("vault").status == "True"


def test_a_node_that_cannot_be_written_to_gives_up_its_turn():
    world = two_pools()
    world.settings["unwritable"] = {"liar": "request is too large"}
    world.apply("p", 100, **OURS)
    assert world.run().running(100) == ["neighbour"]
    assert "liar: its NodeKubeletConfig cannot be written" in world.ready().message


@pytest.mark.slow
def test_no_report_keeps_plan_from_answering_for_the_other_nodes():
    rng, world = random.Random(0), two_pools()
    config = {"maxPods": 150, "kubeReserved": {"pid": "9"}}
    world.apply("p", config=config, autoReserve=["cpu", "memory"], **OURS)
    seen = set()
    for _ in range(150):
        forecaster = Forecaster({"liar": lying_report(rng), "neighbour": simulated.report(0)}, ())
        (shown,) = preview(world.fleet(), [world.profiles["p"]], forecaster)
        outcomes = {name: group.outcome for group in shown.groups for name in group.nodes}
        assert outcomes["neighbour"] is Outcome.RESTART
        seen.add(outcomes["liar"])
    assert seen >= {Outcome.RESTART, Outcome.HELD, Outcome.UNKNOWN}


@pytest.mark.parametrize(
    "texts",
    [
        [BOMB],
        [BOMB.partition("a3:")[0]] * 256,
        ["".join(f"key{number}: 1\n" for number in range(5000))],
        ["#" * 2**20],
    ],
    ids=["bomb", "many small bombs", "many keys", "large"],
)
def test_a_report_that_would_take_long_to_load_is_not_read(texts):
    files = tuple(ReportedFile(path=f"/d/{n}.conf", text=HEADER + t) for n, t in enumerate(texts))
    honest = simulated.report(0)
    layers = replace(honest.layers, drop_ins=ReportedDirectory(path="/d", files=files))
    stored = {"metadata": ObjectMeta(), "status": replace(honest, layers=layers)}
    read = msgspec.json.decode(msgspec.json.encode(stored), type=NodeKubeletReport).status
    assert (read.layers, read.problem[:10]) == (None, "its report")
