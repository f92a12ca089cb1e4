"""The parts of Kubernetes' own objects that kubedial uses."""

from datetime import datetime

import msgspec

from kubedial.api.meta import LabelTest, Model, Object, Resource, compare_integers

_MIRROR_ANNOTATION = "kubernetes.io/config.mirror"
_SYSTEM_CRITICAL_PRIORITY = 2_000_000_000


class StatusCondition(Model, frozen=True, kw_only=True):
    type: str
    status: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


def _has_ready_status(conditions: tuple[StatusCondition, ...], status: str) -> bool:
    return any(each.type == "Ready" and each.status == status for each in conditions)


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
    container_runtime_version: str = ""
    architecture: str = ""
    os_image: str = ""


class NodeStatus(Model, frozen=True, kw_only=True):
    capacity: dict[str, str] = msgspec.field(default_factory=dict)
    conditions: tuple[StatusCondition, ...] = ()
    node_info: NodeInfo = NodeInfo()


class Node(Object, frozen=True, kw_only=True):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = msgspec.field(default_factory=NodeStatus)

    @property
    def ready(self) -> bool:
        return _has_ready_status(self.status.conditions, "True")

    @property
    def unreachable(self) -> bool:
        """Whether the control plane has stopped hearing from the node, so that Ready is Unknown."""
        return _has_ready_status(self.status.conditions, "Unknown")


class Resources(Model, frozen=True, kw_only=True):
    requests: dict[str, str] = msgspec.field(default_factory=dict)
    limits: dict[str, str] = msgspec.field(default_factory=dict)


class Present(Model, frozen=True, kw_only=True):
    """A part of an object of which kubedial needs to know only that it is there."""


class AppArmorProfile(Model, frozen=True, kw_only=True):
    type: str = ""


class SecurityContext(Model, frozen=True, kw_only=True):
    app_armor_profile: AppArmorProfile = AppArmorProfile()


class RestartRule(Model, frozen=True, kw_only=True):
    action: str = ""


class VolumeMount(Model, frozen=True, kw_only=True):
    recursive_read_only: str = ""
    bind_mount_options: tuple[str, ...] = ()


class EnvSource(Model, frozen=True, kw_only=True):
    file_key_ref: Present | None = None


class EnvVar(Model, frozen=True, kw_only=True):
    value_from: EnvSource = EnvSource()


class Hook(Model, frozen=True, kw_only=True):
    sleep: Present | None = None


class Lifecycle(Model, frozen=True, kw_only=True):
    post_start: Hook = Hook()
    pre_stop: Hook = Hook()
    stop_signal: str = ""


class HttpGetAction(Model, frozen=True, kw_only=True):
    protocol: str = ""


class GrpcAction(Model, frozen=True, kw_only=True):
    mode: str = ""


class Probe(Model, frozen=True, kw_only=True):
    http_get: HttpGetAction = HttpGetAction()
    grpc: GrpcAction = GrpcAction()


class Container(Model, frozen=True, kw_only=True):
    name: str = ""
    resources: Resources = msgspec.field(default_factory=Resources)
    restart_policy: str = ""
    restart_policy_rules: tuple[RestartRule, ...] = ()
    security_context: SecurityContext = SecurityContext()
    volume_mounts: tuple[VolumeMount, ...] = ()
    env: tuple[EnvVar, ...] = ()
    lifecycle: Lifecycle = Lifecycle()
    startup_probe: Probe = Probe()
    liveness_probe: Probe = Probe()
    readiness_probe: Probe = Probe()


class Projection(Model, frozen=True, kw_only=True):
    cluster_trust_bundle: Present | None = None
    pod_certificate: Present | None = None


class ProjectedVolume(Model, frozen=True, kw_only=True):
    sources: tuple[Projection, ...] = ()


class EmptyDirVolume(Model, frozen=True, kw_only=True):
    mode: int | None = None


class Volume(Model, frozen=True, kw_only=True):
    image: Present | None = None
    git_repo: Present | None = None
    projected: ProjectedVolume = ProjectedVolume()
    empty_dir: EmptyDirVolume | None = None


class Sysctl(Model, frozen=True, kw_only=True):
    name: str


class PodSecurityContext(SecurityContext, frozen=True, kw_only=True):
    sysctls: tuple[Sysctl, ...] = ()
    supplemental_groups_policy: str = ""


