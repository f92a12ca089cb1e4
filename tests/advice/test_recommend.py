"""What `recommend` advises for made-up fleets."""

import random

import msgspec
import pytest
from click.testing import CliRunner

from kubedial.api.host_use import HostUse
from kubedial.cli import main
from kubedial.engine.change.pod_risk.amounts import read_quantity
from kubedial.engine.loading.defaults import eviction_defaults
from kubedial.fleet.model.capacity import Measurement
from tests.advice.clusters import (
    CONTROL_PLANE,
    GIB,
    MIB,
    RELEASE,
    TYPE,
    Cluster,
    level,
    measured,
    one,
)
from tests.fleet.lies import anything


def test_the_busiest_host_sets_the_reservation_with_a_margin():
    cluster = one().add("n2", use=measured(3200))
    assert cluster.reserved() == 4000 * MIB
    assert "n2 uses 3200Mi outside pods (99th percentile), plus 25%" in str(
        cluster.advise()[0].reasons
    )


def test_a_quiet_host_gets_the_formula_which_grows_with_max_pods():
    assert one().reserved() == 1632 * MIB
    assert one(maxPods=250).reserved() == 3184 * MIB
    assert one(maxPods=250, podsPerCore=10).reserved() == 864 * MIB
    assert one(use=Measurement()).reserved() == 1632 * MIB


def test_a_node_that_was_measured_nearly_empty_gets_room_for_its_other_pods():
    assert one(use=measured(3200, pods=level(14))).reserved() == (4000 + 96 * 11) * MIB


def test_pressure_widens_the_margin_and_keeps_a_reservation_from_falling():
    assert one(use=measured(3200, memory_pressure=level(20))).reserved() == 4800 * MIB
    high = {"systemReserved": {"memory": "6Gi"}}
    assert one(use=measured(memory_pressure=level(20)), **high).reserved() == 6 * GIB


def test_a_hosts_bursts_raise_the_eviction_threshold():
    hard = one(use=measured(400, peak_mib=800)).config()["evictionHard"]
    assert hard == eviction_defaults(RELEASE) | {"memory.available": "500Mi"}


def test_thresholds_that_a_node_has_are_kept_and_missing_defaults_come_back():
    own = {"memory.available": "10%", "nodefs.available": "20%"}
    assert one(evictionHard=own).config()["evictionHard"] == eviction_defaults(RELEASE) | own
    off = one(evictionHard={"memory.available": "0%"})
    assert off.config()["evictionHard"]["memory.available"] == "292Mi"


@pytest.mark.parametrize(
    ("use", "expected_mib"),
    [
        (measured(days=7), 1632),
        (measured(days=6.9), 6144),
        (measured(source="silent agent"), 6144),
        (measured(days=0, source="kubelet"), 6144),
        (measured(memory_bytes=None), 6144),
    ],
)
def test_only_a_long_history_lowers_a_reservation(use, expected_mib):
    reserved = {"kubeReserved": {"memory": "4Gi"}, "systemReserved": {"memory": "2Gi"}}
    assert one(**reserved).add("n2", use=use, **reserved).reserved() == expected_mib * MIB


@pytest.mark.parametrize("seed", range(4))
def test_any_fleet_gets_valid_profiles_that_pick_each_node_once_and_then_stay(seed):
    rng, cluster = random.Random(seed), Cluster()
    for number in range(14):
        gib, labels = rng.choice([0.5, 1, 2, 16, 16.01, 2048]), {}
        labels |= rng.choice([{}, {"pool": "a"}, {"pool": "B_b"}, CONTROL_PLANE])
        labels |= rng.choice([{}, {TYPE: f"m.{int(gib)}"}])
        use = measured(rng.choice([100, 700, 9000]), rng.choice([0, 10]))
        own = rng.choice([{}, {"kubeReserved": {"memory": "100M", "cpu": "0.1"}}])
        cluster.add(f"n{number}", gib=gib, labels=labels, use=use, chosen=number > 1, **own)
    for each in (advice := cluster.advise()):
        cluster.apply(each.proposal.name, each.proposal.build_manifest()["spec"])
        assert cluster.picks(cluster.profiles[-1]) == {member.name for member in each.group}
        assert (
            each.after["memory"] >= sum(m.capacity.find_capacity("memory") for m in each.group) / 2
        )
    assert len(cluster.profiles) == len(advice)
    assert sum(len(each.group) for each in advice) == 12
    assert [k.compose().findings for k in cluster.kubelets if k.compose().findings] == []
    assert all(each.before == each.after for each in cluster.advise())


def test_a_tiny_node_keeps_half_and_a_huge_one_nearly_all():
    tiny = one(gib=1, cpus=1, use=measured(700))
    assert tiny.reserved() == 400 * MIB
    assert "would still use more memory than is kept from pods on n1 (700Mi)" in tiny.warnings()
    (huge,) = one(gib=2048, cpus=256).advise()
    assert huge.after["memory"] / huge.before["memory"] > 0.98


def test_a_control_planes_pods_keep_twice_what_they_have_used():
    use = measured(1000, pod_memory_bytes=level(1500 * MIB))
    assert one(gib=4, use=use).reserved() == 1264 * MIB
    assert one(gib=4, use=use, labels=CONTROL_PLANE).reserved() == 880 * MIB


def test_pools_are_selected_by_label_and_anything_else_by_name():
    cluster = Cluster().add("a1", "a2", labels={"pool": "a"}).add("b1", labels={"pool": "b"})
    cluster.add("b2", gib=64, labels={"pool": "b"}).add("plain")
    targets = [each.proposal.target for each in cluster.advise()]
    by_name = [{"nodeNames": [name]} for name in ("b1", "b2", "plain")]
    assert targets == [{"nodeSelector": {"matchLabels": {"pool": "a"}}}, *by_name]


