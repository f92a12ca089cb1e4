"""What the agent needs from whatever starts the kubelet."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from kubedial.agent.decide.observation import KubeletUnit
from kubedial.engine.change.kubelet_inputs import KubeletInputs, KubeletProcess
from kubedial.engine.change.launcher_info import LauncherInfo
from kubedial.engine.effective import Effective
from kubedial.errors import KubedialError
from kubedial.sources.units import Unit


class Reading(NamedTuple):
    """The kubelet that runs, and the one that starts next."""

    running: KubeletProcess | None
    next_start: KubeletInputs
    pid: int
    """The process that is, or is about to be, the kubelet. It is 0 if there is none."""
    sources: tuple[str, ...] = ()
    """The files from which the next start's command line is made."""
    flag_places: Mapping[str, tuple[str, int]] = {}
    """The file and line of each `--name=value` that the operator has given to a distribution."""


class Launcher(Protocol):
    unit: Unit
    """The systemd unit that the kubelet runs under, as of the latest `read`."""

    @property
    def info(self) -> LauncherInfo:
        """What the node's status and report say of it, as of the latest `read`."""

    def read(self) -> Reading:
        """Look at the node. Raises KubedialError without a kubelet, OSError without systemd."""

    def observe(self, config: Effective) -> KubeletUnit:
        """Return the kubelet's state at the latest `read`, without the secrets in `config`."""

    def ask_binary(self, inputs: KubeletInputs) -> str | None:
        """Return why the kubelet refuses these inputs. None if it does not, or cannot be asked."""

    def restart(self) -> None:
        """Begin a restart of the kubelet, and do not wait for it. A stopped one stays stopped."""


def require_loaded(unit: Unit) -> None:
    if unit["LoadState"] != "loaded" or unit.written_command() is None:
        raise KubedialError(
            f"this machine has no kubelet: systemd knows no {unit.name}",
            "Run this on a node that has kubelet.service, RKE2, k3s, or k0s with a worker.",
        )
