"""Gives a scalar the type that Go's YAML reader does, which is neither YAML 1.1's nor 1.2's."""

import base64
import math
import re
from typing import Any

from kubedial.engine.scalars import parse_integer, round_to_float32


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
    """Return the value of a scalar that has neither quotes nor a tag."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] == ".":
        return _float_or_text(text, text) if _FLOAT_AFTER_POINT.fullmatch(text) else text
    if text[0] not in "+-0123456789":
        return text
    digits = text.replace("_", "")
    try:
        # One more bit, because Go tries an unsigned integer next.
        return parse_integer(digits, 64 if digits[:1] in "+-" else 65)
    except ValueError:
        if binary := _SIGNED_BINARY.fullmatch(digits):
            return int(binary[1], 2)
        return _float_or_text(digits, text) if _FLOAT.fullmatch(digits) else text


def _float_or_text(digits: str, text: str) -> float | str:
    return text if math.isinf(number := float(digits)) else number


def resolve_tagged(tag: str, text: str) -> Any:
    """Return the value of a scalar with a tag. Raises ValueError if it is not of that type."""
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


def round_trip_json(number: float) -> float | int:
    """Return a float as it is after Go's conversion to JSON, which makes a whole one an integer."""
    if not number.is_integer() or abs(number) >= 1e21:
        return number
    mantissa, _, exponent = repr(number).partition("e")
    if not exponent:
        return int(number)
    whole, _, fraction = mantissa.partition(".")
    return int(whole + fraction.ljust(int(exponent), "0"))


def format_key(key: bool | int | float | str) -> str:
    """Return a key as a JSON string: `on:` becomes "true", and `0x10:` becomes "16"."""
    if isinstance(key, bool):
        return str(key).lower()
    if not isinstance(key, float):
        return str(key)
    if math.isnan(key):
        return ".nan"
    single = round_to_float32(key)
    if math.isinf(single):
        return ".inf" if key > 0 else "-.inf"
    for digits in range(1, 10):
        if round_to_float32(shortest := float(f"{single:.{digits}g}")) == single:
            break
    return f"{shortest:.{digits - 1}e}" if abs(shortest) >= 1e6 else f"{shortest:.9g}"
