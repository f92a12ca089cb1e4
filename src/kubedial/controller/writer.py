"""Carry out writes side by side, with one retry policy, so that one bad object stops no other."""

import logging
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from kubedial.api.meta import Object
from kubedial.controller.cache import Cache
from kubedial.kube.errors import ClusterError, ConflictError, NotFoundError
from kubedial.kube.mirror import Backoff

log = logging.getLogger(__name__)

WORKERS = 16

_FORGET_SECONDS = 60
_HOPELESS_AFTER = 5


class Write(NamedTuple):
    cache: Cache[Any]
    name: str
    action: str
    """As in "cannot ACTION NAME"."""
    send: Callable[[], Object | None]
    """Returns the object as it now is, or None if there is none to remember."""
    news: str = ""
    """What to log once it has succeeded."""


class _Retry(NamedTuple):
    backoff: Backoff
    not_before: float
    failures: int
    error: str


class Hopeless(NamedTuple):
    error: str
    until: float


class Writer:
    """A write that fails is not queued: if it is still needed, a later plan has it again."""

    def __init__(self, allowed: Callable[[], bool]) -> None:
        self._allowed = allowed
        self._pool = ThreadPoolExecutor(WORKERS, "write")
        self._retries: dict[tuple[str, str], _Retry] = {}

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def is_due(self, write: Write) -> bool:
        retry = self._retries.get((write.action, write.name))
        return retry is None or retry.not_before <= time.monotonic()

    def hopeless(self, action: str) -> dict[str, Hopeless]:
        """By name, the writes of this kind that keep failing and are not yet due again."""
        now = time.monotonic()
        return {
            name: Hopeless(retry.error, retry.not_before)
            for (kind, name), retry in self._retries.items()
            if kind == action and retry.failures >= _HOPELESS_AFTER and retry.not_before > now
        }

    def carry_out(self, writes: Iterable[Write]) -> float | None:
        """Returns in how many seconds to plan again for those that failed, if any did."""
        wanted = list(writes)
        list(self._pool.map(self._attempt, filter(self.is_due, wanted)))
        now = time.monotonic()
        self._retries = {
            key: retry
            for key, retry in self._retries.items()
            if retry.not_before > now - _FORGET_SECONDS
        }
        pending = filter(None, (self._retries.get((each.action, each.name)) for each in wanted))
        return min((max(retry.not_before - now, 0) for retry in pending), default=None)

    def _attempt(self, write: Write) -> None:
        if not self._allowed():
            return
        key = (write.action, write.name)
        fields = {"action": write.action, "kind": write.cache.resource.kind, "object": write.name}
        try:
            written = write.send()
        except ClusterError as error:
            write.cache.doubt(write.name)
            retry = self._retries.get(key)
            backoff = retry.backoff if retry else Backoff(first=0.02)
            not_before = time.monotonic() + backoff.delay(error.retry_after)
            failures = retry.failures + 1 if retry else 1
            self._retries[key] = _Retry(backoff, not_before, failures, error.message)
            # Losing a race with an agent or an operator is routine.
            if not isinstance(error, ConflictError | NotFoundError):
                log.warning("a write failed", extra=fields | {"error": error.message})
            return
        self._retries.pop(key, None)
        if written is not None:
            write.cache.wrote(written)
        if write.news:
            log.info("%s", write.news, extra=fields)
