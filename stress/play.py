"""Carries a schedule out, lets the fleet settle, and uninstalls."""

import heapq
import itertools
import json
import time
from collections.abc import Callable, Iterable
from functools import partial

from kubedial.api.meta import find_condition
from kubedial.api.profile import PROFILES, KubeletProfile
from sandbox import wait_for
from stress import promises, schedule
from stress.promises import Promise
from stress.record import Outage, Record
from stress.schedule import Change, Fault, Mishap
from stress.stage import Stage
from stress.watcher import Watcher

_TO_SETTLE = 420
_RETRY_EVERY = 5


class Player:
    def __init__(self, stage: Stage, record: Record) -> None:
        self._stage, self._record = stage, record
        self._watcher = Watcher(stage, record)
        self._agenda: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()

    def play(self, events: Iterable[Change | Fault]) -> None:
        """Returns early at the first violation."""
        record = self._record
        self._watcher.look_at_pods()
        record.began = time.time()
        for event in events:
            if isinstance(event, Change):
                self._plan(record.began + event.at, partial(self._change, event))
            else:
                self._plan(record.began + event.at, partial(self._fault, event))
        with self._watcher.watching():
            while self._agenda and not record.violated.wait(self._agenda[0][0] - time.time()):
                heapq.heappop(self._agenda)[-1]()
            if not record.violations:
                self._settle()
        if not record.violations:
            self._uninstall()

    def _plan(self, moment: float, action: Callable[[], None]) -> None:
        heapq.heappush(self._agenda, (moment, next(self._order), action))

    def _change(self, change: Change) -> None:
        if self._record.suffers("", Mishap.API_OUTAGE):
            self._plan(time.time() + 1, partial(self._change, change))
            return
        self._stage.retry_inconclusive()
        revision = self._stage.apply(change)
        content = f"@{revision}  {json.dumps(change.config)}" if revision else ""
        self._record.say("operator", f"{change.kind}: {change.profile}{content}")
        self._record.count("Changes", change.kind)

    def _fault(self, fault: Fault) -> None:
        record, on_trial = self._record, self._watcher.on_trial()
        node = on_trial[0] if fault.aimed and on_trial else fault.node
        if record.suffers(node, fault.mishap, Mishap.POWER_CUT):
            return
        outage = Outage(fault.mishap, node, time.time())
        record.outages.append(outage)
        self._stage.inflict(outage)
        where, lasting = node and f" on {node}", f" for {fault.lasts:.0f} s" if fault.lasts else ""
        record.say("FAULT", f"{fault.mishap}{where}{lasting}")
        record.count("Faults", fault.mishap)
        if node in on_trial or (on_trial and not node):
            record.count("Faults within a trial", fault.mishap)
        self._plan(time.time() + fault.lasts, partial(self._repair, outage, bool(fault.lasts)))

    def _repair(self, outage: Outage, worth_telling: bool) -> None:
        self._stage.repair(outage)
        outage.ended = time.time()
        if worth_telling:
            self._record.say("repair", f"{outage.mishap}{outage.node and ' on '}{outage.node} ends")

    def _settle(self) -> None:
        """Whatever has happened, an operator with good profiles gets them onto every node."""
        record, deadline = self._record, time.time() + _TO_SETTLE
        record.say("", "No more faults. Every profile must now become Ready.")
        waiting = {change.profile: change for change in schedule.last_changes()}
        applied: set[str] = set()
        while True:
            found = {p.metadata.name: p for p in self._stage.client.list(PROFILES).items}
            applied &= found.keys()  # One that was still being deleted has taken the change along.
            if applied == waiting.keys() and all(map(_is_ready, found.values())):
                return
            for name in sorted(waiting.keys() - applied):
                self._change(waiting[name])
                applied.add(name)
            self._stage.retry_inconclusive()
            if time.time() > deadline:
                record.fail(f"the fleet has not settled {_TO_SETTLE} s after the last fault")
            if record.violated.wait(_RETRY_EVERY):
                return

    def _uninstall(self) -> None:
        """One node by hand, from under its profiles, and then the whole cluster."""
        stage, record = self._stage, self._record
        record.say("operator", f"uninstalls the agent of {schedule.NODES[0]}")
        stage.nodes[schedule.NODES[0]].run("kubedial", "agent", "uninstall")
        record.say("operator", "uninstalls kubedial")
        stage.cluster.run("kubedial", "uninstall", "--yes", timeout=_TO_SETTLE)
        record.check(Promise.TRACE, promises.differences({}, stage.api_objects()))
        for name in stage.nodes:
            for before, after in (
                (stage.local[name], stage.cluster.configz(name)),
                (stage.first_files[name], stage.files(name)),
            ):
                traces = promises.differences(before, after)
                record.check(Promise.TRACE, (f"on {name}, {trace}" for trace in traces))
        wait_for(lambda: self._watcher.look_at_pods() or record.violations, "every pod to run")


def _is_ready(profile: KubeletProfile) -> bool:
    ready = find_condition(profile.status.conditions, "Ready")
    current = profile.status.observed_generation == profile.metadata.generation
    return bool(ready and ready.status == "True" and current)
