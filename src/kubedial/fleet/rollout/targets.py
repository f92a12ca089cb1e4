"""Works out what each profile is rolling out now, to which nodes, and whether it may."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from enum import Enum, auto
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from kubedial.api import profile as profile_api
from kubedial.api.nodeconfig import Revision
from kubedial.api.profile import Completion, KubeletProfile, Reason, Rollout
from kubedial.api.remedies import PROFILE_REMEDIES
from kubedial.engine.findings import Finding
from kubedial.engine.release import Release
from kubedial.engine.words import format_list
from kubedial.fleet.model import revisions, validation
from kubedial.fleet.model.configmaps import SOURCE_UNAVAILABLE
from kubedial.fleet.model.nodes import Fleet, FleetNode
from kubedial.fleet.model.revisions import digest
from kubedial.fleet.model.selection import select
from kubedial.fleet.model.untried import UntriedValues, find_first_uses, find_still_untried
from kubedial.fleet.model.windows import find_next_opening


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
    """Something that stops a rollout, and what the operator can do about it."""

    reason: Reason
    problem: str
    fix: str = ""
    overdue: bool = False
    """It could end by itself, but has lasted so long that a person should look."""

    @property
    def message(self) -> str:
        return f"{self.problem}. {self.fix}" if self.fix else self.problem


def build_obstacle(reason: Reason, problem: str, profile: str = "") -> Obstacle:
    """Return an obstacle with the documented remedy for its reason."""
    return Obstacle(reason, problem, PROFILE_REMEDIES[reason].format(profile=profile))


FLEET_FROZEN = build_obstacle(Reason.FROZEN, "the fleet is frozen")


class Conflict(NamedTuple):
    rival: str
    fields: tuple[str, ...]
    nodes: frozenset[str]

    def __str__(self) -> str:
        return (
            f"profile {self.rival} has the same priority and disagrees on "
            f"{format_list(self.fields)} on {format_list(sorted(self.nodes), 3)}. "
            "Change a priority, a value or a selector"
        )


class RolloutTarget(msgspec.Struct, frozen=True, kw_only=True):
    """What one profile's rollout is trying to achieve."""

    name: str
    profile: KubeletProfile
    revision: Revision
    """The revision of the spec, whatever the direction."""
    direction: Direction
    rollout_id: str
    """It names this attempt. Canaries and failures count only within their own rollout."""
    selected: Mapping[str, FleetNode]
    nodes: tuple[FleetNode, ...]
    """The selected nodes, and all others that have or had the profile."""
    completed: tuple[Completion, ...]
    """The revisions whose rollouts have completed, latest first."""
    retry: str = ""
    restart: str = ""
    rejections: tuple[Finding, ...] = ()
    """Why the revision may reach no node."""
    release_errors: Mapping[Release, Finding] = {}
    """Why it may not reach the nodes of some releases."""
    untried: Mapping[tuple[str, str], UntriedValues] = {}
    """The untried values of all profiles, by profile and revision."""
    conflicts: tuple[Conflict, ...] = ()
    blocked_by: Obstacle | None = None
    """What forbids every step."""
    outside_window: Obstacle | None = None
    """It forbids starting on another node. A trial may still be taken back."""

    @property
    def policy(self) -> Rollout:
        return self.profile.spec.rollout

    @property
    def last_completed(self) -> str:
        return self.completed[0].revision if self.completed else ""

    @property
    def has_new_revision(self) -> bool:
        """Whether this is the rollout of a revision that has not completed yet."""
        return self.direction is Direction.FORWARD and self.revision.revision != self.last_completed

    @property
    def has_untested_values(self) -> bool:
        """Whether it rolls out a new revision, or a completed one with values that never ran."""
        untried = self.direction is Direction.FORWARD and self.revision.key in self.untried
        return self.has_new_revision or untried

    @property
    def backward(self) -> bool:
        return self.direction in (Direction.ROLLBACK, Direction.UNDO)

    @property
    def approved(self) -> bool:
        if not (self.has_new_revision and self.policy.require_approval):
            return True
        return bool(read_request(self.profile, profile_api.APPROVE, self.revision.revision))

    def has_completed(self, revision: str) -> bool:
        return any(each.revision == revision for each in self.completed)

    def wanted_revision(self, node: FleetNode, fleet: Fleet) -> str:
        """Return the revision that the node should have, or "" for none."""
        if self.direction is Direction.ROLLBACK:
            if node.joining and self.name in node.steps:
                return node.steps[self.name].revision
            promoted = node.promoted(self.name)
            if (self.name, promoted) not in fleet.history or self.has_completed(promoted):
                return promoted
        if self.direction is Direction.REMOVAL or node.name not in self.selected:
            return ""
        return self.last_completed if self.backward else self.revision.revision

    def revisions_after(self, node: FleetNode, fleet: Fleet) -> dict[str, str]:
        """Return, by profile, the revisions that the node has once it has taken this change."""
        return {**node.promoted_revisions, self.name: self.wanted_revision(node, fleet)}

    def is_returning(self, node: FleetNode) -> bool:
        """Return True if the node is to go back from a revision that was undone or abandoned."""
        promoted = node.promoted(self.name)
        if not promoted or (self.restart and self.has_completed(promoted)):
            return False
        spec_reverted = self.direction is Direction.FORWARD and not self.has_new_revision
        return self.backward or (spec_reverted and not self.has_completed(promoted))

    def find_first_use(self, node: FleetNode, fleet: Fleet) -> UntriedValues | None:
        """Return untried values that the node's step would run, preferring other profiles'."""
        if not self.untried:
            return None
        uses = find_first_uses(self.revisions_after(node, fleet), self.untried, fleet.history)
        return min(uses, key=lambda u: (u.profile is self.profile, not u.obstacle), default=None)


