"""A mirror in which the controller sees its own writes at once, so that it never repeats one."""

import threading
import time
from collections.abc import Callable
from typing import Generic

from kubedial.api.meta import Object, ObjectT, Resource
from kubedial.kube.client import Client
from kubedial.kube.mirror import Mirror

# An object that we created and the watch never shows was deleted in between.
_UNCONFIRMED_SECONDS = 60


class Cache(Generic[ObjectT]):
    """`objects` changes only in `refresh`, so that one pass sees one state of the cluster."""

    def __init__(
        self,
        client: Client,
        resource: Resource[ObjectT],
        wake: Callable[[], None],
        matters: Callable[[ObjectT, ObjectT], bool] = lambda _old, _new: True,
        **query: str,
    ) -> None:
        """A change that does not `matter` is recorded, but wakes nobody."""
        self.resource = resource
        self.objects: dict[str, ObjectT] = {}
        self.mirror = Mirror(client, resource, self._on_change, **query)
        self._client = client
        self._wake = wake
        self._matters = matters
        self._lock = threading.Lock()
        self._changed: set[str] = set()
        self._doubted: set[str] = set()
        self._written: dict[str, tuple[ObjectT, float]] = {}
        self._void: dict[str, ObjectT] = {}

    @property
    def current(self) -> bool:
        return self.mirror.synced.is_set() and self.mirror.error is None

    def wrote(self, item: ObjectT) -> None:
        with self._lock:
            self._written[item.metadata.name] = (item, time.monotonic() + _UNCONFIRMED_SECONDS)

    def doubt(self, name: str) -> None:
        """Ask the server about this object before the next decision: a write may have landed."""
        with self._lock:
            self._doubted.add(name)

    def refresh(self) -> set[str]:
        """Bring `objects` up to date. Returns the names that changed, and raises ClusterError."""
        for name in list(self._doubted):
            self._ask_about(name)
        with self._lock:
            names, self._changed = self._changed | self._written.keys(), set()
        changed = set()
        for name in names:
            latest = self._latest(name)
            if latest != self.objects.get(name):
                changed.add(name)
            if latest is None:
                self.objects.pop(name, None)
            else:
                self.objects[name] = latest
        return changed

    def _ask_about(self, name: str) -> None:
        seen = self.mirror.get(name)
        listing = self._client.list(self.resource, fieldSelector=f"metadata.name={name}")
        with self._lock:
            self._doubted.discard(name)
            self._changed.add(name)
            self._written.pop(name, None)
        if listing.items:
            self.wrote(listing.items[0])
        elif seen:
            # It is gone, or cannot be read any more. No write based on `seen` could succeed.
            self._void[name] = seen

    def _latest(self, name: str) -> ObjectT | None:
        seen = self.mirror.get(name)
        if name in self._void and self._void[name] == seen:
            seen = None
        else:
            self._void.pop(name, None)
        with self._lock:
            if name in self._written:
                written, expiry = self._written[name]
                if _is_newer(written, seen) if seen else time.monotonic() < expiry:
                    return written
                del self._written[name]
        return seen

    def _on_change(self, name: str) -> None:
        old, new = self.objects.get(name), self.mirror.get(name)
        if name:
            with self._lock:
                self._changed.add(name)
                if new is None:
                    self._written.pop(name, None)
        if old is None or new is None or self._matters(old, new):
            self._wake()


def _is_newer(one: Object, other: Object) -> bool:
    # Within one resource, versions are decimal numbers that only grow.
    ours, theirs = one.metadata.resource_version, other.metadata.resource_version
    return (len(ours), ours) > (len(theirs), theirs)
