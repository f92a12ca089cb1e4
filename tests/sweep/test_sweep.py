"""That the sweep leaves nothing out, hides nothing in a group, and tells a loss from none."""

import pytest

from kubedial.engine.schema import schema_for
from kubedial.errors import UsageError
from tools.sweep.cases import RELEASE, Case, all_cases, build_config, find_cases, group_cases, split
from tools.sweep.checks import Resident, losses
from tools.sweep.results import Outcome, Result, Results


@pytest.fixture(scope="module")
def cases():
    return all_cases()


def paths_in(value, path=()):
    yield path
    if isinstance(value, dict):
        for key, member in value.items():
            yield from paths_in(member, (*path, key))
    elif isinstance(value, list):
        for item in value:
            yield from paths_in(item, path)


def test_every_field_and_gate_of_the_release_is_set_by_some_profile(cases):
    schema = schema_for(RELEASE)
    wanted = {field.path for field in schema.walk()} | {("featureGates", g) for g in schema.gates}
    found = {path for group in group_cases(cases) for path in paths_in(build_config(group))}
    assert not wanted - found


def test_a_field_without_values_is_an_error():
    with pytest.raises(UsageError, match="maxPods"):
        find_cases({})


def test_each_case_is_in_one_group_whose_profile_has_its_value(cases):
    groups = group_cases(cases)
    assert sorted(case.name for group in groups for case in group) == sorted(
        {case.name for case in cases}
    )
    for group in groups:
        merged = {field: value for case in group for field, value in case.settings.items()}
        assert all(case.settings.items() <= merged.items() for case in group)
        assert len(group) == 1 or not any(case.alone for case in group)
        assert len({case.is_gate for case in group}) == 1


def test_a_group_is_split_by_what_the_message_names_or_else_in_halves():
    group = a, b, c, d = [
        Case(field, 1, {}, alone=False) for field in ("port", "healthzPort", "logging.format", "x")
    ]
    assert split(group, "healthzPort and logging.format are wrong") == [[a, d], [b], [c]]
    assert split(group, "the kubelet exits") == [[a, b], [c, d]]
    assert split([a, b], "port equals healthzPort") == [[a], [b]]


@pytest.mark.parametrize(
    ("change", "loss"),
    [
        ({}, []),
        ({"uid": "other"}, ["pod web is gone"]),
        ({"phase": "Failed"}, ["pod web is Failed"]),
        ({"containers": ("b",)}, ["a container of pod web was stopped or restarted"]),
        ({"processes": ()}, ["a container of pod web was stopped or restarted"]),
    ],
)
def test_a_pod_must_keep_its_containers_and_their_processes(change, loss):
    web = Resident("uid", "Running", ("a",), ("41",))
    assert list(losses({"web": web}, {"web": web._replace(**change)})) == loss


def test_a_wrong_group_counts_until_a_part_of_it_explains_it(tmp_path):
    file = tmp_path / "results.jsonl"
    file.touch()
    results = Results(file)
    results.add(group := Result(cases=("a", "b", "c"), outcome=Outcome.WRONG))
    results.add(promoted := Result(cases=("a", "b"), outcome=Outcome.PROMOTED))
    assert results.wrong() == [group]
    assert Results(file).by_case() == {"a": promoted, "b": promoted}
    results.add(culprit := Result(cases=("c",), outcome=Outcome.WRONG))
    assert Results(file).wrong() == [culprit]
