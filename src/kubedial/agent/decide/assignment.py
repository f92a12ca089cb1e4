"""Decides whether an assignment needs checking, and what follows its review or an undo's."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from kubedial.agent.decide import trial as trials
from kubedial.agent.decide.first_use import lacks_untried_values
from kubedial.agent.decide.observation import Observation
from kubedial.agent.decide.signals import health
from kubedial.agent.decide.signals.pod_history import POD_PIDS
from kubedial.agent.decide.signals.symptoms import Symptom
from kubedial.agent.decide.state import (
    AppliedConfig,
    DropInHeader,
    FailedAttempt,
    SeenSpec,
    State,
    Trial,
    UndoReason,
    VerifyingUndo,
    compute_digest,
)
from kubedial.api import nodeconfig
from kubedial.api.meta import clipped
from kubedial.api.nodeconfig import Assignment, NodeConfigSpec, NodeError, NodeState, Revision
from kubedial.api.reasons import REASONS, node_error
from kubedial.engine.change.compose import Unapplied
from kubedial.engine.change.difference import Change
from kubedial.engine.change.policy import POLICY_FORBIDS
from kubedial.engine.change.review import Objection, Review
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.scalars import SECOND, parse_duration
from kubedial.engine.words import format_list

_MOST_DROP_INS_REMEMBERED = 8
_AWAITING_TURN = node_error("AwaitingTurn", "the change needs a restart, and waits for its turn")


class Decision(NamedTuple):
    state: State
    hold: NodeError | None = None
    """Why nothing can be done now. A hold is not stored: the check is repeated later."""


def is_frozen(spec: NodeConfigSpec, observed: Observation) -> bool:
    # The controller relays the annotation, but it has to work without a controller too.
    annotations = observed.cluster.node.metadata.annotations if observed.cluster else {}
    return observed.paused or spec.frozen or nodeconfig.is_frozen(annotations)


def select_variants(spec: NodeConfigSpec, state: State, observed: Observation) -> NodeConfigSpec:
    """Return the spec as it applies to this node. An outdated spec has no assignment."""
    if spec.assignment is None or is_outdated(state):
        return replace(spec, assignment=None)
    revisions = _select_revisions(spec.assignment, state, observed)
    # The checks that may never be overridden have an empty rule.
    acknowledge = tuple(filter(None, spec.assignment.acknowledge))
    assignment = replace(spec.assignment, revisions=revisions, acknowledge=acknowledge)
    return replace(spec, assignment=assignment)


def revisions_to_unpack(
    spec: NodeConfigSpec, state: State, observed: Observation
) -> tuple[Revision, ...]:
    """Return the revisions whose files the next step or the kubelet may open."""
    if spec.assignment is None or observed.paused:
        return ()
    own = select_variants(spec, state, observed).assignment
    has_failed = own and not is_active(state, own) and find_failure(state, own, observed)
    # After a trial or a repair, the step may forget that failure and check the assignment again.
    if has_failed and not (state.trial or trials.awaits_repair(state)):
        return ()
    return _select_revisions(spec.assignment, state, observed)


def _select_revisions(
    assignment: Assignment, state: State, observed: Observation
) -> tuple[Revision, ...]:
    """Return each revision's variant for this kubelet. One that has none stays as it is."""
    active = state.active.header.assignment
    return tuple(each.for_node(observed.release, active) or each for each in assignment.revisions)


def missing_variants(spec: NodeConfigSpec, observed: Observation) -> Iterator[Unapplied]:
    for revision in spec.assignment.revisions if spec.assignment else ():
        if revision.for_release(observed.release) is None:
            yield Unapplied(
                (), "no-config-for-release", revision.describe_missing_variant(observed.release)
            )


def attempt_digest(assignment: Assignment, observed: Observation) -> str:
    """Return the key under which a failure is remembered. It is tried again if this changes."""
    tokens = (assignment.retry, assignment.restart, sorted(assignment.acknowledge))
    return compute_digest(assignment.revisions, tokens, observed.other_layers_digest)


