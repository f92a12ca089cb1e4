"""The fallback: a shell script with which systemd undoes a change that nobody is watching.

Whoever restarts the kubelet first arms it, by writing the script and starting its unit, and then
sends heartbeats. Removing the script disarms it. The unit also starts at boot if the script is
there. The script's logic is in fallback.sh.
"""

import contextlib
import logging
import os
import pkgutil
import shlex
from collections.abc import Iterable

from kubedial.agent.node.units import systemd
from kubedial.agent.node.units.systemd import FALLBACK, ROOT_SLICE
from kubedial.agent.storage import atomic_files
from kubedial.agent.storage.store import PAUSED_FILE, RUNTIME_DIRECTORY, STORE_PATH
from kubedial.sources.launcher_unit import get_kind
from kubedial.sources.units import Unit, systemctl

log = logging.getLogger(__name__)

SCRIPT = STORE_PATH / "fallback/undo.sh"

RESTART_RECORD = RUNTIME_DIRECTORY / "restart"
"""When a supervisor's child was last restarted, in seconds since the boot, and its pid or 0."""

_RAN = SCRIPT.with_name("ran")
_ONLY_IF_DOWN = SCRIPT.with_name("only-if-down")
_HEARTBEAT = RUNTIME_DIRECTORY / "heartbeat"


def build_script(
    unit: str, restore_files: Iterable[str], restore_limits: Iterable[str] = ()
) -> str:
    """Return the script that runs these shell commands. Each must be safe to run twice."""
    values = {
        "kubelet": unit,
        "launcher": get_kind(unit),
        "restart_record": RESTART_RECORD,
        "script": SCRIPT,
        "ran": _RAN,
        "only_if_down": _ONLY_IF_DOWN,
        "heartbeat": _HEARTBEAT,
        "paused": STORE_PATH / PAUSED_FILE,
    }
    lines = [f"{name}={shlex.quote(str(value))}" for name, value in values.items()]
    lines += ["restore_limits() {", *(f"    {each}" for each in restore_limits), "    true", "}"]
    lines += ["restore_files() {", *(f"    {each} || return" for each in restore_files), "}", "\n"]
    return "\n".join(lines) + (pkgutil.get_data(__name__, "fallback.sh") or b"").decode()


def arm(text: str) -> None:
    """Have systemd run this script from now on, and after a reboot. Raises OSError."""
    STORE_PATH.mkdir(mode=0o700, parents=True, exist_ok=True)
    atomic_files.remove(_RAN)
    # The same script keeps running, so that an agent which starts over and over cannot put it off.
    verb = "start" if atomic_files.read(SCRIPT) == text.encode() else "restart"
    atomic_files.ensure(SCRIPT, text.encode())
    try:
        systemctl(verb, "--no-block", FALLBACK)
    except OSError:
        if Unit.show(FALLBACK)["LoadState"] != "not-found":
            raise
        log.warning(f"{FALLBACK} is missing, so a boot disarms it. Run: kubedial agent install")
        options = (f"--unit={FALLBACK}", f"--slice={ROOT_SLICE}")
        systemd.run_unit("kubedial fallback", ["/bin/sh", str(SCRIPT)], *options)


def disarm() -> None:
    """Remove the script. It then ends within a second, unless it has begun its undo."""
    atomic_files.remove(SCRIPT)
    atomic_files.remove(_ONLY_IF_DOWN)


def is_armed() -> bool:
    return SCRIPT.exists()


def heartbeat() -> None:
    with contextlib.suppress(OSError):
        RUNTIME_DIRECTORY.mkdir(mode=0o700, exist_ok=True)
        _HEARTBEAT.write_text(f"{os.getpid()}\n")


def spare_a_running_kubelet(spare: bool) -> None:
    """Set whether the script is to act only once the kubelet has crashed."""
    if spare:
        atomic_files.ensure(_ONLY_IF_DOWN, b"")
    else:
        atomic_files.remove(_ONLY_IF_DOWN)


def spares_a_running_kubelet() -> bool:
    return _ONLY_IF_DOWN.exists()


def has_run() -> bool:
    """Return True if the script has begun its undo since it was last armed."""
    return _RAN.exists()


def forget_run() -> None:
    atomic_files.remove(_RAN)
