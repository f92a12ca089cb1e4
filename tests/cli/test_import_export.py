"""`import`, `export`, `upgrade-check` and `--patches` on files, as an operator calls them."""

import json
import shlex
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from kubedial.cli import main

HEADER = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
PROFILE = """\
apiVersion: kubedial.io/v1beta1
kind: KubeletProfile
metadata: {name: dense}
spec:
  nodeSelector: {}
  config: {maxPods: 200, evictionHard: {memory.available: 1Gi}}
  unset: [kubeReserved]
"""
JOIN = """\
apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
discovery: {bootstrapToken: {token: abcdef.s3cr3t}}
nodeRegistration:
  name: worker-7
  kubeletExtraArgs: [{name: pod-max-pids, value: "500"}, {name: node-ip, value: 10.0.0.7}]
---
"""
NO_CHANGE = "No change"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("patches", "empty", "conf.d"):
        Path(folder).mkdir()
    Path("base.yaml").write_text(HEADER + "maxPods: 50\nkubeReserved: {cpu: '1'}\n")
    Path("dense.yaml").write_text(PROFILE)
    Path("patches/kubeletconfiguration.yaml").write_text("maxPods: 60\nsyncFrequency: 0s\n")


def run(arguments, stdin=None, code=0):
    result = CliRunner().invoke(main, shlex.split(arguments), stdin, catch_exceptions=False)
    assert result.exit_code == code, result.output
    assert "s3cr3t" not in result.output
    return result


def specs(arguments, stdin=None):
    return [each["spec"] for each in yaml.safe_load_all(run(f"import {arguments}", stdin).stdout)]


def test_the_file_commands_take_patches_and_the_instance_config_beside_the_base():
    Path("instance-config.yaml").write_text("containerRuntimeEndpoint: unix:///node")
    values = json.loads(run("render --config base.yaml --patches patches -o json").stdout)
    assert (values["maxPods"], values["containerRuntimeEndpoint"]) == (60, "unix:///node")
    assert "kubeletconfiguration.yaml:1" in run("explain maxPods --patches patches").stdout
    assert "50 -> 60" in run("diff base.yaml --patches empty --to-patches patches").stdout
    Path("link").symlink_to("patches")
    assert "needs a directory" in run("validate base.yaml --patches link", code=1).stdout


def test_a_kubeadm_file_is_a_base_and_its_token_is_never_quoted():
    cluster = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n"
    bundle = f"{cluster}networking: {{dnsDomain: a.b}}\n---\n{HEADER}"
    assert "clusterDomain: a.b" in run("render --config - --patches patches", bundle).stdout
    assert "token: 'REDACTED" in run("validate -", "token: 'abcdef.0123456789s3cr3t", code=1).stdout


@pytest.mark.parametrize(
    "text",
    [
        "evictionHard: {memory.available: 1Gi}\nmaxParallelImagePulls: 3",
        "evictionHard: {}\nnodeStatusUpdateFrequency: 20s\nreadOnlyPort: 0",
        "syncFrequency: 0s\nshutdownGracePeriod: 0s\ntracing: {endpoint: 'localhost:1'}",
        "clusterDomain: 'no'\nfeatureGates: {AllAlpha: false}\nresolvConf: ''",
    ],
)
def test_a_file_means_the_same_as_a_profile_and_as_a_file_again(text):
    Path("old.yaml").write_text(HEADER + text)
    Path("profile.yaml").write_text(run("import old.yaml").stdout)
    Path("new.yaml").write_text(run("export profile.yaml --format file").stdout)
    Path("map.yaml").write_text(run("export profile.yaml --format configmap").stdout)
    for other in ("profile.yaml", "new.yaml", "map.yaml"):
        assert NO_CHANGE in run(f"diff old.yaml {other}").stdout


def test_patches_are_imported_without_kubeadm_s_defaults():
    assert specs("patches --node-selector pool=a") == [
        {
            "nodeSelector": {"matchLabels": {"pool": "a"}},
            "config": {"maxPods": 60},
            "unset": ["syncFrequency"],
        }
    ]


def test_a_join_file_gives_its_node_and_its_flags():
    assert specs("-", JOIN) == [{"nodeNames": ["worker-7"], "config": {"podPidsLimit": 500}}]
    assert "must stay flags: --node-ip" in run("import -", JOIN).stderr


def test_what_belongs_to_one_node_or_is_secret_is_left_out_aloud():
    flags = "-- --provider-id=x --manifest-url-header=A:s3cr3t --max-pods=5"
    assert specs(flags)[0]["config"] == {"maxPods": 5}
    assert specs(f"--node-names a {flags}")[0]["config"] == {"maxPods": 5, "providerID": "x"}
    assert "left out staticPodURLHeader" in run(f"import {flags}").stderr


def test_nodes_that_shared_a_config_source_share_a_profile():
    def source(name):
        return {"namespace": "kube-system", "name": name, "kubeletConfigKey": "kubelet"}

    items = [
        {
            "kind": "Node",
            "metadata": {"name": n},
            "spec": {"configSource": {"configMap": source(c)}},
        }
        for n, c in ("ax", "bx", "cy")
    ]
    assert specs("-", json.dumps({"kind": "List", "items": [*items, {"kind": "Node"}]})) == [
        {"nodeNames": ["a", "b"], "configMap": source("x"), "mode": "Replace"},
        {"nodeNames": ["c"], "configMap": source("y"), "mode": "Replace"},
    ]


