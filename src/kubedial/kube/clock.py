"""Tracks the API server's clock, so that no decision depends on how this machine's is set."""

import email.utils
import time
from datetime import UTC, datetime, timedelta

# A disagreement smaller than this is left alone. The API servers of one cluster differ a little,
# and a clock that followed each reply would step back and forth.
_TOLERANCE_SECONDS = 1


class ServerClock:
    """Set by the Date header of replies, and advanced by the local monotonic clock.

    It is right to about two seconds, and steps only when a reply shows that it is further off.
    Before the first reply it is the local clock. Safe to share between threads.
    """

    def __init__(self) -> None:
        self._offset: float | None = None
        """The server's time minus the monotonic clock."""

    def now(self) -> datetime:
        return datetime.fromtimestamp(time.monotonic() + self._current_offset(), UTC)

    def ahead(self) -> timedelta:
        """Return how far it is ahead of the local clock, in whole seconds."""
        return timedelta(seconds=round(time.monotonic() + self._current_offset() - time.time()))

    def observe(self, date: str, sent: float, received: float) -> None:
        """Adjust to a Date header written between `sent` and `received`, by the monotonic clock."""
        try:
            second = email.utils.parsedate_to_datetime(date).replace(tzinfo=UTC).timestamp()
        except (ValueError, OverflowError):
            return
        # The header drops the fraction of its second.
        lowest, highest = second - received, second + 1 - sent
        offset = self._current_offset()
        agrees = lowest - _TOLERANCE_SECONDS <= offset <= highest + _TOLERANCE_SECONDS
        self._offset = offset if agrees else lowest + 0.5

    def _current_offset(self) -> float:
        return time.time() - time.monotonic() if self._offset is None else self._offset
