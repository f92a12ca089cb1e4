"""The unit drop-in through which kubedial's first release gave the kubelet --config-dir.

An upgrade replaces it with the wrapper, but systemd keeps it loaded until a reload is safe. It has
either the flag itself, or the name of an environment file that has the flag while the directory
has drop-ins. Until the reload, the agent goes on writing and removing that file.
"""

import contextlib
import re
import shlex
from pathlib import Path

from kubedial.agent.node.units.systemd import UNITS
from kubedial.agent.node.units.wrapper import CONFIG_DIR_FLAG, find_other_drop_ins
from kubedial.agent.storage import atomic_files
from kubedial.engine.change.dropin import DEFAULT_DIRECTORY
from kubedial.engine.loading.flag_edits import DROP_IN_NAME
from kubedial.sources.units import Unit

FILE = UNITS / "kubelet.service.d/zz-kubedial.conf"
FLAG_FILE = Path(DEFAULT_DIRECTORY, ".kubedial-flag")

_VARIABLES = ("KUBEDIAL_ARGS", "KUBELET_CONFIG_ARGS")


def is_loaded(unit: Unit) -> bool:
    return str(FILE) in unit.definition_files


def reads_flag_file(unit: Unit) -> bool:
    return bool(_find_variable(unit))


def write_flag_file(unit: Unit) -> None:
    """Add the flag to what the variable holds otherwise, if the unit reads the file."""
    if variable := _find_variable(unit):
        environment = unit.own_environment | unit.file_environment(but=str(FLAG_FILE))
        value = f"{environment.get(variable, '')} {CONFIG_DIR_FLAG}".lstrip()
        escaped = re.sub(r'["\\`$]', r"\\\g<0>", value)
        notice = "# Written by kubedial, for as long as it has a drop-in here.\n"
        atomic_files.ensure(FLAG_FILE, f'{notice}{variable}="{escaped}"\n'.encode())


def reconcile(unit: Unit) -> None:
    """Write or remove the flag file, as the directory needs. A failure must not hold up an undo."""
    with contextlib.suppress(OSError):
        if not reads_flag_file(unit):
            if unit.is_wrapped:
                atomic_files.remove(FLAG_FILE)
        elif FLAG_FILE.with_name(DROP_IN_NAME).exists():
            write_flag_file(unit)
        elif not find_other_drop_ins():
            atomic_files.remove(FLAG_FILE)


def build_undo_commands(unit: Unit) -> list[str]:
    """Return the shell commands that take the flag away together with our drop-in."""
    is_ours_alone = reads_flag_file(unit) and not find_other_drop_ins()
    return [shlex.join(["rm", "-f", str(FLAG_FILE)])] if is_ours_alone else []


def _find_variable(unit: Unit) -> str:
    command = unit.written_command()
    used = command.arguments if command and str(FLAG_FILE) in unit.environment_files else ()
    return next((each for each in _VARIABLES if f"${each}" in used), "")
