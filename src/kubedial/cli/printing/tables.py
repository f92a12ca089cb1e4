"""Values on one line, and rows of them in columns."""

import json
import re
from collections.abc import Sequence
from typing import Any

import click

from kubedial.cli.printing.terminal import printable, styled, terminal_width
from kubedial.engine.schema import Needs

NEEDS: dict[Needs, str] = {
    "harmless": "harmless",
    "new-pods": "affects new pods only",
    "drain": "needs a drain",
    "reboot": "needs a reboot",
    "never": "never on a live node",
}

_WIDEST_COLUMN = 62
_NARROWEST_COLUMN = 16
_BARE = re.compile(r"[^\s\"',\[\]{}]+")
_STYLE = re.compile("\x1b\\[[0-9;]*m")


def show(value: Any) -> str:
    """A value on one line, with quotes only where they are needed to see where it ends."""
    if value is None:
        return "(unset)"
    if isinstance(value, list):
        return f"[{', '.join(map(show, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{show(key)}: {show(item)}' for key, item in value.items())}}}"
    bare = isinstance(value, str) and _BARE.fullmatch(value)
    return printable(value if bare else json.dumps(value, ensure_ascii=False))


def dim(text: str) -> str:
    return styled(text, dim=True) if text else ""


def print_table(rows: Sequence[Sequence[str]], indent: str = "") -> None:
    """Aligned columns of text that is already printable. A rare long cell sticks out."""
    lengths = [list(map(_length, row)) for row in rows]
    widths = [
        max((length for length in column if length <= _WIDEST_COLUMN), default=0)
        for column in zip(*lengths, strict=True)
    ]
    room, last_column = terminal_width(), len(indent) + sum(width + 2 for width in widths[:-1])
    for row, row_lengths in zip(rows, lengths, strict=True):
        line, ahead = indent, 0
        for cell, length, width in zip(row, row_lengths, widths, strict=True):
            padding = max(width - length - ahead, 0)
            line, ahead = line + cell + " " * (padding + 2), ahead + length + padding - width
        click.echo(_folded(line, room, last_column, len(indent)) if room else line.rstrip())


def _folded(line: str, room: int, last_column: int, indent: int) -> str:
    """Broken between words. The rest goes under the last column, if it fits there."""
    lines = [""]
    for word in re.findall(r" *[^ ]+", line):
        if lines[-1] and _length(lines[-1] + word) > room:
            word = word.lstrip(" ")
            fits = last_column + max(_length(word), _NARROWEST_COLUMN) <= room
            lines.append(" " * (last_column if fits else indent + 4))
        lines[-1] += word
    return "\n".join(lines)


def _length(text: str) -> int:
    return len(_STYLE.sub("", text))
