"""Hands groups of cases to the nodes, and splits each group that is not cleanly promoted."""

import itertools
import queue
import time
from collections import deque
from collections.abc import Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path

import click

from kubedial.api.meta import NAMESPACE
from kubedial.api.profile import CAP_ANNOTATION
from sandbox import Sandbox, product
from sandbox.dns import start_dns
from tools.sweep.cases import Group, split
from tools.sweep.results import Outcome, Result, Results
from tools.sweep.subject import SweepNode


class Sweep:
    def __init__(self, cluster: Sandbox, results: Results, evidence: Path) -> None:
        self._cluster, self._results, self._evidence = cluster, results, evidence
        self._idle: queue.SimpleQueue[SweepNode] = queue.SimpleQueue()
        self._numbers = itertools.count(1)
        self._began = time.monotonic()
        product.install(cluster)
        start_dns(cluster)
        # Otherwise the profiles of different nodes would take turns.
        cluster.kubectl("annotate", "namespace", NAMESPACE, f"{CAP_ANNOTATION}=100%")

    def run(self, groups: Iterable[Group], nodes: int) -> None:
        waiting = deque(groups)
        running: dict[Future[Result], Group] = {}
        # No `with`: after Ctrl-C, its threads end only once the sandbox is down.
        pool = ThreadPoolExecutor(nodes)
        while waiting or running:
            while waiting and len(running) < nodes:
                group = waiting.popleft()
                running[pool.submit(self._try_out, group)] = group
            for finished in wait(running, return_when=FIRST_COMPLETED).done:
                group, result = running.pop(finished), finished.result()
                self._results.add(result)
                self._say(str(result))
                if not result.is_final:
                    waiting.extendleft(split(group, result.message))

    def _try_out(self, group: Group) -> Result:
        try:
            subject = self._idle.get_nowait()
        except queue.Empty:
            subject = SweepNode(self._cluster, f"n{next(self._numbers)}")
        result = subject.try_out(group)
        if result.outcome is Outcome.WRONG:
            self._say(f"Evidence for the next wrong outcome: {subject.retire(self._evidence)}")
        else:
            self._idle.put(subject)
        return result

    def _say(self, text: str) -> None:
        minutes, seconds = divmod(round(time.monotonic() - self._began), 60)
        click.echo(f"{minutes:02}:{seconds:02}  {text[:400]}")
