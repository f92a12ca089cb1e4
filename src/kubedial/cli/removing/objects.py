"""Delete what the manifests and the controller have put into the API."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from kubedial.api import rbac
from kubedial.api.core import NODES, PODS, Pod
from kubedial.api.grants import CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES, GRANT_PREFIX
from kubedial.api.installer import INSTALLER
from kubedial.api.manifests import manifests
from kubedial.api.meta import NAMESPACE, Object, Resource
from kubedial.api.nodeconfig import AGENT_LABEL
from kubedial.api.profile import FINALIZER, PROFILES, KubeletProfile
from kubedial.fleet.marks import node_patch
from kubedial.fleet.members import member_of
from kubedial.kube.client import Client
from kubedial.kube.errors import NotFoundError

T = TypeVar("T")

WHAT_GOES = f"the CRDs, their RBAC, and the namespace {NAMESPACE} with all in it are deleted"

_DAEMON_SETS = Resource("apps/v1", "DaemonSet", "daemonsets", Object, NAMESPACE)
_WAIT_SECONDS = 60
_POLL = 0.5


def delete_profile(client: Client, name: str, *, revert: bool) -> KubeletProfile | None:
    """Returns the profile if the controller has yet to let go of it."""
    with contextlib.suppress(NotFoundError):
        policy = {"spec": {"deletionPolicy": "Revert" if revert else "Retain"}}
        client.patch(PROFILES, name, policy)
        client.delete(PROFILES, name)
        profile = client.get(PROFILES, name)
        if revert:
            return profile
        # Retaining needs no controller, and there may be none.
        others = [each for each in profile.metadata.finalizers if each != FINALIZER]
        client.patch(PROFILES, name, {"metadata": {"finalizers": others}})
    return None


def keep_installer_away(client: Client, nodes: Sequence[str]) -> None:
    if client.find(_DAEMON_SETS, INSTALLER):
        for name in nodes:
            client.patch(NODES, name, {"metadata": {"labels": {AGENT_LABEL: "false"}}})
        _await_installers(client, nodes)


def delete_installer(client: Client) -> None:
    _delete(client, _DAEMON_SETS, INSTALLER)
    _await_installers(client, None)


def _await_installers(client: Client, nodes: Sequence[str] | None) -> None:
    """One that is still there could install again, or make its node refuse a restart."""

    def remaining() -> list[Pod]:
        pods = client.list(PODS.within(NAMESPACE)).items
        ours = (pod for pod in pods if pod.metadata.name.startswith(INSTALLER))
        return [pod for pod in ours if nodes is None or pod.spec.node_name in nodes]

    _until_none(remaining)


def _until_none(remaining: Callable[[], list[T]]) -> list[T]:
    """Returns what is left when the time is up."""
    deadline = time.monotonic() + _WAIT_SECONDS
    while (left := remaining()) and time.monotonic() < deadline:
        time.sleep(_POLL)
    return left


def delete_all(client: Client, say: Callable[[str], None]) -> None:
    _unmark_nodes(client)
    listed = [(_resource(each), each["metadata"]["name"]) for each in manifests(None)]
    # The controller's rights are among these, so after them it can add no more.
    for resource, name in listed:
        _delete(client, resource, name)
    for resource, name in list(_unlisted(client)):
        _delete(client, resource, name)
    for resource, name in _until_none(lambda: [each for each in listed if client.find(*each)]):
        say(f"Kubernetes is still deleting {resource.kind} {name}")


def _unmark_nodes(client: Client) -> None:
    for node in client.list(NODES).items:
        name = node.metadata.name
        if patch := node_patch(member_of(node, None), goals=()):
            client.patch(NODES, name, patch)
        if AGENT_LABEL in node.metadata.labels:
            client.patch(NODES, name, {"metadata": {"labels": {AGENT_LABEL: None}}})


def _unlisted(client: Client) -> Iterator[tuple[Resource[Any], str]]:
    """What depends on the nodes, or on the options that the manifests were printed with."""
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


def _resource(manifest: dict[str, Any]) -> Resource[Object]:
    kind = manifest["kind"]
    plural = f"{kind[:-1]}ies" if kind.endswith("y") else f"{kind}s"
    namespace = manifest["metadata"].get("namespace", "")
    return Resource(manifest["apiVersion"], kind, plural.lower(), Object, namespace)


def _delete(client: Client, resource: Resource[Any], name: str) -> None:
    with contextlib.suppress(NotFoundError):
        client.delete(resource, name)
