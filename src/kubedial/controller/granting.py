"""Give nodes the right to read their own /configz, and take it away again."""

import functools
from collections.abc import Iterator

from kubedial.api import rbac
from kubedial.api.grants import GRANT_PREFIX, configz_role
from kubedial.controller.observer import Observer
from kubedial.controller.provisioning import deletion, owned_by
from kubedial.controller.writer import Write
from kubedial.fleet.grants import entitled
from kubedial.fleet.members import Fleet
from kubedial.kube.client import Client


def grant_writes(client: Client, observer: Observer, fleet: Fleet) -> Iterator[Write]:
    """Rollouts do not depend on these. Without them, values only stay unconfirmed."""
    roles, bindings = caches = observer.configz_roles, observer.configz_bindings
    if not all(cache.current for cache in caches):
        return
    granted = {
        name.removeprefix(GRANT_PREFIX): role.metadata.creation_timestamp
        for name, role in roles.objects.items()
    }
    wanted = {GRANT_PREFIX + node: node for node in entitled(fleet, granted)}
    for cache in caches:
        for name in cache.objects.keys() - wanted.keys():
            if name.startswith(GRANT_PREFIX):
                yield deletion(client, cache, name)
    for name, node in wanted.items():
        metadata = owned_by(fleet.members[node].node, name, rbac.MANAGED)
        # The API server takes a binding from us only for a role that it can see.
        if name not in roles.objects:
            create = functools.partial(client.create, roles.resource, configz_role(node, metadata))
            yield Write(roles, name, "write ClusterRole", create)
        elif name not in bindings.objects:
            binding = rbac.node_role_binding(node, metadata, roles.resource.kind)
            bind = functools.partial(client.create, bindings.resource, binding)
            yield Write(bindings, name, "write ClusterRoleBinding", bind)
