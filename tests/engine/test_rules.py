"""Errors. The expected verdicts are those that `python -m tools.confirm` gets from kubelets."""

import json
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kubedial.engine.facts import HostFacts, NumaNode
from kubedial.engine.layers import DropInFolder, File, Layers
from kubedial.engine.loading.config_file import HEADER
from kubedial.engine.release import Release
from kubedial.engine.schema import DEFAULT_RELEASE, RELEASES, Field, schema_for
from kubedial.engine.validation import check_fragment, validate
from sandbox import Sandbox
from tools.confirm.bench import Bench, ask_early
from tools.confirm.cases import all_cases

CASES = list(all_cases())


def errors(findings):
    return [finding for finding in findings if finding.severity == "error"]


def file(path, text):
    return File(
        path, f"apiVersion: {HEADER['apiVersion']}\nkind: {HEADER['kind']}\n{text}".encode()
    )


def layers(base="", *drop_ins, flags=()):
    files = tuple(file(f"/d/{number}.conf", text) for number, text in enumerate(drop_ins))
    return Layers(
        config=file("/kubelet.conf", base), drop_ins=DropInFolder("/d", files), flags=flags
    )


@pytest.mark.parametrize("release", RELEASES, ids=str)
def test_each_case_breaks_its_own_rule_and_no_other(release):
    wrong = {}
    for case in (each for each in CASES if each.applies_to(release) and not each.host):
        found = {finding.rule for finding in errors(validate(case.layers(), release))}
        if found != ({case.rule} if case.stops else set()):
            wrong[str(case)] = found
    assert wrong == {}


@pytest.mark.parametrize("release", RELEASES, ids=str)
def test_the_defaults_raise_nothing(release):
    assert validate(layers(), release) == ()


def test_problems_of_loading_and_of_the_rules_come_together():
    text = "maxPods: many\nport: -1\nevictionSoft: {pid.available: 5%}\nmaxPod: 3"
    found = [(f.rule, f.origin.line) for f in validate(layers(text), DEFAULT_RELEASE)]
    assert found == [
        ("wrong-type", 3),
        ("value-out-of-range", 4),
        ("eviction-grace-missing", 5),
        ("field-unknown", 6),
    ]


@pytest.mark.parametrize(
    ("given_layers", "rule"),
    [
        (layers("cpuManagerPolicy: static\nkubeReserved: {cpu: 1}"), "wrong-type"),
        (layers("cpuManagerPolicy: static", "kubeReserved: {cpu: '1'"), "file-syntax"),
    ],
)
def test_what_could_not_be_loaded_causes_no_second_error(given_layers, rule):
    assert [finding.rule for finding in validate(given_layers, DEFAULT_RELEASE)] == [rule]


@pytest.mark.parametrize(
    ("given_layers", "field", "source"),
    [
        (layers("imageGCHighThresholdPercent: 50"), "imageGCHighThresholdPercent", "/kubelet.conf"),
        (
            layers("imageGCLowThresholdPercent: 60", "imageGCHighThresholdPercent: 50"),
            "imageGCHighThresholdPercent",
            "/d/0.conf",
        ),
        (
            layers("", "imageGCHighThresholdPercent: 50", "imageGCLowThresholdPercent: 60"),
            "imageGCLowThresholdPercent",
            "/d/1.conf",
        ),
        (
            layers("", "imageGCLowThresholdPercent: 60", flags=("--image-gc-high-threshold=50",)),
            "imageGCHighThresholdPercent",
            "--image-gc-high-threshold",
        ),
    ],
)
def test_the_highest_layer_involved_takes_the_blame(given_layers, field, source):
    (error,) = errors(validate(given_layers, DEFAULT_RELEASE))
    assert (error.field, error.origin.source) == ((field,), source)


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("evictionHard: {nodefs.avaliable: 5%}", "Did you mean nodefs.available?"),
        ("systemReserved: {memory: 2 gb}", "Write 2Gi."),
        ("containerLogMaxSize: 1.5Gi", "Write it as 1536Mi."),
        ("tlsCipherSuites: [ECDHE-RSA-AES256-GCM-SHA384]", "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384"),
        ("featureGates: {MemoryQOS: true}", "Did you mean MemoryQoS?"),
        ("memoryManagerPolicy: Static\nkubeReserved: {memory: 1Gi}", "{memory: 1124Mi}"),
    ],
)
def test_the_fix_names_the_right_value(text, fix):
    assert fix in errors(validate(layers(text), DEFAULT_RELEASE))[0].fix


