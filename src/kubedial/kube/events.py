"""Events, sent in the background and thinned out so that nothing that repeats becomes a flood."""

import contextlib
import queue
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple

from kubedial.api.core import EVENTS
from kubedial.api.meta import clipped
from kubedial.kube.client import Client
from kubedial.kube.errors import ClusterError

# As in Kubernetes' own recorder: each object gets a burst, and then a trickle.
_BURST = 25
_SECONDS_PER_EVENT = 60
_REPEAT_AFTER = 600
_BACKLOG = 64
_LONGEST_MESSAGE = 1024


class Subject(NamedTuple):
    api_version: str
    kind: str
    name: str
    uid: str


class Event(NamedTuple):
    reason: str
    message: str
    warning: bool = False


class Throttle:
    """Pure, given the time."""

    def __init__(self) -> None:
        self._sent: dict[tuple[Subject, Event], float] = {}
        self._full_at: dict[tuple[Subject, bool], float] = {}

    def allows(self, subject: Subject, event: Event, now: float) -> bool:
        self._sent = {key: at for key, at in self._sent.items() if at > now - _REPEAT_AFTER}
        self._full_at = {key: at for key, at in self._full_at.items() if at > now}
        # Good news must not use up the room for a warning.
        bucket = (subject, event.warning)
        full_at = self._full_at.get(bucket, now) + _SECONDS_PER_EVENT
        if (subject, event) in self._sent or full_at > now + _BURST * _SECONDS_PER_EVENT:
            return False
        self._sent[subject, event], self._full_at[bucket] = now, full_at
        return True


class Recorder:
    """Events are a courtesy: one that cannot be sent is dropped, and nobody waits for one."""

    def __init__(self, client: Callable[[], Client | None], component: str) -> None:
        self._client, self._component = client, component
        self._throttle, self._lock = Throttle(), threading.Lock()
        self._backlog: queue.Queue[dict[str, object]] = queue.Queue(_BACKLOG)
        threading.Thread(target=self._run, name="events", daemon=True).start()

    def record(self, subject: Subject, event: Event) -> None:
        with self._lock:
            if not self._throttle.allows(subject, event, time.monotonic()):
                return
        now = datetime.now(UTC).replace(microsecond=0)
        body: dict[str, object] = {
            "metadata": {"generateName": "kubedial-"},
            "involvedObject": dict(
                zip(("apiVersion", "kind", "name", "uid"), subject, strict=True)
            ),
            "type": "Warning" if event.warning else "Normal",
            "reason": event.reason,
            "message": clipped(event.message, _LONGEST_MESSAGE),
            "source": {"component": self._component},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        with contextlib.suppress(queue.Full):
            self._backlog.put_nowait(body)

    def _run(self) -> None:
        while True:
            body = self._backlog.get()
            with contextlib.suppress(ClusterError):
                if client := self._client():
                    client.create(EVENTS.within("default"), body)
