"""GKE's node system configuration: gcloud's file, or a part of a node pool or ComputeClass."""

import re
from collections.abc import Iterator
from typing import Any

from kubedial.engine.documents import DocumentNode
from kubedial.engine.findings import FieldPath
from kubedial.engine.formats import nodes
from kubedial.engine.formats.model import Export, Format, Roots, Settings
from kubedial.engine.formats.renames import read_renamed, read_renames, write_renamed
from kubedial.engine.loading.overlay import Example, Platform

PLATFORM = Platform("GKE", base="gke", is_base_complete=False)

_KEYS = "gke-keys"
_SECTION, _LINUX = "kubeletConfig", "linuxConfig"
_ONLY_IN_GKE = re.compile(
    r"imageGc(High|Low)ThresholdPercent|imageM..imumGcAge|insecureKubelet\w+"
    r"|(evictionMaxPodGrace|shutdownGrace)Period\w*Seconds"
    r"|(memory|topology)Manager|singleProcessOomKill"
)
_GOOGLE = re.compile(r"google|gcp|gke")

# GKE documents these fields, so it must supply what each needs.
_NEEDED: dict[str, tuple[FieldPath, Any]] = {
    "cpuCFSQuotaPeriod": (("featureGates", "CustomCPUCFSQuotaPeriod"), True),
    "crashLoopBackOff": (("featureGates", "KubeletCrashLoopBackOffMax"), True),
    "memoryManagerPolicy": (("reservedMemory",), [{"numaNode": 0, "limits": {"memory": "1836Mi"}}]),
}


def _is_file(root: DocumentNode) -> bool:
    keys, section = nodes.members(root).keys(), nodes.members(root.find(_SECTION))
    if _LINUX in keys:
        return "kind" not in keys
    known = {rename.key[0] for rename in read_renames(_KEYS)}
    is_alone = all(key == _SECTION or key.lower().startswith("linux") for key in keys)
    return is_alone and "kind" not in section and not known.isdisjoint(section)


def _has_own_key(section: DocumentNode) -> bool:
    return any(map(_ONLY_IN_GKE.fullmatch, section.value))


def _find_pools(root: DocumentNode) -> Iterator[DocumentNode]:
    is_google = _GOOGLE.search(str(root.get("apiVersion")))
    for parent, section in nodes.find_mappings(root, _SECTION, "kubelet_config"):
        has_machine = parent.find("machineType") or parent.find("machine_type")
        if is_google or has_machine or _has_own_key(section):
            yield section


def _claim(roots: Roots) -> Roots:
    return [root for root in roots if _is_file(root) or any(_find_pools(root))]


def _read(roots: Roots) -> Iterator[Settings]:
    for root in roots:
        if not _is_file(root):
            name = nodes.scalar_text(root.get("metadata", "name") or root.get("name"))
            for section in _find_pools(root):
                found = read_renamed(section, PLATFORM, _KEYS, in_any_case=True)
                yield _add_needed(found)._replace(name=name)
            continue
        section = nodes.mapping(root.find(_SECTION), _SECTION) or DocumentNode({}, root.origin)
        # Other tools have a `kubeletConfig` too, and need not refuse what gcloud does.
        is_gcloud = bool(root.find(_LINUX)) or _has_own_key(section)
        settings = _add_needed(read_renamed(section, PLATFORM, _KEYS, is_strict=is_gcloud))
        unknown = nodes.check_keys(root, (_SECTION, _LINUX), "GKE's node system configuration")
        yield settings._replace(findings=[*unknown, *settings.findings])


def _add_needed(settings: Settings) -> Settings:
    needed = (_NEEDED[name] for name in nodes.members(settings.config) if name in _NEEDED)
    return settings._replace(base_values={path: Example(value) for path, value in needed})


def _write(export: Export) -> dict[str, Any]:
    return {_SECTION: write_renamed(export, _KEYS)}


FORMAT = Format(
    name="gke",
    title="GKE node system configuration",
    claim=_claim,
    read=_read,
    write=_write,
    file_name="system-config.yaml",
    usage="give it to `gcloud container node-pools update --system-config-from-file`",
)
