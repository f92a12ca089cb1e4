"""Lists and counts, as messages give them."""

from collections.abc import Iterable


def listed(names: Iterable[str], most: int = 5) -> str:
    every = list(names)
    return ", ".join(every[:most]) + (f" and {len(every) - most} more" if len(every) > most else "")


def counted(number: int, noun: str = "node") -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
