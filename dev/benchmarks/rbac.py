"""What our roles and bindings cost the API server's other clients.

Run as root: python -m benchmarks.rbac [NODES]

Two API servers run side by side, and only one has our objects. A client that has nothing to do
with kubedial reads a ConfigMap from each in turn, so that both meet the same machine.
"""

import statistics
import time
from collections.abc import Sequence

import click

from benchmarks.fleet import for_each
from kubedial.api.core import CONFIG_MAPS
from kubedial.api.install import rbac
from kubedial.api.meta import ObjectMeta
from kubedial.fleet.rollout.configz_grants import MAX_GRANTS
from kubedial.kube.client import Client, build_path
from sandbox import Sandbox, product

_REQUESTS = 3000
_WARM_UP = 300
_PATH = build_path(CONFIG_MAPS.within("default"), "theirs")


def _other_client(cluster: Sandbox) -> Client:
    """Return a client with a RoleBinding, which is checked after every ClusterRoleBinding."""
    cluster.kubectl("create", "configmap", "theirs")
    cluster.kubectl("create", "serviceaccount", "theirs")
    cluster.kubectl("create", "role", "theirs", "--verb=get", "--resource=configmaps")
    cluster.kubectl(
        "create", "rolebinding", "theirs", "--role=theirs", "--serviceaccount=default:theirs"
    )
    cluster.stop_controllers()
    return Client.connect(str(product.write_kubeconfig(cluster, "default", "theirs")))


def _provision(client: Client, node: str) -> None:
    metadata = ObjectMeta(name=rbac.NODE_ROLE_PREFIX + node, labels=rbac.MANAGED)
    client.create(rbac.ROLES, rbac.node_role(node, metadata))
    client.create(rbac.ROLE_BINDINGS, rbac.node_role_binding(node, metadata))


def _grant(client: Client, node: str) -> None:
    metadata = ObjectMeta(name=rbac.GRANT_PREFIX + node, labels=rbac.MANAGED)
    client.create(rbac.CLUSTER_ROLES, rbac.configz_role(node, metadata))
    binding = rbac.node_role_binding(node, metadata, rbac.CLUSTER_ROLES.kind)
    client.create(rbac.CLUSTER_ROLE_BINDINGS, binding)


def _compare(what: str, clients: Sequence[Client]) -> None:
    samples: list[list[float]] = [[] for _ in clients]
    turns = list(zip(clients, samples, strict=True))
    for _ in range(_WARM_UP + _REQUESTS):
        turns.reverse()  # Neither always goes first.
        for client, seconds in turns:
            began = time.perf_counter()
            client.request("GET", _PATH)
            seconds.append(time.perf_counter() - began)
    without, ours = (1000 * statistics.median(each[_WARM_UP:]) for each in samples)
    click.echo(f"  {what:<52}{ours:6.2f} ms  {ours / without:5.2f} x without ({without:.2f} ms)")


@click.command()
@click.argument("size", type=click.IntRange(MAX_GRANTS, 9999), default=5000)
def main(size: int) -> None:
    """Measure with the objects of SIZE nodes."""
    names = [f"node-{number:04}" for number in range(size)]
    click.echo(f"Another client's request, with the RBAC of {size} nodes")
    with Sandbox("rbac-without") as without, Sandbox("rbac-with") as cluster:
        clients, admin = (
            [_other_client(each) for each in (without, cluster)],
            product.connect(cluster),
        )
        _compare("nothing of ours yet", clients)
        product.install_crds(cluster)
        for_each(lambda node: _provision(admin, node), names)
        _compare("at rest: a RoleBinding for each node", clients)
        for_each(lambda node: _grant(admin, node), names[:MAX_GRANTS])
        _compare(f"in a rollout: {MAX_GRANTS} grants of /configz as well", clients)
        for_each(lambda node: _grant(admin, node), names[MAX_GRANTS:])
        _compare("if every node kept its grant, which none does", clients)


if __name__ == "__main__":
    main()
