"""Profiles that say what nodes already have: what all share, what a pool adds, and the rest."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from kubedial.api.core import Node
from kubedial.api.meta import API_VERSION
from kubedial.api.profile import PROFILES
from kubedial.engine.dropin import Values, nest
from kubedial.engine.effective import Effective
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.findings import FieldPath
from kubedial.engine.layers import File, Layers
from kubedial.engine.reading import DEFAULT_CONFIG
from kubedial.engine.restating import already_in_force, beyond_defaults, drop_in_over, restate
from kubedial.fleet.kubelets import Kubelet

# Below the default of 0, so that any profile written by hand wins, now and later.
SHARED_PRIORITY, POOL_PRIORITY, NODE_PRIORITY = -30, -20, -10

IDENTITY = frozenset({"providerID", "podCIDR", "address"})
"""Fields that must never reach a node that joins later, even if today's nodes agree on them."""

_HOSTNAME = "kubernetes.io/hostname"
_POOL_WORDS = re.compile("pool|group|role|instance-type")
_LONGEST_NAME = 63


class Proposal(NamedTuple):
    name: str
    target: dict[str, Any]
    """`nodeSelector` or `nodeNames`, as in a profile's spec."""
    values: Values
    priority: int = 0
    source: dict[str, Any] | None = None
    """In the place of values: `configMap` and `mode`."""

    def manifest(self) -> dict[str, Any]:
        stated = {path: value for path, value in self.values.items() if value is not None}
        unset = sorted(format_path(path) for path in self.values.keys() - stated.keys())
        content = {"priority": self.priority, "config": nest(stated), "unset": unset}
        spec = self.target | {key: part for key, part in content.items() if part}
        return {
            "apiVersion": API_VERSION,
            "kind": PROFILES.kind,
            "metadata": {"name": self.name},
            "spec": spec | (self.source or {}),
        }


class Adoptable(NamedTuple):
    values: Values
    unfit: list[FieldPath]
    """The fields on which our drop-in would have no effect, or another than the node's file."""


def object_name(*words: str) -> str:
    """A valid name. Where the words had to change for that, a digest keeps it apart from others."""
    given = "-".join(filter(None, words))
    name = re.sub("[^a-z0-9]+", "-", given.lower()).strip("-")
    if name == given and len(name) <= _LONGEST_NAME:
        return name
    digest = hashlib.sha256(given.encode(errors="replace")).hexdigest()[:6]
    return f"{name[: _LONGEST_NAME - 7].rstrip('-')}-{digest}".lstrip("-")


def values_of_node(kubelet: Kubelet) -> Adoptable:
    """What its files set beyond the defaults. Flags outlive upgrades, and beat profiles anyway."""
    kubelet = _as_imported_before(kubelet)
    effective = kubelet.effective()
    values = {
        path: value
        for path, value in beyond_defaults(effective).items()
        if (origin := effective.origin(*path)) and origin.kind == "file"
    }
    return _adoptable(values, kubelet, effective)


def particular_to(kubelet: Kubelet, config_map: File | None) -> Adoptable:
    """What the node would lose if it were given the cluster's file."""
    kubelet = _as_imported_before(kubelet)
    effective = kubelet.effective()
    wanted = restate(effective, drop_in_over(baseline(kubelet, config_map)), {}).values
    return _adoptable(wanted, kubelet, effective)


def _adoptable(wanted: Values, kubelet: Kubelet, effective: Effective) -> Adoptable:
    values = already_in_force(wanted, kubelet.layers, effective)
    return Adoptable(values, sorted(wanted.keys() - values.keys()))


def baseline(kubelet: Kubelet, config_map: File | None) -> Layers:
    """The node's layers with the cluster's file in the place of its own, or else an empty one."""
    rewritten = kubelet.rewritten(config_map)
    if rewritten:
        return rewritten.layers
    layers = kubelet.layers
    base = DEFAULT_CONFIG if kubelet.is_reported else config_map or DEFAULT_CONFIG
    return Layers(config=base, drop_ins=layers.drop_ins, flags=layers.flags)