def _policy_attempt_digest(assignment: Assignment, observed: Observation) -> str:
    """Return the key of a refusal by the policy. A new policy ends only these failures."""
    return compute_digest(attempt_digest(assignment, observed), observed.policy_digest)


def list_attempt_digests(assignment: Assignment, observed: Observation) -> tuple[str, ...]:
    """Return each key under which a failure of the assignment may be remembered."""
    return attempt_digest(assignment, observed), _policy_attempt_digest(assignment, observed)


def find_failure(
    state: State, assignment: Assignment, observed: Observation
) -> FailedAttempt | None:
    attempts = [attempt_digest(assignment, observed)]
    if not is_active(state, assignment):
        attempts.append(_policy_attempt_digest(assignment, observed))
    return next((each for each in state.failures if each.attempt in attempts), None)


def is_active(state: State, assignment: Assignment) -> bool:
    return _holds_all_of(state.active, assignment) and not wants_restart(state, assignment)


def _holds_all_of(config: AppliedConfig, assignment: Assignment) -> bool:
    return DropInHeader.of(assignment) == config.header and not lacks_untried_values(config)


def wants_restart(state: State, assignment: Assignment) -> bool:
    return assignment.restart not in ("", state.restart_token)


def record_assignment(state: State, spec: NodeConfigSpec, observed: Observation) -> State:
    """Return the state with those parts of the spec that need no check, such as a shorter soak."""
    assignment, trial = spec.assignment, state.trial
    if state.restart_token is None:
        # A token that is older than this store was meant for an earlier time.
        state = state.replace(restart_token=assignment.restart if assignment else "")
    if assignment is None:
        return state
    if trial and not trial.undone and is_active(state, assignment):
        if _calls_off_undo(assignment, trial):
            clock = trial.clock.replace(interruptions=0, symptom_since={}, past_symptoms={})
            records = {uid: each.replace(incidents=()) for uid, each in trial.pod_records.items()}
            trial = trial.replace(undo_reason=None, clock=clock, pod_records=records)
        trial = _with_options(trial, state, assignment, observed)
    return state.replace(assigned=assignment.ref, trial=trial)


def _calls_off_undo(assignment: Assignment, trial: Trial) -> bool:
    """Return True if the operator has retried or acknowledged the reason of a waiting undo."""
    reason = trial.undo_reason
    if reason is None or not reason.kubelet_works:
        return False
    return reason.error.rule in assignment.acknowledge or assignment.retry != trial.retry


def _with_options(
    trial: Trial, state: State, assignment: Assignment, observed: Observation
) -> Trial:
    is_known_good = _holds_all_of(state.last_known_good, assignment) and not assignment.restart
    return trial.replace(
        attempt=attempt_digest(assignment, observed),
        soak=0 if is_known_good else parse_duration(assignment.soak) / SECOND,
        acknowledged=assignment.acknowledge,
        retry=assignment.retry,
        probe=assignment.probe,
    )


def assignment_to_check(
    state: State, spec: NodeConfigSpec, observed: Observation
) -> Assignment | None:
    """Return the assignment if it is new to this node, and the node is free to begin it."""
    assignment = spec.assignment
    is_busy = state.restart_due or isinstance(state.phase, VerifyingUndo)
    if assignment is None or is_busy or is_frozen(spec, observed):
        return None
    is_known = is_active(state, assignment) or find_failure(state, assignment, observed)
    return None if is_known else assignment


