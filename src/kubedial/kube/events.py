"""Sends Events in the background, throttled so that one that repeats cannot flood the cluster."""

import contextlib
import queue
import random
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple

from kubedial.api.core import EVENTS
from kubedial.api.meta import clipped
from kubedial.kube.client import Client
from kubedial.kube.errors import ClusterError, ThrottledError, UnreachableError
from kubedial.kube.informer import Backoff

# As in Kubernetes' own recorder: each object gets a burst, and then one Event a minute.
_BURST = 25
_SECONDS_PER_EVENT = 60
_REPEAT_AFTER = 600
_BACKLOG = 1000
_TRIES = 16  # With growing waits, they span about two minutes.
_FIRST_WAIT = 1
_LONGEST_MESSAGE = 1024


class InvolvedObject(NamedTuple):
    api_version: str
    kind: str
    name: str
    uid: str
    namespace: str = ""


class Event(NamedTuple):
    reason: str
    message: str
    warning: bool = False


class _PendingEvent(NamedTuple):
    namespace: str
    body: dict[str, object]


class Throttle:
    """Drops repeated Events, and limits their rate with a token bucket for each object and type."""

    def __init__(self) -> None:
        self._sent: dict[tuple[InvolvedObject, Event], float] = {}
        self._full_at: dict[tuple[InvolvedObject, bool], float] = {}

    def allows(self, subject: InvolvedObject, event: Event, now: float) -> bool:
        self._sent = {key: at for key, at in self._sent.items() if at > now - _REPEAT_AFTER}
        self._full_at = {key: at for key, at in self._full_at.items() if at > now}
        # Normal Events must not use up the tokens that a warning needs.
        bucket = (subject, event.warning)
        full_at = self._full_at.get(bucket, now) + _SECONDS_PER_EVENT
        if (subject, event) in self._sent or full_at > now + _BURST * _SECONDS_PER_EVENT:
            return False
        self._sent[subject, event], self._full_at[bucket] = now, full_at
        return True


class Recorder:
    """Sends Events on a best-effort basis: nothing waits for one, and a long outage drops it."""

    def __init__(self, client: Callable[[], Client | None], component: str) -> None:
        self._client, self._component = client, component
        self._throttle, self._lock = Throttle(), threading.Lock()
        self._backlog: queue.Queue[_PendingEvent] = queue.Queue(_BACKLOG)
        threading.Thread(target=self._run, name="events", daemon=True).start()

    def record(self, subject: InvolvedObject, event: Event) -> None:
        with self._lock:
            if not self._throttle.allows(subject, event, time.monotonic()):
                return
        with contextlib.suppress(queue.Full):
            self._backlog.put_nowait(self._build(subject, event))

    def send(self, subject: InvolvedObject, event: Event) -> None:
        """Send an Event at once on the caller's thread, without throttling."""
        with contextlib.suppress(ClusterError):
            self._create(self._build(subject, event))

    def _build(self, subject: InvolvedObject, event: Event) -> _PendingEvent:
        client = self._client()
        now = (client.now() if client else datetime.now(UTC)).replace(microsecond=0)
        keys = ("apiVersion", "kind", "name", "uid", "namespace")
        body: dict[str, object] = {
            # With a name of our own, an event that is sent twice is stored once.
            "metadata": {"name": f"kubedial-{random.getrandbits(64):016x}"},
            "involvedObject": dict(zip(keys, subject, strict=True)),
            "type": "Warning" if event.warning else "Normal",
            "reason": event.reason,
            "message": clipped(event.message, _LONGEST_MESSAGE),
            "source": {"component": self._component},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        return _PendingEvent(subject.namespace or "default", body)

    def _create(self, pending: _PendingEvent) -> None:
        if client := self._client():
            client.create(EVENTS.within(pending.namespace), pending.body)

    def _run(self) -> None:
        while True:
            pending, backoff = self._backlog.get(), Backoff(_FIRST_WAIT)
            for _ in range(_TRIES):
                try:
                    self._create(pending)
                    break
                except (UnreachableError, ThrottledError) as error:
                    time.sleep(backoff.delay(error.retry_after))
                except ClusterError:
                    break
