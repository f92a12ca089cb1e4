"""The planner: given the fleet as it is, it returns every write that should happen now.

It remembers nothing. Any part of a plan may be carried out, in any order: the next plan, made by
this controller or another, goes on from whatever was written. One pass goes through these modules:

    targets         what each profile is rolling out, and to which nodes
    node_states     where each node stands in that rollout
    checks          what the operator's metrics say about it
    progress        whether the rollout has completed or failed
    spec_rules      each node's next spec, paced by `pacing` and built by `spec_edits`
    node_patches    cordons, annotations and the start-up taint
    profile_status  each profile's counts, problems and conditions
"""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

import msgspec

from kubedial.api.nodeconfig import NodeConfigSpec, Revision
from kubedial.api.profile import FINALIZER, ProfileStatus
from kubedial.api.queries import Query
from kubedial.fleet.model.nodes import AGENT_TIMEOUT, Fleet
from kubedial.fleet.model.validation import check_size
from kubedial.fleet.rollout.drains import DrainOrder, may_cordon
from kubedial.fleet.rollout.joining import needs_profiles
from kubedial.fleet.rollout.node_patches import build_node_patch
from kubedial.fleet.rollout.node_states import RolloutState
from kubedial.fleet.rollout.pacing import find_cap_slot_expiry
from kubedial.fleet.rollout.profile_status import build_error_status, build_status
from kubedial.fleet.rollout.progress import Progress, assess
from kubedial.fleet.rollout.spec_rules import Pass, find_unreachable_leftovers
from kubedial.fleet.rollout.targets import Direction, RolloutTarget, build_targets


class Plan(msgspec.Struct, kw_only=True):
    specs: dict[str, NodeConfigSpec] = {}
    node_patches: dict[str, dict[str, Any]] = {}
    drains: dict[str, DrainOrder] = {}
    """The nodes whose pods are to be checked or evicted."""
    pods_to_count: list[str] = []
    """The nodes whose pods have to be counted, so that the next plan can choose a canary."""
    queries: dict[Query, timedelta] = {}
    """What the checks on metrics need to have asked, and how often."""
    revisions: list[Revision] = []
    """The revisions to add to the history."""
    finalizers: dict[str, bool] = {}
    """By profile, True to add kubedial's finalizer and False to remove it."""
    statuses: dict[str, ProfileStatus] = {}
    wake_at: datetime | None = None
    """When the next plan may differ although no object has changed."""


def plan(fleet: Fleet) -> Plan:
    result = Plan()
    targets = [target for target in build_targets(fleet) if _prepare(target, fleet, result)]
    if fleet.being_uninstalled:
        return result
    progresses = [assess(target, fleet) for target in targets]
    rollouts = sorted((each.effective for each in progresses if each.may_act), key=_rank_rollout)
    decided = Pass(fleet, targets, rollouts)
    decided.apply_rules()
    result.specs, result.drains = decided.specs, decided.drain_orders
    result.pods_to_count = sorted(decided.pods_to_count)
    for node in fleet.nodes.values():
        awaits = node.has_startup_taint and needs_profiles(node, targets, fleet)
        cordon = may_cordon(node, fleet)
        if patch := build_node_patch(node, awaits_profiles=awaits, may_cordon=cordon):
            result.node_patches[node.name] = patch
    for progress in progresses:
        for query, interval in progress.judgement.queries.items():
            result.queries[query] = min(interval, result.queries.get(query, interval))
        if find_unreachable_leftovers(progress.effective) == []:
            result.finalizers[progress.effective.target.name] = False
        else:
            _update_status(progress, fleet, result)
    for name in fleet.unplannable & fleet.profiles.keys():
        profile = fleet.profiles[name]
        if (status := build_error_status(profile, fleet)) != profile.status:
            result.statuses[name] = status
    result.wake_at = min((t for t in _list_deadlines(fleet) if t > fleet.now), default=None)
    return result


def _prepare(target: RolloutTarget, fleet: Fleet, result: Plan) -> bool:
    """Plan the profile's finalizer and stored revision. Return True once it has both."""
    deleting = target.direction is Direction.REMOVAL
    has_finalizer = FINALIZER in target.profile.metadata.finalizers
    if fleet.being_uninstalled or (deleting and target.profile.spec.deletion_policy == "Retain"):
        if has_finalizer:
            result.finalizers[target.name] = False
        return False
    if not has_finalizer and not deleting:
        result.finalizers[target.name] = True
    is_stored = target.revision.key in fleet.history
    if target.revision.revision and not (is_stored or deleting or check_size(target.revision)):
        result.revisions.append(target.revision)
        return False
    return has_finalizer


def _rank_rollout(rollout: RolloutState) -> tuple[bool, int, int]:
    """Put rollbacks and undos first, and then the rollout that has had the least of the cap."""
    return not rollout.target.backward, len(rollout.changing), len(rollout.passed)


def _update_status(progress: Progress, fleet: Fleet, result: Plan) -> None:
    rollout, target = progress.effective, progress.effective.target
    new, old = build_status(progress, fleet), target.profile.status
    # If the first steps are only planned, the status would show nodes that wait for nothing. It is
    # left to the next plan, unless it has a failure, a completion or a check to record.
    planned = result.pods_to_count or any(e.node.name in result.specs for e in rollout.entries)
    about_to_start = planned and not rollout.changing and not rollout.finished
    must_record = (new.failure, new.completed, new.checks) != (
        old.failure,
        old.completed,
        old.checks,
    )
    if new != old and (must_record or not about_to_start):
        result.statuses[target.name] = new


def _list_deadlines(fleet: Fleet) -> Iterator[datetime]:
    yield fleet.watching_since + AGENT_TIMEOUT
    if any(profile.spec.rollout.windows for profile in fleet.profiles.values()):
        yield fleet.now.replace(second=0, microsecond=0) + timedelta(minutes=1)
    for node in fleet.nodes.values():
        if node.deadline:
            yield node.deadline
        if node.busy and (end := find_cap_slot_expiry(node)):
            yield end
        for step in node.spec.steps:
            if time := step.drain_deadline or step.recheck_at:
                yield time
