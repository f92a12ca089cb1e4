"""Evict the pods of cordoned nodes, as far as their disruption budgets allow."""

import functools
import logging
import time
from collections.abc import Callable, Collection, Iterator

from kubedial.api.core import PODS, Pod
from kubedial.controller.observer import Observer
from kubedial.controller.writer import Write
from kubedial.kube.client import Client, path_of
from kubedial.kube.errors import ClusterError, ConflictError, NotFoundError, ThrottledError

log = logging.getLogger(__name__)

ROUND_SECONDS = 2


class Drainer:
    """What it remembers is only an observation: a new leader lists the pods again."""

    def __init__(self, client: Client, observer: Observer, wake: Callable[[], None]) -> None:
        self._client = client
        self._wake = wake
        self._observer = observer
        self._next_round: dict[str, float] = {}
        self.remaining: dict[str, tuple[str, ...]] = {}

    def rounds(self, nodes: Collection[str]) -> Iterator[Write]:
        now = time.monotonic()
        self.remaining = {name: self.remaining[name] for name in self.remaining.keys() & nodes}
        self._next_round = {name: self._next_round.get(name, now) for name in nodes}
        for name, due in self._next_round.items():
            if due <= now:
                self._next_round[name] = now + ROUND_SECONDS
                yield Write(
                    self._observer.nodes, name, "drain", functools.partial(self._round, name)
                )

    def _round(self, node: str) -> None:
        listing = self._client.list(PODS, fieldSelector=f"spec.nodeName={node}")
        pods = [pod for pod in listing.items if pod.drainable]
        self.remaining[node] = tuple(pod.full_name for pod in pods)
        if not pods:
            self._wake()
        for pod in pods:
            if not pod.metadata.deletion_timestamp:
                self._evict(pod, node)

    def _evict(self, pod: Pod, node: str) -> None:
        meta = pod.metadata
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": meta.name, "namespace": meta.namespace},
            # A StatefulSet may have made a new pod of the same name on another node by now.
            "deleteOptions": {"preconditions": {"uid": meta.uid}},
        }
        path = path_of(PODS.within(meta.namespace), meta.name, "eviction")
        try:
            self._client.request("POST", path, eviction, tries=1)
        except (ThrottledError, NotFoundError, ConflictError):
            pass  # A disruption budget says not now, or the pod has gone.
        except ClusterError as error:
            log.warning("cannot evict %s from %s: %s", pod.full_name, node, error.message)
        else:
            log.info("evicted %s from %s", pod.full_name, node)