def read_request(profile: KubeletProfile, annotation: str, revision: str) -> str:
    """Return a token for the annotation if its value is REVISION or REVISION/ANYTHING, or ""."""
    value = profile.metadata.annotations.get(annotation, "")
    return digest(value) if value and value.partition("/")[0] == revision else ""


def digest_requests(profile: KubeletProfile) -> str:
    values = [profile.metadata.annotations.get(annotation) for annotation in profile_api.REQUESTS]
    # It is added only if it is set, so that the digests of earlier releases still match.
    values += filter(None, [profile.metadata.annotations.get(profile_api.OVERRIDE_CHECKS)])
    return digest(*values) if any(values) else ""


def build_targets(fleet: Fleet) -> list[RolloutTarget]:
    """Return a target for each profile, as if nothing had failed. See also `to_rollback`."""
    carriers: dict[str, dict[str, FleetNode]] = defaultdict(dict)
    for node in fleet.nodes.values():
        # Only the spec counts. A node must not join a rollout, and stop it, by its status alone.
        assigned = node.promoted_revisions if node.spec.assignment else ()
        for profile in node.steps.keys() | assigned:
            carriers[profile][node.name] = node
    names = sorted(fleet.profiles.keys() - fleet.unplannable)
    targets = [_build_target(fleet.profiles[name], carriers[name], fleet) for name in names]
    untried = {key: each for target in targets for key, each in _find_untried(target, fleet)}
    conflicts = _find_conflicts(targets)
    return [
        replace(
            target,
            untried=untried,
            conflicts=conflicts[target.name],
            blocked_by=_find_blocker(target, conflicts[target.name], fleet),
            outside_window=_check_windows(target, fleet),
        )
        for target in targets
    ]


def to_rollback(target: RolloutTarget) -> RolloutTarget:
    rollout_id = digest(target.rollout_id, "rollback")
    return replace(target, direction=Direction.ROLLBACK, rollout_id=rollout_id, restart="")


def _build_target(
    profile: KubeletProfile, carriers: Mapping[str, FleetNode], fleet: Fleet
) -> RolloutTarget:
    spec = profile.spec
    revision, source_error = revisions.find_current_revision(profile, fleet)
    selected = select(profile, fleet.nodes)
    completed = profile.status.completed or _infer_completed(profile, selected, fleet)
    direction = Direction.FORWARD
    if profile.metadata.deletion_timestamp:
        direction = Direction.REMOVAL
    elif read_request(profile, profile_api.UNDO, revision.revision):
        direction = Direction.UNDO
        completed = tuple(each for each in completed if each.revision != revision.revision)
    if source_error:
        errors, rejections = {}, [source_error.finding]
    else:
        releases = revisions.list_releases(selected.values())
        errors = validation.check_releases(profile, revision, releases)
        # A later upgrade of the nodes does not make a completed revision invalid.
        is_completed = completed and completed[0].revision == revision.revision
        counted = {} if is_completed else errors
        rejections = validation.collect_rejections(profile, revision, counted)
    retry = read_request(profile, profile_api.RETRY, revision.revision)
    restart = read_request(profile, profile_api.RESTART, revision.revision)
    scope = msgspec.to_builtins((spec.node_selector, spec.node_names), order="sorted")
    attempt = (revision.revision, direction.name, sorted(spec.acknowledge), retry, restart)
    return RolloutTarget(
        name=profile.metadata.name,
        profile=profile,
        revision=revision,
        direction=direction,
        rollout_id=digest(profile.metadata.uid, scope, spec.kubelet_versions, *attempt),
        selected=selected,
        nodes=tuple({**selected, **carriers}.values()),
        completed=completed,
        retry=retry,
        restart=restart,
        rejections=tuple(rejections),
        release_errors={release: found[0] for release, found in errors.items() if found},
    )


