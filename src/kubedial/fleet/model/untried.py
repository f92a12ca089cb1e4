"""Tracks the values that no node has run yet, because higher profiles override them everywhere.

Such a value comes into use when the higher profile changes or leaves a node. That step is the
value's first use, and gets the canary, the soak and the blame of the value's own profile.
"""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from kubedial.api.nodeconfig import Revision
from kubedial.api.profile import KubeletProfile
from kubedial.api.running import History
from kubedial.engine.fieldpaths import format_path, overlap
from kubedial.fleet.model.nodes import FleetNode
from kubedial.fleet.model.revisions import read_values


class UntriedValues(NamedTuple):
    """The values of one revision that no node has run."""

    profile: KubeletProfile
    fields: frozenset[str]
    rollout_id: str
    """The profile's current rollout, which a failure is counted against."""
    retry: str
    obstacle: str
    """Why they may not be tried now, as words that follow the profile's name. Empty if they may."""


def find_still_untried(
    fields: Iterable[str], key: tuple[str, str], nodes: Sequence[FleetNode], history: History
) -> frozenset[str]:
    """Return those fields of the revision `key` that none of these nodes has promoted and uses."""
    (profile, revision), untried = key, frozenset(fields)
    for node in nodes:
        if not untried:
            break
        if node.promoted_revisions.get(profile) == revision:
            untried -= _find_fields_in_use(profile, _look_up(node.promoted_revisions, history))
    return untried


def find_first_uses(
    revisions: Mapping[str, str], untried: Mapping[tuple[str, str], UntriedValues], history: History
) -> list[UntriedValues]:
    """Return the untried values that a node would run with these revisions, given by profile."""
    uses = []
    for profile, revision in revisions.items():
        if values := untried.get((profile, revision)):
            in_use = values.fields & _find_fields_in_use(profile, _look_up(revisions, history))
            if in_use:
                uses.append(values._replace(fields=in_use))
    return uses


def _look_up(revisions: Mapping[str, str], history: History) -> tuple[Revision, ...]:
    return tuple(history[key] for key in revisions.items() if key in history)


@functools.lru_cache(maxsize=4096)
def _find_fields_in_use(profile: str, revisions: tuple[Revision, ...]) -> frozenset[str]:
    """Return the profile's fields to which no revision of higher priority gives another value."""
    return frozenset(
        format_path(path)
        for revision in revisions
        if revision.profile == profile
        for path, value in read_values(revision).items()
        if not any(
            overlap(path, rival) and other_value != value
            for other in revisions
            if other.priority > revision.priority
            for rival, other_value in read_values(other).items()
        )
    )
