"""Finds this machine's kubelet binary, and asks it for its version."""

import contextlib
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from kubedial.engine.release import Release
from kubedial.errors import KubedialError
from kubedial.sources.facts import find_kubelet_pid
from kubedial.sources.files import read_file
from kubedial.sources.launcher_unit import find_kubelet_unit, get_kind
from kubedial.sources.processes import find_embedded_kubelet
from kubedial.sources.units import Command

_VERSION = re.compile(r"\bv[0-9]{1,4}\.[0-9]{1,4}\.\S*")
_USES_ARGUMENTS = re.compile(r"\$\{?[@*]")


def installed_release() -> Release | None:
    """Return the release of the kubelet that this machine starts next, if it has one."""
    program = _find_service_binary() or shutil.which("kubelet")
    return Release.parse(ask_version(program)) if program else None


def find_host_kubelet_pid() -> int | None:
    """Return the process that holds this machine's kubelet's ports, which may be k3s."""
    with contextlib.suppress(OSError):
        if get_kind((unit := find_kubelet_unit()).name) == "k3s":
            return find_embedded_kubelet(unit.number("MainPID")) or None
    return find_kubelet_pid()


def is_kubelet(program: str) -> bool:
    """Return True for the kubelet binary itself. A wrapper might do anything if we ran it."""
    try:
        with Path(program).open("rb") as file:
            return Path(program).name.startswith("kubelet") and file.read(4) == b"\x7fELF"
    except OSError:
        return False


def passes_arguments_on(command: Command) -> bool:
    """Return False for a shell command or script that never uses the arguments added to it."""
    if not re.fullmatch(r"(ba|da|a)?sh", Path(command.program).name):
        script = command.program
    elif any(re.fullmatch(r"-[a-z]*c[a-z]*", each) for each in command.arguments):
        return bool(_USES_ARGUMENTS.search(" ".join(command.arguments)))
    else:
        script = next((each for each in command.arguments if each.startswith("/")), "")
    text = "" if is_kubelet(script) else read_file(script).content.decode(errors="replace")
    return not re.match(r"#!.*\b[a-z]{0,2}sh(?!\S)", text) or bool(_USES_ARGUMENTS.search(text))


def ask_version(program: str) -> str:
    """Return the version, such as v1.34.3, of a kubelet or of the one in a distribution's binary.

    Raises KubedialError if it prints none.
    """
    argv = [program, "version" if Path(program).name == "k0s" else "--version"]
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(argv, capture_output=True, text=True, timeout=20, check=True)
        if version := _VERSION.search(done.stdout):
            return version[0]
    fix = f"Check that `{shlex.join(argv)}` works."
    raise KubedialError(f"{program} does not print its version", fix)


def _find_service_binary() -> str | None:
    # Only systemd is trusted, because any user can start a process that is named kubelet.
    with contextlib.suppress(OSError):
        unit = find_kubelet_unit()
        command = unit.written_command()
        if command and (get_kind(unit.name) != "systemd" or is_kubelet(command.program)):
            return command.program
        running = Path(f"/proc/{unit.number('MainPID')}/exe")  # What a wrapper has started.
        if running.readlink().name.startswith("kubelet"):
            return str(running)
    return None
