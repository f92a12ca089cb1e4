"""Applies merge patches and strategic merge patches as kubeadm's libraries do.

No tree is changed in place, and the result reuses the nodes that a patch does not touch.
"""

from collections.abc import Callable

from kubedial.engine.documents import DocumentNode
from kubedial.engine.findings import Finding
from kubedial.engine.kubeadm.patchfiles import patch_error
from kubedial.engine.schema import Field

_DIRECTIVE = "$patch"
_RETAIN = "$retainKeys"
_DELETE_FROM = "$deleteFromPrimitiveList/"
_SET_ORDER = "$setElementOrder"
_USE_MERGE = "Put +merge in the file's name: for the kubelet's fields, that type does the same."


def merge_patch(target: DocumentNode | None, patch: DocumentNode) -> DocumentNode:
    """Apply a merge patch (RFC 7386)."""
    if target is None or not isinstance(target.value, dict):
        return _without_nulls(patch)
    if not isinstance(patch.value, dict):
        return patch
    members = dict(target.value)
    for key, member in patch.value.items():
        if member.value is None:
            members.pop(key, None)
        else:
            members[key] = merge_patch(members.get(key), member)
    return DocumentNode(members, target.origin)


def strategic_patch(
    target: DocumentNode, patch: DocumentNode, struct: Field, warn: Callable[[Finding], None]
) -> DocumentNode:
    """Apply a strategic merge patch.

    The kubelet's type declares no merge keys, so only directives make it differ from a merge patch.
    """
    if directive := patch.find(_DIRECTIVE):
        return _apply_directive(patch, directive)
    members = _apply_retain_keys(target, patch)
    for key, member in patch.value.items():
        name = key.removeprefix(_DELETE_FROM)
        earlier = members.get(name)
        is_same_type = earlier is not None and type(earlier.value) is type(member.value)
        if key.startswith(_SET_ORDER):
            problem = f"kubedial does not support {_SET_ORDER}"
            raise patch_error(member.origin, problem, "Write the whole list in the order you want.")
        if key == _RETAIN or (name != key and not is_same_type and member.value is not None):
            continue
        if earlier and is_same_type and isinstance(member.value, dict):
            field = _require_field(struct, name, member)
            members[name] = strategic_patch(earlier, member, field, warn)
        elif earlier and is_same_type and isinstance(member.value, list):
            _require_field(struct, name, member)
            members[name] = member if name == key else _without_items(earlier, member)
        elif member.value is not None and (new := _drop_directives(_without_nulls(member), warn)):
            members[name] = new
        else:
            members.pop(name, None)
    return DocumentNode(members, target.origin)


def _require_field(struct: Field, key: str, member: DocumentNode) -> Field:
    """Return the field to merge into. kubeadm looks it up in the kubelet's Go type, or stops."""
    if key not in struct.fields:
        problem = "a strategic patch cannot merge into a map or list that is not a field"
        raise patch_error(member.origin, problem, f"Check the name. {_USE_MERGE}")
    return struct.fields[key]


def _apply_directive(patch: DocumentNode, directive: DocumentNode) -> DocumentNode:
    if directive.value not in ("replace", "delete"):
        problem = f"{_DIRECTIVE} must be replace or delete"
        raise patch_error(directive.origin, problem, "Remove it to merge.")
    members = patch.value.items() if directive.value == "replace" else ()
    return DocumentNode({key: member for key, member in members if key != _DIRECTIVE}, patch.origin)


def _apply_retain_keys(target: DocumentNode, patch: DocumentNode) -> dict[str, DocumentNode]:
    retain = patch.find(_RETAIN)
    if retain is None:
        return dict(target.value)
    names = retain.plain()
    stated = [k for k, v in patch.value.items() if v.value is not None and not k.startswith("$")]
    if not isinstance(names, list) or any(key not in names for key in stated):
        problem = f"{_RETAIN} must list every key that is set beside it"
        raise patch_error(retain.origin, problem, "Complete the list.")
    return {key: member for key, member in target.value.items() if key in names}


def _without_items(target: DocumentNode, unwanted: DocumentNode) -> DocumentNode:
    values = unwanted.plain()
    if any(isinstance(item, dict | list) for item in (*values, *target.plain())):
        problem = f"{_DELETE_FROM} works only on a list of plain values"
        raise patch_error(unwanted.origin, problem, "Write the whole list.")
    gone = set(values)
    return DocumentNode([item for item in target.value if item.value not in gone], unwanted.origin)


def _without_nulls(node: DocumentNode) -> DocumentNode:
    if isinstance(node.value, list):
        return DocumentNode(list(map(_without_nulls, node.value)), node.origin)
    if not isinstance(node.value, dict):
        return node
    members = {k: _without_nulls(v) for k, v in node.value.items() if v.value is not None}
    return DocumentNode(members, node.origin)


def _drop_directives(node: DocumentNode, warn: Callable[[Finding], None]) -> DocumentNode | None:
    """Drop each map that has a directive, as kubeadm does when there is nothing to merge into."""
    if isinstance(node.value, list):
        items = (_drop_directives(item, warn) for item in node.value)
        return DocumentNode(list(filter(None, items)), node.origin)
    if not isinstance(node.value, dict):
        return node
    if directive := node.find(_DIRECTIVE):
        if len(node.value) > 1 and directive.value != "delete":
            message = "kubeadm drops this map and its values: there is none to replace"
            fix = f"Remove the line with {_DIRECTIVE}."
            warn(Finding.warning("patch-skipped", message, fix, directive.origin))
        return None
    members = ((key, _drop_directives(member, warn)) for key, member in node.value.items())
    return DocumentNode({key: member for key, member in members if member}, node.origin)
