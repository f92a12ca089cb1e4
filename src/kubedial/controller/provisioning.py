"""Creates and repairs each node's objects, and its rights to write them and to read /configz."""

from collections.abc import Iterator
from typing import Any

from kubedial.api.core import NODES, Node
from kubedial.api.install import rbac
from kubedial.api.meta import Object, ObjectMeta, OwnerReference
from kubedial.api.running import belongs_to
from kubedial.controller.cache import Cache
from kubedial.controller.fleet_observer import FleetObserver
from kubedial.controller.writer import Write, Writer
from kubedial.fleet.model.nodes import Fleet
from kubedial.fleet.rollout.configz_grants import choose_nodes_to_grant
from kubedial.kube.errors import ConflictError

APPLY_MANIFESTS = (
    "If kubedial has been upgraded, apply `kubedial manifests --image IMAGE` again, "
    "with the options that you installed it with"
)
"""The advice for when the controller itself lacks a right or an object."""

# This limit keeps the setup of a large fleet from delaying a rollback.
_WRITES_PER_PASS = 500


def build_provisioning_writes(observer: FleetObserver, writer: Writer) -> Iterator[Write]:
    due = 0
    for name in sorted(observer.unchecked):
        node = observer.nodes.objects.get(name)
        repairs = list(_find_repairs(observer, node)) if node else []
        if not repairs:
            observer.unchecked.discard(name)
        yield from repairs
        due += sum(map(writer.is_due, repairs))
        if due >= _WRITES_PER_PASS:
            return


def build_grant_writes(observer: FleetObserver, fleet: Fleet) -> Iterator[Write]:
    """Grant and revoke access to /configz. No rollout needs it: values only stay unconfirmed."""
    roles, bindings = caches = observer.configz_roles, observer.configz_bindings
    if not all(cache.current for cache in caches):
        return
    granted = {
        name.removeprefix(rbac.GRANT_PREFIX): role.metadata.creation_timestamp
        for name, role in roles.objects.items()
    }
    wanted = {rbac.GRANT_PREFIX + node: node for node in choose_nodes_to_grant(fleet, granted)}
    for cache in caches:
        for name in cache.objects.keys() - wanted.keys():
            if name.startswith(rbac.GRANT_PREFIX):
                yield Write.delete(cache, name)
    for name, node in wanted.items():
        metadata = build_owned_metadata(fleet.nodes[node].kube_node, name, rbac.MANAGED)
        # The API server accepts the controller's binding only once the role exists.
        if name not in roles.objects:
            yield Write.create(roles, rbac.configz_role(node, metadata))
        elif name not in bindings.objects:
            yield Write.create(bindings, rbac.node_role_binding(node, metadata, "ClusterRole"))


def build_owned_metadata(node: Node, name: str, labels: dict[str, str]) -> ObjectMeta:
    """Return the metadata for an object that Kubernetes deletes together with the Node."""
    meta = node.metadata
    owner = OwnerReference(api_version=NODES.api_version, kind="Node", name=meta.name, uid=meta.uid)
    return ObjectMeta(name=name, labels=labels, owner_references=(owner,))


def _find_repairs(observer: FleetObserver, node: Node) -> Iterator[Write]:
    """Yield the next writes. Access comes first, so an agent that finds its objects can write."""
    name = node.metadata.name
    access = build_owned_metadata(node, rbac.NODE_ROLE_PREFIX + name, rbac.MANAGED)
    role, binding = rbac.node_role(name, access), rbac.node_role_binding(name, access)
    old_role = observer.roles.objects.get(access.name)
    old_binding = observer.bindings.objects.get(access.name)
    caches: tuple[Cache[Any], ...] = (observer.reports, observer.configs)
    names = dict.fromkeys(caches, name)
    names[observer.roles] = names[observer.bindings] = access.name
    if leftovers := [c for c, key in names.items() if _is_leftover(c.objects.get(key), node)]:
        yield from (Write.delete(cache, names[cache]) for cache in leftovers)
    elif old_role is None or old_role.rules != role.rules:
        yield _create_or_apply(observer.roles, role)
    elif old_binding and old_binding.role_ref != binding.role_ref:  # A roleRef cannot be edited.
        yield Write.delete(observer.bindings, access.name)
    elif old_binding is None or old_binding.subjects != binding.subjects:
        yield _create_or_apply(observer.bindings, binding)
    else:
        empty = Object(metadata=build_owned_metadata(node, name, {}))
        yield from (Write.create(cache, empty) for cache in caches if name not in cache.objects)


def _is_leftover(item: Object | None, node: Node) -> bool:
    """Return True if the object belongs to an earlier Node of the same name."""
    return item is not None and not belongs_to(item.metadata.owner_references, node)


def _create_or_apply(cache: Cache[Any], wanted: Object) -> Write:
    def send() -> Any:
        # Creating costs the API server much less than applying, and is nearly always enough.
        try:
            return cache.client.create(cache.resource, wanted)
        except ConflictError:
            return cache.client.apply(cache.resource, wanted.metadata.name, wanted)

    return Write(cache, wanted.metadata.name, f"write {cache.resource.kind}", send)
