"""Talks to the API server on threads of its own, so that the reconciler never waits for it."""

import logging
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any, Generic

from msgspec.structs import replace

from kubedial.agent.decide.observation import NodeSnapshot
from kubedial.agent.node.host import Host
from kubedial.agent.reporting.session import NoNodeError, Session
from kubedial.api.core import NODES
from kubedial.api.host_use import HostUse
from kubedial.api.meta import ObjectT, Resource
from kubedial.api.nodeconfig import NODE_CONFIGS, NodeConfigStatus, NodeError, NodeKubeletConfig
from kubedial.api.reasons import node_error
from kubedial.api.report import NODE_REPORTS, Report
from kubedial.kube.client import Client
from kubedial.kube.errors import ClusterError, DeniedError, KubeconfigError, UnreachableError
from kubedial.kube.events import Event, InvolvedObject, Recorder
from kubedial.kube.informer import Backoff, Informer

log = logging.getLogger(__name__)

_INFORMER_CHECK_INTERVAL = 60


def _to_server_clock(status: NodeConfigStatus, server_ahead: timedelta) -> NodeConfigStatus:
    """Convert the trial's times, by which the controller decides that a node has gone silent."""
    if not (server_ahead and (trial := status.trial)):
        return status
    times = (trial.started_at, trial.ends_at)
    started_at, ends_at = (each and each + server_ahead for each in times)
    return replace(status, trial=replace(trial, started_at=started_at, ends_at=ends_at))


def _to_node_error(error: ClusterError) -> NodeError | None:
    """Return the error for the node's status, or None if the server only did not answer."""
    match error:
        case UnreachableError():
            return None
        case NoNodeError():
            return node_error("NodeDeleted", error.message)
        case DeniedError() | KubeconfigError():
            message = f"the kubelet's credentials do not work: {error.message}"
            return node_error("CredentialsRefused", message)
    return node_error("APIServerUnreachable", f"the API server cannot be used: {error.message}")


class _OwnObject(Generic[ObjectT]):
    """One of the node's two objects, whose status is written only when it differs."""

    def __init__(
        self, session: Session, resource: Resource[ObjectT], on_change: Callable[[str], None]
    ) -> None:
        self._session, self._resource = session, resource
        selector = f"metadata.name={session.node_name}"
        self.informer = Informer(session.client, resource, on_change, fieldSelector=selector)
        self._written: tuple[str, object] | None = None
        """The resource version on which we last wrote, and the status that we wrote."""

    def get(self) -> ObjectT | None:
        return self.informer.get(self._session.node_name)

    def publish(self, status: object) -> None:
        current: Any = self.get()
        if current is None or status is None:
            return
        # Until the watch brings our own write back, the informer has the status before it.
        version = current.metadata.resource_version
        if self._written and self._written[0] != version:
            self._written = None  # Forget it, because a restore of etcd can bring it back.
        if status != (self._written[1] if self._written else current.status):
            self._session.client.replace_status(self._resource, current, status)
            self._written = (version, status)


def _explain_missing(session: Session, config: _OwnObject[Any]) -> str:
    """Return why the node's objects are out of reach, if waiting will not change that."""
    informer = config.informer
    if isinstance(informer.error, DeniedError) and (wrong_user := session.describe_wrong_user()):
        return wrong_user
    # Deleting a Node removes its objects, and the access to them.
    if isinstance(informer.error, DeniedError) or (informer.synced.is_set() and not config.get()):
        try:
            session.fetch_node()
        except ClusterError as error:
            return error.message if isinstance(error, NoNodeError) else ""
    return ""


