"""A --config-dir that the kubelet gets only together with our drop-in.

The kubelet's unit reads an environment file of ours, which holds the flag. So the first change
brings the flag along, within its rollout's pace and under its trial, and undoing that change takes
the flag away again. systemd reads the file at each start, so none of this needs a reload.
"""

import contextlib
from pathlib import Path

from kubedial.agent import durable
from kubedial.agent.unitfiles import FLAG, FLAG_FILE, KUBEADM_VARIABLE, OWN_VARIABLE, flag_file
from kubedial.engine.dropin import DEFAULT_FOLDER, DROP_IN_NAME
from kubedial.engine.flags import flag_value
from kubedial.sources.units import Unit

_FILE = Path(FLAG_FILE)


def is_set_up(unit: Unit) -> bool:
    return FLAG_FILE in unit.environment_files and _variable_of(unit) is not None


def _variable_of(unit: Unit) -> str | None:
    command = unit.written_command()
    used = command.arguments if command else ()
    return next((each for each in (OWN_VARIABLE, KUBEADM_VARIABLE) if f"${each}" in used), None)


def passes_flag(unit: Unit) -> bool:
    """Whether the unit's next start has --config-dir, given that we have added it somehow."""
    return not is_set_up(unit) or _FILE.exists()


def without_flag(arguments: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(each for each in arguments if each != FLAG)


def with_flag(arguments: tuple[str, ...]) -> tuple[str, ...]:
    """The same whether the file is there or not, so that its coming and going is nobody's edit."""
    others = without_flag(arguments)
    return arguments if flag_value(others, "config-dir") else (*others, FLAG)


def turn_on(unit: Unit) -> None:
    variable = _variable_of(unit)
    assert variable
    environment = unit.own_environment | unit.file_environment(but=FLAG_FILE)
    durable.ensure(_FILE, flag_file(variable, environment.get(variable, "")).encode())


def align(unit: Unit) -> None:
    """Have the file say what the folder needs. A failure here must not hold up an undo."""
    folder = Path(DEFAULT_FOLDER)
    with contextlib.suppress(OSError):
        if (folder / DROP_IN_NAME).exists():
            turn_on(unit)
        elif not any(folder.rglob("*.conf")):  # Others may have come to rely on the flag.
            durable.remove(_FILE)
