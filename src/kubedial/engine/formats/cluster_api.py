"""Cluster API's objects that hold a kubeadm configuration, with the kubelet's files in `files`.

Checked against kubernetes-sigs/cluster-api@ae7ff047db: api/bootstrap/kubeadm and its book's page
on kubelet configuration.
"""

import functools
import posixpath
from collections.abc import Iterator

from kubedial.engine.documents import DocumentError, DocumentNode
from kubedial.engine.findings import Finding
from kubedial.engine.formats import arguments, bases, kubeadm, nodes
from kubedial.engine.formats.expressions import JINJA, VARIABLE
from kubedial.engine.formats.model import Format, Roots, Settings, by_kind
from kubedial.engine.formats.user_data import unpack
from kubedial.engine.kubeadm.jsonpatch import Operation, list_operations
from kubedial.engine.kubeadm.mergepatch import merge_patch, strategic_patch
from kubedial.engine.kubeadm.patchfiles import TARGET, find_patch_type
from kubedial.engine.kubeadm.writing import NO_PATCHES, write_config
from kubedial.engine.loading.config_file import DEFAULT_CONFIG, KIND
from kubedial.engine.loading.flags import flag_value
from kubedial.engine.loading.overlay import Platform
from kubedial.engine.schema import RELEASES, schema_for

# clusterctl fills in variables, and cloud-init evaluates Jinja.
PLATFORM = kubeadm.PLATFORM._replace(expression=f"{VARIABLE}|{JINJA}")

_SPECS = {
    "KubeadmConfig": ("spec",),
    "KubeadmConfigTemplate": ("spec", "template", "spec"),
    "KubeadmControlPlane": ("spec", "kubeadmConfigSpec"),
    "KubeadmControlPlaneTemplate": ("spec", "template", "spec", "kubeadmConfigSpec"),
}
_ROLES = {"initConfiguration": "init", "joinConfiguration": "join"}
_GROUP = "cluster.x-k8s.io"

_claim_groups = by_kind(_GROUP, "MachineDeployment", "MachinePool")


def _claim(roots: Roots) -> Roots:
    found = [each for root in roots for each in nodes.find_nested(root, _has_settings, "/spec/")]
    return found + _claim_groups(roots) if found else []


def _has_settings(node: DocumentNode) -> bool:
    is_object = node.get("kind") in tuple(_SPECS) and _GROUP in str(node.get("apiVersion"))
    is_object = is_object and bool(node.find("spec"))  # A reference has a kind too.
    return is_object or any(_is_spec_pointer(each.get("path")) for each in nodes.items(node))


def _is_spec_pointer(path: object) -> bool:
    return isinstance(path, str) and path.startswith("/spec/") and kubeadm.EXTRA_ARGS[1] in path


def _read(roots: Roots) -> Iterator[Settings]:
    machines = [root.find("spec", "template", "spec") for root in _claim_groups(roots)]
    versions = {
        str(each.get("bootstrap", "configRef", "name")): each.find("version")
        for each in filter(None, machines)
    }
    for root in filter(_has_settings, roots):
        if isinstance(root.value, list):
            yield from _read_json_patch(root)
            continue
        name = nodes.scalar_text(root.get("metadata", "name")) or root.get("kind")
        release = nodes.read_release(root.find("spec", "version") or versions.get(name))
        yield from (each._replace(release=release) for each in _read_object(root, name))


def _read_json_patch(operations: DocumentNode) -> Iterator[Settings]:
    """Yield the flags that a ClusterClass or kustomize adds to an object that is not known here."""
    for key in _ROLES:
        own = [each for each in operations.value if f"/{key}/" in str(each.get("path"))]
        given = dict(kubeadm.list_patched_args(DocumentNode(own, operations.origin)))
        flags = kubeadm.read_extra_args(DocumentNode(given, operations.origin), as_list=None)
        computed = [each.origin for each in own if each.get("valueFrom")]
        yield Settings(
            PLATFORM._replace(is_base_complete=False),
            own[0].origin if own else operations.origin,
            flags=flags,
            spellings=arguments.spell_without_dashes(flags),
            notes=[f"{at}: a value from valueFrom is not checked" for at in computed],
        )


def _read_object(root: DocumentNode, name: str) -> Iterator[Settings]:
    spec = root.find(*_SPECS[root.get("kind")]) or DocumentNode({}, root.origin)
    files = {str(each.get("path")): each for each in nodes.items(spec.find("files"))}
    as_list = not root.get("apiVersion").endswith(("alpha2", "alpha3", "alpha4", "v1beta1"))
    sections = {role: node for key, role in _ROLES.items() if (node := spec.find(key))}
    unread = dict(files)
    found: dict[str, Settings] = {}
    for role, section in (sections or {"join": DocumentNode({}, spec.origin)}).items():
        settings = _read_node(section, files, unread, as_list)
        if not any(_is_same(settings, other) for other in found.values()):
            found[role] = settings
    for role, settings in found.items():
        yield settings._replace(name=f"{name}/{role}" if len(found) > 1 else name)
    yield from (each._replace(name=f"{name}/{each.name}") for each in _read_others(unread))


