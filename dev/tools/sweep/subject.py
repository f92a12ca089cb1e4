"""One node of the sweep, on which profiles are tried one after another."""

import json
import secrets
import time
from pathlib import Path
from typing import NamedTuple

from kubedial.api.meta import find_condition
from kubedial.api.profile import PROFILES, KubeletProfile, Reason
from kubedial.kube.client import Client
from sandbox import Sandbox, SandboxError, product, wait_for
from tools.sweep import pods
from tools.sweep.cases import RELEASE, Group, build_config
from tools.sweep.checks import Checker
from tools.sweep.results import Outcome, Result

SOAK = "15s"
"""Longer than the 10 s between two rounds of the kubelet's eviction manager."""

_TO_DECIDE = 600
_TO_REMOVE = 180
_CONFIG = "/var/lib/kubelet/config.yaml"
# The node shares the host's memory, and some of these values have never been run by anyone.
_MEMORY_LIMIT = ("/etc/systemd/system/kubelet.service.d/30-sweep.conf", "[Service]\nMemoryMax=1G\n")
# A reservation can be enforced only on a cgroup that every controller has. Under cgroup v1, systemd
# makes only those that it needs.
_MAKE_CGROUPS = """
for each in /sys/fs/cgroup/*/tasks; do
  [ ! -e "$each" ] || mkdir -p "${each%/tasks}/system.slice/containerd.service"
done
"""


class Verdict(NamedTuple):
    outcome: Outcome
    reason: str
    message: str


def read_verdict(profile: KubeletProfile) -> Verdict | None:
    """Return what kubedial says of a profile with one node, once that is final."""
    status = profile.status
    ready = find_condition(status.conditions, "Ready")
    if ready is None:
        return None
    if ready.reason in (Reason.PROMOTED, Reason.VALUES_NOT_APPLIED):
        return Verdict(Outcome.PROMOTED, ready.reason, ready.message)
    if ready.reason == Reason.INVALID_CONFIGURATION:
        return Verdict(Outcome.INVALID, ready.reason, ready.message)
    if status.failure:
        return Verdict(Outcome.REFUSED, status.failure.cause.reason, status.failure.cause.message)
    outcome = {Reason.INCONCLUSIVE.value: Outcome.UNDONE, Reason.NODES_HELD.value: Outcome.HELD}
    # NodeUnhealthy is about the node, which may still be settling after the last profile.
    if ready.reason in outcome and status.problems[0].reason != "NodeUnhealthy":
        return Verdict(outcome[ready.reason], status.problems[0].reason, status.problems[0].message)
    return None


class SweepNode:
    def __init__(self, cluster: Sandbox, name: str) -> None:
        """Add the node, and wait until it has its agent and its pods."""
        self._cluster = cluster
        # Some values make a kubelet flood the API server, which all the nodes share.
        self._client = Client.connect(str(cluster.kubeconfig), timeout=_TO_REMOVE)
        self._node = node = cluster.add_node(name, str(RELEASE))
        node.write(_CONFIG, f"{node.read(_CONFIG)}allowedUnsafeSysctls: [{pods.UNSAFE_SYSCTL}]\n")
        node.write(*_MEMORY_LIMIT)
        node.run("systemctl", "daemon-reload")
        node.run("systemctl", "restart", "kubelet")
        cluster.configz(name)
        # By default a node refuses the fields that open it up, and they would never be tried.
        product.allow(node, "*")
        product.install_agent(cluster, node)
        node.run("sh", "-c", _MAKE_CGROUPS)
        manifests = pods.residents(name)
        apply = ("apply", "--server-side", "--validate=false", f"--namespace={name}", "-f-")
        cluster.kubectl(*apply, input=manifests)
        node.write("/etc/kubernetes/manifests/static.json", json.dumps(pods.static_pod(name)))
        self._checker = Checker(cluster, node)
        if problem := self._checker.damage():
            raise SandboxError(f"node {name} does not work before any change: {problem}")

    def try_out(self, group: Group) -> Result:
        """Apply a profile, check the node, delete the profile, and check the node's pods again."""
        name = f"{self._node.name}-{secrets.token_hex(3)}"
        began, run = time.monotonic(), product.read_kubelet_run(self._node)
        text = product.profile(
            name, build_config(group), SOAK, nodeSelector=None, nodeNames=[self._node.name]
        )
        self._client.create(PROFILES, json.loads(text))
        outcome, reason, message = self._await_verdict(name)
        restarted = product.read_kubelet_run(self._node) != run
        if restarted and outcome is Outcome.REFUSED:
            outcome = Outcome.UNDONE
        if outcome is not Outcome.WRONG:
            # A kubelet that has run all along, unchanged, has shown already that it starts pods.
            damage = self._checker.damage() if restarted else ""
            if damage := damage or self._remove(name):
                outcome, message = Outcome.WRONG, f"{outcome}, but {damage}"
        return Result(
            cases=tuple(case.name for case in group),
            outcome=outcome,
            reason=reason,
            message=message,
            restarted=restarted,
            seconds=round(time.monotonic() - began),
        )

    def retire(self, evidence: Path) -> Path:
        """Save the journal and the API objects of a node that is damaged, and remove the node."""
        name, kubectl = self._node.name, self._cluster.kubectl
        file = evidence / f"{name}.log"
        journal = self._node.run("journalctl", "--output=short-precise", "-n20000", check=False)
        objects = kubectl("get", "pods,events", f"--namespace={name}", "--output=yaml")
        file.write_text(f"{journal.stdout}\n{objects}")
        self._node.cut_power()
        kubectl("delete", "node", name)
        return file

    def _await_verdict(self, name: str) -> Verdict:
        try:
            return wait_for(
                lambda: read_verdict(self._client.get(PROFILES, name)), "a verdict", _TO_DECIDE
            )
        except SandboxError as error:
            status = product.node_status(self._client, self._node.name)
            return Verdict(Outcome.WRONG, status.state, f"{error}: {status.error}")

    def _remove(self, name: str) -> str:
        """Delete the profile, and return what went wrong, or nothing."""
        self._client.patch(PROFILES, name, {"spec": {"rollout": {"soak": "0s"}}})
        self._client.delete(PROFILES, name)
        try:
            wait_for(lambda: not self._client.find(PROFILES, name), "its removal", _TO_REMOVE)
            return self._checker.lost_pods()
        except SandboxError as error:
            return f"{error}: {product.node_status(self._client, self._node.name).error}"
