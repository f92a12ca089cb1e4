"""Looks at the cluster while a run lasts, and hands what it sees to the checks."""

import json
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial
from typing import Any

from kubedial.api.core import NODES, PODS
from kubedial.api.history import REVISIONS
from kubedial.api.meta import find_condition
from kubedial.api.nodeconfig import NODE_CONFIGS, NodeKubeletConfig, NodeState
from kubedial.api.probe import PROBE_PODS
from kubedial.api.profile import PROFILES
from kubedial.api.report import NODE_REPORTS
from kubedial.kube.client import build_path
from kubedial.kube.configz import ConfigzFailure, may_read_configz, read_configz
from kubedial.kube.errors import ClusterError, DeniedError
from kubedial.kube.informer import Informer
from sandbox import product
from stress import background, promises, schedule
from stress.cluster import BACKGROUND_PODS, StressCluster
from stress.promises import Container, KubeletEvent, Promise, Stopwatch
from stress.record import Record
from stress.schedule import FaultKind

_LOOK_EVERY = 1
_ACCESS_EVERY = 10

# Seconds, not counting those in which a fault explains it.
_TO_UNDO_A_CRASH = 45
_TO_BE_READY = 120
_TO_CORRECT_A_CLAIM = 45
_TO_DELETE_A_PROBE_POD = 60

_HIDING = (FaultKind.POWER_CUT, FaultKind.PARTITION, FaultKind.API_OUTAGE)
_ON_TRIAL = (NodeState.TRIAL, NodeState.ROLLING_BACK)
_UNDONE = (NodeState.ROLLED_BACK, NodeState.INCONCLUSIVE, NodeState.NODE_FAULT)
_DELETED = {"metadata": {}, "spec": {"nodeName": ""}, "status": {"phase": "Deleted"}}


class Watcher:
    def __init__(self, sandbox: StressCluster, record: Record) -> None:
        self._sandbox, self._record = sandbox, record
        self._configs = Informer(
            sandbox.client, NODE_CONFIGS, partial(self._guarded, self._node_changed)
        )
        self._profiles = Informer(
            sandbox.client, PROFILES, partial(self._guarded, self._profile_changed)
        )
        self._background = Informer(
            sandbox.client, BACKGROUND_PODS, partial(self._guarded, self._background_pod_changed)
        )
        self._counted_ends: set[str] = set()
        self._told: dict[str, str] = {}
        self._containers: dict[str, Container] = {}
        self._over = threading.Event()

    @contextmanager
    def watching(self) -> Iterator[None]:
        looks = [
            _NodeWatcher(name, self._sandbox, self._record).look for name in self._sandbox.nodes
        ]
        threads = [
            threading.Thread(target=self._guarded, args=(self._repeat, look))
            for look in (*looks, self.look_at_pods)
        ]
        mirrors = (self._configs, self._profiles, self._background)
        for each in mirrors:
            each.start()
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            self._over.set()
            for each in mirrors:
                each.stop()
            for thread in threads:
                thread.join()

    def on_trial(self) -> list[str]:
        """Return the nodes that are on trial, or are about to be."""
        return [
            name
            for name, config in sorted(self._configs.snapshot().items())
            if config.status.state in _ON_TRIAL or not _is_current(config)
        ]

    def look_at_pods(self) -> bool:
        """Check the pods, and return True if all are running."""
        reply = self._sandbox.client.request("GET", build_path(PODS.within("default")), timeout=5)
        pods = {pod["metadata"]["name"]: pod for pod in json.loads(reply)["items"]}
        running = []
        for name in self._sandbox.pods:
            pod = pods.get(name, _DELETED)
            status = (_DELETED if "deletionTimestamp" in pod["metadata"] else pod)["status"]
            now = _running_container(status)
            if before := self._containers.get(name):
                outages = self._record.list_outages(pod["spec"]["nodeName"], FaultKind.POWER_CUT)
                cuts = [each.began for each in outages]
                breaches = promises.lost_pod(name, status["phase"], before, now, cuts)
                self._record.check(Promise.POD, breaches)
            if now:
                self._containers[name] = now
                running.append(name)
        return running == self._sandbox.pods

    def _repeat(self, look: Callable[[], object]) -> None:
        while not self._over.wait(_LOOK_EVERY):
            with suppress(ClusterError):
                look()

    def _guarded(self, watch: Callable[..., None], *arguments: object) -> None:
        """Run a watcher, and fail the run if it raises an exception."""
        try:
            watch(*arguments)
        except Exception:
            self._record.fail(f"a check broke down:\n{traceback.format_exc()}")

    def _node_changed(self, name: str) -> None:
        if (config := self._configs.get(name)) is None:
            return
        status, record = config.status, self._record
        reason = f" ({status.error.reason})" if status.error else ""
        if self._tell(name, f"{status.state}{reason}  {status.assigned and status.assigned.name}"):
            record.count("Node states", status.state)
            if status.state in _UNDONE:
                record.count("Undone trials", f"{status.state}{reason}")
        record.check(Promise.TRUE, promises.denied_claims(name, status))
        record.check(Promise.NODE, promises.bad_fallbacks(name, status, record.revisions))
        record.check(Promise.BLAME, promises.false_blame_by_node(name, status, record.revisions))
        stops = promises.stopped_for_background_pods(name, status, record.revisions)
        record.check(Promise.BLAME, stops)
        record.check(Promise.NO_OP, promises.silent_no_ops_on_node(name, status, record.revisions))

    def _background_pod_changed(self, name: str) -> None:
        """Count what the trials had to put up with, so that a quiet run cannot pass for busy."""
        if (pod := self._background.get(name)) is None:
            return
        config = self._configs.get(pod.spec.node_name)
        for end, what in background.container_ends(pod):
            if end not in self._counted_ends:
                self._counted_ends.add(end)
                self._record.count("Background containers that ended", what)
                if config and config.status.state == NodeState.TRIAL:
                    self._record.count("Background containers that ended within a trial", what)

    def _profile_changed(self, name: str) -> None:
        profile = self._profiles.get(name)
        ready = profile and find_condition(profile.status.conditions, "Ready")
        if profile and ready:
            self._tell(name, f"{ready.reason}  {profile.status.revision}")
            change = self._record.revisions[name, profile.status.revision]
            self._record.check(Promise.BLAME, promises.false_blame_by_profile(profile, change))
            self._record.check(Promise.NO_OP, promises.silent_no_ops_in_profile(profile, change))
        elif name and not profile:
            self._tell(name, "is gone")

    def _tell(self, who: str, news: str) -> bool:
        is_new = self._told.get(who) != news
        if is_new:
            self._told[who] = news
            self._record.say(who, news)
        return is_new


