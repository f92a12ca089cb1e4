"""Builds the manifests that a cluster needs before the controller and the agents can run."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from kubedial.api.core import RESTRICTED_CONTAINER, restrict_to_user
from kubedial.api.install import admission, rbac
from kubedial.api.install.crds import custom_resource_definitions
from kubedial.api.install.installer import INSTALLER, installer_spec
from kubedial.api.meta import NAMESPACE
from kubedial.api.nodeconfig import STARTUP_TAINT
from kubedial.api.probe import PROBE_NAMESPACE

Manifest = dict[str, Any]

METRICS_PORT = 10262
IMAGE_USER = 65532

_LABELS = {"app.kubernetes.io/name": "kubedial"}
_POD_LABELS = _LABELS | {"app.kubernetes.io/component": "controller"}
_PRIORITY = "system-cluster-critical"
_RBAC_VERSION = rbac.ROLES.api_version
PROMETHEUS_FILES = "/etc/kubedial/prometheus"


class PrometheusAccess(NamedTuple):
    url: str
    secrets: Mapping[str, tuple[str, str]]
    """For each of token, ca and headers that is needed, the Secret and the key that hold it."""


def manifests(
    image: str | None,
    more_sources: Sequence[str] = (),
    installer_image: str | None = None,
    agent_options: Sequence[str] = (),
    prometheus: PrometheusAccess | None = None,
) -> list[Manifest]:
    """Return the objects in an order that `kubectl apply` accepts. A workload needs an image."""
    return [
        _namespace(NAMESPACE, privileged=bool(installer_image)),
        *_admission_policy("kubedial-source-access", admission.check_source_access()),
        *custom_resource_definitions(),
        _object("v1", "ServiceAccount"),
        *_admission_policy("kubedial-configz-grants", admission.limit_configz_grants()),
        *_grant("ClusterRole", rbac.CONTROLLER_CLUSTER_RULES, namespace=""),
        *_grant("Role", rbac.CONTROLLER_NAMESPACE_RULES),
        *(
            each
            for namespace in dict.fromkeys((*rbac.SOURCE_NAMESPACES, *more_sources))
            for each in _grant("Role", rbac.SOURCE_RULES, rbac.SOURCE_READER, namespace)
        ),
        _namespace(PROBE_NAMESPACE, privileged=False),
        *_grant("Role", rbac.PROBE_RULES, namespace=PROBE_NAMESPACE),
        _probe_network_policy(),
        # After the CRDs, so that it is still there when `kubectl delete -f` gets to them.
        *_admission_policy("kubedial-deletion-notice", admission.warn_of_deletion(), "Warn"),
        *([_quota(), _deployment(image, more_sources, prometheus)] if image else []),
        *([_daemon_set(installer_image, agent_options)] if installer_image else []),
    ]


def _object(
    api_version: str, kind: str, *, name: str = rbac.CONTROLLER, namespace: str = NAMESPACE
) -> Manifest:
    metadata = {"name": name, **({"namespace": namespace} if namespace else {}), "labels": _LABELS}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata}


def _namespace(name: str, *, privileged: bool) -> Manifest:
    namespace = _object("v1", "Namespace", name=name, namespace="")
    level = "privileged" if privileged else "restricted"
    namespace["metadata"]["labels"] = _LABELS | {"pod-security.kubernetes.io/enforce": level}
    return namespace


def _probe_network_policy() -> Manifest:
    """Let probe pods reach DNS and nothing else, even where namespaces are closed by default."""
    ports = [{"protocol": protocol, "port": 53} for protocol in ("UDP", "TCP")]
    spec = {"podSelector": {}, "policyTypes": ["Ingress", "Egress"], "egress": [{"ports": ports}]}
    policy = _object("networking.k8s.io/v1", "NetworkPolicy", name="dns", namespace=PROBE_NAMESPACE)
    return policy | {"spec": spec}


def _admission_policy(name: str, spec: Manifest, action: str = "Deny") -> list[Manifest]:
    version, kind = "admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy"
    binding = {"policyName": name, "validationActions": [action]}
    return [
        _object(version, kind, name=name, namespace="") | {"spec": spec},
        _object(version, f"{kind}Binding", name=name, namespace="") | {"spec": binding},
    ]


def _daemon_set(image: str, options: Sequence[str]) -> Manifest:
    spec = installer_spec(image, options, _LABELS | {"app.kubernetes.io/component": "installer"})
    return _object("apps/v1", "DaemonSet", name=INSTALLER) | {"spec": spec}


def _grant(
    kind: str,
    rules: tuple[rbac.PolicyRule, ...],
    name: str = rbac.CONTROLLER,
    namespace: str = NAMESPACE,
) -> list[Manifest]:
    binding = {
        "roleRef": {"apiGroup": rbac.RBAC_GROUP, "kind": kind, "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": rbac.CONTROLLER, "namespace": NAMESPACE}],
    }
    return [
        _object(_RBAC_VERSION, kind, name=name, namespace=namespace)
        | {"rules": msgspec.to_builtins(rules)},
        _object(_RBAC_VERSION, f"{kind}Binding", name=name, namespace=namespace) | binding,
    ]


def _quota() -> Manifest:
    """Return a quota for critical pods. Some clusters, such as GKE's, admit none without one."""
    critical = {"scopeName": "PriorityClass", "operator": "In", "values": [_PRIORITY]}
    spec = {"hard": {"pods": "20"}, "scopeSelector": {"matchExpressions": [critical]}}
    return _object("v1", "ResourceQuota") | {"spec": spec}


