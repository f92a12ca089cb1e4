import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from kubedial.cli import main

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
        "release": "1.34",
        "checkedAgainstBinary": True,
        "valid": False,
        "results": [{"name": "a.yaml", "profile": None, "valid": False, "facts": None}],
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


def test_a_good_file_pays_for_no_slow_import():
    command = [sys.executable, "-Ximporttime", "-m", "kubedial", "validate", "-"]
    done = subprocess.run(
        command, input="maxPods: 50\n", capture_output=True, text=True, check=True
    )
    imported = set(done.stderr.split())
    assert "kubedial.engine.validation" in imported
    assert not imported & {"rich", "urllib3", "kubedial.engine.redaction"}
