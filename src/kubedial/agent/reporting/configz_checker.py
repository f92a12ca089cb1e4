"""Reads the running kubelet's /configz, once for each configuration, on a thread of its own."""

import contextlib
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from kubedial.agent.decide import configz
from kubedial.agent.decide.configz import ConfigzResult
from kubedial.agent.decide.observation import Observation
from kubedial.agent.decide.state import State, compute_digest
from kubedial.agent.node.host import Host
from kubedial.agent.node.kubelet.probes import get_secure_address
from kubedial.agent.node.kubelet.sign_in import locate_serving_certificate
from kubedial.agent.reporting.session import Session
from kubedial.agent.storage.store import Store
from kubedial.engine.change.kubelet_inputs import KubeletInputs
from kubedial.kube.configz import may_read_configz, read_own_configz
from kubedial.kube.errors import ClusterError
from kubedial.kube.informer import Backoff

_TRIES = 90
"""They take about ten minutes. A node without a controller then stops asking."""
_TRIES_PER_READ_ERROR = 9


class _Question(NamedTuple):
    subject: str
    """A digest of our values, and of all that we predict for them."""
    run: str


class _Answer(NamedTuple):
    question: _Question
    at: float
    reply: dict[str, Any] | None
    problem: str = ""


class ConfigzChecker:
    def __init__(
        self,
        host: Host,
        store: Store,
        session: Callable[[], Session | None],
        on_answer: Callable[[], None],
    ) -> None:
        self._host, self._store, self._session, self._on_answer = host, store, session, on_answer
        self._confirmed = store.confirmed
        self._asking: _Question | None = None
        self._answer: _Answer | None = None

    def configz_result(self, state: State, observed: Observation) -> ConfigzResult:
        """Return what /configz shows for the active values. Begin to read it if that is due."""
        if not state.active.drop_in:
            self._asking = None
            return ConfigzResult()
        config, values = self._host.config, state.active.values
        subject = compute_digest(state.active.content, str(config.release), config.values)
        question, answer = _Question(subject, observed.kubelet.run), self._answer
        if state.restart_due or (state.trial and state.trial.clock.replaced_run == question.run):
            self._asking = None  # This kubelet is about to be replaced.
            return ConfigzResult(configz.NOT_YET)
        if subject == self._confirmed:
            return ConfigzResult(configz.build_condition(()))
        # Only an observation made after the answer proves that the same run gave it.
        if answer and answer.question == question and answer.at < observed.now:
            if answer.reply is None:
                return ConfigzResult(configz.build_unconfirmed("Unreadable", answer.problem))
            differing = tuple(configz.find_differences(values, config, answer.reply))
            if not differing:
                self._confirmed, self._answer, self._asking = subject, None, None
                with contextlib.suppress(OSError):
                    self._store.confirm(subject)
            return ConfigzResult(configz.build_condition(differing), differing)
        if not (self._host.running and observed.probes.finished_starting):
            self._asking = None
            return ConfigzResult(configz.NOT_YET)
        if obstacle := configz.find_obstacle(config):
            return ConfigzResult(obstacle)
        if self._asking != question:
            self._asking = question
            ask = threading.Thread(
                target=self._ask, args=(question, self._host.running.inputs), daemon=True
            )
            ask.start()
        return ConfigzResult(configz.WAITING)

    def _ask(self, question: _Question, kubelet: KubeletInputs) -> None:
        backoff, tries = Backoff(), 0
        reply, problem = None, "no controller has let the node read its /configz"
        while reply is None and tries < _TRIES and self._asking is question:
            try:
                if session := self._session():
                    reply = _read(session, kubelet)
                    tries += 1
            except ClusterError:
                pass  # An outage uses up no tries.
            except OSError as error:
                tries, problem = tries + _TRIES_PER_READ_ERROR, f"/configz cannot be read: {error}"
            if reply is None:
                time.sleep(backoff.delay())
        if self._asking is question:
            self._answer = _Answer(question, time.monotonic(), reply, problem)
            self._on_answer()


def _read(session: Session, kubelet: KubeletInputs) -> dict[str, Any] | None:
    """Return /configz, or None while the node may not read it."""
    config = kubelet.config
    # Ask the API server first, because the kubelet would cache a refusal for half a minute.
    if configz.needs_access(config) and not may_read_configz(session.client, session.node_name):
        return None
    serving = locate_serving_certificate(kubelet)
    return read_own_configz(session.kubeconfig, *get_secure_address(config), serving)
