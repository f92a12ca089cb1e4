"""Finds the cgroup limits that would be lower than what the pods or the host's daemons use."""

from collections.abc import Iterator
from fractions import Fraction

from kubedial.engine.change.pod_risk import amounts
from kubedial.engine.change.pod_risk.occupancy import PodRisk, Restart, Risks, Usage, report_risk
from kubedial.engine.effective import Effective
from kubedial.engine.facts import HostFacts

# The `-compressible` entries only share out CPU time, and limit nothing.
_ENFORCEMENT_ENTRIES = {"kubeReserved": "kube-reserved", "systemReserved": "system-reserved"}
# Daemons that are limited to what they use when idle cannot start the next pod.
_HEADROOM = Fraction(5, 4)
_FEWEST_PIDS = 2  # For a pod's sandbox and one container.


def predict(restart: Restart) -> Risks:
    yield from _check_all_pods(restart)
    yield from _check_each_pod(restart)
    yield from _check_daemons(restart)


def find_lowered_pod_pids_limit(before: Effective | None, after: Effective) -> int | None:
    """Return the new podPidsLimit if the running pods have to be checked against it.

    A limit under which no pod can start at all is left to the trial's probe pod.
    """
    limit: int = after.get("podPidsLimit", default=-1)
    old = before.get("podPidsLimit", default=-1) if before else -1
    applies = limit >= _FEWEST_PIDS and after.get("cgroupsPerQOS")
    return limit if applies and not 0 < old <= limit else None


def find_lowered_daemon_limits(
    before: Effective | None, after: Effective
) -> Iterator[tuple[str, str, Fraction]]:
    """Yield the reservation, resource and amount of each enforced limit that is new or lower."""
    for field in _ENFORCEMENT_ENTRIES:
        same_cgroup = before and before.get(f"{field}Cgroup") == after.get(f"{field}Cgroup")
        for resource in ("memory", "pid"):
            limit = _find_enforced_limit(after, field, resource)
            old = _find_enforced_limit(before, field, resource) if before and same_cgroup else 0
            if limit and not 0 < old <= limit:
                yield field, resource, limit


def _check_all_pods(restart: Restart) -> Risks:
    before, after, facts, occupancy = restart
    for rule, resource, used in (
        ("pod-memory-use", "memory", occupancy.all_pods.memory),
        ("pod-pids", "pid", occupancy.all_pods.pids),
    ):
        if used is None or (usable := _find_usable(after, resource, facts)) is None:
            continue
        old = _find_usable(before, resource, facts) if before else None
        if used > usable and (old is None or usable < old):
            message = amounts.describe_shortage(resource, usable, "the pods use", used)
            # Short of memory, the kubelet picks pods to evict. Short of pids, no pod can fork.
            pods = (pod for pod in occupancy.pods if resource == "pid" or not pod.critical)
            yield from report_risk(
                pods, rule, amounts.find_main_reservation(after, resource), message
            )


def _find_usable(config: Effective, resource: str, facts: HostFacts) -> amounts.Amount | None:
    limit = amounts.find_pods_limit(config, resource, facts)
    if limit is None or not amounts.is_enforced(config, "pods"):
        return None
    if resource != "memory":
        return limit
    # The kubelet also applies the node's hard threshold to the pods' cgroup.
    threshold = amounts.read_threshold(config, "evictionHard", "memory.available", limit)
    return max(limit - threshold, Fraction(0))


def _check_each_pod(restart: Restart) -> Risks:
    """Check podPidsLimit now, because a pod gets it with a new cgroup, maybe after the trial."""
    if limit := find_lowered_pod_pids_limit(restart.before, restart.after):
        used = restart.occupancy.pids_by_pod
        pods = [pod for pod in restart.occupancy.pods if used.get(pod.uid, 0) > limit]
        message = (
            f"podPidsLimit would be {limit}, and a pod that uses "
            f"{max((used[pod.uid] for pod in pods), default=0)} process ids "
            "fails once it is replaced or the node reboots"
        )
        yield from report_risk(pods, "pod-pids", ("podPidsLimit",), message)


def _check_daemons(restart: Restart) -> Risks:
    before, after, _, occupancy = restart
    for field, resource, limit in find_lowered_daemon_limits(before, after):
        usage = occupancy.daemons.get(field, Usage())
        used = usage.memory if resource == "memory" else usage.pids
        if used is not None and limit < used * _HEADROOM:
            message = (
                f"{field}.{resource} would limit {after.get(f'{field}Cgroup')} to "
                f"{amounts.format_amount(resource, limit)}, and its daemons use "
                f"{amounts.format_amount(resource, used)}. Reserve well over "
                f"{amounts.format_amount(resource, used * _HEADROOM)}, or do not enforce it"
            )
            yield PodRisk("reservation-below-use", (field, resource), message, occupancy.pods)


def _find_enforced_limit(config: Effective, field: str, resource: str) -> Fraction:
    """Return the limit on a reservation's cgroup, or zero if it has none."""
    enforced = amounts.is_enforced(config, _ENFORCEMENT_ENTRIES[field])
    return amounts.read_quantity(config.get(field, resource, default="0") if enforced else "0")
