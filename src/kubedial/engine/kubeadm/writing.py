"""Builds the --config file that kubeadm writes, with the origin of each value in it.

kubeadm decodes the base into the kubelet's Go type, fills in defaults of its own, and encodes it
again. Patches work on that text, and nothing checks the result.
"""

from typing import Any, NamedTuple

from kubedial.engine.documents import DocumentError, DocumentNode, read_first
from kubedial.engine.effective import Setting
from kubedial.engine.findings import FieldPath, Finding, Origin
from kubedial.engine.kubeadm import jsonpatch
from kubedial.engine.kubeadm.kubeadm_file import KubeadmFile
from kubedial.engine.kubeadm.mergepatch import merge_patch, strategic_patch
from kubedial.engine.kubeadm.patchfiles import Patch, patch_error, read_patch_directory
from kubedial.engine.layers import DropInFolder, File
from kubedial.engine.loading.config_file import HEADER, FoundConfig, check_header, read_layer
from kubedial.engine.loading.decoding import Dialect, decode
from kubedial.engine.loading.draft import Draft
from kubedial.engine.release import Release
from kubedial.engine.schema import Schema

KUBEADM = Origin("default", "kubeadm")
KUBEADM_FILE = "/var/lib/kubelet/config.yaml"
NO_PATCHES = DropInFolder("patches")
"""The `Layers.patches` for a file that kubeadm writes without applying any patch."""
INSTANCE_CONFIG_SINCE = Release(1, 34)
SOCKET = ("containerRuntimeEndpoint",)

_GO_ZERO = Origin("default", "Go's zero value")
_ROTATE = ("rotateCertificates",)
# Go's encoder leaves these out when they are empty, and the kubelet then takes its default.
_LOST_WHEN_EMPTY = (("evictionHard",), ("enforceNodeAllocatable",))


class Written(NamedTuple):
    root: DocumentNode
    """The file's content."""
    draft: Draft
    """What the kubelet decodes from it, with the history of each value."""
    findings: list[Finding]


def write_config(
    base: File, patches: DropInFolder, instance_config: File | None, schema: Schema
) -> Written:
    """Return what kubeadm would write. A patch that fails is left out, and gives an error."""
    writer, kubeadm_file = _Writer(schema), KubeadmFile(base)
    directory = read_patch_directory(patches)
    writer.start_from(base, kubeadm_file)
    writer.findings += directory.findings
    for patch in directory.patches:
        writer.apply(patch)
    writer.set_socket(instance_config, kubeadm_file)
    return writer.finish()


