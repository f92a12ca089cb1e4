"""An uninstall that was asked for through the API. It runs in a unit of its own, beside ours."""

import subprocess
import sys

from kubedial.agent import durable
from kubedial.agent.kubelet import RUNTIME_FOLDER
from kubedial.agent.systemd import AGENT
from kubedial.api.meta import Condition, clipped
from kubedial.api.nodeconfig import UNINSTALLING, NodeKubeletConfig
from kubedial.sources.units import Unit

_UNIT = "kubedial-uninstall.service"
_SERVED = RUNTIME_FOLDER / "uninstall-request"
_OUTPUT = RUNTIME_FOLDER / "uninstall-output"
_UNDER_WAY = Condition(type=UNINSTALLING, status="True", reason="UnderWay")


def follow_request(config: NodeKubeletConfig, *, frozen: bool, on_trial: bool) -> Condition:
    """Begin once for each request. A failed uninstall starts the agent again, to tell of it."""
    keep = config.spec.uninstall == "Retain"
    request = f"{config.metadata.uid} {config.metadata.generation}".encode()
    if Unit.show(_UNIT)["ActiveState"] in ("active", "activating", "deactivating"):
        return _UNDER_WAY
    if durable.read(_SERVED) == request:
        words = (durable.read(_OUTPUT) or b"").decode(errors="replace").rpartition("error: ")[2]
        return not_yet("Failed", " ".join(words.split()) or "it printed nothing")
    if frozen:
        return not_yet("Frozen", "the node is frozen, or its agent is paused")
    if keep and on_trial:
        return not_yet("OnTrial", "its settings are on trial. Wait for the verdict.")
    durable.write(_SERVED, request)
    durable.remove(_OUTPUT)
    command = [sys.executable, "-P", "-m", "kubedial", "agent", "uninstall"]
    unit = [f"--unit={_UNIT}", "--collect", "--quiet", f"--property=StandardError=file:{_OUTPUT}"]
    # However it ends, a node that still has an agent gets it back.
    unit.append(f"--property=ExecStopPost=-/bin/systemctl start --quiet --no-block {AGENT}")
    try:
        argv = ["systemd-run", *unit, *command, *["--keep-settings"] * keep]
        subprocess.run(argv, capture_output=True, timeout=10, check=True)
    except (OSError, subprocess.SubprocessError) as error:
        durable.write(_OUTPUT, getattr(error, "stderr", None) or str(error).encode())
    return _UNDER_WAY


def not_yet(reason: str, message: str) -> Condition:
    return Condition(type=UNINSTALLING, status="False", reason=reason, message=clipped(message))
