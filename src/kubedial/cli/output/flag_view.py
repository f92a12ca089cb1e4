"""Formats what profiles do to flags, for `plan`, `diff`, `render` and `status`."""

import shlex
from collections.abc import Mapping
from typing import Any

from kubedial.cli.output.tables import format_place, format_value
from kubedial.cli.output.terminal import colourize, dim, escape
from kubedial.engine.change.flag_changes import FlagChange
from kubedial.engine.words import format_list

_NOT_GIVEN = "(not given)"


def build_flag_row(change: FlagChange, *notes: str) -> tuple[str, ...]:
    before = _NOT_GIVEN if change.before is None else format_value(change.before)
    absent = "(removed)" if change.action == "Remove" else _NOT_GIVEN
    after = absent if change.after is None else format_value(change.after)
    if change.action == "Restore" and change.before is None:
        before = "(removed)"
    places = ", ".join(filter(None, map(format_place, change.origins)))
    parts = (change.profile and f"from {change.profile}", places and f"written in {places}", *notes)
    arrow = f"{before} {dim('->')} {colourize(after, bold=True)}"
    return escape(change.flag), arrow, dim(escape("; ".join(filter(None, parts))))


def describe_flags(spec: Mapping[str, Any], most: int = 50) -> str:
    """Return a profile's `spec.flags` in words, such as "removes --v, and sets --cert-dir=/x"."""
    parts = {
        "removes": [f"--{name}" for name in spec.get("remove", ())],
        "sets": [f"--{name}={shlex.quote(value)}" for name, value in spec.get("set", {}).items()],
    }
    said = (f"{verb} {format_list(flags, most)}" for verb, flags in parts.items() if flags)
    return ", and ".join(said)