class _NodeWatcher:
    def __init__(self, name: str, sandbox: StressCluster, record: Record) -> None:
        self._name, self._sandbox, self._record = name, sandbox, record
        self._as_node = sandbox.connect_as(name)
        self._events: list[KubeletEvent] = list(sandbox.kubelet_events(name, skip=0))
        self._looked = self._tried_access = time.monotonic()
        self._ready = True
        self._crashed = Stopwatch(_TO_UNDO_A_CRASH)
        self._down = Stopwatch(_TO_BE_READY)
        self._untrue = Stopwatch(_TO_CORRECT_A_CLAIM)
        self._unwanted_probe = Stopwatch(_TO_DELETE_A_PROBE_POD)

    def look(self) -> None:
        earlier, self._looked = self._looked, time.monotonic()
        self._look_at_restarts()
        self._look_at_the_drop_in(self._looked - earlier)
        if not self._record.has_outage(self._name, *_HIDING):
            self._look_at_the_kubelet(self._looked - earlier)
        if not self._record.has_outage("", FaultKind.API_OUTAGE, FaultKind.CONTROLLER_KILL):
            self._look_at_probe_pods(self._looked - earlier)
        if self._looked - self._tried_access > _ACCESS_EVERY:
            self._tried_access = self._looked
            self._try_access()

    def _look_at_restarts(self) -> None:
        name, record = self._name, self._record
        for event in self._sandbox.kubelet_events(name, skip=len(self._events)):
            self._events.append(event)
            if event.drop_in is not None and len(self._events) > 2 and self._events[-2].orderly:
                kills = (FaultKind.POWER_CUT, FaultKind.AGENT_KILL, FaultKind.KUBELET_KILL)
                recoveries = [each.ended for each in record.list_outages(name, *kills)]
                local, last_three = self._sandbox.local[name], self._events[-3:]
                record.check(
                    Promise.RESTART, promises.needless_restart(name, local, last_three, recoveries)
                )

    def _look_at_the_drop_in(self, seconds: float) -> None:
        """Check that no fatal drop-in stays, even in a partition or without a control plane."""
        text = self._sandbox.read_from_disk(self._name, product.DROP_IN)
        fatal = schedule.FATAL_FIELD in text or schedule.FATAL_FLAG in text
        helpless = self._record.has_outage(
            self._name, FaultKind.POWER_CUT, FaultKind.RUNTIME_OUTAGE
        )
        self._crashed = self._crashed.after(seconds, wrong=None if helpless else fatal)
        breach = f"{self._name} has kept a fatal drop-in for {_TO_UNDO_A_CRASH} s"
        self._record.check(Promise.NODE, [breach] if self._crashed.expired else [])

    def _look_at_the_kubelet(self, seconds: float) -> None:
        name, client, record = self._name, self._sandbox.client, self._record
        node, config = client.get(NODES, name), client.get(NODE_CONFIGS, name)
        if node.ready != self._ready:
            self._ready = node.ready
            record.say(name, f"Node is {'Ready' if node.ready else 'not Ready'}")
        configz = read_configz(client, node, timeout=3)
        down = isinstance(configz, ConfigzFailure) or not node.ready
        excused = down and record.has_outage(name, FaultKind.RUNTIME_OUTAGE)
        self._down = self._down.after(seconds, wrong=None if excused else down)
        breach = f"{name} has not worked for {_TO_BE_READY} s in which nothing was wrong around it"
        record.check(Promise.NODE, [breach] if self._down.expired else [])
        command = self._sandbox.read_kubelet_command(name)
        if isinstance(configz, ConfigzFailure) or client.get(NODE_CONFIGS, name) != config:
            return
        local, status = self._sandbox.local[name], config.status
        untrue = list(promises.untrue_claims(name, status, local, configz, record.revisions))
        untrue += promises.untrue_flags(name, status, command, record.revisions) if command else ()
        self._untrue = self._untrue.after(seconds, wrong=bool(untrue))
        # Any other state can end on the node a little before the API hears of it.
        final = status.state == NodeState.PROMOTED and _is_current(config)
        record.check(Promise.TRUE, untrue if final or self._untrue.expired else [])

    def _look_at_probe_pods(self, seconds: float) -> None:
        name, client = self._name, self._sandbox.client
        pods = client.list(PROBE_PODS).items
        unwanted = promises.unwanted_probe_pods(name, product.node_status(client, name), pods)
        self._unwanted_probe = self._unwanted_probe.after(seconds, wrong=bool(unwanted))
        breaches = (f"the probe pod {pod} has been left on {name}" for pod in unwanted)
        self._record.check(Promise.TRACE, breaches if self._unwanted_probe.expired else ())

    def _try_access(self) -> None:
        for method, path, due in _requests(self._name):
            try:
                body: dict[str, Any] | None = {} if method == "PATCH" else None
                self._as_node.request(method, path, body, "application/merge-patch+json")
                granted = True
            except DeniedError:
                granted = False
            # An API server that is starting denies everything until it has read the roles.
            if granted or not self._record.has_outage(self._name, FaultKind.API_OUTAGE):
                request = f"{method} {path}"
                breaches = promises.wrong_access(self._name, request, due=due, granted=granted)
                self._record.check(Promise.PRIVILEGE, breaches)
        # A kubelet asks the API server this when it is called directly. Such grants come and go.
        for other in sorted(set(schedule.NODES) - {self._name}):
            granted = may_read_configz(self._as_node, other)
            request = f"/configz of {other}"
            breaches = promises.wrong_access(self._name, request, due=False, granted=granted)
            self._record.check(Promise.PRIVILEGE, breaches)


def _requests(node: str) -> Iterator[tuple[str, str, bool]]:
    """Yield requests for a node to make, and whether each should be allowed."""
    for owner in schedule.NODES:
        for resource in (NODE_CONFIGS, NODE_REPORTS):
            yield "GET", build_path(resource, owner), owner == node
            yield "PATCH", build_path(resource, owner, "status", dryRun="All"), owner == node
            yield "PATCH", build_path(resource, owner, dryRun="All"), False
        yield "GET", build_path(NODES, owner, "proxy/configz"), False
    for listed in (NODE_CONFIGS, NODE_REPORTS, PROFILES, REVISIONS):
        yield "GET", build_path(listed), False


def _is_current(config: NodeKubeletConfig) -> bool:
    return config.status.observed_generation == config.metadata.generation


def _running_container(status: dict[str, Any]) -> Container | None:
    for container in status.get("containerStatuses", ()):
        if running := container["state"].get("running"):
            started = datetime.fromisoformat(running["startedAt"]).timestamp()
            return Container(container["containerID"], started)
    return None
