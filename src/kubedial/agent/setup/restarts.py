"""The restarts that installing and uninstalling make: checked first, and undone if they fail."""

import contextlib
import time
from collections.abc import Callable, Iterator

import msgspec

from kubedial.agent.health import baseline_of, contact_symptoms, diagnose, kubelet_symptoms
from kubedial.agent.host import Host
from kubedial.agent.observation import Observation
from kubedial.agent.state import Trial
from kubedial.agent.trial import SHORTEST_SOAK, new_watch
from kubedial.agent.uplink import Session
from kubedial.engine.review import Review
from kubedial.errors import KubedialError
from kubedial.kube.errors import ClusterError

Say = Callable[[str], None]

_POLL = 0.3
_LONGEST_OUTAGE = 60


def settled(host: Host) -> Observation:
    """A kubelet that systemd is just starting or stopping cannot be judged, so this waits."""
    deadline = time.monotonic() + _LONGEST_OUTAGE
    while (seen := host.observe()).kubelet.phase == "starting" and seen.now < deadline:
        time.sleep(_POLL)
    return seen


def with_cluster(host: Host, seen: Observation, fix: str = "") -> Observation:
    try:
        return msgspec.structs.replace(seen, cluster=Session(host.on_disk).view())
    except ClusterError as error:
        raise ClusterError(
            f"the kubelet needs a restart, and its pods cannot be checked: {error.message}",
            f"Nothing has changed. Try again when the node reaches its API server.{fix}",
        ) from None


def require_safe(verdict: Review, fix: str = "") -> None:
    if verdict.objections:
        reasons = "".join(f"\n  - {each.message}" for each in verdict.objections)
        raise KubedialError(
            f"the kubelet needs a restart, and that is not safe now:{reasons}",
            f"Nothing has changed. Put that right, and try again.{fix}",
        )


@contextlib.contextmanager
def reverting(
    host: Host, revert: Callable[[], None], say: Say, *, insist: bool = False
) -> Iterator[Callable[[tuple[str, ...]], None]]:
    """Gives a checked restart. If anything goes wrong, Ctrl-C included, the block is undone."""
    restarts: list[tuple[str, ...]] = []

    def restart(set_aside: tuple[str, ...]) -> None:
        restarts.append(set_aside)
        problem = _restart(host, set_aside)
        if problem and insist:
            say(f"warning: the kubelet does not work on its local configuration: {problem}")
        elif problem:
            raise KubedialError(
                f"the kubelet did not come back: {problem}",
                "The change has been undone. See: journalctl -u kubelet",
            )

    try:
        yield restart
    except BaseException:
        revert()
        for set_aside in restarts:
            _restart(host, set_aside)
        raise


def _restart(host: Host, set_aside: tuple[str, ...]) -> str:
    """Returns once the node is as healthy as a trial would want it, or with what is wrong."""
    look = _Look(host)
    before = look()
    # What the cluster says of a node that was out of touch or unwell already proves nothing.
    judged = before.cluster is not None and not any(contact_symptoms(before, before.cluster))
    trial = Trial(
        attempt="",
        soak=0,
        started_at=before.date,
        watch=new_watch(before).but(replaced=before.kubelet.run),
        baseline=baseline_of(before, None),
    )
    host.restart(set_aside)
    unwell_at = before.now
    while True:
        seen = look() if judged else host.observe()
        own = next(kubelet_symptoms(seen, before.kubelet.run, before.now), None)
        faults = (each for each in diagnose(trial, seen) if judged and each.patience is not None)
        if symptom := own or next(faults, None):
            unwell_at = seen.now
            patience = _LONGEST_OUTAGE if symptom.patience is None else symptom.patience
            if seen.now - before.now >= patience:
                return symptom.error.message
        elif seen.now - unwell_at >= SHORTEST_SOAK:
            return ""
        time.sleep(_POLL)


class _Look:
    """At the node, with the API server's word if it answers."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._session: Session | None = None

    def __call__(self) -> Observation:
        seen = self._host.observe()
        with contextlib.suppress(ClusterError):
            self._session = self._session or Session(self._host.on_disk)
            return msgspec.structs.replace(seen, cluster=self._session.view())
        return seen
