"""A node's right to read its own /configz: two cluster-wide objects, for as long as it asks."""

from typing import Any

from kubedial.api.meta import NAMESPACE, ObjectMeta, Resource
from kubedial.api.rbac import (
    CONTROLLER,
    NODE_USER_PREFIX,
    RBAC_GROUP,
    ROLES,
    PolicyRule,
    Role,
    RoleBinding,
)

GRANT_PREFIX = "kubedial-configz:"
GRANT_GUARD = "kubedial-configz-grants"

CLUSTER_ROLES = Resource(ROLES.api_version, "ClusterRole", "clusterroles", Role)
CLUSTER_ROLE_BINDINGS = Resource(
    ROLES.api_version, "ClusterRoleBinding", "clusterrolebindings", RoleBinding
)


def configz_role(node: str, metadata: ObjectMeta) -> Role:
    rule = PolicyRule(
        api_groups=("",), resources=("nodes/configz",), resource_names=(node,), verbs=("get",)
    )
    return Role(metadata=metadata, rules=(rule,))


def guard_spec() -> dict[str, Any]:
    """An admission policy. RBAC cannot say that the controller may touch these objects alone."""
    node = f"variables.name.substring({len(GRANT_PREFIX)})"
    role = (
        "!has(object.aggregationRule) && object.rules.all(r, has(r.resourceNames) && "
        f"r.resources == ['nodes/configz'] && r.resourceNames == [{node}])"
    )
    binding = (
        "object.roleRef.name == variables.name && "
        f"object.subjects.all(s, s.kind == 'User' && s.name == '{NODE_USER_PREFIX}' + {node})"
    )
    kinds = {
        "apiGroups": [RBAC_GROUP],
        "apiVersions": ["*"],
        "operations": ["CREATE", "UPDATE", "DELETE"],
        "resources": [CLUSTER_ROLES.plural, CLUSTER_ROLE_BINDINGS.plural],
    }
    controller = f"request.userInfo.username == 'system:serviceaccount:{NAMESPACE}:{CONTROLLER}'"
    allowed = (
        f"variables.name.startsWith('{GRANT_PREFIX}') && (object == null || "
        f"(request.kind.kind == '{CLUSTER_ROLES.kind}' ? {role} : {binding}))"
    )
    message = "kubedial's controller may only let a node read its own /configz"
    return {
        "matchConstraints": {"resourceRules": [kinds]},
        "matchConditions": [{"name": "controller", "expression": controller}],
        "variables": [
            {"name": "name", "expression": "(object == null ? oldObject : object).metadata.name"}
        ],
        "validations": [{"expression": allowed, "message": message}],
    }
