"""Proposes profiles to replace `Node.spec.configSource` of Dynamic Kubelet Configuration."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from kubedial.convert.import_profiles import Imported, Proposal, Target, build_name
from kubedial.engine.documents import DocumentError, DocumentNode, read_documents
from kubedial.engine.layers import File

_KEYS = ("namespace", "name", "kubeletConfigKey")


def find_nodes(file: File) -> list[DocumentNode]:
    """Return the file's Node manifests, and its patches for `kubectl patch node`."""
    try:
        return list(_find_nodes(document.root for document in read_documents(file)))
    except DocumentError:  # It is reported when the file is loaded as a configuration.
        return []


def _find_nodes(roots: Iterable[DocumentNode]) -> Iterator[DocumentNode]:
    for root in roots:
        items = root.get("items") if root.get("kind") in ("List", "NodeList") else None
        if isinstance(items, list):
            yield from _find_nodes(items)
        elif root.get("kind") == "Node" or root.find("spec", "configSource"):
            yield root


def import_sources(prefix: str, nodes: Iterable[DocumentNode], target: Target | None) -> Imported:
    """Propose a profile for each ConfigMap and key. `target` overrides the manifests' names."""
    users: dict[tuple[str, ...], list[str]] = defaultdict(list)
    seen: dict[str, tuple[str, ...]] = {}
    for node in nodes:
        source, name = node.find("spec", "configSource"), node.get("metadata", "name")
        if source is None or source.value is None:
            continue
        reference = tuple(_require_text(source, key) for key in _KEYS)
        if not target and not (name and isinstance(name, str)):
            fix = "Say which nodes it is for with --node-names or --node-selector."
            raise DocumentError(node.origin, "this Node has no name", fix)
        if seen.setdefault("" if target else name, reference) != reference:
            fix = "A node can follow only one. Import them separately."
            raise DocumentError(source.origin, "this is a second source for the same nodes", fix)
        users[reference].append(name)
    proposals = [
        Proposal(
            prefix if len(users) == 1 else build_name(prefix, _name_uniquely(reference, users)),
            target or {"nodeNames": sorted(set(names))},
            {},
            source={"configMap": dict(zip(_KEYS, reference, strict=True)), "mode": "Replace"},
        )
        for reference, names in sorted(users.items())
    ]
    return Imported(proposals)


def _name_uniquely(reference: tuple[str, ...], every: Iterable[tuple[str, ...]]) -> str:
    name = reference[1]
    return name if sum(other[1] == name for other in every) == 1 else "/".join(reference)


def _require_text(source: DocumentNode, key: str) -> str:
    value = source.get("configMap", key)
    if not (value and isinstance(value, str)):
        fix = f"Give spec.configSource.configMap all of {', '.join(_KEYS)}."
        raise DocumentError(source.origin, f"the source has no configMap.{key}", fix)
    return value
