"""What each profile is working towards now, and what stands in the way."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from enum import Enum, auto
from typing import NamedTuple

import msgspec

from kubedial.api.nodeconfig import Revision
from kubedial.api.profile import (
    APPROVE,
    PAUSE,
    REQUESTS,
    RESTART,
    RETRY,
    UNDO,
    Completion,
    KubeletProfile,
    Reason,
    Rollout,
)
from kubedial.engine.findings import Finding
from kubedial.engine.words import listed
from kubedial.fleet.configmaps import SOURCE_UNAVAILABLE
from kubedial.fleet.members import Fleet, Member
from kubedial.fleet.revisions import (
    current_revision,
    digest,
    disagreements,
    rejections,
    releases_of,
)
from kubedial.fleet.selection import select
from kubedial.fleet.windows import closed_until


class Direction(Enum):
    FORWARD = auto()
    """To the revision of the spec."""
    ROLLBACK = auto()
    """Away from a revision that has failed. Nodes that never had it are left alone."""
    UNDO = auto()
    """To the last completed revision, at the operator's request."""
    REMOVAL = auto()
    """Off every node, because the profile is being deleted."""


class Obstacle(NamedTuple):
    reason: Reason
    message: str


FLEET_FROZEN = Obstacle(
    Reason.FROZEN, "the fleet is frozen. Thaw it with: kubedial rollout thaw --all"
)


class Conflict(NamedTuple):
    rival: str
    fields: tuple[str, ...]
    nodes: frozenset[str]

    def __str__(self) -> str:
        return (
            f"profile {self.rival} has the same priority and disagrees on {listed(self.fields)} "
            f"on {listed(sorted(self.nodes), 3)}. Change a priority, a value or a selector"
        )


