"""Reads the tables in `data/`. They are aligned text, which is easy to review and fast to load."""

import functools
import pkgutil

from kubedial.engine.release import Release

NOTHING = "-"
"""An empty cell."""

parse_release = functools.cache(Release.parse)


def text(table: str) -> str:
    return (pkgutil.get_data("kubedial.engine", f"data/{table}.txt") or b"").decode()


@functools.cache
def rows(table: str, columns: int) -> tuple[list[str], ...]:
    """Return the table's rows. Only the last column may hold spaces."""
    lines = text(table).splitlines()
    return tuple(line.split(None, columns - 1) for line in lines if line and line[0] != "#")


@functools.cache
def covers(span: str, release: Release) -> bool:
    """Return True if a range such as `1.30-1.33`, `1.30-`, `-1.33` or `all` includes `release`."""
    first, _, last = span.removeprefix("all").partition("-")
    return (not first or parse_release(first) <= release) and (
        not last or release <= parse_release(last)
    )
