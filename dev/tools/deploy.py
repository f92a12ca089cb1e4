"""Writes the Helm chart's templates and the Kustomize base, from `kubedial manifests`'s objects."""

import re
from typing import Any

import yaml

from bundling.project import CHECKOUT, PROJECT
from kubedial.api.install import rbac
from kubedial.api.install.manifests import Manifest, manifests
from kubedial.api.meta import NAMESPACE
from kubedial.engine.documents.yaml_writer import to_yaml

CHART = "deploy/helm/kubedial"
KUSTOMIZE = "deploy/kustomize"

_NOTICE = "# Written by `make deploy`. To change it, edit dev/tools/deploy.py or what that reads.\n"
_IMAGE = f"kubedial:{PROJECT['version']}"
_OTHER_NAMESPACE = "other-namespace"
_POD_SECURITY = "pod-security.kubernetes.io/enforce"

# Deleting the CRDs or the namespace would delete every profile, or what each node is assigned.
# The policies guard the profiles that stay.
_KEPT_KINDS = ("Namespace", "CustomResourceDefinition")
_KEPT_NAMES = ("kubedial-source-access", "kubedial-deletion-notice")

_SLOT = re.compile(r'(?m)^(?P<indent> *)(?P<key>[\w./-]+): "<<(?P<value>.*)>>"$')


def _slot(expression: str) -> str:
    """Return a placeholder for a value that Helm works out. An empty value leaves its key out."""
    return f"<<{expression}>>"


def _list_slot(helper: str) -> str:
    return _slot(f"include `kubedial.{helper}` . | fromYamlArray")


def _join(objects: list[Manifest]) -> str:
    return "---\n".join(map(to_yaml, objects))


def _write_template(objects: list[Manifest]) -> str:
    """Return the objects with their slots filled as JSON, so that a user's text stays text."""
    text = _join([_mark_if_kept(each) for each in objects]).replace("{{", '{{ "{{" }}')
    filled = (
        "{indent}{{{{- with {value} }}}}\n{indent}{key}: {{{{ toJson . }}}}\n{indent}{{{{- end }}}}"
    )
    return _SLOT.sub(lambda match: filled.format(**match.groupdict()), text)


def _mark_if_kept(each: Manifest) -> Manifest:
    if each["kind"] not in _KEPT_KINDS and each["metadata"]["name"] not in _KEPT_NAMES:
        return each
    return each | {
        "metadata": each["metadata"] | {"annotations": {"helm.sh/resource-policy": "keep"}}
    }


def _wrap(action: str, text: str) -> str:
    return f"{{{{- {action} }}}}\n---\n{text}{{{{- end }}}}\n"


def _select(*kinds: str) -> list[Manifest]:
    return [each for each in manifests(_IMAGE, (), _IMAGE) if each["kind"] in kinds]


def _get_pod(workload: Manifest) -> Manifest:
    pod: Manifest = workload["spec"]["template"]["spec"]
    return pod


def _open_pod(workload: Manifest, values: str, main: Manifest) -> None:
    """Give a workload's pod, and its main container, the slots that both workloads have."""
    pod = _get_pod(workload)
    for key in ("tolerations", "nodeSelector"):
        pod[key] = _slot(f".Values.{values}.{key}")
    pod["imagePullSecrets"] = _slot(".Values.imagePullSecrets")
    for container in (*pod.get("initContainers", ()), *pod["containers"]):
        container["image"] = _slot("include `kubedial.image` .")
        container["imagePullPolicy"] = _slot(".Values.image.pullPolicy")
    main["resources"] = _slot(f".Values.{values}.resources")
    main["args"] = _list_slot(f"{values}Args")


def _write_controller() -> str:
    quota, deployment = _select("ResourceQuota", "Deployment")
    pod = _get_pod(deployment)
    (container,) = pod["containers"]
    _open_pod(deployment, "controller", container)
    deployment["spec"]["replicas"] = _slot(".Values.controller.replicas")
    pod["volumes"], container["volumeMounts"] = _list_slot("volumes"), _list_slot("volumeMounts")
    return _write_template([quota, deployment])


def _write_agents() -> str:
    (daemon_set,) = _select("DaemonSet")
    _open_pod(daemon_set, "agents", _get_pod(daemon_set)["initContainers"][0])
    return _wrap("if .Values.agents.enabled", _write_template([daemon_set]))


