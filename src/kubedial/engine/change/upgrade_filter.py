"""Finds the fewest values to leave out of our drop-in so that an upgraded kubelet starts."""

import re
from collections.abc import Callable, Collection, Iterable

from kubedial.engine.change.compose import Unapplied, compose_values, find_named_values
from kubedial.engine.change.dropin import Values
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.findings import FieldPath
from kubedial.engine.layers import Layers
from kubedial.engine.loading.flag_edits import is_flag
from kubedial.engine.release import Release

LEFT_OUT = "value-left-out"
_MOST_SUSPECTS = 16

AskBinary = Callable[[Values], str | None]
"""Returns the kubelet binary's error for a drop-in with these values, or None."""


def find_values_to_omit(
    values: Values, layers: Layers, release: Release, ask: AskBinary
) -> tuple[Unapplied, ...]:
    """Return the values to leave out, with the reason for each.

    The binary is asked too, because the engine may not know the new release.
    """
    reasons: dict[FieldPath, str] = {}
    # Leaving one value out can invalidate another, such as a field that needs that gate.
    while found := _predict_refused(_omit(values, reasons), layers, release):
        reasons |= found
    kept = _omit(values, reasons)
    if ask(kept) is not None:
        # The node's own flags may be ones that this release refuses, and that we remove.
        removals = {path: None for path, value in kept.items() if value is None and is_flag(path)}
        if ask(removals) is None:
            reasons |= _ask_for_refused(kept, (), ask)
        elif removals and ask({}) is None:
            reasons |= _ask_for_refused(kept, removals, ask)
    outcome = f"is left out, or kubelet {release} would not start"
    return tuple(
        Unapplied(path, LEFT_OUT, f"{format_path(path)} {outcome}: {why}")
        for path, why in sorted(reasons.items())
    )


def _omit(values: Values, paths: dict[FieldPath, str]) -> Values:
    return {path: value for path, value in values.items() if path not in paths}


def _predict_refused(values: Values, layers: Layers, release: Release) -> dict[FieldPath, str]:
    composition = compose_values(values, layers, release)
    return {
        path: error.message
        for error in composition.errors
        if composition.is_ours(error.origin)
        for path in find_named_values(error.field, values)
    }


def _ask_for_refused(
    values: Values, suspect_removals: Collection[FieldPath], ask: AskBinary
) -> dict[FieldPath, str]:
    """Find what the binary refuses with few questions, since the kubelet is down meanwhile."""
    refused: dict[FieldPath, str] = {}
    while (objection := ask(kept := _omit(values, refused))) is not None:
        explicit = [path for path in kept if kept[path] is not None or path in suspect_removals]
        guesses = _find_mentioned(objection, explicit) or _find_single_cause(kept, explicit, ask)
        if not guesses:
            return _add_back_one_by_one(kept, explicit, ask) | refused
        refused |= dict.fromkeys(guesses, objection)
    return refused


def _find_mentioned(objection: str, paths: Iterable[FieldPath]) -> list[FieldPath]:
    """Return the first of these paths that the binary's error mentions, as a list of 0 or 1."""
    names = {path: re.escape(path[-1].removeprefix("--")) for path in paths}
    return [path for path, name in names.items() if re.search(rf"(?i)\b{name}\b", objection)][:1]


def _find_single_cause(values: Values, paths: list[FieldPath], ask: AskBinary) -> list[FieldPath]:
    return next(([p] for p in paths if ask(_omit(values, {p: ""})) is None), [])


def _add_back_one_by_one(
    values: Values, paths: list[FieldPath], ask: AskBinary
) -> dict[FieldPath, str]:
    """Find several bad values by adding all back in rounds, since one may need another."""
    refused = dict.fromkeys(paths, "")
    while True:
        count = len(refused)
        for path in list(refused):
            del refused[path]
            if (objection := ask(_omit(values, refused))) is not None:
                refused[path] = objection
        if len(refused) == count:
            return refused


def find_refused_field(
    values: Values, suspects: list[FieldPath], objection: str, ask: AskBinary
) -> FieldPath:
    """Return the suspect that the binary names, or else one without which it has no error."""
    found = _find_mentioned(objection, suspects) or _find_single_cause(
        values, suspects[:_MOST_SUSPECTS], ask
    )
    return found[0] if found else ()