class _Writer:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._stated = Draft()
        """What the base and each patch set, which gives the values their history."""
        self._root = DocumentNode({}, KUBEADM)
        self.findings: list[Finding] = []

    def start_from(self, base: File, kubeadm_file: KubeadmFile) -> None:
        stated = self._stated
        document, self.findings = read_layer(base, drop_in=False)
        if document:
            self.findings += decode(document.root, stated, self._schema, Dialect())
        for path, value in kubeadm_file.kubelet_defaults().items():
            field, given = self._schema.field(path), stated.get(*path)
            if given is None or (given in ("", False) and field and not field.pointer):
                if path == _ROTATE and given is False:
                    self._warn_ignored(path, "kubeadm always turns rotateCertificates on")
                    del stated.history[path]  # Otherwise a rule would report the same value.
                stated.set(path, value, KUBEADM)
        for path in _LOST_WHEN_EMPTY:
            if (settings := stated.history.get(path)) and settings[-1].value in ({}, []):
                self._warn_ignored(path, f"kubeadm replaces an empty {path[0]} with the default")
                stated.record(path, Setting(None, KUBEADM))
        self._root = self._to_node(HEADER | stated.as_configz(self._schema.root), ())

    def apply(self, patch: Patch) -> None:
        root = patch.document.root
        self.findings += read_layer(FoundConfig("", document=patch.document), drop_in=False)[1]
        try:
            if patch.type == "json":
                for operation in jsonpatch.list_operations(root):
                    self._accept(jsonpatch.Operation(operation).apply(self._root), operation)
            elif isinstance(root.value, dict) and patch.type == "merge":
                self._accept(merge_patch(self._root, root), root)
            elif isinstance(root.value, dict):
                warn = self.findings.append
                self._accept(strategic_patch(self._root, root, self._schema.root, warn), root)
            elif root.value is not None or patch.type == "merge":
                raise _not_a_mapping(root)
        except DocumentError as error:
            self.findings.append(error.finding)

    def set_socket(self, instance_config: File | None, kubeadm_file: KubeadmFile) -> None:
        has_instance_config = self._schema.release >= INSTANCE_CONFIG_SINCE
        if instance_config:
            try:
                document, _ = read_first(instance_config)
            except DocumentError as error:
                self.findings.append(error.finding)
            else:
                if document:
                    self.apply(Patch("strategic", document))
        elif has_instance_config and (socket := kubeadm_file.socket()):
            patch = DocumentNode({SOCKET[0]: socket}, socket.origin)
            self._accept(merge_patch(self._root, patch), patch)
        elif has_instance_config and self._stated.get(*SOCKET):
            self._warn_ignored(
                SOCKET,
                f"kubeadm replaces {SOCKET[0]} with the node's own socket, after all patches",
                "Set nodeRegistration.criSocket instead, or name the node's --instance-config.",
            )

    def finish(self) -> Written:
        root, draft = self._root, Draft()
        header = {name: node for name in HEADER if (node := root.find(name))}
        self.findings += check_header(root, header)
        self.findings += decode(_without_go_zeros(root), draft, self._schema, Dialect())
        emptied = {path: each for path, each in draft.history.items() if each[-1].value == {}}
        draft.adopt_history(self._stated.history | emptied)
        return Written(root, draft, list(dict.fromkeys(self.findings)))

    def _accept(self, root: DocumentNode, patch: DocumentNode) -> None:
        """Make `root`, the result of `patch`, the file's content, and record what changed."""
        if not isinstance(root.value, dict):
            raise _not_a_mapping(patch)
        changes = _diff_as_patch(self._root, root, patch, self._schema)
        decode(changes, self._stated, self._schema, Dialect(drop_in=True, merge_patch=True))
        self._root = root

    def _to_node(self, value: Any, path: FieldPath, origin: Origin = _GO_ZERO) -> DocumentNode:
        stated = self._stated
        entries = stated.maps.get(path[:-1], {})
        setting = stated.leaves.get(path) or (entries.get(path[-1]) if path else None)
        origin = setting.origin if setting else origin
        if isinstance(value, dict):
            value = {key: self._to_node(v, (*path, key), origin) for key, v in value.items()}
        elif isinstance(value, list):
            value = [self._to_node(item, (*path, ""), origin) for item in value]
        return DocumentNode(value, origin)

    def _warn_ignored(self, path: FieldPath, message: str, fix: str = "Set it in a patch.") -> None:
        origin = self._stated.history[path][-1].origin
        self.findings.append(Finding.warning("value-ignored", message, fix, origin, path))


def _diff_as_patch(
    before: DocumentNode | None,
    after: DocumentNode,
    patch: DocumentNode,
    schema: Schema,
    *path: str,
) -> DocumentNode:
    """Return what a patch changed, as a merge patch whose nulls are at the removing lines."""
    field = schema.field(path)
    if not isinstance(after.value, dict) or field is None:
        return after
    earlier = before.value if before and isinstance(before.value, dict) else {}
    written = patch.value if isinstance(patch.value, dict) else {}
    nulls = (key for key, member in written.items() if member.value is None)
    members = {
        key: DocumentNode(None, written.get(key, patch).origin)
        for key in (*earlier, *nulls)
        if key not in after.value
    }
    for key, member in after.value.items():
        if member is not earlier.get(key):
            cause = written.get(key, patch)
            members[key] = _diff_as_patch(earlier.get(key), member, cause, schema, *path, key)
    # A drop-in's decoder would take a key in the wrong case, and the kubelet will not.
    known = {key: member for key, member in members.items() if field.element or key in field.fields}
    return DocumentNode(known, after.origin)


def _without_go_zeros(node: DocumentNode) -> DocumentNode:
    """Drop the zeros that Go's encoder added, which change nothing and would clutter `explain`."""
    if not isinstance(node.value, dict):
        return node
    members = {
        key: _without_go_zeros(member)
        for key, member in node.value.items()
        if member.origin is not _GO_ZERO or isinstance(member.value, dict)
    }
    return DocumentNode(members, node.origin)


def _not_a_mapping(patch: DocumentNode) -> DocumentError:
    if patch.value is None:
        problem = "a document of a merge patch holds nothing, or only comments"
        return patch_error(patch.origin, problem, "Remove it, or the `---` after it.")
    is_list = isinstance(patch.value, list)
    fix = "Put +json in the file's name." if is_list else "Write it as `field: value` lines."
    return patch_error(patch.origin, "its result is not a mapping of fields", fix)
