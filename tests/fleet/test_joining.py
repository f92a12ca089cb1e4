"""Whatever becomes of a profile, new nodes get what it has completed, and then take pods."""

import pytest

from kubedial.api.nodeconfig import NodeError
from kubedial.api.profile import PAUSE
from kubedial.fleet.views.doctor import diagnose
from kubedial.fleet.views.node_rows import build_node_row
from tests.fleet.simulation import BAD, World

GONE_IN_1_34 = {"featureGates": {"DevicePluginCDIDevices": True}, "maxPods": 200}
NOT_READY_YET = NodeError(reason="NodeUnhealthy", message="the pod network is down")
MASKED = NodeError(reason="ValueMasked", message="a flag wins")


def on_1_33(nodes):
    world = World(nodes)
    for name in world.nodes:
        world.set_release(name, "1.33")
    return world


def join(world, release="1.33", **quirks):
    agent = world.add_node("new", **quirks)
    world.set_release("new", release)
    world.taint("new")
    return agent


STOPS = {
    "upgraded": lambda world: world.set_release("n1", "1.34"),
    "in conflict": lambda world: world.apply("rival", 300),
    "invalid": lambda world: world.apply(pods=-1),
    "paused": lambda world: world.annotate(PAUSE, world.apply(pods=201)),
    "failed": lambda world: world.apply(pods=BAD),
    "unapproved": lambda world: world.apply(pods=201, rollout={"requireApproval": True}),
}


@pytest.mark.parametrize("profiles", [1, 2])
@pytest.mark.parametrize("hold", [NOT_READY_YET, MASKED])
@pytest.mark.parametrize("stop", STOPS)
def test_a_new_node_that_is_held_for_a_while_still_joins(stop, hold, profiles):
    world = on_1_33(2)
    world.apply(config=GONE_IN_1_34)
    for _ in range(profiles - 1):
        world.apply("other", config={"eventBurst": 7})
    STOPS[stop](world.run())
    new = join(world.run(), hold=hold)
    assert world.run(90).nodes["new"].spec.taints
    new.hold = None
    assert not world.run(90).nodes["new"].spec.taints
    assert (new.values["maxPods"], len(new.values)) == (200, 1 + profiles)


def test_a_new_node_of_a_later_release_may_leave_out_what_that_refuses():
    world = on_1_33(1)
    world.apply(config=GONE_IN_1_34)
    join(world.run(), "1.34")
    assert world.settle().configs["new"].spec.assignment.completed
    assert (world.run(3).nodes["new"].spec.taints, world.conditions()) == ((), {"Ready"})


def test_a_held_new_node_of_another_kind_keeps_no_rollout_waiting_for_a_canary():
    world = on_1_33(20)
    world.apply(pods=200, rollout={"soak": "0s"})
    join(world.run(), hold=NOT_READY_YET, local_config="another")
    world.settle().apply(pods=201)
    assert len(world.run().running(201)) == 20


def test_an_error_for_one_release_holds_only_its_nodes():
    world = on_1_33(3)
    world.set_release("n1", "1.34")
    world.apply(config=GONE_IN_1_34)
    assert (world.run().order, world.conditions()) == (["n2", "n3"], {"Stalled", "Reconciling"})
    (problem,) = world.status().problems
    assert (problem.reason, problem.nodes) == ("InvalidConfiguration", ("n1",))
    assert "kubelet 1.34 would not start" in problem.message


def test_every_view_of_a_node_that_stays_tainted_says_so():
    world = on_1_33(1)
    world.apply(pods=200)
    join(world.run(), hold=MASKED)
    fleet = world.run(5).fleet()
    (diagnosis,) = diagnose(fleet, "p", ["new"])
    overview = build_node_row(fleet.nodes["new"], fleet)
    for message in (world.ready().message, diagnosis.message, overview.error.message):
        assert message.count("start-up taint") == 1


@pytest.mark.parametrize(("selected", "tainted"), [({}, True), ({"pool": "other"}, False)])
def test_a_profile_that_trips_a_bug_keeps_the_taint_on_its_own_nodes_alone(selected, tainted):
    world = World(1, pool="other")
    world.apply(pods=200, nodeSelector={"matchLabels": selected})
    world.apply("sound", config={"eventBurst": 7})
    world.run().settings["unplannable"] = frozenset({"p"})
    new = join(world)
    assert (bool(world.run().nodes["new"].spec.taints), new.values) == (tainted, {"eventBurst": 7})
    assert (world.ready().reason, world.conditions()) == ("ControllerError", {"Stalled"})
    world.settings.clear()
    assert not world.run(3).nodes["new"].spec.taints
