"""`agent run`: the agent's process. It observes the node, reconciles, reports, and sleeps."""

import gc
import logging
import threading
import time

from msgspec.structs import replace

from kubedial.agent.decide import assignment, schedule
from kubedial.agent.decide.observation import Observation
from kubedial.agent.decide.recovery import rebuild_state
from kubedial.agent.decide.state import State
from kubedial.agent.decide.step import will_check_assignment
from kubedial.agent.node.drift_monitor import DriftMonitor
from kubedial.agent.node.fallback_keeper import FallbackKeeper
from kubedial.agent.node.host import Host, open_host
from kubedial.agent.node.host_meter import HostMeter
from kubedial.agent.node.inspector import NodeInspector
from kubedial.agent.node.kubelet import provisioning
from kubedial.agent.node.pods.usage import Cgroups
from kubedial.agent.node.reloads import PostponedReload
from kubedial.agent.node.units.systemd import IN_TOUCH, Notifier
from kubedial.agent.reconciler import Reconciler
from kubedial.agent.reporting import journal
from kubedial.agent.reporting.api_sync import ApiSync
from kubedial.agent.reporting.configz_checker import ConfigzChecker
from kubedial.agent.reporting.events import build_events
from kubedial.agent.reporting.metrics import Metrics
from kubedial.agent.reporting.node_report import build_report
from kubedial.agent.reporting.use_recorder import UseRecorder
from kubedial.agent.setup import remote_uninstall
from kubedial.agent.storage.store import CorruptStoreError, Store
from kubedial.agent.trial_observer import TrialObserver
from kubedial.api.meta import Condition
from kubedial.api.nodeconfig import NodeConfigStatus, NodeKubeletConfig
from kubedial.engine.change.kubelet_inputs import KubeletProcess
from kubedial.errors import KubedialError
from kubedial.telemetry.server import Address, Checks, serve

log = logging.getLogger(__name__)

_SIGN_IN_TIMEOUT = 15
_FILE_CHECK_INTERVAL = 2
# A script may reset a node and join it again within a second.
_FILE_CHECK_INTERVAL_WITHOUT_KUBELET = 0.1


def run(store: Store, metrics_address: Address | None, *, repair: bool) -> None:
    notifier, metrics = Notifier(), Metrics()
    host = _await_host(store, notifier, metrics)
    with store.locked():
        daemon = _Daemon(store, host, metrics, repair=repair)
        serve(metrics_address, lambda: render_metrics(metrics), daemon.checks)
        daemon.run(notifier)


def render_metrics(metrics: Metrics) -> bytes:
    # These take about 1 MiB, and most agents are never scraped.
    from prometheus_client import generate_latest

    from kubedial.agent.reporting.metric_families import AgentCollector
    from kubedial.telemetry.registry import new_registry

    return generate_latest(new_registry(AgentCollector(metrics)))


def _await_host(store: Store, notifier: Notifier, metrics: Metrics) -> Host:
    """Return the node. One that an agent has run on may get its kubelet's unit later in a boot."""
    logged, postponed_reload = "", PostponedReload()
    while True:
        try:
            return open_host(metrics.count_restart)
        except KubedialError as error:
            if not store.has_state:
                raise
            if error.message != logged:
                logged = error.message
                log.warning("waiting for the kubelet", extra={"error": logged})
        if not store.paused:
            postponed_reload.follow_without_kubelet(None)
        # What writes the unit may be ordered after the boot's target, which waits for READY.
        notifier.send(f"READY=1\nWATCHDOG=1\nSTATUS=waiting for the kubelet: {logged}")
        time.sleep(_FILE_CHECK_INTERVAL)


def _load_state(store: Store, host: Host) -> State:
    """Return the stored state, or one that is rebuilt from the node if the store is lost."""
    try:
        if state := store.load():
            return state
        damage = "the store was missing, but our drop-in is there" if host.on_disk.drop_in else ""
    except CorruptStoreError as error:
        damage = str(error)
        store.set_aside()
    if damage:
        log.error("rebuilding the store", extra={"error": damage})
    return rebuild_state(host.observe(), host.drop_in_files.read_fallback(), damage)


