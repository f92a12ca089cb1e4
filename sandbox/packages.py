"""Distribution packages for the nodes: unpacked into the cache, never installed."""

import os
import platform
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from sandbox.cache import cached
from sandbox.errors import SandboxError
from sandbox.processes import run

# Fetched even if the host has them, so that a node never runs Docker's containerd by accident.
_RUNTIME = ("containerd", "runc", "containernetworking-plugins", "busybox-static", "iptables")
_UNLESS_INSTALLED = ("systemd", "iproute2")

_APT_CONFIG = """\
Dir::State::lists "{folder}/lists";
Dir::Cache "{folder}/cache";
APT::Install-Recommends "false";
APT::Sandbox::User "root";
// The host's hooks would wake its services, such as PackageKit.
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
"""


def packages() -> Path:
    """A tree to lay over the host's /usr, with all that a node needs and the host lacks."""
    return cached(f"packages/{distribution()}", _fill) / "usr"


def prometheus_binaries() -> Path:
    """The folder with prometheus and promtool."""
    return (
        cached(f"prometheus/{distribution()}", lambda root: unpack(root, ["prometheus"]))
        / "usr/bin"
    )


def distribution() -> str:
    system = platform.freedesktop_os_release()
    return f"{system['ID']}-{system.get('VERSION_ID', 'rolling')}"


def ip_command() -> list[str]:
    """How to run iproute2's `ip` outside a node."""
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
    if not shutil.which("apt-get"):
        raise SandboxError(
            "the sandbox takes its nodes' packages from apt, which this machine does not have",
            "Run it in a Debian or Ubuntu virtual machine.",
        )
    with tempfile.TemporaryDirectory(dir=root) as scratch:
        for package in _download(Path(scratch), always, unless_installed):
            run("dpkg-deb", "--extract", package, root)
    # Older packages still ship files in the folders that the host has merged into /usr.
    for name in ("bin", "sbin", "lib"):
        if (root / name).is_dir():
            shutil.copytree(root / name, root / "usr" / name, symlinks=True, dirs_exist_ok=True)
            shutil.rmtree(root / name)


def _download(folder: Path, always: Sequence[str], unless_installed: Sequence[str]) -> list[Path]:
    """Download with package lists of our own, so that the host's are neither needed nor changed."""
    for private in ("lists/partial", "cache/archives/partial"):
        (folder / private).mkdir(parents=True)
    config = folder / "apt.conf"
    config.write_text(_APT_CONFIG.format(folder=folder))

    def apt_get(*args: str) -> str:
        english = {**os.environ, "LC_ALL": "C"}
        return run("apt-get", "-c", config, *args, cwd=folder, env=english, timeout=600).stdout

    apt_get("update")
    plan = apt_get("install", "--simulate", "--no-upgrade", *always, *unless_installed)
    lacking = re.findall(r"^Inst (\S+)", plan, re.MULTILINE)
    apt_get("download", *sorted({*always, *lacking}))
    return sorted(folder.glob("*.deb"))
