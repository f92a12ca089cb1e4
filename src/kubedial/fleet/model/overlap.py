"""Compares what profiles select, from their specs alone and without a cluster."""

import functools

from kubedial.api.meta import LabelSelector
from kubedial.api.profile import ProfileSpec
from kubedial.engine.release import Release
from kubedial.engine.schema import RELEASES
from kubedial.fleet.model.selection import is_in_range, list_requirements

_PATCHES = range(100)
_UNNAMED_VALUE = "\0"
"""This stands for every value of a label that neither selector names."""


def surely_share_nodes(one: ProfileSpec, other: ProfileSpec) -> bool:
    """Return True if some node is selected by both, in any cluster that has nodes for each."""
    return _is_covered(one, other) or _is_covered(other, one)


def find_nearest_release(spec: ProfileSpec, release: Release) -> Release:
    """Return `release` if the profile is for it, and otherwise the nearest one that it is for."""
    admitted = {each for each, _ in _list_versions(spec.kubelet_versions)}
    if not admitted or min(release, RELEASES[-1]) in admitted:
        return release
    return min(admitted, key=lambda each: (abs(each.minor - release.minor), each))


def _is_covered(narrow: ProfileSpec, wide: ProfileSpec) -> bool:
    versions = _list_versions(narrow.kubelet_versions)
    if not (versions and versions <= _list_versions(wide.kubelet_versions)):
        return False
    if narrow.node_selector is not None:
        return wide.node_selector is not None and _implies(narrow.node_selector, wide.node_selector)
    names = set(narrow.node_names or ())
    if wide.node_selector is not None:
        return bool(names) and wide.node_selector == LabelSelector()
    shared = names.intersection(wide.node_names or ())
    # A range of versions may exclude exactly the nodes that the two lists share.
    return bool(shared) and (shared == names or not narrow.kubelet_versions)


def _implies(narrow: LabelSelector, wide: LabelSelector) -> bool:
    """Return True if `narrow` can match, and `wide` matches whatever it does."""
    ours, theirs = list_requirements(narrow), list_requirements(wide)
    for key in {each.key for each in (*ours, *theirs)}:
        named = {value for each in (*ours, *theirs) if each.key == key for value in each.values}
        cases = [{}, *({key: value} for value in (*named, _UNNAMED_VALUE))]
        admitted = [c for c in cases if all(each.matches(c) for each in ours if each.key == key)]
        if not admitted or not all(r.matches(c) for c in admitted for r in theirs if r.key == key):
            return False
    return True


@functools.cache
def _list_versions(bounds: str | None) -> frozenset[tuple[Release, int]]:
    """Return the release and patch of each known kubelet that is within the bounds."""
    every = ((release, patch) for release in RELEASES for patch in _PATCHES)
    return frozenset((r, p) for r, p in every if not bounds or is_in_range(f"{r}.{p}", bounds))
