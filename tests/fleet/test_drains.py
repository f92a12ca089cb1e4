"""What blocks a drain, and what the planner does about it."""

import msgspec
import pytest

from kubedial.api.budgets import DisruptionBudget
from kubedial.api.core import Pod
from kubedial.api.nodeconfig import NodeError
from kubedial.api.profile import Drain
from kubedial.fleet.model.evictions import choose_next_to_evict, find_hazards
from kubedial.fleet.rollout.planner import plan
from tests.fleet.simulation import World, merged

CROWDED = NodeError(reason="PodsAtRisk", message="no room", needs_drain=True)
OWNER = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "a", "uid": "1"}
BARE = {"metadata": {"ownerReferences": None}}
SCRATCH = {"spec": {"volumes": [{"emptyDir": {}}]}}
UNREADY = {"status": {"conditions": []}}


def pod(*patches: dict, name: str = "a") -> Pod:
    metadata = {"name": name, "namespace": "shop", "labels": {"app": name[0]}}
    plain = {
        "metadata": metadata | {"ownerReferences": [OWNER | {"controller": True}]},
        "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
    }
    for patch in patches:
        plain = merged(plain, patch)
    return msgspec.convert(plain, Pod)


def annotated(key: str, value: str) -> dict:
    return {"metadata": {"annotations": {key: value}}}


def budget(healthy: int, desired: int, name: str = "shop/pdb", **spec) -> DisruptionBudget:
    status = {"currentHealthy": healthy, "desiredHealthy": desired, "expectedPods": 3}
    plain = {
        "metadata": dict(zip(("namespace", "name"), name.split("/"), strict=True)),
        "spec": {"selector": {"matchLabels": {"app": "a"}}} | spec,
        "status": status | {"disruptionsAllowed": max(healthy - desired, 0)},
    }
    return msgspec.convert(plain, DisruptionBudget)


def causes(pods: list[Pod], *budgets: DisruptionBudget, recovering=()) -> list[str]:
    return [each.cause for each in find_hazards(pods, budgets, recovering)]


