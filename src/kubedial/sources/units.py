"""Reads a systemd service's state, and the command line that its next start will have.

This parses `systemctl show`, because systemd 239 has no `busctl --json`.
"""

import re
import shlex
import subprocess
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kubedial.engine.loading.env_files import parse_assignments, split_words
from kubedial.sources.files import read_file

_TIMEOUT = 10
_PROPERTIES = (
    *("LoadState", "ActiveState", "SubState", "Result", "Job", "Restart", "InvocationID"),
    *("MainPID", "ExecMainCode", "ExecMainStatus", "ExecMainStartTimestampMonotonic"),
    *("StateChangeTimestampMonotonic", "ExecStart", "Environment", "EnvironmentFiles"),
    *("WorkingDirectory", "FragmentPath", "DropInPaths", "NeedDaemonReload", "NRestarts"),
    *("ExecMainExitTimestampMonotonic", "ActiveExitTimestampMonotonic"),
    *("InactiveExitTimestampMonotonic", "StartLimitIntervalUSec", "StatusText"),
)
_EXEC_START = re.compile(r"\{ path=(?P<path>.*?) ; argv\[\]=(?P<argv>.*?) ; ignore_errors=")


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

    def __getitem__(self, name: str) -> str:
        return self._properties.get(name, [""])[-1]

    def __contains__(self, name: str) -> bool:
        return name in self._properties

    def number(self, name: str) -> int:
        return int(self[name]) if self[name].isdecimal() else 0

    def seconds(self, name: str) -> float:
        return self.number(name) / 1e6

    @property
    def working_directory(self) -> str:
        return self["WorkingDirectory"].lstrip("!-") or "/"

    @property
    def definition_files(self) -> list[str]:
        return [path for path in (self["FragmentPath"], *self["DropInPaths"].split()) if path]

    @property
    def environment_files(self) -> list[str]:
        listed = self._properties.get("EnvironmentFiles", ())
        return [entry.rpartition(" (ignore_errors=")[0] for entry in listed if entry]

    @property
    def own_environment(self) -> dict[str, str]:
        """The variables from `Environment=` lines. Environment files override them."""
        entries = shlex.split(self["Environment"])
        if "[unprintable]" in entries:  # An older systemctl shows this for a value with a space.
            lines = read_setting(_read_texts(self.definition_files), "Environment")
            entries = [word for line in lines for word in split_words(line)]
        return {name: value for name, _, value in (entry.partition("=") for entry in entries)}

    def file_environment(self, but: str = "") -> dict[str, str]:
        """Return the variables from the unit's environment files, except the file `but`."""
        texts = _read_texts(path for path in self.environment_files if path != but)
        return {name: value for text in texts for name, value in parse_assignments(text)}

    def written_command(self) -> Command | None:
        """Return `ExecStart=` without expanding its variables."""
        match = _EXEC_START.match(self["ExecStart"])
        return Command(match["path"], tuple(match["argv"].split(" ")[1:])) if match else None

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


def read_setting(definitions: Iterable[str], key: str) -> list[str]:
    """Return the values of a setting that adds up over a unit's files. An empty one resets it."""
    text = re.sub(r"(?m)^[ \t]*[#;].*\n", "", "\n".join(definitions) + "\n").replace("\\\n", " ")
    values: list[str] = []
    for value in map(str.strip, re.findall(rf"(?m)^[ \t]*{key}[ \t]*=(.*)$", text)):
        values = [*values, value] if value else []
    return values


def _read_texts(paths: Iterable[str]) -> Iterator[str]:
    return (read_file(path).content.decode(errors="replace") for path in paths)


def _expand(word: str, environment: dict[str, str]) -> list[str]:
    """Expand variables. `$NAME` alone is split into words, and `${NAME}` stays within its word."""
    if re.fullmatch(r"\$[A-Za-z_]\w*", word):
        return split_words(environment.get(word[1:], ""))
    return [re.sub(r"\$\$|\$\{(\w+)\}", lambda m: environment.get(m[1], "") if m[1] else "$", word)]


def _regroup(words: tuple[str, ...], running: tuple[str, ...]) -> tuple[str, ...]:
    joined = "\0".join(words)
    for argument in running:
        joined = joined.replace(argument.replace(" ", "\0"), argument)
    return tuple(joined.split("\0")) if words else ()
