"""Karpenter's EC2NodeClass, and the NodePool, Provisioner and AWSNodeTemplate of older releases.

Checked against aws/karpenter-provider-aws v1.14.1: pkg/apis/v1 and pkg/providers/amifamily.
"""

from collections.abc import Iterator
from typing import Any

from kubedial.engine.documents import DocumentNode
from kubedial.engine.documents.yaml_writer import to_yaml
from kubedial.engine.fieldpaths import format_path, leaves
from kubedial.engine.findings import FieldPath, Finding
from kubedial.engine.formats import bottlerocket, eks_bootstrap, nodeadm, nodes
from kubedial.engine.formats.expressions import leave_out_expressions
from kubedial.engine.formats.model import Export, Format, Roots, Settings, by_kind
from kubedial.engine.loading.overlay import Platform
from kubedial.engine.schema import RELEASES, schema_for

_CUSTOM = Platform("the image", is_base_complete=False)
_FIELDS = (
    "clusterDNS",
    "cpuCFSQuota",
    "evictionHard",
    "evictionMaxPodGracePeriod",
    "evictionSoft",
    "evictionSoftGracePeriod",
    "imageGCHighThresholdPercent",
    "imageGCLowThresholdPercent",
    "kubeReserved",
    "maxPods",
    "podsPerCore",
    "systemReserved",
)
"""The fields of `spec.kubelet` that every release takes."""
_ALWAYS_SET = {
    "maxPods": "Set it in spec.kubelet, where the scheduler sees it too.",
    "registerWithTaints": "Put the taints in the NodePool.",
}
"""The fields that Karpenter sets over the user data, each with what to do instead."""
_DROPPED_FROM_TOML = (
    "image-maximum-gc-age",
    "image-minimum-gc-age",
    "max-parallel-image-pulls",
    "memory-swap-behavior",
    "provider-id",
    "reserved-cpus",
)
"""Karpenter rewrites `settings.kubernetes` with only the keys that it knows, and not these."""
_COMPUTED = ("kubeReserved", "maxPods", "systemReserved")
_EXPRESSION = r"^[^${]*([*/(?]| [-+] )"

_claim_classes = by_kind("karpenter.k8s.aws", "EC2NodeClass", "AWSNodeTemplate")
_claim_pools = by_kind("karpenter.sh", "NodePool", "Provisioner")


def _claim(roots: Roots) -> Roots:
    return [found for root in roots for found in nodes.find_nested(root, _is_ours, "karpenter.")]


def _is_ours(node: DocumentNode) -> bool:
    return bool(_claim_classes([node]) or _claim_pools([node])) or _is_class_spec(node)


def _is_class_spec(node: DocumentNode) -> bool:
    """Return True for a node class's spec without its header, as in the values of a Helm chart."""
    has_image = node.find("amiFamily") or node.find("amiSelectorTerms")
    return bool(has_image and (node.find("kubelet") or node.find("userData")))


def _read(roots: Roots) -> Iterator[Settings]:
    for found in roots:
        root = found.nest_under(("spec",)) if _is_class_spec(found) else found
        settings = _read_pool(root) if _claim_pools([root]) else _read_class(root)
        name = nodes.scalar_text(root.get("metadata", "name"))
        yield _leave_out_expressions(settings)._replace(name=name)


def _read_pool(root: DocumentNode) -> Settings:
    found = root.find("spec", "template", "spec", "kubelet")
    section = nodes.mapping(found or root.find("spec", "kubeletConfiguration"), "kubelet")
    known = (*_FIELDS, "containerRuntime")
    findings = list(nodes.check_keys(section, known, f"the kubelet of a {root.get('kind')}"))
    if section and root.get("apiVersion") == "karpenter.sh/v1":
        message = "from v1, a NodePool has no kubelet section, so no node gets these settings"
        fix = "Move it to spec.kubelet of the node class."
        findings.append(nodes.ignored(message, fix, section))
    config = nodes.without(section, nodes.members(section).keys() - _FIELDS)
    return Settings(
        nodeadm.PLATFORM, (section or root).origin, _quote_amounts(config), findings=findings
    )


