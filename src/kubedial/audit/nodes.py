"""Nodes with their addresses, and the removal of each node's identity from its values."""

import re
from typing import Any

import msgspec

from kubedial.api.core import NODES, Node, NodeStatus
from kubedial.api.meta import Model, Resource

OWN_NAME = "<node name>"
OWN_ADDRESS = "<node address>"

# These matter only when a node registers, and the Node object shows their result.
_REGISTRATION = ("providerID", "registerWithTaints")
_CERTIFICATES = ("tlsCertFile", "tlsPrivateKeyFile")
_LOOPBACK = ("127.0.0.1", "::1")


class _Address(Model, frozen=True, kw_only=True):
    address: str = ""


class _Status(NodeStatus, frozen=True, kw_only=True):
    addresses: tuple[_Address, ...] = ()


class AddressedNode(Node, frozen=True, kw_only=True):
    status: _Status = msgspec.field(default_factory=_Status)


ADDRESSED_NODES = Resource(NODES.api_version, NODES.kind, NODES.plural, AddressedNode)


def remove_identity(config: dict[str, Any], node: AddressedNode) -> dict[str, Any]:
    """Replace the node's own name and addresses with placeholders, so that nodes compare equal."""
    addresses = [each.address for each in node.status.addresses if each.address not in _LOOPBACK]
    shared = {name: value for name, value in config.items() if name not in _REGISTRATION}
    for name in ("address", "healthzBindAddress"):
        if name in shared and shared[name] in addresses:
            shared[name] = OWN_ADDRESS
    if isinstance(servers := shared.get("clusterDNS"), list):
        shared["clusterDNS"] = [OWN_ADDRESS if each in addresses else each for each in servers]
    for name in _CERTIFICATES:
        if isinstance(path := shared.get(name), str):
            for own in filter(None, (node.metadata.name, *addresses)):
                if own in path:
                    path = re.sub(rf"(?<![^\W_]){re.escape(own)}(?![^\W_])", OWN_NAME, path)
            shared[name] = path
    return shared
