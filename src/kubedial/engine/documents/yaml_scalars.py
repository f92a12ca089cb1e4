"""Which type Go's YAML reader gives to a scalar. It differs from YAML 1.1, 1.2 and PyYAML."""

import base64
import math
import re
import struct
from typing import Any

from kubedial.engine.scalars import parse_integer


def _spellings(value: object, *words: str) -> dict[str, object]:
    return {form: value for word in words for form in (word, word.title(), word.upper())}


_WORDS = {
    **_spellings(True, "y", "yes", "on", "true"),
    **_spellings(False, "n", "no", "off", "false"),
    **_spellings(None, "", "~", "null"),
    **_spellings(math.inf, ".inf", "+.inf"),
    **_spellings(-math.inf, "-.inf"),
    **dict.fromkeys((".nan", ".NaN", ".NAN"), math.nan),
}
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")
_FLOAT_AFTER_POINT = re.compile(r"\.[0-9](?:_?[0-9])*(?:[eE][-+]?[0-9](?:_?[0-9])*)?")
_SIGNED_BINARY = re.compile(r"0b([-+][01]{1,63})")
_CORE = "tag:yaml.org,2002:"
_TAGGED_TYPES = {"null": (type(None),), "bool": (bool,), "int": (int,), "float": (float, int)}


def resolve_plain(text: str) -> Any:
    """The value of a scalar that has neither quotes nor a tag."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] == ".":
        return _finite(text, text) if _FLOAT_AFTER_POINT.fullmatch(text) else text
    if text[0] not in "+-0123456789":
        return text
    digits = text.replace("_", "")
    try:
        # One more bit, because Go tries an unsigned integer next.
        return parse_integer(digits, 64 if digits[:1] in "+-" else 65)
    except ValueError:
        if binary := _SIGNED_BINARY.fullmatch(digits):
            return int(binary[1], 2)
        return _finite(digits, text) if _FLOAT.fullmatch(digits) else text


def _finite(digits: str, text: str) -> float | str:
    return text if math.isinf(number := float(digits)) else number


def resolve_tagged(tag: str, text: str) -> Any:
    """The value of a scalar with a tag. Raises ValueError if it is not what the tag says."""
    name = tag.removeprefix(_CORE) if tag.startswith(_CORE) else ""
    if name == "binary":
        return base64.b64decode(re.sub("[\r\n]", "", text), validate=True).decode(errors="replace")
    if name == "timestamp" and not re.match(r"[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}", text):
        raise ValueError(name)
    if name not in _TAGGED_TYPES:
        return text
    value = resolve_plain(text)
    if type(value) not in _TAGGED_TYPES[name]:
        raise ValueError(name)
    return value


def through_json(number: float) -> float | int:
    """Go turns YAML into JSON before it decodes, and prints a whole float without its point."""
    if not number.is_integer() or abs(number) >= 1e21:
        return number
    mantissa, _, exponent = repr(number).partition("e")
    if not exponent:
        return int(number)
    whole, _, fraction = mantissa.partition(".")
    return int(whole + fraction.ljust(int(exponent), "0"))


def key_text(key: bool | int | float | str) -> str:
    """JSON's keys are strings, so `on:` becomes "true" and `0x10:` becomes "16"."""
    if isinstance(key, bool):
        return str(key).lower()
    if not isinstance(key, float):
        return str(key)
    if math.isnan(key):
        return ".nan"
    single = _as_float32(key)
    if math.isinf(single):
        return ".inf" if key > 0 else "-.inf"
    digits = next(n for n in range(1, 10) if _as_float32(float(f"{single:.{n}g}")) == single)
    shortest = float(f"{single:.{digits}g}")
    return f"{shortest:.{digits - 1}e}" if abs(shortest) >= 1e6 else f"{shortest:.9g}"


def _as_float32(number: float) -> float:
    try:
        return float(struct.unpack("<f", struct.pack("<f", number))[0])
    except OverflowError:
        return math.copysign(math.inf, number)
