"""The edits that the planner makes to one node's spec. Each returns the whole new spec."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from kubedial.api import nodeconfig
from kubedial.api.nodeconfig import Assignment, NodeConfigSpec, Revision, Step, StepRole
from kubedial.api.reasons import REASONS
from kubedial.fleet.model import nodes
from kubedial.fleet.model.acknowledgements import collect_acknowledgements
from kubedial.fleet.model.nodes import AssignmentPhase, Fleet, FleetNode, duration
from kubedial.fleet.model.revisions import digest
from kubedial.fleet.model.selection import selects
from kubedial.fleet.model.untried import UntriedValues
from kubedial.fleet.rollout.joining import Offer
from kubedial.fleet.rollout.targets import Direction, RolloutTarget

RECHECK = timedelta(minutes=1)
"""How long a held change that was taken back waits until it is offered again."""

_RETURN_SOAK = "10s"
_NO_SOAK = "0s"
# The bad value may have left the node and its pods unhealthy. That must not stop the way back.
_IGNORED_WHEN_RETURNING = tuple(
    REASONS[each].rule for each in ("NodeUnhealthy", "PodsFailing", "PodsNotReady")
)
# This rule only asks for consent, which a completed revision has had already.
_IGNORED_WHEN_COMPLETED = ("loses-logs-and-exec",)
MAX_RECORDED_PODS = 5


def assign(
    node: FleetNode, target: RolloutTarget, role: StepRole, fleet: Fleet, *, drain: bool = False
) -> NodeConfigSpec:
    """Give the node this one change, on top of what it has promoted."""
    step = _build_step(node, target, target.wanted_revision(node, fleet), role)
    untried = target.find_first_use(node, fleet) if role in ("Canary", "Parting") else None
    step = replace(step, first_use=untried.rollout_id if untried else "")
    returning = target.is_returning(node) and untried is None
    before, old = node.steps.get(target.name), node.spec.assignment
    drained = False
    if before and before in node.open_steps and node.busy and before.drain_deadline:
        # The node is cordoned for the step that this one replaces, and stays so.
        step = replace(step, drain_deadline=before.drain_deadline)
        drained = old is not None and old.drained
    elif before and before.rollout == step.rollout and before.drain_failed:
        step = replace(step, drain_failed=True, error=before.error)
    elif drain and target.policy.drain:
        step = replace(step, drain_deadline=fleet.now + duration(target.policy.drain.timeout))
    assignment = Assignment(
        revisions=resolve_revisions(node, target.revisions_after(node, fleet), fleet),
        soak=choose_soak(node, target, untried),
        acknowledge=_merge_rules(
            target.profile.spec.acknowledge,
            untried.profile.spec.acknowledge if untried else (),
            (*_IGNORED_WHEN_COMPLETED, *_IGNORED_WHEN_RETURNING) if returning else (),
        ),
        retry=_choose_retry_token(target, untried) or (old.retry if old else ""),
        restart=_choose_restart_token(node, step),
        drained=drained,
        parked=role == "NoRestart",
        # Going back leads to what the node has run before, and must not wait for a probe pod.
        probe=role == "Canary" and (target.direction is Direction.FORWARD or untried is not None),
        completed=returning,
    )
    steps = _close_steps(node, fleet, fleet.now + RECHECK)
    return _build_spec(node, assignment, [*steps, step], fleet)


def choose_soak(node: FleetNode, target: RolloutTarget, untried: UntriedValues | None) -> str:
    """Return the soak for the node's step, given the untried values that the step would run."""
    if untried:
        return max(target.policy.soak, untried.profile.spec.rollout.soak, key=duration)
    if target.is_returning(node):
        return min(target.policy.soak, _RETURN_SOAK, key=duration)
    return target.policy.soak


def _merge_rules(*rules: Iterable[str]) -> tuple[str, ...]:
    distinct = dict.fromkeys(rule for each in rules for rule in each)
    return tuple(distinct)[: nodeconfig.MAX_ACKNOWLEDGED]


def _choose_retry_token(target: RolloutTarget, untried: UntriedValues | None) -> str:
    """Return a token that changes if either profile is retried, so the node forgets a failure."""
    theirs = untried.retry if untried and untried.profile is not target.profile else ""
    return digest(target.retry, theirs) if theirs else target.retry


def _choose_restart_token(node: FleetNode, step: Step) -> str:
    """Return the restart request until it is served. Left in, it would activate later edits."""
    before = node.steps.get(step.profile)
    if before is None or before.restart != step.restart or before in node.open_steps:
        return step.restart
    return "" if before.outcome in nodes.GOOD_OUTCOMES else step.restart


def join(node: FleetNode, offers: Sequence[Offer], fleet: Fleet) -> NodeConfigSpec:
    """Give a new node these completed revisions. They have had their soak."""
    steps = [_build_step(node, target, revision, "Join") for target, revision in offers]
    wanted = {**node.promoted_revisions, **{step.profile: step.revision for step in steps}}
    acknowledged = (target.profile.spec.acknowledge for target, _ in offers)
    assignment = Assignment(
        revisions=resolve_revisions(node, wanted, fleet),
        soak=_NO_SOAK,
        acknowledge=_merge_rules(_IGNORED_WHEN_COMPLETED, *acknowledged),
        completed=True,
    )
    earlier = _close_steps(node, fleet, fleet.now + RECHECK)
    return _build_spec(node, assignment, [*earlier, *steps], fleet)


def adopt(node: FleetNode, fleet: Fleet) -> NodeConfigSpec:
    """Assign the node what it reports that it runs, which changes nothing on it."""
    revisions = resolve_revisions(node, node.promoted_revisions, fleet)
    return _build_spec(node, Assignment(revisions=revisions, soak=_NO_SOAK), (), fleet)


