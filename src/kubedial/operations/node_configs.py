"""Reads the nodes' kubelet configurations: from their agents' reports, or else from /configz."""

from collections.abc import Callable
from typing import NamedTuple

from kubedial.api.core import CONFIG_MAPS, NODES, Node
from kubedial.api.meta import ObjectT, Resource
from kubedial.api.nodeconfig import NODE_CONFIGS
from kubedial.api.report import NODE_REPORTS
from kubedial.convert.kubeadm_rewrite import KUBEADM_CONFIG_MAP
from kubedial.engine.file_redaction import redact_file
from kubedial.engine.layers import File
from kubedial.errors import KubedialError
from kubedial.fleet.model.configz_layers import infer_layers
from kubedial.fleet.model.reported_config import AgentReports, NodeKubelet, parse_node_release
from kubedial.kube.client import Client
from kubedial.kube.configz import ConfigzFailure, Limits, read_each_configz
from kubedial.kube.errors import DeniedError, NotInstalledError
from kubedial.operations.snapshot import read_history, read_node


class Kubelets(NamedTuple):
    nodes: list[Node]
    known: list[NodeKubelet]
    unread: dict[str, str]
    """Why each of the other nodes could not be read."""


def read_agent_reports(client: Client, name: str | None = None) -> AgentReports:
    """Read what all agents have written, or only the agent of one node."""

    def read(resource: Resource[ObjectT]) -> list[ObjectT]:
        found = [client.find(resource, name)] if name else client.list(resource).items
        return list(filter(None, found))

    return AgentReports(read(NODE_REPORTS), read(NODE_CONFIGS), read_history(client).values())


def read_reported_kubelet(client: Client, name: str) -> NodeKubelet:
    """Read one node from its agent's report, which alone says where each value came from."""
    agents = read_agent_reports(client, name)
    if kubelet := agents.find_kubelet(read_node(client, name)):
        return kubelet
    problem = agents.reports[name].problem if name in agents.reports else ""
    raise KubedialError(
        f"node {name} has not reported its configuration{problem and f': {problem}'}",
        f"It needs an agent and a running controller. Check both: kubedial status {name}",
    )


def read_kubelets(client: Client, name: str | None = None) -> Kubelets:
    """Read all nodes, or one, whether or not kubedial is installed."""
    nodes = client.list(NODES).items if name is None else [read_node(client, name)]
    try:
        agents = read_agent_reports(client, name)
    except (NotInstalledError, DeniedError):
        agents = AgentReports()
    return read_kubelets_of(client, nodes, agents)


def read_kubelets_of(client: Client, nodes: list[Node], agents: AgentReports) -> Kubelets:
    known, unreported, unread = [], [], {}
    for node in nodes:
        try:
            if kubelet := agents.find_kubelet(node):
                known.append(kubelet)
            else:
                unreported.append(node)
        except KubedialError as error:
            unread[node.metadata.name] = error.message
    for node, configz in read_each_configz(client, unreported, Limits()):
        try:
            release = parse_node_release(node.status.node_info.kubelet_version)
            if isinstance(configz, ConfigzFailure):
                raise KubedialError(configz.message)
            layers = infer_layers(configz, release)
            known.append(NodeKubelet(node, release, layers, is_reported=False))
        except KubedialError as error:
            unread[node.metadata.name] = error.message
    return Kubelets(nodes, sorted(known, key=lambda kubelet: kubelet.name), unread)


def read_kubelet(client: Client, name: str) -> NodeKubelet:
    _, known, unread = read_kubelets(client, name)
    if not known:
        fix = "Try again when it is Ready, or give its files with --config."
        raise KubedialError(f"cannot read the configuration of node {name}: {unread[name]}", fix)
    return known[0]


def read_kubeadm_text(client: Client) -> str | None:
    """Return what kubeadm writes each node's file from, with any secrets in it."""
    found = client.find(CONFIG_MAPS.within("kube-system"), "kubelet-config")
    return found.data.get("kubelet") if found else None


def read_kubeadm_config(client: Client, on_note: Callable[[str], None]) -> File | None:
    """Return kubeadm's configuration, redacted as the nodes' reports are."""
    try:
        text = read_kubeadm_text(client)
    except DeniedError:
        on_note("you may not read kube-system/kubelet-config, so kubeadm is not considered")
        return None
    return redact_file(File(KUBEADM_CONFIG_MAP, text.encode())) if text else None
