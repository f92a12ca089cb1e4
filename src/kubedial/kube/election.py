"""Leader election over a Lease, with the same timings as Kubernetes' own controllers."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from kubedial.api.core import LEASES, Lease
from kubedial.kube.client import Client
from kubedial.kube.errors import ClusterError, ConflictError

log = logging.getLogger(__name__)

LEASE_SECONDS = 15
# The leader stops well before a rival may start, so that its last requests have landed by then.
_LEADING_SECONDS = 10
_RETRY_SECONDS = 2


def is_held(lease: Lease | None, now: datetime) -> bool:
    """A hint for people. Candidates never compare their clocks with another's."""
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
    ) -> None:
        self._client = client
        self._leases = LEASES.within(namespace)
        self._name = name
        self._identity = identity
        self._on_change = on_change
        self._seen: Lease | None = None
        self._seen_at = 0.0
        self._leading_until = 0.0
        self._said = ""
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="election", daemon=True)
        self.term = 0
        """Grows each time that leadership is won. Another may have led in between."""

    def __enter__(self) -> "Election":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join(_RETRY_SECONDS)
        if self.leading and self._seen and not self._thread.is_alive():
            self._leading_until = 0
            # If this fails, a successor merely waits for the lease to run out.
            with contextlib.suppress(ClusterError):
                self._write(self._seen, {"holderIdentity": None})

    @property
    def leading(self) -> bool:
        return time.monotonic() < self._leading_until

    def _run(self) -> None:
        while not self._stopping.is_set():
            before = (self.leading, self.term)
            try:
                self._campaign()
            except ConflictError:
                self._leading_until = 0
            except ClusterError as error:
                self._say(logging.WARNING, f"cannot hold the lease: {error.message}")
            if (self.leading, self.term) != before:
                self._on_change()
            self._stopping.wait(_RETRY_SECONDS)

    def _campaign(self) -> None:
        began = time.monotonic()
        lease = self._client.find(self._leases, self._name)
        if lease != self._seen:
            self._seen, self._seen_at = lease, time.monotonic()
        holder = lease.spec.holder_identity if lease else ""
        if lease and holder not in ("", self._identity):
            self._leading_until = 0
            if began < self._seen_at + lease.spec.lease_duration_seconds:
                self._say(logging.INFO, f"standing by: {holder} is the leader")
                return
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec: dict[str, object] = {"renewTime": now, "leaseDurationSeconds": LEASE_SECONDS}
        if holder != self._identity:
            spec |= {"holderIdentity": self._identity, "acquireTime": now}
        self._seen = self._write(lease, spec)
        self.term += not self.leading
        self._leading_until = began + _LEADING_SECONDS
        self._say(logging.INFO, f"leading as {self._identity}")

    def _write(self, lease: Lease | None, spec: dict[str, object]) -> Lease:
        if lease is None:
            body = {"metadata": {"name": self._name}, "spec": spec}
            return self._client.create(self._leases, body)
        seen = {"resourceVersion": lease.metadata.resource_version}
        return self._client.patch(self._leases, self._name, {"metadata": seen, "spec": spec})

    def _say(self, level: int, message: str) -> None:
        if message != self._said:
            self._said = message
            log.log(level, "%s", message)
