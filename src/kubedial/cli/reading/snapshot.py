"""One look at the cluster, for the commands that read it."""

import contextlib
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from kubedial.api.core import CONFIG_MAPS, LEASES, NAMESPACES, NODES, ConfigMap, Lease
from kubedial.api.history import REVISIONS
from kubedial.api.meta import NAMESPACE, ObjectT, Resource
from kubedial.api.nodeconfig import NODE_CONFIGS, is_frozen
from kubedial.api.profile import CAP_ANNOTATION, PROFILES, KubeletProfile
from kubedial.api.rbac import CONTROLLER, MANAGED_SELECTOR
from kubedial.api.running import History
from kubedial.cli.reading.background import in_background
from kubedial.engine.diagnoses import nearest
from kubedial.errors import KubedialError, UsageError
from kubedial.fleet.members import Fleet, member_of
from kubedial.kube.client import Client
from kubedial.kube.election import is_held
from kubedial.kube.errors import DeniedError, NotFoundError, RequestError

NO_CONTROLLER = "no controller is running, so nothing is rolled out"
START_CONTROLLER = "Start one with `kubedial controller`, or deploy it: kubedial manifests --help"


def read_fleet(
    client: Client, *, with_history: bool, coming: Iterable[KubeletProfile] = ()
) -> Fleet:
    """`coming` are profiles that are about to be applied, whose ConfigMaps are read as well."""
    # First and alone, so that missing CRDs or credentials are what the operator hears of.
    profiles = client.list(PROFILES).items
    nodes = in_background(lambda: client.list(NODES))
    listing = in_background(lambda: client.list(NODE_CONFIGS))
    namespace = client.find(NAMESPACES, NAMESPACE)
    history = read_history(client) if with_history else {}
    configs = {each.metadata.name: each for each in listing.result().items}
    members = (member_of(node, configs.get(node.metadata.name)) for node in nodes.result().items)
    settings = namespace.metadata.annotations if namespace else {}
    return Fleet(
        now=datetime.now(UTC),
        members={member.name: member for member in members},
        profiles={profile.metadata.name: profile for profile in profiles},
        history=history,
        config_maps=_config_maps(client, [*profiles, *coming]),
        frozen=is_frozen(settings),
        cap=settings.get(CAP_ANNOTATION, ""),
    )


def read_history(client: Client) -> History:
    stored = client.list(REVISIONS, labelSelector=MANAGED_SELECTOR).items
    return {each.data.key: each.data for each in stored}


def read_kubeadm_text(client: Client) -> str | None:
    """What kubeadm writes each node's file from, with any secrets. May raise DeniedError."""
    found = client.find(CONFIG_MAPS.within("kube-system"), "kubelet-config")
    return found.data.get("kubelet") if found else None


def list_nodes(client: Client, resource: Resource[ObjectT], selector: str) -> list[ObjectT]:
    """The API server reads the selector, so that it means what it means to kubectl."""
    try:
        nodes = client.list(resource, labelSelector=selector).items
    except RequestError as error:
        if not selector or isinstance(error, NotFoundError):
            raise
        fix = "Write it as for kubectl, such as: -l 'pool=dense,zone in (a,b)'"
        raise UsageError(f"{selector!r} is not a label selector: {error.message}", fix) from None
    if not nodes:
        message = f"no node has the labels {selector}" if selector else "the cluster has no nodes"
        raise KubedialError(message, "`kubectl get nodes --show-labels` lists them.")
    return nodes


def _config_maps(client: Client, profiles: list[KubeletProfile]) -> dict[str, dict[str, ConfigMap]]:
    found = {}
    for namespace in {each.spec.config_map.namespace for each in profiles if each.spec.config_map}:
        with contextlib.suppress(DeniedError):
            listing = client.list(CONFIG_MAPS.within(namespace))
            found[namespace] = {each.metadata.name: each for each in listing.items}
    return found


def chosen_nodes(client: Client, fleet: Fleet, names: Sequence[str], selector: str) -> list[str]:
    """The nodes that the operator has named or selected. Empty for no choice."""
    if names and selector:
        raise UsageError("both names and -l choose the nodes", "Give only one of the two.")
    if unknown := [name for name in names if name not in fleet.members]:
        raise no_such_node(unknown[0])
    if selector:
        names = [node.metadata.name for node in list_nodes(client, NODES, selector)]
    return [name for name in dict.fromkeys(names) if name in fleet.members]


def read_profile(client: Client, name: str) -> KubeletProfile:
    if name and (profile := client.find(PROFILES, name)):
        return profile
    near = nearest(name, (each.metadata.name for each in client.list(PROFILES).items))
    fix = f"Did you mean {near}?" if near else "`kubedial status` lists the profiles."
    raise KubedialError(f"there is no profile {name!r}", fix)


def no_such_node(name: str) -> KubedialError:
    return KubedialError(f"there is no node {name!r}", "`kubectl get nodes` lists them.")


def read_lease(client: Client) -> Lease | None:
    return client.find(LEASES.within(NAMESPACE), CONTROLLER)


def controller_is_running(client: Client) -> bool:
    return is_held(read_lease(client), datetime.now(UTC))
