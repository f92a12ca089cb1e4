"""The controller: while it leads, observe the cluster, decide, write, and wait for a change."""

import contextlib
import logging
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime

from msgspec.structs import replace

from kubedial.api.meta import NAMESPACE
from kubedial.api.rbac import CONTROLLER
from kubedial.controller import draining, requests
from kubedial.controller.granting import grant_writes
from kubedial.controller.metrics import Metrics
from kubedial.controller.observer import Observer
from kubedial.controller.provisioning import provisioning_writes
from kubedial.controller.writer import Write, Writer
from kubedial.errors import KubedialError
from kubedial.fleet import grants
from kubedial.fleet.members import Fleet
from kubedial.fleet.planner import Plan, plan
from kubedial.kube.client import Client
from kubedial.kube.election import Election
from kubedial.kube.errors import ClusterError
from kubedial.kube.events import Recorder
from kubedial.telemetry.server import Checks

log = logging.getLogger(__name__)

_TICK_SECONDS = 1.0
_STUCK_SECONDS = 300
_NOT_CURRENT = "the watches are not current"
_COUNTS_SECONDS = 0.5
"""A status in which only the numbers have moved is written no more often than this."""

# Passes are spaced by a multiple of their own cost. A small fleet so never waits, and a large one
# takes many events in each pass instead of spending a whole core on them.
_SPACING = 4


class Controller:
    def __init__(self, client: Client, more_sources: Sequence[str] = ()) -> None:
        """`more_sources` are namespaces whose ConfigMaps profiles may use, beyond the usual."""
        self._client, self._more_sources = client, more_sources
        self._events = Recorder(lambda: client, CONTROLLER)
        self._term: _Term | None = None
        self._awake_at = time.monotonic()
        self.metrics = Metrics(lambda: self._term is not None)
        self.checks = Checks(self._stuck, lambda: self._term.problem if self._term else "")
        client.on_reply = self.metrics.count_request
        self._wake = threading.Event()
        self._stopping = False

    def stop(self) -> None:
        """Safe to call from a signal handler, which must take no lock."""
        self._stopping = True

    def run(self) -> None:
        """Until `stop`. Leadership that is lost is campaigned for again."""
        identity = f"{socket.gethostname()}_{uuid.uuid4().hex[:8]}"
        with Election(self._client, NAMESPACE, CONTROLLER, identity, self._wake.set) as election:
            while not self._stopping:
                self._awake_at = time.monotonic()
                if election.leading:
                    self._lead(election)
                else:
                    self._wake.wait(_TICK_SECONDS)
                    self._wake.clear()

    def _stuck(self) -> str:
        return (
            "the controller is stuck" if time.monotonic() - self._awake_at > _STUCK_SECONDS else ""
        )

    def _lead(self, election: Election) -> None:
        term = election.term

        def leading() -> bool:
            return election.leading and election.term == term and not self._stopping

        # Each term lists afresh, so that it sees all that the last leader wrote.
        observer = Observer(self._client, self._wake.set, self._more_sources)
        self._term = _Term(
            self._client, observer, self._wake.set, leading, self._events, self.metrics
        )
        with contextlib.closing(self._term) as work:
            due = 0.0
            while leading():
                self._awake_at = time.monotonic()
                woken = self._wake.wait(min(max(due - time.monotonic(), 0), _TICK_SECONDS))
                work.require_watches()
                if woken or due <= time.monotonic():
                    self._wake.clear()
                    due = work.one_pass()
        self._term = self.metrics.fleet = None
        if not self._stopping:
            log.warning("no longer the leader: the lease was not renewed in time")