def _is_same(one: Settings, other: Settings) -> bool:
    flags = [sorted(word.text for word in each.flags) for each in (one, other)]
    configs = [each.config and each.config.plain() for each in (one, other)]
    return flags[0] == flags[1] and configs[0] == configs[1]


def _read_node(
    section: DocumentNode,
    files: dict[str, DocumentNode],
    unread: dict[str, DocumentNode],
    as_list: bool,
) -> Settings:
    """Return what a node gets from one of kubeadm's sections. Takes its files out of `unread`."""
    given = section.find(*kubeadm.EXTRA_ARGS)
    if given and isinstance(given.value, str) and given.value.startswith("${"):
        flags = [nodes.flag_word(given.value, given)]
    else:
        flags = kubeadm.read_extra_args(given, as_list)
    texts = [word.text for word in flags]
    own_file, drop_ins = flag_value(texts, "config"), flag_value(texts, "config-dir")
    patches = _list_below(section.get("patches", "directory"), files)
    paths = [own_file] if own_file else [path for path in patches if find_patch_type(path)]
    paths += [path for path in _list_below(drop_ins, files) if path.endswith(".conf")]
    steps: list[bases.Patch] = []
    findings: list[Finding] = []
    notes = []
    for path in paths:
        unread.pop(path, None)
        documents = _read_content(files.get(path))
        if documents is None:
            notes.append(f"{section.origin}: the content of {path} is not known, and not checked")
        form = find_patch_type(path) if path in patches else "merge"
        for document in documents or ():
            steps += _list_steps(form, document, findings)
    platform = PLATFORM._replace(base="" if own_file else PLATFORM.base, is_base_complete=not notes)
    return Settings(
        platform,
        section.origin,
        config=bases.apply_patches(
            bases.build_base(platform) if own_file else _write_base(), steps
        ),
        flags=flags,
        findings=findings,
        notes=notes,
        spellings=arguments.spell_without_dashes(flags),
    )


@functools.cache
def _write_base() -> DocumentNode:
    """Return the file as kubeadm writes it, with the empty values that a JSON patch may need."""
    return write_config(DEFAULT_CONFIG, NO_PATCHES, None, schema_for(RELEASES[-1])).root


def _list_below(directory: object, files: dict[str, DocumentNode]) -> list[str]:
    prefix = f"{posixpath.normpath(directory)}/" if directory and isinstance(directory, str) else ""
    return sorted(path for path in files if prefix and path.startswith(prefix))


def _read_content(file: DocumentNode | None) -> Roots | None:
    """Return a file's documents, or None if they come from a Secret or from a template."""
    content = file.find("content") if file else None
    if not (file and content and isinstance(content.value, str)):
        return None
    content = unpack(content) if file.get("encoding") else content
    try:
        documents = nodes.read_embedded(content)
    except DocumentError:
        if any(mark in content.value for mark in ("${", "{{", "{%")):
            return None
        raise
    return None if any(isinstance(each.value, str) for each in documents) else documents


def _list_steps(
    form: str | None, document: DocumentNode, findings: list[Finding]
) -> list[bases.Patch]:
    if form == "json":
        return [Operation(each).apply for each in list_operations(document)]
    nodes.mapping(document, "a patch whose name has no +json")
    if form == "merge":
        return [functools.partial(merge_patch, patch=document)]
    struct = schema_for(RELEASES[-1]).root
    return [lambda root: strategic_patch(root, document, struct, findings.append)]


def _read_others(files: dict[str, DocumentNode]) -> Iterator[Settings]:
    """Yield the kubelet's files that neither kubeadm nor a flag leads to. A command may."""
    for path, file in files.items():
        name = posixpath.basename(path)
        is_patch = name.startswith(TARGET)
        if not (is_patch or f"kind: {KIND}" in str(file.get("content"))):
            continue
        if not is_patch and name.endswith((".sh", ".py")):
            continue
        findings = []
        if is_patch:
            message = f"kubeadm does not apply {name}"
            fix = (
                f"Set patches.directory to {posixpath.dirname(path)} in initConfiguration and "
                "joinConfiguration, and end the file's name in .yaml or .json."
            )
            findings.append(nodes.ignored(message, fix, file))
        documents = [
            each for each in _read_content(file) or () if is_patch or each.get("kind") == KIND
        ]
        config = functools.reduce(nodes.merge_nodes, filter(nodes.members, documents), None)
        platform = Platform("the node", is_base_complete=False, expression=PLATFORM.expression)
        yield Settings(platform, file.origin, config, name=name, findings=findings)


FORMAT = Format(name="cluster-api", title="Cluster API template", claim=_claim, read=_read)
