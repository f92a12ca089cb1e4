"""The manual's pages, and the examples and links in them."""

import functools
import re
import shlex
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


class Block(NamedTuple):
    page: Path
    line: int
    language: str
    """`inline` for a code span."""
    text: str

    @property
    def place(self):
        return f"{self.page.relative_to(ROOT)}:{self.line}"


class Step(NamedTuple):
    command: str
    output: str | None
    """None where the page does not show any."""

    def shows(self, printed):
        """A line of three dots stands for any lines."""
        pattern = "".join(
            r"(?:.*\n)*?" if line.strip() == "..." else re.escape(line) + "\n"
            for line in self.output.rstrip().splitlines()
        )
        return bool(re.fullmatch(pattern, printed.rstrip() + "\n" if printed.strip() else ""))


@functools.cache
def _tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def _inline(page, kind):
    for token in _tokens(page):
        yield from ((token.map[0] + 1, each) for each in token.children or () if each.type == kind)


def blocks(*languages, pages=PAGES):
    found = []
    for page in pages:
        fences = (token for token in _tokens(page) if token.type == "fence")
        found += (Block(page, each.map[0] + 1, each.info, each.content) for each in fences)
        spans = _inline(page, "code_inline")
        found += (Block(page, line, "inline", each.content) for line, each in spans)
    return [block for block in found if block.language in languages]


def section(page, title, language):
    """Return the blocks of one language under a second-level heading."""
    lines = [*page.read_text().splitlines(), "## "]
    start = lines.index(f"## {title}") + 1
    end = next(n for n in range(start, len(lines)) if lines[n].startswith("## "))
    return [block for block in blocks(language, pages=[page]) if start < block.line <= end]


def links(page):
    return [token.attrs["href"] for _, token in _inline(page, "link_open")]


def anchors(page):
    """As GitHub makes them from headings."""
    tokens = _tokens(page)
    titles = (tokens[n + 1].content for n, each in enumerate(tokens) if each.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def steps(block):
    text = block.text.replace("\\\n", "")
    if block.language != "console":
        return [Step(line, None) for line in text.splitlines() if line.strip()]
    parts = (part.partition("\n") for part in re.split(r"(?m)^\$ ", text)[1:])
    return [Step(command, output) for command, _, output in parts]


def kubedial_calls(line):
    """The arguments of each call of kubedial in a line of shell."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    commands, outer = [[]], []
    current = commands[0]
    for word in lexer:
        if word.endswith("("):
            current.append("SUBSTITUTED")
            outer.append(current)
        if word == ")" and outer:
            current = outer.pop()
        elif set(word) <= set(lexer.punctuation_chars):
            commands.append(current := [])
        else:
            current.append(word)
    for words in commands:
        while words and re.fullmatch(r"sudo|\w+=.*", words[0]):
            words.pop(0)
        if words[:2] == ["kubectl", "dial"]:
            yield words[2:]
        elif len(words) > 1 and Path(words[0]).name == "kubedial":
            yield words[1:]
