"""Counts the pods of the few nodes among which a canary is about to be chosen."""

import functools
import time
from collections.abc import Callable, Iterator

from kubedial.api.core import PODS, Node
from kubedial.controller.cache import Cache
from kubedial.controller.writer import Write
from kubedial.fleet.rollout.ordering import count_pods
from kubedial.fleet.rollout.planner import Plan
from kubedial.kube.errors import ClusterError

_KEPT_SECONDS = 30


class PodCounter:
    """Lists pods node by node, since a watch of every pod would cost a large cluster too much."""

    def __init__(self, nodes: Cache[Node], wake: Callable[[], None]) -> None:
        self._nodes, self._wake = nodes, wake
        self._counted_at = 0.0
        self.counts: dict[str, int] = {}

    def build_requests(self, plan: Plan) -> Iterator[Write]:
        """Yield the reads that the plan needs. The Writer runs them beside the writes."""
        if plan.revisions or time.monotonic() - self._counted_at > _KEPT_SECONDS:
            self.counts = {}
        for name in plan.pods_to_count:
            yield Write(self._nodes, name, "count pods on", functools.partial(self._count, name))

    def _count(self, node: str) -> None:
        try:
            # Version 0 reads from the API server's cache, which has an index by node.
            query = {"fieldSelector": f"spec.nodeName={node}", "resourceVersion": "0"}
            self.counts[node] = count_pods(self._nodes.client.list(PODS, **query).items)
        except ClusterError:  # Any node is a better canary than none.
            self.counts[node] = 0
        self._counted_at = time.monotonic()
        self._wake()
