"""Makes writes in parallel, with one retry policy, so that one bad object stops no other."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple, Self

from kubedial.api.meta import Object
from kubedial.controller.cache import Cache
from kubedial.kube.client import build_path
from kubedial.kube.errors import ClusterError, ConflictError, NotFoundError
from kubedial.kube.informer import Backoff

log = logging.getLogger(__name__)

WORKERS = 16

_FORGET_SECONDS = 60
_FAILING_AFTER = 5


class Write(NamedTuple):
    cache: Cache[Any]
    name: str
    action: str
    """What the write does, for the log. With `name`, it is the key of its retries."""
    send: Callable[[], Object | None]
    """It returns the object as it now is, or None if there is none to cache."""
    success_message: str = ""

    @classmethod
    def create(cls, cache: Cache[Any], item: Object) -> Self:
        send = partial(cache.client.create, cache.resource, item)
        return cls(cache, item.metadata.name, f"create {cache.resource.kind}", send)

    @classmethod
    def patch(
        cls, cache: Cache[Any], name: str, patch: object, action: str, message: str = ""
    ) -> Self:
        send = partial(cache.client.patch, cache.resource, name, patch)
        return cls(cache, name, action, send, message)

    @classmethod
    def delete(cls, cache: Cache[Any], name: str) -> Self:
        # Only the object that was seen is deleted. It may have been replaced since.
        options = {"preconditions": {"uid": cache.objects[name].metadata.uid}}

        def send() -> None:
            cache.client.request("DELETE", build_path(cache.resource, name), options)

        return cls(cache, name, f"delete {cache.resource.kind}", send)


class Retry(NamedTuple):
    backoff: Backoff
    not_before: float
    failures: int
    error: str


class Writer:
    """A failed write is not queued. If it is still needed, a later plan contains it again."""

    def __init__(self, is_leading: Callable[[], bool]) -> None:
        self._is_leading = is_leading
        self._pool = ThreadPoolExecutor(WORKERS, "write")
        self._retries: dict[tuple[str, str], Retry] = {}

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def is_due(self, write: Write) -> bool:
        retry = self._retries.get((write.action, write.name))
        return retry is None or retry.not_before <= time.monotonic()

    def find_failing(self, action: str) -> dict[str, Retry]:
        """Return, by name, the writes of this kind that keep failing and are not yet due again."""
        now = time.monotonic()
        return {
            name: retry
            for (kind, name), retry in self._retries.items()
            if kind == action and retry.failures >= _FAILING_AFTER and retry.not_before > now
        }

    def execute(self, writes: Sequence[Write]) -> float:
        """Make the writes that are due. Return the seconds until a failed one may be retried."""
        list(self._pool.map(self._attempt, filter(self.is_due, writes)))
        now = time.monotonic()
        self._retries = {
            key: retry
            for key, retry in self._retries.items()
            if retry.not_before > now - _FORGET_SECONDS
        }
        pending = filter(None, (self._retries.get((each.action, each.name)) for each in writes))
        return min((max(retry.not_before - now, 0) for retry in pending), default=math.inf)

    def _attempt(self, write: Write) -> None:
        if not self._is_leading():
            return
        key = (write.action, write.name)
        fields = {"action": write.action, "kind": write.cache.resource.kind, "object": write.name}
        try:
            written = write.send()
        except ClusterError as error:
            write.cache.mark_stale(write.name)
            retry = self._retries.get(key)
            backoff = retry.backoff if retry else Backoff(first=0.02)
            not_before = time.monotonic() + backoff.delay(error.retry_after)
            failures = retry.failures + 1 if retry else 1
            self._retries[key] = Retry(backoff, not_before, failures, error.message)
            # Losing a race with an agent or an operator is routine.
            if not isinstance(error, ConflictError | NotFoundError):
                log.warning("a write failed", extra=fields | {"error": error.message})
            return
        self._retries.pop(key, None)
        if written is not None:
            write.cache.record_write(written)
        if write.success_message:
            log.info("%s", write.success_message, extra=fields)