class _Daemon:
    def __init__(self, store: Store, host: Host, metrics: Metrics, *, repair: bool) -> None:
        self._store, self._host, self._metrics = store, host, metrics
        self._wake = threading.Event()
        self._api = ApiSync(host, self._wake.set)
        self._trial_observer = TrialObserver(host, self._api, self._wake.set)
        self._inspector = NodeInspector(host)
        self._reconciler = Reconciler(
            _load_state(store, host),
            store,
            host,
            FallbackKeeper(host),
            DriftMonitor(host).find_drift,
            ConfigzChecker(host, store, lambda: self._api.session, self._wake.set).configz_result,
            repair_drop_in=repair,
        )
        self._postponed_reload = PostponedReload()
        self._problem = ""
        self._announced_process: KubeletProcess | None = None
        self._last_fingerprint: object = None
        self._awake_at = time.monotonic()
        self.checks = Checks(self._why_not_live, lambda: self._problem or self._api.problem)

    def _why_not_live(self) -> str:
        stuck = time.monotonic() - self._awake_at > schedule.IDLE_INTERVAL
        return "the agent is stuck" if stuck else ""

    def run(self, notifier: Notifier) -> None:
        # The first reconcile repairs the node, and must not depend on an API server.
        seconds = self._try_to_reconcile()
        meter = HostMeter(Cgroups.of_host())
        recorder = UseRecorder(self._store.directory, meter, self._api.publish_host_use)
        recorder.start(lambda: self._host.config)
        self._api.start()
        # An installer takes READY as proof that this build works, so that waits for a sign-in.
        ready_by: float | None = time.monotonic() + _SIGN_IN_TIMEOUT
        while self._api.alive:
            if ready_by and (self._api.has_tried or time.monotonic() > ready_by):
                notifier.send("READY=1")
                ready_by = None
            self._sleep(min(seconds, schedule.BUSY_INTERVAL) if ready_by else seconds, notifier)
            seconds = self._try_to_reconcile()
        raise RuntimeError("a thread that talks to the API server has died")

    def _sleep(self, seconds: float, notifier: Notifier) -> None:
        """Sleep until the time is up, another thread wakes us, or the node's files change."""
        deadline = time.monotonic() + seconds
        while True:
            problem = " ".join(self.checks.ready().split())
            notifier.send(f"WATCHDOG=1\nSTATUS={problem or IN_TOUCH}")
            self._awake_at = time.monotonic()
            remaining = deadline - time.monotonic()
            interval = (
                _FILE_CHECK_INTERVAL if self._host.running else _FILE_CHECK_INTERVAL_WITHOUT_KUBELET
            )
            if remaining <= 0 or self._wake.wait(min(remaining, interval)):
                return
            if self._fingerprint() != self._last_fingerprint:
                return

    def _fingerprint(self) -> object:
        return self._host.fingerprint(), self._store.paused

    def _try_to_reconcile(self) -> float:
        """Reconcile if the kubelet can be observed. Return the seconds until the next try."""
        self._wake.clear()
        # It is taken first, so that a change in the middle of a reconcile causes another.
        self._last_fingerprint = self._fingerprint()
        try:
            seconds = self._reconcile()
        except (KubedialError, OSError) as error:
            # A package upgrade takes the binary or the unit away for a moment.
            if str(error) != self._problem:
                log.warning("cannot observe the kubelet", extra={"error": str(error)})
            self._problem = str(error)
            self._reload_without_kubelet()
            return schedule.BUSY_INTERVAL
        self._problem = ""
        return seconds

    def _reload_without_kubelet(self) -> None:
        config = self._api.config
        if not (self._store.paused or (config and config.spec.frozen)):
            self._postponed_reload.follow_without_kubelet(self._host.config)

    def _reconcile(self) -> float:
        self._api.check_credentials()
        reconciler, config = self._reconciler, self._api.config
        before = reconciler.status
        observed = self._trial_observer.complete(self._observe(config), reconciler.state)
        if observed.missing_file and reconciler.state.kubeconfig_digest:
            # Until then, the node would seem to have been reset, or to have other layers.
            raise KubedialError(f"the kubelet still lacks {observed.missing_file}")
        provisioning.record_files(self._host.on_disk)
        uninstalling = self._follow_uninstall(observed, config)
        seconds = reconciler.reconcile(observed, self._inspector.view(), config, uninstalling)
        self._trial_observer.follow(reconciler.state.trial)
        self._report(config, before, observed)
        if config and not assignment.is_frozen(config.spec, observed):
            self._postponed_reload.follow(self._host.launcher.unit, self._host.config, observed.now)
        elif not (config or self._host.running):
            self._reload_without_kubelet()
        if reconciler.state.trial is None:
            self._api.publish_report(build_report(self._host))
            if before.trial:
                gc.collect()  # Each gRPC connection of the trial has left a cycle behind.
        return seconds

    def _observe(self, config: NodeKubeletConfig | None) -> Observation:
        """Return the node as it is now, with the API server's data if the next step needs it."""
        state, status, api = self._reconciler.state, self._reconciler.status, self._api
        if config and config.metadata.generation != status.observed_generation:
            # The API server then answers while we look at the node.
            api.refresh_snapshot(schedule.FRESH, with_certificate_requests=False)
        observed = self._host.observe(state.last_known_good.drop_in)
        observed = replace(observed, paused=self._store.paused)
        checks = will_check_assignment(state, self._reconciler.memory, observed, config)
        request = schedule.request_snapshot(state, observed, status.state, checks_assignment=checks)
        if request:
            with_requests = observed.probes.awaits_certificate
            api.refresh_snapshot(request.refresh_after, with_certificate_requests=with_requests)
            cluster = api.await_snapshot(request.wait, request.max_age)
            observed = replace(observed, cluster=cluster, obstacle=api.obstacle)
        return replace(observed, last_cluster=api.last_snapshot)

    def _follow_uninstall(
        self, observed: Observation, config: NodeKubeletConfig | None
    ) -> Condition | None:
        """Start an uninstall that the spec asks for. Return the condition that tells of it."""
        if not (config and config.spec.uninstall):
            return None
        frozen = assignment.is_frozen(config.spec, observed)
        on_trial = self._reconciler.state.trial is not None
        try:
            return remote_uninstall.follow_request(config, frozen=frozen, on_trial=on_trial)
        except OSError as error:  # The reconcile goes on, because there may be a trial to undo.
            return remote_uninstall.build_blocked_condition("Failed", str(error))

    def _report(
        self, config: NodeKubeletConfig | None, before: NodeConfigStatus, observed: Observation
    ) -> None:
        status = self._reconciler.status
        if config:
            self._api.publish_status(config, status)
        if status != before:
            journal.announce_status(status, before)
            for event in build_events(before, status):
                self._api.record(event)
        self._metrics.follow(status, observed.now)
        if (process := self._host.running) and process != self._announced_process:
            self._announced_process, drop_ins = process, process.inputs.layers.drop_ins
            self._metrics.uses_drop_ins = bool(drop_ins and drop_ins.files)
            journal.announce_kubelet_start(process.inputs)
