"""The --config file that kubeadm writes, and who said each value in it.

kubeadm decodes the base into the kubelet's Go type, fills in defaults of its own, and encodes it
again. Patches work on that text, and nothing checks what they leave.
"""

from typing import Any, NamedTuple

from kubedial.engine.decoding import Dialect, decode
from kubedial.engine.documents import DocumentError, Node, read_first
from kubedial.engine.draft import Draft
from kubedial.engine.effective import Setting
from kubedial.engine.findings import FieldPath, Finding, Origin
from kubedial.engine.kubeadm import jsonpatch
from kubedial.engine.kubeadm.bundle import Bundle
from kubedial.engine.kubeadm.mergepatch import merge_patch, strategic_patch
from kubedial.engine.kubeadm.patchfiles import Patch, patch_error, read_patch_folder
from kubedial.engine.layers import DropInFolder, File
from kubedial.engine.reading import HEADER, Found, check_header, read_layer
from kubedial.engine.release import Release
from kubedial.engine.schema import Schema

KUBEADM = Origin("default", "kubeadm")
KUBEADM_FILE = "/var/lib/kubelet/config.yaml"
NO_PATCHES = DropInFolder("patches")
"""As `Layers.patches`: kubeadm writes the file, but has nothing to apply to it."""
INSTANCE_CONFIG_SINCE = Release(1, 34)
SOCKET = ("containerRuntimeEndpoint",)

_FILLER = Origin("default", "Go's zero value")
_ROTATE = ("rotateCertificates",)
# Go's encoder leaves these out when they are empty, and the kubelet then takes its default.
_LOST_WHEN_EMPTY = (("evictionHard",), ("enforceNodeAllocatable",))


class Written(NamedTuple):
    root: Node
    """The file's content."""
    draft: Draft
    """What the kubelet decodes from it, with the history of each value."""
    findings: list[Finding]


def write_config(
    base: File, patches: DropInFolder, instance_config: File | None, schema: Schema
) -> Written:
    """A patch that fails is left out, and is an error among the findings."""
    writer, bundle, folder = _Writer(schema), Bundle(base), read_patch_folder(patches)
    writer.start_from(base, bundle)
    writer.findings += folder.findings
    for patch in folder.patches:
        writer.apply(patch)
    writer.set_socket(instance_config, bundle)
    return writer.finish()


