"""Every node's kubelet, for the commands that work with or without kubedial in the cluster."""

import contextlib
from typing import NamedTuple

from kubedial.api.core import NODES, Node
from kubedial.api.nodeconfig import NODE_CONFIGS
from kubedial.api.report import NODE_REPORTS
from kubedial.api.running import active_revisions, speaks_for
from kubedial.cli.printing.terminal import print_note
from kubedial.cli.reading.snapshot import no_such_node, read_history, read_kubeadm_text
from kubedial.engine.layers import File
from kubedial.engine.redaction import redact_file
from kubedial.engine.release import Release
from kubedial.engine.schema import schema_for
from kubedial.errors import KubedialError
from kubedial.fleet.kubelets import KUBEADM_CONFIG_MAP, Kubelet, from_configz
from kubedial.kube.client import Client
from kubedial.kube.configz import Limits, Unread, read_each_configz
from kubedial.kube.errors import DeniedError, NotInstalledError


class Kubelets(NamedTuple):
    nodes: list[Node]
    known: list[Kubelet]
    unknown: dict[str, str]
    """Why each of the other nodes could not be read."""


def read_kubelets(client: Client, name: str | None = None) -> Kubelets:
    """Of all nodes, or of one. From its agent's report if there is one, and else from /configz."""
    query = {} if name is None else {"fieldSelector": f"metadata.name={name}"}
    if name is not None and not (name and client.find(NODES, name)):
        raise no_such_node(name)
    found = Kubelets(client.list(NODES, **query).items, [], {})
    with contextlib.suppress(NotInstalledError, DeniedError):
        _add_reported(client, found, query)
    seen = {*found.unknown, *(kubelet.name for kubelet in found.known)}
    others = [node for node in found.nodes if node.metadata.name not in seen]
    for node, shown in read_each_configz(client, others, Limits()):
        try:
            release = _release(node.status.node_info.kubelet_version)
            if isinstance(shown, Unread):
                raise KubedialError(shown.message)
            found.known.append(from_configz(node, release, shown))
        except KubedialError as error:
            found.unknown[node.metadata.name] = error.message
    found.known.sort(key=lambda kubelet: kubelet.name)
    return found


def read_kubelet(client: Client, name: str) -> Kubelet:
    found = read_kubelets(client, name)
    if not found.known:
        reason = found.unknown.get(name, "it has left the cluster")
        fix = "Try again when it is Ready, or give its files with --config."
        raise KubedialError(f"cannot read the configuration of node {name}: {reason}", fix)
    return found.known[0]


def read_kubeadm_config(client: Client) -> File | None:
    """Redacted, as the nodes' reports are."""
    try:
        text = read_kubeadm_text(client)
    except DeniedError:
        print_note("you may not read kube-system/kubelet-config, so kubeadm is left out of account")
        return None
    return redact_file(File(KUBEADM_CONFIG_MAP, text.encode())) if text else None


def _add_reported(client: Client, found: Kubelets, query: dict[str, str]) -> None:
    reports = {each.metadata.name: each.status for each in client.list(NODE_REPORTS, **query).items}
    configs = {each.metadata.name: each for each in client.list(NODE_CONFIGS, **query).items}
    history = read_history(client)
    for node in found.nodes:
        name = node.metadata.name
        report, config = reports.get(name), configs.get(name)
        if report and report.layers and config and speaks_for(config, node):
            try:
                release = _release(report.kubelet_version)
                active = active_revisions(config, history)
            except KubedialError as error:
                found.unknown[name] = error.message
            else:
                layers, ref = report.layers.layers(), config.status.active
                found.known.append(Kubelet(node, release, layers, tuple(active), report.facts, ref))


def _release(version: str) -> Release:
    release = Release.parse(version)
    schema_for(release)  # Raises for one that is too old.
    return release
