"""Which nodes a profile is for, and how many of them a limit allows."""

import functools
import operator
import re
from collections.abc import Mapping

from kubedial.api.profile import KubeletProfile
from kubedial.fleet.members import Member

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


def select(profile: KubeletProfile, members: Mapping[str, Member]) -> dict[str, Member]:
    spec = profile.spec
    if spec.node_selector is not None:
        matches = spec.node_selector.matches
        found = [each for each in members.values() if matches(each.node.metadata.labels)]
    else:
        found = [members[name] for name in spec.node_names or () if name in members]
    if spec.kubelet_versions:
        found = [each for each in found if _version_fits(profile, spec.kubelet_versions, each)]
    return {member.name: member for member in found}


def selects(profile: KubeletProfile | None, member: Member) -> bool:
    return profile is not None and bool(select(profile, {member.name: member}))


def _version_fits(profile: KubeletProfile, bounds: str, member: Member) -> bool:
    fits = in_range(member.node.status.node_info.kubelet_version, bounds)
    # A version that cannot be read is no reason to give a profile, nor to take one away.
    return profile.metadata.name in member.settled if fits is None else fits


@functools.lru_cache(maxsize=1024)
def in_range(version: str, bounds: str) -> bool | None:
    """A bound compares as many parts as it has: `<=1.33` admits 1.33.4. None if unreadable."""
    match = _VERSION.match(version)
    if not match:
        return None
    parts = tuple(map(int, match.groups()))
    for sign, text in _BOUND.findall(bounds):
        bound = tuple(map(int, text.split(".")))
        if not _COMPARISONS[sign](parts[: len(bound)], bound):
            return False
    return True


def resolve_limit(limit: int | str, total: int) -> int:
    """A count, or a percentage of `total` rounded down. At least one, also if it is unreadable."""
    match = _LIMIT.fullmatch(str(limit).strip())
    if not match:
        return 1
    return max(1, int(match[1]) * total // 100 if match[2] else int(match[1]))
