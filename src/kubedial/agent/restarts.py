"""The restarts that installing and uninstalling make: checked first, and undone if they fail."""

import contextlib
import time
from collections.abc import Callable, Iterator

import msgspec

from kubedial.agent.health import kubelet_symptoms
from kubedial.agent.host import Host
from kubedial.agent.observation import Observation
from kubedial.agent.uplink import Session
from kubedial.engine.review import Review
from kubedial.errors import KubedialError
from kubedial.kube.errors import ClusterError

Say = Callable[[str], None]

_POLL = 0.1
_LONGEST_OUTAGE = 60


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
    """Returns once the kubelet is healthy, or with what is wrong."""
    before = host.observe()
    host.restart(set_aside)
    while True:
        seen = host.observe()
        symptom = next(kubelet_symptoms(seen, before.kubelet.run, before.now), None)
        if symptom is None:
            return ""
        if seen.now - before.now >= (
            _LONGEST_OUTAGE if symptom.patience is None else symptom.patience
        ):
            return symptom.error.message
        time.sleep(_POLL)
