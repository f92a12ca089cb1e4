"""What the cluster-side commands do before, or without, a cluster."""

import json
import socket
from pathlib import Path

import click
import pytest
import yaml
from click.testing import CliRunner, Result

from kubedial.cli import main
from kubedial.cli.commands import rollout
from kubedial.cli.output.tables import format_age

HEADER = "apiVersion: kubedial.io/v1beta1\nkind: KubeletProfile\nmetadata: {name: p}\n"
SOUND = HEADER + "spec: {nodeSelector: {}}\n"
COMMANDS = ["status", "controller", "plan -f -", "apply -f -", "rollout pause p", "render --node n"]


def run(command: str, stdin: str = SOUND, kubeconfig: object = "/nonexistent") -> Result:
    runner = CliRunner(env={"KUBECONFIG": str(kubeconfig), "KUBERNETES_SERVICE_HOST": None})
    return runner.invoke(main, command.split(), input=stdin, catch_exceptions=False)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "there is no KubeletProfile in -"),
        ("a: b: c", "<stdin>:1:5: error: invalid YAML"),
        ("- 1", "this is not a Kubernetes object"),
        ("kind: KubeletConfiguration\nmaxPods: 5", "go under a profile's spec.config"),
        (HEADER + "spec: {}", "exactly one of nodeSelector and nodeNames"),
        (HEADER + "spec:\n  nodeSelector: {}\n  rollout: {soak: 5}", "<stdin>:6:13"),
        (HEADER + "spec: {nodeSelector: {}, config: {a: 1, a: 2}}", "spec.config.a is given twice"),
        (HEADER + "spec: {nodeSelector: {}, kubeletVersions: 1.30}", "Write bounds in quotes"),
        (f"{SOUND}---\n{SOUND}", "profile p is also defined"),
    ],
)
def test_a_malformed_profile_is_reported_before_any_request(text: str, complaint: str) -> None:
    result = run("apply --yes -f -", text)
    assert (result.exit_code, result.stdout) == (1, "")
    assert complaint in result.stderr


def test_validate_finds_what_the_controller_would_reject_in_a_spec() -> None:
    spec = "spec: {nodeSelector: {}, config: {maxPods: 5}, unset: [maxPods]}"
    assert "maxPods is unset, but the config sets" in run("validate -", HEADER + spec).stdout


@pytest.mark.parametrize(
    ("rule", "exit_code", "words"),
    [
        ('""', 1, "spec.acknowledge[1] is empty"),
        ("pod-slot", 0, "Did you mean pod-slots?"),
        ("DNSFailed", 0, "Did you mean dns-failed?"),
        ("<no value>", 0, "'<no value>', which is no rule"),
    ],
)
def test_validate_names_an_acknowledged_rule_that_does_not_exist(rule, exit_code, words):
    spec = f"spec: {{nodeSelector: {{}}, acknowledge: [needs-drain, {rule}, field-unknown]}}"
    result = run("validate -", HEADER + spec)
    assert (result.exit_code, result.stdout.count("<stdin>:4")) == (exit_code, 1)
    assert words in result.stdout


@pytest.mark.parametrize("command", COMMANDS)
def test_no_kubeconfig_and_no_answer_exit_2(command: str, tmp_path: Path) -> None:
    result = run(command)
    assert (result.exit_code, "no kubeconfig at /nonexistent" in result.stderr) == (2, True)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        server = {"server": f"https://127.0.0.1:{closed.getsockname()[1]}"}
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "clusters": [{"name": "c", "cluster": server}],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        result = run(command, kubeconfig=tmp_path / "config")
    assert (result.exit_code, "cannot reach the API server" in result.stderr) == (2, True)


def test_manifests_have_a_deployment_only_with_an_image() -> None:
    bare = list(yaml.safe_load_all(run("manifests --no-controller").stdout))
    *others, quota, deployment = json.loads(run("manifests --image mine:1 -o json").stdout)["items"]
    assert (others, quota["kind"]) == (bare, "ResourceQuota")
    assert deployment["spec"]["template"]["spec"]["containers"][0]["image"] == "mine:1"
    assert "nodes/proxy" not in json.dumps(bare)
    result = run("manifests")
    assert (result.exit_code, result.stdout, "publishes none" in result.stderr) == (2, "", True)


def test_only_the_installer_makes_the_namespace_privileged() -> None:
    def kinds_and_level(options: str) -> tuple[set[str], str]:
        items = json.loads(run(f"manifests --image mine:1 -o json {options}").stdout)["items"]
        level = items[0]["metadata"]["labels"]["pod-security.kubernetes.io/enforce"]
        return {each["kind"] for each in items} & {"Deployment", "DaemonSet"}, level

    assert kinds_and_level("") == ({"Deployment"}, "restricted")
    assert kinds_and_level("--agents") == ({"Deployment", "DaemonSet"}, "privileged")
    assert kinds_and_level("--agents --no-controller") == ({"DaemonSet"}, "privileged")
    assert run("manifests --agents --no-controller").exit_code == 2


def test_each_rollout_command_has_an_example() -> None:
    for name in rollout.command.list_commands(click.Context(rollout.command)):
        assert f"kubedial rollout {name} " in run(f"rollout {name} --help").stdout


@pytest.mark.parametrize(
    ("seconds", "text"), [(0, "0s"), (61, "1m1s"), (3605, "1h"), (90000, "1d1h"), (-5, "0s")]
)
def test_durations_read_like_ages(seconds: int, text: str) -> None:
    assert format_age(seconds) == text
