"""From an assignment to a restart: whether to look at it, and what to make of the review. Pure."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from kubedial.agent import trial as trials
from kubedial.agent.health import (
    API_AWAY,
    NODE_UNHEALTHY,
    baseline_of,
    contact_symptoms,
    kubelet_symptoms,
)
from kubedial.agent.observation import Observation
from kubedial.agent.state import Checkpoint, Failure, Label, Setback, State, Trial, digest_of
from kubedial.api import nodeconfig
from kubedial.api.meta import clipped
from kubedial.api.nodeconfig import (
    MAX_LISTED,
    Assignment,
    NodeConfigSpec,
    NodeError,
    NodeState,
)
from kubedial.engine.compose import Unapplied
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.policy import POLICY_FORBIDS
from kubedial.engine.review import Objection, Review
from kubedial.engine.scalars import SECOND, parse_duration

_NO_WAY_BACK = ("InvalidConfiguration", "LocalConfigInvalid", "KubeletRefuses")
_DROP_INS_REMEMBERED = 8
_AWAITING_TURN = NodeError(
    reason=nodeconfig.AWAITING_TURN, message="its hold has ended, and it waits for its turn"
)


class Decision(NamedTuple):
    state: State
    hold: NodeError | None = None
    """Why nothing can be done now. Holds are not remembered: the question is asked again."""


def is_frozen(spec: NodeConfigSpec, seen: Observation) -> bool:
    # The controller relays the annotation, but it has to work without a controller too.
    annotations = seen.cluster.node.metadata.annotations if seen.cluster else {}
    return seen.paused or spec.frozen or nodeconfig.is_frozen(annotations)


def for_this_node(spec: NodeConfigSpec, state: State, seen: Observation) -> NodeConfigSpec:
    """The spec with each revision's variant chosen. One that has none for this node stays whole."""
    if spec.assignment is None:
        return spec
    active = state.active.label.assignment
    revisions = tuple(r.for_node(seen.release, active) or r for r in spec.assignment.revisions)
    return replace(spec, assignment=replace(spec.assignment, revisions=revisions))


def without_a_variant(spec: NodeConfigSpec, seen: Observation) -> Iterator[Unapplied]:
    for revision in spec.assignment.revisions if spec.assignment else ():
        if revision.for_release(seen.release) is None:
            message = revision.lacking(seen.release)
            yield Unapplied((), "no-config-for-release", message)


def attempt_of(assignment: Assignment, seen: Observation) -> str:
    """A failure stands for as long as none of these changes."""
    tokens = (assignment.retry, assignment.restart, sorted(assignment.acknowledge))
    return digest_of(assignment.revisions, tokens, seen.surroundings)


def _attempt_under_policy(assignment: Assignment, seen: Observation) -> str:
    """A new policy ends its own refusals. It is no reason to try again what did harm."""
    return digest_of(attempt_of(assignment, seen), seen.policy)


def failure_of(state: State, assignment: Assignment, seen: Observation) -> Failure | None:
    attempts = [attempt_of(assignment, seen)]
    if not is_active(state, assignment):
        attempts.append(_attempt_under_policy(assignment, seen))
    return next((each for each in state.failures if each.attempt in attempts), None)


def is_active(state: State, assignment: Assignment) -> bool:
    return Label.of(assignment) == state.active.label and not wants_restart(state, assignment)


def wants_restart(state: State, assignment: Assignment) -> bool:
    return assignment.restart not in ("", state.restart_token)


def noting(state: State, spec: NodeConfigSpec, seen: Observation) -> State:
    """Take in what a spec says that needs no review."""
    assignment = spec.assignment
    if state.restart_token is None:
        # A token that is older than this store was meant for an earlier time.
        state = state.but(restart_token=assignment.restart if assignment else "")
    if assignment is None:
        return state
    trial = state.trial
    if trial and not trial.undone and is_active(state, assignment):
        if trial.setback and _is_overruled(trial.setback, trial, assignment):
            watch = trial.watch.but(interruptions=0, unwell_since={})
            trial = trial.but(setback=None, watch=watch)
        trial = trial.but(
            attempt=attempt_of(assignment, seen),
            soak=_soak(state, assignment),
            acknowledged=assignment.acknowledge,
            retry=assignment.retry,
        )
    return state.but(assigned=assignment.ref, trial=trial)


def _is_overruled(setback: Setback, trial: Trial, assignment: Assignment) -> bool:
    """Whether the operator has called off an undo that is still waiting."""
    answered = setback.error.rule in assignment.acknowledge or assignment.retry != trial.retry
    return setback.kubelet_works and answered


def to_review(state: State, spec: NodeConfigSpec, seen: Observation) -> Assignment | None:
    """The assignment, if there is anything to do about it now."""
    assignment = spec.assignment
    if assignment is None or is_frozen(spec, seen):
        return None
    if state.restart_due or (state.trial and state.trial.undone):
        return None
    if is_active(state, assignment) or failure_of(state, assignment, seen):
        return None
    return assignment


