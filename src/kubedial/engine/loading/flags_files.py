"""Reads the kubelet's flags from unit files, environment files, commands and the output of ps."""

import itertools
import posixpath
import re
import string
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from kubedial.engine.documents import DocumentError, read_text
from kubedial.engine.findings import Finding, Origin
from kubedial.engine.layers import File
from kubedial.engine.loading import unit_files
from kubedial.engine.loading.commands import WRAPPER_NAME, find_arguments, read_command
from kubedial.engine.loading.env_files import (
    Variable,
    Word,
    locate_words,
    read_environment_file,
    split_command,
)
from kubedial.engine.loading.flag_edits import flag_path
from kubedial.engine.loading.flags import FLAGS_INCOMPLETE, flag_value, split_flags
from kubedial.engine.loading.unit_files import Line
from kubedial.engine.schema import RELEASES, schema_for

_UNIT = re.compile(r"(?m)^[ \t]*(?:\[(?:Unit|Service|Install)\]|(?:ExecStart|Environment) ?=)")
_LAST_VARIABLE = "KUBELET_EXTRA_ARGS"
"""kubeadm's unit passes this one after all the others."""

# What only the node could fill in is expanded to its own name between NULs, which no text has.
_UNKNOWN = re.compile("\0([^\0]*)\0")
_SPECIFIERS = {letter: f"\0%{letter}\0" for letter in string.ascii_letters}


class FlagsRead(NamedTuple):
    words: list[Word]
    findings: tuple[Finding, ...]
    """What could not be worked out, and the flags that would not reach the kubelet."""
    is_whole_command: bool
    """Whether a file is a unit or a command, and so may name the files of another machine."""


def read_flags(files: Sequence[File]) -> FlagsRead:
    """Return the flags that these files together give a kubelet. Raises DocumentError."""
    units: list[File] = []
    from_files: dict[str, Variable] = {}
    listed: list[Word] = []
    literal: list[Word] = []
    has_command = False
    for file in files:
        text = _read_flags_text(file)
        if _UNIT.search(text):
            units.append(File(file.path, text.encode()))
        elif command := read_command(file.path, text):
            arguments, is_process = command
            (literal if is_process else listed).extend(arguments)
            has_command = True
        else:
            environment = read_environment_file(file.path, text)
            from_files |= environment.variables
            listed += environment.flags
    own = unit_files.read_variables(units, _SPECIFIERS)
    variables = own | from_files
    holders = {name: each for name, each in variables.items() if _holds_flags(name, each)}
    findings = [*_find_lost_flags(units), *_find_overridden(own, from_files)]
    listed = [*map(_to_unit_syntax, listed)]
    words = [*literal, *_expand(listed, variables)]
    if commands := unit_files.find_setting(units, "ExecStart"):
        own_commands = [*map(_without_wrapper, commands)]
        words = [*_expand(_read_exec_start(own_commands), variables), *words]
        findings += _find_unused(holders, own_commands[0])
        if own_commands != commands and not flag_value([w.text for w in words], "config-dir"):
            message = "kubedial's wrapper adds --config-dir to this command while it has drop-ins"
            fix = "If the node has any, name their directory with --config-dir."
            findings.append(Finding.warning(FLAGS_INCOMPLETE, message, fix, commands[0].origin))
    elif words or holders:
        used = {name for word in listed for name in unit_files.list_variables(word)}
        unused = {name: each.words for name, each in holders.items() if name not in used}
        last = unused.pop(_LAST_VARIABLE, [])
        words = [*itertools.chain(*unused.values()), *words, *last]
    elif files:
        message, fix = "the file has no flags of the kubelet", "Give the file that has them."
        at = Origin("file", files[0].path)
        findings.append(Finding.warning(FLAGS_INCOMPLETE, message, fix, at))
    kept, unknown = _drop_unknown(words, units)
    return FlagsRead(kept, (*findings, *unknown), has_command or bool(units))


def _read_flags_text(file: File) -> str:
    if re.match(rb"[\w/.-]*kubelet\0", file.content):  # /proc/PID/cmdline is read as ps shows it.
        file = File(file.path, b"1 " + file.content.replace(b"\0", b" "))
    return re.sub("\r\n?", "\n", read_text(file))


def _without_wrapper(command: Line) -> Line:
    """Return the unit's own command, which kubedial's generator repeats after `sh -c SCRIPT`."""
    is_wrapped = len(command.entries) > 4 and command.entries[3].written == WRAPPER_NAME
    return command._replace(entries=command.entries[4:]) if is_wrapped else command


def _read_exec_start(commands: list[Line]) -> list[Word]:
    if len(commands) > 1:
        problem = f"systemd refuses a second ExecStart=; the first is at {commands[0].origin}"
        fix = "Put a line with an empty `ExecStart=` before this one."
        raise DocumentError(commands[1].origin, problem, fix)
    entries = commands[0].entries
    words = [
        entry.word._replace(text=unit_files.resolve_specifiers(entry.word.text, _SPECIFIERS))
        for entry in entries
    ]
    if len(words) < 3 or not re.fullmatch(r"\S*sh -\w*c", f"{words[0].text} {words[1].text}"):
        return find_arguments(words)
    script = split_command(words[2].text.replace("$$", "$"))
    words = locate_words(script, entries[2].written, _at(words[2]))
    return [*map(_to_unit_syntax, find_arguments(words or [entries[0].word]))]


