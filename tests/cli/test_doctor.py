"""Each reason that a profile is not on a node, brought about in a simulated fleet."""

import pytest
from msgspec.structs import replace

from kubedial.api.nodeconfig import FREEZE_ANNOTATION, Drift, NodeError, UnappliedValue
from kubedial.api.profile import PAUSE, UNDO, ConfigMapRef
from kubedial.api.reasons import REASONS
from kubedial.fleet.views.doctor import diagnose, find_remedy
from tests.fleet.simulation import BAD, World

AT_RISK = NodeError(reason="PodsAtRisk", message="no room", rule="pod-slots", needs_drain=True)
MASKED = UnappliedValue(field="maxPods", rule="value-masked", message="a flag wins")
SUNDAYS = [{"days": ["Sun"], "start": "01:00", "end": "02:00"}]


def applied(world, seconds=86400, pods=150, **spec):
    revision = world.apply(pods=pods, **spec)
    world.run(seconds)
    return revision


def quirk(node="n3", seconds=86400, **quirks):
    def arrange(world):
        vars(world.agents[node]).update(quirks)
        world.answer(node)
        applied(world, seconds)

    return arrange


def reporting(world, **status):
    world.configs["n3"] = replace(
        world.configs["n3"], status=replace(world.configs["n3"].status, **status)
    )


def silenced(world, **status):
    world.agents["n3"].alive = False
    reporting(world, **status)


def labelled(world, **metadata):
    world.patch_node("n3", {"metadata": metadata})


def from_a_missing_config_map(world):
    applied(world)
    source = ConfigMapRef(namespace="a", name="b", kubelet_config_key="c")
    spec = replace(world.profiles["p"].spec, config={}, config_map=source)
    world.profiles["p"] = replace(world.profiles["p"], spec=spec)


def case(cause, state, next_step, *steps, node="n3"):
    return pytest.param(cause, state, next_step, steps, node, id=f"{cause}-{next_step[:20]}")


@pytest.mark.parametrize(
    ("cause", "state", "next_step", "steps", "node"),
    [
        case("Promoted", "ok", "", applied),
        case(
            "NotSelected",
            "blocked",
            "label node n3 a=b",
            lambda w: applied(w, nodeSelector={"matchLabels": {"a": "b"}}),
        ),
        case("NotSelected", "blocked", "Add it", lambda w: applied(w, nodeNames=["n1"])),
        case("NotSelected", "blocked", "upgrade", lambda w: applied(w, kubeletVersions="<1.33")),
        case("InvalidConfiguration", "blocked", "validate", lambda w: applied(w, pods=-1)),
        case("SourceUnavailable", "blocked", "ConfigMap", from_a_missing_config_map),
        case("Conflict", "blocked", "plan", lambda w: w.apply("q", 9), applied),
        case("Overridden", "warning", "priority", lambda w: w.apply("q", 9, priority=1), applied),
        case(
            "FleetFrozen",
            "blocked",
            "thaw --all",
            lambda w: w.settings.update(frozen=True),
            applied,
        ),
        case("Paused", "blocked", "resume p", lambda w: w.annotate(PAUSE, applied(w, 1))),
        case("Undone", "blocked", "retry p", lambda w: w.annotate(UNDO, applied(w)), World.run),
        case(
            "AwaitingApproval",
            "blocked",
            "approve p",
            lambda w: applied(w, rollout={"requireApproval": True}),
        ),
        case(
            "OutsideWindow",
            "waiting",
            "windows",
            lambda w: applied(w, rollout={"windows": SUNDAYS}),
        ),
        case("RolloutFailed", "blocked", "retry p", lambda w: applied(w, pods=BAD)),
        case("KubeletCrashed", "blocked", "Correct", lambda w: applied(w, pods=BAD), node="n1"),
        case(
            "KubeletCrashed",
            "blocked",
            "undo p",
            quirk("n1", verdict="Inconclusive"),
            node="n1",
        ),
        case("NodeFault", "blocked", "Repair", quirk("n1", verdict="NodeFault"), node="n1"),
        case("Inconclusive", "blocked", "undo p", quirk("n1", verdict="Inconclusive")),
        case("Trial", "waiting", "", lambda w: applied(w, 1), node="n1"),
        case("CanaryFirst", "waiting", "status p", lambda w: applied(w, 1)),
        case("NoFreeSlot", "waiting", "maxUnavailable", lambda w: applied(w, 700)),
        case(
            "OtherChange",
            "waiting",
            "status n1",
            lambda w: w.apply("q", config={"eventBurst": 1}),
            World.settle,
            lambda w: applied(w, 1),
            node="n1",
        ),
        case(
            "ControlPlaneLast",
            "waiting",
            "workers",
            lambda w: labelled(w, labels={"node-role.kubernetes.io/control-plane": ""}),
            lambda w: applied(w, 700),
        ),
        case("Removing", "waiting", "", applied, World.delete, World.settle),
        case("NoAgent", "blocked", "agent install", lambda w: silenced(w, state=""), applied),
        case(
            "NoAgent",
            "blocked",
            "agent install",
            lambda w: silenced(w, state="Uninstalled"),
            applied,
        ),
        case("AgentSilent", "blocked", "systemctl status", silenced, applied),
        case("Down", "blocked", "describe node n3", lambda w: w.set_power("n3", False), applied),
        case("Down", "warning", "describe node n3", applied, lambda w: w.set_power("n3", False)),
        case(
            "Lost",
            "blocked",
            "retry p",
            lambda w: applied(w, 1),
            lambda w: w.set_power("n1", False),
            World.run,
            node="n1",
        ),
        case(
            "Frozen",
            "blocked",
            "thaw n3",
            lambda w: labelled(w, annotations={FREEZE_ANNOTATION: "true"}),
            applied,
        ),
        case("AgentPaused", "blocked", "agent resume", quirk(paused=True)),
        case(
            "PodsAtRisk",
            "blocked",
            "drain to {}. To go ahead anyway, add pod-slots",
            quirk(hold=AT_RISK),
        ),
        case("PendingEdits", "blocked", "restart p", quirk(pending_edits=True)),
        case(
            "FromTheFuture",
            "blocked",
            "journalctl",
            quirk(hold=NodeError(reason="FromTheFuture", message="{x}")),
        ),
        case(
            "ValueMasked", "blocked", "flag", applied, lambda w: reporting(w, unapplied=(MASKED,))
        ),
        case(
            "WouldNotStart",
            "blocked",
            "next starts",
            applied,
            lambda w: reporting(w, drift=(Drift(kind="WouldNotStart", message="x"),)),
        ),
    ],
)
def test_each_cause_is_named_with_what_to_do(cause, state, next_step, steps, node):
    world = World(3)
    for step in steps:
        step(world)
    (found,) = diagnose(world.fleet(), "p", [node])
    assert (found.cause, found.state, found.nodes) == (cause, state, (node,))
    assert next_step in found.fix
    assert found.message


