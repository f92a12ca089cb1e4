"""What `make release` builds, read by the programs that are meant to read it."""

import hashlib
import json
import os
import sys
import tarfile

import pytest
import yaml

from bundling.project import CHECKOUT, PROJECT
from sandbox.packages import arm64_emulator
from sandbox.processes import run
from sandbox.releases import tool_binary

pytestmark = [pytest.mark.slow, pytest.mark.extended]

VERSION = PROJECT["version"]
IMAGE, REPOSITORY = "registry.example/me/kubedial", "https://git.example/me/kubedial"


def build(directory, umask):
    """Build a copy of the checkout, so that neither its path nor its files' times are the same."""
    directory.mkdir()
    listed = run("git", "ls-files", "-z", cwd=CHECKOUT).stdout
    copy = f'umask {umask}; xargs -0 cp --parents --no-preserve=all -t "$0"'
    run("sh", "-c", copy, directory, input=listed, cwd=CHECKOUT)
    options = (f"--image={IMAGE}", f"--repository={REPOSITORY}")
    env = os.environ | {"PYTHONHASHSEED": str(umask)}
    run(sys.executable, "-m", "bundling", "release", *options, cwd=directory, env=env, timeout=500)
    return directory / "dist/release"


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return build(tmp_path_factory.mktemp("release") / "one", 22)


def test_another_build_has_the_same_bytes(release, tmp_path):
    assert run("sha256sum", "--check", "SHA256SUMS", cwd=release).stdout.count(": OK") == 7
    again = build(tmp_path / "another", 77)
    assert (again / "SHA256SUMS").read_text() == (release / "SHA256SUMS").read_text()


def test_the_chart_names_the_image_and_links_the_runbooks(release):
    chart, rules = release / f"kubedial-{VERSION}.tgz", "--set=monitoring.prometheusRule=true"
    text = run(tool_binary("helm"), "template", chart, rules).stdout
    assert f'image: "{IMAGE}:{VERSION}"' in text
    assert f"{REPOSITORY}/blob/v{VERSION}/docs/runbooks.md#kubeletwouldnotstart" in text


def test_the_krew_manifest_names_a_program_in_each_bundle(release):
    platforms = yaml.safe_load((release / "dial.yaml").read_text())["spec"]["platforms"]
    assert [each["selector"]["matchLabels"]["arch"] for each in platforms] == ["amd64", "arm64"]
    for each in platforms:
        archive = release / each["uri"].removeprefix(f"{REPOSITORY}/releases/download/v{VERSION}/")
        assert hashlib.sha256(archive.read_bytes()).hexdigest() == each["sha256"]
        with tarfile.open(archive) as opened:
            assert opened.getmember(each["bin"]).mode == 0o755


def test_the_sbom_has_every_dependency_and_the_runtime(release):
    components = json.loads((release / f"kubedial-{VERSION}.cdx.json").read_text())["components"]
    wanted = {each.partition(">")[0].lower() for each in PROJECT["dependencies"]}
    assert wanted | {"python", "openssl", "ca-certificates"} <= {
        each["name"] for each in components
    }


def test_the_arm64_half_of_the_image_runs_its_commands_under_emulation(release, tmp_path):
    blobs, root = tmp_path / "archive/blobs", tmp_path / "root"
    with tarfile.open(release / f"kubedial-{VERSION}.image.tar") as archive:
        archive.extractall(blobs.parent, filter="tar")

    def find(descriptor):
        return blobs / descriptor["digest"].replace(":", "/")

    (index,) = json.loads((blobs.parent / "index.json").read_text())["manifests"]
    manifests = json.loads(find(index).read_text())["manifests"]
    (arm,) = (each for each in manifests if each["platform"]["architecture"] == "arm64")
    root.mkdir()
    for layer in json.loads(find(arm).read_text())["layers"]:
        run("tar", "-xf", find(layer), "-C", root)
    python = (arm64_emulator(), "-L", root, root / "opt/kubedial/bin/python3", "-I")

    code = "import platform, kubedial.agent.daemon, kubedial.controller.reconciler, kubedial.cli"
    assert run(*python, "-c", f"{code}; print(platform.machine())").stdout == "aarch64\n"
    for command in (
        ("validate", "examples/mistakes.yaml", "-ojson"),
        ("render", "--config=examples/node/config.yaml", "--config-dir=examples/node/conf.d"),
        ("manifests", f"--image={IMAGE}", "--agents"),
        ("export", "examples/dense.yaml", "--format=nodeadm"),
    ):
        emulated, native = (
            run(*each, "-m", "kubedial", *command, cwd=CHECKOUT, check=False)
            for each in (python, [sys.executable])
        )
        assert native.stdout
        assert (emulated.returncode, emulated.stdout) == (native.returncode, native.stdout)
