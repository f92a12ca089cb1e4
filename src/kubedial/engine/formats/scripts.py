"""Finds the literal texts in a shell script, without running it."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator

from kubedial.engine.documents import DocumentNode
from kubedial.engine.documents.embedded import locate_within
from kubedial.engine.findings import Origin

WORD = r"""(?>(?:'[^']*+'|"(?>(?:[^"\\]|\\[\s\S])*)"|[^\s'"\\;]++)+)"""
"""Matches one word, with its quotes."""
UNKNOWN = "$"
"""Stands for whatever only the shell can work out."""

_ASSIGNMENT = re.compile(rf"(?m)^[ \t]*+(?:export[ \t]++)?(\w++)(\+?)=({WORD})?")
_EXPANSION = re.compile(
    r"\$\{(\w++)\}|\$(\w++)|\$\((?>(?:[^()]|\([^()]*+\))*)\)"
    r"|`[^`]*+`|\$\{[^{}]*+\}|\{\{[^{}]*+\}\}"
)
_HERE_DOCUMENT = re.compile(r"""(?<!<)<<-?[ \t]*+["'\\]?(\w++)""")
_MAX_VALUE = 4096  # Keeps a variable that is used many times from filling the memory.


def read_variables(text: str) -> dict[str, str]:
    """Return the variables that are set only once. The others depend on the script's flow."""
    assignments = _ASSIGNMENT.findall(text)
    counts = Counter(name for name, _, _ in assignments)
    return {
        name: expand(word, {})
        for name, plus, word in assignments
        if counts[name] == 1 and not plus and len(word) <= _MAX_VALUE
    }


def expand(word: str, variables: dict[str, str]) -> str:
    """Return a word without its quotes, and with the values of these variables."""

    def fill_in(match: re.Match[str]) -> str:
        return variables.get(match[1] or match[2], UNKNOWN)

    # A command may have quotes of its own, so it goes before the quotes are read.
    plain = _EXPANSION.sub(lambda m: f"${{{m[1] or m[2]}}}" if m[1] or m[2] else "${}", word)
    try:
        unquoted = "".join(shlex.split(re.sub(r"\\\r?\n", " ", plain)))
    except ValueError:
        return UNKNOWN
    return _EXPANSION.sub(fill_in, unquoted) if len(word) <= _MAX_VALUE else UNKNOWN


def find_here_documents(script: DocumentNode) -> Iterator[DocumentNode]:
    """Yield the text of each here-document, as in `cat <<EOF`."""
    lines: list[str] = script.value.split("\n")
    end, first = "", 0
    for index, line in enumerate(lines):
        if end and line.strip() == end:
            at = locate_within(script, Origin("file", "", first + 1, 1))
            body = "\n".join([*lines[first:index], ""])
            yield DocumentNode(body, at, text_origin=script.text_origin and at)
            end = ""
        elif not end and line.lstrip()[:1] != "#" and (match := _HERE_DOCUMENT.search(line)):
            end, first = match[1], index + 1
