"""Watches the cluster for a command that waits: for a rollout's end, or for any change."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from kubedial.api.core import NODES
from kubedial.api.meta import ObjectT, Resource
from kubedial.api.nodeconfig import NODE_CONFIGS
from kubedial.api.profile import PROFILES, KubeletProfile, Reason
from kubedial.errors import KubedialError
from kubedial.fleet.views.profile_state import ProfileState
from kubedial.kube.client import Client
from kubedial.kube.election import LEASE_SECONDS
from kubedial.kube.errors import ClusterError, DeniedError, UnreachableError
from kubedial.kube.informer import Informer
from kubedial.operations.snapshot import NO_CONTROLLER, advise_without_controller, read_lease

T = TypeVar("T")

_TICK_SECONDS = 0.25
_LEASE_CHECK_SECONDS = 2
_OUTAGE_SECONDS = 120
_GRACE_SECONDS = 12
"""A kubelet that has just started may be NotReady for one round of its status, which is 10 s."""
_LEFT_BEHIND = (Reason.NODES_HELD, Reason.NODES_UNREACHABLE)

_SHORTEST_PAUSE = 0.5
_LONGEST_PAUSE = 10
"""A controller or an agent that stops changes no object, so only polling shows it."""
_PAUSE_PER_READ = 4
"""Reading thousands of nodes takes seconds, and must not become the server's main load."""


@contextlib.contextmanager
def run_informer(
    client: Client, resource: Resource[ObjectT], changed: threading.Event
) -> Iterator[Informer[ObjectT]]:
    informer = Informer(client, resource, lambda _: changed.set())
    informer.start()
    try:
        yield informer
    finally:
        informer.stop()


def await_rollouts(
    client: Client,
    profiles: Sequence[KubeletProfile],
    timeout: float | None,
    on_progress: Callable[[list[ProfileState], float], None],
) -> list[ProfileState] | None:
    """Return the profiles' states once no rollout can go further, or None after the timeout."""
    names = [each.metadata.name for each in profiles]
    changed, controller = threading.Event(), _ControllerMonitor(client)
    began = moving_at = reachable_at = time.monotonic()
    with run_informer(client, PROFILES, changed) as informer:
        while True:
            changed.wait(_TICK_SECONDS)
            changed.clear()
            now = time.monotonic()
            if informer.error is None:
                reachable_at = now
            elif isinstance(informer.error, DeniedError) or now - reachable_at > _OUTAGE_SECONDS:
                raise informer.error
            if timeout and now - began > timeout:
                return None
            if not informer.synced.is_set():
                continue
            states = [ProfileState(name, informer.get(name)) for name in names]
            if any(not each.ended and each.reason not in _LEFT_BEHIND for each in states):
                moving_at = now
            if all(each.ended for each in states) or now - moving_at > _GRACE_SECONDS:
                return states
            on_progress(states, now - began)
            if controller.has_stopped(now):
                raise KubedialError(NO_CONTROLLER, advise_without_controller(profiles))


class _ControllerMonitor:
    """Notices that nobody renews the controller's Lease, without relying on anyone's clock."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._version = ""
        self._checked_at = self._renewed_at = time.monotonic()

    def has_stopped(self, now: float) -> bool:
        if now - self._checked_at < _LEASE_CHECK_SECONDS:
            return False
        self._checked_at = now
        try:
            lease = read_lease(self._client)
        except ClusterError:  # The controller may well be running.
            self._renewed_at = now
            return False
        if lease and lease.metadata.resource_version != self._version:
            self._version, self._renewed_at = lease.metadata.resource_version, now
        # A standby takes over from a killed leader only once the Lease has expired.
        takeover = LEASE_SECONDS if lease and lease.spec.holder_identity else 0
        return now - self._renewed_at > _GRACE_SECONDS + takeover


def watch_fleet(client: Client, read: Callable[[], T]) -> Iterator[T | UnreachableError]:
    """Yield the result of `read` whenever it changes, and an error when an outage begins."""
    last: T | None
    yield (last := read())
    changed = threading.Event()
    resources: tuple[Resource[Any], ...] = (PROFILES, NODE_CONFIGS, NODES)
    for resource in resources:
        Informer(client, resource, lambda _: changed.set()).start()
    while True:
        changed.wait(_LONGEST_PAUSE)
        changed.clear()
        began = time.monotonic()
        try:
            latest = read()
        except UnreachableError as error:
            if last is not None:
                yield error
            last = None
            continue
        pause = max(_SHORTEST_PAUSE, _PAUSE_PER_READ * (time.monotonic() - began))
        if latest != last:
            yield (last := latest)
        time.sleep(pause)
