"""Reads and splits the flags in environment files, such as kubeadm-flags.env, as systemd does."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from kubedial.engine.documents import DocumentError, read_text
from kubedial.engine.findings import Origin
from kubedial.engine.layers import File

_QUOTED = r"""'[^']*+'|"(?>(?:[^"\\]|\\.)*)\""""
_REST = r"(?>(?:[^\\\n]|\\.?)*)"
_LINE = re.compile(
    r"[ \t]*+(?:[#;][^\n]*+"
    rf"|(?P<name>[A-Za-z_]\w*+)[ \t]*=[ \t]*+"
    rf"(?P<quoted>(?>(?:(?:{_QUOTED})[ \t]*+)*))(?P<bare>{_REST})"
    rf"|(?P<flags>-{_REST})"
    r"|(?P<other>[^\n]*+))(?:\n|\Z)",
    re.DOTALL,
)
# In a word, unlike in an assignment, a backslash acts within single quotes too, and a quote that is
# not closed runs to the end.
_WORD_PART = re.compile(
    r"""'((?:[^'\\]|\\.?)*+)'?|"((?:[^"\\]|\\.?)*+)"?|((?:[^ \t\r\n'"\\]|\\.?)++)""", re.DOTALL
)
WORD = re.compile(f"(?>{_WORD_PART.pattern})+", re.DOTALL)
_LAST_VARIABLE = "KUBELET_EXTRA_ARGS"
"""kubeadm's unit passes this one after all the others."""


class Word(NamedTuple):
    text: str
    file: str
    line: int


def read_flags(files: Sequence[File]) -> list[Word]:
    """Return the flags in the files' variables. A file may also be a plain list of flags."""
    variables = {name: words for file in files for name, words in _read_flag_variables(file)}
    names = sorted(variables, key=lambda name: name == _LAST_VARIABLE)
    return [word for name in names for word in variables[name]]


def parse_assignments(text: str) -> Iterator[tuple[str, str]]:
    """Yield every variable of an environment file. Like systemd, this ignores other lines."""
    lines = _LINE.finditer(text.replace("\r\n", "\n"))
    return ((match["name"], _parse_value(match)) for match in lines if match["name"])


def split_words(value: str) -> list[str]:
    """Return the arguments that a variable with this value expands to in a unit's command line."""
    return [unquote_word(match[0], _drop_backslashes) for match in WORD.finditer(value)]


def unquote_word(written: str, unescape: Callable[[str], str]) -> str:
    """Return a word without its quotes, and with its escapes resolved by `unescape`."""
    return "".join(unescape("".join(groups)) for groups in _WORD_PART.findall(written))


def _drop_backslashes(text: str) -> str:
    return re.sub(r"(?s)\\(.?)", r"\1", text)


def _parse_value(assignment: re.Match[str]) -> str:
    quoted = "".join(map(_unquote, re.findall(_QUOTED, assignment["quoted"], re.DOTALL)))
    return quoted + re.sub(r"\\\n|\\(.)|(?<![ \t])[ \t]++\Z", r"\1", assignment["bare"])


def _read_flag_variables(file: File) -> Iterator[tuple[str, list[Word]]]:
    line = 1
    for match in _LINE.finditer(re.sub("\r\n?", "\n", read_text(file))):
        origin = Origin("file", file.path, line)
        if match["other"] or (match["bare"] or "").startswith(("'", '"')):
            raise _malformed_line(origin, match[0])
        if match["flags"]:
            yield str(origin), _locate_words(match["flags"].replace("\\\n", " "), match[0], origin)
        elif match["name"]:
            value = _parse_value(match)
            if value.lstrip().startswith("-") or match["name"].endswith("_ARGS"):
                yield match["name"], _locate_words(value, match[0], origin)
        line += match[0].count("\n")


def _unquote(quoted: str) -> str:
    inner = quoted[1:-1]
    return inner if quoted[0] == "'" else re.sub(r'\\\n|\\(["\\`$])', r"\1", inner)


def _locate_words(value: str, written: str, origin: Origin) -> list[Word]:
    words, line, searched = [], origin.line or 1, 0
    for text in split_words(value):
        start = written.find(text.partition("=")[0], searched, searched + 10_000)
        if start >= 0:
            line, searched = line + written.count("\n", searched, start), start + 1
        words.append(Word(text, origin.source, line))
    return words


def _malformed_line(origin: Origin, line: str) -> DocumentError:
    if line.split()[0] == "export":
        return DocumentError(origin, "systemd ignores a line with `export`", "Remove that word.")
    fix = 'Write it as KUBELET_EXTRA_ARGS="--flag=value --other=value", with both quotes.'
    return DocumentError(origin, "this line is neither NAME=value nor a flag", fix)
