"""Installs from a privileged pod, by copying this build to the host and running that copy."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from kubedial.agent.node.units.systemd import AGENT
from kubedial.agent.setup import agent_unit
from kubedial.agent.setup.bundle import Bundle
from kubedial.agent.setup.checked_restart import Say
from kubedial.agent.setup.closed_hosts import ClosedHostError, require_open_host
from kubedial.agent.setup.install import install_lock
from kubedial.agent.storage import atomic_files
from kubedial.agent.storage.store import RUNTIME_DIRECTORY
from kubedial.api.install.installer import POD_UID
from kubedial.errors import KubedialError, UsageError
from kubedial.sources.units import Unit

_FAILED_POD = RUNTIME_DIRECTORY / "failed-installer"
_HOST_ENVIRONMENT = {
    "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "HOME": "/root",
    "LANG": "C.UTF-8",
}


def install_from_pod(options: Sequence[str], say: Say) -> int:
    """Run `agent install` on the host, and return its exit status."""
    pod = os.environ.get(POD_UID, "").encode()
    try:
        bundle = _enter_host()
    except ClosedHostError as error:
        # A pod that fails would be restarted for ever, and hold up each update of the DaemonSet.
        say(f"{error.message}. {error.fix}")
        return 0
    if pod and atomic_files.read(_FAILED_POD) == pod:
        raise KubedialError(
            "this build did not start on this node, and another try would only restart the agent",
            f"See why on the node: journalctl -u {AGENT}. To try again, delete this pod.",
        )
    agent_run = Unit.show(AGENT)["InvocationID"]
    try:
        with install_lock():
            bundle.copy()
        python = str(bundle.directory / "bin/python3")
        argv = [python, "-I", "-m", "kubedial", "agent", "install", *options]
        status = subprocess.run(argv, check=False).returncode
    finally:
        with install_lock():
            agent_unit.prune_builds()
    if status and agent_run and Unit.show(AGENT)["InvocationID"] != agent_run:
        atomic_files.write(_FAILED_POD, pod)
    return status


def _enter_host() -> Bundle:
    """Change root to the host, and return the image's bundle. Nothing can be imported after it."""
    bundle = Bundle.find_running()
    if bundle is None:
        raise UsageError("--from-pod needs kubedial's image", "On a node, leave it out.")
    runs_systemd = atomic_files.read(Path("/proc/1/comm")) == b"systemd\n"
    # The descriptor keeps the image reachable after the chroot.
    image = os.open(bundle.source, os.O_RDONLY | os.O_DIRECTORY)
    os.chroot("/proc/1/root")
    os.chdir("/")
    require_open_host()
    if not runs_systemd:
        raise KubedialError(
            "process 1 is not systemd, so the agent cannot be installed",
            "The pod needs hostPID, and its node needs systemd. Nothing has changed.",
        )
    os.environ.clear()
    os.environ.update(_HOST_ENVIRONMENT)
    return Bundle(Path(f"/proc/self/fd/{image}"), bundle.build)
