"""Formats values on one line, and prints rows of them in columns."""

import json
import re
from collections.abc import Sequence
from typing import Any

import click

from kubedial.cli.output.terminal import colourize, dim, escape, measure_terminal
from kubedial.engine.findings import Origin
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


def format_value(value: Any) -> str:
    """Format a value on one line, with quotes only where they are needed to see where it ends."""
    if value is None:
        return "(unset)"
    if isinstance(value, list):
        return f"[{', '.join(map(format_value, value))}]"
    if isinstance(value, dict):
        entries = (f"{format_value(key)}: {format_value(item)}" for key, item in value.items())
        return "{" + ", ".join(entries) + "}"
    bare = isinstance(value, str) and _BARE.fullmatch(value)
    return escape(value if bare else json.dumps(value, ensure_ascii=False))


def format_age(seconds: float) -> str:
    """Return the two largest units, as kubectl writes an age."""
    minutes, seconds = divmod(max(round(seconds), 0), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = list(zip((days, hours, minutes, seconds), "dhms", strict=True))
    first = next((index for index, (amount, _) in enumerate(parts) if amount), 3)
    return "".join(f"{n}{unit}" for n, unit in parts[first : first + 2] if n) or "0s"


def format_change(before: Any, after: Any) -> str:
    new = "(another secret)" if before == after else format_value(after)  # Both are redacted.
    return f"{format_value(before)} {dim('->')} {colourize(new, bold=True)}"


def format_place(flag: Origin | None) -> str:
    """Return the profile, or the file and line, that a flag comes from. Empty if not known."""
    if flag is None or not (flag.profile or flag.file):
        return ""
    return f"profile {flag.profile}" if flag.profile else f"{flag.file}:{flag.line}"


def build_heading(*titles: str) -> tuple[str, ...]:
    return tuple(map(dim, titles))


def print_table(rows: Sequence[Sequence[str]], indent: str = "") -> None:
    """Print escaped text in aligned columns. A very long cell does not widen its column."""
    lengths = [list(map(_measure, row)) for row in rows]
    widths = [
        max((length for length in column if length <= _WIDEST_COLUMN), default=0)
        for column in zip(*lengths, strict=True)
    ]
    room, last_column = measure_terminal(), len(indent) + sum(width + 2 for width in widths[:-1])
    for row, row_lengths in zip(rows, lengths, strict=True):
        line, overhang = indent, 0
        for cell, length, width in zip(row, row_lengths, widths, strict=True):
            padding = max(width - length - overhang, 0)
            line, overhang = line + cell + " " * (padding + 2), overhang + length + padding - width
        click.echo(_wrap(line, room, last_column, len(indent)) if room else line.rstrip())


def _wrap(line: str, room: int, last_column: int, indent: int) -> str:
    """Break the line between words. The rest goes under the last column, if it fits there."""
    lines = [""]
    for word in re.findall(r" *[^ ]+", line):
        if lines[-1] and _measure(lines[-1] + word) > room:
            word = word.lstrip(" ")
            fits = last_column + max(_measure(word), _NARROWEST_COLUMN) <= room
            lines.append(" " * (last_column if fits else indent + 4))
        lines[-1] += word
    return "\n".join(lines)


def _measure(text: str) -> int:
    return len(click.unstyle(text))
