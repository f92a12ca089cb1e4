"""The agent's line to the API server. Its threads wait, so that the agent's own never has to."""

import logging
import socket
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, Generic

import msgspec

from kubedial.agent.kubelet import Setup, stamp_of
from kubedial.agent.observation import Cluster
from kubedial.api.core import LEASES, NODES, PODS, SIGNING_REQUESTS
from kubedial.api.meta import ObjectT, Resource
from kubedial.api.nodeconfig import NODE_CONFIGS, NodeConfigStatus, NodeKubeletConfig
from kubedial.api.rbac import NODE_USER_PREFIX
from kubedial.api.report import NODE_REPORTS, Report
from kubedial.engine.flags import flag_value
from kubedial.kube.client import Client
from kubedial.kube.errors import ClusterError, KubeconfigError
from kubedial.kube.events import Event, Recorder, Subject
from kubedial.kube.mirror import Backoff, Mirror

log = logging.getLogger(__name__)

_TIMEOUT = 5
_THREAD_CHECK = 60
_VIEW_LIFETIME = 10


class _UserInfo(msgspec.Struct):
    username: str = ""


class _ReviewStatus(msgspec.Struct, rename="camel"):
    user_info: _UserInfo


class _SelfReview(msgspec.Struct):
    status: _ReviewStatus


class Session:
    """The API server as the kubelet's own credentials see it. Raises ClusterError."""

    def __init__(self, kubelet: Setup) -> None:
        if not kubelet.kubeconfig:
            raise KubeconfigError("the kubelet has no --kubeconfig", "Join the node to a cluster.")
        self.kubeconfig = kubelet.kubeconfig
        self._stamp = stamp_of(kubelet.kubeconfig)
        self.client = Client.connect(kubelet.kubeconfig, timeout=_TIMEOUT)
        # A cloud provider may name the node otherwise than its host or its flags do.
        reply = self.client.request(
            "POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {}, tries=1
        )
        user = self.client.decode(reply, _SelfReview).status.user_info.username
        host_name = flag_value(kubelet.layers.flags, "hostname-override") or socket.gethostname()
        is_node = user.startswith(NODE_USER_PREFIX)
        self.node_name = (
            user.removeprefix(NODE_USER_PREFIX) if is_node else host_name.strip().lower()
        )

    @property
    def current(self) -> bool:
        """False once the kubeconfig has changed, as it does when the node is reset."""
        return stamp_of(self.kubeconfig) == self._stamp

    def view(self, *, with_certificate_requests: bool = False) -> Cluster:
        client, name = self.client, self.node_name
        taken_at = datetime.now(UTC)
        # Version 0 is served from the API server's cache, as the kubelet's own list is.
        pods = client.list(PODS, fieldSelector=f"spec.nodeName={name}", resourceVersion="0")
        return Cluster(
            taken_at=taken_at,
            node=client.get(NODES, name),
            pods=tuple(pods.items),
            lease=client.find(LEASES.within("kube-node-lease"), name),
            pending_certificate_requests=self._pending() if with_certificate_requests else (),
        )

    def _pending(self) -> tuple[str, ...]:
        selector = "spec.signerName=kubernetes.io/kubelet-serving"
        requests = self.client.list(SIGNING_REQUESTS, fieldSelector=selector, resourceVersion="0")
        oldest_first = sorted(
            requests.items, key=lambda each: str(each.metadata.creation_timestamp)
        )
        return tuple(
            each.metadata.name
            for each in oldest_first
            if each.spec.username == NODE_USER_PREFIX + self.node_name
            and not each.status.certificate
        )


class _OwnObject(Generic[ObjectT]):
    """One of the node's two objects, whose status is written only when it differs."""

    def __init__(
        self, session: Session, resource: Resource[ObjectT], on_change: Callable[[str], None]
    ) -> None:
        self._session, self._resource = session, resource
        selector = f"metadata.name={session.node_name}"
        self.mirror = Mirror(session.client, resource, on_change, fieldSelector=selector)
        self._written: tuple[str, object] | None = None

    def get(self) -> ObjectT | None:
        return self.mirror.get(self._session.node_name)

    def publish(self, status: object) -> None:
        current: Any = self.get()
        if current is None or status is None:
            return
        # Until the watch brings our own write back, the mirror shows the status before it.
        version = current.metadata.resource_version
        catching_up = self._written is not None and self._written[0] == version
        if status != (self._written[1] if self._written and catching_up else current.status):
            self._session.client.replace_status(self._resource, current, status)
            self._written = (version, status)


