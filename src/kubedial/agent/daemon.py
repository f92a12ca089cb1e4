"""`agent run`: when to take a turn, and what to tell the journal and the API server about it."""

import contextlib
import gc
import logging
import threading
import time

import msgspec

from kubedial.agent import change, departure, durable
from kubedial.agent.host import Host, this_node
from kubedial.agent.inspector import Inspector
from kubedial.agent.kubelet import RUNTIME_FOLDER, Run
from kubedial.agent.lookout import Lookout
from kubedial.agent.loop import Agent
from kubedial.agent.metrics import Metrics
from kubedial.agent.news import events_of
from kubedial.agent.observation import Observation
from kubedial.agent.rebuild import rebuilt
from kubedial.agent.state import State
from kubedial.agent.store import CorruptStoreError, Store
from kubedial.agent.systemd import IN_TOUCH, Notifier
from kubedial.agent.trial import awaits_repair, remaining_soak
from kubedial.agent.uplink import Uplink
from kubedial.agent.witness import Witness
from kubedial.api.meta import Condition
from kubedial.api.nodeconfig import NodeConfigStatus, NodeKubeletConfig
from kubedial.api.report import MAX_REPORTED_BYTES, Report, ReportedLayers
from kubedial.engine.dropin import with_drop_in
from kubedial.engine.loading import drop_ins_in_order
from kubedial.engine.redaction import redact_layers
from kubedial.errors import KubedialError
from kubedial.telemetry.server import Address, Checks, serve

log = logging.getLogger(__name__)

_STATUS_FILE = RUNTIME_FOLDER / "status.json"

# Seconds between turns. Most failures come right after a restart, so that is watched closely.
_CLOSE_WATCH = 0.3
_CLOSE_WATCH_LASTS = 10
_WATCH = 1
_WHILE_AMISS = 5
_AT_REST = 120
_FILE_CHECK = 2
_SIGN_IN_WAIT = 15
_FILE_CHECK_WITHOUT_A_KUBELET = 0.1

# How old the API server's word may be, and how long a turn waits for a newer one.
_FRESH = 0.2
_RECENT = 5
_VIEW_WAIT_BEFORE_A_CHANGE = 3
_VIEW_WAIT_IN_A_TRIAL = 0.5


def run(store: Store, metrics_address: Address | None, *, put_back: bool) -> None:
    notifier, metrics = Notifier(), Metrics()
    host = this_node(metrics.restarts.inc)
    with store.locked():
        daemon = _Daemon(store, host, metrics, put_back=put_back)
        serve(metrics_address, metrics.registry, daemon.checks)
        daemon.run(notifier)


def latest_status(store: Store) -> NodeConfigStatus:
    """What the agent last said in this boot, or else what its store says."""
    with contextlib.suppress(msgspec.DecodeError):
        return msgspec.json.decode(durable.read(_STATUS_FILE) or b"", type=NodeConfigStatus)
    try:
        state = store.load() or State()
    except CorruptStoreError as error:
        raise KubedialError(str(error), "The agent rebuilds its store when it starts.") from None
    return NodeConfigStatus(
        assigned=state.assigned,
        active=state.active.label.assignment,
        last_known_good=state.last_known_good.label.assignment,
    )


def _recovered(store: Store, host: Host) -> State:
    try:
        if state := store.load():
            return state
        damage = (
            "the store was missing, though our drop-in is there" if host.on_disk.drop_in else ""
        )
    except CorruptStoreError as error:
        damage = str(error)
        store.set_aside()
    if damage:
        log.error("rebuilding the store", extra={"error": damage})
    return rebuilt(host.observe(), host.staged_fallback(), damage)


