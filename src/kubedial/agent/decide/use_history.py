"""Keeps a bounded history of what the host uses, and decides when to report it.

Time is counted in readings, one a minute. No clock is involved, so a clock that jumps changes
nothing, and neither does the time for which the node was off.
"""

from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta

from kubedial.agent.decide.state import Record
from kubedial.api.host_use import CPU_PERCENTILE, PERCENTILE, Amount, HostUse, Level

READING_INTERVAL = 60
_READINGS_A_DAY = 24 * 60
_DAYS = 14
_SAVE_EVERY = 60
_REPORT_EVERY = 6 * 60
# While a history is young, it is reported each time that it has become this much longer.
_REPORT_GROWTH, _FIRST_REPORTS = 4, 15
_SHARP_RISE, _SMALLEST_RISE = 1.25, 128 * 2**20

_MEASURES = tuple(name for name in HostUse.__struct_fields__ if name != "minutes")

Reading = Mapping[str, int]
"""Amounts by the name of their field in `HostUse`. What could not be read is left out."""


class Day(Record, frozen=True, kw_only=True):
    readings: Annotated[int, Meta(ge=0, le=_READINGS_A_DAY)]
    highest: dict[str, tuple[Amount, ...]]
    """Each measure's highest readings in falling order, down to the day's percentile."""


class UseHistory(Record, frozen=True, kw_only=True):
    days: Annotated[tuple[Day, ...], Meta(max_length=_DAYS)] = ()
    reported: HostUse | None = None
    """The summary in the node's report. It is stored so that a restart causes no API write."""
    unreported: Amount = 0
    """How many readings have been added since."""

    @property
    def should_be_saved(self) -> bool:
        return self.unreported % _SAVE_EVERY == 0


def add_reading(history: UseHistory, reading: Reading) -> UseHistory:
    """Return the history with one more reading, and with a new summary if one is due."""
    days = history.days
    if not days or days[-1].readings == _READINGS_A_DAY:
        days = (*days[1 - _DAYS :], Day(readings=0, highest={}))
    highest = {}
    for name in _MEASURES:
        values = [*days[-1].highest.get(name, ()), *([reading[name]] if name in reading else ())]
        kept = sorted(values, reverse=True)[: _count_ignored(name, _READINGS_A_DAY) + 1]
        highest[name] = tuple(kept)
    days = (*days[:-1], Day(readings=days[-1].readings + 1, highest=highest))
    summary, unreported = _summarize(days), history.unreported + 1
    if history.reported is None or _is_report_due(history.reported, summary, unreported):
        return UseHistory(days=days, reported=summary)
    return UseHistory(days=days, reported=history.reported, unreported=unreported)


def _count_ignored(name: str, readings: int) -> int:
    """Return how many of a day's readings lie above its percentile."""
    percentile = CPU_PERCENTILE if name == "millicores" else PERCENTILE
    return min(readings, _READINGS_A_DAY) * (100 - percentile) // 100


def _summarize(days: tuple[Day, ...]) -> HostUse:
    minutes, levels = sum(day.readings for day in days), {}
    for name in _MEASURES:
        if daily := [values for day in days if (values := day.highest.get(name))]:
            # A day that has just begun is ranked as a whole one, or any spike would be its high.
            rank, peak = _count_ignored(name, minutes), max(map(max, daily))
            high = max((values[rank] for values in daily if rank < len(values)), default=peak)
            levels[name] = Level(high=high, peak=peak)
    return HostUse(minutes=minutes, **levels)


def _is_report_due(reported: HostUse, summary: HostUse, unreported: int) -> bool:
    if unreported >= _REPORT_EVERY:
        return True
    if summary.minutes >= max(_REPORT_GROWTH * reported.minutes, _FIRST_REPORTS):
        return True
    if summary.millicores and not reported.millicores:  # It takes two readings.
        return True
    before, now = (
        each.memory_bytes.high if each.memory_bytes else 0 for each in (reported, summary)
    )
    return now > max(before * _SHARP_RISE, before + _SMALLEST_RISE)
