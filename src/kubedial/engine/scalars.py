"""Durations, quantities, integers and CPU lists, as Go reads and prints them.

Every parser raises ValueError, with a message that can follow the field's name.
"""

import math
import re
import struct
from fractions import Fraction
from typing import NamedTuple

MICROSECOND = 10**3
MILLISECOND = 10**6
SECOND = 10**9
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE

_INT64_MAX = 2**63 - 1
# No useful number is longer, and int() is slow on a huge one, or refuses it.
_LONGEST_NUMBER = 1000

_INTEGER = re.compile(
    r"[-+]?(?:0[xX](?:_?[0-9a-fA-F])+|0[oO](?:_?[0-7])+|0[bB](?:_?[01])+"
    r"|(?P<octal>0(?:_?[0-7])*)|[1-9](?:_?[0-9])*)"
)


def parse_integer(text: str, bits: int = 64) -> int:
    """Parse a signed integer as a Go literal: `0x10`, `020` and `1_6` are all sixteen."""
    match = _INTEGER.fullmatch(text) if len(text) <= _LONGEST_NUMBER else None
    if not match:
        raise ValueError(f"{text!r} is not a whole number")
    number = int(text, 8 if match["octal"] else 0)
    if not -(2 ** (bits - 1)) <= number < 2 ** (bits - 1):
        raise ValueError(f"{text} does not fit in {bits} bits")
    return number


def parse_boolean(text: str) -> bool:
    """Parse a boolean as flags and policy options spell it. YAML's spellings differ."""
    if text in ("1", "t", "T", "true", "True", "TRUE"):
        return True
    if text in ("0", "f", "F", "false", "False", "FALSE"):
        return False
    raise ValueError(f"{text!r} is neither true nor false")


def round_to_float32(number: float) -> float:
    try:
        return float(struct.unpack("<f", struct.pack("<f", number))[0])
    except OverflowError:
        return math.copysign(math.inf, number)


_DURATION_PART = re.compile(r"([0-9]*)(?:\.([0-9]*))?([^0-9.]*)")
_DURATION_UNITS = {
    "ns": 1,
    "us": MICROSECOND,
    "\N{MICRO SIGN}s": MICROSECOND,
    "\N{GREEK SMALL LETTER MU}s": MICROSECOND,
    "ms": MILLISECOND,
    "s": SECOND,
    "m": MINUTE,
    "h": HOUR,
}


def parse_duration(text: str) -> int:
    """Parse a duration such as `1h30m` into nanoseconds."""
    body = text[1:] if text.startswith(("+", "-")) else text
    if body == "0":
        return 0
    if not body or len(body) > _LONGEST_NUMBER:
        raise ValueError(f"{text!r} is not a duration")
    total = 0
    for whole, fraction, unit in _DURATION_PART.findall(body)[:-1]:  # The last match is empty.
        if not whole and not fraction:
            raise ValueError(f"{text!r} is not a duration")
        if unit not in _DURATION_UNITS:
            problem = f"the unknown unit {unit!r}" if unit else "a number without a unit"
            raise ValueError(f"{text!r} has {problem}")
        total += int(whole or 0) * _DURATION_UNITS[unit]
        total += _scale_fraction(fraction, _DURATION_UNITS[unit])
    total = -total if text.startswith("-") else total
    if not -_INT64_MAX - 1 <= total <= _INT64_MAX:
        raise ValueError(f"{text!r} is longer than the longest duration, 292 years")
    return total


def _scale_fraction(digits: str, unit: int) -> int:
    # Go keeps the digits that fit in 63 bits and goes through floats, which decides the last digit.
    numerator, scale = 0, 1.0
    for digit in digits:
        if numerator * 10 + int(digit) > _INT64_MAX + 1:
            break
        numerator, scale = numerator * 10 + int(digit), scale * 10
    return int(numerator * (unit / scale))


def format_duration(nanoseconds: int) -> str:
    """Return a duration as /configz spells it, such as `1m0s`."""
    if nanoseconds < 0:
        return "-" + format_duration(-nanoseconds)
    if 0 < nanoseconds < SECOND:
        name = next(n for n in ("ms", "\N{MICRO SIGN}s", "ns") if nanoseconds >= _DURATION_UNITS[n])
        return _format_decimal(nanoseconds, _DURATION_UNITS[name]) + name
    hours, rest = divmod(nanoseconds, HOUR)
    minutes, rest = divmod(rest, MINUTE)
    leading = f"{hours}h{minutes}m" if hours else f"{minutes}m" if minutes else ""
    return f"{leading}{_format_decimal(rest, SECOND)}s"


def _format_decimal(amount: int, unit: int) -> str:
    whole, rest = divmod(amount, unit)
    return f"{whole}.{str(unit + rest)[1:]}".rstrip("0").rstrip(".")


