"""Who may read its own /configz."""

from datetime import timedelta

from msgspec.structs import replace

from kubedial.agent.decide.configz import WAITING
from kubedial.fleet.rollout.configz_grants import MAX_GRANTS, TURN, choose_nodes_to_grant
from tests.fleet.simulation import World


def asking(count, of):
    world = World(of)
    for name in list(world.configs)[:count]:
        config = world.configs[name]
        world.configs[name] = replace(config, status=replace(config.status, conditions=(WAITING,)))
    return world


def test_only_a_node_that_asks_and_is_up_has_a_grant():
    world = asking(2, of=4)
    world.set_ready("n2", False)
    assert choose_nodes_to_grant(world.fleet(), {"n3": world.now, "gone": world.now}) == {"n1"}


def test_nodes_that_never_stop_asking_take_turns_within_the_limit():
    world, granted, served = asking(100, of=100), {}, set()
    for _ in range(40):
        granted = {
            name: granted.get(name, world.now)
            for name in choose_nodes_to_grant(world.fleet(), granted)
        }
        assert len(granted) == MAX_GRANTS
        served |= granted.keys()
        world.now += TURN
    assert served == world.nodes.keys()


def test_a_grant_is_not_taken_away_within_its_turn():
    world = asking(100, of=100)
    granted = dict.fromkeys(choose_nodes_to_grant(world.fleet(), {}), world.now)
    world.now += TURN - timedelta(seconds=1)
    assert choose_nodes_to_grant(world.fleet(), granted) == granted.keys()