class _Daemon:
    def __init__(self, store: Store, host: Host, metrics: Metrics, *, put_back: bool) -> None:
        self._store, self._host, self._metrics = store, host, metrics
        self._news = threading.Event()
        self._uplink = Uplink(lambda: host.on_disk, self._news.set)
        witness = Witness(host, store, lambda: self._uplink.session, self._news.set)
        parts = (store, host, Inspector(host), Lookout(host, witness))
        self._agent = Agent(_recovered(store, host), *parts, put_back=put_back)
        self._leaving = False
        self._complaint = ""
        self._announced_run: Run | None = None
        self._seen_fingerprint: object = None
        self._awake_at = time.monotonic()
        self.checks = Checks(self._stuck, lambda: self._complaint or self._uplink.problem)

    def _stuck(self) -> str:
        return "the agent is stuck" if time.monotonic() - self._awake_at > _AT_REST else ""

    def run(self, notifier: Notifier) -> None:
        # The first turn repairs the node, and must not depend on an API server.
        pause = self._guarded_turn()
        self._uplink.start()
        # An installer takes READY as proof that this build works, so it waits for a sign-in.
        ready_by: float | None = time.monotonic() + _SIGN_IN_WAIT
        while self._uplink.alive:
            if ready_by and (self._uplink.has_tried or time.monotonic() > ready_by):
                notifier.send("READY=1")
                ready_by = None
            self._wait(min(pause, _WATCH) if ready_by else pause, notifier)
            pause = self._guarded_turn()
        raise RuntimeError("the uplink has died")

    def _wait(self, seconds: float, notifier: Notifier) -> None:
        """Until the time is up, another thread has news, or something changes on the node."""
        deadline = time.monotonic() + seconds
        while True:
            problem = " ".join(self.checks.ready().split())
            notifier.send(f"WATCHDOG=1\nSTATUS={problem or IN_TOUCH}")
            self._awake_at = time.monotonic()
            remaining = deadline - time.monotonic()
            # A script may reset a node and join it again within a second.
            interval = _FILE_CHECK if self._host.run else _FILE_CHECK_WITHOUT_A_KUBELET
            if remaining <= 0 or self._news.wait(min(remaining, interval)):
                return
            if self._fingerprint() != self._seen_fingerprint:
                return

    def _fingerprint(self) -> object:
        return self._host.fingerprint(), self._store.paused

    def _guarded_turn(self) -> float:
        """Returns the seconds until the next is due."""
        self._news.clear()
        # Taken first, so that a change in the middle of the turn brings on another.
        self._seen_fingerprint = self._fingerprint()
        try:
            pause = self._turn()
        except (KubedialError, OSError) as error:
            # A package upgrade takes the binary or the unit away for a moment.
            if str(error) != self._complaint:
                log.warning("cannot observe the kubelet", extra={"error": str(error)})
            self._complaint = str(error)
            return _WATCH
        self._complaint = ""
        return pause

    def _turn(self) -> float:
        self._uplink.check_credentials()
        agent, config = self._agent, self._uplink.config
        before = agent.status
        seen = self._observe(config)
        agent.turn(seen, config, self._departure(seen, config))
        if config:
            self._uplink.publish_status(config, agent.status)
        if agent.status != before:
            _announce(agent.status, before)
            for event in events_of(before, agent.status):
                self._uplink.record(event)
        self._metrics.follow(agent.status, seen.now)
        if (run := self._host.run) and run != self._announced_run:
            self._announced_run = run
            self._metrics.drop_ins.set(
                bool(run.setup.layers.drop_ins and run.setup.layers.drop_ins.files)
            )
            _announce_run(run)
        if agent.state.trial is None:
            self._uplink.publish_report(self._report())
            if before.trial:
                gc.collect()  # Each gRPC connection of the trial has left a cycle behind.
        return self._pause(seen)

    def _departure(self, seen: Observation, config: NodeKubeletConfig | None) -> Condition | None:
        self._leaving = bool(config and config.spec.uninstall)
        if not (config and self._leaving):
            return None
        frozen, on_trial = change.is_frozen(config.spec, seen), self._agent.state.trial is not None
        try:
            return departure.follow_request(config, frozen=frozen, on_trial=on_trial)
        except OSError as error:  # The turn goes on: there may be a trial to undo.
            return departure.not_yet("Failed", str(error))

    def _observe(self, config: NodeKubeletConfig | None) -> Observation:
        agent, uplink = self._agent, self._uplink
        if config and config.metadata.generation != agent.status.observed_generation:
            # A head start, so that the API server answers while we look at the node.
            uplink.refresh_view(_FRESH, with_certificate_requests=False)
        seen = self._host.observe(agent.state.last_known_good.drop_in)
        seen = msgspec.structs.replace(seen, paused=self._store.paused)
        asking = agent.has_a_question(seen, config)
        if (age := _FRESH if asking else self._view_age(seen)) is None:
            return seen
        uplink.refresh_view(age, with_certificate_requests=seen.probes.awaits_certificate)
        wait: float = _VIEW_WAIT_BEFORE_A_CHANGE
        if agent.state.trial:
            # A dead kubelet is not kept waiting for an API server that may never answer.
            wait = 0 if seen.kubelet.phase == "crashed" else _VIEW_WAIT_IN_A_TRIAL
        return msgspec.structs.replace(seen, cluster=uplink.view(wait))

    def _view_age(self, seen: Observation) -> float | None:
        """How old the API server's word may be. None if this turn has no use for it."""
        agent = self._agent
        if trial := agent.state.trial:
            remaining = remaining_soak(trial, seen.now)
            ending = remaining is not None and remaining <= _WATCH and agent.status.state == "Trial"
            starting_up = self._watching_closely(seen.now) and seen.probes.finished_starting
            return _FRESH if ending or starting_up else _RECENT
        waiting = agent.status.state == "Held" or awaits_repair(agent.state)
        return _RECENT if waiting else None

    def _watching_closely(self, now: float) -> bool:
        trial = self._agent.state.trial
        return trial is not None and now - trial.watch.began < _CLOSE_WATCH_LASTS

    def _pause(self, seen: Observation) -> float:
        agent, now = self._agent, time.monotonic()
        if agent.state.trial and not seen.paused:
            unwell = agent.state.trial.watch.healthy_since is None
            return _CLOSE_WATCH if unwell and self._watching_closely(now) else _WATCH
        if (
            agent.unfinished
            or self._leaving
            or seen.kubelet.phase != "running"
            or not self._host.run
        ):
            return _WATCH
        amiss = agent.status.drift or not seen.probes.finished_starting
        return min(agent.recheck_at - now, _WHILE_AMISS if amiss else _AT_REST)

    def _report(self) -> Report:
        on_disk = self._host.on_disk
        layers = on_disk.layers
        if layers.drop_ins:
            layers = with_drop_in(layers, None)
        report = Report(
            kubelet_version=on_disk.version, facts=self._host.facts(), policy=self._host.policy
        )
        reported = ReportedLayers.of(redact_layers(layers))
        try:
            # The round trip applies the limits that the API server would.
            content = msgspec.json.encode(reported)
            msgspec.json.decode(content, type=ReportedLayers)
            if len(content) <= MAX_REPORTED_BYTES:
                return msgspec.structs.replace(report, layers=reported)
            problem = f"they are larger than {MAX_REPORTED_BYTES // 1024} KiB"
        except (msgspec.ValidationError, UnicodeError) as error:
            problem = str(error)
        return msgspec.structs.replace(report, problem=f"the layers cannot be reported: {problem}")


