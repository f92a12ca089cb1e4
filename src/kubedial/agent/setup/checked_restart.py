"""Restarts the kubelet for an uninstall: checked first, and undone if it fails."""

import contextlib
import time
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from kubedial.agent.decide.observation import NodeSnapshot, Observation
from kubedial.agent.decide.signals import health
from kubedial.agent.decide.signals.symptoms import Symptom
from kubedial.agent.decide.state import LOCAL, State, Trial
from kubedial.agent.decide.trial import new_trial, record_restart, supervise
from kubedial.agent.node.host import Host
from kubedial.agent.node.units import fallback
from kubedial.agent.reporting.session import Session
from kubedial.engine.change.review import Review
from kubedial.errors import KubedialError
from kubedial.kube.errors import ClusterError

Say = Callable[[str], None]

_POLL_INTERVAL = 0.3
_OUTAGE_TIMEOUT = 60
"""The agent waits for an outage to end, however long that takes. A command has to return."""


def observe_settled(host: Host) -> Observation:
    """Return an observation, after waiting for systemd to finish starting or stopping."""
    deadline = time.monotonic() + _OUTAGE_TIMEOUT
    while (observed := host.observe()).kubelet.phase == "starting" and observed.now < deadline:
        time.sleep(_POLL_INTERVAL)
    return observed


def add_snapshot(host: Host, observed: Observation, more_advice: str = "") -> Observation:
    """Return the observation with the node's pods, without which no restart can be checked."""
    try:
        return replace(observed, cluster=Session(host).fetch_snapshot())
    except ClusterError as error:
        raise ClusterError(
            f"the kubelet needs a restart, and its pods cannot be checked: {error.message}",
            f"Nothing has changed. Try again when the node reaches its API server.{more_advice}",
        ) from None


def require_safe(review: Review, more_advice: str = "") -> None:
    if review.objections:
        reasons = "".join(f"\n  - {each.message}" for each in review.objections)
        raise KubedialError(
            f"the kubelet needs a restart, and that is not safe now:{reasons}",
            f"Nothing has changed. Correct that, and try again.{more_advice}",
        )


@contextlib.contextmanager
def undo_on_failure(
    host: Host,
    undo: Callable[[], None],
    say: Say,
    checked: Observation | None,
    *,
    force: bool = False,
) -> Iterator[Callable[[tuple[str, ...]], None]]:
    """Yield a function that restarts the kubelet, and undo the block if it fails or is interrupted.

    The function takes the kubelet's checkpoints to set aside. `checked` has the pods that must
    survive the restart. With `force`, a kubelet that fails is only a warning. A fallback that the
    block arms is disarmed once the block has succeeded or been undone.
    """
    restarts: list[tuple[str, ...]] = []
    was_armed = fallback.is_armed()

    def restart(set_aside: tuple[str, ...]) -> None:
        restarts.append(set_aside)
        problem = _run_trial(host, set_aside, checked.cluster if checked else None)
        if problem and force:
            say(f"warning: the kubelet does not work on its local configuration: {problem}")
        elif problem:
            raise KubedialError(
                f"the kubelet did not come back: {problem}",
                f"The change has been undone. See: {host.launcher.info.log_command}",
            )

    try:
        yield restart
    except BaseException:
        undo()
        for set_aside in restarts:
            _run_trial(host, set_aside, None)
        if not was_armed:  # Otherwise it belongs to the agent's trial, which goes on.
            fallback.disarm()
        raise
    fallback.disarm()


def _run_trial(host: Host, set_aside: tuple[str, ...], checked: NodeSnapshot | None) -> str:
    """Restart the kubelet in a trial without a soak. Return why that fails, or "" if it passes."""
    observations = _observe_with_snapshots(host)
    observed = next(observations)
    # Pods that cannot be listed just now must still be there afterwards.
    observed = replace(observed, cluster=observed.cluster or checked)
    # What the cluster says of a node that was already unreachable or unhealthy proves nothing.
    in_contact = observed.cluster and not any(health.contact_symptoms(observed, observed.cluster))
    diagnose = _diagnose_node if in_contact else _diagnose_kubelet
    baseline = health.take_baseline(observed, State())
    trial = new_trial(observed, soak=0).replace(baseline=baseline, checkpoints=set_aside)
    state = State(active=LOCAL.replace(drop_in=observed.drop_in), trial=trial, restart_due=True)
    while state.trial:
        clock = state.trial.clock
        if state.trial.undo_reason:
            return state.trial.undo_reason.error.message
        timed_out = observed.now - clock.began >= _OUTAGE_TIMEOUT
        if clock.paused_since and clock.stopped_by and timed_out:
            return clock.stopped_by.message
        if state.restart_due:
            host.restart(set_aside)
            state = record_restart(state, observed)
        fallback.heartbeat()
        time.sleep(_POLL_INTERVAL)
        observed = next(observations) if in_contact else host.observe()
        # If the fallback has run, it did so for an earlier trial of the agent's.
        observed = replace(observed, fallback_ran=False)
        state = supervise(state, observed, frozen=False, diagnose=diagnose)
    return ""


def _diagnose_node(trial: Trial, observed: Observation) -> list[Symptom]:
    """Leave out what a busy node shows all the time, which would hold a command up for minutes."""
    return [each for each in health.diagnose(trial, observed) if not each.routine]


def _diagnose_kubelet(trial: Trial, observed: Observation) -> list[Symptom]:
    return list(health.kubelet_symptoms(observed, trial.clock.replaced_run, trial.clock.began))


def _observe_with_snapshots(host: Host) -> Iterator[Observation]:
    """Yield observations without end, each with a snapshot if the API server answers."""
    session = None
    while True:
        observed = host.observe()
        with contextlib.suppress(ClusterError):
            session = session or Session(host)
            observed = replace(observed, cluster=session.fetch_snapshot())
        yield observed
