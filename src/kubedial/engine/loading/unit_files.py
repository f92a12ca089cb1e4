"""Reads the settings of a systemd unit from its files, with the line of each word."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from kubedial.engine.layers import File
from kubedial.engine.loading.env_files import WORD, Word, unquote_word

_COMMENT = re.compile(r"(?m)^[ \t]*[#;].*")
_CONTINUATION = re.compile(r"\\\n(?:#\n)*")
_LOGICAL_LINE = re.compile(rf"(?:[^\\\n]|{_CONTINUATION.pattern}|\\.?)*+\n")
_C_ESCAPE = re.compile(rb"\\(?:x([0-9a-fA-F]{2})|([0-3][0-7]{2})|(.))", re.DOTALL)
_LETTERS = dict(zip(b"abfnrstv", b"\a\b\f\n\r \t\v", strict=True))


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


def read_entries(files: Sequence[File], key: str) -> list[Entry]:
    """Return the words of a service's setting that adds up over files. An empty one resets it."""
    entries: list[Entry] = []
    for file in files:
        for line, value in _find_values(file, key):
            found = [
                Entry(match[0], file.path, line + value.count("\n", 0, match.start()))
                for match in WORD.finditer(value)
            ]
            entries = entries + found if found else []
    return entries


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


def _find_values(file: File, key: str) -> Iterator[tuple[int, str]]:
    """Yield the first line and the value of each `key=` in the file's [Service] section."""
    text = re.sub("\r\n?", "\n", file.content.decode("utf-8-sig", errors="replace"))
    line, section = 1, ""
    for written in _LOGICAL_LINE.findall(_COMMENT.sub("#", text) + "\n\n"):
        name, _, value = written.partition("=")
        if name.lstrip().startswith("["):
            section = name.strip()
        elif section == "[Service]" and name.strip() == key:
            yield line, _CONTINUATION.sub(lambda match: " " + "\n" * match[0].count("\n"), value)
        line += written.count("\n")
