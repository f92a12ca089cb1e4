"""Whether /configz bears out what we say that the kubelet runs with. Pure."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from kubedial.api.meta import Condition, clipped
from kubedial.api.nodeconfig import AWAITING_ACCESS, CONFIRMED, STARTING
from kubedial.engine.compose import Unapplied
from kubedial.engine.dropin import Values
from kubedial.engine.effective import Effective
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.redaction import redact_path, redact_value
from kubedial.engine.words import listed


class Testimony(NamedTuple):
    condition: Condition | None = None
    """None while nothing of ours is active."""
    differing: tuple[Unapplied, ...] = ()


def unconfirmed(reason: str, why: str) -> Condition:
    message = clipped(f"the values are unconfirmed: {why}")
    return Condition(type=CONFIRMED, status="Unknown", reason=reason, message=message)


NOT_YET = unconfirmed(STARTING, "the kubelet has yet to start with them")
WAITING = unconfirmed(AWAITING_ACCESS, "the node waits for the right to read its own /configz")


def needs_access(config: Effective) -> bool:
    return bool(config.get("authorization", "mode") != "AlwaysAllow")


def obstacle(config: Effective) -> Condition | None:
    """Why a node cannot read its own /configz without being given more than that."""
    if not config.get("enableServer") or not config.get("enableDebuggingHandlers"):
        return unconfirmed("ConfigzOff", "this kubelet does not serve /configz")
    if needs_access(config) and not config.gates.get("KubeletFineGrainedAuthz"):
        return unconfirmed(
            "NeedsNodesProxy",
            "without KubeletFineGrainedAuthz (on from 1.33), reading /configz takes nodes/proxy, "
            "which also opens exec",
        )
    return None


def differences(ours: Values, predicted: Effective, configz: dict[str, Any]) -> Iterator[Unapplied]:
    actual = msgspec.structs.replace(predicted, values=configz)
    for path in ours:
        if (shown := actual.get(*path)) != predicted.get(*path):
            value = "nothing" if shown is None else _text(redact_value(path, shown))
            message = f"/configz shows {value} for {format_path(redact_path(path))}"
            yield Unapplied(path, "value-not-in-configz", message)


def verdict(differing: tuple[Unapplied, ...]) -> Condition:
    if not differing:
        return Condition(type=CONFIRMED, status="True", reason="InConfigz")
    message = clipped(listed(each.message for each in differing))
    return Condition(type=CONFIRMED, status="False", reason="Differs", message=message)


def _text(value: object) -> str:
    return clipped(msgspec.json.encode(value).decode(), 200)
