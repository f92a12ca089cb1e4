"""`render`, `explain` and `diff`, as an operator calls them."""

import json
import re
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner, Result

from kubedial.cli import main

HEADER = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
LAYERS = "--config config.yaml --config-dir conf.d --flags-file flags.env"


@pytest.fixture(autouse=True)
def node_files(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    Path("conf.d").mkdir()
    Path("config.yaml").write_text(HEADER + "maxPods: 50\nstaticPodPath: pods\n")
    Path("conf.d/10.conf").write_text(HEADER + "maxPods: 60\nstaticPodURLHeader: {A: [s3cr3t]}\n")
    Path("conf.d/20.yaml").write_text(HEADER + "maxPods: 99\n")
    Path("flags.env").write_text('KUBELET_KUBEADM_ARGS="--max-pods=70 --node-ip=10.0.0.1"\n')


def run(arguments: str, stdin: str | None = None, code: int = 0) -> Result:
    result = CliRunner().invoke(main, shlex.split(arguments), stdin, catch_exceptions=False)
    assert result.exit_code == code, result.output
    assert "s3cr3t" not in result.output
    return result


def rows(result: Result) -> list[list[str]]:
    return [re.split(" {2,}", line.strip()) for line in result.stdout.splitlines()]


def test_render_prints_configz_with_a_header_and_warns_on_stderr() -> None:
    result = run(f"render {LAYERS} -o json -- /usr/bin/kubelet --port 1")
    values = json.loads(result.stdout)

    assert (values["kind"], values["maxPods"], values["port"]) == ("KubeletConfiguration", 70, 1)
    assert values["staticPodPath"] == str(Path("pods").absolute())
    assert "conf.d/20.yaml" in result.stderr


def test_what_render_prints_is_the_same_configuration() -> None:
    assert "No change" in run("diff config.yaml -", run("render config.yaml").stdout).stdout


def test_render_leaves_judging_to_validate_but_says_when_to_ask() -> None:
    result = run("render -", HEADER + "maxPods: -1")

    assert "maxPods: -1" in result.stdout
    assert "kubedial validate" in result.stderr
    assert run("render config.yaml").stderr == ""


def test_a_file_is_forgiven_as_an_argument_and_refused_as_config() -> None:
    assert "would refuse <stdin>" in run("render -", "maxPods: 7").stderr
    refused = run("render --config -", "maxPods: 7", code=1)
    assert (refused.stdout, refused.stderr.split(": ")[:2]) == ("", ["error", "<stdin>:1"])


def test_a_profile_is_a_drop_in_over_the_defaults() -> None:
    profile = "kind: KubeletProfile\nspec: {config: {evictionHard: {pid.available: 1%}}}"
    assert len(json.loads(run("render - -o json", profile).stdout)["evictionHard"]) == 6


def test_a_release_without_a_binary_is_marked() -> None:
    assert "not checked" in run("render config.yaml --kubelet-version v1.36.1").stderr


def test_explain_lists_the_files_and_every_layer_of_a_value() -> None:
    table = rows(run(f"explain {LAYERS}"))
    start = table.index(["maxPods", "70", "--max-pods (flags.env:1)"])

    assert table[start + 1 : start + 4] == [
        ["overrides", "60", "conf.d/10.conf:3"],
        ["overrides", "50", "config.yaml:3"],
        ["overrides", "110", "default"],
    ]
    assert ["3", "conf.d/10.conf"] in table
    assert ["conf.d/20.yaml", "its name does not end in .conf"] in table
    assert ["port", "10250", "default"] in table
    assert ["--node-ip", "10.0.0.1", "flags.env:1"] in table


def test_explain_leaves_out_what_only_restates_a_default() -> None:
    Path("config.yaml").write_text(
        f"{HEADER}syncFrequency: 0s\nfileCheckFrequency: 0s\nhealthzPort: 10248\nmaxPods: 50\n"
    )
    Path("conf.d/10.conf").write_text(f"{HEADER}fileCheckFrequency: 5s\nmaxPods: 0\n")
    result = run("explain --config config.yaml --config-dir conf.d")
    table = rows(result)
    start, end = table.index(["Set by a file or flag"]), table.index(["Left at the default"])

    assert table[start + 1 : end - 1] == [
        ["fileCheckFrequency", "5s", "conf.d/10.conf:3"],
        ["overrides", "20s", "default"],
        ["healthzPort", "10248", "config.yaml:5"],
        ["maxPods", "110", "default"],
        ["overrides", "0", "conf.d/10.conf:4"],
        ["overrides", "50", "config.yaml:6"],
    ]
    assert ["syncFrequency", "1m0s", "default"] in table[end:]
    assert "A file sets 1 of these to zero" in result.stdout
    assert ["overrides", "0s", "config.yaml:3"] in rows(run("explain syncFrequency config.yaml"))


@pytest.mark.parametrize("arguments", ["maxPods config.yaml", "config.yaml maxPods"])
def test_explain_takes_a_field_and_a_file_in_either_order(arguments: str) -> None:
    explanation = json.loads(run(f"explain {arguments} -o json").stdout)
    [value] = explanation["values"]

    assert (value["value"], value["origin"]["line"]) == (50, 3)
    assert (explanation["field"]["default"], explanation["field"]["flag"]) == (110, "--max-pods")


def test_explain_describes_a_field_without_any_file() -> None:
    assert ["To change", "needs a drain"] in rows(run("explain cpuManagerPolicy"))
    assert ["Type", "string"] in rows(run("explain registerWithTaints.key"))
    assert ["Flag", "--eviction-hard"] in rows(run("explain evictionHard.memory.available"))


def test_a_files_text_cannot_steer_the_terminal() -> None:
    text = 'clusterDomain: "\\e[2J"\nkubeReserved: {"\\e[2J": a}\n"\\e[2J": 1'
    for command in ("explain -", "diff config.yaml -"):
        result = CliRunner().invoke(main, command.split(), text, color=True)
        assert result.exit_code == 0
        assert "\x1b[2J" not in result.output


def test_diff_groups_changes_by_what_they_need() -> None:
    table = rows(run("diff config.yaml - --exit-code", HEADER + "cpuManagerPolicy: static", code=1))

    assert table[:2] == [["Needs a drain"], ["cpuManagerPolicy", "none -> static", "<stdin>:3"]]
    assert ["maxPods", "50 -> 110", "default"] in table


@pytest.mark.parametrize(
    ("arguments", "field", "after"),
    [
        ("--config config.yaml --to-config-dir conf.d", "maxPods", 60),
        ("--config config.yaml conf.d/20.yaml", "maxPods", 99),
        ("config.yaml --to-flags '--max-pods 1' -- --max-pods=2", "maxPods", 1),
        ("- --to-kubelet-version 1.35", "failCgroupV1", True),
    ],
)
def test_diff_takes_the_second_side_in_several_ways(
    arguments: str, field: str, after: object
) -> None:
    changes = json.loads(run(f"diff -o json {arguments}", HEADER).stdout)["changes"]
    assert {change["field"]: change["after"] for change in changes}[field] == after


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ("render", 2, "nothing to read"),
        ("render none.yaml", 1, "none.yaml: cannot be read: no such file"),
        ("render conf.d", 1, "--config-dir"),
        ("render config.yaml --config config.yaml", 2, "only one"),
        ("render config.yaml --kubelet-version 1.20", 2, "older"),
        ("render config.yaml --max-pods=1", 2, "-- --max-pods"),
        ("render -", 1, "2 kubelet configurations: <stdin>:1, <stdin>:4"),
        ("explain maxPod config.yaml", 2, "Did you mean maxPods?"),
        ("explain podLogsDir --kubelet-version 1.29", 2, "came in 1.30"),
        ("explain clusterDNS.0", 2, "Did you mean clusterDNS?"),
        ("diff config.yaml", 2, "two things"),
    ],
)
def test_mistakes_are_named(arguments: str, code: int, words: str) -> None:
    assert words in run(arguments, f"{HEADER}---\n{HEADER}", code).stderr


@pytest.mark.parametrize("command", ["validate", "render"])
def test_a_profiles_config_map_is_not_taken_for_checked(command: str) -> None:
    source = {"namespace": "kube-system", "name": "c", "kubeletConfigKey": "kubelet"}
    profile = {"apiVersion": "kubedial.io/v1beta1", "kind": "KubeletProfile"}
    profile |= {"metadata": {"name": "p"}, "spec": {"nodeSelector": {}, "configMap": source}}
    assert "ConfigMap of profile p is not read" in run(f"{command} -", json.dumps(profile)).stderr
