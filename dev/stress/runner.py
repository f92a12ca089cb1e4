"""Carries a schedule out, lets the fleet settle, and uninstalls."""

import heapq
import itertools
import json
import time
from collections.abc import Callable, Iterable
from functools import partial

from kubedial.api.meta import find_condition
from kubedial.api.probe import PROBE_PODS
from kubedial.api.profile import PROFILES, KubeletProfile
from sandbox import wait_for
from stress import promises, schedule
from stress.background import Churn
from stress.cluster import StressCluster
from stress.promises import Promise
from stress.record import Outage, Record
from stress.schedule import Change, Fault, FaultKind
from stress.watcher import Watcher

_TO_SETTLE = 420
_RETRY_EVERY = 5


class Runner:
    def __init__(self, sandbox: StressCluster, record: Record) -> None:
        self._sandbox, self._record = sandbox, record
        self._watcher = Watcher(sandbox, record)
        self._agenda: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()

    def run(self, events: Iterable[Change | Fault | Churn]) -> None:
        """Carry out the events, and stop early at the first violation."""
        record = self._record
        self._watcher.look_at_pods()
        record.began = time.time()
        for event in events:
            if isinstance(event, Change):
                self._plan(record.began + event.at, partial(self._change, event))
            elif isinstance(event, Fault):
                self._plan(record.began + event.at, partial(self._fault, event))
            else:
                self._plan(record.began + event.at, partial(self._churn, event))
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
        if self._record.has_outage("", FaultKind.API_OUTAGE):
            self._plan(time.time() + 1, partial(self._change, change))
            return
        self._sandbox.retry_inconclusive()
        revision = self._sandbox.apply(change)
        content = f"@{revision}  {json.dumps(change.config)}" if revision else ""
        self._record.say("operator", f"{change.kind}: {change.profile}{content}")
        self._record.count("Changes", change.kind)

    def _churn(self, churn: Churn) -> None:
        if self._record.has_outage("", FaultKind.API_OUTAGE):
            self._plan(time.time() + 1, partial(self._churn, churn))
            return
        self._sandbox.apply_manifest(churn.manifest)
        self._record.say("others", f"{churn.what}: {churn.manifest['metadata']['name']}")
        self._record.count("Other users' actions", churn.what)

    def _fault(self, fault: Fault) -> None:
        record, on_trial = self._record, self._watcher.on_trial()
        node = on_trial[0] if fault.aimed and on_trial else fault.node
        if record.has_outage(node, fault.kind, FaultKind.POWER_CUT):
            return
        outage = Outage(fault.kind, node, time.time())
        record.outages.append(outage)
        self._sandbox.inject(outage)
        where, lasting = node and f" on {node}", f" for {fault.lasts:.0f} s" if fault.lasts else ""
        record.say("FAULT", f"{fault.kind}{where}{lasting}")
        record.count("Faults", fault.kind)
        if node in on_trial or (on_trial and not node):
            record.count("Faults within a trial", fault.kind)
        self._plan(time.time() + fault.lasts, partial(self._repair, outage, bool(fault.lasts)))

    def _repair(self, outage: Outage, worth_telling: bool) -> None:
        # A controller that starts without an API server exits, and its pod would be restarted.
        if outage.kind is FaultKind.CONTROLLER_KILL and self._record.has_outage(
            "", FaultKind.API_OUTAGE
        ):
            self._plan(time.time() + 1, partial(self._repair, outage, worth_telling))
            return
        self._sandbox.repair(outage)
        outage.ended = time.time()
        if worth_telling:
            self._record.say("repair", f"{outage.kind}{outage.node and ' on '}{outage.node} ends")

    def _settle(self) -> None:
        """Check that good profiles reach every node, whatever has happened before."""
        record, deadline = self._record, time.time() + _TO_SETTLE
        record.say("", "No more faults. Every profile must now become Ready.")
        waiting = {change.profile: change for change in schedule.last_changes()}
        applied: set[str] = set()
        while True:
            found = {p.metadata.name: p for p in self._sandbox.client.list(PROFILES).items}
            applied &= found.keys()  # One that was still being deleted has taken the change along.
            if applied == waiting.keys() and all(map(_is_ready, found.values())):
                return
            for name in sorted(waiting.keys() - applied):
                self._change(waiting[name])
                applied.add(name)
            self._sandbox.retry_inconclusive()
            if time.time() > deadline:
                record.fail(f"the fleet has not settled {_TO_SETTLE} s after the last fault")
            if record.violated.wait(_RETRY_EVERY):
                return

    def _uninstall(self) -> None:
        """Uninstall one node by hand while it has profiles, and then the whole cluster."""
        sandbox, record = self._sandbox, self._record
        # Uninstalling removes the namespace, and with it any probe pod that was forgotten.
        wait_for(lambda: not sandbox.client.list(PROBE_PODS).items, "the last probe pod to go")
        record.say("operator", f"uninstalls the agent of {schedule.NODES[0]}")
        sandbox.nodes[schedule.NODES[0]].run("kubedial", "agent", "uninstall")
        record.say("operator", "uninstalls kubedial")
        sandbox.cluster.run("kubedial", "uninstall", "--yes", timeout=_TO_SETTLE)
        record.check(Promise.TRACE, promises.differences({}, sandbox.api_objects()))
        for name in sandbox.nodes:
            for before, after in (
                (sandbox.local[name], sandbox.cluster.configz(name)),
                (sandbox.first_files[name], sandbox.files(name)),
            ):
                traces = promises.differences(before, after)
                record.check(Promise.TRACE, (f"on {name}, {trace}" for trace in traces))
        wait_for(lambda: self._watcher.look_at_pods() or record.violations, "every pod to run")


def _is_ready(profile: KubeletProfile) -> bool:
    ready = find_condition(profile.status.conditions, "Ready")
    current = profile.status.observed_generation == profile.metadata.generation
    return bool(ready and ready.status == "True" and current)