@pytest.mark.parametrize(
    ("patches", "expected"),
    [
        ([], []),
        ([BARE, SCRATCH], ["Ownerless", "EmptyDirData"]),
        ([{"metadata": {"ownerReferences": [OWNER]}}], ["Ownerless"]),
        ([{"spec": {"volumes": [{"emptyDir": {"medium": "Memory"}}]}}], ["EmptyDirData"]),
        ([{"spec": {"volumes": [{"projected": {}}]}}], []),
        ([annotated("cluster-autoscaler.kubernetes.io/safe-to-evict", "false")], ["DoNotEvict"]),
        ([annotated("cluster-autoscaler.kubernetes.io/safe-to-evict", "true")], []),
        ([annotated("karpenter.sh/do-not-disrupt", "true")], ["DoNotEvict"]),
        ([annotated("karpenter.sh/do-not-disrupt", "30m")], ["DoNotEvict"]),
        ([annotated("karpenter.sh/do-not-disrupt", "false")], []),
        ([annotated("karpenter.sh/do-not-evict", "true")], ["DoNotEvict"]),
        ([BARE, SCRATCH, {"status": {"phase": "Succeeded"}}], []),
        ([BARE, {"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}], []),
        ([BARE, SCRATCH, annotated("kubernetes.io/config.mirror", "1")], []),
        ([SCRATCH, {"metadata": {"ownerReferences": [OWNER | {"kind": "DaemonSet"}]}}], []),
    ],
)
def test_what_an_eviction_would_destroy(patches: list[dict], expected: list[str]) -> None:
    assert causes([pod(*patches)]) == expected


@pytest.mark.parametrize(
    ("pods", "given", "blocks"),
    [
        ([pod()], budget(3, 2), False),
        ([pod(), pod(name="a2")], budget(3, 2), False),
        ([pod()], budget(3, 3), True),
        ([pod()], budget(2, 2), True),
        ([pod()], budget(3, 3, "other/pdb"), False),
        ([pod(name="b")], budget(3, 3), False),
        ([pod(name="b")], budget(3, 3, selector={}), True),
        ([pod()], budget(3, 3, selector=None), False),
        ([pod(UNREADY)], budget(2, 2), False),
        ([pod(UNREADY)], budget(1, 2), True),
        ([pod(UNREADY)], budget(1, 2, unhealthyPodEvictionPolicy="AlwaysAllow"), False),
        ([pod(UNREADY, {"status": {"phase": "Pending"}})], budget(1, 2), False),
        ([pod(BARE)], budget(3, 2), False),
        ([pod(BARE), pod(BARE, name="a2")], budget(3, 2), True),
    ],
)
def test_which_budgets_cannot_be_met(pods: list, given: DisruptionBudget, blocks: bool) -> None:
    assert ("DisruptionBudget" in causes(pods, given)) == blocks


def test_a_budget_that_recovers_from_our_own_eviction_is_waited_for() -> None:
    assert not causes([pod()], budget(2, 2), recovering={"shop/pdb"})
    assert causes([pod()], budget(3, 3, maxUnavailable=0), recovering={"shop/pdb"})


def test_each_consent_covers_its_own_losses_and_none_covers_a_budget() -> None:
    worst = pod(BARE, SCRATCH, annotated("karpenter.sh/do-not-disrupt", "true"))
    hazards = find_hazards([worst], [budget(3, 1), budget(3, 1, "shop/other")])

    def blocking(**consent: bool) -> set[str]:
        return {each.cause for each in hazards if each.blocks(Drain(**consent))}

    assert blocking(force=True) == {"EmptyDirData", "OverlappingBudgets"}
    assert blocking(delete_empty_dir_data=True) == blocking() - {"EmptyDirData"}
    assert hazards[-1].budgets == ("shop/other", "shop/pdb")


def test_nothing_is_destroyed_before_the_pods_under_a_budget_have_gone() -> None:
    pods = [pod(), pod(SCRATCH, name="a2"), pod(BARE, name="b"), pod(name="c")]
    assert choose_next_to_evict(pods, [budget(3, 2)]) == pods[:1]
    assert choose_next_to_evict(pods[1:], [budget(3, 2)]) == pods[1:2]
    assert choose_next_to_evict(pods[2:], [budget(3, 2)]) == pods[2:]


def blocked_world() -> World:
    world = World(2)
    world.agents["n1"].hold = CROWDED
    world.hazards["n1"] = find_hazards([pod(BARE)], ())
    world.apply(pods=200, rollout={"drain": {}})
    return world


def test_a_blocked_node_is_never_cordoned_and_lets_the_others_go_on() -> None:
    world = blocked_world()
    for _ in range(30):
        decided = plan(world.fleet())
        assert not any(order.evict for order in decided.drains.values())
        world.carry_out(decided)
        world.answer("n1")
        assert not world.nodes["n1"].spec.unschedulable
    assert world.run().order == ["n2"]
    (problem,) = world.status().problems
    assert (problem.reason, problem.nodes) == ("DrainBlocked", ("n1",))
    assert "shop/a: no controller would replace it" in problem.message


@pytest.mark.parametrize("cure", ["consent", "the pod goes", "the hold ends"])
def test_a_blocked_node_goes_on_by_itself(cure: str) -> None:
    world = blocked_world().run()
    if cure == "consent":
        assert world.apply(pods=200, rollout={"drain": {"force": True}}) == world.status().revision
    elif cure == "the pod goes":
        world.hazards.clear()
    else:
        world.agents["n1"].hold = None
    assert world.settle().on_trial == ["n1"]
    assert world.run().conditions() == {"Ready"}


@pytest.mark.parametrize("reason", ["DrainBlocked", "PodsAtRisk"])
def test_a_drain_stops_and_uncordons_for_a_new_hazard_or_when_it_is_switched_off(reason) -> None:
    world = World(1)
    world.agents["n1"].hold, world.pods["n1"] = CROWDED, ("shop/a",)
    world.apply(pods=200, rollout={"drain": {}})
    assert plan(world.settle().fleet()).drains["n1"].evict
    if reason == "DrainBlocked":
        world.hazards["n1"] = find_hazards([pod(SCRATCH)], ())
    else:
        world.apply(pods=200)
    assert not world.settle().nodes["n1"].spec.unschedulable
    assert not any(order.evict for order in plan(world.fleet()).drains.values())
    assert [each.reason for each in world.status().problems] == [reason]


def test_the_plan_that_relays_a_freeze_already_evicts_nothing() -> None:
    world = World(1)
    world.agents["n1"].hold, world.pods["n1"] = CROWDED, ("shop/a",)
    world.apply(pods=200, rollout={"drain": {}})
    assert plan(world.settle().fleet()).drains["n1"].evict
    world.settings["frozen"] = True
    decided = plan(world.fleet())
    assert (decided.specs["n1"].frozen, decided.drains) == (True, {})
