"""Seeded histories of changes and mishaps, with the agent killed at every write in turn."""

import random

import pytest

from tests.agent import world as kubelet
from tests.agent.test_flags import FlaggedNode
from tests.agent.world import World

pytestmark = pytest.mark.usefixtures("cached_predictions")

GOOD = (None, 110, 150, 160)
BAD = (kubelet.CRASHES, kubelet.CRASHES_LATE, kubelet.HANGS, kubelet.LOSES_LEASE, kubelet.INVALID)
TOO_SMALL = 1

MISHAPS = (
    World.reboot,
    World.operator_restarts,
    World.kill_kubelet,
    World.start_agent,
    lambda world: setattr(world, "api_up", not world.api_up),
    lambda world: setattr(world, "disk_full", not world.disk_full),
    lambda world: setattr(world, "runtime_up", False),
    lambda world: world.runtime_up or world.start_runtime(),
)


def value_of(assignment):
    return None if assignment.name == "local" else int(assignment.name.removeprefix("p@"))


def live_through(seed, kill_at_write=0, power_cut=False, flagged=False):
    """With `flagged`, the node has --max-pods, which each change has to remove."""
    rng, world = random.Random(seed), FlaggedNode("--max-pods=110") if flagged else World()
    before = world.writes
    world.kill_at_write, world.kill_is_power_cut = before + kill_at_write, power_cut
    for _ in range(3):
        value = rng.choice((*GOOD, *GOOD, *BAD, TOO_SMALL))
        config = {"maxPods": value, "--max-pods": None} if flagged and value else value
        world.assign(config, name=str(value))
        for _ in range(rng.randrange(3)):
            world.run(rng.choice((0, 0.5, 1, 6)))
            rng.choice(MISHAPS)(world)
        world.run(rng.choice((0, 2, 15)))
    world.api_up, world.disk_full = True, False
    if not world.runtime_up:
        world.start_runtime()
    # Long enough for a hold to be checked again, and for a promoted value to show a late crash.
    quiet_since = world.now
    while world.now - quiet_since < 17:
        world.run(1)
        if world.agent.state.trial or world.phase != "running":
            quiet_since = world.now
        assert world.now < 2500, f"it never settles: {world.status}"
    return world, world.writes - before


def check_promises(world):
    for status in world.statuses:
        assert value_of(status.last_known_good) in GOOD, "a bad change was promoted"
        blamed = status.state in ("RolledBack", "Refused")
        assert not blamed or value_of(status.assigned) in BAD, "false blame"
    assert world.pods == {"web": "", "db": ""}, "a pod was lost"
    status = world.status
    assert world.max_pods == (value_of(status.active) or 110), "the status is untrue"
    assert status.active == status.last_known_good
    if value_of(status.assigned) in GOOD:
        assert status.state in ("Promoted", "Inconclusive"), "a good change is stuck"


@pytest.mark.parametrize("seeds", [range(start, start + 50) for start in range(0, 200, 50)])
def test_the_promises_hold_through_any_history(seeds):
    for seed in seeds:
        world, _ = live_through(seed)
        check_promises(world)


def test_the_promises_hold_when_each_change_removes_a_flag():
    for seed in range(30):
        check_promises(live_through(seed, flagged=True)[0])


@pytest.mark.parametrize("power_cut", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_the_promises_hold_when_the_agent_dies_at_any_write(seed, power_cut):
    _, writes = live_through(seed)
    for write in range(1, writes + 1):
        world, _ = live_through(seed, write, power_cut)
        check_promises(world)


@pytest.mark.parametrize("value", [150, kubelet.CRASHES])
def test_a_kill_at_any_write_costs_at_most_one_more_restart_and_changes_no_verdict(value):
    def outcome(kill_at_write):
        world = World()
        world.promote(160)
        before = world.writes
        world.kill_at_write = before + kill_at_write
        world.assign(value)
        world.run(40)
        return world, world.writes - before

    undisturbed, writes = outcome(0)
    assert writes > 10
    for write in range(1, writes + 1):
        world, _ = outcome(write)
        assert world.status.state == undisturbed.status.state
        assert world.max_pods == undisturbed.max_pods
        assert world.restarts <= undisturbed.restarts + 1