def test_a_node_with_a_fault_of_its_own_in_a_paused_rollout_has_both_said():
    world = World(3)
    world.set_power("n3", False)
    world.annotate(PAUSE, applied(world, 1))
    found = {each.cause: each.nodes for each in diagnose(world.fleet(), None, [])}
    assert found == {"Paused": ("n2", "n3"), "Down": ("n3",), "Trial": ("n1",)}


def test_an_undo_that_is_under_way_is_not_advised_a_retry():
    world = World(3)
    world.annotate(UNDO, applied(world))
    undone = [each for each in diagnose(world.fleet(), None, []) if each.cause == "Undone"]
    assert [("rollout retry" in each.fix, "finish" in each.fix) for each in undone] == [
        (False, True)
    ]


def test_a_profile_for_no_node_is_blocked_and_names_the_misspelt_one():
    world = World(1)
    applied(world, nodeNames=["n9"])
    assert [d.cause for d in diagnose(world.fleet(), None, [])] == ["NoNodesSelected", "NoSuchNode"]
    assert [d.state for d in diagnose(world.fleet(), None, ["n1"])] == ["ok"]


def test_every_hold_has_its_own_remedy():
    holds = [name for name, reason in REASONS.items() if reason.kind == "hold"]
    assert len(holds) > 10
    assert [name for name in holds if not find_remedy(name, "p", "n")] == []


def test_a_rule_that_does_not_exist_is_named():
    world = World(1)
    applied(world, acknowledge=["pod-slot", "pod-slots"])
    warning, _ = diagnose(world.fleet(), None, [])
    assert (warning.cause, warning.fix) == ("UnknownRule", "Did you mean pod-slots?")


def test_a_stored_profile_with_an_empty_rule_reaches_no_node():
    world = World(1)
    applied(world, acknowledge=[""])
    assert (world.order, world.ready().reason) == ([], "InvalidConfiguration")
    assert "spec.acknowledge[0] is empty" in world.ready().message
