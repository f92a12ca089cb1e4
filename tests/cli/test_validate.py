import json
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest
import yaml
from click.testing import CliRunner

from kubedial.api.profile import KubeletProfile
from kubedial.cli import main
from kubedial.engine.release import Release
from kubedial.fleet.model.revisions import build_revision
from kubedial.fleet.model.validation import find_rejections

HEADER = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
PROFILE = """\
apiVersion: kubedial.io/v1beta1
kind: KubeletProfile
metadata: {{name: {name}}}
spec:
  {selector}: {{}}
  config:
    {config}
"""


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def validate(*arguments, **files):
    for name, text in files.items():
        Path(f"{name}.yaml").write_text(text)
    return CliRunner().invoke(main, ["validate", *arguments], catch_exceptions=False)


def profile(config, name="a", selector="nodeSelector"):
    return PROFILE.format(name=name, selector=selector, config=config)


def findings(result):
    return [each for one in json.loads(result.stdout)["results"] for each in one["findings"]]


def test_an_error_is_shown_at_its_line_with_a_fix():
    result = validate("a.yaml", a=HEADER + "kubeReserved:\n  memory: 1GB  # for the runtime\n")
    assert result.exit_code == 1
    assert result.stdout == (
        'a.yaml:4:3: error: kubeReserved.memory is "1GB", which is not a quantity'
        " [quantity-invalid]\n"
        "    4 |   memory: 1GB  # for the runtime\n"
        "      |   ^^^^^^^^^^^\n"
        "  fix: Write 1Gi.\n"
        "\n"
        "a.yaml fails for kubelet 1.34: 1 error\n"
    )


def test_warnings_fail_only_when_strict():
    assert validate("a.yaml", a=HEADER + "maxPod: 5\n").exit_code == 0
    assert validate("--strict", "a.yaml").exit_code == 1
    assert validate("--strict", "b.yaml", b=HEADER).exit_code == 0


def test_one_bad_file_does_not_hide_the_others():
    result = validate("gone.yaml", "a.yaml", "b.yaml", "c.yaml", a="[", b=HEADER, c="port: -1")
    assert result.stdout.endswith("3 of 4 fail for kubelet 1.34: 3 errors\n")


@pytest.mark.parametrize(("output", "read"), [("json", json.loads), ("yaml", yaml.safe_load)])
def test_the_shape_of_the_data(output, read):
    result = validate("-o", output, "a.yaml", "--", "--max-pods=-1", a=HEADER + "maxPods: 5\n")
    data = read(result.stdout)
    error, *warnings = data["results"][0].pop("findings")
    assert data == {
        "skipped": [],
        "release": "1.34",
        "checkedAgainstBinary": True,
        "valid": False,
        "results": [
            {"name": "a.yaml", "profile": None, "release": "1.34", "valid": False, "facts": None}
        ],
    }
    assert error == {
        "rule": "value-out-of-range",
        "severity": "error",
        "message": "maxPods is -1, but must be 0 or more",
        "fix": "Correct it, or remove it to get the default.",
        "field": "maxPods",
        "file": None,
        "line": None,
        "column": None,
        "flag": "--max-pods",
    }
    assert (warnings[0]["file"], warnings[0]["line"]) == ("a.yaml", 3)


def test_sarif_gives_every_result_a_rule_and_a_relative_file():
    Path("my node.yaml").write_text(HEADER + "port: -1\n")
    result = validate("-o", "sarif", str(Path("my node.yaml").resolve()), "--", "--max-pods=9")
    log = json.loads(result.stdout)
    (run,) = log["runs"]
    assert log["version"] == "2.1.0"
    assert {rule["id"] for rule in run["tool"]["driver"]["rules"]} == {
        each["ruleId"] for each in run["results"]
    }
    file = {"uri": "my%20node.yaml"}
    assert [(r["level"], r["locations"][0]["physicalLocation"]) for r in run["results"]] == [
        ("error", {"artifactLocation": file, "region": {"startLine": 3, "startColumn": 1}}),
        ("warning", {"artifactLocation": file}),
    ]


def test_a_release_without_a_binary_is_marked():
    result = validate("--kubelet-version=1.36", "-o", "json", "a.yaml", a=HEADER)
    assert json.loads(result.stdout)["checkedAgainstBinary"] is False
    assert "not checked against a binary" in result.stderr


def test_each_profile_is_checked_at_its_own_lines():
    bundle = "---\n".join(
        [
            profile("cpuManagerPolicy: static"),
            profile("maxPods: -1", name="b", selector="nodeSelecter"),
            profile("maxPods:", name="c"),
        ]
    )
    found = findings(validate("-o", "json", "a.yaml", a=bundle))
    assert [(f["severity"], f["field"], f["line"]) for f in found] == [
        ("warning", "spec.config.cpuManagerPolicy", 7),
        ("error", "spec.nodeSelecter", 13),
        ("error", "spec.config.maxPods", 15),
        ("warning", "spec.config.maxPods", 23),
    ]


