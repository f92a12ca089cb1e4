"""eksctl's ClusterConfig, in which each node group is one configuration.

Checked against eksctl-io/eksctl@99984adb: pkg/nodebootstrap and pkg/apis/eksctl.io/v1alpha5.
"""

from collections.abc import Iterator

from kubedial.engine.documents import DocumentNode
from kubedial.engine.findings import Finding
from kubedial.engine.formats import bottlerocket, eks_bootstrap, nodeadm, nodes
from kubedial.engine.formats.model import Format, Roots, Settings, by_kind
from kubedial.engine.loading.env_files import Word
from kubedial.engine.loading.overlay import Platform

_UBUNTU = Platform("the Ubuntu image", is_base_complete=False, expression=r"\$")
_EXTRA, _OVERRIDE, _MANAGED = "kubeletExtraConfig", "overrideBootstrapCommand", "managedNodeGroups"
_GROUPS = ("nodeGroups", _MANAGED)
_FLAGS = {"--node-labels": "labels", "--register-with-taints": "taints"}
_OWN_KEYS = (_EXTRA, _OVERRIDE, "maxPodsPerNode")
_FORBIDDEN = (
    "address",
    "apiVersion",
    "authentication",
    "authorization",
    "clusterDomain",
    "kind",
    "serverTLSBootstrap",
)

_claim_whole = by_kind("eksctl.io", "ClusterConfig")


def _claim(roots: Roots) -> Roots:
    return [root for root in roots if _claim_whole([root]) or _is_fragment(root)]


def _is_fragment(root: DocumentNode) -> bool:
    """Return True for the node groups without their ClusterConfig, or for one of them."""
    groups = [root, *(each for key in _GROUPS for each in nodes.items(root.find(key)))]
    return not root.find("kind") and any(g.find(key) for g in groups for key in _OWN_KEYS)


def _read(roots: Roots) -> Iterator[Settings]:
    for root in roots:
        release = nodes.read_release(root.find("metadata", "version"))
        if not root.find("kind") and any(map(root.find, _OWN_KEYS)):
            yield _read_group(root, is_managed=False)
        for key in _GROUPS:
            for group in nodes.sequence(root.find(key), key):
                name = nodes.scalar_text(group.get("name"))
                yield _read_group(group, key == _MANAGED)._replace(name=name, release=release)


def _read_group(group: DocumentNode, is_managed: bool) -> Settings:
    family = nodes.scalar_text(group.get("amiFamily")).lower()
    extra = nodes.mapping(group.find(_EXTRA), _EXTRA)
    findings = [*_check_extra(extra, family, is_managed), *_check_spelling(group)]
    if family.startswith("windows"):  # Only the Linux kubelet is modelled.
        return Settings(nodeadm.PLATFORM, group.origin, findings=findings)
    own = _read_own_bootstrap(group, family)
    config = nodes.without(extra, _FORBIDDEN)
    spellings = dict(own.spellings) | {f: key for f, key in _FLAGS.items() if group.find(key)}
    if (pods := group.find("maxPodsPerNode")) and pods.value:
        config = nodes.merge_nodes(config, pods.nest_under(("maxPods",)))
        spellings["maxPods"] = "maxPodsPerNode"
    return own._replace(
        at=group.origin,
        config=nodes.merge_nodes(config, own.config),
        flags=[*_read_registration(group), *own.flags],
        findings=[*findings, *own.findings],
        spellings=spellings,
    )


def _read_own_bootstrap(group: DocumentNode, family: str) -> Settings:
    """Return the settings that the group gives in the language of its image."""
    if family.startswith("bottlerocket"):
        settings = group.find("bottlerocket", "settings")
        return bottlerocket.read_settings(settings or DocumentNode({}, group.origin))
    command = group.find(_OVERRIDE)
    if command is None or not isinstance(command.value, str):
        command = DocumentNode("", group.origin)
    if family.startswith("ubuntu"):
        return eks_bootstrap.read_script(command)._replace(platform=_UBUNTU)
    # Before Amazon Linux 2023 was the default, a group with a script named no family.
    if family == "amazonlinux2" or (not family and "bootstrap.sh" in command.value):
        return eks_bootstrap.read_script(command)
    return nodeadm.read_user_data(command)


def _read_registration(group: DocumentNode) -> Iterator[Word]:
    if (labels := group.find("labels")) and nodes.members(labels):
        pairs = (f"{key}={nodes.scalar_text(each.value)}" for key, each in labels.value.items())
        yield nodes.flag_word(f"--node-labels={','.join(pairs)}", labels)
    taints = group.find("taints")
    texts = [f"{key}={nodes.scalar_text(n.value)}" for key, n in nodes.members(taints).items()]
    for each in nodes.items(taints):
        key, value, effect = (nodes.scalar_text(each.get(k)) for k in ("key", "value", "effect"))
        texts.append(f"{key}={value}:{effect}")
    if taints and texts:
        # In the older form, a map, an entry may have only the effect.
        texts = [text if ":" in text else text.replace("=", "=:") for text in texts]
        yield nodes.flag_word(f"--register-with-taints={','.join(texts)}", taints)


def _check_extra(extra: DocumentNode | None, family: str, is_managed: bool) -> Iterator[Finding]:
    if extra and family.startswith(("bottlerocket", "windows")):
        message = f"eksctl does not take {_EXTRA} for this amiFamily"
        fix = "Remove it. For Bottlerocket, use bottlerocket.settings.kubernetes."
        yield nodes.refused(message, fix, extra)
    elif extra and is_managed:
        message = f"eksctl does not take {_EXTRA} in a managed node group"
        fix = f"Put a NodeConfig with these settings in {_OVERRIDE}."
        yield nodes.refused(message, fix, extra)
    for key, node in nodes.members(extra).items():
        if key in _FORBIDDEN:
            message = f"eksctl does not let {_EXTRA} set {key}"
            yield nodes.refused(message, "Remove it.", node, (key,))


def _check_spelling(group: DocumentNode) -> Iterator[Finding]:
    """Report the keys that are meant for the kubelet, but that a node group does not have."""
    for key, node in nodes.members(group).items():
        if key.lower().startswith(("kub", "maxpod")) and key not in (_EXTRA, "maxPodsPerNode"):
            message = f"eksctl's node groups have no setting {key[:80]}"
            fix = f"Did you mean {'maxPodsPerNode' if key.startswith('max') else _EXTRA}?"
            yield nodes.refused(message, fix, node)


FORMAT = Format(
    name="eksctl",
    title="eksctl configuration",
    claim=_claim,
    read=_read,
)
