"""A profile's `spec.flags`: its revision, its checks, and its way over a fleet."""

import json

import msgspec
import pytest

from kubedial.api.profile import KubeletProfile
from kubedial.api.report import Report, ReportedLayers
from kubedial.engine.release import Release
from kubedial.fleet.model.revisions import build_revision
from kubedial.fleet.model.validation import check_releases, find_rejections
from kubedial.fleet.views.node_forecast import Forecaster, Outcome
from kubedial.fleet.views.plan_preview import preview
from tests.engine.test_review import FACTS, LATEST, layers, pod
from tests.fleet.simulation import World

REMOVE = {"remove": ["max-pods"]}


def profile(**spec):
    document = {"metadata": {"name": "p"}, "spec": {"nodeSelector": {}} | spec}
    return msgspec.convert(document, KubeletProfile)


def errors(**spec):
    made = profile(**spec)
    return find_rejections(made, build_revision(made), [LATEST])


def test_a_profile_without_flags_keeps_the_name_of_its_revision():
    for flags in (None, {}, {"remove": [], "set": {}}):
        assert (
            build_revision(profile(config={"maxPods": 250}, flags=flags)).revision == "ce6a4c7326"
        )


def test_every_spelling_gives_one_revision():
    plain = {"remove": ["max-pods", "v"], "set": {"maximum-dead-containers": "3"}}
    typed = {"remove": ["-v", "--max_pods", "v"], "set": {"--maximum_dead_containers": 3.0}}
    assert build_revision(profile(flags=plain)) == build_revision(profile(flags=typed))
    assert errors(flags=typed) == []
    switch = build_revision(profile(flags={"set": {"log-cadvisor-usage": True}}))
    assert json.loads(switch.content) == {"--log-cadvisor-usage": "true"}


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        ({"set": {"max-pods": 5}}, "Set maxPods under spec.config"),
        ({"set": {"seccomp-default": True}}, "Set seccompDefault under spec.config"),
        ({"set": {"housekeeping-interval": 15}}, "without a unit"),
        ({"set": {"node-labels": {"a": "b"}}}, "key=value,other=value"),
        ({"set": {"runtime-cgroups": "a\tb"}}, "one line"),
        ({"set": {"node-ip": "10.0.0.1"}}, "identity"),
        ({"set": {"storage-driver-password": "hunter2"}}, "credentials"),
        ({"set": {"manifest-url-header=a:hunter2": True}}, "Write manifest-url-header"),
        ({"set": {"lock-file": "/a", "--lock_file": "/b"}}, "set twice"),
        ({"set": {"lock-file": "/a"}, "remove": ["--lock-file"]}, "both set and removed"),
        ({"set": {f"f{n}": 1 for n in range(300)}}, "more than 256"),
        ({"remove": ["maxPods"]}, "Write max-pods"),
        ({"remove": ["max-pods=5"]}, "no value in its name"),
        *(({"remove": [name]}, "cannot be removed") for name in ("config", "root-dir", "help")),
    ],
)
def test_refusals_that_cannot_be_acknowledged(flags, says):
    (error,) = errors(flags=flags, acknowledge=["flag-refused"])
    assert says in f"{error.message}. {error.fix}"
    assert error.field[:2] == ("spec", "flags")
    assert "hunter2" not in repr(error)


def test_an_unknown_flag_gets_the_nearest_name():
    (error,) = errors(flags={"remove": ["v", "max-pod"]})
    assert "max-pods?" in error.fix
    assert error.field == ("spec", "flags", "remove", "1")
    assert errors(flags={"remove": ["max-pod"]}, acknowledge=["flag-unknown"]) == []


@pytest.mark.parametrize("flags", [{"set": {"node-labels": "a=b"}}, {"remove": ["node-labels"]}])
def test_the_plan_says_that_labels_act_only_at_registration(flags):
    world = World(1)
    world.apply("p", flags=flags)
    fleet = world.fleet()
    (planned,) = preview(fleet, [fleet.profiles["p"]], Forecaster({}, ()))
    assert "acts only when a node registers" in " ".join(planned.warnings)


def test_a_flag_is_not_a_field():
    assert [each.rule for each in errors(config={"--max-pods": 5})] == ["field-unknown"]
    assert "spec.flags.remove" in errors(unset=["--max-pods"])[0].fix


def test_a_release_that_lacks_a_flag_takes_its_removal_but_not_a_value():
    def failing(flags):
        made, releases = profile(flags=flags), (LATEST, Release(1, 35))
        found = check_releases(made, build_revision(made), releases)
        return [str(release) for release in releases if found[release]]

    assert failing({"remove": ["pod-infra-container-image"]}) == []
    assert failing({"set": {"pod-infra-container-image": "pause"}}) == ["1.35"]


def test_profiles_that_disagree_on_a_flag_need_two_priorities():
    world = World(1)
    world.apply("a", flags={"set": {"housekeeping-interval": "15s"}})
    world.apply("b", flags={"remove": ["housekeeping-interval"]})
    assert "Conflicted" in world.run().conditions("b")
    world.apply("b", flags={"remove": ["housekeeping-interval"]}, priority=1)
    assert world.run().agents["n1"].values == {"--housekeeping-interval": None}


def test_an_old_agent_gets_no_flags_until_it_is_upgraded():
    world = World(2)
    world.agents["n1"].features = ()
    world.answer("n1")
    world.apply("p", 150, flags=REMOVE)
    (problem,) = world.run().status("p").problems
    assert (problem.reason, problem.nodes, world.order) == ("AgentTooOld", ("n1",), ["n2"])
    world.agents["n1"].features = world.agents["n2"].features
    assert "Ready" in world.run().conditions("p")
    joined = world.add_node("new", features=())
    assert (world.run().order, joined.values) == (["n2", "n1"], {})


def test_the_plan_tells_nodes_apart_by_their_flags():
    def report(*flags, **more):
        reported = ReportedLayers.of(layers(flags=flags))
        return Report(kubelet_version="v1.34.0", layers=reported, facts=FACTS, **more)

    world = World(3)
    world.apply("p", flags=REMOVE)
    reports = {
        "n1": report("--max-pods=58"),
        "n2": report(),
        "n3": report("--max-pods=58", flags_unavailable="k3s embeds its kubelet"),
    }
    fleet = world.fleet()
    (planned,) = preview(fleet, [fleet.profiles["p"]], Forecaster(reports, ()))
    assert {group.nodes: group.outcome for group in planned.groups} == {
        ("n1",): Outcome.RESTART,
        ("n2",): Outcome.NO_RESTART,
        ("n3",): Outcome.HELD,
    }
    removal = next(group.flags for group in planned.groups if group.nodes == ("n1",))
    assert [(each.flag, each.before, each.after) for each in removal] == [
        ("--max-pods", "58", None)
    ]


def test_the_plan_shows_what_a_removal_uncovers_and_the_pods_that_it_would_cost():
    reported = ReportedLayers.of(layers("maxPods: 1", flags=["--max-pods=58"]))
    report = Report(kubelet_version="v1.34.0", layers=reported, facts=FACTS)
    world = World(1)
    world.apply("p", flags=REMOVE)
    fleet, pods = world.fleet(), [pod(name, nodeName="n1") for name in "ab"]
    (planned,) = preview(fleet, [fleet.profiles["p"]], Forecaster({"n1": report}, pods))
    (group,) = planned.groups
    assert [(each.field, each.before, each.after) for each in group.changes] == [("maxPods", 58, 1)]
    assert (group.outcome, group.remarks[0].rule, len(group.pods)) == (Outcome.HELD, "pod-slots", 1)