class _Term:
    """What lasts for one period of leadership. None of it is needed by the next."""

    def __init__(
        self,
        client: Client,
        observer: Observer,
        wake: Callable[[], None],
        leading: Callable[[], bool],
        events: Recorder,
        metrics: Metrics,
    ) -> None:
        self._client = client
        self._observer, self._events, self._metrics = observer, events, metrics
        self.problem = _NOT_CURRENT
        self._writer = Writer(leading)
        self._drainer = draining.Drainer(client, self._observer, wake)
        self._counts_due = 0.0
        self._unplannable: set[tuple[str, int]] = set()
        self._observer.start()

    def close(self) -> None:
        self._observer.stop()
        self._writer.close()

    def require_watches(self) -> None:
        if not self._observer.alive:
            raise KubedialError("a watch has ended unexpectedly", "Start the controller again.")

    def one_pass(self) -> float:
        """Returns when to pass again although nothing has changed, on the monotonic clock."""
        began, cpu = time.monotonic(), time.thread_time()
        try:
            fleet = self._observer.fleet(datetime.now(UTC), self._drainer.remaining)
        except ClusterError as error:
            log.warning("cannot confirm what was written", extra={"error": error.message})
            self._metrics.errors.inc()
            return began + max(_TICK_SECONDS, error.retry_after)
        self.problem = "" if fleet else _NOT_CURRENT
        if fleet is None:
            return float("inf")
        hopeless = self._writer.hopeless(requests.ASSIGN)
        fleet = replace(fleet, unwritable={name: each.error for name, each in hopeless.items()})
        decided = self._decide(fleet)
        writes = list(self._writes(decided, fleet))
        cost = time.thread_time() - cpu
        waits = [self._writer.carry_out(writes)]
        # Those that have only just become hopeless have made way for others.
        if self._writer.hopeless(requests.ASSIGN).keys() - hopeless.keys():
            waits.append(0)
        waits += [each.until - time.monotonic() for each in hopeless.values()]
        self._metrics.fleet = fleet
        self._metrics.passes.observe(time.monotonic() - began)
        if decided.wake_at:
            waits.append((decided.wake_at - datetime.now(UTC)).total_seconds())
        if decided.drains:
            waits.append(draining.ROUND_SECONDS)
        if len(self._observer.configz_roles.objects) >= grants.MOST_GRANTS:
            waits.append(grants.TURN.total_seconds())
        if decided.statuses:
            waits.append(_COUNTS_SECONDS)
        if not decided.revisions:  # Otherwise a canary is waiting for the very next pass.
            time.sleep(min(max(began + _SPACING * cost - time.monotonic(), 0), _TICK_SECONDS))
        soonest = min((wait for wait in waits if wait is not None), default=float("inf"))
        return time.monotonic() + soonest

    def _decide(self, fleet: Fleet) -> Plan:
        """A profile that trips a bug of ours is left out, so that the others go on."""
        try:
            return plan(self._without_unplannable(fleet))
        except Exception:
            self._metrics.errors.inc()
            for name, profile in fleet.profiles.items():
                try:
                    plan(replace(fleet, profiles={name: profile}))
                except Exception:
                    log.exception(
                        "leaving a profile alone until it is edited", extra={"profile": name}
                    )
                    self._unplannable.add((profile.metadata.uid, profile.metadata.generation))
            return plan(self._without_unplannable(fleet))

    def _without_unplannable(self, fleet: Fleet) -> Fleet:
        profiles = {
            name: profile
            for name, profile in fleet.profiles.items()
            if (profile.metadata.uid, profile.metadata.generation) not in self._unplannable
        }
        return replace(fleet, profiles=profiles)

    def _writes(self, decided: Plan, fleet: Fleet) -> Iterator[Write]:
        client, observer = self._client, self._observer
        yield from requests.finalizer_writes(client, observer, decided)
        if fleet.dismantled:
            return
        yield from requests.node_writes(client, observer, decided)
        yield from self._status_writes(decided, fleet)
        yield from requests.history_writes(client, observer, decided, fleet)
        yield from self._drainer.rounds(decided.drains)
        yield from grant_writes(client, observer, fleet)
        yield from provisioning_writes(client, observer, self._writer)

    def _status_writes(self, decided: Plan, fleet: Fleet) -> Iterator[Write]:
        counts_are_due = self._counts_due <= time.monotonic()
        for name, status in decided.statuses.items():
            old = fleet.profiles[name].status
            rest = replace(
                status, nodes=old.nodes, problems=old.problems, conditions=old.conditions
            )
            if counts_are_due or rest != old or requests.turning_point(old, status):
                if counts_are_due:
                    self._counts_due = time.monotonic() + _COUNTS_SECONDS
                yield requests.status_write(
                    self._client, self._observer, self._events, name, status
                )
