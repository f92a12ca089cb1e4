"""Compares the kubelet's /configz with the values that it should run with."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from kubedial.api.meta import Condition, clipped
from kubedial.api.nodeconfig import AWAITING_ACCESS, CONFIRMED, STARTING
from kubedial.engine.change.compose import Unapplied
from kubedial.engine.change.dropin import Values
from kubedial.engine.effective import Effective
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.redaction import redact_path, redact_value
from kubedial.engine.words import format_list


class ConfigzResult(NamedTuple):
    condition: Condition | None = None
    """The Confirmed condition. It is None while the node has no drop-in of ours."""
    differing: tuple[Unapplied, ...] = ()


def build_unconfirmed(reason: str, why: str) -> Condition:
    message = clipped(f"the values are unconfirmed: {why}")
    return Condition(type=CONFIRMED, status="Unknown", reason=reason, message=message)


NOT_YET = build_unconfirmed(STARTING, "the kubelet has yet to start with them")
WAITING = build_unconfirmed(
    AWAITING_ACCESS, "the node waits for the right to read its own /configz"
)


def needs_access(config: Effective) -> bool:
    return bool(config.get("authorization", "mode") != "AlwaysAllow")


def find_obstacle(config: Effective) -> Condition | None:
    """Return why the node cannot read its own /configz with a right to nothing else, if so."""
    if not config.get("enableServer") or not config.get("enableDebuggingHandlers"):
        return build_unconfirmed("ConfigzOff", "this kubelet does not serve /configz")
    if needs_access(config) and not config.gates.get("KubeletFineGrainedAuthz"):
        return build_unconfirmed(
            "NeedsNodesProxy",
            "without KubeletFineGrainedAuthz (on from 1.33), reading /configz takes nodes/proxy, "
            "which also opens exec",
        )
    return None


def find_differences(
    ours: Values, predicted: Effective, configz: dict[str, Any]
) -> Iterator[Unapplied]:
    actual = msgspec.structs.replace(predicted, values=configz)
    for path in ours:
        if (shown := actual.get(*path)) != predicted.get(*path):
            value = "nothing" if shown is None else _text(redact_value(path, shown))
            message = f"/configz shows {value} for {format_path(redact_path(path))}"
            yield Unapplied(path, "value-not-in-configz", message)


def build_condition(differing: tuple[Unapplied, ...]) -> Condition:
    if not differing:
        return Condition(type=CONFIRMED, status="True", reason="InConfigz")
    message = clipped(format_list(each.message for each in differing))
    return Condition(type=CONFIRMED, status="False", reason="Differs", message=message)


def _text(value: object) -> str:
    return clipped(msgspec.json.encode(value).decode(), 200)
