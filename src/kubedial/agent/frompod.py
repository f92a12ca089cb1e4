"""Install from a privileged pod: put this build on the host, and let that copy do the rest."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from kubedial.agent import durable
from kubedial.agent.bundle import Bundle
from kubedial.agent.install import alone, prune_builds
from kubedial.errors import KubedialError, UsageError

_HOST_ENVIRONMENT = {
    "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "HOME": "/root",
    "LANG": "C.UTF-8",
}


def install_from_pod(options: Sequence[str]) -> int:
    """Returns the exit status of `agent install` on the host. This process cannot import again."""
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
    try:
        with alone():
            Bundle(Path(f"/proc/self/fd/{image}"), packed.build).copy()
        command = [str(packed.python), "-I", "-m", "kubedial", "agent", "install", *options]
        return subprocess.run(command, env=_HOST_ENVIRONMENT, check=False).returncode
    finally:
        with alone():
            prune_builds()
