"""Checks the pods of the nodes that are to be drained, and evicts them if nothing blocks that.

All requests run on threads of their own, because a webhook can keep an eviction waiting.
"""

import logging
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

from kubedial.api.budgets import BUDGETS, DisruptionBudget
from kubedial.api.core import PODS, Pod
from kubedial.api.meta import Object, clipped
from kubedial.controller.provisioning import APPLY_MANIFESTS
from kubedial.fleet.model import evictions
from kubedial.fleet.model.evictions import Cause, DrainCheck, Hazard
from kubedial.fleet.model.nodes import duration
from kubedial.fleet.rollout.drains import DrainOrder
from kubedial.kube import errors
from kubedial.kube.client import Client, build_path
from kubedial.kube.errors import ClusterError
from kubedial.kube.events import Event, InvolvedObject, Recorder
from kubedial.kube.informer import Informer

log = logging.getLogger(__name__)

ROUND_SECONDS = 2

_NODES_AT_ONCE = 16
_EVICTIONS_PER_NODE = 8
_PERMANENT_AFTER = 3
"""A server's error counts as a refusal once a pod's dry run has met it this often in a row."""
_LONGEST_ERROR = 300


@dataclass
class _NodeDrain:
    """One node's drain. At most one round works on it at a time."""

    name: str
    order: DrainOrder | None
    """It is None once it is withdrawn, which stops the evictions that have not been sent."""
    check: DrainCheck | None = None
    due: float = 0
    round: Future[None] | None = None
    accepted: set[str] = field(default_factory=set)
    """The UIDs of the pods whose eviction has passed a dry run."""
    failures: Counter[str] = field(default_factory=Counter)
    last_error: str = ""


