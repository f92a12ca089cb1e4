"""A profile's revisions as a table, each with what it changed."""

from datetime import UTC, datetime
from typing import Any

from kubedial.cli.printing.tables import dim, print_table, show
from kubedial.cli.printing.terminal import printable
from kubedial.cli.printing.wording import spoken_duration
from kubedial.engine.dropin import flatten
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.words import listed


def print_history(entries: list[dict[str, Any]]) -> None:
    rows = [tuple(map(dim, ("#", "REVISION", "AGE", "NODES", "STATE", "CHANGES")))]
    for before, entry in zip([None, *entries], entries, strict=False):
        age = spoken_duration((datetime.now(UTC) - entry["created"]).total_seconds())
        cells = (entry["number"], entry["revision"], age, entry["nodes"], entry["state"])
        rows.append((*(printable(str(cell)) for cell in cells), _changes(before, entry)))
    print_table(rows)


def _changes(before: dict[str, Any] | None, after: dict[str, Any]) -> str:
    def values(entry: dict[str, Any]) -> dict[str, Any]:
        own = {key: entry[key] for key in ("priority", "autoReserve") if entry[key]}
        return own | {format_path(path): value for path, value in flatten(entry["config"]).items()}

    old, new = values(before) if before else {}, values(after)
    changed = [f"{printable(k)}={show(v)}" for k, v in new.items() if k not in old or old[k] != v]
    return listed([*changed, *(f"-{printable(key)}" for key in old if key not in new)], 3)
