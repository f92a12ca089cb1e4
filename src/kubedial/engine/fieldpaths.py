"""Field paths as people write them: `evictionHard.memory.available`."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

from kubedial.engine import tables
from kubedial.engine.findings import FieldPath


def parse_path(text: str) -> FieldPath:
    """Split a path at its dots, except those within a map's key. Names are not checked."""
    keys = text.split(".")
    if len(keys) > 2 and keys[0] in _map_fields():
        return (keys[0], ".".join(keys[1:]))
    return tuple(keys)


def format_path(path: FieldPath) -> str:
    return ".".join(path)


@functools.cache
def _map_fields() -> frozenset[str]:
    # Outside lists, only the top level has maps. The table loads much faster than a schema.
    fields = tables.rows("fields", 5)
    return frozenset(name for name, go_type, *_ in fields if go_type.startswith("map["))


def leaves(mapping: Mapping[str, Any], parent: FieldPath = ()) -> Iterator[tuple[FieldPath, Any]]:
    """Yield the path and value of everything in `mapping` that is not itself a mapping."""
    for key, value in mapping.items():
        if isinstance(value, dict):
            yield from leaves(value, (*parent, key))
        else:
            yield (*parent, key), value


def overlap(one: FieldPath, other: FieldPath) -> bool:
    """Return True if the paths are the same, or one is inside the other."""
    return one[: len(other)] == other[: len(one)]
