"""Talos's machine.kubelet, JSON patches of it, and the KubeletConfig document that succeeds it.

Checked against siderolabs/talos@ad8823176: pkg/machinery/config/types/{k8s,v1alpha1},
pkg/machinery/kubelet and internal/app/machined/pkg/controllers/k8s/kubelet_spec.go.
"""

import functools
import re
from collections.abc import Iterator
from typing import Any

from kubedial.engine.documents import DocumentError, DocumentNode
from kubedial.engine.documents.tree import MAX_DEPTH
from kubedial.engine.findings import FieldPath, Finding
from kubedial.engine.formats import arguments, bases, nodes
from kubedial.engine.formats.model import Export, Format, Roots, Settings
from kubedial.engine.loading.env_files import Word
from kubedial.engine.loading.overlay import Platform
from kubedial.engine.schema import RELEASES, schema_for

PLATFORM = Platform("Talos", base="talos", is_strict=True)

_KIND = "KubeletConfig"
_SECCOMP = "defaultRuntimeSeccompProfileEnabled"
_SHARED_KEYS = ("image", "clusterDNS", "extraArgs", _SECCOMP)
_DOCUMENT_KEYS = (*_SHARED_KEYS, "apiVersion", "kind", "config")
_SECTION_KEYS = (
    *_SHARED_KEYS,
    *("extraConfig", "extraMounts", "credentialProviderConfig", "registerWithFQDN", "nodeIP"),
    *("skipNodeRegistration", "disableManifestsDirectory"),
)
_PROTECTED = (
    *("apiVersion", "kind", "authentication", "authorization", "cgroupRoot", "kubeletCgroups"),
    *("port", "protectKernelDefaults", "resolvConf", "rotateCertificates", "seccompDefault"),
    *("staticPodPath", "systemCgroups"),
)
_REPLACED = ("containerRuntimeEndpoint", "staticPodURL")
_PROTECTED_FLAGS = (
    *("bootstrap-kubeconfig", "cert-dir", "config", "container-runtime"),
    *("container-runtime-endpoint", "kubeconfig"),
)
_POINTER = re.compile(r"/machine/kubelet(/.*)?")
_DIRECTIVE = "$patch"


def _claim(roots: Roots) -> Roots:
    def is_machine_config(root: DocumentNode) -> bool:
        sections = nodes.members(root).keys() - {"version", "debug", "persist"}
        return "machine" in sections and sections <= {"machine", "cluster", "kubelet"}

    return [
        found
        for root in roots
        for found in (
            [root] if is_machine_config(root) else nodes.find_nested(root, _is_patch, "ubelet")
        )
    ]


def _is_patch(node: DocumentNode) -> bool:
    has_operation = any(_POINTER.fullmatch(str(each.get("path"))) for each in nodes.items(node))
    return has_operation or _is_document(node) or bool(node.find("machine", "kubelet"))


def _is_document(node: DocumentNode) -> bool:
    return (node.get("apiVersion"), node.get("kind")) == ("v1alpha1", _KIND)


def _read(roots: Roots) -> Iterator[Settings]:
    """Merge the documents of a file. A patch inside another file is for some of its nodes only."""
    whole = list(filter(nodes.is_top_level, roots))
    if whole:
        yield _read_patches(whole)
    template = PLATFORM._replace(expression=arguments.ANY_EXPRESSION)
    for root in roots:
        if not nodes.is_top_level(root):
            yield _read_patches([root])._replace(platform=template)


def _read_patches(roots: Roots) -> Settings:
    documents = functools.reduce(nodes.merge_nodes, filter(_is_document, roots), None)
    others = (part for root in roots if not _is_document(root) for part in _list_sections(root))
    section = functools.reduce(nodes.merge_nodes, others, None)
    if documents is None:
        section = section or DocumentNode({}, roots[0].origin)
        return _read_section(section, "machine.kubelet", "extraConfig", _SECTION_KEYS)
    settings = _read_section(documents, _KIND, "config", _DOCUMENT_KEYS)
    if section and section.value and not section.find(_DIRECTIVE):
        message = f"Talos refuses a configuration with both machine.kubelet and a {_KIND}"
        both = nodes.refused(message, f"Move these settings into the {_KIND}.", section)
        return settings._replace(findings=[both, *settings.findings])
    return settings


