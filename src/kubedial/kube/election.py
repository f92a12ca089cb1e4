"""Leader election over a Lease, with the same timings as Kubernetes' own controllers."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import NamedTuple

from kubedial.api.core import LEASES, Lease
from kubedial.kube.client import Client
from kubedial.kube.errors import ClusterError, ConflictError, NotFoundError

log = logging.getLogger(__name__)

LEASE_SECONDS = 15


class Timings(NamedTuple):
    """The timings of an election, in seconds."""

    lease: int = LEASE_SECONDS
    """How long another candidate must see no renewal before it takes over."""
    leading: float = 10
    """How long a renewal lasts. It is less than `lease`, so the leader's last requests finish."""
    request: float = 5
    """The request timeout. It leaves time for another try after a request that hangs."""
    retry: float = 2


def is_held(lease: Lease | None, now: datetime) -> bool:
    """Return True if the Lease looks held at `now`, by the API server's clock.

    This is only for display. Candidates trust no date: they time how long the Lease stays
    unchanged.
    """
    if lease is None or not lease.spec.holder_identity or lease.spec.renew_time is None:
        return False
    return lease.spec.renew_time > now - timedelta(seconds=lease.spec.lease_duration_seconds)


class Election:
    """Campaigns on a thread for as long as its `with` block lasts, and then resigns.

    `on_change` runs on that thread when leadership is won or lost.
    """

    def __init__(
        self,
        client: Client,
        namespace: str,
        name: str,
        identity: str,
        on_change: Callable[[], None],
        timings: Timings | None = None,
    ) -> None:
        self._timings = timings or Timings()
        self._client = client.limited(self._timings.request, tries=1)
        self._leases = LEASES.within(namespace)
        self._name = name
        self._identity = identity
        self._on_change = on_change
        self._seen: Lease | None = None
        self._seen_at = 0.0
        self._leading_until = 0.0
        self._last_logged = ""
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="election", daemon=True)
        self.term = 0
        """Counts the times that leadership was won. Another candidate may have led in between."""

    def __enter__(self) -> "Election":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join(self._timings.retry)
        if self.leading and not self._thread.is_alive():
            self._leading_until = 0
            # If this fails, a successor merely waits for the lease to run out.
            with contextlib.suppress(ClusterError):
                lease = self._client.get(self._leases, self._name)
                if self._is_ours(lease):
                    self._write(lease, {"holderIdentity": None})

    @property
    def leading(self) -> bool:
        return time.monotonic() < self._leading_until

    def _run(self) -> None:
        while not self._stopping.is_set():
            began, before = time.monotonic(), (self.leading, self.term)
            try:
                self._campaign(began)
            except ConflictError:
                # If the Lease was ours, the conflicting write was a delayed request of our own.
                if not self._is_ours(self._seen):
                    self._leading_until = 0
            except ClusterError as error:
                self._log_once(logging.WARNING, f"cannot hold the lease: {error.message}")
            if (self.leading, self.term) != before:
                self._on_change()
            # Counted from the start, so that a request that hung is followed by another at once.
            self._stopping.wait(max(began + self._timings.retry - time.monotonic(), 0))

    def _campaign(self, began: float) -> None:
        if self.leading:
            # The Lease is nearly always as we left it, and then one request is enough.
            with contextlib.suppress(ConflictError, NotFoundError):
                self._claim(self._seen, began)
                return
        lease = self._client.find(self._leases, self._name)
        if lease != self._seen:
            self._seen, self._seen_at = lease, time.monotonic()
        if lease and (holder := lease.spec.holder_identity) not in ("", self._identity):
            self._leading_until = 0
            if began < self._seen_at + lease.spec.lease_duration_seconds:
                self._log_once(logging.INFO, f"standing by: {holder} is the leader")
                return
        self._claim(lease, began)

    def _claim(self, lease: Lease | None, began: float) -> None:
        """Take or renew the Lease. Raises ConflictError if it has changed since it was read."""
        now = self._client.now().strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec: dict[str, object] = {"renewTime": now, "leaseDurationSeconds": self._timings.lease}
        if not self._is_ours(lease):
            spec |= {"holderIdentity": self._identity, "acquireTime": now}
        self._seen = self._write(lease, spec)
        self.term += not self.leading
        self._leading_until = began + self._timings.leading
        self._log_once(logging.INFO, f"leading as {self._identity}")

    def _is_ours(self, lease: Lease | None) -> bool:
        return lease is not None and lease.spec.holder_identity == self._identity

    def _write(self, lease: Lease | None, spec: dict[str, object]) -> Lease:
        if lease is None:
            body = {"metadata": {"name": self._name}, "spec": spec}
            return self._client.create(self._leases, body)
        seen = {"resourceVersion": lease.metadata.resource_version}
        return self._client.patch(self._leases, self._name, {"metadata": seen, "spec": spec})

    def _log_once(self, level: int, message: str) -> None:
        if message != self._last_logged:
            self._last_logged = message
            log.log(level, "%s", message)
