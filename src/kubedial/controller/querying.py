"""Runs the checks' queries on threads of their own, so that a slow server delays no pass."""

import math
import threading
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta

from kubedial.api.checks import CheckReason
from kubedial.api.queries import Answer, Query
from kubedial.prometheus import Prometheus

_MAX_RUNNING = 4
"""It bounds the load on the server, and the memory that large answers take."""
_NO_SERVER = (CheckReason.NO_SERVER, "the controller has no Prometheus to ask")


class Querier:
    """Keeps the latest answer to each query that the plan wants, and calls `wake` for a new one."""

    def __init__(self, server: Prometheus | None, wake: Callable[[], None]) -> None:
        self._server, self._wake = server, wake
        self._lock = threading.Lock()
        self._answers: dict[Query, Answer] = {}
        self._running: set[Query] = set()

    @property
    def answers(self) -> dict[Query, Answer]:
        with self._lock:
            return dict(self._answers)

    def serve(self, wanted: Mapping[Query, timedelta], now: datetime) -> float:
        """Start the queries that are due, and return the seconds until the next one is."""
        with self._lock:
            self._answers = {query: a for query, a in self._answers.items() if query in wanted}
            due = {
                query: self._answers[query].asked_at + interval if query in self._answers else now
                for query, interval in wanted.items()
                if query not in self._running
            }
            for query in sorted(due, key=due.__getitem__):
                if due[query] > now:
                    return (due[query] - now).total_seconds()
                if len(self._running) >= _MAX_RUNNING:
                    break
                self._running.add(query)
                # A pool's threads would keep the process from exiting until the server answers.
                threading.Thread(target=self._run, args=(query, now), daemon=True).start()
        return math.inf

    def _run(self, query: Query, now: datetime) -> None:
        answer = Answer(now, problem=(CheckReason.NO_ANSWER, "see the controller's log"))
        try:
            if self._server is None:
                answer = Answer(now, problem=_NO_SERVER)
            else:
                answer = self._server.ask(query, now)
        finally:
            with self._lock:
                self._answers[query] = answer
                self._running.remove(query)
            self._wake()
