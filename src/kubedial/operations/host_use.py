"""Reads what the nodes' hosts use: from their agents' reports, or else from their kubelets."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import timedelta

from kubedial.api.core import PODS, Node, Pod
from kubedial.fleet.model.capacity import Measurement, is_windows
from kubedial.fleet.model.reported_config import AgentReports
from kubedial.kube.client import Client
from kubedial.kube.configz import Limits, ask_each_node
from kubedial.kube.summary import Summary, read_summary

_SILENT_AFTER = timedelta(days=1)


def measure_hosts(
    client: Client, nodes: Iterable[Node], agents: AgentReports, limits: Limits, *, brief: bool
) -> dict[str, Measurement]:
    """Return a measurement for each node. `brief` asks the kubelets only for CPU and memory."""
    found, to_ask = {}, []
    for node in nodes:
        name = node.metadata.name
        found[name] = _find_reported(client, node, agents)
        if found[name].source != "agent" and node.ready and not is_windows(node):
            to_ask.append(node)

    def ask(node: Node) -> Summary | None:
        return read_summary(client, node, limits.timeout, brief=brief)

    for node, summary in ask_each_node(to_ask, limits, ask):
        if summary and (use := summary.compute_host_use()).memory_bytes:
            found[node.metadata.name] = Measurement(use, "kubelet", summary.max_pids)
    return found


def _find_reported(client: Client, node: Node, agents: AgentReports) -> Measurement:
    name = node.metadata.name
    report = agents.reports.get(name) if agents.find_config(node) else None
    if report is None or report.host_use is None:
        return Measurement(max_pids=report.facts.max_pids if report else None)
    written = agents.reported_at[name]
    is_recent = written is not None and client.now() - written < _SILENT_AFTER
    return Measurement(
        report.host_use, "agent" if is_recent else "silent agent", report.facts.max_pids
    )


def read_pods_by_node(client: Client) -> dict[str, list[Pod]]:
    """Return the pods that have not ended."""
    pods = client.list(PODS, fieldSelector="status.phase!=Succeeded,status.phase!=Failed")
    by_node = defaultdict(list)
    for pod in pods.items:
        by_node[pod.spec.node_name].append(pod)
    return by_node
