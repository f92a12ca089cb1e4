"""Builds a profile's status, whose size is bounded whether it has five nodes or five thousand."""

from collections.abc import Iterator

from msgspec.structs import replace

from kubedial.api import profile as profile_api
from kubedial.api.meta import Condition, clipped, with_transition_times
from kubedial.api.nodeconfig import NodeError
from kubedial.api.profile import KubeletProfile, NodeCounts, ProfileStatus, Reason
from kubedial.engine.words import format_list
from kubedial.fleet.model.nodes import Fleet
from kubedial.fleet.model.revisions import list_fields
from kubedial.fleet.rollout import node_states, problems
from kubedial.fleet.rollout.node_states import NodeInRollout, NodeRolloutState, RolloutState
from kubedial.fleet.rollout.progress import Progress
from kubedial.fleet.rollout.summary import Summary, count_unconfirmed, summarize
from kubedial.fleet.rollout.targets import digest_requests

_LONGEST_STALE_PODS_MESSAGE = 400


def build_status(progress: Progress, fleet: Fleet) -> ProfileStatus:
    requested, effective = progress.requested, progress.effective
    target, profile = requested.target, requested.target.profile
    troubled = {e.node.name: e for each in (effective, requested) for e in _list_troubled(each)}
    found = problems.group_problems([*troubled.values(), *_list_unapplied(requested)])
    found += problems.find_unsupported(target, fleet)
    stale = problems.group_problems(_list_with_stale_pods(effective))[:1]
    conflicts = "; ".join(map(str, target.conflicts[:3]))
    return ProfileStatus(
        observed_generation=profile.metadata.generation,
        observed_requests=digest_requests(profile),
        revision=target.revision.revision,
        completed=progress.completed,
        canaries=_list_canaries(requested),
        nodes=_count_nodes(requested),
        problems=(*found[: profile_api.MAX_PROBLEMS - len(stale)], *stale),
        failure=progress.failure,
        checks=progress.judgement.status,
        conditions=_build_conditions(profile, summarize(progress, found), conflicts, fleet),
    )


def build_error_status(profile: KubeletProfile, fleet: Fleet) -> ProfileStatus:
    """Return the status of a profile that triggers a bug in the planner."""
    message = (
        "a bug keeps the controller from working on this profile until it is edited. New nodes "
        "that it selects keep their start-up taint. Please report it, with the controller's log"
    )
    summary = Summary(Reason.CONTROLLER_ERROR, message, stalled=True)
    return replace(
        profile.status,
        observed_generation=profile.metadata.generation,
        observed_requests=digest_requests(profile),
        conditions=_build_conditions(profile, summary, "", fleet),
    )


def _build_conditions(
    profile: KubeletProfile, summary: Summary, conflicts: str, fleet: Fleet
) -> tuple[Condition, ...]:
    conditions = [
        ("Ready", summary.ready, summary.reason, summary.message),
        ("Stalled", summary.stalled, summary.reason, summary.message),
        ("Reconciling", summary.reconciling, summary.reason, summary.message),
        ("Conflicted", bool(conflicts), Reason.CONFLICT, conflicts),
    ]
    # As in Flux, the conditions other than Ready are present only while they are true.
    present = (
        Condition(
            type=type_,
            status="True" if is_true else "False",
            reason=reason.value,
            message=clipped(message),
            observed_generation=profile.metadata.generation,
        )
        for type_, is_true, reason, message in conditions
        if is_true or type_ == "Ready"
    )
    return with_transition_times(present, profile.status.conditions, fleet.now)


def _list_canaries(rollout: RolloutState) -> tuple[str, ...]:
    unfinished = rollout.in_state(NodeRolloutState.CHANGING, *node_states.FAILURES)
    tried = (*rollout.passed, *rollout.down_after_promotion, *unfinished)
    names = sorted(entry.node.name for entry in tried if entry.has_role("Canary"))
    return tuple(names[: profile_api.MAX_NAMED_CANARIES])


def _list_troubled(rollout: RolloutState) -> list[NodeInRollout]:
    interrupted = [entry for entry in rollout.changing if entry.error]
    stopped = (*node_states.FAILURES, *node_states.HELD_OR_FROZEN, *node_states.UNREACHABLE)
    return rollout.in_state(*stopped) + interrupted + problems.find_lost_after_promotion(rollout)


def _list_unapplied(rollout: RolloutState) -> Iterator[NodeInRollout]:
    """Yield the updated nodes whose kubelets do not use a value that this profile sets."""
    fields, reason = list_fields(rollout.target.revision), Reason.VALUES_NOT_APPLIED.value
    for entry in rollout.updated:
        for value in entry.node.status.unapplied:
            if value.field in fields and entry.wanted:
                error = NodeError(reason=reason, message=value.message, field=value.field)
                yield entry._replace(error=error)
                break


def _list_with_stale_pods(rollout: RolloutState) -> Iterator[NodeInRollout]:
    for entry in rollout.entries:
        if entry.node.status.stale_pods and (error := problems.find_stale_pods(entry)):
            if len(error.message) > _LONGEST_STALE_PODS_MESSAGE:  # A cut command would not work.
                message = (
                    f"pods keep a value that was taken back: {format_list(error.pods, 3)}. For the "
                    f"commands that replace them: kubedial doctor {rollout.target.name}"
                )
                error = replace(error, message=message)
            yield entry._replace(state=NodeRolloutState.UPDATED, error=replace(error, field=""))


def _count_nodes(rollout: RolloutState) -> NodeCounts:
    return NodeCounts(
        selected=len(rollout.target.selected),
        updated=sum(entry.wanted == rollout.target.revision.revision for entry in rollout.updated),
        changing=len(rollout.changing),
        waiting=len(rollout.waiting),
        held=rollout.count(*node_states.HELD_OR_FROZEN),
        failed=rollout.count(*node_states.FAILURES),
        unreachable=rollout.count(*node_states.UNREACHABLE),
        leaving=sum(not (entry.wanted or entry.updated) for entry in rollout.entries),
        unconfirmed=count_unconfirmed(rollout),
    )