@pytest.mark.parametrize("output", ["text", "json", "sarif"])
@pytest.mark.parametrize(
    "text",
    [
        HEADER + "staticPodURLHeader: {Authorization: hunter2}\n",
        HEADER + "staticPodUrlHeaders: {Authorization: [hunter2]}\n",
        HEADER + "staticPodURLHeader: {Authorization: [hunter2}\n",
        '{"staticPodURLHeader": {"A": ["hunter2"]}, "port": -1}',
        profile("{staticPodURLHeader: {A: [hunter2]}, port: -1}"),
    ],
)
def test_secrets_never_reach_the_output(text, output):
    result = validate("--strict", "-o", output, "a.yaml", a=text)
    assert result.exit_code == 1
    assert "hunter2" not in result.output


def test_a_file_cannot_steer_the_terminal():
    Path("\x1b[2J.yaml").write_text('hairpinMode: "\\e[2J\u202e" # \u202e\n')
    output = CliRunner().invoke(main, ["validate", "\x1b[2J.yaml"], color=True).output
    assert "value-not-allowed" in output
    assert "\x1b[2J" not in output
    assert "\u202e" not in output


def test_a_long_line_is_cut_around_the_fault():
    text = json.dumps({"clusterDomain": "x" * 500, "port": -1, "providerID": "y" * 500})
    _, excerpt, marks, *_ = validate("a.yaml", a=text).stdout.split("\n")
    assert len(excerpt) < 110
    assert excerpt[marks.index("^") : len(marks)] == '"port": -1'


def test_facts_from_a_file():
    result = validate("--facts=host.yaml", "-o", "json", "a.yaml", a=HEADER, host="swapOn: true")
    assert [each["rule"] for each in findings(result)] == ["swap-on"]


@pytest.mark.parametrize(
    "facts", ["swap: true", "memoryBytes: 8Gi", "onlineCpus: all", "[]", "", "{"]
)
def test_bad_facts_are_refused(facts):
    result = validate("--facts=host.yaml", "a.yaml", a=HEADER, host=facts)
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr.startswith("error: host.yaml")


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_this_hosts_facts_can_be_saved_and_used_again():
    live = validate("--host", "-o", "json", "a.yaml", a=HEADER + "kubeReserved: {memory: 1Ei}")
    assert "capacity-exceeded" in [each["rule"] for each in findings(live)]
    facts = json.dumps(json.loads(live.stdout)["results"][0]["facts"])
    assert validate("--facts=host.yaml", "-o", "json", "a.yaml", host=facts).stdout == live.stdout


@pytest.mark.parametrize(
    "arguments", [(), ("--host", "--facts=a", "a"), ("--kubelet-version=1.20", "a")]
)
def test_wrong_usage(arguments):
    assert validate(*arguments).exit_code == 2


def test_a_clean_run_imports_nothing_heavy():
    Path("a.yaml").write_text(HEADER)
    command = [sys.executable, "-X", "importtime", "-m", "kubedial", "validate", "a.yaml"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.split("\n")}
    assert "kubedial.engine.rules" in imported
    assert imported.isdisjoint({"rich", "urllib3", "ssl", "kubedial.api", "importlib.metadata"})
    assert imported.isdisjoint({"kubedial.engine.formats", "tomllib", "email"})


def test_a_good_file_pays_for_no_slow_import():
    command = [sys.executable, "-Ximporttime", "-m", "kubedial", "validate", "-"]
    done = subprocess.run(
        command, input="maxPods: 50\n", capture_output=True, text=True, check=True
    )
    imported = set(done.stderr.split())
    assert "kubedial.engine.validation" in imported
    assert not imported & {
        "rich",
        "urllib3",
        "kubedial.engine.redaction",
        "kubedial.engine.formats",
    }


def whole(name="a", **spec):
    spec = ({} if "nodeNames" in spec else {"nodeSelector": {}}) | spec
    header = {"apiVersion": "kubedial.io/v1beta1", "kind": "KubeletProfile"}
    return yaml.safe_dump(header | {"metadata": {"name": name}, "spec": spec})


def rules(*arguments, **files):
    result = validate("-o", "json", *arguments, *(f"{name}.yaml" for name in files), **files)
    found = findings(result)
    assert result.exit_code == any(each["severity"] == "error" for each in found)
    return [(each["severity"], each["rule"]) for each in found]