def _quote_amounts(config: DocumentNode | None) -> DocumentNode | None:
    """Return the reserved amounts as text. The older kinds also take them as numbers."""
    quoted: dict[FieldPath, DocumentNode] = {
        (field, name): DocumentNode(str(amount.value), amount.origin)
        for field in ("kubeReserved", "systemReserved")
        for name, amount in nodes.members(config and config.find(field)).items()
        if type(amount.value) is int
    }
    return config and nodes.merge_nodes(config, nodes.nest_nodes(quoted, config.origin))


def _read_class(root: DocumentNode) -> Settings:
    section = nodes.mapping(root.find("spec", "kubelet"), "spec.kubelet")
    family = _find_family(root)
    if family.startswith("windows"):  # Only the Linux kubelet is modelled.
        return Settings(_CUSTOM, root.origin, section)
    own = _read_user_data(root, family)
    is_nodeadm = own.platform.name == nodeadm.PLATFORM.name
    findings = [*own.findings, *_check_section(section, is_nodeadm)]
    known = schema_for(RELEASES[-1]).root.fields if is_nodeadm else _FIELDS
    given = nodes.without(section, nodes.members(section).keys() - known)
    at = (section or root).origin
    if family == "custom":
        # Karpenter passes nothing to such an image, and only plans with `spec.kubelet`.
        return own._replace(at=at, config=nodes.merge_nodes(given, own.config), findings=findings)
    findings += _find_overridden(own, given)
    # Only nodeadm merges maps. Elsewhere, each field of the section replaces a whole one.
    lower = nodes.without(own.config, [*_ALWAYS_SET, *(() if is_nodeadm else nodes.members(given))])
    platform = own.platform
    if platform == eks_bootstrap.PLATFORM:
        platform = platform._replace(merge="replace")
    return own._replace(
        platform=platform,
        at=at,
        config=nodes.merge_nodes(lower, given),
        findings=findings,
        spellings={k: v for k, v in own.spellings.items() if k not in nodes.members(given)},
    )


def _find_family(root: DocumentNode) -> str:
    aliases = (term.get("alias") for term in nodes.items(root.find("spec", "amiSelectorTerms")))
    named = root.get("spec", "amiFamily") or next(filter(None, aliases), "")
    return nodes.scalar_text(named).partition("@")[0].lower()


def _read_user_data(root: DocumentNode, family: str) -> Settings:
    data = root.find("spec", "userData")
    if data is None or not isinstance(data.value, str):
        data = DocumentNode("", root.origin)
    if family == "bottlerocket" or (
        family in ("", "custom") and bottlerocket.is_user_data(data.value)
    ):
        return _read_toml(data, is_rewritten=family != "custom")
    settings = nodeadm.read_user_data(data)
    is_script = settings.platform == eks_bootstrap.PLATFORM
    if family in ("al2", "ubuntu") and not is_script:  # Karpenter itself calls bootstrap.sh.
        message = "this image has no nodeadm, so nothing reads the NodeConfig in spec.userData"
        unread = [] if settings.is_empty else [nodes.ignored(message, "Use AL2023.", data)]
        return Settings(eks_bootstrap.PLATFORM, root.origin, findings=unread, notes=settings.notes)
    if family == "al2023" and is_script:
        message = "Amazon Linux 2023 does not start the kubelet through bootstrap.sh"
        fix = "Give the flags in spec.kubelet.flags of a NodeConfig."
        return Settings(nodeadm.PLATFORM, root.origin, findings=[nodes.ignored(message, fix, data)])
    return (
        settings._replace(platform=_CUSTOM)
        if family == "custom" and settings.is_empty
        else settings
    )


