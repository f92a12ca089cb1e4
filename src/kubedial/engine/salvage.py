"""After an upgrade: the least to leave out of our drop-in for the new kubelet to start."""

import re
from collections.abc import Callable, Iterable

from kubedial.engine.compose import Unapplied, compose_values, values_named
from kubedial.engine.dropin import Values
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.findings import FieldPath
from kubedial.engine.layers import Layers
from kubedial.engine.release import Release

LEFT_OUT = "value-left-out"
_MOST_SUSPECTS = 16


def salvage(
    values: Values, layers: Layers, release: Release, ask: Callable[[Values], str | None]
) -> tuple[Unapplied, ...]:
    """The values to leave out, with the reason for each.

    `ask` gives the binary's own objection to some values, if it has one. It has the last word on a
    release that the engine has never seen.
    """
    reasons: dict[FieldPath, str] = {}
    # Leaving one value out can invalidate another, as when a field needed that gate.
    while found := _fatal(_without(values, reasons), layers, release):
        reasons |= found
    kept = _without(values, reasons)
    if ask(kept) is not None and ask({}) is None:
        reasons |= _refused(kept, ask)
    return tuple(
        Unapplied(
            path,
            LEFT_OUT,
            f"{format_path(path)} is left out, or kubelet {release} would not start: {why}",
        )
        for path, why in sorted(reasons.items())
    )


def _without(values: Values, paths: dict[FieldPath, str]) -> Values:
    return {path: value for path, value in values.items() if path not in paths}


def _fatal(values: Values, layers: Layers, release: Release) -> dict[FieldPath, str]:
    composition = compose_values(values, layers, release)
    return {
        path: error.message
        for error in composition.errors
        if composition.is_ours(error.origin)
        for path in values_named(error, values)
    }


def _refused(values: Values, ask: Callable[[Values], str | None]) -> dict[FieldPath, str]:
    """Each question starts a process, and the kubelet is down meanwhile, so few are asked."""
    refused: dict[FieldPath, str] = {}
    while (objection := ask(kept := _without(values, refused))) is not None:
        stated = [path for path in kept if kept[path] is not None]
        guesses = _named_in(objection, stated) or _needless(kept, stated, ask)
        if not guesses:
            return _one_by_one(kept, stated, ask) | refused
        refused |= dict.fromkeys(guesses, objection)
    return refused


def _named_in(objection: str, paths: Iterable[FieldPath]) -> list[FieldPath]:
    """The first of these that the binary's words mention, if any."""
    return [p for p in paths if re.search(rf"(?i)\b{re.escape(p[-1])}\b", objection)][:1]


def _needless(
    values: Values, paths: list[FieldPath], ask: Callable[[Values], str | None]
) -> list[FieldPath]:
    return next(([p] for p in paths if ask(_without(values, {p: ""})) is None), [])


def _one_by_one(
    values: Values, paths: list[FieldPath], ask: Callable[[Values], str | None]
) -> dict[FieldPath, str]:
    """Several are at fault. Take values back in rounds, since one may need another."""
    refused = dict.fromkeys(paths, "")
    while True:
        count = len(refused)
        for path in list(refused):
            del refused[path]
            if (objection := ask(_without(values, refused))) is not None:
                refused[path] = objection
        if len(refused) == count:
            return refused


def culprit(
    values: Values, suspects: list[FieldPath], objection: str, ask: Callable[[Values], str | None]
) -> FieldPath:
    """The suspect that the binary names, or else one without which it is content."""
    found = _named_in(objection, suspects) or _needless(values, suspects[:_MOST_SUSPECTS], ask)
    return found[0] if found else ()
