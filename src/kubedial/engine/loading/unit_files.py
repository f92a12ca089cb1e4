"""Reads the settings of a systemd unit from its files, with the line of each word."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from kubedial.engine.findings import Origin
from kubedial.engine.layers import File
from kubedial.engine.loading.env_files import (
    WORD,
    Variable,
    Word,
    locate_words,
    split_words,
    unquote_word,
)

_COMMENT = re.compile(r"(?m)^[ \t]*[#;].*")
_CONTINUATION = re.compile(r"\\\n(?:#\n)*")
_LOGICAL_LINE = re.compile(rf"(?>(?:[^\\\n]|{_CONTINUATION.pattern}|\\.?)*)\n")
_C_ESCAPE = re.compile(rb"\\(?:x([0-9a-fA-F]{2})|([0-3][0-7]{2})|(.))", re.DOTALL)
_LETTERS = dict(zip(b"abfnrstv", b"\a\b\f\n\r \t\v", strict=True))
_VARIABLE = re.compile(r"\A\$(?P<whole>[A-Za-z_]\w*)\Z|\$\$|\$\{(?P<part>\w+)\}")


class Entry(NamedTuple):
    """One word of a setting, which may run over several lines."""

    written: str
    """With its quotes and escapes. A continued line ends in a space and a line break."""
    file: str
    line: int

    @property
    def word(self) -> Word:
        text = unquote_word(self.written.replace("\n", ""), unescape_c)
        return Word(text, self.file, self.line)


class Line(NamedTuple):
    """A line of a unit file, together with the lines that continue it."""

    section: str
    key: str
    entries: list[Entry]
    origin: Origin


def read_lines(file: File) -> Iterator[Line]:
    """Yield the lines of a unit, a drop-in, or the output of `systemctl cat`."""
    text = re.sub("\r\n?", "\n", file.content.decode("utf-8-sig", errors="replace"))
    line, section = 1, ""
    for written in _LOGICAL_LINE.findall(_COMMENT.sub("#", text) + "\n\n"):
        key, _, value = written.partition("=")
        key = key.strip()
        if key.startswith("["):
            section = key
        elif key not in ("", "#"):
            value = _CONTINUATION.sub(lambda match: " " + "\n" * match[0].count("\n"), value)
            entries = [
                Entry(match[0], file.path, line + value.count("\n", 0, match.start()))
                for match in WORD.finditer(value)
            ]
            yield Line(section, key, entries, Origin("file", file.path, line))
        line += written.count("\n")


def find_setting(files: Sequence[File], key: str) -> list[Line]:
    """Return the lines of a service's setting that adds up over files. An empty one resets it."""
    found: list[Line] = []
    for line in (line for file in files for line in read_lines(file)):
        if (line.section, line.key) == ("[Service]", key):
            found = [*found, line] if line.entries else []
    return found


def read_entries(files: Sequence[File], key: str) -> list[Entry]:
    """Return the words of all the lines that `find_setting` gives."""
    return [entry for line in find_setting(files, key) for entry in line.entries]


def read_variables(files: Sequence[File], specifiers: Mapping[str, str]) -> dict[str, Variable]:
    """Return the variables that `Environment=` sets. An environment file overrides them."""
    variables = {}
    for entry in read_entries(files, "Environment"):
        name, equals, value = resolve_specifiers(entry.word.text, specifiers).partition("=")
        if equals and name.isidentifier():
            origin = Origin("file", entry.file, entry.line)
            words = locate_words(split_words(value), entry.written, origin)
            variables[name] = Variable(value, words)
    return variables


def list_variables(word: Word) -> list[str]:
    """Return the names of the variables that a word of a command uses."""
    return [name for m in _VARIABLE.finditer(word.text) if (name := m["whole"] or m["part"])]


def expand_word(word: Word, variables: Mapping[str, Variable]) -> list[Word]:
    """Return the arguments that a word of a command becomes. An unset variable is empty.

    `$NAME` counts only as a whole word, and is split into words. `${NAME}` stays within its word.
    """
    unset = Variable("", [])
    if (match := _VARIABLE.match(word.text)) and match["whole"]:
        return variables.get(match["whole"], unset).words

    def expand(each: re.Match[str]) -> str:
        return variables.get(each["part"], unset).value if each["part"] else "$"

    return [word._replace(text=_VARIABLE.sub(expand, word.text))]


def unescape_c(text: str) -> str:
    r"""Return the text with systemd's escapes resolved, such as `\n`, `\x20` and `\"`."""

    def resolve(escape: re.Match[bytes]) -> bytes:
        if escape[3]:
            return bytes([_LETTERS.get(escape[3][0], escape[3][0])])
        return bytes([int(escape[1], 16) if escape[1] else int(escape[2], 8)])

    return _C_ESCAPE.sub(resolve, text.encode()).decode(errors="replace")


def resolve_specifiers(text: str, specifiers: Mapping[str, str]) -> str:
    """Return the text with `%%` and these specifiers, such as `H` for `%H`, replaced."""
    known = {**specifiers, "%": "%"}
    return re.sub("%(.)", lambda match: known.get(match[1], match[0]), text)
