"""Reads the running kubelet's /configz, once for each configuration, on a thread of its own."""

import contextlib
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from kubedial.agent import confirmation
from kubedial.agent.confirmation import Testimony
from kubedial.agent.host import Host
from kubedial.agent.observation import Observation
from kubedial.agent.probes import secure_address
from kubedial.agent.state import State, digest_of
from kubedial.agent.store import Store
from kubedial.agent.uplink import Session
from kubedial.engine.effective import Effective
from kubedial.kube.configz import may_read_configz, read_own_configz
from kubedial.kube.errors import ClusterError
from kubedial.kube.mirror import Backoff

_TRIES = 90
"""About ten minutes' worth, after which a node without a controller is at rest again."""


class _Question(NamedTuple):
    subject: str
    """A digest of our values, and of all that we predict for them."""
    run: str


class _Answer(NamedTuple):
    question: _Question
    at: float
    configz: dict[str, Any] | None
    problem: str = ""


class Witness:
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

    def testimony(self, state: State, seen: Observation) -> Testimony:
        if not state.active.drop_in:
            self._asking = None
            return Testimony()
        config, values = self._host.config, state.active.values
        subject = digest_of(state.active.content, str(config.release), config.values)
        question, answer = _Question(subject, seen.kubelet.run), self._answer
        outgoing = state.restart_due or (state.trial and state.trial.watch.replaced == question.run)
        if subject == self._confirmed and not outgoing:
            return Testimony(confirmation.verdict(()))
        # Only a look at the unit after the answer proves that the same run gave it.
        if answer and answer.question == question and answer.at < seen.now and not outgoing:
            if answer.configz is None:
                return Testimony(confirmation.unconfirmed("Unreadable", answer.problem))
            differing = tuple(confirmation.differences(values, config, answer.configz))
            if not differing:
                self._remember(subject)
            return Testimony(confirmation.verdict(differing), differing)
        if outgoing or not (self._host.run and seen.probes.finished_starting):
            self._asking = None
            return Testimony(confirmation.NOT_YET)
        if obstacle := confirmation.obstacle(config):
            return Testimony(obstacle)
        if self._asking != question:
            self._asking = question
            ask = threading.Thread(target=self._ask, args=(question, config), daemon=True)
            ask.start()
        return Testimony(confirmation.WAITING)

    def _remember(self, subject: str) -> None:
        self._confirmed, self._answer, self._asking = subject, None, None
        with contextlib.suppress(OSError):
            self._store.confirm(subject)

    def _ask(self, question: _Question, config: Effective) -> None:
        backoff, tries = Backoff(), 0
        configz, problem = None, "no controller has let the node read its /configz"
        while configz is None and tries < _TRIES and self._asking is question:
            try:
                if session := self._session():
                    configz = _read(session, config)
                    tries += 1
            except ClusterError:
                pass  # An outage uses up no tries.
            except OSError as error:
                tries, problem = tries + _TRIES // 10, f"/configz cannot be read: {error}"
            if configz is None:
                time.sleep(backoff.delay())
        if self._asking is question:
            self._answer = _Answer(question, time.monotonic(), configz, problem)
            self._on_answer()


def _read(session: Session, config: Effective) -> dict[str, Any] | None:
    """None while it is not allowed. The kubelet would remember a refusal for half a minute."""
    if confirmation.needs_access(config) and not may_read_configz(
        session.client, session.node_name
    ):
        return None
    return read_own_configz(session.kubeconfig, *secure_address(config))
