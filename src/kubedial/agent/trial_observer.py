"""Adds to an observation what only a trial needs: deleted pods, pid limits, and the probe."""

import functools
from collections.abc import Callable

from msgspec.structs import replace

from kubedial.agent.decide.observation import Observation
from kubedial.agent.decide.probe_findings import ProbeFindings
from kubedial.agent.decide.signals.pod_history import POD_PIDS
from kubedial.agent.decide.signals.probe_pod import wanted_probe_id
from kubedial.agent.decide.state import State, Trial
from kubedial.agent.node.host import Host
from kubedial.agent.node.pods import cri
from kubedial.agent.node.pods.pid_limits import PidLimitWatch
from kubedial.agent.reporting.api_sync import ApiSync
from kubedial.agent.reporting.dns_check import DnsCheck
from kubedial.agent.reporting.pod_watch import PodWatch
from kubedial.api.probe import parse_probe_report


class TrialObserver:
    """Runs its watches only during a trial, so that they cost an idle node nothing."""

    def __init__(self, host: Host, api: ApiSync, on_change: Callable[[], None]) -> None:
        self._host, self._api, self._on_change = host, api, on_change
        self._pods: PodWatch | None = None
        self._pids: PidLimitWatch | None = None
        self._dns: DnsCheck | None = None
        self._request = ProbeFindings()

    def follow(self, trial: Trial | None) -> None:
        """Start or stop the watches, as this trial needs them."""
        session = self._api.session if trial else None
        if self._pods and self._pods.session is not session:
            self._pods.stop()
            self._pods = None
        if session and self._pods is None:
            self._pods = PodWatch(session, self._on_change)
        limits_pids = trial is not None and not {POD_PIDS, "pids"}.isdisjoint(trial.tightened)
        if self._pids and not (limits_pids and self._pids.reached is not None):
            self._pids.stop()
            self._pids = None
        if limits_pids and self._pids is None:
            self._pids = PidLimitWatch(self._host.config)
        if self._request.id != wanted_probe_id(trial):
            if self._dns:
                self._dns.stop()
            self._dns, self._request = None, ProbeFindings(id=wanted_probe_id(trial))
            self._on_change()

    def complete(self, observed: Observation, state: State) -> Observation:
        """Return the observation with what the watches have found."""
        if state.trial is None:
            return observed
        cluster = observed.cluster
        if cluster and self._pods:
            cluster = replace(cluster, deleted_pods=self._pods.deleted)
        reached = self._pids.reached if self._pids else None
        return replace(observed, cluster=cluster, at_pid_limit=reached, probe=self._probe(state))

    def _probe(self, state: State) -> ProbeFindings:
        """Return what is known of the probe pod, and begin the DNS check once the pod is ready."""
        request, config = self._request, self._host.config
        if not request.id:
            return request
        endpoint = cri.get_endpoint(config)
        if not request.image:
            self._request = request = replace(request, image=cri.find_sandbox_image(endpoint))
        pod = self._pods.find_probe_pod(request.id) if self._pods else None
        if self._pods and pod and pod.ready and self._dns is None:
            self._dns = DnsCheck(
                functools.partial(cri.find_pod_process, endpoint, pod.metadata.uid),
                self._host.on_disk.loaded_with(state.last_known_good.values),
                self._pods.session,
                self._on_change,
            )
        report = parse_probe_report(own) if (own := self._api.config) else None
        return replace(
            request,
            pod=pod,
            report=report if report and report.id == request.id else None,
            dns=self._dns.result if self._dns else None,
            serves_logs=bool(config.get("enableServer") and config.get("enableDebuggingHandlers")),
        )