def test_a_release_newer_than_the_tables_may_have_gates_that_they_lack():
    found = validate(layers("featureGates: {FromTheFuture: true}"), Release(1, 99))
    assert {(f.rule, f.severity) for f in found} == {
        ("release-unknown", "warning"),
        ("gate-unknown", "warning"),
    }


def test_a_flood_of_bad_entries_is_cut_short():
    gates = json.dumps({f"Gate{number}": True for number in range(2000)})
    assert 0 < len(validate(layers(f"featureGates: {gates}"), DEFAULT_RELEASE)) < 2000


_WORDS = st.sampled_from(
    [
        *("", " ", "0", "-1", "1e999", "9" * 30, "1Ei", "NaN%", "1e39%", "%", ".", "0-65536"),
        *("static", "Static", "none", "true", "/", "//[", "a/*", "\u0663", "\x1b", "1.5Gi", "+.Ki"),
        *("cpu", "memory", "memory.available", "nodefs.available", "kube-reserved", "restricted"),
        *("strict-cpu-reservation", "max-allowable-numa-nodes", "AllBeta"),
    ]
)


def values_for(field: Field):
    if field.kind == "struct":
        members = {name: values_for(each) for name, each in field.fields.items()}
        return st.fixed_dictionaries({}, optional=members)
    if field.kind == "list":
        return st.lists(values_for(field.element), max_size=2)
    if field.kind == "map":
        return st.dictionaries(_WORDS, values_for(field.element), max_size=3)
    by_kind = {
        "bool": st.booleans(),
        "string": _WORDS,
        "quantity": st.sampled_from(["0", "-1", "1Mi", "1e99"]),
        "duration": st.sampled_from(["0s", "-1s", "1ns", "2000000h"]),
    }
    return st.none() | by_kind.get(field.kind, st.sampled_from([0, -1, 1, 2**31 - 1]))


_CONFIGS = values_for(schema_for(RELEASES[-1]).root)
_FACTS = st.builds(
    HostFacts,
    online_cpus=_WORDS,
    numa_nodes=st.just((NumaNode(0, 0),)),
    memory_bytes=st.sampled_from([0, -1, 2**70]),
    ephemeral_storage_bytes=st.just(1),
    pod_cidrs=st.tuples(_WORDS),
    cpu_manager_state=_WORDS | st.just('{"policyName":"static","defaultCpuSet":"x"}'),
    memory_manager_state=_WORDS,
)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(_CONFIGS, st.sampled_from(RELEASES), _FACTS)
def test_odd_values_give_findings_and_never_an_exception(config, release, facts):
    base = File("/config.json", json.dumps(HEADER | config).encode())
    findings = validate(Layers(config=base), release, facts) + check_fragment(config, release)
    assert all(finding.message and finding.fix for finding in findings)


@pytest.mark.real
@pytest.mark.parametrize("release", [Release(1, 29), DEFAULT_RELEASE], ids=str)
def test_early_checks_of_a_real_kubelet_agree(release):
    rules = ("image-gc-order", "shutdown-order", "taint-invalid", "gate-locked", "cpu-list-invalid")
    for case in (c for c in CASES if c.rule in rules and c.stops and c.applies_to(release)):
        assert ask_early(case, release).confirms(case), str(case)


@pytest.mark.real
def test_late_checks_of_a_real_kubelet_agree():
    first_of = {
        "eviction-grace-missing": (True, False),
        "tls-cipher-missing": (True,),
        "capacity-exceeded": (True,),
        "checkpoint-stale": (True,),
    }
    with Sandbox(f"rules-test-{os.getpid()}") as sandbox:
        bench = Bench(sandbox.add_node("bench"))
        for rule, verdicts in first_of.items():
            for stops in verdicts:
                case = next(each for each in CASES if (each.rule, each.stops) == (rule, stops))
                outcome = bench.try_case(case, DEFAULT_RELEASE)
                assert outcome.confirms(case), f"{case}: {outcome}"
