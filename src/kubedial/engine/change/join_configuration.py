"""Builds a JoinConfiguration that gives a node's kubelet extra settings from its first start.

kubeadm ignores a KubeletConfiguration beside it, so the settings have to be given as a patch.
"""

from typing import Any, NamedTuple

from kubedial.engine.change.compose import VALUE_MASKED, compose_values
from kubedial.engine.change.dropin import Values
from kubedial.engine.documents import DocumentError
from kubedial.engine.kubeadm.kubeadm_file import KubeadmFile
from kubedial.engine.kubeadm.writing import SOCKET
from kubedial.engine.layers import Layers
from kubedial.engine.loading.config_file import DEFAULT_CONFIG
from kubedial.engine.release import Release

_WITHOUT_PATCHES = ("kubeadm.k8s.io/v1beta1", "kubeadm.k8s.io/v1beta2")


class Join(NamedTuple):
    configuration: dict[str, Any]
    patch: Values


def plan_join(bundle: KubeadmFile, values: Values, patches_dir: str, release: Release) -> Join:
    """Return the JoinConfiguration and its patch. Raise DocumentError if it overrides a value."""
    join = bundle.node
    assert join
    if join.get("apiVersion") in _WITHOUT_PATCHES:
        fix = "Bring it up to date with `kubeadm config migrate`."
        raise DocumentError(join.origin, "this version of JoinConfiguration has no patches", fix)
    for key in ("nodeRegistration", "patches"):
        if not isinstance(join.get(key), dict | None):
            raise DocumentError(join.origin, f"{key} is not a mapping", "Indent its fields.")
    _require_unmasked(bundle, values, release)
    configuration: dict[str, Any] = join.plain() | {"patches": {"directory": patches_dir}}
    patch = dict(values)
    # kubeadm overrides the socket, with a flag or with its instance config.
    if socket := patch.pop(SOCKET, None):
        given = bundle.socket()
        if given and given.value != socket:
            problem = f"criSocket differs from {SOCKET[0]}, and would override it"
            raise DocumentError(given.origin, problem, "Keep one of the two.")
        registration = configuration.get("nodeRegistration") or {}
        configuration["nodeRegistration"] = registration | {"criSocket": socket}
    return Join(configuration, patch)


def _require_unmasked(bundle: KubeadmFile, values: Values, release: Release) -> None:
    assert bundle.node
    taints = bundle.node.find("nodeRegistration", "taints")
    if taints and taints.value and values.get(("registerWithTaints",)):
        problem = "these taints become a flag, which would override registerWithTaints"
        raise DocumentError(taints.origin, problem, "List them all in one of the two.")
    for flag, node in bundle.flags():
        layers = Layers(config=DEFAULT_CONFIG, flags=(flag,))
        for each in compose_values(values, layers, release).unapplied:
            if each.rule == VALUE_MASKED:
                problem = each.message.partition(". ")[0].rstrip(".")
                raise DocumentError(node.origin, problem, "Keep one of the two.")
