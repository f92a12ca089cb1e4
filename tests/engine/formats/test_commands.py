"""Each command on each format."""

import subprocess
import sys

import pytest
from click.testing import CliRunner

from kubedial.cli import main
from tests.engine.formats.test_aks_gke_and_openshift import kubelet_config
from tests.engine.formats.test_eksctl_and_karpenter import NODE_CONFIG, group, node_class
from tests.engine.formats.test_nodeadm import mime, node_config

# Each has the platform's name for podPidsLimit, and a file that sets it to 5000.
FILES = {
    "nodeadm": ("podPidsLimit", mime(node_config("config: {podPidsLimit: 5000}"))),
    "eksctl": ("podPidsLimit", group("kubeletExtraConfig: {podPidsLimit: 5000}")),
    "karpenter": (
        "podPidsLimit",
        node_class("al2023", user_data=NODE_CONFIG % "config: {podPidsLimit: 5000}"),
    ),
    "bottlerocket": ("pod-pids-limit", "[settings.kubernetes]\npod-pids-limit = 5000"),
    "aks": ("podMaxPids", '{"podMaxPids": 5000}'),
    "gke": ("podPidsLimit", "kubeletConfig: {podPidsLimit: 5000}"),
    "openshift": ("podPidsLimit", kubelet_config("{podPidsLimit: 5000}")),
}


def run(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.mark.parametrize("name", FILES)
def test_each_command_reads_the_format(name, tmp_path):
    key, text = FILES[name]
    old, new = tmp_path / "old", tmp_path / "new"
    old.write_text(text)
    new.write_text(text.replace("5000", "6000"))
    line = text[: text.index("5000")].count("\n") + 1

    assert "passes" in run("validate", "--strict", old)
    assert "podPidsLimit: 5000" in run("render", old)
    assert f"{old}:{line}" in run("explain", key, old)
    assert "5000 -> 6000" in run("diff", old, new)
    assert "all would start" in run("upgrade-check", old, "--to", "1.35")
    imported = run("import", old)
    assert imported.endswith("  config:\n    podPidsLimit: 5000\n")
    assert "must stay flags" not in imported


@pytest.mark.parametrize(
    "text",
    [
        "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nmaxPods: 50",
        '{"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"}',
        "maxPods: 50",
    ],
)
def test_a_plain_file_loads_no_other_reader(text):
    report = "import atexit, sys; atexit.register(lambda: print(*sys.modules))"
    code = f"{report}; from kubedial.cli import main; main()"
    command = [sys.executable, "-c", code, "validate", "-"]
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=True)

    assert "kubedial.engine.discovery" in done.stdout
    assert "kubedial.engine.formats" not in done.stdout
    assert "tomllib" not in done.stdout
