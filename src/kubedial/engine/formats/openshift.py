"""OpenShift's KubeletConfig.

Checked against openshift/machine-config-operator@7ff337a4: pkg/controller/kubelet-config.
"""

import re
from collections.abc import Iterator
from typing import Any

from kubedial.engine.documents import DocumentNode
from kubedial.engine.findings import Finding
from kubedial.engine.formats import nodes
from kubedial.engine.formats.expressions import JINJA, VARIABLE
from kubedial.engine.formats.model import Export, Format, Roots, Settings
from kubedial.engine.loading.decoding import fold
from kubedial.engine.loading.overlay import Platform
from kubedial.engine.schema import RELEASES, schema_for

# A Template fills in variables, and a policy Go templates.
PLATFORM = Platform("OpenShift", base="openshift", expression=f"{VARIABLE}|{JINJA}")

_GROUP, _KIND = "machineconfiguration.openshift.io", "KubeletConfig"
_SPEC_KEYS = (
    "autoSizingReserved",
    "kubeletConfig",
    "logLevel",
    "machineConfigPoolSelector",
    "tlsSecurityProfile",
)
_FORBIDDEN = ("cgroupDriver", "clusterDNS", "clusterDomain", "featureGates", "staticPodPath")
_FORBIDDEN_LATELY = ("failSwapOn", "memorySwap")
_SET_BY_BASE = ("kubeAPIBurst", "maxPods", "rotateCertificates", "serverTLSBootstrap")
"""The fields in which the operator cannot tell zero from unset, and so keeps its own value."""
_VARYING = ("failSwapOn", "featureGates", "systemReservedCgroup")
"""The fields whose value depends on the cluster's release or feature set."""
_MAX_LOG_LEVEL = 10
_UNSET: tuple[object, ...] = (None, "", "0s", {}, [])


def _claim(roots: Roots) -> Roots:
    """Return the KubeletConfigs, and those in a Template or in a policy for many clusters."""
    return [found for root in roots for found in nodes.find_nested(root, _is_object, _GROUP)]


def _is_object(node: DocumentNode) -> bool:
    return node.get("kind") == _KIND and str(node.get("apiVersion") or _GROUP).startswith(_GROUP)


def _read(roots: Roots) -> Iterator[Settings]:
    for root in roots:
        spec = nodes.mapping(root.find("spec"), "spec") or DocumentNode({}, root.origin)
        if re.search(PLATFORM.expression, nodes.scalar_text(spec.get("kubeletConfig"))):
            yield Settings(PLATFORM, root.origin, spec.find("kubeletConfig"))
            continue
        section = nodes.mapping(spec.find("kubeletConfig"), "spec.kubeletConfig")
        config = _decode_as_operator(section)
        faults = list(_check_config(config, is_auto_sized=spec.get("autoSizingReserved") is True))
        level = spec.find("logLevel")
        at = (section or root).origin
        yield Settings(
            PLATFORM,
            at,
            config=nodes.without(DocumentNode(config, at), [each.field[0] for each in faults]),
            flags=[nodes.flag_word(f"--v={nodes.scalar_text(level.value)}", level)]
            if level
            else [],
            name=nodes.scalar_text(root.get("metadata", "name")),
            findings=[*_check_spec(spec), *faults],
            spellings={"--v": "logLevel"},
            unknown=[(name,) for name in _VARYING if name not in config],
        )


def _decode_as_operator(section: DocumentNode | None) -> dict[str, DocumentNode]:
    """Return the fields that are set. The operator's decoder ignores the letter case of a name."""
    names = {fold(name): name for name in schema_for(RELEASES[-1]).root.fields}
    return {
        names.get(fold(key), key): node
        for key, node in nodes.members(section).items()
        if node.value not in _UNSET or (key, node.value) == ("staticPodPath", "")
    }


def _check_spec(spec: DocumentNode) -> Iterator[Finding]:
    yield from nodes.check_keys(spec, _SPEC_KEYS, "a KubeletConfig's spec")
    level = spec.find("logLevel")
    if level and isinstance(level.value, int) and not 0 <= level.value <= _MAX_LOG_LEVEL:
        message = f"OpenShift takes logLevel only from 0 to {_MAX_LOG_LEVEL}"
        yield nodes.refused(message, "Correct it, or remove it.", level)


def _check_config(config: dict[str, DocumentNode], is_auto_sized: bool) -> Iterator[Finding]:
    for name, node in config.items():
        field = (name,)
        if name in _FORBIDDEN and node.value:
            message = f"OpenShift does not apply a KubeletConfig that sets {name}"
            fix = (
                "Use the cluster's FeatureGate object." if name == "featureGates" else "Remove it."
            )
            yield nodes.refused(message, fix, node, field)
        elif name in _FORBIDDEN_LATELY:
            message = f"recent releases of OpenShift do not apply a KubeletConfig that sets {name}"
            yield Finding.warning("platform-refuses", message, "Remove it.", node.origin, field)
        elif name == "systemReserved" and is_auto_sized:
            message = "OpenShift does not take systemReserved together with autoSizingReserved"
            yield nodes.refused(message, "Remove one of them.", node, field)
        elif name in _SET_BY_BASE and not node.value:
            message = f"OpenShift takes {name}: {nodes.scalar_text(node.value)} for unset"
            fix = "Remove it: the cluster's own value stays."
            yield nodes.ignored(message, fix, node, field)


def _write(export: Export) -> dict[str, Any]:
    pool = {"matchLabels": {f"pools.operator.{_GROUP}/worker": ""}}
    return {
        "apiVersion": f"{_GROUP}/v1",
        "kind": _KIND,
        "metadata": {"name": export.name},
        "spec": {"machineConfigPoolSelector": pool, "kubeletConfig": _drop_unset(export.config)},
    }


def _drop_unset(config: dict[str, Any]) -> dict[str, Any]:
    kept = {k: _drop_unset(v) if isinstance(v, dict) else v for k, v in config.items()}
    return {key: value for key, value in kept.items() if value not in (None, {})}


FORMAT = Format(
    name="openshift",
    title="OpenShift KubeletConfig",
    claim=_claim,
    read=_read,
    write=_write,
    file_name="kubeletconfig.yaml",
    usage="it selects the worker pool. For another, change machineConfigPoolSelector",
)
