"""The first release, built from this checkout's history."""

import shutil
import tempfile
from pathlib import Path

import pytest

from bundling import bundle
from bundling.project import CHECKOUT
from bundling.runtime import cached_files
from sandbox.processes import run

FIRST_RELEASE = "a40ac00e32145264aec00095c6f82e8fb156a3a3"


def build_first_release():
    """Return the directory with that release's bundle: its source, on today's runtime."""
    git = ("git", "-C", CHECKOUT)
    find = (*git, "cat-file", "-e", FIRST_RELEASE)
    if not shutil.which("git") or run(*find, check=False).returncode:
        pytest.skip(f"UPGRADE NOT TESTED: git finds no commit {FIRST_RELEASE} in this checkout")

    def build():
        with tempfile.TemporaryDirectory() as source:
            run(*git, "archive", f"--output={source}/source.tar", FIRST_RELEASE)
            run("tar", "-xf", "source.tar", cwd=source)
            return bundle.build(source=Path(source)).files

    return cached_files(f"bundle-{FIRST_RELEASE[:7]}", build)
