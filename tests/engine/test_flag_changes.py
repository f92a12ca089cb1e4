"""What removing or setting a flag does to the other layers, and to an upgrade."""

from kubedial.engine.change.compose import compose, compose_values
from kubedial.engine.change.policy import Policy, find_unsafe_remainder, policy_objection
from kubedial.engine.change.upgrade_filter import find_values_to_omit
from kubedial.engine.layers import DropInFolder, Layers
from kubedial.engine.schema import RELEASES, schema_for
from tests.engine.test_review import FACTS, LATEST, layers, objections, pod, revision, verdict

INTERVAL, OLD = ("--housekeeping-interval",), ("--pod-infra-container-image",)


def test_no_flag_that_has_a_field_can_be_set():
    flags = [flag for release in RELEASES for flag in schema_for(release).flags.values()]
    assert [flag.name for flag in flags if flag.field and flag.edits == "any"] == []


def test_without_a_config_file_a_removal_uncovers_the_open_defaults():
    on = Layers(drop_ins=DropInFolder("/d"), flags=("--anonymous-auth=false", "--read-only-port=0"))
    for flag in ("--anonymous-auth", "--read-only-port"):
        assert policy_objection(Policy(), {(flag,): None}, on, LATEST).reason == "PolicyForbids"
    moved = {("--anonymous-auth",): None, ("authentication", "anonymous", "enabled"): False}
    assert policy_objection(Policy(), moved, on, LATEST) is None


def test_a_removal_goes_if_the_value_that_made_it_safe_is_left_out():
    on = layers("readOnlyPort: 10255", flags=["--read-only-port=0"])
    kept = {("--read-only-port",): None, OLD: None}
    more = find_unsafe_remainder(Policy(), kept | {("readOnlyPort",): 0}, kept, on, LATEST)
    assert [each.field for each in more] == [("--read-only-port",)]


def test_a_flag_without_a_field_can_cost_pods():
    flag = "--experimental-allocatable-ignore-eviction"
    on = layers("evictionHard: {memory.available: 2Gi}", flags=[flag])
    found = verdict({flag: None}, pod("big", {"memory": "7Gi"}), on=on)
    assert objections(found) == [("pod-requests", "big")]


def test_the_advice_names_what_else_the_masking_flag_sets():
    on = layers(flags=["--kube-reserved=cpu=1,memory=1Gi", "--provider-id=a"])
    values = {("kubeReserved", "cpu"): "2", ("providerID",): "b"}
    reserved, identity = (each.message for each in compose_values(values, on, LATEST).unapplied)
    assert "`flags: {remove: [kube-reserved]}`" in reserved
    assert reserved.endswith("also set kubeReserved.memory.")
    assert "remove:" not in identity


def test_replace_mode_also_unsets_what_a_removed_flag_covered():
    on = layers("maxPods: 7", flags=["--max-pods=58"])
    composed = compose([revision({"--max-pods": None}, replace=True)], on, LATEST, FACTS)
    assert composed.effective.get("maxPods") == 110


def omitted(values, ask):
    return [each.field for each in find_values_to_omit(values, layers(), LATEST, ask)]


def test_the_binary_is_asked_with_the_removals_that_it_needs():
    def ask(values):
        if OLD not in values:
            return f"unknown flag: {OLD[0]}"
        return f"unknown flag: {INTERVAL[0]}" if INTERVAL in values else None

    assert omitted({OLD: None, ("maxPods",): 5, INTERVAL: "15s"}, ask) == [INTERVAL]


def test_a_removal_that_the_binary_refuses_is_left_out():
    values = {("maxPods",): 5, ("--v",): None}
    assert omitted(values, lambda given: "no" if ("--v",) in given else None) == [("--v",)]