class Uplink:
    def __init__(self, kubelet: Callable[[], Setup], on_change: Callable[[], None]) -> None:
        """`kubelet` gives its present set-up. `on_change` is told of each new spec."""
        self._kubelet, self._on_change = kubelet, on_change
        self._session: Session | None = None
        self._config: _OwnObject[NodeKubeletConfig] | None = None
        self._spec_seen: tuple[str, int] | None = None
        self._status: tuple[str, NodeConfigStatus] | None = None
        self._report: Report | None = None
        self._work = threading.Event()
        self._thread = threading.Thread(target=self._run, name="uplink", daemon=True)
        self._events = Recorder(self._client, "kubedial-agent")
        self._viewer: threading.Thread | None = None
        self._view: tuple[float, Cluster | None] = (float("-inf"), None)
        self.alive = True
        self.has_tried = False
        """Whether it has signed in, or been given a reason why it cannot yet."""

    def start(self) -> None:
        self._thread.start()

    @property
    def session(self) -> Session | None:
        return self._session

    @property
    def config(self) -> NodeKubeletConfig | None:
        session = self._session
        return self._config.get() if self._config and session and session.current else None

    @property
    def problem(self) -> str:
        """Why the agent cannot hear of new assignments."""
        error = self._config.mirror.error if self._config else None
        return error.message if error else "" if self.config else "not signed in, or no object yet"

    def record(self, event: Event) -> None:
        if session := self._session:
            # The kubelet gives its Node's name as the UID, and kubectl looks for that.
            name = session.node_name
            self._events.record(Subject(NODES.api_version, NODES.kind, name, name), event)

    def check_credentials(self) -> None:
        """Sign in afresh if the kubeconfig has changed."""
        if self._session and not self._session.current:
            self._work.set()

    def publish_status(self, answering: NodeKubeletConfig, status: NodeConfigStatus) -> None:
        if self._status != (answering.metadata.uid, status):
            self._status = (answering.metadata.uid, status)
            self._work.set()

    def publish_report(self, report: Report) -> None:
        if self._report != report:
            self._report = report
            self._work.set()

    def refresh_view(self, max_age: float, *, with_certificate_requests: bool) -> None:
        """Begin to fetch a view, unless there is a young enough one or one is on its way."""
        session = self._session
        busy = self._viewer is not None and self._viewer.is_alive()
        if session is None or busy or time.monotonic() - self._view[0] < max_age:
            return

        def fetch() -> None:
            began = time.monotonic()
            try:
                view = session.view(with_certificate_requests=with_certificate_requests)
            except ClusterError:
                view = None
            self._view = (began, view)

        self._viewer = threading.Thread(target=fetch, name="view", daemon=True)
        self._viewer.start()

    def view(self, wait: float) -> Cluster | None:
        if self._viewer:
            self._viewer.join(wait)
        taken, view = self._view
        return view if time.monotonic() - taken < _VIEW_LIFETIME else None

    def _client(self) -> Client | None:
        session = self._session
        return session.client if session else None

    def _run(self) -> None:
        try:
            self._stay_signed_in()
        finally:
            self.alive = False
            self._on_change()

    def _note_try(self) -> None:
        if not self.has_tried:
            self.has_tried = True
            self._on_change()

    def _stay_signed_in(self) -> None:
        backoff, complaint = Backoff(), ""
        while True:
            try:
                self._serve(Session(self._kubelet()), backoff)
            except ClusterError as error:
                if error.message != complaint:
                    complaint = error.message
                    log.warning("waiting for the API server", extra={"error": complaint})
                self._note_try()
                time.sleep(backoff.delay(error.retry_after))

    def _serve(self, session: Session, backoff: Backoff) -> None:
        log.info("signed in", extra={"server": session.client.server, "node": session.node_name})
        config = _OwnObject(session, NODE_CONFIGS, self._config_changed)
        report = _OwnObject(session, NODE_REPORTS, lambda _: self._work.set())
        self._config, self._session = config, session
        for each in (config, report):
            each.mirror.start()
        self._note_try()
        wait: float = 0
        try:
            while session.current:
                if not (config.mirror.alive and report.mirror.alive):
                    raise RuntimeError("a watch has died")
                self._work.wait(wait)
                self._work.clear()
                wait = self._publish(config, report, backoff)
        finally:
            self._session = self._spec_seen = None
            for each in (config, report):
                each.mirror.stop()

    def _publish(self, config: _OwnObject[Any], report: _OwnObject[Any], backoff: Backoff) -> float:
        """Returns how long to wait for more work."""
        current, status = config.get(), self._status
        try:
            # A status answers one object. A recreated one gets its own from the next turn.
            if current and status and status[0] == current.metadata.uid:
                config.publish(status[1])
            report.publish(self._report)
        except ClusterError as error:
            log.warning("cannot write the status", extra={"error": error.message})
            time.sleep(backoff.delay(error.retry_after))
            return 0
        backoff.reset()
        return _THREAD_CHECK

    def _config_changed(self, _: str) -> None:
        self._work.set()
        config = self.config
        spec = (config.metadata.uid, config.metadata.generation) if config else None
        if spec != self._spec_seen:
            self._spec_seen = spec
            self._on_change()
