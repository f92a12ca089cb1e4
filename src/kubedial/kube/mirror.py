"""Follow a set of objects for as long as a process lives: list, watch, and list again."""

import logging
import random
import threading
import time
from collections.abc import Callable
from typing import Generic

from kubedial.api.meta import Object, ObjectT, Resource
from kubedial.kube.client import Client
from kubedial.kube.errors import ClusterError, ExpiredError

log = logging.getLogger(__name__)

# The server sends a bookmark about once a minute, so a longer silence means a dead stream.
_SILENCE_LIMIT = 90
_WATCH_SECONDS = (300, 600)
_LONGEST_WAIT = 10


class Backoff:
    """Growing, jittered waits, so that a fleet does not return to its server in step."""

    def __init__(self, first: float = 0.1) -> None:
        self._first = first
        self._next = first

    def reset(self) -> None:
        self._next = self._first

    def delay(self, at_least: float = 0) -> float:
        delay = self._next * random.uniform(0.5, 1)
        self._next = min(self._next * 2, _LONGEST_WAIT)
        return max(delay, at_least)


class Mirror(Generic[ObjectT]):
    """A local copy of the objects of one resource in one namespace, kept current by a thread.

    `on_change(name)` runs on that thread for each object that appears, changes or goes, deletions
    missed during an outage included, and once with an empty name whenever `synced` or `error`
    changes. While the server is away the copy stays as it was.
    """

    def __init__(
        self,
        client: Client,
        resource: Resource[ObjectT],
        on_change: Callable[[str], None],
        **query: str,
    ) -> None:
        self._client = client
        self._resource = resource
        self._on_change = on_change
        self._query = query
        self._objects: dict[str, ObjectT] = {}
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name=resource.plural, daemon=True)
        self.synced = threading.Event()
        """Set once the first list has arrived."""
        self.error: ClusterError | None = None
        """Why the copy may be stale."""

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """No more calls of `on_change` begin. The thread ends with its current request."""
        self._stopping.set()

    @property
    def alive(self) -> bool:
        return self._thread.is_alive()

    def get(self, name: str) -> ObjectT | None:
        return self._objects.get(name)

    def snapshot(self) -> dict[str, ObjectT]:
        return self._objects.copy()

    def _run(self) -> None:
        backoff = Backoff()
        version = ""
        while not self._stopping.is_set():
            began = time.monotonic()
            wait_at_least: float = 0
            try:
                version = self._watch(version or self._list())
            except ExpiredError:
                version = ""
            except ClusterError as error:
                # Only a list proves that the server is back: a watch may be silent either way.
                version, wait_at_least = "", error.retry_after
                self._set_error(error)
            if self.error is None and time.monotonic() - began > 1:
                backoff.reset()
            self._stopping.wait(backoff.delay(wait_at_least))

    def _list(self) -> str:
        listing = self._client.list(self._resource, **self._query)
        before = self._objects
        after = {item.metadata.name: item for item in listing.items}
        # An unreadable object has not been deleted: its last readable form stands in for it.
        kept = {item.metadata.name for item in listing.unreadable} & before.keys()
        self._objects = after | {name: before[name] for name in kept}
        for name in before.keys() | after.keys():
            if before.get(name) != self._objects.get(name):
                self._notify(name)
        if self.error or not self.synced.is_set():
            self.error = None
            self.synced.set()
            self._notify("")
        return listing.version

    def _watch(self, version: str) -> str:
        seconds = random.randint(*_WATCH_SECONDS)
        events = self._client.watch(self._resource, version, seconds, _SILENCE_LIMIT, **self._query)
        for type_, item in events:
            if self._stopping.is_set():
                break
            version = item.metadata.resource_version
            if type_ != "BOOKMARK":
                self._record(item, deleted=type_ == "DELETED")
        return version

    def _record(self, item: Object, *, deleted: bool) -> None:
        name = item.metadata.name
        if deleted:
            self._objects.pop(name, None)
        elif isinstance(item, self._resource.model):
            self._objects[name] = item
        self._notify(name)

    def _set_error(self, error: ClusterError) -> None:
        changed = self.error is None or type(self.error) is not type(error)
        self.error = error
        if changed:
            log.warning(
                "cannot follow", extra={"kind": self._resource.kind, "error": error.message}
            )
            self._notify("")

    def _notify(self, name: str) -> None:
        if not self._stopping.is_set():
            self._on_change(name)