def decide(
    state: State, seen: Observation, assignment: Assignment, wanted: Checkpoint, review: Review
) -> Decision:
    if review.objections and seen.runtime.problem:
        # Without its socket, any configuration looks broken.
        return Decision(state, next(kubelet_symptoms(seen)).error)
    if review.outcome == "refuse":
        by_policy = review.objections[0].reason == POLICY_FORBIDS
        failure = Failure(
            attempt=(_attempt_under_policy if by_policy else attempt_of)(assignment, seen),
            verdict=NodeState.REFUSED,
            error=error_of(review.objections),
        )
        return Decision(trials.remembering(state, failure))
    if review.outcome == "hold":
        return Decision(state, error_of(review.objections))
    if review.outcome == "unchanged":
        return Decision(_without_restart(state, seen, assignment, wanted))
    if hold := _unfit_for_a_trial(state, seen, assignment):
        return Decision(state, hold)
    if assignment.parked:
        return Decision(state, _AWAITING_TURN)
    superseded = state.trial
    trial = Trial(
        attempt=attempt_of(assignment, seen),
        soak=_soak(state, assignment),
        started_at=seen.date.replace(microsecond=0),
        watch=trials.new_watch(seen),
        baseline=baseline_of(seen, superseded.baseline if superseded else None),
        acknowledged=assignment.acknowledge,
        checkpoints=review.checkpoints,
        tightened=tuple(sorted({*review.tightened, *(superseded.tightened if superseded else ())})),
        retry=assignment.retry,
        surroundings=seen.surroundings,
        rescue=seen.kubelet.phase == "crashed",
    )
    started = _activated(state, assignment, wanted)
    return Decision(started.but(trial=trial, unchanged=False, restart_due=True))


def decide_undo(state: State, review: Review) -> Decision:
    """Undo a trial. `review` is of the way back, which must cost neither pods nor the kubelet."""
    assert state.trial
    assert state.trial.setback
    objections = tuple(
        each for each in review.objections if each.pods or each.reason in _NO_WAY_BACK
    )
    if objections and state.trial.setback.kubelet_works:
        return Decision(state, error_of(objections))
    cost = {pod for each in objections if each.reason == "PodsAtRisk" for pod in each.pods}
    restart = not (review.unchanged and state.trial.setback.kubelet_works)
    return Decision(trials.undone(state, tuple(sorted(cost)), review.checkpoints, restart=restart))


def requalified(
    state: State, seen: Observation, active: Checkpoint, last_known_good: Checkpoint
) -> State:
    """Take up both checkpoints as they have to be for a new kubelet binary."""
    # A kubelet that still runs is the old one, and whoever upgrades it will restart it.
    stranded = active.drop_in != state.active.drop_in and seen.kubelet.phase == "crashed"
    return state.but(
        binary=seen.binary,
        active=active,
        last_known_good=last_known_good,
        restart_due=state.restart_due or stranded,
    )


def error_of(objections: tuple[Objection, ...]) -> NodeError:
    first = objections[0]
    alike = [each for each in objections if each.outcome == first.outcome]
    return NodeError(
        reason=first.reason,
        message=clipped("; ".join(each.message for each in alike)),
        rule=first.rule,
        field=clipped(format_path(first.field), 512),
        pods=tuple(dict.fromkeys(pod for each in alike for pod in each.pods))[:MAX_LISTED],
        # Evicting pods is only worth it if nothing else stands in the way.
        needs_drain=all(each.needs_drain for each in objections),
    )


def _soak(state: State, assignment: Assignment) -> float:
    proven = Label.of(assignment) == state.last_known_good.label and not assignment.restart
    return 0 if proven else parse_duration(assignment.soak) / SECOND


def _activated(state: State, assignment: Assignment, wanted: Checkpoint) -> State:
    return state.but(active=wanted, restart_token=assignment.restart or state.restart_token)


def _without_restart(
    state: State, seen: Observation, assignment: Assignment, wanted: Checkpoint
) -> State:
    trial, earlier = state.trial, digest_of(state.active.drop_in)
    state = _activated(state, assignment, wanted)
    if trial is None:
        return trials.promoted(state.but(unchanged=True))
    # What the kubelet runs is still on trial, now under the newer name and from the beginning.
    trial = trial.but(
        attempt=attempt_of(assignment, seen),
        soak=_soak(state, assignment),
        started_at=seen.date.replace(microsecond=0),
        watch=trial.watch.but(soaked=0, healthy_since=None),
        drop_ins=(*trial.drop_ins[:1], *trial.drop_ins[1:][-_DROP_INS_REMEMBERED:], earlier),
    )
    return state.but(trial=trial)


def _unfit_for_a_trial(state: State, seen: Observation, assignment: Assignment) -> NodeError | None:
    """A trial on a node that is unwell already would prove nothing."""
    symptom = next(kubelet_symptoms(seen), None)
    if symptom and symptom.patience is None:
        return symptom.error
    if seen.cluster is None:
        return API_AWAY.error
    # But where our own last change or a crash is the trouble, the new assignment may be the cure.
    if state.trial or seen.kubelet.phase == "crashed" or NODE_UNHEALTHY in assignment.acknowledge:
        return None
    if symptom := symptom or next(contact_symptoms(seen, seen.cluster), None):
        message = f"the node is unhealthy before the change: {symptom.error.message}"
        return NodeError(reason="NodeUnhealthy", rule=NODE_UNHEALTHY, message=clipped(message))
    return None
