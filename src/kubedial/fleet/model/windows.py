"""Maintenance windows: the times at which a rollout may start on a node."""

import zoneinfo
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta, tzinfo
from typing import get_args

from kubedial.api.profile import Day, Window

_DAYS = get_args(Day)


def load_time_zone(name: str) -> tzinfo | None:
    if name == "UTC":  # This works without a time zone database.
        return UTC
    try:
        return zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        return None


def find_next_opening(windows: Iterable[Window], now: datetime) -> datetime | None:
    """Return when the next window opens, in its time zone. None if one is open, or none is set."""
    spans = (span for window in windows for span in _list_spans(window, now))
    first = min((start for start, end in spans if now < end), default=now)
    return first if now < first else None


def _list_spans(window: Window, now: datetime) -> Iterator[tuple[datetime, datetime]]:
    local = now.astimezone(load_time_zone(window.time_zone) or UTC)
    # Yesterday's window may still be open, and next week's may be the next.
    for day in (local + timedelta(days=offset) for offset in range(-1, 8)):
        if not window.days or _DAYS[day.weekday()] in window.days:
            last_day = day + timedelta(days=window.end <= window.start)
            yield _at_time(day, window.start), _at_time(last_day, window.end)


def _at_time(day: datetime, time_of_day: str) -> datetime:
    hour, minute = map(int, time_of_day.split(":"))
    return day.replace(hour=hour, minute=minute, second=0, microsecond=0)
