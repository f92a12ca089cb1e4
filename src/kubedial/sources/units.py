"""Reads a systemd service's state, and the command line that its next start will have.

This parses `systemctl show`, because systemd 239 has no `busctl --json`.
"""

import glob
import os
import re
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import NamedTuple

from kubedial.engine.loading.commands import WRAPPER_NAME
from kubedial.engine.loading.env_files import parse_assignments, split_words
from kubedial.engine.loading.unit_files import read_entries, resolve_specifiers, unescape_c
from kubedial.sources.files import read_file

_TIMEOUT = 10
_PROPERTIES = (
    *("Id", "LoadState", "ActiveState", "SubState", "Result", "Job", "Restart", "InvocationID"),
    *("MainPID", "ExecMainCode", "ExecMainStatus", "ExecMainStartTimestampMonotonic"),
    *("StateChangeTimestampMonotonic", "ExecStart", "Environment", "EnvironmentFiles"),
    *("WorkingDirectory", "FragmentPath", "DropInPaths", "NeedDaemonReload", "NRestarts"),
    *("ExecMainExitTimestampMonotonic", "ActiveExitTimestampMonotonic"),
    *("InactiveExitTimestampMonotonic", "StartLimitIntervalUSec", "StatusText"),
)
_EXEC_START = re.compile(r"\{ path=(?P<path>.*?) ; argv\[\]=(?P<argv>.*?) ; ignore_errors=")
_SHOWN_VARIABLE = re.compile(r'"((?:[^"\\]|\\.)*)"|([^ ]+)')
_UNPRINTABLE = "[unprintable]"
_WILDCARD = re.compile(r"[*?[]")


class Command(NamedTuple):
    program: str
    arguments: tuple[str, ...]


def systemctl(*arguments: str, timeout: float = _TIMEOUT) -> str:
    """Run systemctl and return its output. Raises OSError, with systemd's message, if it fails."""
    argv = ["systemctl", "--no-pager", "--no-ask-password", *arguments]
    try:
        done = subprocess.run(
            argv, capture_output=True, text=True, errors="replace", timeout=timeout, check=False
        )
    except subprocess.TimeoutExpired:
        raise OSError(f"systemctl {arguments[0]} did not answer") from None
    if done.returncode:
        raise OSError(f"systemctl {arguments[0]} failed: {' '.join(done.stderr.split())}")
    return done.stdout


