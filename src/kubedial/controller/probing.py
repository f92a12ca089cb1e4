"""Runs the probe pods that canaries ask for, and reports each result to its agent.

It has a thread to itself, because a kubelet that cannot be reached keeps a request waiting.
"""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor

import msgspec

from kubedial.api.core import EVENTS, Pod
from kubedial.api.install import rbac
from kubedial.api.meta import Object, Resource, clipped
from kubedial.api.nodeconfig import NODE_CONFIGS, ProbeRequest
from kubedial.api.probe import (
    PROBE_NAMESPACE,
    PROBE_PODS,
    REPORT_ANNOTATION,
    ProbeReport,
    parse_probe_report,
    probe_pod,
    probe_pod_name,
)
from kubedial.controller.provisioning import APPLY_MANIFESTS, build_owned_metadata
from kubedial.fleet.model.nodes import FleetNode
from kubedial.kube.client import Client, build_path
from kubedial.kube.errors import ClusterError, ConflictError, DeniedError, NotFoundError

log = logging.getLogger(__name__)

_ROUND_SECONDS = 0.5
_LOGS_TIMEOUT = 8
_WORKERS = 8


class _Event(Object, frozen=True, kw_only=True):
    message: str = ""


_EVENTS = Resource(EVENTS.api_version, EVENTS.kind, EVENTS.plural, _Event, PROBE_NAMESPACE)


class Prober:
    """Runs probe pods. A new leader needs no state: it uses or deletes the pods that it finds."""

    def __init__(self, client: Client, is_leading: Callable[[], bool]) -> None:
        self._client, self._is_leading = client, is_leading
        self._nodes: Mapping[str, FleetNode] | None = None
        self._wake = threading.Event()
        self._stopping = threading.Event()
        self._last_error = ""
        self._thread = threading.Thread(target=self._run, name="probes", daemon=True)
        self._thread.start()

    @property
    def alive(self) -> bool:
        return self._thread.is_alive()

    def close(self) -> None:
        self._stopping.set()
        self._wake.set()

    def serve(self, nodes: Iterable[FleetNode]) -> None:
        """Hand the probing thread the nodes as they are now. This does not wait."""
        concerned = {each.name: each for each in nodes if each.probe or _has_report(each)}
        if concerned != self._nodes:
            self._nodes = concerned
            self._wake.set()

    def _run(self) -> None:
        with ThreadPoolExecutor(_WORKERS, "probe") as pool:
            while self._wake.wait() and not self._stopping.is_set():
                self._wake.clear()
                try:
                    unfinished = self._is_leading() and self._run_round(self._nodes or {}, pool)
                except ClusterError as error:
                    unfinished = True
                    self._log_once(error)
                if unfinished and not self._wake.wait(_ROUND_SECONDS):
                    self._wake.set()

    def _log_once(self, error: ClusterError) -> None:
        if error.message != self._last_error:
            self._last_error = error.message
            log.warning("cannot run probe pods", extra={"error": error.message})

    def _run_round(self, nodes: Mapping[str, FleetNode], pool: ThreadPoolExecutor) -> bool:
        """Advance each probe by one step. Return True if another round is needed."""
        try:
            listing = self._client.list(PROBE_PODS, labelSelector=rbac.MANAGED_SELECTOR).items
        except DeniedError:  # Creating a pod fails too, and the agent is told why.
            listing = []
        pods = {pod.metadata.name: pod for pod in listing}
        wanted = {probe_pod_name(each.name, each.probe.id) for each in nodes.values() if each.probe}
        for name in pods.keys() - wanted:
            path = build_path(PROBE_PODS, name)
            with contextlib.suppress(NotFoundError):
                self._client.request("DELETE", path, {"gracePeriodSeconds": 0})
        return not all(list(pool.map(lambda each: self._advance(each, pods), nodes.values())))

    def _advance(self, node: FleetNode, pods: Mapping[str, Pod]) -> bool:
        """Update the node's probe pod and report. Return True if there is nothing more to do."""
        before = parse_probe_report(node.config) if node.config else None
        report, pod = None, None
        if request := node.probe:
            pod = pods.get(probe_pod_name(node.name, request.id))
            done = pod and before and before.id == request.id and before.logs_read
            report = before if done else self._examine(node, request, pod)
        if report != before or (report is None and _has_report(node)):
            text = msgspec.json.encode(report).decode() if report else None
            patch = {"metadata": {"annotations": {REPORT_ANNOTATION: text}}}
            self._client.patch(NODE_CONFIGS, node.name, patch)
        return report is None or report.logs_read or (pod is not None and pod.ended)

    def _examine(self, node: FleetNode, request: ProbeRequest, pod: Pod | None) -> ProbeReport:
        if pod is None:
            problem = self._create(node, request)
            return ProbeReport(id=request.id, creation_problem=clipped(problem))
        if not pod.ready:
            selector = f"involvedObject.uid={pod.metadata.uid},type=Warning"
            events = self._client.list(_EVENTS, fieldSelector=selector).items
            return ProbeReport(id=request.id, warning=clipped(events[0].message) if events else "")
        path = build_path(PROBE_PODS, pod.metadata.name, "log", limitBytes="1")
        try:
            self._client.request("GET", path, tries=1, timeout=_LOGS_TIMEOUT)
        except DeniedError as error:
            # The API server passes a kubelet's 401 on as its own. Listing pods has just worked.
            problem = "the kubelet does not accept the API server's credentials"
            if "forbidden" in error.message.lower():
                problem = clipped(error.message)
            return ProbeReport(id=request.id, logs_problem=problem)
        except ClusterError as error:
            return ProbeReport(id=request.id, logs_problem=clipped(error.message))
        return ProbeReport(id=request.id, logs_read=True)

    def _create(self, node: FleetNode, request: ProbeRequest) -> str:
        """Create the probe pod. Return why that failed, or "" if it exists now."""
        name = probe_pod_name(node.name, request.id)
        metadata = build_owned_metadata(node.kube_node, name, rbac.MANAGED)
        try:
            self._client.create(PROBE_PODS, probe_pod(metadata, node.name, request.image))
        except ConflictError:
            pass
        except ClusterError as error:
            lacks_setup = isinstance(error, NotFoundError) or "cannot create" in error.message
            return f"{error.message}. {APPLY_MANIFESTS}" if lacks_setup else error.message
        return ""


def _has_report(node: FleetNode) -> bool:
    return node.config is not None and REPORT_ANNOTATION in node.config.metadata.annotations