def _announce(status: NodeConfigStatus, before: NodeConfigStatus) -> None:
    if _gist(status) != _gist(before):
        log.info("status", extra=_gist(status))
    for drift in (each for each in status.drift if each not in before.drift):
        fields = {"kind": drift.kind, "field": drift.field, "file": drift.file}
        log.warning("drift", extra=fields | {"detail": drift.message})
    with contextlib.suppress(OSError):  # `agent status` then falls back on the store.
        RUNTIME_FOLDER.mkdir(mode=0o700, exist_ok=True)
        durable.write(_STATUS_FILE, msgspec.json.encode(status))


def _gist(status: NodeConfigStatus) -> dict[str, str]:
    refs = {
        "assigned": status.assigned,
        "active": status.active,
        "lastKnownGood": status.last_known_good,
    }
    error = {"reason": status.error.reason, "error": status.error.message} if status.error else {}
    return {"state": status.state} | {key: ref.name for key, ref in refs.items() if ref} | error


def _announce_run(run: Run) -> None:
    layers = run.setup.layers
    files = drop_ins_in_order(layers.drop_ins)[0] if layers.drop_ins else []
    fields = {
        "version": run.setup.version,
        "config": layers.config.path if layers.config else "",
        "dropIns": ",".join(file.path for file in files),
    }
    log.info("the kubelet has read its configuration", extra=fields)