def _infer_completed(
    profile: KubeletProfile, selected: Mapping[str, FleetNode], fleet: Fleet
) -> tuple[Completion, ...]:
    """Return the revision that most nodes run, if the profile was recreated and lost its status."""
    if profile.status.observed_generation > 0:
        return ()
    name = profile.metadata.name
    for revision, count in Counter(node.promoted(name) for node in selected.values()).items():
        if 2 * count > len(selected) and (content := fleet.history.get((name, revision))):
            now, untried = fleet.now.replace(microsecond=0), sorted(revisions.list_fields(content))
            return (Completion(revision=revision, time=now, untried=tuple(untried)),)
    return ()


def _find_untried(
    target: RolloutTarget, fleet: Fleet
) -> Iterator[tuple[tuple[str, str], UntriedValues]]:
    recorded = {each.revision: each.untried for each in target.completed}
    promoted = {node.promoted(target.name) for node in target.nodes}
    for revision in {target.revision.revision, *recorded, *promoted}:
        if content := fleet.history.get(key := (target.name, revision)):
            fields = recorded.get(revision, revisions.list_fields(content))
            if left := find_still_untried(fields, key, target.nodes, fleet.history):
                why = _explain_why_not_to_try(target, revision)
                yield key, UntriedValues(target.profile, left, target.rollout_id, target.retry, why)


def _explain_why_not_to_try(target: RolloutTarget, revision: str) -> str:
    failure = target.profile.status.failure
    if failure and failure.rollout == target.rollout_id:
        return "has failed"
    if names := [each.name for each in target.nodes if target.rollout_id in each.failed_first_uses]:
        return f"was undone on {format_list(sorted(names), 3)}"
    wanted = target.last_completed if target.backward else target.revision.revision
    if target.direction is Direction.REMOVAL or revision != wanted:
        return "has not yet replaced that revision on this node"
    return "is paused" if read_request(target.profile, profile_api.PAUSE, revision) else ""


def _find_conflicts(targets: list[RolloutTarget]) -> defaultdict[str, tuple[Conflict, ...]]:
    """Return, by profile, those of the same priority that disagree with it on a shared node."""
    conflicts: defaultdict[str, tuple[Conflict, ...]] = defaultdict(tuple)
    live = [each for each in targets if each.direction is Direction.FORWARD and not each.rejections]
    for one, other in itertools.combinations(live, 2):
        if one.revision.priority != other.revision.priority:
            continue
        if one.selected.keys().isdisjoint(other.selected.keys()):
            continue
        if fields := revisions.find_disagreements(one.revision, other.revision):
            nodes = frozenset(one.selected.keys() & other.selected.keys())
            conflicts[one.name] += (Conflict(other.name, fields, nodes),)
            conflicts[other.name] += (Conflict(one.name, fields, nodes),)
    return conflicts


def _find_blocker(
    target: RolloutTarget, conflicts: tuple[Conflict, ...], fleet: Fleet
) -> Obstacle | None:
    forward = target.direction is Direction.FORWARD
    if forward and target.rejections and (first := target.rejections[0]).rule == SOURCE_UNAVAILABLE:
        problem = f"{first.message}. {first.fix} The nodes keep what they have"
        return Obstacle(Reason.SOURCE_UNAVAILABLE, problem)
    if forward and target.rejections:
        errors = (f"{each.message}. {each.fix} [{each.rule}]" for each in target.rejections[:5])
        return Obstacle(Reason.INVALID_CONFIGURATION, f"no node was touched: {'; '.join(errors)}")
    if conflicts:
        return Obstacle(Reason.CONFLICT, str(conflicts[0]))
    if fleet.frozen:
        return FLEET_FROZEN
    if forward and read_request(target.profile, profile_api.PAUSE, target.revision.revision):
        return build_obstacle(Reason.PAUSED, "the rollout is paused", target.name)
    return None


def _check_windows(target: RolloutTarget, fleet: Fleet) -> Obstacle | None:
    opens = find_next_opening(target.policy.windows, fleet.now)
    if opens is None or target.direction is Direction.UNDO:
        return None
    problem = f"the next window opens on {opens:%a %Y-%m-%d at %H:%M %Z}"
    return Obstacle(Reason.OUTSIDE_WINDOW, problem)