class Unit:
    """A snapshot of a unit's properties."""

    def __init__(self, shown: str) -> None:
        self._properties: dict[str, list[str]] = {}
        for name, _, value in (line.partition("=") for line in shown.split("\n")):
            self._properties.setdefault(name, []).append(value)

    @classmethod
    def show(cls, name: str) -> "Unit":
        return cls(systemctl("show", name, f"--property={','.join(_PROPERTIES)}"))

    @classmethod
    def show_all(cls, *names: str) -> list["Unit"]:
        """Return these units in order, and whether a boot starts each. A name may be a pattern."""
        properties = ",".join((*_PROPERTIES, "UnitFileState", "WantedBy"))
        return [*map(cls, systemctl("show", *names, f"--property={properties}").split("\n\n"))]

    def __getitem__(self, name: str) -> str:
        return self._properties.get(name, [""])[-1]

    def __contains__(self, name: str) -> bool:
        return name in self._properties

    def number(self, name: str) -> int:
        return int(self[name]) if self[name].isdecimal() else 0

    def seconds(self, name: str) -> float:
        return self.number(name) / 1e6

    @property
    def name(self) -> str:
        return self["Id"]

    @property
    def short_name(self) -> str:
        return self.name.removesuffix(".service")

    @property
    def working_directory(self) -> str:
        return self["WorkingDirectory"].lstrip("!-") or "/"

    @property
    def definition_files(self) -> list[str]:
        return [path for path in (self["FragmentPath"], *self["DropInPaths"].split()) if path]

    @property
    def environment_files(self) -> list[str]:
        """The files of `EnvironmentFile=`, in the order in which the next start will read them."""
        return [path for pattern in self._environment_patterns for path in _match(pattern)]

    @property
    def environment_directories(self) -> list[str]:
        """The directories in which a new entry could match a wildcard of `EnvironmentFile=`."""
        paths = (PurePath(pattern) for pattern in self._environment_patterns)
        wild = (p for path in paths for p in (path, *path.parents) if _WILDCARD.search(str(p)))
        return [directory for path in wild for directory in _match(str(path.parent))]

    @property
    def _environment_patterns(self) -> list[str]:
        # Before 238, systemctl prints this property under the name of the setting.
        listed = self._properties.get("EnvironmentFiles") or self._properties.get("EnvironmentFile")
        return [entry.rpartition(" (ignore_errors=")[0] for entry in listed or () if entry]

    @property
    def own_environment(self) -> dict[str, str]:
        """The variables from `Environment=` lines. Environment files override them.

        From 246, systemctl puts an entry in double quotes if a shell would need them. Before that
        it quotes nothing: up to 233 it escapes a space, and from 234 it withholds such an entry.
        """
        shown = _SHOWN_VARIABLE.findall(self["Environment"])
        entries = [unescape_c(quoted) or _unescape_hex(bare) for quoted, bare in shown]
        if _UNPRINTABLE in entries:
            written = read_entries([*map(read_file, self.definition_files)], "Environment")
            specifiers = read_specifiers(self["Id"])
            entries[:0] = (resolve_specifiers(each.word.text, specifiers) for each in written)
        return {name: value for name, _, value in (e.partition("=") for e in entries if "=" in e)}

    def file_environment(self, but: str = "") -> dict[str, str]:
        """Return the variables from the unit's environment files, except the file `but`."""
        texts = _read_texts(path for path in self.environment_files if path != but)
        return {name: value for text in texts for name, value in parse_assignments(text)}

    @property
    def is_wrapped(self) -> bool:
        return f'"$@" {WRAPPER_NAME} ' in self["ExecStart"]

    def written_command(self) -> Command | None:
        """Return `ExecStart=` without kubedial's wrapper, and without expanding its variables."""
        match = _EXEC_START.match(self["ExecStart"])
        if not match:
            return None
        program, arguments = match["path"], match["argv"].split(" ")[1:]
        if self.is_wrapped:
            program, *arguments = arguments[arguments.index(WRAPPER_NAME) + 1 :]
        return Command(program, tuple(arguments))

    def command(self, running: tuple[str, ...] = ()) -> Command | None:
        """Return `ExecStart=` as it would run now.

        systemd shows the words without their quotes. `running`, the arguments of an earlier start,
        tells which of them belong together.
        """
        written = self.written_command()
        if written is None:
            return None
        environment = self.own_environment | self.file_environment()
        words = (word for each in written.arguments for word in _expand(each, environment))
        return Command(written.program, _regroup(tuple(words), running))


def _read_texts(paths: Iterable[str]) -> Iterator[str]:
    return (read_file(path).content.decode(errors="replace") for path in paths)


def _match(pattern: str) -> list[str]:
    """Return the paths that match. One without a wildcard is returned even if it is missing."""
    if not _WILDCARD.search(pattern):
        return [pattern]
    return sorted(glob.glob(pattern.replace("[^", "[!")))  # noqa: PTH207 (it skips hidden files)


def _unescape_hex(text: str) -> str:
    return re.sub(r"(?:\\x[0-9a-f]{2})+", lambda match: unescape_c(match[0]), text)


def read_specifiers(unit: str) -> dict[str, str]:
    """Return what the specifiers stand for in a system service that is not from a template."""
    host, name = os.uname(), unit.removesuffix(".service")
    machine, boot = _read_texts(("/etc/machine-id", "/proc/sys/kernel/random/boot_id"))
    of_unit = {"n": unit, "N": name, "p": name, "i": "", "I": "", "u": "root", "U": "0"}
    of_host = {"H": host.nodename, "v": host.release, "m": machine.strip()}
    paths = {"h": "/root", "t": "/run", "S": "/var/lib", "L": "/var/log", "E": "/etc"}
    return of_unit | of_host | paths | {"b": boot.strip().replace("-", "")}


def _expand(word: str, environment: dict[str, str]) -> list[str]:
    """Expand variables. `$NAME` alone is split into words, and `${NAME}` stays within its word."""
    if word.startswith("$") and not word.startswith(("${", "$$")):
        return split_words(environment.get(word[1:], ""))
    inline = re.compile(r"\$\$|\$\{([^}:]*)\}")
    return [inline.sub(lambda m: "$" if m[1] is None else environment.get(m[1], ""), word)]


def _regroup(words: tuple[str, ...], running: tuple[str, ...]) -> tuple[str, ...]:
    joined = "\0".join(words)
    for argument in running:
        joined = joined.replace(argument.replace(" ", "\0"), argument)
    return tuple(joined.split("\0")) if words else ()