def decide(
    state: State,
    observed: Observation,
    assignment: Assignment,
    wanted: AppliedConfig,
    review: Review,
) -> Decision:
    """Return what follows from an assignment's review: a refusal, a hold, or the change."""
    if review.objections and observed.runtime.problem:
        # Without the runtime's socket, any configuration looks broken.
        return Decision(state, next(health.kubelet_symptoms(observed)).error)
    if review.outcome == "refuse":
        by_policy = review.objections[0].reason == POLICY_FORBIDS
        attempt = (_policy_attempt_digest if by_policy else attempt_digest)(assignment, observed)
        error = summarize_objections(review.objections)
        failure = FailedAttempt(attempt=attempt, verdict=NodeState.REFUSED, error=error)
        return Decision(trials.record_failure(state, failure))
    if review.outcome == "hold":
        return Decision(state, summarize_objections(review.objections))
    changed = state.replace(active=wanted, restart_token=assignment.restart or state.restart_token)
    if review.outcome == "unchanged":
        return _change_without_restart(state, changed, observed, assignment)
    if hold := _why_unfit_for_trial(state, observed, assignment):
        return Decision(state, hold)
    if assignment.parked:
        return Decision(state, _AWAITING_TURN)
    trial = _with_options(_plan_trial(state, observed, review), state, assignment, observed)
    return Decision(changed.replace(trial=trial, unchanged=False, restart_due=True))


def _plan_trial(state: State, observed: Observation, review: Review) -> Trial:
    """Return the trial of a change. It also answers for the trial that it supersedes, if any."""
    trial = trials.new_trial(observed, soak=0).replace(excused=review.excused)
    earlier = state.trial or trial
    tightened = {*earlier.tightened, *review.tightened}
    if any(map(_lowers_pid_limit, review.changes)):
        tightened.add(POD_PIDS)
    return trial.replace(
        clock=trial.clock.replace(excused_until=earlier.clock.excused_until),
        baseline=health.take_baseline(observed, state),
        excused=earlier.excused,
        checkpoints=review.checkpoints,
        tightened=tuple(sorted(tightened)),
        changed=tuple(sorted({*earlier.changed, *(each.field[0] for each in review.changes)})),
        kubelet_was_down=observed.kubelet.phase == "crashed",
    )


def _lowers_pid_limit(change: Change) -> bool:
    if change.field != ("podPidsLimit",):
        return False
    before, after = change.before or 0, change.after or 0  # Below 1, there is no limit.
    return after > 0 and not 0 < before <= after


def _change_without_restart(
    state: State, changed: State, observed: Observation, assignment: Assignment
) -> Decision:
    """Accept new values that leave the kubelet's behaviour as it is."""
    if trial := state.trial:
        # What the kubelet runs stays on trial, under the newer name and from the beginning.
        first, later = trial.drop_ins[:1], trial.drop_ins[1:][-_MOST_DROP_INS_REMEMBERED:]
        trial = _with_options(trial, state, assignment, observed).replace(
            started_at=observed.date.replace(microsecond=0),
            clock=trial.clock.replace(soaked=0, healthy_since=None, soak_ended_at=None),
            drop_ins=(*first, *later, compute_digest(state.active.drop_in)),
            # The next step takes these over, and sees whether they call off a waiting undo.
            acknowledged=trial.acknowledged,
            retry=trial.retry,
        )
        return Decision(changed.replace(trial=trial))
    # Only a kubelet that works shows that new values are good.
    is_new = not changed.active.values.items() <= state.last_known_good.values.items()
    if is_new and (symptom := next(health.kubelet_symptoms(observed), None)):
        return Decision(state, _hold_for(symptom))
    return Decision(trials.promote(changed.replace(unchanged=True)))


def _why_unfit_for_trial(
    state: State, observed: Observation, assignment: Assignment
) -> NodeError | None:
    """Return a hold if the node is unhealthy already, so that a trial would prove nothing."""
    kubelet, symptom = observed.kubelet, next(health.kubelet_symptoms(observed), None)
    if symptom and symptom.timeout is None:
        return symptom.error
    if state.trial and (
        kubelet.phase == "starting" or kubelet.run == state.trial.clock.replaced_run
    ):
        # systemd would merge our restart into that one, whose crash would then be blamed on this.
        return node_error("KubeletStarting", "the last restart of the kubelet has yet to finish")
    if observed.cluster is None:
        return health.describe_api_outage(observed).error
    # If our own last change or a crash is the trouble, the new assignment may be the fix.
    acknowledged = REASONS["NodeUnhealthy"].rule in assignment.acknowledge
    if state.trial or kubelet.phase == "crashed" or acknowledged:
        return None
    symptom = symptom or next(health.contact_symptoms(observed, observed.cluster), None)
    return _hold_for(symptom) if symptom else None


