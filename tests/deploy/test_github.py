"""The workflows, under actionlint, and the Action's scripts, under bash."""

import os
import shutil
import sys
from pathlib import Path

import pytest
import yaml

from bundling.project import CHECKOUT, PROJECT
from sandbox.processes import run
from sandbox.releases import tool_binary

STEPS = {
    s["name"]: s for s in yaml.safe_load((CHECKOUT / "action.yml").read_text())["runs"]["steps"]
}
HEADER = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"


def run_step(name, directory, **variables):
    if not (directory / "kubedial").exists():
        (directory / "kubedial").symlink_to(Path(sys.executable).parents[1])
    files = {each: str(directory / each) for each in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY")}
    env = os.environ | files | {"RUNNER_TEMP": str(directory), "STRICT": "false"} | variables
    script = STEPS[name]["run"]
    return run("bash", "-eo", "pipefail", "-c", script, cwd=directory, env=env, check=False)


@pytest.mark.slow
def test_actionlint_accepts_the_workflow_and_the_example_with_the_actions_inputs(tmp_path):
    shutil.copytree(CHECKOUT / ".github", tmp_path / ".github")
    shutil.copy(CHECKOUT / "action.yml", tmp_path)
    (tmp_path / ".git").mkdir()
    example, used = (
        CHECKOUT / "examples/github/kubelet.yaml",
        f"OWNER/kubedial@v{PROJECT['version']}",
    )
    assert used in example.read_text()
    (tmp_path / ".github/workflows/example.yaml").write_text(
        example.read_text().replace(used, "./")
    )
    run(tool_binary("actionlint"), cwd=tmp_path)


def test_a_mistake_becomes_an_annotation_on_its_line(tmp_path):
    (tmp_path / "a b,c%.yaml").write_text(f'{HEADER}maxPods: -1\n"x\\n::warning::y": 1\n')
    (tmp_path / "good.yaml").write_text(HEADER)
    done = run_step("Validate", tmp_path, PATHS="a b,c%.yaml\n  good.yaml\n", RELEASE="1.34")
    assert done.returncode == 1
    commands = [line for line in done.stdout.splitlines() if line.startswith("::")]
    assert sorted(line.partition(",col=")[0] for line in commands) == [
        "::error file=a b%2Cc%25.yaml,line=3",
        "::warning file=a b%2Cc%25.yaml,line=4",
    ]
    assert run_step("Validate", tmp_path, PATHS="good.yaml", RELEASE="").returncode == 0


def test_a_plan_that_fails_fails_the_step(tmp_path):
    plan = str(CHECKOUT / "examples/dense.yaml")
    done = run_step("Plan", tmp_path, PLAN=plan, PRUNE="true", KUBECONFIG=str(tmp_path / "none"))
    assert done.returncode == 2
    assert "no kubeconfig" in done.stderr