class Drainer:
    """Carries out the planner's drain orders. A new leader needs none of its state."""

    def __init__(
        self,
        client: Client,
        events: Recorder,
        wake: Callable[[], None],
        is_leading: Callable[[], bool],
    ) -> None:
        self._client, self._events = client, events
        self._wake, self._is_leading = wake, is_leading
        self._pool = ThreadPoolExecutor(_NODES_AT_ONCE, "drain")
        self._nodes: dict[str, _NodeDrain] = {}
        self._budgets = Informer(client, BUDGETS, lambda _: None, _full_name)
        self._recovering_until: dict[str, float] = {}

    def close(self) -> None:
        self._budgets.stop()
        self._pool.shutdown(wait=False, cancel_futures=True)

    @property
    def checks(self) -> dict[str, DrainCheck]:
        return {name: check for name, node in self._nodes.items() if (check := node.check)}

    def serve(self, orders: Mapping[str, DrainOrder]) -> None:
        """Start the rounds that are due, and stop all other drains. This does not wait."""
        for name in self._nodes.keys() - orders.keys():
            self._nodes.pop(name).order = None
        if orders and not self._budgets.alive:  # A cluster that never drains is never asked.
            self._budgets.start()
        now = time.monotonic()
        for name, order in orders.items():
            node = self._nodes.setdefault(name, _NodeDrain(name, order))
            if order != node.order:
                node.order, node.due = order, now
            if node.due <= now and (node.round is None or node.round.done()):
                node.due = now + ROUND_SECONDS
                node.round = self._pool.submit(self._try_round, node)

    def _try_round(self, node: _NodeDrain) -> None:
        try:
            if order := node.order:
                self._run_round(node, order)
        except errors.DeniedError as error:
            self._publish(node, DrainCheck(problem=f"{error.message}. {APPLY_MANIFESTS}."))
        except ClusterError as error:
            log.warning("cannot check the pods", extra={"node": node.name, "error": error.message})
        except Exception:
            log.exception("a round of a drain has failed", extra={"node": node.name})

    def _run_round(self, node: _NodeDrain, order: DrainOrder) -> None:
        if not self._budgets.error:
            self._budgets.synced.wait(ROUND_SECONDS)
        if error := self._budgets.error:
            raise error.with_traceback(None)
        if not self._budgets.synced.is_set():
            return
        pods = self._list_pods(node, order)
        budgets, now = list(self._budgets.snapshot().values()), time.monotonic()
        recovering = {name for name, end in self._recovering_until.copy().items() if end > now}
        hazards = evictions.find_hazards(pods, budgets, recovering)
        if not any(hazard.blocks(order.drain) for hazard in hazards):
            refusals = self._dry_run(node, order, pods)
            if refusals is None:
                return
            hazards += refusals
        remaining = tuple(pod.full_name for pod in pods)
        self._publish(node, DrainCheck(remaining, hazards, order.evict, "", node.last_error))
        if order.evict and not any(hazard.blocks(order.drain) for hazard in hazards):
            self._evict_all(node, order, evictions.choose_next_to_evict(pods, budgets), budgets)

    def _publish(self, node: _NodeDrain, check: DrainCheck) -> None:
        if check != node.check:
            node.check = check
            self._wake()

    def _list_pods(self, node: _NodeDrain, order: DrainOrder) -> list[Pod]:
        """Return the pods that have to go.

        Before 1.31, an up-to-date list reads every pod of the cluster from etcd. So the API
        server's cache answers, except before the first eviction and to confirm that none is left.
        """
        if not order.evict:
            return self._list(node, resourceVersion="0")
        if node.check and node.check.after_cordon:
            cached = self._list(node, resourceVersion="0")
            if cached or not node.check.remaining:
                return cached
        return self._list(node)

    def _list(self, node: _NodeDrain, **query: str) -> list[Pod]:
        listing = self._client.list(PODS, fieldSelector=f"spec.nodeName={node.name}", **query)
        if listing.unreadable:
            raise ClusterError(f"cannot read pod {_full_name(listing.unreadable[0])}")
        return sorted((pod for pod in listing.items if pod.drainable), key=_full_name)

    def _dry_run(
        self, node: _NodeDrain, order: DrainOrder, pods: Sequence[Pod]
    ) -> tuple[Hazard, ...] | None:
        """Return the evictions that RBAC or admission refuses, or None if an error may yet pass."""
        running = (pod for pod in pods if not pod.metadata.deletion_timestamp)
        untried = [pod for pod in running if pod.metadata.uid not in node.accepted]
        with ThreadPoolExecutor(_EVICTIONS_PER_NODE, "dry-run") as pool:
            results = list(pool.map(lambda pod: self._post(node, order, pod, dry=True), untried))
        refusals, undecided = [], node.order != order
        for pod, error in zip(untried, results, strict=True):
            uid = pod.metadata.uid
            if error is None or _is_routine(error):
                node.accepted.add(uid)
                del node.failures[uid]
                continue
            node.failures[uid] += 1
            final = isinstance(error, errors.RequestError | errors.DeniedError)
            undecided |= not final and node.failures[uid] < _PERMANENT_AFTER
            message = f"the API server refuses its eviction: {_shorten(error)}"
            refusals += [Hazard(pod=pod.full_name, cause=Cause.EVICTION_REFUSED, message=message)]
        return None if undecided else tuple(refusals)

    def _evict_all(
        self, node: _NodeDrain, order: DrainOrder, pods: list[Pod], budgets: list[DisruptionBudget]
    ) -> None:
        # This comes first, since another node's round may see the budget fall before the reply.
        until = time.monotonic() + duration(order.drain.timeout).total_seconds()
        for budget in budgets:
            if budget.status.disruptions_allowed > 0 and any(map(budget.covers, pods)):
                self._recovering_until[budget.full_name] = until
        with ThreadPoolExecutor(_EVICTIONS_PER_NODE, "evict") as pool:
            list(pool.map(lambda pod: self._evict(node, order, pod), pods))

    def _evict(self, node: _NodeDrain, order: DrainOrder, pod: Pod) -> None:
        meta, error = pod.metadata, self._post(node, order, pod, dry=False)
        if error is None:
            log.info("evicted %s from %s", pod.full_name, node.name)
            message = f"Evicted {pod.full_name} to drain {node.name} for profile {order.profile}"
            about = InvolvedObject(PODS.api_version, PODS.kind, meta.name, meta.uid, meta.namespace)
            self._events.send(about, Event("Evicted", message))
        elif not _is_routine(error):
            log.warning("cannot evict %s from %s: %s", pod.full_name, node.name, error.message)
            node.accepted.discard(meta.uid)
            node.last_error = f"Evicting {pod.full_name} failed: {_shorten(error)}."

    def _post(
        self, node: _NodeDrain, order: DrainOrder, pod: Pod, *, dry: bool
    ) -> ClusterError | None:
        """Ask for one eviction, and return the error if it is not granted."""
        if node.order != order or not self._is_leading():
            return errors.ConflictError("the drain has been called off")
        meta = pod.metadata
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": meta.name, "namespace": meta.namespace},
            # A StatefulSet may have made a new pod of the same name on another node by now.
            "deleteOptions": {"preconditions": {"uid": meta.uid}},
        }
        query = {"dryRun": "All"} if dry else {}
        path = build_path(PODS.within(meta.namespace), meta.name, "eviction", **query)
        try:
            self._client.request("POST", path, eviction, tries=1)
        except ClusterError as error:
            return error
        return None


def _is_routine(error: ClusterError) -> bool:
    """Return True if a budget defers the eviction, or the pod or its namespace is going anyway."""
    routine = isinstance(error, errors.ThrottledError | errors.NotFoundError | errors.ConflictError)
    return routine or "because it is being terminated" in error.message


def _shorten(error: ClusterError) -> str:
    return clipped(error.message.rstrip("."), _LONGEST_ERROR)


def _full_name(item: Object) -> str:
    return f"{item.metadata.namespace}/{item.metadata.name}"
