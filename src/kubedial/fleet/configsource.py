"""Profiles in the place of `Node.spec.configSource`, which Dynamic Kubelet Configuration read."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from kubedial.engine.documents import DocumentError, Node
from kubedial.fleet.importing import Proposal, object_name

_KEYS = ("namespace", "name", "kubeletConfigKey")


def nodes_in(roots: Iterable[Node]) -> Iterator[Node]:
    """Node manifests, and the patches that `kubectl patch node` was given."""
    for root in roots:
        items = root.get("items") if root.get("kind") in ("List", "NodeList") else None
        if isinstance(items, list):
            yield from nodes_in(items)
        elif root.get("kind") == "Node" or root.find("spec", "configSource"):
            yield root


def from_config_sources(
    prefix: str, nodes: Iterable[Node], target: dict[str, Any] | None
) -> list[Proposal]:
    """One for each ConfigMap and key. `target` takes the place of the manifests' own names."""
    users: dict[tuple[str, ...], list[str]] = defaultdict(list)
    seen: dict[str, tuple[str, ...]] = {}
    for node in nodes:
        source, name = node.find("spec", "configSource"), node.get("metadata", "name")
        if source is None or source.value is None:
            continue
        reference = tuple(_text(source, key) for key in _KEYS)
        if not target and not (name and isinstance(name, str)):
            fix = "Say which nodes it is for with --node-names or --node-selector."
            raise DocumentError(node.origin, "this Node has no name", fix)
        if seen.setdefault("" if target else name, reference) != reference:
            fix = "A node can follow only one. Import them separately."
            raise DocumentError(source.origin, "this is a second source for the same nodes", fix)
        users[reference].append(name)
    return [
        Proposal(
            prefix if len(users) == 1 else object_name(prefix, *_telling_parts(reference, users)),
            target or {"nodeNames": sorted(set(names))},
            {},
            source={"configMap": dict(zip(_KEYS, reference, strict=True)), "mode": "Replace"},
        )
        for reference, names in sorted(users.items())
    ]


def _telling_parts(reference: tuple[str, ...], every: Iterable[tuple[str, ...]]) -> tuple[str, ...]:
    namesakes = [other for other in every if other[1] == reference[1]]
    return reference[1:2] if len(namesakes) == 1 else ("/".join(reference),)


def _text(source: Node, key: str) -> str:
    value = source.get("configMap", key)
    if not (value and isinstance(value, str)):
        fix = f"Give spec.configSource.configMap all of {', '.join(_KEYS)}."
        raise DocumentError(source.origin, f"the source has no configMap.{key}", fix)
    return value