def _hold_for(symptom: Symptom) -> NodeError:
    if symptom.timeout is None and not symptom.error.rule:
        return symptom.error
    message = f"the node is unhealthy before the change: {symptom.error.message}"
    return node_error("NodeUnhealthy", message)


def decide_undo(state: State, trial: Trial, reason: UndoReason, review: Review) -> Decision:
    """Begin the undo. While the kubelet works, wait if it would cost pods or stop the kubelet."""
    objections = tuple(o for o in review.objections if o.pods or REASONS[o.reason].blocks_undo)
    if objections and reason.kubelet_works:
        return Decision(state, summarize_objections(objections))
    if cost := sorted({pod for o in objections if o.reason == "PodsAtRisk" for pod in o.pods}):
        message = clipped(
            f"{reason.error.message}. Undoing it costs these pods: {format_list(cost)}"
        )
        pods = (*reason.error.pods, *cost)[: nodeconfig.MAX_LISTED]
        reason = reason.replace(error=replace(reason.error, message=message, pods=pods))
    trial = trial.replace(checkpoints=tuple(sorted({*trial.checkpoints, *review.checkpoints})))
    restart = not (review.unchanged and reason.kubelet_works)
    return Decision(trials.begin_undo(state, trial, reason, restart=restart))


def adopt_new_binary(
    state: State, observed: Observation, active: AppliedConfig, last_known_good: AppliedConfig
) -> State:
    """Return the state with both configurations as they have to be for a new kubelet binary."""
    # A kubelet that still runs is the old one, and whoever upgrades it will restart it.
    needs_fix = active.drop_in != state.active.drop_in and observed.kubelet.phase == "crashed"
    return state.replace(
        binary_digest=observed.binary_digest,
        active=active,
        last_known_good=last_known_good,
        restart_due=state.restart_due or needs_fix,
    )


def summarize_objections(objections: tuple[Objection, ...]) -> NodeError:
    """Return one error for the objections that are as grave as the first."""
    first = objections[0]
    alike = [each for each in objections if each.outcome == first.outcome]
    return NodeError(
        reason=first.reason,
        message=clipped("; ".join(each.message for each in alike)),
        rule=first.rule,
        field=clipped(format_path(first.field), 512),
        pods=tuple(dict.fromkeys(pod for each in alike for pod in each.pods))[
            : nodeconfig.MAX_LISTED
        ],
        # Evicting pods is only worth it if nothing else stands in the way.
        needs_drain=all(each.needs_drain for each in objections),
    )


def record_spec(state: State, config: nodeconfig.NodeKubeletConfig) -> State:
    """Return the state with this spec as the latest, and marked if it is older than the last.

    After a restore of etcd, every node gets such a spec at the same moment, so none may act on it.
    """
    assignment, meta, before = config.spec.assignment, config.metadata, state.latest_spec
    digest = compute_digest(assignment.revisions, assignment.restart) if assignment else ""
    outdated = False
    if before and before.uid == meta.uid and digest:
        # A later write that leaves the assignment as it is, such as a freeze, gives no turn.
        outdated = (
            before.outdated
            if digest == before.assignment_digest
            else meta.generation <= before.generation
        )
    latest = SeenSpec(
        uid=meta.uid, generation=meta.generation, assignment_digest=digest, outdated=outdated
    )
    return state.replace(latest_spec=latest)


def is_outdated(state: State) -> bool:
    return state.latest_spec is not None and state.latest_spec.outdated
