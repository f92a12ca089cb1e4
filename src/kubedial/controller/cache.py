"""An informer's objects with the controller's own writes on top, so that it never repeats one."""

import threading
import time
from collections.abc import Callable
from typing import Generic

from kubedial.api.meta import Object, ObjectT, Resource
from kubedial.kube.client import Client
from kubedial.kube.informer import Informer, version_order

# If the watch has not shown a created object after this long, it was deleted in between.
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
        """A change for which `matters` returns False is recorded, but starts no pass."""
        self.client, self.resource = client, resource
        self.objects: dict[str, ObjectT] = {}
        self.informer = Informer(client, resource, self._on_change, **query)
        self._wake, self._matters = wake, matters
        self._lock = threading.Lock()
        self._changed: set[str] = set()
        self._stale: set[str] = set()
        self._written: dict[str, tuple[ObjectT, float]] = {}
        """The replies to writes that the informer has not shown yet, and when each expires."""
        self._deleted: dict[str, ObjectT] = {}
        """The objects that the informer still shows, although the server no longer has them."""

    @property
    def current(self) -> bool:
        return self.informer.synced.is_set() and self.informer.error is None

    def record_write(self, item: ObjectT) -> None:
        with self._lock:
            self._written[item.metadata.name] = (item, time.monotonic() + _UNCONFIRMED_SECONDS)

    def mark_stale(self, name: str) -> None:
        """Read this object from the server before the next pass. A failed write may have landed."""
        with self._lock:
            self._stale.add(name)

    def refresh(self) -> set[str]:
        """Bring `objects` up to date and return the names that changed, or raise ClusterError."""
        for name in list(self._stale):
            self._read_again(name)
        with self._lock:
            names, self._changed = self._changed | self._written.keys(), set()
        changed = set()
        for name in names:
            latest = self._find_latest(name)
            if latest != self.objects.get(name):
                changed.add(name)
            if latest is None:
                self.objects.pop(name, None)
            else:
                self.objects[name] = latest
        return changed

    def _read_again(self, name: str) -> None:
        seen = self.informer.get(name)
        listing = self.client.list(self.resource, fieldSelector=f"metadata.name={name}")
        with self._lock:
            self._stale.discard(name)
            self._changed.add(name)
            self._written.pop(name, None)
        if listing.items:
            self.record_write(listing.items[0])
        elif seen:
            # It is gone, or cannot be read any more. No write based on `seen` could succeed.
            self._deleted[name] = seen

    def _find_latest(self, name: str) -> ObjectT | None:
        seen = self.informer.get(name)
        if name in self._deleted and self._deleted[name] == seen:
            seen = None
        else:
            self._deleted.pop(name, None)
        with self._lock:
            if name in self._written:
                written, expiry = self._written[name]
                if _version(written) > _version(seen) if seen else time.monotonic() < expiry:
                    return written
                del self._written[name]
        return seen

    def _on_change(self, name: str) -> None:
        old, new = self.objects.get(name), self.informer.get(name)
        with self._lock:
            if name:
                self._changed.add(name)
                if new is None:
                    self._written.pop(name, None)
            else:
                # An outage begins or ends. A restore of etcd may have undone our last writes.
                self._stale |= self._written.keys()
        if old is None or new is None or self._matters(old, new):
            self._wake()


def _version(item: Object) -> tuple[int, str]:
    return version_order(item.metadata.resource_version)
