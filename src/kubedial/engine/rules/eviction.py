"""Rules on eviction thresholds. The kubelet reads them only after it has validated the rest."""

import math
import re
import struct
from fractions import Fraction

from kubedial.engine.flags import IGNORE_EVICTION
from kubedial.engine.rules.subject import Problem, Problems, Subject
from kubedial.engine.rules.wording import choose, quantity_fix, quote
from kubedial.engine.scalars import parse_duration, parse_quantity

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

DISABLED = ("0%", "100%")
"""These two spellings, and no others, turn a signal off."""

_FLOAT = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")


def check(config: Subject) -> Problems:
    for field, check_value in (
        ("evictionHard", _threshold),
        ("evictionSoft", _threshold),
        ("evictionSoftGracePeriod", _grace_period),
        ("evictionMinimumReclaim", _reclaim),
    ):
        for signal, text in config[field].items():
            name = f"{field}.{signal}"
            if signal in SIGNALS:
                yield from check_value(name, text)
            else:
                message = f"{field} names the unknown signal {quote(signal)}"
                yield Problem("eviction-signal-unknown", (name,), message, choose(signal, SIGNALS))
    yield from _soft_without_grace(config)


def hard_threshold(config: Subject, signal: str, capacity: int | None) -> Fraction | None:
    """What a hard threshold takes out of allocatable. None if that cannot be told."""
    text = config[f"evictionHard.{signal}"]
    ignored = config.flags.get(IGNORE_EVICTION) == "true"
    if not text or text in DISABLED or ignored:
        return Fraction(0)
    try:
        if not text.endswith("%"):
            return parse_quantity(text)
        return None if capacity is None else Fraction(int(capacity * _share(text)))
    except (ValueError, OverflowError):
        return None


def _share(percentage: str) -> float:
    """`10%` as 0.1, in the kubelet's 32 bits: reservedMemory has to match it to the byte."""
    number = percentage.rstrip("%")
    if not _FLOAT.fullmatch(number) or math.isinf(_float32(float(number))):
        raise ValueError(percentage)
    return _float32(_float32(float(number)) / 100)


def _float32(number: float) -> float:
    return float(struct.unpack("f", struct.pack("f", number))[0])


def _amount(text: str) -> float | Fraction | None:
    try:
        return _share(text) if text.endswith("%") else parse_quantity(text)
    except (ValueError, OverflowError):
        return None


def _threshold(name: str, text: str) -> Problems:
    amount = _amount(text)
    if text.endswith("%"):
        if amount is not None and not (amount < 0 or amount > 1):
            return
        reason, fix = "not a percentage from 0 to 100", "Write it as 10% or 7.5%."
    elif amount is None:
        reason, fix = "not a quantity", quantity_fix(text)
    elif amount <= 0:
        reason, fix = "not above zero", 'To turn the signal off, write "0%".'
    else:
        return
    message = f"{name} is {quote(text)}, which is {reason}"
    yield Problem("eviction-threshold-invalid", (name,), message, fix)


def _reclaim(name: str, text: str) -> Problems:
    amount, is_share = _amount(text), text.endswith("%")
    if amount is None or amount < 0 or (amount == 0 and is_share):
        yield Problem(
            "eviction-reclaim-invalid",
            (name,),
            f"{name} is {quote(text)}, which is neither a quantity nor a percentage above zero",
            'Write it as 5%, or as "0" for no minimum.' if is_share else quantity_fix(text),
        )


def _grace_period(name: str, text: str) -> Problems:
    try:
        reason = "is negative" if parse_duration(text) < 0 else ""
    except ValueError:
        reason = "is not a duration"
    if reason:
        message = f"{name} is {quote(text)}, which {reason}"
        yield Problem("eviction-grace-invalid", (name,), message, "Write it as 90s or 1m30s.")


def _soft_without_grace(config: Subject) -> Problems:
    periods = config["evictionSoftGracePeriod"]
    for signal, text in config["evictionSoft"].items():
        if signal in SIGNALS and text not in DISABLED and signal not in periods:
            yield Problem(
                "eviction-grace-missing",
                (f"evictionSoft.{signal}", f"evictionSoftGracePeriod.{signal}"),
                f"the soft threshold for {signal} has no grace period",
                f"Add {signal} to evictionSoftGracePeriod, with a duration such as 1m30s.",
            )
