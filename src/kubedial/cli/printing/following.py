"""Follow rollouts to their end: a live view on a terminal, and plain lines anywhere else."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence

import click

from kubedial.api.profile import PROFILES, KubeletProfile, Reason
from kubedial.cli.printing.profile_view import print_view
from kubedial.cli.printing.terminal import print_note, printable
from kubedial.cli.printing.wording import spoken_duration
from kubedial.cli.reading.snapshot import NO_CONTROLLER, START_CONTROLLER, read_lease
from kubedial.errors import KubedialError
from kubedial.fleet.view import View, view_of
from kubedial.kube.client import Client
from kubedial.kube.election import LEASE_SECONDS
from kubedial.kube.errors import ClusterError, DeniedError
from kubedial.kube.mirror import Mirror

_TICK_SECONDS = 0.25
_LEASE_CHECK_SECONDS = 2
_OUTAGE_SECONDS = 120
# A kubelet that has just started may say NotReady for one round of its status, which is 10 s.
_GRACE_SECONDS = 12
_LEFT_BEHIND = (Reason.NODES_HELD, Reason.NODES_UNREACHABLE)


def follow(
    client: Client, profiles: Sequence[KubeletProfile], timeout: float | None, aim: str = ""
) -> None:
    """Exits with 1 unless each profile ends Ready, or for the reason `aim`."""
    try:
        with _display() as show:
            views = _watch(client, profiles, timeout, show)
    except KeyboardInterrupt:
        name = profiles[0].metadata.name
        print_note(f"the rollout goes on. To follow it again: kubedial rollout status {name}")
        raise
    for view in views:
        print_view(view)
    revisions = {each.metadata.name: each.metadata.generation for each in profiles}
    for view in views:
        if view.profile and view.profile.metadata.generation != revisions[view.name]:
            print_note(f"profile {view.name} was changed meanwhile; this is its latest state")
    deleting = {each.metadata.name for each in profiles if each.metadata.deletion_timestamp}
    wished = [aim or ("Deleted" if view.name in deleting else "") for view in views]
    if not all(v.has("Ready") or v.reason == wish for v, wish in zip(views, wished, strict=True)):
        raise click.exceptions.Exit(1)


def _watch(
    client: Client,
    profiles: Sequence[KubeletProfile],
    timeout: float | None,
    show: Callable[[list[View], float], None],
) -> list[View]:
    changed = threading.Event()
    mirror = Mirror(client, PROFILES, lambda _: changed.set())
    mirror.start()
    pulse = _Pulse(client)
    began = moving_at = reachable_at = time.monotonic()
    try:
        while True:
            changed.wait(_TICK_SECONDS)
            changed.clear()
            now = time.monotonic()
            if mirror.error is None:
                reachable_at = now
            elif isinstance(mirror.error, DeniedError) or now - reachable_at > _OUTAGE_SECONDS:
                raise mirror.error
            if timeout and now - began > timeout:
                raise KubedialError(
                    f"the rollout has not ended within {spoken_duration(timeout)}, and goes on",
                    f"See where it stands: kubedial rollout status {profiles[0].metadata.name}",
                )
            if not mirror.synced.is_set():
                continue
            views = [
                view_of(each.metadata.name, mirror.get(each.metadata.name)) for each in profiles
            ]
            if any(not view.ended and view.reason not in _LEFT_BEHIND for view in views):
                moving_at = now
            if all(view.ended for view in views) or now - moving_at > _GRACE_SECONDS:
                return views
            show(views, now - began)
            pulse.require_controller(now)
    finally:
        mirror.stop()


class _Pulse:
    """Notices that no controller renews the Lease, without trusting anyone's clock."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._version = ""
        self._checked_at = self._beat_at = time.monotonic()

    def require_controller(self, now: float) -> None:
        if now - self._checked_at < _LEASE_CHECK_SECONDS:
            return
        self._checked_at = now
        try:
            lease = read_lease(self._client)
        except ClusterError:  # Not knowing is no reason to give up.
            self._beat_at = now
            return
        held = lease is not None and bool(lease.spec.holder_identity)
        if lease and lease.metadata.resource_version != self._version:
            self._version, self._beat_at = lease.metadata.resource_version, now
        # A standby takes over from a killed leader only once the Lease has run out.
        if now - self._beat_at > _GRACE_SECONDS + (LEASE_SECONDS if held else 0):
            raise KubedialError(NO_CONTROLLER, START_CONTROLLER)


def _display() -> contextlib.AbstractContextManager[Callable[[list[View], float], None]]:
    if not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        return contextlib.nullcontext(_Lines())
    from kubedial.cli.printing.live import live_display  # Only a terminal pays for importing rich.

    return live_display()


class _Lines:
    def __init__(self) -> None:
        self._said: dict[str, str] = {}

    def __call__(self, views: list[View], elapsed: float) -> None:
        for view in views:
            line = f"{view.name} {view.reason}: {view.message}"
            if (view.ready or elapsed > 1) and self._said.get(view.name) != line:
                self._said[view.name] = line
                click.echo(f"[{spoken_duration(elapsed):>5}] {printable(line)}", err=True)
