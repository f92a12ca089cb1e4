"""The kubelet sections of kOps's Cluster and InstanceGroup.

Checked against kubernetes/kops@268927e264: pkg/apis/kops, nodeup/pkg/model/kubelet.go and
upup/pkg/fi/cloudup/{spec_builder,populate_instancegroup_spec}.go.
"""

import functools
from collections.abc import Iterator
from typing import Any

from kubedial.engine import tables
from kubedial.engine.documents import DocumentNode
from kubedial.engine.fieldpaths import parse_path
from kubedial.engine.findings import FieldPath, Finding
from kubedial.engine.formats import nodes
from kubedial.engine.formats.expressions import JINJA
from kubedial.engine.formats.model import Format, Roots, Settings, by_kind
from kubedial.engine.loading.env_files import Word
from kubedial.engine.loading.flag_values import SYNTAXES
from kubedial.engine.loading.overlay import Platform
from kubedial.engine.scalars import parse_boolean

PLATFORM = Platform("kOps", base="kops", takes_fields=False, expression=JINJA)

_KINDS = ("Cluster", "InstanceGroup")
_CONTROL_PLANE_KEYS = ("masterKubelet", "controlPlaneKubelet")
_CONTROL_PLANE_ROLES = ("Master", "ControlPlane", "control-plane")
_REFUSED, _UNUSED = "refused", tables.NOTHING


def _claim(roots: Roots) -> Roots:
    return by_kind("kops.k8s.io", *_KINDS)(roots) + by_kind("kops", *_KINDS)(roots)


def _read(roots: Roots) -> Iterator[Settings]:
    clusters = [root for root in roots if root.get("kind") == "Cluster"]
    for cluster in clusters:
        prefix = f"{cluster.get('metadata', 'name')}/" if len(clusters) > 1 else ""
        if _find_section(cluster, *_CONTROL_PLANE_KEYS):
            yield _read_layers(cluster, None, False)._replace(name=f"{prefix}nodes")
            yield _read_layers(cluster, None, True)._replace(name=f"{prefix}control-plane")
        else:
            yield _read_layers(cluster, None, False)._replace(name=f"{prefix}cluster")
    for group in roots:
        if group.get("kind") == "InstanceGroup" and _find_section(group, "kubelet"):
            owner = group.get("metadata", "labels", "kops.k8s.io/cluster")
            owners = [each for each in clusters if owner in (None, each.get("metadata", "name"))]
            is_control_plane = group.get("spec", "role") in _CONTROL_PLANE_ROLES
            settings = _read_layers(owners[0] if owners else None, group, is_control_plane)
            yield settings._replace(name=nodes.scalar_text(group.get("metadata", "name")))


def _find_section(root: DocumentNode | None, *keys: str) -> DocumentNode | None:
    found = (nodes.mapping(root.find("spec", key), f"spec.{key}") for key in keys) if root else ()
    return next(filter(None, found), None)


def _read_layers(
    cluster: DocumentNode | None, group: DocumentNode | None, is_control_plane: bool
) -> Settings:
    """Merge the cluster's section, the control plane's and the group's, in that order."""
    layers = [
        _find_section(cluster, "kubelet"),
        _find_section(cluster, *_CONTROL_PLANE_KEYS) if is_control_plane else None,
        _find_section(group, "kubelet"),
    ]
    section = functools.reduce(nodes.merge_nodes, layers, None)
    at = next(filter(None, [*reversed(layers), cluster, group])).origin
    values: dict[FieldPath, DocumentNode] = {}
    flags: list[Word] = []
    findings = list(nodes.check_keys(section, _read_keys(), "kOps's kubelet section"))
    for key, node in nodes.members(section).items():
        syntax, target = _read_keys().get(key, ("", _UNUSED))
        if target == _UNUSED or node.value in (None, ""):
            continue
        if target == _REFUSED:
            findings.append(nodes.refused(f"kOps no longer accepts {key}", "Remove it.", node))
        elif fault := _check_type(key, syntax, node):
            findings.append(fault)
        elif target.startswith("--"):
            flags.append(nodes.flag_word(f"{target}={nodes.scalar_text(node.value)}", node))
        else:
            values[parse_path(target)] = _convert(syntax, node)
    config = nodes.nest_nodes(values, at)
    return Settings(
        PLATFORM._replace(is_base_complete=cluster is not None),
        at,
        config=config,
        flags=flags,
        release=nodes.read_release(cluster and cluster.find("spec", "kubernetesVersion")),
        findings=findings,
        spellings={target: key for key, (_, target) in _read_keys().items() if target != _REFUSED},
        base_values=dict(_adjust_base(cluster, config)),
    )


def _check_type(key: str, syntax: str, node: DocumentNode) -> Finding | None:
    """Return what kOps would say of a value whose type is not that of the kubelet's field."""
    if syntax in ("texts", "switches"):
        wrong = (each for each in nodes.members(node).values() if not isinstance(each.value, str))
        if first := next(wrong, None):
            return nodes.refused(f"kOps takes only text in {key}", "Put it in quotes.", first)
    elif syntax in SYNTAXES and not _is_expression(node):
        example = SYNTAXES[syntax].example.strip("'")
        fix = f"Write it as - {example}" if syntax == "taints" else f'Write it as "{example}".'
        parts = node.value if syntax == "taints" and isinstance(node.value, list) else [node]
        if not all(isinstance(each.value, str) for each in parts):
            return nodes.refused(f"kOps takes {key} as text, not as the kubelet does", fix, node)
        try:
            _convert(syntax, node)
        except ValueError as error:
            return nodes.refused(f"{key} is malformed: {error}", fix, node)
    return None


def _convert(syntax: str, node: DocumentNode) -> DocumentNode:
    if syntax == "switches" and isinstance(node.value, dict):
        return DocumentNode(node.map_children(_convert_switch), node.origin)
    if syntax not in SYNTAXES or _is_expression(node):
        return node
    text = ",".join(node.plain()) if isinstance(node.value, list) else node.value
    return DocumentNode.from_plain(SYNTAXES[syntax].parse(text), node.origin)


def _convert_switch(node: DocumentNode) -> DocumentNode:
    try:
        return DocumentNode(parse_boolean(node.value), node.origin)
    except ValueError:
        return node  # The loader reports that it is no boolean.


def _is_expression(node: DocumentNode) -> bool:
    return "{{" in str(node.plain())


def _adjust_base(
    cluster: DocumentNode | None, config: DocumentNode
) -> Iterator[tuple[FieldPath, Any]]:
    if config.find("evictionHard"):
        yield ("evictionHard",), None
    networks = nodes.members(cluster and cluster.find("spec", "networking"))
    is_on = cluster and networks.keys().isdisjoint(("amazonvpc", "amazonVPC"))
    if is_on and not config.find("shutdownGracePeriod"):
        yield ("shutdownGracePeriod",), "30s"
        yield ("shutdownGracePeriodCriticalPods",), "10s"


@functools.cache
def _read_keys() -> dict[str, tuple[str, str]]:
    """Return the syntax of each key, and the field or flag that it sets."""
    rows = tables.rows("platforms/kops-keys", 3)
    return {key: (syntax, key if target == "=" else target) for key, syntax, target in rows}


FORMAT = Format(name="kops", title="kOps specification", claim=_claim, read=_read)
