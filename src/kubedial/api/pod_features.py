"""The parts of a pod's spec that the kubelet offers only while a feature gate is on.

A row needs no releases: where a release lacks the gate or has locked it, nobody can turn it off.
The kubelet's other admission checks do not depend on gates, and are in `engine/change/pod_risk`.
"""

from collections.abc import Iterator
from typing import TypeAlias

from kubedial.api.core import Container, Pod
from kubedial.engine.change.pod_risk.occupancy import Feature

_APP_ARMOR_ANNOTATION = "container.apparmor.security.beta.kubernetes.io/"

_Rows: TypeAlias = Iterator[tuple[str, str, object]]
"""Each feature's gate, its name, and a value that is true if the pod uses it."""


def find_features(pod: Pod) -> tuple[Feature, ...]:
    return tuple(feature for feature, used in check_features(pod).items() if used)


def check_features(pod: Pod) -> dict[Feature, bool]:
    """Return every known feature, and whether the pod uses it."""
    containers = pod.spec.init_containers + pod.spec.containers
    losses = {
        "may be rejected at the restart": _check_needed_for_admission(pod, containers),
        "cannot be started again": _check_needed_to_start(pod, containers),
        "runs without that feature": _check_silently_ignored(pod, containers),
    }
    return {
        Feature(gate, name, loss): bool(used)
        for loss, rows in losses.items()
        for gate, name, used in rows
    }


def _check_needed_for_admission(pod: Pod, containers: tuple[Container, ...]) -> _Rows:
    # An admission handler checks these.
    spec, resources = pod.spec, pod.spec.resources
    yield "PodLevelResources", "pod-level resources", resources.requests or resources.limits
    sidecar = any(each.restart_policy == "Always" for each in spec.init_containers)
    yield "SidecarContainers", "a sidecar container", sidecar
    annotated = any(
        key.startswith(_APP_ARMOR_ANNOTATION) and value != "unconfined"
        for key, value in pod.metadata.annotations.items()
    )
    yield "AppArmor", "an AppArmor profile", annotated or _has_app_armor_field(pod, containers)
    strict = spec.security_context.supplemental_groups_policy == "Strict"
    yield "SupplementalGroupsPolicy", "supplementalGroupsPolicy Strict", strict
    operators = {each.operator for each in spec.tolerations if each.effect != "NoSchedule"}
    yield "TaintTolerationComparisonOperators", "a Gt or Lt toleration", operators & {"Gt", "Lt"}
    resizing = any(pod.allocated_to(each) != each.resources.requests for each in containers)
    yield "InPlacePodVerticalScaling", "a pending resize", resizing
    resizing = pod.allocated_at_pod_level != resources.requests
    yield "InPlacePodLevelResourcesVerticalScaling", "a pending pod-level resize", resizing
    claim = pod.status.extended_resource_claim_status
    yield "DRAExtendedResource", "an extended resource from DRA", claim

    # These are checked against the features that the node declares.
    actions = {rule.action for each in containers for rule in each.restart_policy_rules}
    restarts_all = "RestartAllContainers" in actions
    yield "RestartAllContainersOnContainerExits", "a RestartAllContainers rule", restarts_all
    both = spec.host_network and spec.host_users is False
    yield "UserNamespacesHostNetworkSupport", "hostNetwork in a user namespace", both
    options = any(mount.bind_mount_options for each in containers for mount in each.volume_mounts)
    yield "VolumeBindMountOptions", "bindMountOptions", options


def _check_needed_to_start(pod: Pod, containers: tuple[Container, ...]) -> _Rows:
    """Check what the kubelet needs to make the pod's sandbox, volumes or containers."""
    volumes = pod.spec.volumes
    yield "UserNamespacesSupport", "hostUsers", pod.spec.host_users is not None
    modes = {mount.recursive_read_only for each in containers for mount in each.volume_mounts}
    yield "RecursiveReadOnlyMounts", "a recursiveReadOnly mount", modes & {"Enabled", "IfPossible"}
    yield "ImageVolume", "an image volume", any(each.image for each in volumes)
    yield "GitRepoVolumeDriver", "a gitRepo volume", any(each.git_repo for each in volumes)
    sources = [source for volume in volumes for source in volume.projected.sources]
    bundle = any(each.cluster_trust_bundle for each in sources)
    yield "ClusterTrustBundleProjection", "a clusterTrustBundle", bundle
    yield "PodCertificateRequest", "a podCertificate", any(each.pod_certificate for each in sources)


def _check_silently_ignored(pod: Pod, containers: tuple[Container, ...]) -> _Rows:
    spec = pod.spec
    yield "DynamicResourceAllocation", "a resource claim", spec.resource_claims
    yield "AppArmorFields", "appArmorProfile", _has_app_armor_field(pod, containers)
    # On an init container, `Always` makes a sidecar, which is another feature.
    own_policy = any(each.restart_policy for each in spec.containers) or any(
        each.restart_policy_rules or each.restart_policy not in ("", "Always")
        for each in spec.init_containers
    )
    yield "ContainerRestartRules", "a restart policy for one container", own_policy
    from_file = any(env.value_from.file_key_ref for each in containers for env in each.env)
    yield "EnvFiles", "a variable from fileKeyRef", from_file
    yield "HostnameOverride", "hostnameOverride", spec.hostname_override
    lifecycles = [each.lifecycle for each in containers]
    yield "ContainerStopSignals", "a stopSignal", any(each.stop_signal for each in lifecycles)
    sleeps = any(each.post_start.sleep or each.pre_stop.sleep for each in lifecycles)
    yield "PodLifecycleSleepAction", "a sleep hook", sleeps
    probes = [
        probe
        for each in containers
        for probe in (each.startup_probe, each.liveness_probe, each.readiness_probe)
    ]
    http2 = any(each.http_get.protocol == "HTTP2" for each in probes)
    yield "H2CContainerProbe", "HTTP/2 in a probe", http2
    tls = any(each.grpc.mode == "TLS" for each in probes)
    yield "GRPCContainerProbeTLS", "TLS in a gRPC probe", tls
    has_mode = any(each.empty_dir and each.empty_dir.mode is not None for each in spec.volumes)
    yield "EmptyDirVolumeMode", "a mode for an emptyDir", has_mode


def _has_app_armor_field(pod: Pod, containers: tuple[Container, ...]) -> bool:
    contexts = (pod.spec.security_context, *(each.security_context for each in containers))
    return any(each.app_armor_profile.type not in ("", "Unconfined") for each in contexts)