class ApiSync:
    """Watches the node's spec, writes its status and report, and fetches snapshots of its pods."""

    def __init__(self, host: Host, on_change: Callable[[], None]) -> None:
        """`on_change` is called for each new spec."""
        self._host, self._on_change = host, on_change
        self.session: Session | None = None
        self._config: _OwnObject[NodeKubeletConfig] | None = None
        self._spec_seen: tuple[str, int] | None = None
        self._status: tuple[str, NodeConfigStatus] | None = None
        self._report: Report | None = None
        self._host_use: HostUse | None = None
        self._work = threading.Event()
        self._events = Recorder(self._get_client, "kubedial-agent")
        self._fetcher: threading.Thread | None = None
        self._fetch_began = 0.0
        self._snapshot: tuple[float, NodeSnapshot | None] = (float("-inf"), None)
        self.last_snapshot: NodeSnapshot | None = None
        """The latest snapshot that could be fetched, however old."""
        self.obstacle: NodeError | None = None
        """Why the last sign-in or fetch failed, unless the server only did not answer."""
        self._why_no_config = ""
        self.alive = True
        self.has_tried = False
        """Whether the first sign-in has succeeded or failed."""

    def start(self) -> None:
        threading.Thread(target=self._run, name="api-sync", daemon=True).start()

    @property
    def config(self) -> NodeKubeletConfig | None:
        session = self.session
        return self._config.get() if self._config and session and session.is_current() else None

    @property
    def problem(self) -> str:
        """Why the agent cannot receive assignments. It is empty if it can."""
        error = self._config.informer.error if self._config else None
        if self.session is None and (obstacle := self.obstacle):
            return obstacle.message
        if problem := self._why_no_config or (error and error.message):
            return problem
        return "" if self.config else "not signed in, or the node has no NodeKubeletConfig yet"

    def record(self, event: Event) -> None:
        if session := self.session:
            # The kubelet gives its Node's name as the UID, and kubectl looks for that.
            name = session.node_name
            self._events.record(InvolvedObject(NODES.api_version, NODES.kind, name, name), event)

    def check_credentials(self) -> None:
        """Sign in again if the kubelet's kubeconfig or variables have changed."""
        if self.session and not self.session.is_current():
            self._work.set()

    def publish_status(self, config: NodeKubeletConfig, status: NodeConfigStatus) -> None:
        if self._status != (config.metadata.uid, status):
            self._status = (config.metadata.uid, status)
            self._work.set()

    def publish_report(self, report: Report) -> None:
        if self._report != report:
            self._report = report
            self._work.set()

    def publish_host_use(self, use: HostUse) -> None:
        if self._host_use != use:
            self._host_use = use
            self._work.set()

    def refresh_snapshot(self, max_age: float, *, with_certificate_requests: bool) -> None:
        """Begin to fetch a snapshot, unless the last is recent enough or a fetch is under way."""
        session = self.session
        busy = self._fetcher is not None and self._fetcher.is_alive()
        if session is None or busy or time.monotonic() - self._snapshot[0] < max_age:
            return
        began = self._fetch_began = time.monotonic()

        def fetch() -> None:
            try:
                snapshot = session.fetch_snapshot(with_csrs=with_certificate_requests)
                self.obstacle = None
            except ClusterError as error:
                snapshot, self.obstacle = None, _to_node_error(error)
            self._snapshot, self.last_snapshot = (began, snapshot), snapshot or self.last_snapshot

        self._fetcher = threading.Thread(target=fetch, name="snapshot", daemon=True)
        self._fetcher.start()

    def await_snapshot(self, wait: float, max_age: float) -> NodeSnapshot | None:
        """Return a snapshot that is recent enough, after waiting for a fetch that is under way."""
        # A fetch that has taken so long already will bring nothing recent enough.
        if self._fetcher and time.monotonic() - self._fetch_began < max_age:
            self._fetcher.join(wait)
        taken, snapshot = self._snapshot
        return snapshot if time.monotonic() - taken < max_age else None

    def _get_client(self) -> Client | None:
        return session.client if (session := self.session) else None

    def _run(self) -> None:
        try:
            self._stay_signed_in()
        finally:
            self.alive = False
            self._on_change()

    def _record_first_try(self) -> None:
        if not self.has_tried:
            self.has_tried = True
            self._on_change()

    def _stay_signed_in(self) -> None:
        backoff, last_error = Backoff(), ""
        while True:
            try:
                self._serve(Session(self._host), backoff)
            except ClusterError as error:
                self.obstacle = _to_node_error(error)
                if error.message != last_error:
                    last_error = error.message
                    log.warning("waiting for the API server", extra={"error": last_error})
                self._record_first_try()
                time.sleep(backoff.delay(error.retry_after))

    def _serve(self, session: Session, backoff: Backoff) -> None:
        """Watch and write the node's objects, until the kubeconfig changes."""
        log.info("signed in", extra={"server": session.client.server, "node": session.node_name})
        config = _OwnObject(session, NODE_CONFIGS, self._on_config_change)
        report = _OwnObject(session, NODE_REPORTS, lambda _: self._work.set())
        self._config, self.session, self.obstacle = config, session, None
        for each in (config, report):
            each.informer.start()
        self._record_first_try()
        wait: float = 0
        try:
            while session.is_current():
                if not (config.informer.alive and report.informer.alive):
                    raise RuntimeError("the thread of an informer has ended")
                self._work.wait(wait)
                self._work.clear()
                self._why_no_config = _explain_missing(session, config)
                wait = self._publish(session, config, report, backoff)
        finally:
            self.session = self._spec_seen = None
            self._why_no_config = ""
            for each in (config, report):
                each.informer.stop()

    def _publish(
        self, session: Session, config: _OwnObject[Any], report: _OwnObject[Any], backoff: Backoff
    ) -> float:
        """Write the status and the report. Return how long to wait for more work."""
        current, status = config.get(), self._status
        try:
            # A status belongs to one object. A recreated one waits for the next reconcile.
            if current and status and status[0] == current.metadata.uid:
                config.publish(_to_server_clock(status[1], session.client.clock_ahead()))
            report.publish(self._report and replace(self._report, host_use=self._host_use))
        except ClusterError as error:
            log.warning("cannot write the status", extra={"error": error.message})
            time.sleep(backoff.delay(error.retry_after))
            return 0
        backoff.reset()
        return _INFORMER_CHECK_INTERVAL

    def _on_config_change(self, _: str) -> None:
        self._work.set()
        config = self.config
        spec = (config.metadata.uid, config.metadata.generation) if config else None
        if spec != self._spec_seen:
            self._spec_seen = spec
            self._on_change()
