"""Values on one line, and rows of them in columns."""

import json
import re
from collections.abc import Sequence
from typing import Any

import click

from kubedial.cli.printing.terminal import printable, styled
from kubedial.engine.schema import Needs

NEEDS: dict[Needs, str] = {
    "harmless": "harmless",
    "new-pods": "affects new pods only",
    "drain": "needs a drain",
    "reboot": "needs a reboot",
    "never": "never on a live node",
}

_WIDEST_COLUMN = 62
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
    lengths = [[len(_STYLE.sub("", cell)) for cell in row] for row in rows]
    widths = [
        max((length for length in column if length <= _WIDEST_COLUMN), default=0)
        for column in zip(*lengths, strict=True)
    ]
    for row, row_lengths in zip(rows, lengths, strict=True):
        line, ahead = indent, 0
        for cell, length, width in zip(row, row_lengths, widths, strict=True):
            padding = max(width - length - ahead, 0)
            line, ahead = line + cell + " " * (padding + 2), ahead + length + padding - width
        click.echo(line.rstrip())
