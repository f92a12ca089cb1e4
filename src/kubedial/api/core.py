"""The parts of Kubernetes' own objects that kubedial reads."""

from datetime import datetime

import msgspec

from kubedial.api.meta import LabelSelector, Model, Object, Resource


class StatusCondition(Model, frozen=True, kw_only=True):
    type: str
    status: str = ""
    message: str = ""


def _holds(conditions: tuple[StatusCondition, ...], type_: str) -> bool:
    return any(each.type == type_ and each.status == "True" for each in conditions)


class Taint(Model, frozen=True, kw_only=True):
    key: str
    value: str = ""
    effect: str
    time_added: datetime | None = None


class NodeSpec(Model, frozen=True, kw_only=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()
    pod_cidrs: tuple[str, ...] = msgspec.field(default=(), name="podCIDRs")


class NodeInfo(Model, frozen=True, kw_only=True):
    kubelet_version: str = ""


class NodeStatus(Model, frozen=True, kw_only=True):
    capacity: dict[str, str] = msgspec.field(default_factory=dict)
    conditions: tuple[StatusCondition, ...] = ()
    node_info: NodeInfo = NodeInfo()


class Node(Object, frozen=True, kw_only=True):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = msgspec.field(default_factory=NodeStatus)

    @property
    def ready(self) -> bool:
        return _holds(self.status.conditions, "Ready")

    @property
    def given_up(self) -> bool:
        """The control plane has not heard from it for too long."""
        return any(
            (each.type, each.status) == ("Ready", "Unknown") for each in self.status.conditions
        )


class Resources(Model, frozen=True, kw_only=True):
    requests: dict[str, str] = msgspec.field(default_factory=dict)


class Container(Model, frozen=True, kw_only=True):
    resources: Resources = msgspec.field(default_factory=Resources)
    restart_policy: str = ""


class Sysctl(Model, frozen=True, kw_only=True):
    name: str


class PodSecurityContext(Model, frozen=True, kw_only=True):
    sysctls: tuple[Sysctl, ...] = ()


class NodeRequirement(Model, frozen=True, kw_only=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()


class NodeSelectorTerm(Model, frozen=True, kw_only=True):
    match_expressions: tuple[NodeRequirement, ...] = ()
    match_fields: tuple[NodeRequirement, ...] = ()


class NodeSelector(Model, frozen=True, kw_only=True):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()


class NodeAffinity(Model, frozen=True, kw_only=True):
    required: NodeSelector | None = msgspec.field(
        default=None, name="requiredDuringSchedulingIgnoredDuringExecution"
    )


class Affinity(Model, frozen=True, kw_only=True):
    node_affinity: NodeAffinity = NodeAffinity()


class Toleration(Model, frozen=True, kw_only=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class PodSpec(Model, frozen=True, kw_only=True):
    node_name: str = ""
    restart_policy: str = "Always"
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources = msgspec.field(default_factory=Resources)
    overhead: dict[str, str] = msgspec.field(default_factory=dict)
    security_context: PodSecurityContext = PodSecurityContext()
    node_selector: dict[str, str] = msgspec.field(default_factory=dict)
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()


class PodStatus(Model, frozen=True, kw_only=True):
    phase: str = ""
    reason: str = ""
    message: str = ""
    conditions: tuple[StatusCondition, ...] = ()


class Pod(Object, frozen=True, kw_only=True):
    spec: PodSpec = msgspec.field(default_factory=PodSpec)
    status: PodStatus = PodStatus()

    @property
    def full_name(self) -> str:
        return f"{self.metadata.namespace}/{self.metadata.name}"

    @property
    def ready(self) -> bool:
        return _holds(self.status.conditions, "Ready")

    @property
    def ended(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def static(self) -> bool:
        return "kubernetes.io/config.mirror" in self.metadata.annotations

    @property
    def drainable(self) -> bool:
        """Whether a drain has to remove it. Static and DaemonSet pods belong to the node."""
        daemon = any(owner.kind == "DaemonSet" for owner in self.metadata.owner_references)
        return not (self.ended or self.static or daemon)

    def belongs_on(self, node: Node) -> bool:
        """Whether its node selector, node affinity and tolerations would admit it there today."""
        labels = node.metadata.labels
        required = self.spec.affinity.node_affinity.required
        # The kubelet exempts static pods from taints.
        barring = [] if self.static else [t for t in node.spec.taints if t.effect == "NoExecute"]
        return (
            LabelSelector(match_labels=self.spec.node_selector).matches(labels)
            and (not required or any(_term_matches(t, node) for t in required.node_selector_terms))
            and all(any(_tolerates(t, taint) for t in self.spec.tolerations) for taint in barring)
        )


def _tolerates(toleration: Toleration, taint: Taint) -> bool:
    return (
        toleration.effect in ("", taint.effect)
        and toleration.key in ("", taint.key)
        and (toleration.operator == "Exists" or toleration.value == taint.value)
    )


def _term_matches(term: NodeSelectorTerm, node: Node) -> bool:
    fields = {"metadata.name": node.metadata.name}
    tests = [_meets(each, node.metadata.labels) for each in term.match_expressions]
    tests += [_meets(each, fields) for each in term.match_fields]
    return bool(tests) and all(tests)


def _meets(requirement: NodeRequirement, labels: dict[str, str]) -> bool:
    value = labels.get(requirement.key)
    match requirement.operator:
        case "In" | "NotIn":
            return (value in requirement.values) == (requirement.operator == "In")
        case "Exists" | "DoesNotExist":
            return (value is not None) == (requirement.operator == "Exists")
    try:
        difference = int(value or "") - int(requirement.values[0])
    except (ValueError, IndexError):
        return False
    return difference > 0 if requirement.operator == "Gt" else difference < 0


class LeaseSpec(Model, frozen=True, kw_only=True):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    renew_time: datetime | None = None


class Lease(Object, frozen=True, kw_only=True):
    spec: LeaseSpec = LeaseSpec()


class SigningRequestSpec(Model, frozen=True, kw_only=True):
    username: str = ""


class SigningRequestStatus(Model, frozen=True, kw_only=True):
    certificate: str = ""


class SigningRequest(Object, frozen=True, kw_only=True):
    spec: SigningRequestSpec = SigningRequestSpec()
    status: SigningRequestStatus = SigningRequestStatus()


class ConfigMap(Object, frozen=True, kw_only=True):
    data: dict[str, str] = msgspec.field(default_factory=dict)
    binary_data: dict[str, bytes] = msgspec.field(default_factory=dict)


CONFIG_MAPS = Resource("v1", "ConfigMap", "configmaps", ConfigMap)
NODES = Resource("v1", "Node", "nodes", Node)
NAMESPACES = Resource("v1", "Namespace", "namespaces", Object)
EVENTS = Resource("v1", "Event", "events", Object)
CRDS = Resource(
    "apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", Object
)
PODS = Resource("v1", "Pod", "pods", Pod)
LEASES = Resource("coordination.k8s.io/v1", "Lease", "leases", Lease)
SIGNING_REQUESTS = Resource(
    "certificates.k8s.io/v1",
    "CertificateSigningRequest",
    "certificatesigningrequests",
    SigningRequest,
)
