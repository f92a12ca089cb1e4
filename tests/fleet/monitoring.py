"""Prometheus in miniature. tests/prometheus/test_real_server.py compares it with the real one."""

import math
from collections import defaultdict
from datetime import datetime, timedelta
from typing import Any

from kubedial.api.checks import CheckReason
from kubedial.api.queries import Answer, Query, Sample

HARMFUL = 777
"""As maxPods, it passes every trial, and gives the application on the node 9 errors."""

CHECK = {"name": "errors", "query": 'errors{node=~"$nodes"}', "max": 1}


class Monitoring:
    """Each node has one series. Whatever a query says, it selects those of its nodes."""

    def __init__(self) -> None:
        self.up = True
        self.lag = timedelta(seconds=30)
        """How long harm takes to show."""
        self.immune: set[str] = set()
        self._harmed: set[str] = set()
        self.points: dict[str, list[tuple[datetime, float | None]]] = defaultdict(list)
        """By node, each value and when it began. None ends the series."""

    def observe(self, node: str, config: dict[str, Any], now: datetime) -> None:
        if node not in self.points:
            self.set(node, 0, now - timedelta(days=1))
        harmed = config.get("maxPods") == HARMFUL and node not in self.immune
        if harmed != (node in self._harmed):
            self._harmed ^= {node}
            self.set(node, 9 * harmed, now + self.lag)

    def set(self, node: str, value: float | None, since: datetime) -> None:
        self.points[node].append((since, value))
        self.points[node].sort(key=lambda point: point[0])

    def ask(self, query: Query, now: datetime) -> Answer:
        if not self.up:
            problem = (CheckReason.NO_ANSWER, "cannot reach Prometheus: Connection refused")
            return Answer(now, problem=problem)
        samples = []
        for node in query.nodes:
            values = [value for time, value in self.points[node] if time <= (query.at or now)]
            if values and values[-1] is not None:
                samples.append(Sample(values[-1], f'{{node="{node}"}}'))
        numbers = [each for each in samples if not math.isnan(each.value)]
        return Answer(
            now,
            min(numbers, key=lambda each: each.value, default=None),
            max(numbers, key=lambda each: each.value, default=None),
            next((each for each in samples if math.isnan(each.value)), None),
        )
