"""After an upgrade: the least to leave out of our drop-in for the new kubelet to start."""

from collections.abc import Callable

from kubedial.engine.compose import Unapplied, compose_values, values_named
from kubedial.engine.dropin import Values
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.findings import FieldPath
from kubedial.engine.layers import Layers
from kubedial.engine.release import Release

_LEFT_OUT = "left-out"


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
            _LEFT_OUT,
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
    for path in values:
        if ask(_without(values, {path: ""})) is None:
            return {path: ask(values) or ""}
    # Several are at fault. Take values back one by one, in rounds, since one may need another.
    refused = dict.fromkeys(values, "")
    while True:
        count = len(refused)
        for path in list(refused):
            del refused[path]
            if (objection := ask(_without(values, refused))) is not None:
                refused[path] = objection
        if len(refused) == count:
            return refused
