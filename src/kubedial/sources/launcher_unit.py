"""Finds the systemd unit that this machine's kubelet runs under."""

import re
import time
from pathlib import PurePath

from kubedial.engine.change.launcher_info import LauncherKind
from kubedial.sources.units import Unit

_KUBELET = "kubelet.service"
_KINDS: dict[str, LauncherKind] = {
    "k3s.service": "k3s",
    "k3s-agent.service": "k3s",
    "rke2-server.service": "rke2",
    "rke2-agent.service": "rke2",
    "k0sworker.service": "k0s",
    "k0scontroller.service": "k0s",
}
_NAMED_K3S = "k3s-*.service"
"""k3s's installer names the unit after INSTALL_K3S_NAME."""
_K0S_WITH_WORKER = re.compile(r"--(enable-worker|single)(=(1|[tT]\w*))?")
_SETTLED_AFTER = 5
"""A kubelet.service without a configuration, which is only left over, exits sooner than this."""


def find_kubelet_unit() -> Unit:
    """Return the unit that runs a kubelet, or else the one that would. It may not be loaded."""
    own, *others = Unit.show_all(_KUBELET, *_KINDS, _NAMED_K3S)
    return choose_unit(own, others, time.monotonic())


def choose_unit(own: Unit, others: list[Unit], now: float) -> Unit:
    """Return kubelet.service or a distribution's unit. One that runs goes before an enabled one."""

    def rank(unit: Unit) -> tuple[bool, bool, bool, int]:
        if unit is own:
            age = now - unit.seconds("StateChangeTimestampMonotonic")
            runs = unit["ActiveState"] == "active" and age > _SETTLED_AFTER
        else:
            runs = unit["ActiveState"] not in ("inactive", "failed")
        is_wanted = unit["UnitFileState"].startswith("enabled") or bool(unit["WantedBy"])
        last_ran = unit.number("InactiveExitTimestampMonotonic")
        return runs, runs and unit is not own, is_wanted, 0 if is_wanted else last_ran

    # Among equals the first wins, and a distribution is likelier to be meant than a leftover.
    units = (*filter(_starts_a_kubelet, others), own)
    return max((each for each in units if each["LoadState"] == "loaded"), key=rank, default=own)


def get_kind(unit_name: str) -> LauncherKind:
    return "k3s" if PurePath(unit_name).match(_NAMED_K3S) else _KINDS.get(unit_name, "systemd")


def _starts_a_kubelet(unit: Unit) -> bool:
    if (command := unit.written_command()) is None:
        return False
    if unit.name == "k0scontroller.service":
        return any(map(_K0S_WITH_WORKER.fullmatch, (unit.command() or command).arguments))
    has_role = command.arguments[:1] in (("server",), ("agent",))
    return unit.name in _KINDS or (has_role and PurePath(command.program).name == "k3s")
