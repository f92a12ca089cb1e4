"""Install from a privileged pod: put this build on the host, and let that copy do the rest."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from kubedial.agent import durable
from kubedial.agent.kubelet import RUNTIME_FOLDER
from kubedial.agent.setup import agentunit
from kubedial.agent.setup.bundle import Bundle
from kubedial.agent.setup.install import alone
from kubedial.agent.systemd import AGENT
from kubedial.api.installer import POD_UID
from kubedial.errors import KubedialError, UsageError
from kubedial.sources.units import Unit

_FAILED_POD = RUNTIME_FOLDER / "failed-installer"
_HOST_ENVIRONMENT = {
    "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "HOME": "/root",
    "LANG": "C.UTF-8",
}


def install_from_pod(options: Sequence[str]) -> int:
    """Returns the exit status of `agent install` on the host. This process cannot import again."""
    pod = os.environ.get(POD_UID, "").encode()
    packed = _enter_the_host()
    if pod and durable.read(_FAILED_POD) == pod:
        raise KubedialError(
            "this build did not start here, and trying it again would only disturb the agent",
            f"See why on the node: journalctl -u {AGENT}. To try again, delete this pod.",
        )
    agent_run = Unit.show(AGENT)["InvocationID"]
    try:
        with alone():
            packed.copy()
        python = str(packed.folder / "bin/python3")
        argv = [python, "-I", "-m", "kubedial", "agent", "install", *options]
        status = subprocess.run(argv, check=False).returncode
    finally:
        with alone():
            agentunit.prune_builds()
    if status and agent_run and Unit.show(AGENT)["InvocationID"] != agent_run:
        durable.write(_FAILED_POD, pod)
    return status


def _enter_the_host() -> Bundle:
    packed = Bundle.running()
    if packed is None:
        raise UsageError("--from-pod is for kubedial's image", "On a node, leave it out.")
    if durable.read(Path("/proc/1/comm")) != b"systemd\n":
        raise KubedialError(
            "process 1 is not systemd, so the agent cannot be installed",
            "The pod needs hostPID, and its node needs systemd. Nothing has changed.",
        )
    # The descriptor still leads into the image when no path does.
    image = os.open(packed.source, os.O_RDONLY | os.O_DIRECTORY)
    os.chroot("/proc/1/root")
    os.chdir("/")
    os.environ.clear()
    os.environ.update(_HOST_ENVIRONMENT)
    return Bundle(Path(f"/proc/self/fd/{image}"), packed.build)
