"""Everything that a cluster needs before the controller and the agents can run."""

from collections.abc import Sequence
from typing import Any

import msgspec

from kubedial.api import rbac
from kubedial.api.crds import custom_resource_definitions
from kubedial.api.grants import GRANT_GUARD, guard_spec
from kubedial.api.installer import INSTALLER, installer_spec
from kubedial.api.meta import NAMESPACE
from kubedial.api.nodeconfig import STARTUP_TAINT
from kubedial.api.source_access import SOURCE_ACCESS, source_access_spec

Manifest = dict[str, Any]

METRICS_PORT = 10262
IMAGE_USER = 65532

_LABELS = {"app.kubernetes.io/name": "kubedial"}
_POD_LABELS = _LABELS | {"app.kubernetes.io/component": "controller"}
_PRIORITY = "system-cluster-critical"
_RBAC_VERSION = rbac.ROLES.api_version


def manifests(
    image: str | None,
    more_sources: Sequence[str] = (),
    installer_image: str | None = None,
    agent_options: Sequence[str] = (),
) -> list[Manifest]:
    """In an order that `kubectl apply` accepts. A workload without an image is left out."""
    return [
        _namespace(privileged=bool(installer_image)),
        *_admission_policy(SOURCE_ACCESS, source_access_spec()),
        *custom_resource_definitions(),
        _object("v1", "ServiceAccount"),
        *_admission_policy(GRANT_GUARD, guard_spec()),
        *_grant("ClusterRole", rbac.CONTROLLER_CLUSTER_RULES, namespace=""),
        *_grant("Role", rbac.CONTROLLER_NAMESPACE_RULES),
        *(
            each
            for namespace in dict.fromkeys((*rbac.SOURCE_NAMESPACES, *more_sources))
            for each in _grant("Role", rbac.SOURCE_RULES, rbac.SOURCE_READER, namespace)
        ),
        *([_quota(), _deployment(image, more_sources)] if image else []),
        *([_daemon_set(installer_image, agent_options)] if installer_image else []),
    ]


def _object(
    api_version: str, kind: str, *, name: str = rbac.CONTROLLER, namespace: str = NAMESPACE
) -> Manifest:
    metadata = {"name": name, **({"namespace": namespace} if namespace else {}), "labels": _LABELS}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata}


def _namespace(*, privileged: bool) -> Manifest:
    namespace = _object("v1", "Namespace", name=NAMESPACE, namespace="")
    level = "privileged" if privileged else "restricted"
    namespace["metadata"]["labels"] = _LABELS | {"pod-security.kubernetes.io/enforce": level}
    return namespace


def _admission_policy(name: str, spec: Manifest) -> list[Manifest]:
    version, kind = "admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy"
    binding = {"policyName": name, "validationActions": ["Deny"]}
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
    """Some clusters, such as GKE's, admit a critical pod only where a quota covers it."""
    critical = {"scopeName": "PriorityClass", "operator": "In", "values": [_PRIORITY]}
    spec = {"hard": {"pods": "20"}, "scopeSelector": {"matchExpressions": [critical]}}
    return _object("v1", "ResourceQuota") | {"spec": spec}


def _deployment(image: str, more_sources: Sequence[str]) -> Manifest:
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
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    # Two replicas on different nodes, so that a drain of the leader's node is carried on.
    apart = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": _POD_LABELS}}
    pod = {
        "serviceAccountName": rbac.CONTROLLER,
        "priorityClassName": _PRIORITY,
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": IMAGE_USER,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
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
    spec = {
        "replicas": 2,
        "selector": {"matchLabels": _POD_LABELS},
        "template": {"metadata": {"labels": _POD_LABELS}, "spec": pod},
    }
    return _object("apps/v1", "Deployment") | {"spec": spec}