def withdraw(node: FleetNode, fleet: Fleet, recheck_at: datetime | None = None) -> NodeConfigSpec:
    """Take back a change that has not begun. A hold is remembered if it has a `recheck_at`."""
    old, assignment = node.spec.assignment, None
    if old and not find_missing_revisions(node, fleet):
        revisions = resolve_revisions(node, node.promoted_revisions, fleet)
        assignment = Assignment(revisions=revisions, soak=_NO_SOAK, retry=old.retry)
    forgotten = set() if recheck_at else {step.profile for step in node.open_steps}
    steps = [s for s in _close_steps(node, fleet, recheck_at) if s.profile not in forgotten]
    return _build_spec(node, assignment, steps, fleet)


def park(node: FleetNode, assignment: Assignment, fleet: Fleet) -> NodeConfigSpec:
    """Leave a held node its assignment, but forbid a restart until it gets another turn."""
    return edit(node, replace(assignment, parked=True), fleet)


def edit(node: FleetNode, assignment: Assignment, fleet: Fleet, **fields: object) -> NodeConfigSpec:
    """Replace the assignment without starting a step, and set these fields in the open steps."""
    steps = [replace(s, **fields) if s in node.open_steps else s for s in node.spec.steps]
    return _build_spec(node, assignment, steps, fleet)


def relay_freeze(node: FleetNode, fleet: Fleet) -> NodeConfigSpec:
    steps = node.spec.steps if node.open_steps else _close_steps(node, fleet, None)
    return _build_spec(node, node.spec.assignment, steps, fleet)


def forget(node: FleetNode, fleet: Fleet) -> NodeConfigSpec:
    """Clear an uninstalled agent's spec, so that it waits for a turn if it is installed again."""
    return replace(discard(node, fleet), uninstall=None)


def discard(node: FleetNode, fleet: Fleet) -> NodeConfigSpec:
    """Drop an outdated record. The node keeps what it runs, and the rollouts go on from that."""
    return _build_spec(node, None, (), fleet)


def find_missing_revisions(node: FleetNode, fleet: Fleet) -> list[tuple[str, str]]:
    """Return the node's promoted revisions that the cluster lacks, or may not give to it."""
    if node.spec.assignment and not node.open_steps:
        return []
    return [key for key in node.promoted_revisions.items() if not _find_content(node, key, fleet)]


def _find_content(node: FleetNode, key: tuple[str, str], fleet: Fleet) -> Revision | None:
    assignment = node.spec.assignment
    if assignment is None and not selects(fleet.profiles.get(key[0]), node):
        return None  # A node must not get a profile's content just by claiming to run it.
    own = (each for each in (assignment.revisions if assignment else ()) if each.key == key)
    return fleet.history.get(key) or next(own, None)


def resolve_revisions(
    node: FleetNode, wanted: Mapping[str, str], fleet: Fleet
) -> tuple[Revision, ...]:
    """Return the content of these revisions, given by profile, with the lowest priority first."""
    found = filter(None, (_find_content(node, key, fleet) for key in wanted.items()))
    # At equal priority, a profile that exists wins over what a deleted one has left behind.
    return tuple(sorted(found, key=lambda r: (r.priority, r.profile in fleet.profiles, r.profile)))


def _build_step(node: FleetNode, target: RolloutTarget, revision: str, role: StepRole) -> Step:
    before = node.steps.get(target.name)
    superseded: tuple[str, ...] = ()
    if before and before in node.open_steps and node.busy:
        cut_short = dict.fromkeys((before.revision, *before.superseded))
        superseded = tuple(each for each in cut_short if each != revision)
    return Step(
        profile=target.name,
        rollout=target.rollout_id,
        role=role,
        revision=revision,
        previous=node.promoted(target.name),
        superseded=superseded[: nodeconfig.MAX_SUPERSEDED],
        restart="" if role == "Return" else target.restart,
    )


def _close_steps(node: FleetNode, fleet: Fleet, recheck_at: datetime | None) -> list[Step]:
    """Return the steps with their outcomes recorded, since the node's status will move on."""

    def close(step: Step) -> Step:
        step = replace(step, outcome=node.outcome, drain_deadline=None)
        if node.phase is AssignmentPhase.PROMOTED:
            return replace(step, error=None)
        error = step.error or node.status.error
        error = error and replace(error, pods=error.pods[:MAX_RECORDED_PODS])
        held = node.phase is AssignmentPhase.HELD
        return replace(step, error=error, recheck_at=recheck_at if held else None)

    steps = (step for step in node.spec.steps if step.profile in fleet.profiles)
    return [step if step.outcome else close(step) for step in steps]


def _build_spec(
    node: FleetNode, assignment: Assignment | None, steps: Iterable[Step], fleet: Fleet
) -> NodeConfigSpec:
    if assignment:
        rules = collect_acknowledgements(assignment.revisions, node.spec.assignment, fleet.profiles)
        assignment = replace(assignment, acknowledged_by=rules)
    latest = {step.profile: step for step in steps}
    ordered = sorted(latest.values(), key=lambda step: not step.outcome)
    # Writing again to an agent that has not answered gives it no more time.
    pending = node.spec.answer_by if node.phase is AssignmentPhase.UNANSWERED else None
    return NodeConfigSpec(
        assignment=assignment,
        frozen=fleet.should_freeze(node),
        answer_by=pending or (fleet.now + nodes.AGENT_TIMEOUT).replace(microsecond=0),
        steps=tuple(ordered[-nodeconfig.MAX_STEPS :]),
        uninstall=node.spec.uninstall,
    )
