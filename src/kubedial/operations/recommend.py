"""Reads all that `recommend` needs to know of a cluster."""

from kubedial.advice.survey import Survey
from kubedial.api.core import NODES
from kubedial.api.profile import PROFILES
from kubedial.fleet.model.capacity import is_windows
from kubedial.fleet.model.nodes import build_fleet_node
from kubedial.fleet.model.reported_config import AgentReports
from kubedial.kube.client import Client
from kubedial.kube.configz import Limits
from kubedial.kube.errors import DeniedError, NotInstalledError
from kubedial.operations.host_use import measure_hosts, read_pods_by_node
from kubedial.operations.node_configs import read_agent_reports, read_kubelets_of
from kubedial.operations.snapshot import list_nodes


def take_survey(client: Client, selector: str) -> Survey:
    chosen = list_nodes(client, NODES, selector)
    # A profile's selector is checked against every node, also those that -l leaves out.
    every = [*client.list(NODES).items, *chosen] if selector else chosen
    agents, profiles, skipped = AgentReports(), [], []
    try:
        profiles = client.list(PROFILES).items
        agents = read_agent_reports(client)
    except NotInstalledError:
        pass
    except DeniedError:
        skipped.append("you may not list kubedial's objects, so profiles or agents may be missed")
    try:
        pods = read_pods_by_node(client)
    except DeniedError:
        pods = {}
        skipped.append("you may not list pods, so the advice is not checked against their requests")
    _, kubelets, unread = read_kubelets_of(client, [n for n in chosen if not is_windows(n)], agents)
    readable = [each.node for each in kubelets]
    return Survey(
        nodes={n.metadata.name: build_fleet_node(n, agents.find_config(n)) for n in every},
        kubelets=kubelets,
        measurements=measure_hosts(client, readable, agents, Limits(), brief=False),
        pods=pods,
        profiles=profiles,
        windows=[node.metadata.name for node in chosen if is_windows(node)],
        unread=unread,
        skipped=skipped,
    )
