"""Checks eviction thresholds. The kubelet reads them only after it has validated the rest."""

import math
import re
from fractions import Fraction

from kubedial.engine.loading.flags import IGNORE_EVICTION
from kubedial.engine.rules.config_view import ConfigView, Violation, Violations
from kubedial.engine.rules.wording import quote, suggest_choice, suggest_quantity
from kubedial.engine.scalars import parse_duration, parse_quantity, round_to_float32

SIGNALS = (
    "memory.available",
    "nodefs.available",
    "nodefs.inodesFree",
    "imagefs.available",
    "imagefs.inodesFree",
    "containerfs.available",
    "containerfs.inodesFree",
    "pid.available",
    "allocatableMemory.available",
)

MERGE_ADVICE = ", or set mergeDefaultEvictionSettings to true in this file"
DISABLED = ("0%", "100%")
"""These two spellings, and no others, turn a signal off."""

_FLOAT = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")


def check(config: ConfigView) -> Violations:
    for field, check_value in (
        ("evictionHard", _check_threshold),
        ("evictionSoft", _check_threshold),
        ("evictionSoftGracePeriod", _check_grace_period),
        ("evictionMinimumReclaim", _check_reclaim),
    ):
        for signal, text in config[field].items():
            name = f"{field}.{signal}"
            if signal in SIGNALS:
                yield from check_value(name, text)
            else:
                message = f"{field} names the unknown signal {quote(signal)}"
                fix = suggest_choice(signal, SIGNALS)
                yield Violation("eviction-signal-unknown", (name,), message, fix)
    yield from _check_soft_without_grace(config)


def read_hard_threshold(config: ConfigView, signal: str, capacity: int | None) -> Fraction | None:
    """Return what a hard threshold takes out of allocatable, or None if that is unknown."""
    text = config[f"evictionHard.{signal}"]
    ignored = config.flags.get(IGNORE_EVICTION) == "true"
    if not text or text in DISABLED or ignored:
        return Fraction(0)
    try:
        if not text.endswith("%"):
            return parse_quantity(text)
        return None if capacity is None else Fraction(int(capacity * _parse_percentage(text)))
    except (ValueError, OverflowError):
        return None


def _parse_percentage(percentage: str) -> float:
    """Return `10%` as 0.1, in 32 bits like the kubelet: reservedMemory must match to the byte."""
    number = percentage.rstrip("%")
    if not _FLOAT.fullmatch(number) or math.isinf(round_to_float32(float(number))):
        raise ValueError(percentage)
    return round_to_float32(round_to_float32(float(number)) / 100)


def _parse_amount(text: str) -> float | Fraction | None:
    try:
        return _parse_percentage(text) if text.endswith("%") else parse_quantity(text)
    except (ValueError, OverflowError):
        return None


def _check_threshold(name: str, text: str) -> Violations:
    amount = _parse_amount(text)
    if text.endswith("%"):
        if amount is not None and 0 <= amount <= 1:
            return
        reason, fix = "not a percentage from 0 to 100", "Write it as 10% or 7.5%."
    elif amount is None:
        reason, fix = "not a quantity", suggest_quantity(text)
    elif amount <= 0:
        reason, fix = "not above zero", 'To turn the signal off, write "0%".'
    else:
        return
    yield Violation.invalid("eviction-threshold-invalid", name, text, f"is {reason}", fix)


def _check_reclaim(name: str, text: str) -> Violations:
    amount, is_share = _parse_amount(text), text.endswith("%")
    if amount is None or amount < 0 or (amount == 0 and is_share):
        why = "is neither a quantity nor a percentage above zero"
        fix = 'Write it as 5%, or as "0" for no minimum.' if is_share else suggest_quantity(text)
        yield Violation.invalid("eviction-reclaim-invalid", name, text, why, fix)


def _check_grace_period(name: str, text: str) -> Violations:
    try:
        reason = "is negative" if parse_duration(text) < 0 else ""
    except ValueError:
        reason = "is not a duration"
    if reason:
        yield Violation.invalid("eviction-grace-invalid", name, text, reason, "Write it as 1m30s.")


def _check_soft_without_grace(config: ConfigView) -> Violations:
    periods = config["evictionSoftGracePeriod"]
    for signal, text in config["evictionSoft"].items():
        if signal in SIGNALS and text not in DISABLED and signal not in periods:
            yield Violation(
                "eviction-grace-missing",
                (f"evictionSoft.{signal}", f"evictionSoftGracePeriod.{signal}"),
                f"the soft threshold for {signal} has no grace period",
                f"Add {signal} to evictionSoftGracePeriod, with a duration such as 1m30s.",
            )
