"""Reads the variables of environment files, such as kubeadm-flags.env, as systemd does."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from kubedial.engine.documents import DocumentError
from kubedial.engine.documents.text import suggest_fix
from kubedial.engine.findings import Origin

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
    r"""'(?>((?:[^'\\]|\\.?)*))'?|"(?>((?:[^"\\]|\\.?)*))"?|(?>((?:[^ \t\r\n'"\\]|\\.?)+))""",
    re.DOTALL,
)
WORD = re.compile(f"(?>{_WORD_PART.pattern})+", re.DOTALL)
_SHELL_COMMENT = re.compile(rf"({_QUOTED})|(?<!\S)#[^\n]*+")


class Word(NamedTuple):
    text: str
    file: str
    line: int


class Variable(NamedTuple):
    value: str
    words: list[Word]
    """The value as the arguments that `$NAME` expands to."""


class EnvironmentFile(NamedTuple):
    variables: dict[str, Variable]
    flags: list[Word]
    """The lines that are flags and set no variable, as in a plain list of flags."""


def read_environment_file(path: str, text: str) -> EnvironmentFile:
    """Read a file that a user gave. Raises DocumentError for a line that cannot do as meant."""
    found, line = EnvironmentFile({}, []), 1
    for match in _LINE.finditer(text):
        origin = Origin("file", path, line)
        if match["other"] or (match["bare"] or "").startswith(("'", '"')):
            raise _malformed_line(origin, match[0])
        if match["flags"]:
            found.flags.extend(locate_words(split_command(match["flags"]), match[0], origin))
        elif match["name"]:
            value = _parse_value(match)
            if value.lstrip().startswith("-") and match["bare"].startswith("#"):
                # After a closing quote, the `#` is joined to the last flag's value.
                problem = f"systemd takes the comment for a part of {match['name']}"
                raise DocumentError(origin, problem, "Move the comment to a line of its own.")
            words = locate_words(split_words(value), match[0], origin)
            found.variables[match["name"]] = Variable(value, words)
        line += match[0].count("\n")
    return found


def locate_variables(path: str, text: str) -> dict[str, Variable]:
    """Return the variables of a node's own file. Like systemd, this ignores other lines."""
    variables, line = {}, 1
    for match in _LINE.finditer(text.replace("\r\n", "\n")):
        if match["name"]:
            value, origin = _parse_value(match), Origin("file", path, line)
            words = locate_words(split_words(value), match[0], origin)
            variables[match["name"]] = Variable(value, words)
        line += match[0].count("\n")
    return variables


def parse_assignments(text: str) -> Iterator[tuple[str, str]]:
    """Yield the name and last value of each variable of an environment file."""
    return ((name, each.value) for name, each in locate_variables("", text).items())


def split_words(value: str) -> list[str]:
    """Return the arguments that a variable with this value expands to in a unit's command line."""
    return [unquote_word(match[0], _drop_backslashes) for match in WORD.finditer(value)]


def unquote_word(written: str, unescape: Callable[[str], str]) -> str:
    """Return a word without its quotes, and with its escapes resolved by `unescape`."""
    return "".join(unescape("".join(groups)) for groups in _WORD_PART.findall(written))


def _drop_backslashes(text: str) -> str:
    return re.sub(r"(?s)\\(.?)", r"\1", text)


def split_command(text: str) -> list[str]:
    """Return the words of a shell's command. It may have comments, and go on over several lines."""
    return split_words(_SHELL_COMMENT.sub(lambda match: match[1] or "", text).replace("\\\n", " "))


def locate_words(texts: Iterable[str], written: str, origin: Origin) -> list[Word]:
    """Give each word its line. `written` is the text that they come from, starting at `origin`."""
    words, line, searched = [], origin.line or 1, 0
    for text in texts:
        start = written.find(text.partition("=")[0], searched, searched + 10_000)
        if start >= 0:
            line, searched = line + written.count("\n", searched, start), start + 1
        words.append(Word(text, origin.source, line))
    return words


def _parse_value(assignment: re.Match[str]) -> str:
    quoted = "".join(map(_unquote, re.findall(_QUOTED, assignment["quoted"], re.DOTALL)))
    return quoted + re.sub(r"\\\n|\\(.)|(?<![ \t])[ \t]++\Z", r"\1", assignment["bare"])


def _unquote(quoted: str) -> str:
    inner = quoted[1:-1]
    return inner if quoted[0] == "'" else re.sub(r'\\\n|\\(["\\`$])', r"\1", inner)


def _malformed_line(origin: Origin, line: str) -> DocumentError:
    if line.split()[0] == "export":
        return DocumentError(origin, "systemd ignores a line with `export`", "Remove that word.")
    fix = 'Write it as KUBELET_EXTRA_ARGS="--flag=value --other=value", with both quotes.'
    fix = suggest_fix(line, Origin("file"), fix)
    return DocumentError(origin, "this line is neither NAME=value nor a flag", fix)
