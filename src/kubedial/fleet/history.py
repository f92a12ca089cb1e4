"""Each profile's stored revisions: their order, and which have served their time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import timedelta

from kubedial.api.history import StoredRevision
from kubedial.api.profile import MAX_COMPLETED
from kubedial.fleet.members import Fleet, Member
from kubedial.fleet.revisions import current_revision

Histories = dict[str, list[StoredRevision]]

# Recreated objects refer to nothing until their agents have reported again.
_TIME_TO_REPORT = timedelta(minutes=10)


def by_profile(stored: Iterable[StoredRevision]) -> Histories:
    """Each profile's history, oldest first."""
    histories = defaultdict(list)
    for each in sorted(stored, key=lambda each: each.revision):
        histories[each.data.profile].append(each)
    return histories


def renumbered(histories: Histories, fleet: Fleet) -> Iterator[tuple[StoredRevision, int]]:
    """A revision that returns becomes the latest again, as a DaemonSet's does."""
    for name in histories.keys() & fleet.profiles.keys():
        *older, latest = histories[name]
        current = current_revision(fleet.profiles[name], fleet)[0].revision
        yield from ((each, latest.revision + 1) for each in older if each.data.revision == current)


def expired(histories: Histories, fleet: Fleet) -> list[StoredRevision]:
    """All but a living profile's latest revisions, unless something still refers to them."""
    old = [
        each
        for profile, history in histories.items()
        for each in (history[:-MAX_COMPLETED] if profile in fleet.profiles else history)
    ]
    if not old or any(_yet_to_report(member, fleet) for member in fleet.members.values()):
        return []
    referred = set(_references(fleet))
    return [each for each in old if (each.data.profile, each.data.revision) not in referred]


def _yet_to_report(member: Member, fleet: Fleet) -> bool:
    created = member.config.metadata.creation_timestamp if member.config else None
    return not member.status.state and (created or fleet.now) > fleet.now - _TIME_TO_REPORT


def _references(fleet: Fleet) -> Iterator[tuple[str, str]]:
    for name, profile in fleet.profiles.items():
        yield name, current_revision(profile, fleet)[0].revision
        yield from ((name, each.revision) for each in profile.status.completed)
    for member in fleet.members.values():
        yield from member.settled.items()
        yield from member.active.items()
        yield from ((step.profile, step.revision) for step in member.open_steps)
