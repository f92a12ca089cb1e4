"""Field paths as people write them: `evictionHard.memory.available`."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

from kubedial.engine.findings import FieldPath
from kubedial.engine.schema import RELEASES, schema_for


def parse_path(text: str) -> FieldPath:
    """Split at dots, except within a map's key. Names are not checked."""
    keys = text.split(".")
    if len(keys) > 2 and keys[0] in _maps():
        return (keys[0], ".".join(keys[1:]))
    return tuple(keys)


def format_path(path: FieldPath) -> str:
    return ".".join(path)


@functools.cache
def _maps() -> frozenset[str]:
    # Outside lists, only the top level has maps, and no release has dropped one.
    fields = schema_for(RELEASES[-1]).root.fields
    return frozenset(name for name, field in fields.items() if field.kind == "map")


def leaves(mapping: Mapping[str, Any], parent: FieldPath = ()) -> Iterator[tuple[FieldPath, Any]]:
    for key, value in mapping.items():
        if isinstance(value, dict):
            yield from leaves(value, (*parent, key))
        else:
            yield (*parent, key), value
