"""Predicts which running pods a restart would end. The node stays Ready while that happens."""

from kubedial.engine.change.pod_risk import admission, eviction, limits
from kubedial.engine.change.pod_risk.occupancy import Occupancy, PodRisk, Restart
from kubedial.engine.effective import Effective
from kubedial.engine.facts import HostFacts


def predict_risks(
    before: Effective | None, after: Effective, facts: HostFacts, occupancy: Occupancy
) -> tuple[PodRisk, ...]:
    """Return the risks to the node's pods in restarting the kubelet from `before` to `after`."""
    restart = Restart(before, after, facts, occupancy)
    return (*admission.predict(restart), *eviction.predict(restart), *limits.predict(restart))


def depends_on_use(before: Effective, after: Effective, facts: HostFacts) -> bool:
    """Return True if a change's risk depends on how much memory, disk or pids are in use."""
    return bool(
        eviction.find_tightened(before, after, facts)
        or limits.find_lowered_pod_pids_limit(before, after)
        or any(limits.find_lowered_daemon_limits(before, after))
    )
