"""Adds and removes kubedial's own units, without a reload of systemd."""

import contextlib
from pathlib import Path

from kubedial.agent.node.units import fallback, templates
from kubedial.agent.node.units.systemd import FALLBACK, ROOT_SLICE, UNITS
from kubedial.agent.storage import atomic_files
from kubedial.sources.units import Unit, systemctl

FALLBACK_UNIT = UNITS / FALLBACK
FALLBACK_TEXT = templates.render_fallback_unit(str(fallback.SCRIPT), ROOT_SLICE)

_STARTED_AT_BOOT = UNITS / "multi-user.target.wants"
_STOP_TIMEOUT = 100


def is_installed(file: Path, text: str) -> bool:
    return atomic_files.read(file) == text.encode() and (_STARTED_AT_BOOT / file.name).is_symlink()


def install(file: Path, text: str) -> None:
    atomic_files.ensure(file, text.encode(), 0o644)
    # `systemctl enable` would not sync the link, and would make every unit ask for a reload.
    if not (_STARTED_AT_BOOT / file.name).is_symlink():
        atomic_files.link(_STARTED_AT_BOOT / file.name, file)


def stop(name: str) -> None:
    """Stop the unit so that systemd forgets it, unless another unit refers to it."""
    if Unit.show(name)["ActiveState"] != "inactive":
        systemctl("stop", name, timeout=_STOP_TIMEOUT)
    if Unit.show(name)["ActiveState"] == "failed":
        systemctl("reset-failed", name)


def remove(file: Path) -> None:
    stop(file.name)
    atomic_files.remove(_STARTED_AT_BOOT / file.name)
    atomic_files.remove(file)
    with contextlib.suppress(OSError):
        _STARTED_AT_BOOT.rmdir()