class _Writer:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._told = Draft()
        self._root = Node({}, KUBEADM)
        self.findings: list[Finding] = []

    def start_from(self, base: File, bundle: Bundle) -> None:
        told = self._told
        document, self.findings = read_layer(base, drop_in=False)
        if document:
            self.findings += decode(document.root, told, self._schema, Dialect())
        for path, value in bundle.kubelet_defaults().items():
            field, given = self._schema.field(path), told.get(*path)
            if given is None or (given in ("", False) and field and not field.pointer):
                if path == _ROTATE and given is False:
                    self._overruled(path, "kubeadm always turns rotateCertificates on")
                    del told.history[path]  # Or the kubelet's defaulting would be blamed too.
                told.set(path, value, KUBEADM)
        for path in _LOST_WHEN_EMPTY:
            if (said := told.history.get(path)) and said[-1].value in ({}, []):
                self._overruled(path, f"kubeadm drops an empty {path[0]}, so the default returns")
                told.record(path, Setting(None, KUBEADM))
        self._root = self._encoded(HEADER | told.as_configz(self._schema.root), ())

    def apply(self, patch: Patch) -> None:
        root = patch.document.root
        self.findings += read_layer(Found("", document=patch.document), drop_in=False)[1]
        try:
            if patch.type == "json":
                for operation in jsonpatch.operations(root):
                    self._become(jsonpatch.apply_operation(self._root, operation), operation)
            elif isinstance(root.value, dict) and patch.type == "merge":
                self._become(merge_patch(self._root, root), root)
            elif isinstance(root.value, dict):
                warn = self.findings.append
                self._become(strategic_patch(self._root, root, self._schema.root, warn), root)
            elif root.value is not None or patch.type == "merge":
                raise _not_a_mapping(root)
        except DocumentError as error:
            self.findings.append(error.finding)

    def set_socket(self, instance_config: File | None, bundle: Bundle) -> None:
        has_one = self._schema.release >= INSTANCE_CONFIG_SINCE
        if instance_config:
            try:
                document, _ = read_first(instance_config)
            except DocumentError as error:
                self.findings.append(error.finding)
            else:
                if document:
                    self.apply(Patch("strategic", document))
        elif has_one and (socket := bundle.socket()):
            patch = Node({SOCKET[0]: socket}, socket.origin)
            self._become(merge_patch(self._root, patch), patch)
        elif has_one and self._told.get(*SOCKET):
            self._overruled(
                SOCKET,
                f"kubeadm replaces {SOCKET[0]} with the node's own socket, after all patches",
                "Set nodeRegistration.criSocket instead, or name the node's --instance-config.",
            )

    def finish(self) -> Written:
        root, draft = self._root, Draft()
        header = {name: node for name in HEADER if (node := root.find(name))}
        self.findings += check_header(root, header)
        self.findings += decode(_without_filler(root), draft, self._schema, Dialect())
        emptied = {path: said for path, said in draft.history.items() if said[-1].value == {}}
        draft.adopt_history(self._told.history | emptied)
        return Written(root, draft, list(dict.fromkeys(self.findings)))

    def _become(self, root: Node, patch: Node) -> None:
        if not isinstance(root.value, dict):
            raise _not_a_mapping(patch)
        said = _delta(self._root, root, patch, self._schema)
        decode(said, self._told, self._schema, Dialect(drop_in=True, merge_patch=True))
        self._root = root

    def _encoded(self, value: Any, path: FieldPath, origin: Origin = _FILLER) -> Node:
        told = self._told
        entries = told.maps.get(path[:-1], {})
        setting = told.leaves.get(path) or (entries.get(path[-1]) if path else None)
        origin = setting.origin if setting else origin
        if isinstance(value, dict):
            value = {key: self._encoded(v, (*path, key), origin) for key, v in value.items()}
        elif isinstance(value, list):
            value = [self._encoded(item, (*path, ""), origin) for item in value]
        return Node(value, origin)

    def _overruled(self, path: FieldPath, message: str, fix: str = "Set it in a patch.") -> None:
        origin = self._told.history[path][-1].origin
        self.findings.append(
            Finding(
                rule="value-ignored",
                severity="warning",
                message=message,
                fix=fix,
                field=path,
                origin=origin,
            )
        )


def _delta(before: Node | None, after: Node, patch: Node, schema: Schema, *path: str) -> Node:
    """What a patch said, as a merge patch whose nulls are at the lines that removed something."""
    field = schema.field(path)
    if not isinstance(after.value, dict) or field is None:
        return after
    earlier = before.value if before and isinstance(before.value, dict) else {}
    written = patch.value if isinstance(patch.value, dict) else {}
    nulls = (key for key, member in written.items() if member.value is None)
    members = {
        key: Node(None, written.get(key, patch).origin)
        for key in (*earlier, *nulls)
        if key not in after.value
    }
    for key, member in after.value.items():
        if member is not earlier.get(key):
            cause = written.get(key, patch)
            members[key] = _delta(earlier.get(key), member, cause, schema, *path, key)
    # A drop-in's decoder would take a key in the wrong case, and the kubelet will not.
    known = {key: member for key, member in members.items() if field.element or key in field.fields}
    return Node(known, after.origin)


def _without_filler(node: Node) -> Node:
    """The zeros that nobody wrote mean nothing to the kubelet, and would clutter `explain`."""
    if not isinstance(node.value, dict):
        return node
    members = {
        key: _without_filler(member)
        for key, member in node.value.items()
        if member.origin is not _FILLER or isinstance(member.value, dict)
    }
    return Node(members, node.origin)


def _not_a_mapping(patch: Node) -> DocumentError:
    if patch.value is None:
        problem = "a document of a merge patch holds nothing, or only comments"
        return patch_error(patch.origin, problem, "Remove it, or the `---` after it.")
    is_list = isinstance(patch.value, list)
    fix = "Put +json in the file's name." if is_list else "Write it as `field: value` lines."
    return patch_error(patch.origin, "it does not give a mapping of fields", fix)
