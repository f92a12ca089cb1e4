"""The wrapper that edits the kubelet's arguments, and the generator that puts it into the unit.

Both are shell scripts in /etc, which is mounted whenever systemd can read a unit. Neither needs the
rest of kubedial. Their logic is in wrapper.sh and generator.sh.
"""

import hashlib
import os
import pkgutil
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from kubedial.agent.node.units.templates import NOTICE
from kubedial.agent.storage import atomic_files
from kubedial.engine.change.dropin import DEFAULT_DIRECTORY
from kubedial.engine.loading.commands import WRAPPER_NAME
from kubedial.engine.loading.flag_edits import DROP_IN_NAME, edit_flags
from kubedial.engine.loading.flags import flag_value, list_flag_names
from kubedial.sources.units import Unit

SCRIPT = Path("/etc/systemd/kubedial-wrapper.sh")
GENERATOR = Path("/etc/systemd/system-generators/kubedial")
GENERATED = Path("/run/systemd/generator")
"""Each reload makes this directory anew."""

CONFIG_DIR_FLAG = f"--config-dir={DEFAULT_DIRECTORY}"

UNIT_PATHS = (
    *("/etc/systemd/system.control", "/run/systemd/system.control", "/run/systemd/transient"),
    *("/run/systemd/generator.early", "/etc/systemd/system", "/etc/systemd/system.attached"),
    *("/run/systemd/system", "/run/systemd/system.attached", "/run/systemd/generator"),
    *("/usr/local/lib/systemd/system", "/lib/systemd/system", "/usr/lib/systemd/system"),
    "/run/systemd/generator.late",
)
"""Where systemd looks for units, first place first."""

_VARIABLE_PREFIX = "KUBEDIAL_ARGUMENT_"
_GENERATOR_TIMEOUT = 10
_INTERPRETER = b"#!/bin/sh\n"


class Generated(NamedTuple):
    """What the generator makes of a unit's files: a drop-in, or the reason why it writes none."""

    name: str = ""
    content: bytes = b""
    refusal: str = ""


def build_script(default_directory: str = DEFAULT_DIRECTORY) -> bytes:
    values = {
        "default_directory": default_directory,
        "drop_in_name": DROP_IN_NAME,
        "variable_prefix": _VARIABLE_PREFIX,
        "switches": f"={'='.join(list_flag_names(switches=True))}=",
        "valued_flags": f"={'='.join(list_flag_names(switches=False))}=",
    }
    return _add_checksum(_build_shell_script(values, "wrapper.sh"))


def build_k0s_script(default_directory: str = DEFAULT_DIRECTORY) -> bytes:
    """Return the script for k0s's unit, whose arguments are not the kubelet's."""
    values = {"default_directory": default_directory}
    return _add_checksum(_build_shell_script(values, "wrapper_k0s.sh"))


def build_launch_command(script: Path = SCRIPT) -> str:
    """Return the shell command that runs "$@", edited by the script if that is intact.

    It stands in single quotes in ExecStart=, and has nothing that systemd would expand there.
    `command -p` finds a program whatever PATH the unit sets.
    """
    is_intact = f'(read -r mark sum && [ "$(command -p sha256sum)" = "$sum" ]) <{script}'
    return f'{is_intact} && command . {script}; exec "$@"'


def build_generator(unit: str, unit_paths: Sequence[str] = UNIT_PATHS) -> bytes:
    values = {
        "unit": unit,
        "unit_paths": " ".join(unit_paths),
        "launch": build_launch_command(),
        "wrapper_name": WRAPPER_NAME,
    }
    return _INTERPRETER + _add_checksum(_build_shell_script(values, "generator.sh"))


def _build_shell_script(values: Mapping[str, str], logic: str) -> bytes:
    lines = "".join(f"{name}={shlex.quote(value)}\n" for name, value in values.items())
    return f"{NOTICE}{lines}\n".encode() + (pkgutil.get_data(__name__, logic) or b"")


def _add_checksum(body: bytes) -> bytes:
    return f"# {hashlib.sha256(body).hexdigest()}  -\n".encode() + body


def _has_checksum(content: bytes) -> bool:
    return content == _add_checksum(content.partition(b"\n")[2])


def is_intact() -> bool:
    """Return True if the unit's shell would run the script, whichever release has written it."""
    return _has_checksum(atomic_files.read(SCRIPT) or b"")


def is_generator_intact() -> bool:
    content = (atomic_files.read(GENERATOR) or b"").removeprefix(_INTERPRETER)
    return _has_checksum(content) and os.access(GENERATOR, os.X_OK)


def is_active(unit: Unit) -> bool:
    """Return True if the unit's next start goes through the wrapper, even if it follows a boot."""
    return unit.is_wrapped and is_intact() and is_generator_intact()


def run_generator(unit: str, unit_paths: Sequence[str] = UNIT_PATHS) -> Generated:
    """Return what the generator would write at a reload now. This changes nothing on the node."""
    argv = ["/bin/sh", "-c", build_generator(unit, unit_paths).decode()]
    try:
        done = subprocess.run(argv, capture_output=True, timeout=_GENERATOR_TIMEOUT, check=False)
    except subprocess.TimeoutExpired:
        return Generated(refusal="its files could not be read in time")
    name, _, content = done.stdout.partition(b"\n")
    if content:
        return Generated(os.fsdecode(name).removeprefix("# "), content)
    reason = done.stderr.decode(errors="replace").strip().rpartition("as it is: ")[2]
    return Generated(refusal=reason or "it has no file in systemd's usual directories")


def is_generated(file: Path) -> bool:
    return file.is_relative_to(GENERATED) and file.name.endswith("kubedial.conf")


def find_other_drop_ins() -> list[Path]:
    """Return the files of other people's that also make the wrapper add --config-dir."""
    directory = Path(DEFAULT_DIRECTORY)
    return sorted(each for each in directory.rglob("*.conf") if each != directory / DROP_IN_NAME)


def with_config_dir(arguments: Sequence[str]) -> tuple[str, ...]:
    """Return the arguments with the --config-dir that the wrapper adds where they have none."""
    if flag_value(arguments, "config-dir"):
        return tuple(arguments)
    return edit_flags(arguments, {"config-dir": DEFAULT_DIRECTORY})


def without_config_dir(arguments: Sequence[str]) -> tuple[str, ...]:
    return tuple(each for each in arguments if each != CONFIG_DIR_FLAG)


def parse_original_arguments(environ: bytes) -> tuple[str, ...]:
    """Return the arguments that the wrapper got, from the environment of a process it edited."""
    entries = (entry.partition("=") for entry in os.fsdecode(environ).split("\0"))
    variables = {name: value for name, _, value in entries}
    arguments: list[str] = []
    while (name := f"{_VARIABLE_PREFIX}{len(arguments) + 1}") in variables:
        arguments.append(variables[name])
    return tuple(arguments)