def _read_toml(data: DocumentNode, is_rewritten: bool) -> Settings:
    root = bottlerocket.parse_user_data(data)
    found = bottlerocket.read_document(root, is_strict=not is_rewritten)
    dropped = [
        Finding.warning(
            "platform-ignores",
            f"Karpenter 1.14 leaves {key} out of the user data that it gives to Bottlerocket",
            "Set it with apiclient in settings.bootstrap-commands.",
            node.origin,
        )
        for key, node in nodes.members(root.find("settings", "kubernetes")).items()
        if is_rewritten and key in _DROPPED_FROM_TOML
    ]
    return found._replace(findings=[*found.findings, *dropped])


def _check_section(section: DocumentNode | None, is_nodeadm: bool) -> Iterator[Finding]:
    fields = schema_for(RELEASES[-1]).root.fields
    yield from nodes.check_keys(nodes.without(section, fields), _FIELDS, "spec.kubelet")
    for key, node in nodes.members(section).items():
        if key in fields and key not in _FIELDS:
            message = f"up to Karpenter 1.14, spec.kubelet has no setting {key}"
            fix = f"Set it {'in a NodeConfig ' if is_nodeadm else ''}in spec.userData."
            yield Finding.warning("platform-key-unknown", message, fix, node.origin, (key,))
    for signal, node in nodes.members(section and section.find("evictionSoftGracePeriod")).items():
        if section and not section.find("evictionSoft", signal):
            message = f"Karpenter takes a grace period for {signal} only with a soft threshold"
            fix, field = f"Add {signal} to evictionSoft.", ("evictionSoftGracePeriod", signal)
            yield nodes.refused(message, fix, node, field)


def _find_overridden(own: Settings, given: DocumentNode | None) -> Iterator[Finding]:
    """Yield a warning for each value in the user data that Karpenter replaces with another."""
    for path, value in leaves(own.config.plain() if own.config else {}):
        node, winner = own.config and own.config.find(*path), given and given.find(*path)
        if node and (winner.plain() != value if winner else path[0] in _ALWAYS_SET):
            name = own.spellings.get(format_path(path), format_path(path))
            by = "spec.kubelet sets it too" if winner else "Karpenter always sets its own"
            fix = "Set it in only one of the two." if winner else _ALWAYS_SET[path[0]]
            message = f"{name} has no effect in spec.userData: {by}"
            yield nodes.ignored(message, fix, node, path)


def _leave_out_expressions(settings: Settings) -> Settings:
    """Leave out the CEL expressions, which Karpenter works out for each instance type."""
    computed = settings.platform._replace(expression=_EXPRESSION)
    section = nodes.without(settings.config, nodes.members(settings.config).keys() - _COMPUTED)
    known = leave_out_expressions(Settings(computed, settings.at, section))
    return settings._replace(
        config=nodes.merge_nodes(nodes.without(settings.config, _COMPUTED), known.config),
        unknown=[*settings.unknown, *known.unknown],
        notes=[*settings.notes, *known.notes],
    )


def _write(export: Export) -> dict[str, Any]:
    """Return a node class that has in `spec.kubelet` whatever the scheduler should know of."""
    section = {k: v for k, v in export.config.items() if k in _FIELDS and not _has_unset(v)}
    rest = export._replace(config={k: v for k, v in export.config.items() if k not in section})
    node_config = nodeadm.build_node_config(rest)
    user_data = to_yaml(node_config) if node_config["spec"]["kubelet"] else ""
    return {
        "apiVersion": "karpenter.k8s.aws/v1",
        "kind": "EC2NodeClass",
        "metadata": {"name": export.name},
        "spec": {k: v for k, v in {"kubelet": section, "userData": user_data}.items() if v},
    }


def _has_unset(value: object) -> bool:
    return None in value.values() if isinstance(value, dict) else value is None


FORMAT = Format(
    name="karpenter",
    title="Karpenter object",
    claim=_claim,
    read=_read,
    write=_write,
    file_name="ec2nodeclass.yaml",
    usage="merge its spec into an EC2NodeClass for Amazon Linux 2023",
)
