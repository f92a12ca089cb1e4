"""AKS's kubelet configuration: the file for `az aks --kubelet-config`, or a part of a node pool."""

import posixpath
import re
from collections.abc import Iterator

from kubedial.engine.documents import DocumentNode
from kubedial.engine.formats import nodes
from kubedial.engine.formats.model import Format, Roots, Settings
from kubedial.engine.formats.renames import read_renamed, read_renames, write_renamed
from kubedial.engine.loading.overlay import Platform
from kubedial.engine.schema import RELEASES, schema_for

_ARM_EXPRESSION = r"^\[\w+\("
PLATFORM = Platform("AKS", base="aks", is_base_complete=False, expression=_ARM_EXPRESSION)

_KEYS = "aks-keys"
_ONLY_IN_AKS = re.compile(
    r"image_?Gc_?(High|Low)_?Threshold|container_?Log_?Max_?Size_?MB|pod_?Max_?Pids", re.IGNORECASE
)
_USUAL_FILE_NAME = re.compile(r"(?i)(kubelet.?config(?!uration)|\baks\b).*\.json$")
_NODE_CLASS = "AKSNodeClass"


def _is_file(root: DocumentNode) -> bool:
    """Return True for the file itself. With only the kubelet's own names, its name decides."""
    keys = nodes.members(root).keys()
    if not keys or "kind" in keys or "apiVersion" in keys:
        return False
    ours = {rename.key[0] for rename in read_renames(_KEYS)}
    fields = schema_for(RELEASES[-1]).root.fields
    if any(key in fields for key in keys - ours) and not any(
        map(_ONLY_IN_AKS.fullmatch, keys & ours)
    ):
        return False  # It has a name that only the kubelet has.
    is_telling = (
        (_USUAL_FILE_NAME.search(posixpath.basename(root.origin.source)) and keys & ours)
        or any(key.startswith(("cpuCfs", "cpu_cfs")) for key in keys)
        or isinstance(root.get("seccompDefault"), str)
    )
    return any(map(_ONLY_IN_AKS.fullmatch, keys)) or bool(is_telling)


def _find_pools(root: DocumentNode) -> Iterator[tuple[DocumentNode, DocumentNode]]:
    """Yield each node pool in an ARM template or an operator's object, with its configuration."""
    is_azure = "azure" in f"{root.get('apiVersion')} {root.get('kind')}".lower()
    for pool, section in nodes.find_mappings(root, "kubeletConfig", "kubelet_config"):
        if (
            is_azure
            or pool.find("vmSize")
            or pool.find("vm_size")
            or any(map(_ONLY_IN_AKS.fullmatch, section.value))
        ):
            yield pool, section


def _claim(roots: Roots) -> Roots:
    return [r for r in roots if r.get("kind") == _NODE_CLASS or _is_file(r) or any(_find_pools(r))]


def _read(roots: Roots) -> Iterator[Settings]:
    for root in roots:
        name = nodes.scalar_text(root.get("metadata", "name"))
        if root.get("kind") == _NODE_CLASS:  # Karpenter's, which has the kubelet's names.
            config = nodes.mapping(root.find("spec", "kubelet"), "spec.kubelet")
            yield _add_gates(Settings(PLATFORM, root.origin, config, name=name))
        elif _is_file(root):
            yield _add_gates(read_renamed(root, PLATFORM, _KEYS, in_any_case=True))
        for pool, section in _find_pools(root):
            settings = read_renamed(section, PLATFORM, _KEYS, in_any_case=True)
            yield _add_gates(settings._replace(name=nodes.scalar_text(pool.get("name")) or name))


def _add_gates(settings: Settings) -> Settings:
    if "cpuCFSQuotaPeriod" not in nodes.members(settings.config):
        return settings
    return settings._replace(base_values={("featureGates", "CustomCPUCFSQuotaPeriod"): True})


FORMAT = Format(
    name="aks",
    title="AKS configuration",
    claim=_claim,
    read=_read,
    write=lambda export: write_renamed(export, _KEYS),
    file_name="kubeletconfig.json",
    usage="give it to `az aks nodepool add --kubelet-config`",
)