def test_every_form_of_a_profile_loads_to_the_same_values():
    run("export dense.yaml --output-dir conf.d")
    run("export dense.yaml --config base.yaml --format patches --output-dir made")
    Path("whole.yaml").write_text(run("export dense.yaml --config base.yaml --format file").stdout)

    def render(arguments):
        return json.loads(run(f"render -o json {arguments}").stdout)

    by_drop_in = render("--config base.yaml --config-dir conf.d")
    assert (by_drop_in["maxPods"], len(by_drop_in["evictionHard"])) == (200, 5)
    assert render("--config whole.yaml") == by_drop_in
    by_patch = render("--config base.yaml --patches made")
    assert by_patch == render("--config base.yaml --patches empty --config-dir conf.d")


def test_a_secret_is_written_but_never_printed_and_a_redacted_one_is_neither():
    secret = HEADER + "staticPodURLHeader: {A: [s3cr3t]}\nmaxPods: 5"
    assert "left out staticPodURLHeader" in run("export -", secret).stderr
    run("export - --output-dir real", secret)
    run("export - --output-dir copy", run("render -", secret).stdout)
    assert "s3cr3t" in Path("real/80-exported.conf").read_text()
    assert Path("real/80-exported.conf").stat().st_mode & 0o777 == 0o600
    assert "staticPodURLHeader" not in Path("copy/80-exported.conf").read_text()


def test_a_join_whose_settings_are_all_in_patches_is_told_to_give_them():
    join = JOIN.partition("nodeRegistration")[0] + "patches: {directory: /etc/patches}\n"
    assert "give --patches" in run("import -", join, code=1).stderr
    assert specs("- --patches patches", join)[0]["config"]["maxPods"] == 60


def test_a_join_gets_a_patch_and_the_socket_and_overwrites_nothing():
    bundle = JOIN + HEADER + "maxPods: 7\nport: 1\ncontainerRuntimeEndpoint: unix:///x\n---\n"
    run("export - --output-dir out --patches-path /etc/patches", bundle + PROFILE)
    join = yaml.safe_load(Path("out/join.yaml").read_text())
    (patch,) = (yaml.safe_load(each.read_text()) for each in Path("out/patches").iterdir())

    assert join["patches"] == {"directory": "/etc/patches"}
    assert join["nodeRegistration"]["criSocket"] == "unix:///x"
    assert join["discovery"] == yaml.safe_load(JOIN[:-4])["discovery"]
    assert (patch["maxPods"], patch["port"], patch["kubeReserved"]) == (200, 1, None)
    assert "--force" in run("export - --output-dir out", bundle, code=1).stderr
    assert "kubeadm join` ignores" in run("render -", bundle).stderr


@pytest.mark.parametrize(
    ("arguments", "stdin", "code", "said"),
    [
        ("export -", JOIN + PROFILE, 2, "--output-dir"),
        ("export - --output-dir o", JOIN + HEADER + "podPidsLimit: 9", 1, "--pod-max-pids"),
        ("export - --output-dir o", JOIN + HEADER + "maxPods: -1", 1, "would not start"),
        ("export -", PROFILE.replace("maxPods", "maxPod"), 1, "Did you mean maxPods"),
        ("export -", f"{PROFILE}---\n{PROFILE.replace('dense', 'b')}", 2, "--profile"),
        ("export dense.yaml --output-dir base.yaml/x", None, 1, "cannot write"),
        ("import", None, 2, "one source"),
        ("import dense.yaml", None, 1, "already"),
        ("import base.yaml --name Big", None, 2, "no valid profile"),
        ("import base.yaml --node-selector pool", None, 2, "pool=dense"),
        ("import -", "spec: {configSource: {configMap: {name: a}}}", 1, "configMap.namespace"),
        ("upgrade-check base.yaml --to 1.33", None, 2, "no upgrade"),
        ("upgrade-check base.yaml --to 1.99", None, 2, "does not know"),
    ],
)
def test_bad_input_says_what_to_do(arguments, stdin, code, said):
    assert said in run(arguments, stdin, code).stderr
    assert not Path("o").exists()


def test_upgrade_check_gives_the_line_of_a_retired_flag():
    Path("flags.env").write_text('\nKUBELET_EXTRA_ARGS="--pod-infra-container-image=pause"\n')
    arguments = "upgrade-check --config base.yaml --flags-file flags.env"
    found = json.loads(run(f"{arguments} -o json", code=1).stdout)["issues"]

    assert [(each["place"], each["fix"]) for each in found if each["outcome"] == "Breaks"] == [
        ("flags.env:2", "Remove --pod-infra-container-image. The proposed profile does that.")
    ]
    assert "failCgroupV1 goes from false to true" in run(arguments, code=1).stdout
    assert "all would start" in run(f"{arguments} --kubelet-version 1.33").stdout
