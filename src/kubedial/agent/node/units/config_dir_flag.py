"""Gives --config-dir to a kubelet that has none, through an environment file.

An install makes the kubelet's unit read that file. systemd does so at each start, so from then on
the flag can be turned on and off without a reload. It is on while the directory has drop-ins: the
first change brings it along, in that change's trial, and an undo takes it away again. An install
that restarts the kubelet makes it permanent instead.

A unit that does not read the file has the flag already, from its owner or from kubedial's first
release, and is left alone.
"""

import contextlib
from pathlib import Path

from kubedial.agent.node.units import templates
from kubedial.agent.node.units.templates import FLAG, FLAG_FILE, KUBEADM_VARIABLE, OWN_VARIABLE
from kubedial.agent.storage import atomic_files
from kubedial.engine.change.dropin import DEFAULT_DIRECTORY, DROP_IN_NAME
from kubedial.engine.loading.flags import flag_value
from kubedial.sources.units import Unit

FILE = Path(FLAG_FILE)
DIRECTORY = Path(DEFAULT_DIRECTORY)


def is_set_up(unit: Unit) -> bool:
    """Return True if the unit reads our file, and so has the flag whenever the file exists."""
    return bool(_find_variable(unit))


def is_passed(unit: Unit) -> bool:
    """Return True if the unit's next start names our directory, whoever has made it do so."""
    command = unit.command()
    return command is not None and any(DEFAULT_DIRECTORY in each for each in command.arguments)


def is_on_only_for_us() -> bool:
    """Return True if the flag is to go when our drop-in goes."""
    return not (_is_permanent() or find_other_drop_ins())


def find_other_drop_ins() -> list[Path]:
    return [each for each in DIRECTORY.rglob("*.conf") if each != DIRECTORY / DROP_IN_NAME]


def without_flag(arguments: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(each for each in arguments if each != FLAG)


def with_flag(arguments: tuple[str, ...]) -> tuple[str, ...]:
    """Return the same arguments whether the flag is on or off, so that a switch is not drift."""
    others = without_flag(arguments)
    return arguments if flag_value(others, "config-dir") else (*others, FLAG)


def turn_on(unit: Unit) -> None:
    if variable := _find_variable(unit):
        write_file(unit, variable, permanent=_is_permanent())


def write_file(unit: Unit, variable: str, *, permanent: bool) -> None:
    """Write the file that adds the flag to what this variable of the unit holds otherwise."""
    environment = unit.own_environment | unit.file_environment(but=FLAG_FILE)
    # systemd may still have the first release's drop-in loaded, which put the flag there itself.
    value = environment.get(variable, "").removesuffix(f" {FLAG}")
    text = templates.render_flag_file(variable, value, permanent=permanent)
    atomic_files.ensure(FILE, text.encode())


def reconcile(unit: Unit) -> None:
    """Turn the flag on or off, as the directory needs. A failure must not hold up an undo."""
    if not is_set_up(unit):
        return
    with contextlib.suppress(OSError):
        if (DIRECTORY / DROP_IN_NAME).exists() or _is_permanent():
            turn_on(unit)
        elif is_on_only_for_us():
            atomic_files.remove(FILE)


def _is_permanent() -> bool:
    return atomic_files.read_text(FILE).startswith(templates.NOTICE)


def _find_variable(unit: Unit) -> str:
    """Return the variable through which our file reaches the unit's command, or ""."""
    command = unit.written_command()
    used = command.arguments if command and FLAG_FILE in unit.environment_files else ()
    return next((each for each in (OWN_VARIABLE, KUBEADM_VARIABLE) if f"${each}" in used), "")
