"""Decides which nodes a profile selects, and how many of them a limit allows."""

import functools
import operator
import re
from collections.abc import Mapping

from kubedial.api.meta import LabelSelector, Requirement
from kubedial.api.profile import KubeletProfile
from kubedial.fleet.model.nodes import FleetNode

_BOUND = re.compile(r"([<>!=]*) ?v?([0-9.]+)")
_VERSION = re.compile(r"v?([0-9]{1,4})\.([0-9]{1,4})\.([0-9]{1,4})")
_LIMIT = re.compile(r"([0-9]{1,7})(%?)")
_COMPARISONS = {
    "": operator.eq,
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def select(profile: KubeletProfile, nodes: Mapping[str, FleetNode]) -> dict[str, FleetNode]:
    return {node.name: node for node in _match(profile, nodes) if not node.closed_platform}


def list_unsupported(profile: KubeletProfile, nodes: Mapping[str, FleetNode]) -> list[FleetNode]:
    """Return the nodes that the profile would select if they could have an agent."""
    return _match(profile, {name: each for name, each in nodes.items() if each.closed_platform})


def _match(profile: KubeletProfile, nodes: Mapping[str, FleetNode]) -> list[FleetNode]:
    spec = profile.spec
    if spec.node_selector is not None:
        matches = spec.node_selector.matches
        found = [each for each in nodes.values() if matches(each.kube_node.metadata.labels)]
    else:
        found = [nodes[name] for name in spec.node_names or () if name in nodes]
    if spec.kubelet_versions:
        found = [each for each in found if _has_version(profile, spec.kubelet_versions, each)]
    return found


def selects(profile: KubeletProfile | None, node: FleetNode) -> bool:
    return profile is not None and bool(select(profile, {node.name: node}))


def list_requirements(selector: LabelSelector) -> list[Requirement]:
    """Return the whole selector as requirements, its `matchLabels` included."""
    labels = selector.match_labels.items()
    equal = (Requirement(key=key, operator="In", values=(value,)) for key, value in labels)
    return [*equal, *selector.match_expressions]


def _has_version(profile: KubeletProfile, bounds: str, node: FleetNode) -> bool:
    fits = is_in_range(node.kubelet_version, bounds)
    # A version that cannot be read neither gives the node a profile nor takes one away.
    return profile.metadata.name in node.promoted_revisions if fits is None else fits


@functools.lru_cache(maxsize=1024)
def is_in_range(version: str, bounds: str) -> bool | None:
    """Return whether the version is within the bounds, or None if it cannot be read."""
    match = _VERSION.match(version)
    if not match:
        return None
    parts = tuple(map(int, match.groups()))
    for sign, text in _BOUND.findall(bounds):
        bound = tuple(map(int, text.split(".")))
        # A bound compares only the parts that it has: `<=1.33` admits 1.33.4.
        if not _COMPARISONS[sign](parts[: len(bound)], bound):
            return False
    return True


def resolve_limit(limit: int | str, total: int) -> int:
    """Return a count, or a percentage of `total` rounded down. The result is at least one."""
    match = _LIMIT.fullmatch(str(limit).strip())
    if not match:
        return 1
    return max(1, int(match[1]) * total // 100 if match[2] else int(match[1]))
