"""Helpers for messages: lists, counts and spelling suggestions."""

from collections.abc import Iterable


def format_list(names: Iterable[str], most: int = 5) -> str:
    every = list(names)
    return ", ".join(every[:most]) + (f" and {len(every) - most} more" if len(every) > most else "")


def find_nearest(name: str, known: Iterable[str]) -> str | None:
    """Return the known name that `name` is most likely a misspelling of."""
    import difflib  # Slow to import, and a clean file never needs it.

    by_lower = {candidate.lower(): candidate for candidate in known}
    matches = difflib.get_close_matches(name[:100].lower(), by_lower, n=1, cutoff=0.72)
    return by_lower[matches[0]] if matches else None


def format_count(number: int, noun: str = "node") -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
