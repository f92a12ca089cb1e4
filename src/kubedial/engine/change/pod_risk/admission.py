"""Finds the pods that the kubelet would reject. It admits all running pods again at each start."""

from collections import defaultdict

from kubedial.engine.change.pod_risk import amounts
from kubedial.engine.change.pod_risk.occupancy import Restart, Risks, report_risk
from kubedial.engine.names import dotted_sysctl
from kubedial.engine.release import Release

# The sysctls that a pod may set without being listed, by the first release that allows them.
_SAFE_SYSCTLS = dict.fromkeys(
    (
        "kernel.shm_rmid_forced",
        "net.ipv4.ip_local_port_range",
        "net.ipv4.ip_local_reserved_ports",
        "net.ipv4.ip_unprivileged_port_start",
        "net.ipv4.ping_group_range",
        "net.ipv4.tcp_fin_timeout",
        "net.ipv4.tcp_keepalive_intvl",
        "net.ipv4.tcp_keepalive_probes",
        "net.ipv4.tcp_keepalive_time",
        "net.ipv4.tcp_syncookies",
    ),
    Release(1, 29),
) | {
    "net.ipv4.tcp_rmem": Release(1, 32),
    "net.ipv4.tcp_wmem": Release(1, 32),
    "net.ipv4.tcp_notsent_lowat": Release(1, 37),
    "net.ipv4.tcp_slow_start_after_idle": Release(1, 37),
}


def predict(restart: Restart) -> Risks:
    yield from _check_placement(restart)
    yield from _check_slots(restart)
    yield from _check_requests(restart)
    yield from _check_sysctls(restart)
    yield from _check_features(restart)
    yield from _check_static_pods(restart)


def _check_placement(restart: Restart) -> Risks:
    misplaced = (pod for pod in restart.occupancy.pods if not pod.fits_node)
    message = (
        "any restart rejects pods whose selector, affinity or tolerations no longer fit the node"
    )
    return report_risk(misplaced, "pod-misplaced", (), message)


def _check_slots(restart: Restart) -> Risks:
    room, field = amounts.count_slots(restart.after, restart.facts)
    pods = restart.occupancy.pods
    message = f"{field} leaves room for {room} of the {len(pods)} pods on the node"
    return report_risk(pods[max(room, 0) :], "pod-slots", (field,), message)


def _check_requests(restart: Restart) -> Risks:
    _, after, facts, occupancy = restart
    for resource in ("cpu", "memory", "ephemeral-storage"):
        total = amounts.find_allocatable(after, resource, facts, occupancy)
        requested = sum(pod.requests.get(resource, 0) for pod in occupancy.pods)
        if total is None or requested <= total:
            continue
        room, rejected = total, []
        for pod in occupancy.pods:
            request = pod.requests.get(resource, 0)
            if request > room:
                rejected.append(pod)
            else:
                room -= request
        message = amounts.describe_shortage(resource, total, "the pods request", requested)
        field = amounts.find_main_reservation(after, resource)
        yield from report_risk(rejected, "pod-requests", field, message)


def _check_sysctls(restart: Restart) -> Risks:
    after, pods = restart.after, restart.occupancy.pods
    patterns = [dotted_sysctl(each) for each in after.get("allowedUnsafeSysctls", default=())]

    def is_allowed(name: str) -> bool:
        safe = name in _SAFE_SYSCTLS and _SAFE_SYSCTLS[name] <= after.release
        return safe or any(
            name.startswith(each[:-1]) if each.endswith("*") else name == each for each in patterns
        )

    denied = {name for pod in pods for name in pod.sysctls if not is_allowed(dotted_sysctl(name))}
    rejected = (pod for pod in pods if denied.intersection(pod.sysctls))
    message = f"allowedUnsafeSysctls would not allow {', '.join(sorted(denied))}"
    return report_risk(rejected, "pod-sysctls", ("allowedUnsafeSysctls",), message)


def _check_features(restart: Restart) -> Risks:
    before, after, _, occupancy = restart
    if before and before.gates == after.gates:
        return
    users = defaultdict(list)
    for pod in occupancy.pods:
        for feature in pod.features():
            users[feature].append(pod)
    for feature, pods in users.items():
        # A release without the gate either lacks the feature or always has it.
        if after.gates.get(feature.gate, True) or (before and not before.gates.get(feature.gate)):
            continue
        message = f"without the gate {feature.gate}, a pod with {feature.name} {feature.loss}"
        yield from report_risk(pods, "pod-features", ("featureGates", feature.gate), message)


def _check_static_pods(restart: Restart) -> Risks:
    before, after, _, occupancy = restart
    for field in ("staticPodPath", "staticPodURL"):
        if before and before.get(field) and before.get(field) != after.get(field):
            message = f"a new {field} stops the static pods that the new source lacks"
            static = (pod for pod in occupancy.pods if pod.static)
            yield from report_risk(static, "pod-static-source", (field,), message)
