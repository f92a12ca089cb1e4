"""The planner and the agent together, over seeded edits, mishaps and half-written plans."""

import random
from datetime import timedelta

import pytest
from msgspec.structs import replace

from kubedial.api.profile import RETRY, UNDO
from kubedial.fleet.model.revisions import build_revision
from kubedial.fleet.rollout.planner import plan
from tests.agent import world as kubelet
from tests.fleet.real_agents import RealFleet

pytestmark = pytest.mark.usefixtures("cached_predictions")

FATAL = (kubelet.CRASHES, kubelet.CRASHES_LATE)
ROLLOUT = {"soak": "8s", "maxUnavailable": 2}


def edit(world, rng):
    name = rng.choice("ab")
    if name == "a":
        world.apply(name, rng.choice((150, 160, 170, *FATAL)), rollout=ROLLOUT)
    else:
        world.apply(name, config={"eventBurst": rng.randint(101, 103)}, rollout=ROLLOUT)


def steer(world, rng):
    name = rng.choice(sorted(world.profiles))
    value = f"{build_revision(world.profiles[name]).revision}/{rng.random()}"
    world.annotate(rng.choice((UNDO, RETRY)), rng.choice((value, None)), name)


def mishap(world, rng):
    node = world.agents[rng.choice(sorted(world.agents))].node
    rng.choice((node.start_agent, node.operator_restarts))()


def check_promises(world, before):
    assert len(world.on_trial) <= 2
    for name, config in world.configs.items():
        node = world.agents[name].node
        assert node.agent.state.last_known_good.values.get(("maxPods",)) not in FATAL
        assert node.pods == {"web": "", "db": ""}
        old = before[name]
        if old.status.state == "RollingBack" and config.spec.steps != old.spec.steps:
            cut_short = old.status.observed_generation == old.metadata.generation
            assert not (cut_short and config.spec.steps[-1].role == "Return"), "a verdict was lost"
    assert "b" not in world.profiles or world.status("b").failure is None, "false blame"


@pytest.mark.parametrize("seed", range(12))
def test_the_promises_hold_and_the_fleet_converges(seed):
    rng, world = random.Random(seed), RealFleet(4)
    edit(world, rng)
    for _ in range(120):
        for action, chance in ((edit, 0.08), (steer, 0.04), (mishap, 0.03)):
            if rng.random() < chance:
                action(world, rng)
        world.tick(rng.choice((0, 1, 1)), controller=False)
        before = dict(world.configs)
        world.carry_out(plan(world.fleet()), lambda: rng.random() < 0.8)
        check_promises(world, before)
    revision = world.apply("a", 180, rollout=ROLLOUT)
    world.apply("b", config={"eventBurst": 109}, rollout=ROLLOUT)
    world.until(world.is_ready, 200)
    assert world.running(180) == list(world.nodes)
    assert world.status("a").completed[0].revision == revision


def test_a_node_that_is_rolling_back_is_left_to_reach_its_verdict():
    world = RealFleet(2)
    revision = world.apply(pods=kubelet.CRASHES_LATE, rollout=ROLLOUT)
    world.until(lambda: world.on_trial, 10)
    while world.configs["n1"].status.state != "RollingBack":
        world.tick(controller=False)
    world.annotate(UNDO, revision)
    assert plan(world.fleet()).specs == {}
    world.until(lambda: world.configs["n1"].status.state == "RolledBack", 5)


def restored(world, snapshot):
    world.configs, world.profiles, world.history = map(dict, snapshot)
    world.now += timedelta(minutes=5)
    world.peak = 0
    world.order.clear()


def snapshot_of(world):
    return dict(world.configs), dict(world.profiles), dict(world.history)


@pytest.mark.parametrize("applied_again", [False, True])
def test_after_a_restore_of_etcd_no_node_moves_before_its_turn(applied_again):
    world = RealFleet(4)
    rollout = {"soak": "3s", "maxUnavailable": 1}
    world.apply(pods=150, rollout=rollout)
    snapshot = snapshot_of(world.until(world.is_ready, 60))
    world.apply(pods=160, rollout=rollout)
    restored(world.until(world.is_ready, 60), snapshot)
    world.agents["n1"].node.reboot()
    for name, config in world.configs.items():  # A write that gives no turn, as for a freeze.
        world.answer(name)
        generation = config.metadata.generation + 5
        world.configs[name] = replace(
            config, metadata=replace(config.metadata, generation=generation)
        )
    for _ in range(30):
        world.tick(controller=False)
    assert (world.order, len(world.running(160))) == ([], 4)
    assert {each.status.error.reason for each in world.configs.values()} == {"AwaitingTurn"}
    if applied_again:
        world.apply(pods=160, rollout=rollout)
    wanted = 160 if applied_again else 150
    world.until(lambda: world.is_ready() and len(world.running(wanted)) == 4, 60)
    assert (len(world.order), world.peak) == ((0, 0) if applied_again else (4, 1))


def test_an_undo_names_the_pods_that_keep_the_value_until_they_are_replaced():
    world = RealFleet(1)
    node = world.agents["n1"].node
    node.add_service("old")
    revision = world.apply(config={"podPidsLimit": 500}, rollout={"soak": "3s"})
    world.until(world.is_ready, 20)
    pods = [node.add_pod("api-1", "ReplicaSet/api"), node.add_pod("lone")]
    world.annotate(UNDO, revision)
    world.until(lambda: world.ready().reason == "Undone", 30)
    node.add_pod("later")
    world.tick()
    (problem,) = world.status().problems
    assert world.configs["n1"].status.stale_pods.pods == ("default/api-1", "default/lone")
    assert problem.message == (
        "the podPidsLimit that was taken back is still in use by 2 pods. To replace them: "
        "kubectl delete pod -n default api-1; "
        "kubectl get pod -n default lone -o yaml | kubectl replace --force -f -"
    )
    for pod in pods:
        pod.delete()
    world.until(lambda: not world.status().problems, 3)
    assert node.agent.state.values_in_use == ()


def test_an_undo_names_the_pods_of_a_node_that_joined_under_the_value():
    world = RealFleet(1)
    for limit in (5000, 500):
        revision = world.apply(config={"podPidsLimit": limit}, rollout={"soak": "2s"})
        world.until(world.is_ready, 30).tick(2)
    node = world.add_node("new").node
    world.until(lambda: world.status().nodes.updated == 2, 30).tick(2)
    node.add_pod("api-1", "ReplicaSet/api")
    world.annotate(UNDO, revision)
    world.until(lambda: world.ready().reason == "Undone", 60)
    assert world.configs["new"].status.stale_pods.pods == ("default/api-1",)


def test_a_profile_is_not_lost_for_another_profiles_crash():
    world = RealFleet(3)
    world.apply("good", config={"eventBurst": 101}, rollout={"soak": "4s"})
    world.until(lambda: world.on_trial, 10)
    world.apply("bad", kubelet.CRASHES_LATE, rollout={"soak": "20s"}, nodeNames=["n1"])
    world.until(lambda: world.is_ready("good") or "Stalled" in world.conditions("good"), 60)
    assert (world.ready("good").reason, world.ready("bad").reason) == ("Promoted", "Failed")
