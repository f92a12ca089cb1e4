"""Formats the parts of messages that several rules share."""

import json
import re
from collections.abc import Collection, Iterable
from fractions import Fraction

from kubedial.engine.words import find_nearest

_LONGEST_QUOTE = 80


def quote(value: object) -> str:
    """Return a value as it would be written in a file, cut short if it is long."""
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "..."


def join_words(words: Iterable[str], last: str = "or") -> str:
    *others, final = words
    return f"{', '.join(others)} {last} {final}" if others else final


def suggest_choice(word: str, known: Collection[str]) -> str:
    """Return the fix for a word that is not among the known ones."""
    guess = find_nearest(word, known)
    if guess and (len(known) > 3 or abs(len(guess) - len(word)) < 2):
        return f"Did you mean {guess}?"
    return f"Use {join_words(known)}."


def suggest_quantity(text: str) -> str:
    """Return the fix for a bad quantity, which most often has a unit from another tool."""
    if match := re.fullmatch(r"\s*([0-9.]{1,20})\s*([KMGT])(?:i?B|i)?\s*", text, re.IGNORECASE):
        return f"Write {match[1]}{match[2].upper()}i."
    return "Write a number, with a suffix if needed: 250m, 512Mi, 2G."


def format_bytes(amount: Fraction | int) -> str:
    """Format an amount exactly, so that it can be pasted into a file."""
    for power, suffix in ((30, "Gi"), (20, "Mi"), (10, "Ki")):
        if amount and amount % 2**power == 0:
            return f"{amount // 2**power}{suffix}"
    return str(-(-amount // 1))
