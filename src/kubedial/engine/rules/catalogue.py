"""Every rule's id, severity and summary, from `data/rules.txt`."""

import functools
from typing import Literal, NamedTuple

from kubedial.engine import tables


class Rule(NamedTuple):
    id: str
    severity: Literal["error", "warning"]
    """An error is reported as a warning where it depends on something unknown."""
    summary: str


@functools.cache
def rules() -> dict[str, Rule]:
    return {
        rule_id: Rule(rule_id, "error" if severity == "error" else "warning", summary)
        for rule_id, severity, summary in tables.rows("rules", 3)
    }
