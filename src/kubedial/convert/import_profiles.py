"""Splits nodes' values into profiles: what all share, what each pool adds, and the rest."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from msgspec import UNSET

from kubedial.api.core import Node
from kubedial.api.meta import API_VERSION
from kubedial.api.profile import PROFILES
from kubedial.api.profile_reader import profile_problems
from kubedial.engine.change.dropin import Values, flatten, nest
from kubedial.engine.change.flag_changes import build_flags_spec
from kubedial.engine.change.reexpress import overlay
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.findings import FieldPath
from kubedial.engine.loading.flag_edits import is_flag, without_flag_edits
from kubedial.errors import UsageError

# These are below the default of 0, so that any profile written by hand wins, now and later.
_SHARED_PRIORITY, _POOL_PRIORITY, _NODE_PRIORITY = -30, -20, -10

IDENTITY_FIELDS = frozenset({"providerID", "podCIDR", "address"})
"""These must never reach a node that joins later, even if today's nodes agree on them."""

_HOSTNAME = "kubernetes.io/hostname"
_POOL_WORDS = re.compile("pool|group|role|instance-type")
_LONGEST_NAME = 63

Target: TypeAlias = dict[str, Any]
"""The `nodeSelector` or `nodeNames` of a profile's spec."""

Moves: TypeAlias = dict[FieldPath, dict[str, Any]]
"""For each flag to remove, by its path, the partial configuration that takes its place.

A move counts as one value, so that it is never split over two profiles. A node gets its profiles
one at a time, and would otherwise run without both the flag and the field in between.
"""


class Proposal(NamedTuple):
    """A profile that `import` prints for review."""

    name: str
    target: Target
    values: Values
    """These may include `Moves`."""
    priority: int = 0
    source: dict[str, Any] | None = None
    """The spec's `configMap` and `mode`, for a profile that has no values of its own."""

    def build_manifest(self) -> dict[str, Any]:
        values = unpack_moves(self.values)
        fields = without_flag_edits(values)
        stated = {path: value for path, value in fields.items() if value is not None}
        unset = sorted(format_path(path) for path in fields.keys() - stated.keys())
        content = {"priority": self.priority, "config": nest(stated), "unset": unset}
        content["flags"] = build_flags_spec(values)
        spec = self.target | {key: part for key, part in content.items() if part}
        manifest = {
            "apiVersion": API_VERSION,
            "kind": PROFILES.kind,
            "metadata": {"name": self.name},
            "spec": spec | (self.source or {}),
        }
        for problem in profile_problems(manifest):
            raise UsageError(f"that would make no valid profile: {problem.message}", problem.fix)
        return manifest


class Imported(NamedTuple):
    proposals: list[Proposal]
    notes: Sequence[str] = ()
    unread: Mapping[str, str] = {}
    """Why each of these nodes could not be imported."""


def unpack_moves(values: Values) -> Values:
    """Return the values, with each of `Moves` among them as a removal and its fields."""
    moves = {
        path: value for path, value in values.items() if isinstance(value, dict) and is_flag(path)
    }
    fields = {path: v for config in moves.values() for path, v in flatten(config).items()}
    return overlay(values | dict.fromkeys(moves), fields)


def build_name(*words: str) -> str:
    """Join words into a valid name. If they have to be altered, a digest keeps the name unique."""
    given = "-".join(filter(None, words))
    name = re.sub("[^a-z0-9]+", "-", given.lower()).strip("-")
    if name == given and len(name) <= _LONGEST_NAME:
        return name
    digest = hashlib.sha256(given.encode(errors="replace")).hexdigest()[:6]
    return f"{name[: _LONGEST_NAME - 7].rstrip('-')}-{digest}".lstrip("-")


def propose_profiles(
    prefix: str, nodes: Sequence[Node], values: Mapping[str, Values], pool_label: str | None = None
) -> list[Proposal]:
    """Return profiles that give each node exactly its `values`, and select no other of `nodes`."""
    known = [node for node in nodes if node.metadata.name in values]
    unknown = [node for node in nodes if node.metadata.name not in values]
    shared = _intersect(values.values())
    rest = {name: _subtract(own, shared) for name, own in values.items()}
    proposals = [Proposal(prefix, build_target({}, known, unknown), shared, _SHARED_PRIORITY)]
    label = pool_label or _choose_pool_label(known, rest)
    for value, pool in sorted(_find_pools(known, label, smallest=1 if pool_label else 2).items()):
        added = _intersect(rest[node.metadata.name] for node in pool)
        rest |= {node.metadata.name: _subtract(rest[node.metadata.name], added) for node in pool}
        name = build_name(prefix, "pool", value or label.rpartition("/")[2])
        target = build_target({label: value}, pool, unknown)
        proposals.append(Proposal(name, target, added, _POOL_PRIORITY))
    alike: dict[str, list[str]] = defaultdict(list)
    for name in sorted(rest):
        alike[json.dumps(nest(rest[name]))].append(name)
    proposals += [propose_for_nodes(prefix, names, rest[names[0]]) for names in alike.values()]
    return [proposal for proposal in proposals if proposal.values]


def propose_for_nodes(prefix: str, names: Sequence[str], values: Values) -> Proposal:
    name = build_name(prefix, "node" if len(names) == 1 else "nodes", names[0])
    return Proposal(name, {"nodeNames": list(names)}, values, _NODE_PRIORITY)


def build_target(labels: dict[str, str], members: list[Node], unknown: list[Node]) -> Target:
    """Select `members` by label, unless no hostname label can exclude the `unknown` nodes."""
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


def _choose_pool_label(nodes: list[Node], rest: Mapping[str, Values]) -> str:
    """Return the label whose pools save the most repetition."""

    def score(label: str) -> tuple[int, bool, bool]:
        saved = sum(
            len(_intersect(rest[node.metadata.name] for node in pool)) * (len(pool) - 1)
            for pool in _find_pools(nodes, label, smallest=2).values()
        )
        return saved, bool(_POOL_WORDS.search(label)), not label.startswith("beta.")

    labels = {label for node in nodes for label in node.metadata.labels}
    return max(sorted(labels), key=score, default="")


def _find_pools(nodes: list[Node], label: str, smallest: int) -> dict[str, list[Node]]:
    pools: dict[str, list[Node]] = defaultdict(list)
    for node in nodes:
        if label in node.metadata.labels:
            pools[node.metadata.labels[label]].append(node)
    return {value: pool for value, pool in pools.items() if len(pool) >= smallest}


def _intersect(per_node: Iterable[Values]) -> Values:
    remaining = iter(per_node)
    common = {path: v for path, v in next(remaining, {}).items() if path[0] not in IDENTITY_FIELDS}
    for values in remaining:
        common = {path: value for path, value in common.items() if values.get(path, UNSET) == value}
    return common


def _subtract(values: Values, taken: Values) -> Values:
    return {path: value for path, value in values.items() if path not in taken}
