"""A live node as the input of `render`, `explain` and `diff`, from what its agent has reported."""

from msgspec.structs import replace

from kubedial.api.core import NODES
from kubedial.api.nodeconfig import NODE_CONFIGS
from kubedial.api.report import NODE_REPORTS
from kubedial.api.running import active_revisions
from kubedial.cli.options.cluster import connect
from kubedial.cli.reading.inputs import Input, NodeSource
from kubedial.cli.reading.snapshot import no_such_node, read_history
from kubedial.engine.release import Release
from kubedial.errors import KubedialError
from kubedial.fleet.forecast import composition_of


def read_node(source: NodeSource) -> Input:
    client, name = connect(source.kubeconfig, source.context), source.name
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
    active = active_revisions(config, read_history(client)) if source.profiles else []
    composition = composition_of(reported, active, config.status.active)
    return Input(
        name=f"node {name}" if source.profiles else f"node {name} without profiles",
        layers=composition.layers,
        release=Release.parse(reported.kubelet_version),
        facts=reported.facts,
        set_by=composition.profiles,
    )
