"""Deletes what the manifests and the controller have put into the API."""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from kubedial.api.core import NODES, PODS, Pod
from kubedial.api.install import rbac
from kubedial.api.install.installer import INSTALLER
from kubedial.api.install.manifests import manifests
from kubedial.api.install.rbac import CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES, GRANT_PREFIX
from kubedial.api.meta import NAMESPACE, Object, Resource
from kubedial.api.nodeconfig import AGENT_LABEL
from kubedial.api.probe import PROBE_NAMESPACE
from kubedial.api.profile import FINALIZER, PROFILES, KubeletProfile
from kubedial.fleet.model.nodes import build_fleet_node
from kubedial.fleet.rollout.node_patches import build_node_patch
from kubedial.kube.client import Client
from kubedial.kube.errors import NotFoundError, NotInstalledError

T = TypeVar("T")

WHAT_IS_DELETED = (
    f"the CRDs, their RBAC, and the namespaces {NAMESPACE} and {PROBE_NAMESPACE} with all in them "
    "are deleted"
)

_DAEMON_SETS = Resource("apps/v1", "DaemonSet", "daemonsets", Object, NAMESPACE)
_TIMEOUT_SECONDS = 60
_POLL_SECONDS = 0.5


def delete_profiles(client: Client, names: Iterable[str], *, revert: bool) -> list[KubeletProfile]:
    """Delete the profiles, and return those that the controller has yet to revert."""
    policy, reverting = {"spec": {"deletionPolicy": "Revert" if revert else "Retain"}}, []
    for name in names:
        with contextlib.suppress(NotFoundError, NotInstalledError):
            client.patch(PROFILES, name, policy)
            client.delete(PROFILES, name)
            profile = client.get(PROFILES, name)
            if revert:
                reverting.append(profile)
            else:  # Retaining needs no controller, and there may be none.
                others = [each for each in profile.metadata.finalizers if each != FINALIZER]
                client.patch(PROFILES, name, {"metadata": {"finalizers": others}})
    return reverting


def exclude_from_installer(client: Client, nodes: Sequence[str]) -> None:
    if client.find(_DAEMON_SETS, INSTALLER):
        for name in nodes:
            client.patch(NODES, name, {"metadata": {"labels": {AGENT_LABEL: "false"}}})
        _await_installers(client, nodes)


def delete_installer(client: Client) -> None:
    _delete(client, _DAEMON_SETS, INSTALLER)
    _await_installers(client, None)


def _await_installers(client: Client, nodes: Sequence[str] | None) -> None:
    """Wait for the installer's pods to go. One could install again, or hold up a restart."""

    def find_remaining() -> list[Pod]:
        pods = client.list(PODS.within(NAMESPACE)).items
        ours = (pod for pod in pods if pod.metadata.name.startswith(INSTALLER))
        return [pod for pod in ours if nodes is None or pod.spec.node_name in nodes]

    _await_none(find_remaining)


def _await_none(find_remaining: Callable[[], list[T]]) -> list[T]:
    """Poll until nothing is left or the time is up, and return what is left."""
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while (left := find_remaining()) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    return left


def delete_all(client: Client, on_progress: Callable[[str], None]) -> None:
    # Without a controller, a profile's finalizer would block the deletion of its CRD for ever.
    with contextlib.suppress(NotInstalledError):
        names = [each.metadata.name for each in client.list(PROFILES).items]
        delete_profiles(client, names, revert=False)
    _unmark_nodes(client)
    listed = [(_build_resource(each), each["metadata"]["name"]) for each in manifests(None)]
    # The controller's RBAC is among these, so afterwards it cannot create more objects.
    for resource, name in listed:
        _delete(client, resource, name)
    for resource, name in list(_find_unlisted(client)):
        _delete(client, resource, name)
    for resource, name in _await_none(lambda: [each for each in listed if client.find(*each)]):
        on_progress(f"Kubernetes is still deleting {resource.kind} {name}")


def _unmark_nodes(client: Client) -> None:
    for node in client.list(NODES).items:
        name = node.metadata.name
        if patch := build_node_patch(build_fleet_node(node, None), awaits_profiles=False):
            client.patch(NODES, name, patch)
        if AGENT_LABEL in node.metadata.labels:
            client.patch(NODES, name, {"metadata": {"labels": {AGENT_LABEL: None}}})


def _find_unlisted(client: Client) -> Iterator[tuple[Resource[Any], str]]:
    """Yield the objects that depend on the nodes, or on the options of `kubedial manifests`."""
    grants: tuple[Resource[Any], ...] = (CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES)
    for kind in grants:
        for grant in client.list(kind, labelSelector=rbac.MANAGED_SELECTOR).items:
            if grant.metadata.name.startswith(GRANT_PREFIX):
                yield kind, grant.metadata.name
    readers: tuple[Resource[Any], ...] = (rbac.ROLE_BINDINGS, rbac.ROLES)
    for kind in readers:
        named = f"metadata.name={rbac.SOURCE_READER}"
        for reader in client.list(kind.within(""), fieldSelector=named).items:
            yield kind.within(reader.metadata.namespace), rbac.SOURCE_READER


def _build_resource(manifest: dict[str, Any]) -> Resource[Object]:
    kind = manifest["kind"]
    plural = f"{kind[:-1]}ies" if kind.endswith("y") else f"{kind}s"
    namespace = manifest["metadata"].get("namespace", "")
    return Resource(manifest["apiVersion"], kind, plural.lower(), Object, namespace)


def _delete(client: Client, resource: Resource[Any], name: str) -> None:
    with contextlib.suppress(NotFoundError):
        client.delete(resource, name)
