"""The planner's promises, over seeded fleets, edits, faults and half-written plans."""

import random
from datetime import timedelta

import pytest

from kubedial.api.nodeconfig import FREEZE_ANNOTATION, NodeError
from kubedial.api.profile import APPROVE, PAUSE, RESTART, RETRY, UNDO
from kubedial.fleet.model.revisions import build_revision
from kubedial.fleet.model.selection import resolve_limit
from kubedial.fleet.rollout.planner import plan
from tests.fleet.monitoring import CHECK, HARMFUL
from tests.fleet.simulation import BAD, World

CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
FIELDS = {"a": "maxPods", "b": "maxPods", "c": "podPidsLimit"}
SEEDS = range(25)


def random_world(rng: random.Random) -> World:
    world = World()
    for number in range(rng.randint(1, 14)):
        labels = {"pool": rng.choice("xy"), "topology.kubernetes.io/zone": rng.choice("123")}
        labels |= {CONTROL_PLANE: ""} if rng.random() < 0.2 else {}
        world.add_node(f"n{number}", labels, timedelta(days=1), indifferent=rng.random() < 0.1)
    return world


def random_edit(world: World, rng: random.Random, name: str, bad: float, **rollout) -> None:
    value = BAD if FIELDS[name] == "maxPods" and rng.random() < bad else rng.randint(100, 104)
    world.apply(
        name,
        config={FIELDS[name]: value},
        flags={"set": {"housekeeping-interval": f"{value}s"}} if value % 2 else None,
        priority=ord(name),
        nodeSelector={"matchLabels": rng.choice([{}, {}, {"pool": "x"}, {"pool": "y"}])},
        rollout={"soak": rng.choice(["0s", "10s", "20s"]), "canary": rng.randint(1, 2)} | rollout,
    )


def random_request(world: World, rng: random.Random) -> None:
    if world.profiles:
        name = rng.choice(sorted(world.profiles))
        value = f"{build_revision(world.profiles[name]).revision}/{rng.random()}"
        annotation = rng.choice([PAUSE, APPROVE, UNDO, RETRY, RESTART])
        world.annotate(annotation, rng.choice([value, value, None]), name)


def random_operator(world: World, rng: random.Random, **rollout) -> None:
    name, dice = rng.choice("abc"), rng.random()
    deleting = name in world.profiles and world.profiles[name].metadata.deletion_timestamp
    if dice < 0.10 and not deleting:
        random_edit(world, rng, name, bad=0.25, **rollout)
    elif dice < 0.12 and name in world.profiles:
        world.delete(name)
    elif dice < 0.16:
        labels = {"pool": rng.choice("xy")}
        world.patch_node(rng.choice(sorted(world.nodes)), {"metadata": {"labels": labels}})
    elif dice < 0.20:
        random_request(world, rng)


def random_fault(world: World, rng: random.Random) -> None:
    name, dice = rng.choice(sorted(world.nodes)), rng.random()
    agent = world.agents[name]
    if dice < 0.03:
        world.set_power(name, not agent.alive)
    elif dice < 0.05:
        agent.alive = not agent.alive and world.nodes[name].ready
    elif dice < 0.08:
        hold = NodeError(reason="PodsAtRisk", message="pods", needs_drain=rng.random() < 0.5)
        agent.hold = None if agent.hold else hold
    elif dice < 0.10:
        freeze = {FREEZE_ANNOTATION: rng.choice(["true", None])}
        world.patch_node(name, {"metadata": {"annotations": freeze}})
    elif dice < 0.11:
        agent.verdict = rng.choice(["Inconclusive", "NodeFault", "RolledBack"])
    elif dice < 0.12:
        world.settings["frozen"] = not world.settings.get("frozen")
    elif dice < 0.13 and len(world.nodes) > 1:
        world.remove_node(name)
    elif dice < 0.15:
        world.add_node(f"new{rng.randrange(10**6)}", {"pool": rng.choice("xy")})


def random_hold(world: World, rng: random.Random) -> None:
    if rng.random() < 0.2:
        agent = world.agents[rng.choice(sorted(world.agents))]
        agent.hold = None if agent.hold else NodeError(reason="PodsAtRisk", message="pods")


def tick(world: World, rng: random.Random) -> None:
    world.stumble(rng)
    world.now += timedelta(seconds=rng.choice([0, 0, 1, 4]))


@pytest.mark.parametrize("seed", SEEDS)
def test_no_edit_goes_over_the_budget_or_the_cap(seed: int) -> None:
    rng = random.Random(seed)
    world = random_world(rng)
    budget, cap = rng.choice([1, 2, 3, "25%"]), rng.randint(1, 4)
    world.settings["cap"] = str(cap)
    for _ in range(200):
        random_operator(world, rng, maxUnavailable=budget)
        random_hold(world, rng)
        tick(world, rng)
        assert len(world.on_trial) <= cap
        on_trial = [world.configs[name] for name in world.on_trial]
        blamed = [s.profile for config in on_trial for s in config.spec.steps if not s.outcome]
        assert len(blamed) <= len(on_trial), "a node tries one change at a time"
        assert all(blamed.count(p) <= resolve_limit(budget, len(world.nodes)) for p in blamed)
        assert sum(CONTROL_PLANE in world.nodes[n].metadata.labels for n in world.on_trial) <= 1
    assert world.order, "the seed exercised nothing"


