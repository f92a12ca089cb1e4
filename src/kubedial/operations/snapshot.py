"""Reads the fleet, its profiles and the controller's Lease once, for a command."""

import contextlib
from collections.abc import Iterable, Sequence

from kubedial.api.core import CONFIG_MAPS, LEASES, NAMESPACES, NODES, ConfigMap, Lease, Node
from kubedial.api.history import REVISIONS
from kubedial.api.install.rbac import CONTROLLER, MANAGED_SELECTOR
from kubedial.api.meta import NAMESPACE, ObjectT, Resource
from kubedial.api.nodeconfig import NODE_CONFIGS, is_frozen
from kubedial.api.profile import (
    CAP_ANNOTATION,
    FINALIZER,
    PROFILES,
    KubeletProfile,
    format_unblock_command,
)
from kubedial.api.running import History
from kubedial.engine.words import find_nearest, format_list
from kubedial.errors import KubedialError, UsageError
from kubedial.fleet.model.nodes import Fleet, build_fleet_node
from kubedial.kube.client import Client
from kubedial.kube.election import is_held
from kubedial.kube.errors import DeniedError, NotFoundError, RequestError
from kubedial.operations.background import run_in_background

NO_CONTROLLER = "no controller is running, so nothing is rolled out"
START_CONTROLLER = "Start one with `kubedial controller`, or deploy it: kubedial manifests --help"


class NoSuchNodeError(KubedialError):
    def __init__(self, name: str) -> None:
        super().__init__(f"there is no node {name!r}", "`kubectl get nodes` lists the nodes.")


class NoSuchProfileError(KubedialError):
    def __init__(self, name: str, existing: Iterable[str]) -> None:
        near = find_nearest(name, existing)
        fix = f"Did you mean {near}?" if near else "`kubedial status` lists the profiles."
        super().__init__(f"there is no profile {name!r}", fix)


def read_fleet(
    client: Client, *, with_history: bool, coming: Iterable[KubeletProfile] = ()
) -> Fleet:
    """Read the fleet, and also the ConfigMaps of the `coming` profiles, which are not in it yet."""
    # This request goes first and alone, so that missing CRDs or credentials are the error shown.
    profiles = client.list(PROFILES).items
    nodes = run_in_background(lambda: client.list(NODES))
    listing = run_in_background(lambda: client.list(NODE_CONFIGS))
    namespace = client.find(NAMESPACES, NAMESPACE)
    history = read_history(client) if with_history else {}
    configs = {each.metadata.name: each for each in listing.result().items}
    members = (
        build_fleet_node(node, configs.get(node.metadata.name)) for node in nodes.result().items
    )
    settings = namespace.metadata.annotations if namespace else {}
    return Fleet(
        now=client.now(),
        nodes={member.name: member for member in members},
        profiles={profile.metadata.name: profile for profile in profiles},
        history=history,
        config_maps=_read_sources(client, [*profiles, *coming]),
        frozen=is_frozen(settings),
        cap=settings.get(CAP_ANNOTATION, ""),
    )


def _read_sources(
    client: Client, profiles: list[KubeletProfile]
) -> dict[str, dict[str, ConfigMap]]:
    found = {}
    for namespace in {each.spec.config_map.namespace for each in profiles if each.spec.config_map}:
        with contextlib.suppress(DeniedError):
            listing = client.list(CONFIG_MAPS.within(namespace))
            found[namespace] = {each.metadata.name: each for each in listing.items}
    return found


def read_history(client: Client) -> History:
    stored = client.list(REVISIONS, labelSelector=MANAGED_SELECTOR).items
    return {each.data.key: each.data for each in stored}


def read_profile(client: Client, name: str) -> KubeletProfile:
    if name and (profile := client.find(PROFILES, name)):
        return profile
    raise NoSuchProfileError(name, (each.metadata.name for each in client.list(PROFILES).items))


def read_node(client: Client, name: str) -> Node:
    if name and (node := client.find(NODES, name)):
        return node
    raise NoSuchNodeError(name)


def list_nodes(client: Client, resource: Resource[ObjectT], selector: str) -> list[ObjectT]:
    """Return one node or more. The API server parses the selector, as it does for kubectl."""
    try:
        nodes = client.list(resource, labelSelector=selector).items
    except RequestError as error:
        if not selector or isinstance(error, NotFoundError):
            raise
        fix = "Write it as for kubectl, such as: -l 'pool=dense,zone in (a,b)'"
        raise UsageError(f"{selector!r} is not a label selector: {error.message}", fix) from None
    if not nodes:
        message = f"no node has the labels {selector}" if selector else "the cluster has no nodes"
        raise KubedialError(message, "`kubectl get nodes --show-labels` lists the nodes.")
    return nodes


def choose_nodes(client: Client, fleet: Fleet, names: Sequence[str], selector: str) -> list[str]:
    """Return the nodes that the operator named or selected, or none if neither was given."""
    if names and selector:
        raise UsageError("both names and -l choose the nodes", "Give only one of the two.")
    if unknown := [name for name in names if name not in fleet.nodes]:
        raise NoSuchNodeError(unknown[0])
    if selector:
        names = [node.metadata.name for node in list_nodes(client, NODES, selector)]
    return [name for name in dict.fromkeys(names) if name in fleet.nodes]


def read_lease(client: Client) -> Lease | None:
    return client.find(LEASES.within(NAMESPACE), CONTROLLER)


def is_controller_running(client: Client) -> bool:
    lease = read_lease(client)  # This comes first, because its reply sets the client's clock.
    return is_held(lease, client.now())


def advise_without_controller(profiles: Iterable[KubeletProfile]) -> str:
    """Return what to do when no controller runs, also about the deletions that wait for one."""
    deleting = (each.metadata for each in profiles if each.metadata.deletion_timestamp)
    names = [meta.name for meta in deleting if FINALIZER in meta.finalizers]
    if not names:
        return START_CONTROLLER
    command = format_unblock_command(" ".join(f"kp/{name}" for name in names))
    return (
        f"{START_CONTROLLER}. The deletion of {format_list(names)} waits for it. To finish that "
        f"and leave the nodes as they are: {command}"
    )
