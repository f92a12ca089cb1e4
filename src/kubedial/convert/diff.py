"""Sorts the differences between two effective configurations, and finds what causes each."""

from kubedial.engine.change.difference import Change
from kubedial.engine.effective import Effective
from kubedial.engine.findings import Origin
from kubedial.engine.schema import ALL_NEEDS

NEW_GATE_DEFAULTS = "gates"


def find_cause(change: Change, after: Effective) -> Origin | None:
    """Return what sets the new value, or None if nothing sets it any more."""
    return after.origin(*change.field) or (None if change.after is None else Origin("default"))


def group_by_need(
    changes: tuple[Change, ...], before: Effective, after: Effective
) -> dict[str, list[Change]]:
    """Group the changes by what they need, with the most disruptive first.

    Each release turns on dozens of feature gates. They would bury the rest, so they come last.
    """
    groups: dict[str, list[Change]] = {n: [] for n in (*reversed(ALL_NEEDS), NEW_GATE_DEFAULTS)}
    for each in changes:
        is_gate = each.field[0] == "featureGates" and before.release != after.release
        is_default = before.origin(*each.field) is None and after.origin(*each.field) is None
        groups[NEW_GATE_DEFAULTS if is_gate and is_default else each.needs].append(each)
    return {name: members for name, members in groups.items() if members}