def _list_sections(root: DocumentNode) -> Iterator[DocumentNode]:
    """Yield what a document, or each operation of a JSON patch, puts into machine.kubelet."""
    if outside := root.find("kubelet"):
        problem = "Talos refuses a kubelet section that is not below machine"
        raise DocumentError(outside.origin, problem, "Indent it.", "platform-refuses")
    if section := nodes.mapping(root.find("machine", "kubelet"), "machine.kubelet"):
        yield section
    lists: dict[FieldPath, list[DocumentNode]] = {}
    for operation in nodes.items(root):
        pointer, value = _POINTER.fullmatch(str(operation.get("path"))), operation.find("value")
        if not (pointer and value and operation.get("op") in ("add", "replace")):
            continue
        keys = (pointer[1] or "").split("/")[1:MAX_DEPTH]
        path = tuple(key.replace("~1", "/").replace("~0", "~") for key in keys)
        if path and re.fullmatch("-|[0-9]+", path[-1]):
            path = path[:-1]
            lists[path] = [*lists.get(path, ()), value]
            value = DocumentNode(lists[path], value.origin)
        if section := nodes.mapping(value.nest_under(path), "machine.kubelet"):
            yield section


def _read_section(
    section: DocumentNode, owner: str, config_key: str, known: tuple[str, ...]
) -> Settings:
    section = _without_deletions(section) or DocumentNode({}, section.origin)
    given = nodes.members(nodes.mapping(section.find(config_key), config_key))
    names = nodes.members(nodes.mapping(section.find("extraArgs"), "extraArgs"))
    flags = list(_read_flags(names))
    config = {key: node for key, node in given.items() if key not in (*_PROTECTED, *_REPLACED)}
    if (addresses := section.find("clusterDNS")) and not config.get("clusterDNS"):
        config["clusterDNS"] = addresses
    if (seccomp := section.find(_SECCOMP)) and seccomp.value is True:
        config["seccompDefault"] = seccomp
    misplaced = {name: f"{config_key}.{name}" for name in schema_for(RELEASES[-1]).root.fields}
    return Settings(
        PLATFORM,
        section.origin,
        config=DocumentNode(config, section.origin),
        flags=flags,
        release=nodes.read_image_release(section.find("image")),
        findings=[
            *nodes.check_keys(
                section, known, f"Talos's {owner}", is_strict=True, renamed=misplaced
            ),
            *_check_protected(given, names),
        ],
        spellings=arguments.spell_without_dashes(flags) | {"seccompDefault": _SECCOMP},
        base_values=dict(_adjust_base(section, config)),
    )


def _without_deletions(node: DocumentNode) -> DocumentNode | None:
    if node.find(_DIRECTIVE):
        return None
    if not nodes.members(node):
        return node
    kept = {key: _without_deletions(member) for key, member in node.value.items()}
    return DocumentNode({k: v for k, v in kept.items() if v}, node.origin, shadowed=node.shadowed)


def _read_flags(names: dict[str, DocumentNode]) -> Iterator[Word]:
    for name, node in sorted(names.items()):
        if name not in _PROTECTED_FLAGS:
            values = node.value if isinstance(node.value, list) else [node]
            yield from (arguments.name_flag(name, value, "extraArgs") for value in values)


def _adjust_base(
    section: DocumentNode, config: dict[str, DocumentNode]
) -> Iterator[tuple[FieldPath, Any]]:
    if nodes.members(config.get("systemReserved")):
        yield ("systemReserved",), None  # Talos reserves only where the user reserves nothing.
    if not (_is_document(section) or section.get("disableManifestsDirectory")):
        yield ("staticPodPath",), "/etc/kubernetes/manifests"


def _check_protected(
    config: dict[str, DocumentNode], flags: dict[str, DocumentNode]
) -> Iterator[Finding]:
    for name, node in config.items():
        if name in _PROTECTED:
            fix = f"Set {_SECCOMP} instead." if name == "seccompDefault" else "Remove it."
            yield nodes.refused(f"Talos refuses {name}, because it sets that itself", fix, node)
        elif name in _REPLACED:
            yield nodes.ignored(f"Talos replaces {name} with its own", "Remove it.", node)
    for name, node in flags.items():
        if name in _PROTECTED_FLAGS:
            yield nodes.refused(f"Talos refuses {name} in extraArgs", "Remove it.", node)


def _write(export: Export) -> dict[str, Any]:
    config = bases.complete_maps(export, PLATFORM, ["evictionHard", "systemReserved"])
    flags = {name: value for name, value in export.flags.items() if value is not None}
    kubelet = {
        _SECCOMP: config.get("seccompDefault"),
        "extraArgs": {name: value for name, value in flags.items() if name not in _PROTECTED_FLAGS},
        "extraConfig": {k: v for k, v in config.items() if k not in (*_PROTECTED, *_REPLACED)},
    }
    return {"machine": {"kubelet": {k: v for k, v in kubelet.items() if v not in (None, {})}}}


FORMAT = Format(
    name="talos",
    title="Talos configuration",
    claim=_claim,
    read=_read,
    write=_write,
    file_name="kubelet.patch.yaml",
    usage="give it to `talosctl patch machineconfig --patch @FILE`",
)