class Goal(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    profile: KubeletProfile
    revision: Revision
    """That of the spec."""
    direction: Direction
    rollout: str
    """Names this attempt. Canaries and failures count only within the rollout they belong to."""
    selected: Mapping[str, Member]
    concerned: tuple[Member, ...]
    """The selected nodes, and all others that have or had the profile."""
    completed: tuple[Completion, ...]
    retry: str = ""
    restart: str = ""
    rejections: tuple[Finding, ...] = ()
    conflicts: tuple[Conflict, ...] = ()
    halt: Obstacle | None = None
    """What forbids every step."""
    closed: Obstacle | None = None
    """What forbids starting on another node. A trial may still be taken back."""

    @property
    def policy(self) -> Rollout:
        return self.profile.spec.rollout

    @property
    def last_completed(self) -> str:
        return self.completed[0].revision if self.completed else ""

    @property
    def unproven(self) -> bool:
        """Whether this is the rollout of a revision that has yet to complete."""
        return self.direction is Direction.FORWARD and self.revision.revision != self.last_completed

    @property
    def backward(self) -> bool:
        return self.direction in (Direction.ROLLBACK, Direction.UNDO)

    @property
    def approved(self) -> bool:
        needed = self.unproven and self.policy.require_approval
        return not needed or bool(request(self.profile, APPROVE, self.revision.revision))

    def wanted(self, member: Member, fleet: Fleet) -> str:
        """The revision that a node should have; empty for none."""
        if self.direction is Direction.ROLLBACK:
            had = member.settled.get(self.name, "")
            if member.joining and self.name in member.steps:
                return member.steps[self.name].revision
            if (self.name, had) not in fleet.history or self.has_completed(had):
                return had
        if self.direction is Direction.REMOVAL or member.name not in self.selected:
            return ""
        return self.last_completed if self.backward else self.revision.revision

    def has_completed(self, revision: str) -> bool:
        return any(each.revision == revision for each in self.completed)


def request(profile: KubeletProfile, annotation: str, revision: str) -> str:
    """A token for the annotation if it names this revision, as REVISION or REVISION/ANYTHING."""
    value = profile.metadata.annotations.get(annotation, "")
    return digest(value) if value and value.partition("/")[0] == revision else ""


def requests_digest(profile: KubeletProfile) -> str:
    values = [profile.metadata.annotations.get(annotation) for annotation in REQUESTS]
    return digest(*values) if any(values) else ""


def goals_of(fleet: Fleet) -> list[Goal]:
    """One for each profile, as if nothing had failed. `rolled_back` gives the other case."""
    carriers: dict[str, dict[str, Member]] = defaultdict(dict)
    for member in fleet.members.values():
        # A node's own word does not make it part of a rollout, which it could then stop.
        given = member.settled if member.spec.assignment else ()
        for profile in member.steps.keys() | given:
            carriers[profile][member.name] = member
    goals = [_goal(fleet.profiles[name], carriers[name], fleet) for name in sorted(fleet.profiles)]
    conflicts: dict[str, list[Conflict]] = defaultdict(list)
    for name, conflict in _conflicts(goals):
        conflicts[name].append(conflict)
    return [
        _obstructed(msgspec.structs.replace(goal, conflicts=tuple(conflicts[goal.name])), fleet)
        for goal in goals
    ]


def rolled_back(goal: Goal) -> Goal:
    rollout = digest(goal.rollout, "rollback")
    return msgspec.structs.replace(goal, direction=Direction.ROLLBACK, rollout=rollout, restart="")


def _goal(profile: KubeletProfile, carriers: Mapping[str, Member], fleet: Fleet) -> Goal:
    spec, (revision, missing) = profile.spec, current_revision(profile, fleet)
    selected = select(profile, fleet.members)
    completed = profile.status.completed or _inherited(profile, selected, fleet)
    direction = Direction.FORWARD
    if profile.metadata.deletion_timestamp:
        direction = Direction.REMOVAL
    elif request(profile, UNDO, revision.revision):
        direction = Direction.UNDO
        completed = tuple(each for each in completed if each.revision != revision.revision)
    retry = request(profile, RETRY, revision.revision)
    restart = request(profile, RESTART, revision.revision)
    scope = msgspec.to_builtins((spec.node_selector, spec.node_names), order="sorted")
    attempt = (revision.revision, direction.name, sorted(spec.acknowledge), retry, restart)
    return Goal(
        name=profile.metadata.name,
        profile=profile,
        revision=revision,
        direction=direction,
        rollout=digest(profile.metadata.uid, scope, spec.kubelet_versions, *attempt),
        selected=selected,
        concerned=tuple({**selected, **carriers}.values()),
        completed=completed,
        retry=retry,
        restart=restart,
        rejections=(missing.finding,)
        if missing
        else tuple(rejections(profile, revision, releases_of(selected.values()))),
    )


def _inherited(
    profile: KubeletProfile, selected: Mapping[str, Member], fleet: Fleet
) -> tuple[Completion, ...]:
    """A recreated profile takes what most of its nodes run for its last completed revision."""
    if profile.status.observed_generation > 0:
        return ()
    name = profile.metadata.name
    carried = Counter(member.settled.get(name, "") for member in selected.values())
    return tuple(
        Completion(revision=revision, time=fleet.now.replace(microsecond=0))
        for revision, count in carried.most_common(1)
        if (name, revision) in fleet.history and 2 * count > len(selected)
    )


def _conflicts(goals: list[Goal]) -> Iterator[tuple[str, Conflict]]:
    live = [goal for goal in goals if goal.direction is Direction.FORWARD and not goal.rejections]
    for one, other in itertools.combinations(live, 2):
        if one.revision.priority != other.revision.priority:
            continue
        if one.selected.keys().isdisjoint(other.selected.keys()):
            continue
        if fields := disagreements(one.revision, other.revision):
            nodes = frozenset(one.selected.keys() & other.selected.keys())
            yield one.name, Conflict(other.name, fields, nodes)
            yield other.name, Conflict(one.name, fields, nodes)


def _obstructed(goal: Goal, fleet: Fleet) -> Goal:
    return msgspec.structs.replace(goal, halt=_halt(goal, fleet), closed=_closed(goal, fleet))


def _halt(goal: Goal, fleet: Fleet) -> Obstacle | None:
    forward = goal.direction is Direction.FORWARD
    if forward and goal.rejections and (first := goal.rejections[0]).rule == SOURCE_UNAVAILABLE:
        message = f"{first.message}. {first.fix} The nodes keep what they have"
        return Obstacle(Reason.SOURCE_UNAVAILABLE, message)
    if forward and goal.rejections:
        found = (f"{each.message}. {each.fix} [{each.rule}]" for each in goal.rejections[:5])
        return Obstacle(Reason.INVALID_CONFIGURATION, f"no node was touched: {'; '.join(found)}")
    if goal.conflicts:
        return Obstacle(Reason.CONFLICT, str(goal.conflicts[0]))
    if fleet.frozen:
        return FLEET_FROZEN
    if forward and request(goal.profile, PAUSE, goal.revision.revision):
        return Obstacle(Reason.PAUSED, f"paused. Go on with: kubedial rollout resume {goal.name}")
    return None


def _closed(goal: Goal, fleet: Fleet) -> Obstacle | None:
    opens = closed_until(goal.policy.windows, fleet.now)
    if opens is None or goal.direction is Direction.UNDO:
        return None
    return Obstacle(
        Reason.OUTSIDE_WINDOW, f"the next window opens on {opens:%a %Y-%m-%d at %H:%M %Z}"
    )
