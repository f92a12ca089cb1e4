"""The four objects that each node needs before its agent can take part."""

import functools
from collections.abc import Iterator
from typing import Any

from kubedial.api import rbac
from kubedial.api.core import NODES, Node
from kubedial.api.meta import Object, ObjectMeta, OwnerReference
from kubedial.api.running import belongs_to
from kubedial.controller.cache import Cache
from kubedial.controller.observer import Observer
from kubedial.controller.writer import Write, Writer
from kubedial.kube.client import Client, path_of
from kubedial.kube.errors import ConflictError

# So that setting up a large fleet does not keep a rollback waiting.
_WRITES_PER_PASS = 500


def provisioning_writes(client: Client, observer: Observer, writer: Writer) -> list[Write]:
    writes: list[Write] = []
    due = 0
    for name in sorted(observer.unchecked):
        node = observer.nodes.objects.get(name)
        needed = list(_repairs(client, observer, node)) if node else []
        if not needed:
            observer.unchecked.discard(name)
        writes += needed
        due += sum(map(writer.is_due, needed))
        if due >= _WRITES_PER_PASS:
            break
    return writes


def _repairs(client: Client, observer: Observer, node: Node) -> Iterator[Write]:
    """Access comes first, so that an agent which finds its objects may also write to them."""
    name = node.metadata.name
    access = owned_by(node, rbac.NODE_ROLE_PREFIX + name, rbac.MANAGED)
    role, binding = rbac.node_role(name, access), rbac.node_role_binding(name, access)
    has_role = observer.roles.objects.get(access.name)
    has_binding = observer.bindings.objects.get(access.name)
    caches: tuple[Cache[Any], ...] = (observer.reports, observer.configs)
    names = dict.fromkeys(caches, name)
    names[observer.roles] = names[observer.bindings] = access.name
    if stale := [cache for cache, key in names.items() if _is_left_over(cache, key, node)]:
        yield from (deletion(client, cache, names[cache]) for cache in stale)
    elif has_role is None or has_role.rules != role.rules:
        yield _grant(client, observer.roles, role)
    elif has_binding and has_binding.role_ref != binding.role_ref:  # It cannot be edited.
        yield deletion(client, observer.bindings, access.name)
    elif has_binding is None or has_binding.subjects != binding.subjects:
        yield _grant(client, observer.bindings, binding)
    else:
        body = {"metadata": owned_by(node, name, {})}
        for cache in caches:
            if name not in cache.objects:
                create = functools.partial(client.create, cache.resource, body)
                yield Write(cache, name, f"create {cache.resource.kind}", create)


def owned_by(node: Node, name: str, labels: dict[str, str]) -> ObjectMeta:
    owner = OwnerReference(
        api_version=NODES.api_version,
        kind=NODES.kind,
        name=node.metadata.name,
        uid=node.metadata.uid,
    )
    return ObjectMeta(name=name, labels=labels, owner_references=(owner,))


def _is_left_over(cache: Cache[Any], name: str, node: Node) -> bool:
    return name in cache.objects and not belongs_to(
        cache.objects[name].metadata.owner_references, node
    )


def _grant(client: Client, cache: Cache[Any], wanted: rbac.Role | rbac.RoleBinding) -> Write:
    name = wanted.metadata.name

    def send() -> Object:
        # Creating costs the API server much less than applying, and is nearly always enough.
        try:
            written: Object = client.create(cache.resource, wanted)
        except ConflictError:
            written = client.apply(cache.resource, name, wanted)
        return written

    return Write(cache, name, f"write {cache.resource.kind}", send)


def deletion(client: Client, cache: Cache[Any], name: str) -> Write:
    # Only the object that was seen: the cache may not yet know that it has been replaced.
    options = {"preconditions": {"uid": cache.objects[name].metadata.uid}}

    def send() -> None:
        client.request("DELETE", path_of(cache.resource, name), options)

    return Write(cache, name, f"delete {cache.resource.kind}", send)
