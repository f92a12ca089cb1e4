"""Counts what the agent does, for its metrics."""

from collections import Counter

from kubedial.agent.reporting.events import is_transition
from kubedial.api.nodeconfig import UNDONE_STATES, NodeConfigStatus, NodeState

_DURATION_BUCKETS = (0.5, 1, 2, 5, 10, 30, 60, 120, float("inf"))


class Metrics:
    def __init__(self) -> None:
        self.status = NodeConfigStatus()
        self.restarts = 0
        self.uses_drop_ins = False
        self.rollbacks: Counter[str] = Counter()
        self.applied_within = dict.fromkeys(_DURATION_BUCKETS, 0)
        """How many assignments took at most so many seconds to give a healthy kubelet."""
        self.apply_seconds = 0.0
        self._assigned_at: float | None = None

    def count_restart(self) -> None:
        self.restarts += 1

    def follow(self, status: NodeConfigStatus, now: float) -> None:
        """Serve this status from now on, and count the rollback or the restart that it ends."""
        before, self.status = self.status, status
        if before.state == NodeState.ROLLING_BACK and status.state in UNDONE_STATES:
            self.rollbacks[status.state] += 1
        if is_transition(before, status):
            self._assigned_at = now if status.state == NodeState.TRIAL else None
        if self._assigned_at is not None and status.trial and status.trial.ends_at:
            seconds, self._assigned_at = now - self._assigned_at, None
            self.apply_seconds += seconds
            within = self.applied_within.items()
            self.applied_within = {most: count + (seconds <= most) for most, count in within}