def _add_prometheus(pod: Manifest, access: PrometheusAccess) -> None:
    (container,) = pod["containers"]
    container["args"] += [
        f"--prometheus-url={access.url.replace('$', '$$')}",
        *(f"--prometheus-{name}-file={PROMETHEUS_FILES}/{name}" for name in access.secrets),
    ]
    # A missing Secret must hold only the checks, and not keep the controller from starting.
    sources = [
        {"secret": {"name": secret, "items": [{"key": key, "path": name}], "optional": True}}
        for name, (secret, key) in access.secrets.items()
    ]
    if sources:
        pod["volumes"] = [{"name": "prometheus", "projected": {"sources": sources}}]
        mount = {"name": "prometheus", "mountPath": PROMETHEUS_FILES, "readOnly": True}
        container["volumeMounts"] = [mount]


def _deployment(
    image: str, more_sources: Sequence[str], prometheus: PrometheusAccess | None
) -> Manifest:
    container = {
        "name": "controller",
        "image": image,
        "command": ["kubedial", "controller"],
        "args": [
            f"--metrics-address=:{METRICS_PORT}",
            *(f"--source-namespace={each}" for each in more_sources),
        ],
        "ports": [{"name": "metrics", "containerPort": METRICS_PORT}],
        "livenessProbe": {"httpGet": {"path": "/healthz", "port": "metrics"}},
        "readinessProbe": {"httpGet": {"path": "/readyz", "port": "metrics"}},
        "resources": {
            "requests": {"cpu": "50m", "memory": "128Mi"},
            "limits": {"cpu": "1", "memory": "512Mi"},
        },
        "securityContext": RESTRICTED_CONTAINER,
    }
    # Two replicas on different nodes, so that one continues a drain of the other's node.
    apart = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": _POD_LABELS}}
    pod = {
        "serviceAccountName": rbac.CONTROLLER,
        "priorityClassName": _PRIORITY,
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "securityContext": restrict_to_user(IMAGE_USER),
        "tolerations": [
            {"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"},
            {"key": STARTUP_TAINT, "operator": "Exists"},
        ],
        "affinity": {
            "podAntiAffinity": {
                "preferredDuringSchedulingIgnoredDuringExecution": [
                    {"weight": 100, "podAffinityTerm": apart}
                ]
            }
        },
        "containers": [container],
    }
    if prometheus:
        _add_prometheus(pod, prometheus)
    spec = {
        "replicas": 2,
        "selector": {"matchLabels": _POD_LABELS},
        "template": {"metadata": {"labels": _POD_LABELS}, "spec": pod},
    }
    return _object("apps/v1", "Deployment") | {"spec": spec}
