"""Runs an uninstall that was requested through the API, in a unit that outlives the agent's."""

import sys

from kubedial.agent.node.units.systemd import AGENT, UNITS, run_unit
from kubedial.agent.storage import atomic_files
from kubedial.agent.storage.store import RUNTIME_DIRECTORY
from kubedial.api.meta import Condition, clipped
from kubedial.api.nodeconfig import UNINSTALLING, NodeKubeletConfig
from kubedial.sources.units import Unit

_UNIT = "kubedial-uninstall.service"
_STARTED = RUNTIME_DIRECTORY / "uninstall-request"
_OUTPUT = RUNTIME_DIRECTORY / "uninstall-output"
_UNDER_WAY = Condition(type=UNINSTALLING, status="True", reason="UnderWay")
# However the uninstall ends, an agent that is still installed is started again to report on it.
_START_AGENT = f"[ ! -e {UNITS / AGENT} ] || systemctl start --quiet --no-block {AGENT}"
_UNIT_OPTIONS = (
    f"--unit={_UNIT}",
    f"--property=StandardError=file:{_OUTPUT}",
    f"--property=ExecStopPost=-/bin/sh -c '{_START_AGENT}'",
)


def follow_request(config: NodeKubeletConfig, *, frozen: bool, on_trial: bool) -> Condition:
    """Start the uninstall once for each request, and return how it stands. Raises OSError."""
    keep = config.spec.uninstall == "Retain"
    request = f"{config.metadata.uid} {config.metadata.generation}"
    if Unit.show(_UNIT)["ActiveState"] in ("active", "activating", "deactivating"):
        return _UNDER_WAY
    if atomic_files.read_text(_STARTED) == request:  # It has ended, and the agent is still here.
        error = atomic_files.read_text(_OUTPUT).rpartition("error: ")[2]
        return build_blocked_condition(
            "Failed", " ".join(error.split()) or "the uninstall printed nothing"
        )
    if frozen:
        return build_blocked_condition("Frozen", "the node is frozen, or its agent is paused")
    if keep and on_trial:
        return build_blocked_condition(
            "OnTrial", "the node's settings are on trial. Wait for the verdict."
        )
    atomic_files.write(_STARTED, request.encode())
    atomic_files.remove(_OUTPUT)
    command = [sys.executable, "-P", "-m", "kubedial", "agent", "uninstall"]
    try:
        run_unit("kubedial uninstall", [*command, *["--keep-settings"] * keep], *_UNIT_OPTIONS)
    except OSError as error:
        atomic_files.write(_OUTPUT, str(error).encode())
    return _UNDER_WAY


def build_blocked_condition(reason: str, message: str) -> Condition:
    return Condition(type=UNINSTALLING, status="False", reason=reason, message=clipped(message))