def test_a_selector_leaves_out_control_planes_and_unread_nodes():
    cluster = Cluster().add("w1", "w2", labels={TYPE: "m"})
    cluster.add("cp", labels={TYPE: "m"} | CONTROL_PLANE, chosen=False)
    cluster.add("down", labels={TYPE: "m"}, chosen=False).unread["down"] = "no answer"
    assert cluster.specs()["recommended-m"]["nodeSelector"]["matchExpressions"] == [
        {"key": "node-role.kubernetes.io/control-plane", "operator": "DoesNotExist"},
        {"key": "kubernetes.io/hostname", "operator": "NotIn", "values": ["down"]},
    ]


def test_it_outranks_other_profiles_and_leaves_them_the_values_that_stay():
    config = {"systemReserved": {"memory": "100Mi"}, "kubeReserved": {"memory": "32Mi"}}
    cluster = one().apply("mine", {"nodeSelector": {}, "priority": 10, "config": config})
    (spec,) = cluster.specs().values()
    assert (spec["priority"], spec["config"]["systemReserved"]["memory"]) == (11, "1600Mi")
    assert "kubeReserved" not in spec["config"]
    assert "overrides systemReserved.memory of profile mine" in cluster.warnings()


def test_a_later_run_gives_the_same_profile_but_never_one_that_would_drop_nodes():
    cluster = Cluster().add("n1", "n2", labels={"pool": "a"})
    first = cluster.specs()
    assert cluster.apply("recommended-a", first["recommended-a"]).specs() == first
    cluster.kubelets.pop()  # As with -l.
    ((name, spec),) = cluster.specs().items()
    assert (name != "recommended-a", spec["nodeNames"], spec["priority"]) == (True, ["n1"], 11)


def test_auto_reserve_is_counted_and_left_alone():
    auto = {"nodeSelector": {}, "autoReserve": ["memory"]}
    hungry = one(use=measured(3200)).apply("auto", auto).config()
    assert (hungry["systemReserved"]["memory"], "kubeReserved" in hungry) == ("1338Mi", False)
    assert one().apply("auto", auto).reserved() == 0


def test_an_enforced_reservation_is_never_lowered_and_gets_no_new_limit():
    enforced = {"enforceNodeAllocatable": ["pods", "system-reserved"], "systemReservedCgroup": "/s"}
    config = one(systemReserved={"memory": "6Gi"}, **enforced).config()
    assert config["systemReserved"]["memory"] == "6Gi"
    assert config["kubeReserved"].keys() == {"cpu", "pid"}


def test_reserved_cpus_and_the_static_cpu_manager_keep_their_cpus():
    busy = measured(millicores=level(1500))
    assert one(use=busy).reserved("cpu") == read_quantity("1880m")
    assert one(use=busy, reservedSystemCPUs="0").reserved("cpu") == 0
    static = one(use=busy, cpuManagerPolicy="static", kubeReserved={"cpu": "1"})
    assert static.reserved("cpu") == 1


def test_the_static_memory_manager_gets_a_reserved_memory_that_adds_up():
    entries = [{"numaNode": n, "limits": {"memory": "100Mi"}} for n in (0, 1)]
    static = {"memoryManagerPolicy": "Static", "reservedMemory": entries}
    cluster = one(kubeReserved={"memory": "100Mi"}, **static)
    assert [e["limits"]["memory"] for e in cluster.config()["reservedMemory"]] == ["962Mi"] * 2
    assert cluster.warnings() == ""


def test_it_names_the_pods_that_would_not_fit_and_the_flags_that_would_mask():
    assert one().request("n1", memory="14Gi").warnings() == ""
    crowded = one().request("n1", memory="15Gi").warnings()
    assert "more memory than would be allocatable on n1 (15.0Gi of 14.1Gi)" in crowded
    assert "--system-reserved" in one(flags=["--system-reserved=memory=100Mi"]).warnings()
    assert "--eviction-hard" in one(flags=["--eviction-hard=memory.available<50Mi"]).warnings()


def test_profiles_go_to_stdout_and_all_else_to_stderr(monkeypatch, tmp_path):
    cluster = Cluster().add("n1", "n2", use=measured(days=0.25))
    survey = cluster.survey()._replace(windows=["win"], unread={"down": "no answer"})
    monkeypatch.setattr("kubedial.cli.options.connect", lambda: None)
    monkeypatch.setattr("kubedial.cli.commands.recommend.take_survey", lambda *_: survey)
    result = CliRunner().invoke(main, ["recommend"], catch_exceptions=False)
    assert result.exit_code == 1
    for words in (
        "Agents have measured 2 nodes for 6 hours. The history is short",
        "reserved memory 0Mi -> 1632Mi: the formula for 110 pods",
        "over 2 nodes: loses 3648Mi of memory (11.2%), loses 380m of cpu",
        "no advice for Windows nodes: win",
        "down (no answer)",
    ):
        assert words in result.stderr
    (file := tmp_path / "advice.yaml").write_text(result.stdout)
    checked = CliRunner().invoke(main, ["validate", "--strict", str(file)])
    assert checked.exit_code == 0, checked.output


def test_no_measurement_that_a_node_may_report_takes_more_than_half_of_it():
    rng = random.Random(0)
    for _ in range(30):
        use = anything(rng, msgspec.inspect.type_info(HostUse))
        lie = Measurement(use, "agent", rng.choice([-1, 0, 1, 2**63 - 1]))
        (advice,) = one().add("liar", use=lie).advise()
        assert advice.after["memory"] >= 16 * GIB
        assert advice.after["cpu"] >= 4
