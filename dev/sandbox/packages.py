"""Distribution packages for the nodes: unpacked into the cache, never installed."""

import os
import platform
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from bundling.cache import cached
from sandbox.errors import SandboxError
from sandbox.processes import run

# Fetched even if the host has them, so that a node never runs Docker's containerd by accident.
_RUNTIME = ("containerd", "runc", "containernetworking-plugins", "busybox-static", "iptables")
_UNLESS_INSTALLED = ("systemd", "iproute2")

_APT_CONFIG = """\
Dir::State::lists "{directory}/lists";
Dir::Cache "{directory}/cache";
APT::Install-Recommends "false";
APT::Sandbox::User "root";
// The host's hooks would wake its services, such as PackageKit.
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
"""


def packages() -> Path:
    """Return a tree to lay over the host's /usr, with all that a node needs and the host lacks."""
    return cached(f"packages/{distribution()}", _fill) / "usr"


def prometheus_binaries() -> Path:
    """Return the directory with prometheus and promtool."""
    return (
        cached(f"prometheus/{distribution()}", lambda root: unpack(root, ["prometheus"]))
        / "usr/bin"
    )


def arm64_emulator() -> Path:
    root = cached(f"qemu/{distribution()}", lambda root: unpack(root, ["qemu-user-static"]))
    return root / "usr/bin/qemu-aarch64-static"


def distribution() -> str:
    system = platform.freedesktop_os_release()
    return f"{system['ID']}-{system.get('VERSION_ID', 'rolling')}"


def ip_command() -> list[str]:
    """Return the command that runs iproute2's `ip` outside a node."""
    usr = packages()
    if not (usr / "bin/ip").exists():
        return [shutil.which("ip", path="/usr/sbin:/usr/bin") or "ip"]
    return ["env", f"LD_LIBRARY_PATH={usr}/lib/x86_64-linux-gnu", f"{usr}/bin/ip"]


def _fill(root: Path) -> None:
    unpack(root, _RUNTIME, _UNLESS_INSTALLED)
    # Installing would have left this choice to update-alternatives.
    for name in ("iptables", "ip6tables"):
        for suffix in ("", "-save", "-restore"):
            (root / f"usr/sbin/{name}{suffix}").symlink_to("xtables-nft-multi")


def unpack(root: Path, always: Sequence[str], unless_installed: Sequence[str] = ()) -> None:
    """Put these packages under `root`, with those of their dependencies that the host lacks."""
    with tempfile.TemporaryDirectory(dir=root) as scratch:
        apt = Apt(Path(scratch))
        apt.get("update")
        plan = apt.get("install", "--simulate", "--no-upgrade", *always, *unless_installed)
        lacking = re.findall(r"^Inst (\S+)", plan, re.MULTILINE)
        apt.get("download", *sorted({*always, *lacking}))
        apt.extract_downloads(root)
    # Older packages still ship files in the directories that the host has merged into /usr.
    for name in ("bin", "sbin", "lib"):
        if (root / name).is_dir():
            shutil.copytree(root / name, root / "usr" / name, symlinks=True, dirs_exist_ok=True)
            shutil.rmtree(root / name)


class Apt:
    """apt with package lists of its own, so that the host's are neither needed nor changed."""

    def __init__(self, directory: Path, more_config: str = "") -> None:
        if not shutil.which("apt-get"):
            raise SandboxError(
                "the sandbox takes its nodes' packages from apt, which this machine does not have",
                "Run it in a Debian or Ubuntu virtual machine.",
            )
        self._directory = directory
        for private in ("lists/partial", "cache/archives/partial"):
            (directory / private).mkdir(parents=True, exist_ok=True)
        (directory / "apt.conf").write_text(_APT_CONFIG.format(directory=directory) + more_config)

    def get(self, *args: str) -> str:
        """Run apt-get, and return its output."""
        command = ("apt-get", "-c", str(self._directory / "apt.conf"), *args)
        english = {**os.environ, "LC_ALL": "C"}
        return run(*command, cwd=self._directory, env=english, timeout=600).stdout

    def extract_downloads(self, root: Path) -> None:
        """Put the files of each downloaded package under `root`. None of its scripts is run."""
        for package in sorted(self._directory.rglob("*.deb")):
            run("dpkg-deb", "--extract", package, root)