_QUANTITY = re.compile(
    r"(?P<sign>[-+]?)(?P<whole>[0-9]*)(?:\.(?P<fraction>[0-9]*))?"
    r"(?P<suffix>[KMGTPE]i|[eE](?P<exponent>[-+]?[0-9]{1,9})|[numkMGTPE]?)"
)
_DECIMAL_SUFFIXES = dict(zip([*"num", "", *"kMGTPE"], range(-9, 19, 3), strict=True))
"""The power of ten that each suffix stands for, from `n` (-9) to `E` (18)."""
_BINARY_SUFFIXES = ("", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei")


class _Quantity(NamedTuple):
    amount: Fraction
    suffix: str
    keeps_spelling: bool
    """Whether Go takes the text for canonical without converting it, and prints it as written."""


def parse_quantity(text: str) -> Fraction:
    """Parse a resource quantity such as `100m` or `1.5Gi` into cores or bytes."""
    return _read_quantity(text).amount


def canonical_quantity(text: str, places: int = 9) -> str:
    """Return a quantity as /configz spells it: `1024Mi` becomes `1Gi`, and `0.5` becomes `500m`.

    Digits beyond `places` decimal places are rounded away from zero.
    """
    amount, suffix, keeps_spelling = _read_quantity(text, places)
    if keeps_spelling:
        return text
    if amount == 0:
        return "0"
    if suffix.endswith("i") and amount.denominator == 1 and abs(amount) >= 1024:
        mantissa, steps = _factor_out(int(amount), 1024)
        return f"{mantissa}{_BINARY_SUFFIXES[steps]}"
    mantissa, steps = _factor_out(int(amount * 10**9), 1000)
    exponent = 3 * steps - 9
    if suffix not in _DECIMAL_SUFFIXES and suffix not in _BINARY_SUFFIXES:
        return f"{mantissa}e{exponent}" if exponent else str(mantissa)
    names = {power: name for name, power in _DECIMAL_SUFFIXES.items()}
    return f"{mantissa}{names.get(exponent, '')}"


def _factor_out(number: int, base: int) -> tuple[int, int]:
    times = 0
    while number % base == 0:
        number, times = number // base, times + 1
    return number, times


def _read_quantity(text: str, places: int = 9) -> _Quantity:
    match = _QUANTITY.fullmatch(text) if 0 < len(text) <= _LONGEST_NUMBER else None
    if not match:
        raise ValueError(f"{text!r} is not a quantity")
    suffix, fraction = match["suffix"], match["fraction"] or ""
    digits = (match["whole"].lstrip("0") or "0") + fraction
    if suffix.endswith("i"):
        steps = _BINARY_SUFFIXES.index(suffix)
        amount = min(Fraction(int(digits) * 1024**steps, 10 ** len(fraction)), Fraction(_INT64_MAX))
        short = not fraction and len(digits) + 3 * steps <= 14
        keeps_spelling = short and int(digits) % 8 != 0
    else:
        scale = int(match["exponent"] or _DECIMAL_SUFFIXES[suffix]) - len(fraction)
        bounded = max(-2 * _LONGEST_NUMBER, min(scale, _LONGEST_NUMBER))
        amount = int(digits) * Fraction(10) ** bounded
        short = len(digits) <= 18 and scale >= -9
        tidy = not digits.startswith("0") and not digits.endswith("000")
        keeps_spelling = short and tidy and scale % 3 == 0 and scale >= -places
    # Go's fast path, for short numbers, reads a bare suffix as zero. Its slow path refuses one.
    if not (short or match["whole"] or fraction):
        raise ValueError(f"{text!r} is not a quantity")
    if amount.denominator != 1:
        amount = Fraction(-(-amount * 10**places // 1), 10**places)
    return _Quantity(-amount if match["sign"] == "-" else amount, suffix, keeps_spelling)


_CPU_RANGE = re.compile(r"\+?([0-9]{1,18})(?:-\+?([0-9]{1,18}))?")
_HIGHEST_CPU = 2**16


def parse_cpu_list(text: str) -> frozenset[int]:
    """Return the CPUs in a list such as `0-3,7`."""
    ranges = []
    for part in text.split(",") if text else ():
        match = _CPU_RANGE.fullmatch(part)
        if not match or int(match[1]) > int(match[2] or match[1]):
            raise ValueError(f"{part!r} is neither a CPU's number nor a rising range such as 0-3")
        ranges.append((int(match[1]), int(match[2] or match[1])))
    cpus: list[int] = []
    for first, last in sorted(ranges):
        if last > _HIGHEST_CPU:
            raise ValueError(f"no machine has a CPU numbered {last}")
        cpus += range(max(first, cpus[-1] + 1) if cpus else first, last + 1)
    return frozenset(cpus)


def parse_cpu_list_or_empty(text: str) -> frozenset[int]:
    """Return the CPUs in a list, or none if it is malformed. A rule reports that case."""
    try:
        return parse_cpu_list(text)
    except ValueError:
        return frozenset()
