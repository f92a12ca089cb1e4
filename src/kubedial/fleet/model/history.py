"""Keeps each profile's stored revisions in order, and finds those that can be deleted."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import timedelta

from kubedial.api.history import StoredRevision
from kubedial.api.profile import MAX_COMPLETED
from kubedial.fleet.model.nodes import Fleet, FleetNode
from kubedial.fleet.model.revisions import find_current_revision

Histories = dict[str, list[StoredRevision]]

# A recreated NodeKubeletConfig names no revision until its agent has reported again.
_TIME_TO_REPORT = timedelta(minutes=10)


def group_by_profile(stored: Iterable[StoredRevision]) -> Histories:
    """Return each profile's history, oldest first."""
    histories = defaultdict(list)
    for each in sorted(stored, key=lambda each: each.revision):
        histories[each.data.profile].append(each)
    return histories


def find_renumberings(histories: Histories, fleet: Fleet) -> Iterator[tuple[StoredRevision, int]]:
    """Yield each old revision that is current again, with its new number, as a DaemonSet would."""
    for name in histories.keys() & fleet.profiles.keys():
        *older, latest = histories[name]
        current = find_current_revision(fleet.profiles[name], fleet)[0].revision
        yield from ((each, latest.revision + 1) for each in older if each.data.revision == current)


def find_expired(histories: Histories, fleet: Fleet) -> list[StoredRevision]:
    """Return the unreferenced revisions, except for the latest few of each existing profile."""
    old = [
        each
        for profile, history in histories.items()
        for each in (history[:-MAX_COMPLETED] if profile in fleet.profiles else history)
    ]
    if not old or any(_is_yet_to_report(node, fleet) for node in fleet.nodes.values()):
        return []
    referenced = set(_list_references(fleet))
    return [each for each in old if (each.data.profile, each.data.revision) not in referenced]


def _is_yet_to_report(node: FleetNode, fleet: Fleet) -> bool:
    created = node.config.metadata.creation_timestamp if node.config else None
    return not node.status.state and (created or fleet.now) > fleet.now - _TIME_TO_REPORT


def _list_references(fleet: Fleet) -> Iterator[tuple[str, str]]:
    for name, profile in fleet.profiles.items():
        yield name, find_current_revision(profile, fleet)[0].revision
        yield from ((name, each.revision) for each in profile.status.completed)
    for node in fleet.nodes.values():
        yield from node.promoted_revisions.items()
        yield from node.active.items()
        yield from ((step.profile, step.revision) for step in node.open_steps)
