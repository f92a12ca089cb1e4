"""Reads the tables in `data/`: aligned text, which is easy to review and loads in no time."""

import functools
import pkgutil

from kubedial.engine.release import Release

NOTHING = "-"
"""An empty cell."""


def text(table: str) -> str:
    return (pkgutil.get_data("kubedial.engine", f"data/{table}.txt") or b"").decode()


@functools.cache
def rows(table: str, columns: int) -> tuple[list[str], ...]:
    """The table's rows. Only the last column may hold spaces."""
    lines = text(table).splitlines()
    return tuple(line.split(None, columns - 1) for line in lines if line and line[0] != "#")


@functools.cache
def release_of(cell: str) -> Release:
    major, minor = cell.split(".")
    return Release(int(major), int(minor))


@functools.cache
def covers(span: str, release: Release) -> bool:
    """Whether a range such as `1.30-1.33`, `1.30-`, `-1.33` or `all` includes `release`."""
    first, _, last = span.removeprefix("all").partition("-")
    return (not first or release_of(first) <= release) and (not last or release <= release_of(last))