def _to_unit_syntax(word: Word) -> Word:
    """Return a word of a shell's command as a unit would have it, for `expand_word`."""
    text = re.sub(r"\$\(.*|`.*|\$\{\w++(?!\}).*\}|\$@", lambda _: "\0$(...)\0", word.text)
    text = re.sub(r"\$([A-Za-z_]\w*)", r"${\1}", text)
    return word._replace(text=re.sub(r"\A\$\{(\w+)\}\Z", r"$\1", text))


def _expand(words: Iterable[Word], variables: Mapping[str, Variable]) -> Iterator[Word]:
    for word in words:
        marks = {name: f"\0${name}\0" for name in unit_files.list_variables(word)}
        unknown = {name: Variable(mark, [word._replace(text=mark)]) for name, mark in marks.items()}
        yield from unit_files.expand_word(word, {**unknown, **variables})


def _drop_unknown(words: list[Word], units: list[File]) -> tuple[list[Word], list[Finding]]:
    """Return the words without the flags that have an unknown part, and a warning for each."""
    dropped: set[int] = set()
    findings = []
    for argument in split_flags([word.text for word in words]):
        if part := _UNKNOWN.search(f"{argument.name}={argument.value}"):
            dropped.update((argument.first, argument.last))
            flag = "" if "\0" in argument.name else argument.name
            findings.append(_report_unknown(part[1], flag, words[argument.first], units))
    return [word for index, word in enumerate(words) if index not in dropped], findings


def _report_unknown(part: str, flag: str, word: Word, units: list[File]) -> Finding:
    lost = f"--{flag} is" if flag else "any flags in it are"
    message = f"the value of {part} is not known here, so {lost} not checked"
    fix = "To check it, write the node's value in its place."
    if part.startswith("$") and part[1:].isidentifier():
        entries = unit_files.read_entries(units, "EnvironmentFile")
        paths = ", ".join(entry.word.text.removeprefix("-") for entry in entries)
        fix = f"Give a file that sets {part[1:]} as another --flags-file."
        fix += f" The unit reads {paths}." if paths else ""
    known = schema_for(RELEASES[-1]).flags.get(flag)
    may_set_anything = flag in ("", "config", "config-dir")
    field = () if may_set_anything else (known and known.field) or flag_path(flag)
    return Finding.warning(FLAGS_INCOMPLETE, message, fix, _at(word), field)


def _holds_flags(name: str, variable: Variable) -> bool:
    return variable.value.lstrip().startswith("-") or name.endswith("_ARGS")


def _find_lost_flags(units: list[File]) -> Iterator[Finding]:
    for line in (line for file in units for line in unit_files.read_lines(file)):
        if line.key.startswith("--"):
            message = f"systemd ignores {line.key.split()[0]}: this line continues no other"
            fix = "End the line before it with a backslash, and put nothing after that."
            yield _ignored(message, fix, line.origin)
        elif line.key in ("ExecStart", "Environment") and line.section != "[Service]":
            message = f"systemd ignores {line.key}= outside the section [Service]"
            yield _ignored(message, "Put the line `[Service]` above it.", line.origin)
    for word in (entry.word for entry in unit_files.read_entries(units, "Environment")):
        if word.text.startswith("--"):
            message = f"systemd ignores {word.text.partition('=')[0]}: it is outside the variable"
            fix = 'Put quotes around the whole assignment: Environment="NAME=--one --other".'
            yield _ignored(message, fix, _at(word))


def _find_overridden(own: dict[str, Variable], files: dict[str, Variable]) -> Iterator[Finding]:
    for name, variable in own.items():
        is_replaced = name in files and files[name].value != variable.value
        if is_replaced and variable.words and _holds_flags(name, variable):
            message = f"these flags are not used: an environment file sets {name} too, and wins"
            yield _ignored(message, "Set the variable in one place.", _at(variable.words[0]))


def _find_unused(holders: Mapping[str, Variable], command: Line) -> Iterator[Finding]:
    words = [entry.word for entry in command.entries]
    if posixpath.basename(words[0].text) != "kubelet":
        return  # A wrapper may read any variable.
    used = {name for word in words for name in unit_files.list_variables(word)}
    for name, variable in holders.items():
        if variable.words and name not in used:
            message = f"these flags are not used: ExecStart= ({command.origin}) lacks ${name}"
            fix = f"Add ${name} to it, or move the flags to a variable that it has."
            yield _ignored(message, fix, _at(variable.words[0]))


def _ignored(message: str, fix: str, at: Origin) -> Finding:
    return Finding.warning("flag-ignored", message, fix, at)


def _at(word: Word) -> Origin:
    return Origin("file", word.file, word.line)