@pytest.mark.parametrize("seed", SEEDS)
def test_no_untried_revision_gets_past_the_canaries(seed: int) -> None:
    rng = random.Random(seed)
    world = random_world(rng)
    for agent in world.agents.values():
        agent.hold = NodeError(reason="PodsAtRisk", message="pods") if rng.random() < 0.3 else None
    world.apply("a", 100, rollout={"soak": "0s", "maxUnavailable": "100%"})
    for _ in range(rng.randrange(30)):
        tick(world, rng)
    canary = rng.randint(1, 3)
    rollout = {"soak": "10s", "canary": canary, "maxUnavailable": "100%", "maxFailures": 5}
    bad = world.apply("a", BAD, rollout=rollout)
    for step in range(150):
        if step % 25 == 0:
            random_edit(world, rng, "c", bad=0)
        if step < 100:
            random_hold(world, rng)
        tick(world, rng)
        ran = [
            name
            for name, agent in world.agents.items()
            if any(each.revision == bad for tried in agent.tried for each in tried)
        ]
        assert len(ran) <= canary
    if any(not (agent.hold or agent.indifferent) for agent in world.agents.values()):
        assert world.run(3600).ready("a").reason == "Failed"
        assert bad not in [each.revision for each in world.status("a").completed]


@pytest.mark.parametrize("seed", SEEDS)
def test_whatever_has_happened_it_converges_and_then_writes_nothing(seed: int) -> None:
    rng = random.Random(seed)
    world = random_world(rng)
    checks = [CHECK | {"delay": "8s", "failAfter": "8s"}] * (seed % 2 == 0)
    for _ in range(150):
        budget = rng.choice([1, 3, "50%"])
        random_operator(world, rng, maxUnavailable=budget, drain={}, checks=checks)
        random_fault(world, rng)
        tick(world, rng)
        world.now += timedelta(seconds=70 * (rng.random() < 0.05))

    world.settings["frozen"] = False
    for name, agent in world.agents.items():
        agent.hold, agent.verdict = None, ""
        world.set_power(name, True)
        world.patch_node(name, {"metadata": {"annotations": {FREEZE_ANNOTATION: None}}})
    for name, profile in list(world.profiles.items()):
        if profile.spec.config.get("maxPods") == BAD:
            random_edit(world, rng, name, bad=0)
        for annotation in (PAUSE, UNDO):
            world.annotate(annotation, None, name)
    world.run(120)
    for name, profile in list(world.profiles.items()):
        world.annotate(RETRY, f"{build_revision(profile).revision}/last", name)
    world.run()

    assert not any(profile.metadata.deletion_timestamp for profile in world.profiles.values())
    assert all("Ready" in world.conditions(name) for name in world.profiles)
    for name, node in world.nodes.items():
        expected = [
            build_revision(profile)
            for _, profile in sorted(world.profiles.items())
            if profile.spec.node_selector.matches(node.metadata.labels)
        ]
        assert list(world.agents[name].good) == list(world.agents[name].active) == expected
        assert not node.spec.unschedulable
        assert not node.metadata.annotations
    assert world.carry_out(plan(world.fleet())) == 0


def random_outage(world: World, rng: random.Random) -> None:
    dice = rng.random()
    if dice < 0.04:
        world.monitoring.up = not world.monitoring.up
    elif dice < 0.10:
        world.answers = {}  # The controller has restarted.


def checked_world(rng: random.Random) -> tuple[World, dict]:
    world = random_world(rng)
    world.apply("a", 100, rollout={"soak": "0s"})
    world.run(600).monitoring.lag = timedelta(seconds=rng.choice([0, 6]))
    check = CHECK | {"delay": "8s", "failAfter": "4s"}
    check |= rng.choice([{}, {"compare": "Difference"}])
    soak, budget = rng.choice(["0s", "4s", "20s"]), rng.choice([1, 3, "100%"])
    return world, {"soak": soak, "maxUnavailable": budget, "checks": [check]}


@pytest.mark.parametrize("seed", SEEDS)
def test_harm_to_the_application_never_gets_past_the_canary(seed: int) -> None:
    rng = random.Random(seed)
    world, rollout = checked_world(rng)
    world.agents["n0"].indifferent = False
    world.monitoring.immune = {name for name, agent in world.agents.items() if agent.indifferent}
    before, harmful = len(world.order), world.apply("a", HARMFUL, rollout=rollout)
    for _ in range(150):
        random_outage(world, rng)
        tick(world, rng)
        assert harmful not in [each.revision for each in world.status("a").completed]
    world.monitoring.up = True
    assert world.run(600).status("a").failure.cause.reason == "CheckFailed"
    assert len(set(world.order[before:])) == 1
    assert world.running(100) == list(world.nodes)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_outage_of_monitoring_fails_a_change_or_starts_a_node(seed: int) -> None:
    rng = random.Random(seed)
    world, rollout = checked_world(rng)
    world.apply("a", 101, rollout=rollout)
    for _ in range(150):
        random_outage(world, rng)
        if any(answer.problem for answer in world.answers.values()):
            steps = (spec.steps[-1] for spec in plan(world.fleet()).specs.values() if spec.steps)
            assert not [step for step in steps if not step.outcome and step.role == "Batch"]
        tick(world, rng)
        assert world.status("a").failure is None
    world.monitoring.up = True
    assert world.run(3600).ready("a").reason == "Promoted"
    assert world.carry_out(plan(world.fleet())) == 0
