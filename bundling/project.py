"""What is built, and for which machines."""

import platform
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

from kubedial.errors import UsageError


def read_project(source: Path) -> dict[str, Any]:
    """Return the [project] table of a source tree's pyproject.toml."""
    return dict(tomllib.loads((source / "pyproject.toml").read_text())["project"])


CHECKOUT = Path(__file__).resolve().parents[1]
PROJECT = read_project(CHECKOUT)


class Arch(NamedTuple):
    name: str
    """As Kubernetes and OCI spell it."""
    machine: str
    conda: str


ARCHES = {
    "amd64": Arch("amd64", "x86_64", "linux-64"),
    "arm64": Arch("arm64", "aarch64", "linux-aarch64"),
}


def host_arch() -> Arch:
    for arch in ARCHES.values():
        if (platform.system(), platform.machine()) == ("Linux", arch.machine):
            return arch
    raise UsageError(
        f"building needs Linux on x86-64 or Arm64, not {platform.system()} on {platform.machine()}",
        "Use a virtual machine, or `docker build --file Containerfile .` for the image.",
    )
