"""Takes an audit: reads every node's /configz, and whatever else the operator may read."""

import contextlib
from collections.abc import Callable, Iterable
from typing import Any

from kubedial.api.nodeconfig import NODE_CONFIGS
from kubedial.audit.builder import AuditBuilder
from kubedial.audit.nodes import ADDRESSED_NODES
from kubedial.audit.results import Audit
from kubedial.engine.release import Release
from kubedial.fleet.model.reported_config import AgentReports
from kubedial.kube.client import Client
from kubedial.kube.configz import ConfigzFailure, Limits, read_each_configz
from kubedial.kube.errors import ClusterError, DeniedError, NotInstalledError
from kubedial.operations.host_use import measure_hosts, read_pods_by_node
from kubedial.operations.node_configs import read_agent_reports, read_kubeadm_text
from kubedial.operations.snapshot import list_nodes


def take_audit(
    client: Client,
    selector: str,
    target: Release | None,
    limits: Limits,
    track: Callable[[Iterable[Any], int], Iterable[Any]],
    *,
    with_pools: bool,
) -> Audit:
    """Audit the selected nodes. Their answers pass through `track`, which shows the progress.

    The pools' capacity takes a list of every pod, so it is added only `with_pools`.
    """
    # This request goes first, so that bad credentials are the error shown.
    nodes = {node.metadata.name: node for node in list_nodes(client, ADDRESSED_NODES, selector)}
    agents, kubeadm, skipped = AgentReports(), None, []
    with contextlib.suppress(NotInstalledError, DeniedError):
        try:
            agents = read_agent_reports(client)
        except DeniedError:
            # The server denies access even to a kind that does not exist. If so, this raises.
            client.request("GET", f"/apis/{NODE_CONFIGS.api_version}")
            skipped.append("the agents' reports: you may not list them in kubedial-system")
    try:
        kubeadm = read_kubeadm_text(client)
    except DeniedError:
        skipped.append("kubeadm's ConfigMap: you may not read kube-system/kubelet-config")
    builder = AuditBuilder(agents, kubeadm, target, skipped)
    answering = set()
    for asked, answer in track(read_each_configz(client, list(nodes.values()), limits), len(nodes)):
        if isinstance(answer, ConfigzFailure):
            builder.add_unread(nodes[asked.metadata.name], *answer)
        else:
            builder.add(nodes[asked.metadata.name], answer)
            answering.add(asked.metadata.name)
    # A kubelet that did not answer is not asked for the summary that an agent has not given.
    measuring = {name for name, report in agents.reports.items() if report.host_use}
    known = (node for name, node in nodes.items() if name in answering or name in measuring)
    measured = measure_hosts(client, known, agents, limits, brief=True)
    pods = None
    try:
        pods = read_pods_by_node(client) if with_pools else None
    except DeniedError:
        builder.skip("the pools' capacity: you may not list pods")
    except ClusterError as error:  # So long a list may time out, which must not cost the audit.
        builder.skip(f"the pools' capacity: {error.message}")
    return builder.finish(client.now(), client.server, selector, measured, pods)