class NodeSelectorTerm(Model, frozen=True, kw_only=True):
    match_expressions: tuple[LabelTest, ...] = ()
    match_fields: tuple[LabelTest, ...] = ()

    def matches(self, node: Node) -> bool:
        fields = {"metadata.name": node.metadata.name}
        results = [each.matches(node.metadata.labels) for each in self.match_expressions]
        results += [each.matches(fields) for each in self.match_fields]
        return bool(results) and all(results)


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

    def matches(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator in ("Gt", "Lt"):
            return compare_integers(taint.value, self.operator, self.value)
        return self.operator == "Exists" or self.value == taint.value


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
    priority: int = 0
    volumes: tuple[Volume, ...] = ()
    resource_claims: tuple[Present, ...] = ()
    host_network: bool = False
    host_users: bool | None = None
    hostname_override: str = ""


class ContainerWaiting(Model, frozen=True, kw_only=True):
    reason: str = ""
    message: str = ""


class ContainerTerminated(Model, frozen=True, kw_only=True):
    exit_code: int = 0
    reason: str = ""
    message: str = ""
    finished_at: datetime | None = None


class ContainerState(Model, frozen=True, kw_only=True):
    waiting: ContainerWaiting | None = None
    terminated: ContainerTerminated | None = None


class ContainerStatus(Model, frozen=True, kw_only=True):
    name: str = ""
    container_id: str = msgspec.field(default="", name="containerID")
    restart_count: int = 0
    state: ContainerState = ContainerState()
    last_state: ContainerState = ContainerState()
    allocated_resources: dict[str, str] | None = None
    resources: Resources | None = None


class PodStatus(Model, frozen=True, kw_only=True):
    phase: str = ""
    reason: str = ""
    message: str = ""
    conditions: tuple[StatusCondition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    start_time: datetime | None = None
    qos_class: str = ""
    allocated_resources: dict[str, str] | None = None
    extended_resource_claim_status: Present | None = None


class Pod(Object, frozen=True, kw_only=True):
    spec: PodSpec = msgspec.field(default_factory=PodSpec)
    status: PodStatus = PodStatus()

    @property
    def ready(self) -> bool:
        return _has_ready_status(self.status.conditions, "True")

    @property
    def ended(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def static(self) -> bool:
        return _MIRROR_ANNOTATION in self.metadata.annotations

    @property
    def uid_on_node(self) -> str:
        """The UID by which the kubelet knows the pod. A static pod's differs from its mirror's."""
        return self.metadata.annotations.get(_MIRROR_ANNOTATION) or self.metadata.uid

    @property
    def critical(self) -> bool:
        return self.static or self.spec.priority >= _SYSTEM_CRITICAL_PRIORITY

    @property
    def drainable(self) -> bool:
        """Whether a drain has to remove the pod. Static and DaemonSet pods stay."""
        daemon = any(owner.kind == "DaemonSet" for owner in self.metadata.owner_references)
        return not (self.ended or self.static or daemon)

    def allocated_to(self, container: Container) -> dict[str, str]:
        """Return the requests that the kubelet has granted, leaving out any pending resize."""
        for status in self.status.container_statuses + self.status.init_container_statuses:
            # 1.32 reports only the resources that are in force.
            granted = status.allocated_resources or (status.resources and status.resources.requests)
            if status.name == container.name and granted:
                return _merge_granted(container.resources.requests, granted)
        return container.resources.requests

    @property
    def allocated_at_pod_level(self) -> dict[str, str]:
        """The requests that the kubelet has granted to the pod as a whole."""
        return _merge_granted(self.spec.resources.requests, self.status.allocated_resources or {})

    def tolerates(self, taint: Taint) -> bool:
        return any(each.matches(taint) for each in self.spec.tolerations)

    def fits_node(self, node: Node) -> bool:
        """Return True if the pod's selector, affinity and tolerations still fit the node."""
        required = self.spec.affinity.node_affinity.required
        # The kubelet exempts static pods from taints.
        taints = [] if self.static else [t for t in node.spec.taints if t.effect == "NoExecute"]
        return (
            self.spec.node_selector.items() <= node.metadata.labels.items()
            and (not required or any(term.matches(node) for term in required.node_selector_terms))
            and all(map(self.tolerates, taints))
        )


def _merge_granted(requests: dict[str, str], granted: dict[str, str]) -> dict[str, str]:
    """Return the requests with the granted CPU and memory. Only those can be resized."""
    if not requests or requests == granted:
        return requests
    resizable = {"cpu", "memory"} & requests.keys() & granted.keys()
    return requests | {name: granted[name] for name in resizable}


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


RESTRICTED_CONTAINER = {
    "allowPrivilegeEscalation": False,
    "readOnlyRootFilesystem": True,
    "capabilities": {"drop": ["ALL"]},
}


def restrict_to_user(uid: int) -> dict[str, object]:
    """Return what the restricted Pod Security Standard needs besides `RESTRICTED_CONTAINER`."""
    return {"runAsNonRoot": True, "runAsUser": uid, "seccompProfile": {"type": "RuntimeDefault"}}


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
