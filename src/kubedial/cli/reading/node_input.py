"""A live node as the input of `render`, `explain` and `diff`, from what its agent has reported."""

from msgspec.structs import replace

from kubedial.api.core import NODES
from kubedial.api.history import REVISIONS
from kubedial.api.nodeconfig import NODE_CONFIGS, NodeKubeletConfig, Revision
from kubedial.api.rbac import MANAGED_SELECTOR
from kubedial.api.report import NODE_REPORTS
from kubedial.cli.reading.inputs import Input, NodeSource
from kubedial.cli.reading.snapshot import no_such_node
from kubedial.engine.release import Release
from kubedial.errors import KubedialError
from kubedial.fleet.forecast import composition_of
from kubedial.kube.client import Client


def read_node(source: NodeSource) -> Input:
    client, name = Client.connect(source.kubeconfig, source.context), source.name
    report, config = client.find(NODE_REPORTS, name), client.find(NODE_CONFIGS, name)
    if report is None and client.find(NODES, name) is None:
        raise no_such_node(name)
    if report is None or config is None or report.status.layers is None:
        problem = report.status.problem if report else ""
        raise KubedialError(
            f"node {name} has not reported its configuration{': ' * bool(problem)}{problem}",
            f"It needs an agent, and a running controller: kubedial status {name}",
        )
    reported = report.status
    if source.release:
        reported = replace(reported, kubelet_version=str(source.release))
    active = active_revisions(config, stored_revisions(client)) if source.profiles else []
    composition = composition_of(reported, active, config.status.active)
    return Input(
        name=f"node {name}" if source.profiles else f"node {name} without profiles",
        layers=composition.layers,
        release=Release.parse(reported.kubelet_version),
        facts=reported.facts,
        set_by=composition.profiles,
    )


def stored_revisions(client: Client) -> list[Revision]:
    return [each.data for each in client.list(REVISIONS, labelSelector=MANAGED_SELECTOR).items]


def active_revisions(config: NodeKubeletConfig, stored: list[Revision]) -> list[Revision]:
    assigned = config.spec.assignment.revisions if config.spec.assignment else ()
    known = {(each.profile, each.revision): each for each in (*stored, *assigned)}
    active = config.status.active.revisions if config.status.active else ()
    for ref in active:
        if (ref.profile, ref.revision) not in known:
            raise KubedialError(
                f"node {config.metadata.name} runs {ref.profile}@{ref.revision}, "
                "whose content the cluster no longer has",
                "Apply that profile again, or run this on the node with --config and --config-dir.",
            )
    return [known[ref.profile, ref.revision] for ref in active]
