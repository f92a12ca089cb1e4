"""The controller's loop: while it leads, it observes the cluster, plans, writes, and waits."""

import contextlib
import logging
import math
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from kubedial.api.install.rbac import CONTROLLER
from kubedial.api.meta import NAMESPACE
from kubedial.controller import draining, requests
from kubedial.controller.fleet_observer import FleetObserver
from kubedial.controller.metrics import Metrics
from kubedial.controller.pod_counts import PodCounter
from kubedial.controller.probing import Prober
from kubedial.controller.provisioning import build_grant_writes, build_provisioning_writes
from kubedial.controller.querying import Querier
from kubedial.controller.writer import Write, Writer
from kubedial.errors import KubedialError
from kubedial.fleet.model.nodes import Fleet
from kubedial.fleet.rollout import configz_grants
from kubedial.fleet.rollout.planner import Plan, plan
from kubedial.kube.client import Client
from kubedial.kube.election import Election
from kubedial.kube.errors import ClusterError
from kubedial.kube.events import Recorder
from kubedial.prometheus import Prometheus
from kubedial.telemetry.server import Checks

log = logging.getLogger(__name__)

_TICK_SECONDS = 1.0
_STUCK_SECONDS = 300
_NOT_CURRENT = "the watches are not current"
_COUNTS_SECONDS = 0.5
"""A status in which only the numbers have changed is written no more often than this."""

# Passes are spaced by a multiple of their own cost. A small fleet then never waits, and a large
# one handles many events in each pass instead of spending a whole core on them.
_SPACING = 4


class Controller:
    def __init__(
        self, client: Client, more_sources: Sequence[str] = (), prometheus: Prometheus | None = None
    ) -> None:
        """`more_sources` are further namespaces whose ConfigMaps profiles may use."""
        self._client, self._more_sources = client, more_sources
        self._events = Recorder(lambda: client, CONTROLLER)
        self._session: _LeaderSession | None = None
        self._awake_at = time.monotonic()
        self.metrics = Metrics(lambda: self._session is not None)
        self.checks = Checks(self._check_loop, self._check_watches)
        client.on_reply = self.metrics.count_request
        self._wake = threading.Event()
        self._querier = Querier(prometheus, self._wake.set)
        self._stopping = False

    def stop(self) -> None:
        """Ask `run` to return. This takes no lock, so a signal handler may call it."""
        self._stopping = True

    def run(self) -> None:
        """Run until `stop` is called. If the lease is lost, campaign for it again."""
        identity = f"{socket.gethostname()}_{uuid.uuid4().hex[:8]}"
        with Election(self._client, NAMESPACE, CONTROLLER, identity, self._wake.set) as election:
            while not self._stopping:
                self._awake_at = time.monotonic()
                if election.leading:
                    self._lead(election)
                else:
                    self._wake.wait(_TICK_SECONDS)
                    self._wake.clear()

    def _check_loop(self) -> str:
        stuck = time.monotonic() - self._awake_at > _STUCK_SECONDS
        return "the controller is stuck" if stuck else ""

    def _check_watches(self) -> str:
        return self._session.problem if self._session else ""

    def _lead(self, election: Election) -> None:
        term = election.term

        def is_leading() -> bool:
            return election.leading and election.term == term and not self._stopping

        # Each term lists everything again, so that it sees all that the last leader wrote.
        observer = FleetObserver(self._client, self._wake.set, self._more_sources)
        self._session = _LeaderSession(
            self._client,
            observer,
            self._wake.set,
            is_leading,
            self._events,
            self.metrics,
            self._querier,
        )
        with contextlib.closing(self._session) as session:
            due = 0.0
            while is_leading():
                self._awake_at = time.monotonic()
                woken = self._wake.wait(min(max(due - time.monotonic(), 0), _TICK_SECONDS))
                session.require_watches()
                if woken or due <= time.monotonic():
                    self._wake.clear()
                    due = session.reconcile()
        self._session = None
        self.metrics.follow(None)
        if not self._stopping:
            log.warning("no longer the leader: the lease was not renewed in time")


