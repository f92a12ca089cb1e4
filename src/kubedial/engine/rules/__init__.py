"""The rules of `validate`. Each module has a `check` function that yields what it finds."""

import functools
import itertools
from typing import Literal, NamedTuple

from kubedial.engine import tables
from kubedial.engine.rules import (
    cgroups,
    checkpoints,
    eviction,
    file_contents,
    flags,
    gates,
    host,
    ignored,
    managers,
    never_acts,
    relations,
    reservations,
    ruinous,
    serving,
    string_formats,
    values,
    warnings,
)
from kubedial.engine.rules.config_view import ConfigView, Violations

_CHECKS = (
    gates.check,
    values.check,
    relations.check,
    string_formats.check,
    flags.check,
    serving.check,
    eviction.check,
    reservations.check,
    managers.check,
    host.check,
    file_contents.check,
    cgroups.check,
    checkpoints.check,
    warnings.check,
    ignored.check,
    never_acts.check,
    ruinous.check,
)

_MAX_PER_MODULE = 300
"""A file can have 100,000 bad entries, and finding the nearest name to each would take minutes."""


class Rule(NamedTuple):
    id: str
    severity: Literal["error", "warning"]
    """An error is reported as a warning where it depends on something unknown."""
    summary: str


@functools.cache
def read_catalogue() -> dict[str, Rule]:
    return {
        rule_id: Rule(rule_id, "error" if severity == "error" else "warning", summary)
        for rule_id, severity, summary in tables.rows("rules", 3)
    }


def run_rules(config: ConfigView) -> Violations:
    for check in _CHECKS:
        yield from itertools.islice(check(config), _MAX_PER_MODULE)