def _as_imported_before(kubelet: Kubelet) -> Kubelet:
    """An earlier import may by now be all that holds a value, and this one will replace it."""
    return kubelet._replace(active=tuple(each for each in kubelet.active if each.priority < 0))


def factor(
    prefix: str, nodes: Sequence[Node], values: Mapping[str, Values], pool_label: str | None = None
) -> list[Proposal]:
    """Profiles that give each node exactly its values. A node that has none is kept out of all."""
    known = [node for node in nodes if node.metadata.name in values]
    unknown = [node for node in nodes if node.metadata.name not in values]
    shared = _common(values.values())
    rest = {name: _minus(own, shared) for name, own in values.items()}
    proposals = [Proposal(prefix, _target({}, known, unknown), shared, SHARED_PRIORITY)]
    label = pool_label or _best_label(known, rest)
    for value, pool in sorted(_pools(known, label, smallest=1 if pool_label else 2).items()):
        added = _common(rest[node.metadata.name] for node in pool)
        rest |= {node.metadata.name: _minus(rest[node.metadata.name], added) for node in pool}
        name = object_name(prefix, "pool", value or label.rpartition("/")[2])
        target = _target({label: value}, pool, unknown)
        proposals.append(Proposal(name, target, added, POOL_PRIORITY))
    alike: dict[str, list[str]] = defaultdict(list)
    for name in sorted(rest):
        alike[json.dumps(nest(rest[name]))].append(name)
    proposals += [for_nodes(prefix, names, rest[names[0]]) for names in alike.values()]
    return [proposal for proposal in proposals if proposal.values]


def for_nodes(prefix: str, names: Sequence[str], values: Values) -> Proposal:
    name = object_name(prefix, "node" if len(names) == 1 else "nodes", names[0])
    return Proposal(name, {"nodeNames": list(names)}, values, NODE_PRIORITY)


def _target(labels: dict[str, str], members: list[Node], unknown: list[Node]) -> dict[str, Any]:
    selector: dict[str, Any] = {"matchLabels": labels} if labels else {}
    hosts = {
        node.metadata.labels.get(_HOSTNAME, "")
        for node in unknown
        if labels.items() <= node.metadata.labels.items()
    }
    if "" in hosts or any(node.metadata.labels.get(_HOSTNAME) in hosts for node in members):
        return {"nodeNames": sorted(node.metadata.name for node in members)}
    if hosts:
        others = {"key": _HOSTNAME, "operator": "NotIn", "values": sorted(hosts)}
        selector["matchExpressions"] = [others]
    return {"nodeSelector": selector}


def _best_label(nodes: list[Node], rest: Mapping[str, Values]) -> str:
    """The label whose pools save the most repetition."""

    def merit(label: str) -> tuple[int, bool, bool]:
        saved = sum(
            len(_common(rest[node.metadata.name] for node in pool)) * (len(pool) - 1)
            for pool in _pools(nodes, label, smallest=2).values()
        )
        return saved, bool(_POOL_WORDS.search(label)), not label.startswith("beta.")

    labels = {label for node in nodes for label in node.metadata.labels}
    return max(sorted(labels), key=merit, default="")


def _pools(nodes: list[Node], label: str, smallest: int) -> dict[str, list[Node]]:
    pools: dict[str, list[Node]] = defaultdict(list)
    for node in nodes:
        if label in node.metadata.labels:
            pools[node.metadata.labels[label]].append(node)
    return {value: pool for value, pool in pools.items() if len(pool) >= smallest}


def _common(each: Iterable[Values]) -> Values:
    remaining = iter(each)
    common = {path: v for path, v in next(remaining, {}).items() if path[0] not in IDENTITY}
    for values in remaining:
        common = {path: value for path, value in common.items() if values.get(path) == value}
    return common


def _minus(values: Values, taken: Values) -> Values:
    return {path: value for path, value in values.items() if path not in taken}
