"""The RBAC rules: a node may use only its own two objects, and the controller the rest."""

from kubedial.api.meta import GROUP, NAMESPACE, Model, Object, ObjectMeta, Resource
from kubedial.api.nodeconfig import NODE_CONFIGS
from kubedial.api.profile import PROFILES
from kubedial.api.report import NODE_REPORTS

RBAC_GROUP = "rbac.authorization.k8s.io"
CONTROLLER = "kubedial-controller"
"""The name of the controller's ServiceAccount, roles, Lease and Deployment."""

MANAGED = {"app.kubernetes.io/managed-by": "kubedial"}
"""The controller puts this label on the objects of built-in kinds that it creates."""
MANAGED_SELECTOR = ",".join(map("=".join, MANAGED.items()))

PROFILE_CRD = f"{PROFILES.plural}.{GROUP}"
NODE_USER_PREFIX = "system:node:"
NODE_ROLE_PREFIX = "kubedial-node:"
GRANT_PREFIX = "kubedial-configz:"

_READ = ("get", "list", "watch")
_PER_NODE = (NODE_CONFIGS.plural, NODE_REPORTS.plural)
_PER_NODE_STATUS = tuple(f"{plural}/status" for plural in _PER_NODE)


class PolicyRule(Model, frozen=True, kw_only=True):
    api_groups: tuple[str, ...] = ()
    resources: tuple[str, ...] = ()
    resource_names: tuple[str, ...] = ()
    verbs: tuple[str, ...]


class Role(Object, frozen=True, kw_only=True):
    rules: tuple[PolicyRule, ...] | None = None


class Reference(Model, frozen=True, kw_only=True):
    api_group: str = ""
    kind: str
    name: str
    namespace: str = ""


class RoleBinding(Object, frozen=True, kw_only=True):
    role_ref: Reference
    subjects: tuple[Reference, ...] = ()


ROLES = Resource(f"{RBAC_GROUP}/v1", "Role", "roles", Role, NAMESPACE)
ROLE_BINDINGS = Resource(f"{RBAC_GROUP}/v1", "RoleBinding", "rolebindings", RoleBinding, NAMESPACE)
CLUSTER_ROLES = Resource(ROLES.api_version, "ClusterRole", "clusterroles", Role)
CLUSTER_ROLE_BINDINGS = Resource(
    ROLES.api_version, "ClusterRoleBinding", "clusterrolebindings", RoleBinding
)


def _allow(
    verbs: tuple[str, ...], group: str, *resources: str, named: tuple[str, ...] = ()
) -> PolicyRule:
    return PolicyRule(api_groups=(group,), resources=resources, resource_names=named, verbs=verbs)


def node_role(node: str, metadata: ObjectMeta) -> Role:
    rules = (
        _allow(_READ, GROUP, *_PER_NODE, named=(node,)),
        _allow(("patch",), GROUP, *_PER_NODE_STATUS, named=(node,)),
    )
    return Role(metadata=metadata, rules=rules)


def configz_role(node: str, metadata: ObjectMeta) -> Role:
    """Return the ClusterRole that lets a node read its own /configz while it needs to."""
    return Role(metadata=metadata, rules=(_allow(("get",), "", "nodes/configz", named=(node,)),))


def node_role_binding(node: str, metadata: ObjectMeta, kind: str = "Role") -> RoleBinding:
    return RoleBinding(
        metadata=metadata,
        role_ref=Reference(api_group=RBAC_GROUP, kind=kind, name=metadata.name),
        subjects=(Reference(api_group=RBAC_GROUP, kind="User", name=NODE_USER_PREFIX + node),),
    )


CONTROLLER_CLUSTER_RULES = (
    _allow((*_READ, "patch"), GROUP, PROFILES.plural),
    _allow(("patch",), GROUP, f"{PROFILES.plural}/status"),
    # This is cluster-wide, so that the authorizer need not search every node's RoleBinding.
    _allow((*_READ, "create", "patch", "delete"), GROUP, *_PER_NODE),
    # The controller uses neither, but it can grant nodes only the rights that it has itself.
    _allow(("patch",), GROUP, *_PER_NODE_STATUS),
    _allow(("get",), "", "nodes/configz"),
    # These are for the /configz grants. An admission policy forbids all other use.
    _allow(
        ("list", "watch", "create", "delete"), RBAC_GROUP, "clusterroles", "clusterrolebindings"
    ),
    # Patching is for cordons, the start-up taint and the autoscaler's annotation.
    _allow((*_READ, "patch"), "", "nodes"),
    _allow(("list",), "", "pods"),
    _allow(("create",), "", "pods/eviction"),
    _allow(("list", "watch"), "policy", "poddisruptionbudgets"),
    _allow(("create",), "", "events"),
    _allow(_READ, "", "namespaces", named=(NAMESPACE,)),
    _allow(_READ, "apiextensions.k8s.io", "customresourcedefinitions", named=(PROFILE_CRD,)),
)

PROBE_RULES = (
    _allow(("list", "create", "delete"), "", "pods"),
    _allow(("get",), "", "pods/log"),
    _allow(("list",), "", "events"),
)
"""These apply only in the probe pods' namespace."""

SOURCE_NAMESPACES = ("kube-system", NAMESPACE)
"""The namespaces whose ConfigMaps profiles may use by default."""
SOURCE_READER = "kubedial-sources"
SOURCE_RULES = (_allow(_READ, "", "configmaps"),)

CONTROLLER_NAMESPACE_RULES = (
    _allow((*_READ, "create", "patch", "delete"), RBAC_GROUP, ROLES.plural, ROLE_BINDINGS.plural),
    _allow((*_READ, "create", "patch", "delete"), "apps", "controllerrevisions"),
    _allow(("create",), "coordination.k8s.io", "leases"),
    _allow(("get", "patch"), "coordination.k8s.io", "leases", named=(CONTROLLER,)),
)