@pytest.mark.parametrize(
    ("spec", "rule"),
    [
        ({"config": {"maxPod": 5}}, "field-unknown"),
        ({"config": {"maxpods": 5}}, "field-wrong-case"),
        ({"config": {"logging": {"verbosty": 5}}}, "field-unknown"),
        ({"config": {"maxPods": -1}}, "value-out-of-range"),
        ({"unset": ["maxPod"]}, "field-unknown"),
        ({"mode": "Replace"}, "replace-unsupported"),
        ({"config": {"providerID": "x" * 40000}}, "profile-malformed"),
    ],
)
def test_a_profile_fails_exactly_if_the_controller_rejects_it(spec, rule):
    release = "1.31" if "mode" in spec else "1.34"
    for acknowledge in ([], [rule]):
        text = whole(acknowledge=acknowledge, **spec)
        decoded = msgspec.convert(yaml.safe_load(text), KubeletProfile)
        rejected = find_rejections(decoded, build_revision(decoded), [Release.parse(release)])
        errors = [r for s, r in rules(f"--kubelet-version={release}", a=text) if s == "error"]
        assert errors == [each.rule for each in rejected]
        assert acknowledge or rule in errors


def test_an_unknown_name_under_unset_is_shown_at_its_entry():
    (found,) = findings(validate("-o", "json", "a.yaml", a=whole(unset=["maxPods", "maxPod"])))
    assert (found["field"], found["line"]) == ("spec.unset.1", 9)


def test_a_profile_is_checked_for_a_release_that_it_selects():
    config = {"featureGates": {"DevicePluginCDIDevices": True}}
    assert [severity for severity, _ in rules(a=whole(config=config))] == ["error"]
    assert "error" not in dict(rules(a=whole(config=config, kubeletVersions="<1.34")))


def labels(*requirements, **equal):
    tests = [{"key": "pool", "operator": each, "values": values} for each, *values in requirements]
    return {"nodeSelector": {"matchLabels": equal, "matchExpressions": tests}}


@pytest.mark.parametrize(
    ("one", "other", "sure"),
    [
        ({}, {}, True),
        ({}, {"priority": 1}, False),
        ({}, {"config": {"maxPods": 50}}, False),
        ({}, {"config": {}, "unset": ["maxPods"]}, True),
        ({}, labels(pool="a"), True),
        (labels(pool="a"), labels(pool="a", zone="z"), True),
        (labels(pool="a"), labels(pool="b"), False),
        (labels(pool="a"), labels(zone="z"), False),
        (labels(pool="a"), labels(["In", "a", "b"]), True),
        (labels(pool="a"), labels(["Exists"]), True),
        (labels(pool="a"), labels(["NotIn", "b"]), True),
        (labels(pool="a"), labels(["NotIn", "a"]), False),
        (labels(["In", "a", "b"]), labels(["In", "b", "c"]), False),
        ({}, labels(["DoesNotExist"], pool="a"), False),
        ({"nodeNames": ["x", "w"]}, {"nodeNames": ["w", "z"]}, True),
        ({"nodeNames": ["x"]}, {"nodeNames": ["w"]}, False),
        ({"nodeNames": ["x"]}, {}, True),
        ({"nodeNames": ["x"]}, labels(pool="a"), False),
        ({"kubeletVersions": "1.33"}, {}, True),
        ({"kubeletVersions": "<=1.33"}, {"kubeletVersions": ">=1.34"}, False),
        ({"kubeletVersions": "1.33"}, labels(pool="a"), False),
    ],
)
def test_only_profiles_that_surely_share_nodes_are_in_conflict(one, other, sure):
    a = whole("a", **{"config": {"maxPods": 50}} | one)
    b = whole("b", **{"config": {"maxPods": 60}} | other)
    expected = [("error", "profile-conflict")] * 2 * sure
    assert rules(a=a, b=b) == rules(both=f"{a}---\n{b}") == expected


def test_two_profiles_may_not_have_one_name_but_a_file_may_be_given_twice():
    assert rules(a=whole(), b=whole()) == [("error", "profile-duplicate")] * 2
    assert rules("a.yaml", a=whole()) == []


def test_what_the_node_policy_refuses_is_a_warning_with_the_line_that_permits_it():
    result = validate("-o", "json", "a.yaml", a=profile("maxPods: 50\n    readOnlyPort: 10255"))
    (found,) = findings(result)
    assert (result.exit_code, found["rule"], found["line"]) == (0, "policy-forbids", 8)
    Path("policy").write_text(found["fix"].partition("on each node: ")[2])
    assert validate("--strict", "--policy=policy", "a.yaml").exit_code == 0
    assert rules(a=profile("readOnlyPort: 0")) == []
    assert "cannot be used as a policy" in validate("--policy=gone", "a.yaml").stderr


@pytest.mark.parametrize("output", ["text", "sarif"])
def test_each_fault_of_profiles_is_named_in_every_output(output):
    a, b = profile("{maxPod: 1, maxPods: 50, readOnlyPort: 1}"), profile("maxPods: 60", name="b")
    shown = validate("-o", output, "a.yaml", "b.yaml", "c.yaml", a=a, b=b, c=b).stdout
    for rule in ("field-unknown", "profile-conflict", "profile-duplicate", "policy-forbids"):
        assert (f"[{rule}]" if output == "text" else f'"id": "{rule}"') in shown
