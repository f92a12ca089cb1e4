"""Keeps a local copy of a set of objects current: it lists them once, and then watches."""

import logging
import random
import threading
import time
from collections.abc import Callable
from typing import Generic

from kubedial.api.meta import Object, ObjectT, Resource
from kubedial.kube.client import Client
from kubedial.kube.errors import ClusterError, ExpiredError, ThrottledError, UnreachableError

log = logging.getLogger(__name__)

# The server sends a bookmark about once a minute, so a longer silence means a dead stream.
_SILENCE_LIMIT = 90
_WATCH_SECONDS = (300, 600)
_CATCH_UP_SECONDS = 1
_STEADY_SECONDS = 30
_LONGEST_WAIT = 10


class Backoff:
    """Exponential back-off with jitter, so that a fleet's nodes do not all retry at once."""

    def __init__(self, first: float = 0.1) -> None:
        self._first = first
        self._next = first

    def reset(self) -> None:
        self._next = self._first

    def delay(self, at_least: float = 0) -> float:
        delay = self._next * random.uniform(0.5, 1)
        self._next = min(self._next * 2, _LONGEST_WAIT)
        return max(delay, at_least)


def version_order(version: str) -> tuple[int, str]:
    """Return a sort key for resource versions, which are decimal numbers that only grow."""
    return len(version), version


class Informer(Generic[ObjectT]):
    """A local copy of the objects of one resource in one namespace, kept current by a thread.

    `on_change(name)` runs on that thread for each object that is added, changed or deleted, even
    during an outage. It runs with an empty name whenever `synced` or `error` changes. While the
    server is unreachable, the copy stays as it was. Objects from several namespaces need a `key`
    other than their name.

    A watch that breaks or is rejected resumes from its version, because a full list would add to
    the load on a struggling server.
    """

    def __init__(
        self,
        client: Client,
        resource: Resource[ObjectT],
        on_change: Callable[[str], None],
        key: Callable[[Object], str] = lambda item: item.metadata.name,
        /,
        **query: str,
    ) -> None:
        self._key = key
        self._client = client
        self._resource = resource
        self._on_change = on_change
        self._query = query
        self._objects: dict[str, ObjectT] = {}
        self._version = ""
        """Where the next watch begins. Empty if a list is due."""
        self._last_changed = ""
        self._lost_contact = False
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name=resource.plural, daemon=True)
        self.synced = threading.Event()
        """Set once the first list has arrived."""
        self.error: ClusterError | None = None
        """Why the copy may be stale."""

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Stop calling `on_change`. The thread ends when its current request does."""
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
        while not self._stopping.is_set():
            began = time.monotonic()
            wait_at_least: float = 0
            try:
                self._list_and_watch()
            except ExpiredError:
                self._version = ""
            except ClusterError as error:
                if self.error is None and time.monotonic() - began > _STEADY_SECONDS:
                    backoff.reset()  # A new outage, or a load balancer that cuts quiet watches.
                wait_at_least = error.retry_after
                self._lost_contact |= isinstance(error, UnreachableError)
                if not _can_resume_after(error):
                    self._version = ""
                self._set_error(error)
            if self.error is None and time.monotonic() - began > 1:
                backoff.reset()
            self._stopping.wait(backoff.delay(wait_at_least))

    def _list_and_watch(self) -> None:
        if not self._version or (self._lost_contact and not self._server_has_our_history()):
            self._list()
        self._lost_contact = False
        if self.error:
            # A watch never says that it has caught up, but a short one that ends cleanly has.
            self._watch(_CATCH_UP_SECONDS)
            self._set_current()
        if not self._stopping.is_set():
            self._watch(random.randint(*_WATCH_SECONDS))

    def _server_has_our_history(self) -> bool:
        """Return False if etcd may have been restored from a snapshot during an outage.

        The server accepts a watch from a version that it has not reached, and stays silent. And it
        may have reached ours again by other writes. So this reads the objects that changed last:
        a restore that has undone any change has undone the latest.
        """
        held = self._objects.values()
        newest = max(held, key=lambda it: version_order(it.metadata.resource_version), default=None)
        names = {self._last_changed, newest.metadata.name if newest else ""} - {""}
        for name in sorted(names):
            fields = filter(None, (self._query.get("fieldSelector"), f"metadata.name={name}"))
            query = self._query | {"fieldSelector": ",".join(fields)}
            listing = self._client.list(self._resource, **query)
            theirs = {self._key(item): item for item in listing.items}
            ours = {self._key(item): item for item in held if item.metadata.name == name}
            if theirs != ours or version_order(listing.version) < version_order(self._version):
                return False
        return bool(names)

    def _list(self) -> None:
        self._version = self._last_changed = ""
        listing = self._client.list(self._resource, **self._query)
        before = self._objects
        after = {self._key(item): item for item in listing.items}
        # An unreadable object has not been deleted: keep its last readable form.
        kept = set(map(self._key, listing.unreadable)) & before.keys()
        self._objects = after | {name: before[name] for name in kept}
        for name in before.keys() | after.keys():
            if before.get(name) != self._objects.get(name):
                self._notify(name)
        self._version = listing.version
        self._set_current()

    def _watch(self, seconds: int) -> None:
        for type_, item in self._client.watch(
            self._resource, self._version, seconds, _SILENCE_LIMIT, **self._query
        ):
            if self._stopping.is_set():
                break
            self._version = item.metadata.resource_version
            if type_ != "BOOKMARK":
                self._last_changed = item.metadata.name
                self._record(item, deleted=type_ == "DELETED")

    def _record(self, item: Object, *, deleted: bool) -> None:
        name = self._key(item)
        if deleted:
            self._objects.pop(name, None)
        elif isinstance(item, self._resource.model):
            self._objects[name] = item
        self._notify(name)

    def _set_current(self) -> None:
        if self.error or not self.synced.is_set():
            self.error = None
            self.synced.set()
            self._notify("")

    def _set_error(self, error: ClusterError) -> None:
        changed = self.error is None or type(self.error) is not type(error)
        self.error = error
        if changed:
            log.warning("cannot watch", extra={"kind": self._resource.kind, "error": error.message})
            self._notify("")

    def _notify(self, name: str) -> None:
        if not self._stopping.is_set():
            self._on_change(name)


def _can_resume_after(error: ClusterError) -> bool:
    """Return True if a watch can resume. Other errors might recur at the same version for ever."""
    if isinstance(error, UnreachableError):
        return error.code in (0, 502, 503) or error.retry_after > 0
    return isinstance(error, ThrottledError)
