"""What a run has done and found, shared by the thread that acts and those that watch."""

import math
import threading
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from stress.promises import Promise
from stress.schedule import Change, FaultKind


@dataclass
class Outage:
    kind: FaultKind
    node: str
    began: float
    ended: float = math.inf


class Record:
    """Times are the wall clock's, which the nodes share."""

    def __init__(self) -> None:
        self.began = time.time()
        self.revisions: dict[tuple[str, str], Change] = {}
        self.outages: list[Outage] = []
        self.tally: Counter[tuple[str, str]] = Counter()
        """By heading and item, for the summary."""
        self.checks: Counter[Promise] = Counter()
        self.violations: list[str] = []
        self.violated = threading.Event()
        self._lock = threading.RLock()

    def say(self, who: str, text: str) -> None:
        minutes, seconds = divmod(time.time() - self.began, 60)
        with self._lock:
            print(f"{minutes:02.0f}:{seconds:04.1f}  {who:<9} {text}", flush=True)

    def count(self, heading: str, item: str) -> None:
        with self._lock:
            self.tally[heading, item] += 1

    def check(self, promise: Promise, breaches: Iterable[str]) -> None:
        with self._lock:
            self.checks[promise] += 1
            for breach in breaches:
                self.fail(f"{promise}: {breach}")

    def fail(self, what: str) -> None:
        with self._lock:
            if what not in self.violations:
                self.violations.append(what)
                self.say("VIOLATION", what)
        self.violated.set()

    def list_outages(self, node: str, *recoveries: FaultKind) -> list[Outage]:
        """Return the node's outages, including those of the control plane."""
        return [e for e in self.outages if e.kind in recoveries and e.node in (node, "")]

    def has_outage(self, node: str, *recoveries: FaultKind) -> bool:
        return any(each.ended == math.inf for each in self.list_outages(node, *recoveries))