def _write_namespaces() -> str:
    ours, probes = _select("Namespace")
    level = _slot("ternary `privileged` `restricted` .Values.agents.enabled")
    ours["metadata"]["labels"] = ours["metadata"]["labels"] | {_POD_SECURITY: level}
    # Helm makes the release's own namespace, and refuses a chart that has it too.
    text = _wrap(f'if ne .Release.Namespace "{NAMESPACE}"', _write_template([ours]))
    return _write_template([probes]) + text


def _write_rbac() -> str:
    kinds = ("ServiceAccount", "ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding")
    readers = [
        each | {"metadata": each["metadata"] | {"namespace": _slot(".")}}
        for each in manifests(None, [_OTHER_NAMESPACE])
        if each["metadata"].get("namespace") == _OTHER_NAMESPACE
    ]
    usual = " ".join(f'"{each}"' for each in rbac.SOURCE_NAMESPACES)
    others = f"range without (uniq .Values.controller.sourceNamespaces) {usual}"
    return _write_template(_select(*kinds)) + _wrap(others, _write_template(readers))


def _build_pod_monitor() -> Manifest:
    (deployment,) = _select("Deployment")
    # The label `node` must stay the reported node, even if the scraper adds the controller's.
    endpoint = {"port": "metrics", "honorLabels": True}
    return _build_monitoring_object(
        "PodMonitor",
        {"selector": deployment["spec"]["selector"], "podMetricsEndpoints": [endpoint]},
    )


def _build_monitoring_object(kind: str, spec: object) -> Manifest:
    metadata = {"name": "kubedial", "namespace": NAMESPACE}
    return {
        "apiVersion": "monitoring.coreos.com/v1",
        "kind": kind,
        "metadata": metadata,
        "spec": spec,
    }


def _write_monitoring() -> str:
    rules = _build_monitoring_object(
        "PrometheusRule", _slot("include `kubedial.rules` . | fromJson")
    )
    text = ""
    for value, each in (("podMonitor", _build_pod_monitor()), ("prometheusRule", rules)):
        each["metadata"]["labels"] = _slot(".Values.monitoring.labels")
        text += _wrap(f"if .Values.monitoring.{value}", _write_template([each]))
    return text


def _build_chart() -> dict[str, Any]:
    return {
        "apiVersion": "v2",
        "name": PROJECT["name"],
        "description": PROJECT["description"],
        "type": "application",
        "version": PROJECT["version"],
        "appVersion": PROJECT["version"],
        "keywords": PROJECT["keywords"],
    }


def build_files() -> dict[str, str]:
    """Return the text of each generated file, by its path in the checkout."""
    alerts = (CHECKOUT / "deploy/alerts.yaml").read_text()
    policies = ("ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding", "NetworkPolicy")
    rules = _build_monitoring_object("PrometheusRule", yaml.safe_load(alerts))
    files = {
        f"{CHART}/Chart.yaml": to_yaml(_build_chart()),
        f"{CHART}/files/alerts.yaml": alerts,
        # Helm upgrades what is in templates/, and never what is in crds/.
        f"{CHART}/templates/crds.yaml": _write_template(_select("CustomResourceDefinition")),
        f"{CHART}/templates/namespaces.yaml": _write_namespaces(),
        f"{CHART}/templates/policies.yaml": _write_template(_select(*policies)),
        f"{CHART}/templates/rbac.yaml": _write_rbac(),
        f"{CHART}/templates/controller.yaml": _write_controller(),
        f"{CHART}/templates/agents.yaml": _write_agents(),
        f"{CHART}/templates/monitoring.yaml": _write_monitoring(),
        f"{KUSTOMIZE}/base/kubedial.yaml": _join(manifests(_IMAGE, (), _IMAGE)),
        f"{KUSTOMIZE}/monitoring/monitoring.yaml": _join([_build_pod_monitor(), rules]),
    }
    return {path: _NOTICE + text for path, text in files.items()}


if __name__ == "__main__":
    for name, content in build_files().items():
        (CHECKOUT / name).parent.mkdir(exist_ok=True)
        (CHECKOUT / name).write_text(content)
