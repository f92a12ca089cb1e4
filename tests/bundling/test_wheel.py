"""The wheel, installed away from the checkout."""

import hashlib
import sys
import venv

import pytest

from bundling.bundle import build_wheel
from bundling.cache import cached
from bundling.project import CHECKOUT, PROJECT
from sandbox.processes import run

pytestmark = pytest.mark.slow

PIP = (sys.executable, "-m", "pip", "--quiet")


def dependencies():
    constraints = CHECKOUT / "constraints.txt"
    pins = f"{sys.version} {PROJECT['dependencies']} {constraints.read_text()}"
    download = (*PIP, "download", f"--constraint={constraints}", *PROJECT["dependencies"])
    return cached(
        f"wheels/{hashlib.sha256(pins.encode()).hexdigest()[:12]}",
        lambda directory: run(*download, f"--dest={directory}", timeout=600),
    )


def test_a_fresh_environment_gets_every_command_and_data_file(tmp_path):
    venv.create(tmp_path / "venv")
    programs = tmp_path / "venv/bin"
    offline = ("--no-index", f"--find-links={dependencies()}", "--no-compile")
    run(*PIP, f"--python={programs}/python", "install", *offline, build_wheel(tmp_path))

    def output(program, *args):
        return run(programs / program, *args, cwd=tmp_path, env={}).stdout

    listed = output("kubectl-dial", "--help")  # imports each command
    assert {"controller", "agent"} <= set(listed.split())
    assert "110" in output("kubedial", "explain", "maxPods")

    def files(package):
        found = (path for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc")
        return {path.relative_to(package) for path in found}

    (installed,) = tmp_path.glob("venv/lib/python*/site-packages/kubedial")
    assert files(installed) == files(CHECKOUT / "src/kubedial")
    assert {".txt", ".css", ".html", ".js"} <= {path.suffix for path in files(installed)}