class _LeaderSession:
    """The watches and workers of one term as the leader. The next term needs none of them."""

    def __init__(
        self,
        client: Client,
        observer: FleetObserver,
        wake: Callable[[], None],
        is_leading: Callable[[], bool],
        events: Recorder,
        metrics: Metrics,
        querier: Querier,
    ) -> None:
        self._client, self._observer = client, observer
        self._events, self._metrics, self._querier = events, metrics, querier
        self.problem = _NOT_CURRENT
        self._writer = Writer(is_leading)
        self._drainer = draining.Drainer(client, events, wake, is_leading)
        self._prober = Prober(client, is_leading)
        self._pod_counter = PodCounter(observer.nodes, wake)
        self._counts_due = 0.0
        self._unplannable: set[tuple[str, int]] = set()
        """The UID and generation of each profile that has made the planner raise."""
        self._observer.start()

    def close(self) -> None:
        self._observer.stop()
        self._writer.close()
        self._drainer.close()
        self._prober.close()

    def require_watches(self) -> None:
        if not (self._observer.alive and self._prober.alive):
            raise KubedialError("a watch has ended unexpectedly", "Start the controller again.")

    def reconcile(self) -> float:
        """Make one pass. Return when the next is due if nothing changes, on the monotonic clock."""
        began, cpu = time.monotonic(), time.thread_time()
        try:
            fleet = self._observer.observe(self._client.now(), self._drainer.checks)
        except ClusterError as error:
            log.warning("cannot confirm what was written", extra={"error": error.message})
            self._metrics.errors.inc()
            return began + max(_TICK_SECONDS, error.retry_after)
        self.problem = "" if fleet else _NOT_CURRENT
        if fleet is None:
            return math.inf

        failing = self._writer.find_failing(requests.ASSIGN)
        unwritable = {name: each.error for name, each in failing.items()}
        fleet = replace(fleet, unwritable=unwritable, pod_counts=self._pod_counter.counts)
        fleet = replace(fleet, answers=self._querier.answers)
        decided = self._plan(fleet)
        writes = list(self._build_writes(decided, fleet))
        cost = time.thread_time() - cpu

        self._drainer.serve(decided.drains)
        waits = [self._querier.serve(decided.queries, fleet.now), self._writer.execute(writes)]
        if not fleet.being_uninstalled:
            self._prober.serve(fleet.nodes.values())
        self._metrics.follow(fleet)
        self._metrics.passes.observe(time.monotonic() - began)

        # A node that has just become unwritable frees its turn for another.
        if self._writer.find_failing(requests.ASSIGN).keys() - failing.keys():
            waits.append(0)
        waits += [each.not_before - time.monotonic() for each in failing.values()]
        waits += self._list_waits(decided)
        if not (decided.revisions or decided.pods_to_count):  # Or a canary waits for the next pass.
            time.sleep(min(max(began + _SPACING * cost - time.monotonic(), 0), _TICK_SECONDS))
        return time.monotonic() + min(waits)

    def _list_waits(self, decided: Plan) -> Iterator[float]:
        """Yield the seconds until each thing that needs another pass although nothing changes."""
        if decided.wake_at:
            yield (decided.wake_at - self._client.now()).total_seconds()
        if decided.drains:
            yield draining.ROUND_SECONDS
        if len(self._observer.configz_roles.objects) >= configz_grants.MAX_GRANTS:
            yield configz_grants.TURN.total_seconds()
        if decided.statuses:
            yield _COUNTS_SECONDS

    def _plan(self, fleet: Fleet) -> Plan:
        """Return the plan. A profile that triggers a bug is skipped, so that the others go on."""
        try:
            return plan(self._mark_unplannable(fleet))
        except Exception:
            self._metrics.errors.inc()
            for name, profile in fleet.profiles.items():
                try:
                    plan(replace(fleet, profiles={name: profile}))
                except Exception:
                    log.exception("skipping a profile until it is edited", extra={"profile": name})
                    self._unplannable.add((profile.metadata.uid, profile.metadata.generation))
            return plan(self._mark_unplannable(fleet))

    def _mark_unplannable(self, fleet: Fleet) -> Fleet:
        every = (profile.metadata for profile in fleet.profiles.values())
        names = (meta.name for meta in every if (meta.uid, meta.generation) in self._unplannable)
        return replace(fleet, unplannable=frozenset(names))

    def _build_writes(self, decided: Plan, fleet: Fleet) -> Iterator[Write]:
        for name, wanted in decided.finalizers.items():
            yield requests.build_finalizer_write(self._observer, name, wanted)
        if fleet.being_uninstalled:
            return
        yield from requests.build_node_writes(self._observer, decided)
        yield from self._build_status_writes(decided, fleet)
        yield from requests.build_history_writes(self._observer, decided, fleet)
        yield from self._pod_counter.build_requests(decided)
        yield from build_grant_writes(self._observer, fleet)
        yield from build_provisioning_writes(self._observer, self._writer)

    def _build_status_writes(self, decided: Plan, fleet: Fleet) -> Iterator[Write]:
        counts_are_due = self._counts_due <= time.monotonic()
        if counts_are_due and decided.statuses:
            self._counts_due = time.monotonic() + _COUNTS_SECONDS
        for name, new in decided.statuses.items():
            old = fleet.profiles[name].status
            rest = replace(new, nodes=old.nodes, problems=old.problems, conditions=old.conditions)
            rest = replace(rest, checks=old.checks)
            if counts_are_due or rest != old or requests.find_ready_transition(old, new):
                yield requests.build_status_write(self._observer, self._events, name, new)
