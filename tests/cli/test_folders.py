"""`validate`, `plan` and `apply` on a whole repository."""

import json
import os
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from kubedial.cli import main
from kubedial.cli.inputs.profile_files import read_profiles
from kubedial.engine import folder_files

CONFIG = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
PROFILE = """\
apiVersion: kubedial.io/v1beta1
kind: KubeletProfile
metadata: {name: NAME}
spec: {nodeNames: [NAME], config: {maxPods: 50}}
"""
A, B = (PROFILE.replace("NAME", name) for name in "ab")
NAMESPACE = "apiVersion: v1\nkind: Namespace\nmetadata: {name: n, name: twice}\n"
CRD = """\
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
spec:
  names: {kind: KubeletProfile}
  schema: {properties: {kubeletConfig: {type: object}}}
"""
OTHERS = {
    "kustomization.yaml": "resources: [a.yaml]\n",
    "crd.yaml": CRD,
    "flux.yaml": "kind: Kustomization\nspec: {healthChecks: [{kind: KubeletProfile, name: a}]}\n",
    "app/values.yaml": "port: 80\nfeatureGates: {Theirs: true}\nlogging: debug\n",
    "app/table.yaml": "maxPods: {about: pods}\n",
    "chart/Chart.yaml": "name: chart\n",
    "chart/templates/profile.yaml": A.replace("50", "{{ .Values.pods }}"),
    ".git/a.yaml": A,
    "README.md": A,
    "a.yaml.orig": A,
    "empty.yaml": "",
    "broken.yaml": "a: b: c\n",
    "binary": "\0\1\2",
    "huge.json": "[" + "1," * 2**20 + "1]",
}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def run(command):
    runner = CliRunner(env={"KUBECONFIG": "/nonexistent", "KUBERNETES_SERVICE_HOST": None})
    return runner.invoke(main, command.split(), catch_exceptions=False)


@pytest.fixture
def repository():
    write(OTHERS | {"a.yaml": A, "deep/er/b.yml": f"{NAMESPACE}---\n{B}"})
    write({"nodes/config.yaml": CONFIG, "nodes/part.yaml": "maxPods: 20\n"})
    Path("deep/loop").symlink_to("..")
    Path("same.yaml").symlink_to("a.yaml")
    os.mkfifo("pipe")


@pytest.mark.usefixtures("repository")
def test_validate_checks_what_is_ours_and_says_so_in_every_format():
    ours = ["a.yaml", "deep/er/b.yml", "nodes/config.yaml", "nodes/part.yaml"]
    text = run("validate --strict .")
    assert (text.exit_code, text.stderr) == (0, "")
    assert text.stdout.splitlines()[:-1] == [
        *(f"passes  {name}" for name in ours),
        f"skipped broken.yaml: {folder_files.MALFORMED}",
        f"skipped chart/templates/profile.yaml: {folder_files.TEMPLATE}",
        "skipped 15 unrelated or hidden entries",
    ]
    data = json.loads(run("validate -o json .").stdout)
    assert [each["name"] for each in data["results"]] == ours
    assert {"path": "crd.yaml", "reason": folder_files.OTHER} in data["skipped"]
    assert yaml.safe_load(run("validate -o yaml .").stdout) == data
    sarif = json.loads(run("validate -o sarif .").stdout)["runs"][0]["properties"]
    assert (sarif["checked"], sarif["skipped"]) == (ours, data["skipped"])


@pytest.mark.usefixtures("repository")
def test_plan_and_apply_take_only_the_profiles(capsys):
    documents, _ = read_profiles([".", "deep"])
    assert [each.name for each in documents] == ["a", "b"]
    assert "read deep/er/b.yml" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["validate .", "plan -f .", "apply --yes -f ."])
@pytest.mark.parametrize(
    "text",
    [
        B + "  - :\n",
        B.replace("KubeletProfile", "kubeletProfile"),
        B.replace("KubeletProfile", "Profile"),
        B.replace("kind: KubeletProfile\n", ""),
        B.replace("\n", "\0\n"),
    ],
)
def test_a_damaged_profile_is_never_skipped(command, text):
    write({"a.yaml": A, "sub/b.yaml": text})
    result = run(command)
    assert result.exit_code == 1
    assert any("sub/b.yaml" in line and "error" in line for line in result.output.splitlines())


def test_a_directory_with_nothing_of_ours_fails():
    write({"crd.yaml": CRD})
    (result,) = json.loads(run("validate -o json .").stdout)["results"]
    assert [each["rule"] for each in result["findings"]] == ["configuration-not-found"]
    assert "there is no KubeletProfile in ." in run("plan -f .").stderr


def test_a_name_that_two_directories_share_may_be_for_two_clusters():
    write({"prod/a.yaml": A, "test/a.yaml": A})
    assert (run("validate .").exit_code, run("validate --strict .").exit_code) == (0, 1)
    assert "also defined" in run("plan -f .").stderr
    write({"prod/again.yaml": A})
    assert run("validate .").exit_code == 1


def test_profiles_that_kustomize_would_patch_are_not_applied_without_the_patch():
    patch = "apiVersion: kubedial.io/v1beta1\nkind: KubeletProfile\nmetadata: {name: a}\n"
    write({"a.yaml": A, "prod/p.yaml": patch, "prod/kustomization.yaml": "patches: [path: p.yaml]"})
    assert "kubectl kustomize prod | kubedial plan -f -" in run("apply --yes -f .").stderr
    assert run("validate --strict .").exit_code == 0


def test_a_syntax_error_does_not_hide_the_faults_of_other_files():
    write({"1.yaml": A.replace("nodeNames", "nodeNamez"), "2.yaml": "a: b: c", "3.yaml": "- 1"})
    printed = run("plan -f 1.yaml -f 2.yaml -f 3.yaml").stderr
    assert all(f"{number}.yaml:" in printed for number in (1, 2, 3))
