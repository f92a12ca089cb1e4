"""Checks on metrics in the commands that need no cluster."""

import json

import pytest
from click.testing import CliRunner

from kubedial.cli import main

PROFILE = """\
apiVersion: kubedial.io/v1beta1
kind: KubeletProfile
metadata: {name: p}
spec:
  nodeSelector: {}
  config: {maxPods: 120}
  rollout:
    checks:
"""
MANIFESTS = ["manifests", "--image=kubedial", "-o", "json"]


def validate(*checks):
    text = PROFILE + "".join(f"      - {{name: a, {each}}}\n" for each in checks)
    return CliRunner().invoke(main, ["validate", "-"], input=text)


@pytest.mark.parametrize(
    "check",
    [
        """query: 'up{node=~"$nodes"}', min: 0""",
        """query: 'up{instance !~ "${nodes}:9100$"}', min: -1.5, max: 1e3, compare: Ratio""",
        """query: 'label_replace(up, "a", "$host $1", "b", "(?P<host>.*)") # $x', max: 1""",
        "alerts: [A, 'b c'], delay: 30s",
    ],
)
def test_good_checks_are_valid(check):
    assert validate(check).exit_code == 0


@pytest.mark.parametrize(
    ("checks", "words"),
    [
        (["query: up"], "a min, a max or both"),
        (["max: 1"], "exactly one of query and alerts"),
        (["alerts: [A], max: 1"], "do not apply to alerts"),
        (["query: up, min: 2, max: 1"], "no higher than max"),
        (["query: up, max: 5%"], "a number without quotes or a unit"),
        (["query: up, max: true"], "a number without quotes or a unit"),
        (["query: up, max: 1, onempty: Pass"], "Did you mean onEmpty?"),
        (["query: up, max: 1, url: x"], "url is not a field"),
        (["query: up, max: 1, compare: Ratio"], "does not use $nodes"),
        (["""query: 'up{node="$nodes"}', max: 1"""], 'Write node=~"$nodes"'),
        (["""query: 'up{node=~$nodes}', max: 1"""], 'Write node=~"$nodes"'),
        (["""query: 'up{node=~"$node"}', max: 1"""], "unknown variable $node"),
        (["query: 'rate(x[$__rate_interval])', max: 1"], "unknown variable $__rate_interval"),
        (["alerts: [A]", "alerts: [B]"], "two checks are named a"),
    ],
)
def test_a_mistake_is_named_with_its_line(checks, words):
    done = validate(*checks)
    assert (done.exit_code, words in done.output) == (1, True), done.output
    assert f":{8 + len(checks)}:" in done.output


def test_the_manifests_mount_credentials_and_name_only_their_files():
    options = ["--prometheus-url=https://p:9090", "--prometheus-token-secret=access/jwt"]
    objects = json.loads(CliRunner().invoke(main, MANIFESTS + options).stdout)["items"]
    (pod,) = (each["spec"]["template"]["spec"] for each in objects if each["kind"] == "Deployment")
    (container,), (volume,) = pod["containers"], pod["volumes"]
    (source,), (mount,) = volume["projected"]["sources"], container["volumeMounts"]
    (item,) = source["secret"]["items"]
    assert (source["secret"]["name"], item["key"]) == ("access", "jwt")
    token = f"--prometheus-token-file={mount['mountPath']}/{item['path']}"
    assert container["args"][1:] == [options[0], token]


@pytest.mark.parametrize("command", [MANIFESTS, ["controller"], ["plan", "--delete=p"]])
@pytest.mark.parametrize("url", ["http://me:hunter2@p", "http://p?key=hunter2", "hunter2:9090"])
def test_an_address_with_a_secret_is_refused_and_not_repeated(command, url, tmp_path):
    environment = {"KUBECONFIG": str(tmp_path / "absent")}
    done = CliRunner().invoke(main, [*command, f"--prometheus-url={url}"], env=environment)
    assert (done.exit_code, "--prometheus-url" in done.output) == (2, True)
    assert "hunter2" not in done.output
