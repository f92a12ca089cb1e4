"""One step of the agent: from its state and an observation, the next state and what to do.

Start reading at `step`. docs/architecture.md has a diagram of the phases that it goes through.
"""

import contextlib
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

import msgspec

from kubedial.agent.decide import assignment as assignments
from kubedial.agent.decide import checks, first_use, migration, reset, schedule, stale_pods
from kubedial.agent.decide import trial as trials
from kubedial.agent.decide.drift import find_masked_or_ignored
from kubedial.agent.decide.observation import Observation
from kubedial.agent.decide.signals.health import take_baseline
from kubedial.agent.decide.state import Baseline, State, Trial, UndoReason, UndoWaiting
from kubedial.api.nodeconfig import Assignment, NodeConfigSpec, NodeError, NodeKubeletConfig
from kubedial.api.reasons import node_error
from kubedial.engine.change.gate import NodeView
from kubedial.engine.change.review import Review
from kubedial.errors import KubedialError


class Action(Enum):
    """What the reconciler can do to the node. Each is safe to do twice."""

    WRITE_MARKER = auto()
    UPDATE_FALLBACK = auto()
    SAVE_STATE = auto()
    WRITE_DROP_IN = auto()
    REMOVE_STAGED_FILES = auto()
    RESTART_KUBELET = auto()


class Memory(NamedTuple):
    """What one step passes to the next besides the state. A new process does without it."""

    written_drop_in: str
    """The text that the agent last put on disk. If the file differs, someone has edited it."""
    spec: NodeConfigSpec = NodeConfigSpec()
    hold: schedule.Hold | None = None
    baseline_before_use: Baseline | None = None
    """What worked while some promoted values were masked. Their first use is compared with it."""


def step(
    state: State,
    memory: Memory,
    observed: Observation,
    node: NodeView,
    config: NodeKubeletConfig | None,
    *,
    repair_drop_in: bool = True,
    write_error: NodeError | None = None,
) -> "Step":
    """Return the next state, the actions that bring the node in line with it, and the next wake.

    `config` is None while it is missing or unknown, and the node then keeps what it runs.
    A `write_error` holds the assignment, but never an undo.
    """
    after_reset = None
    if reset.was_reset(state, observed) and not observed.paused:
        state = after_reset = reset.state_after_reset(state, observed)
        config = None
    given = config.spec if config else NodeConfigSpec(frozen=memory.spec.frozen)
    state = before = assignments.record_spec(state, config) if config else state
    spec = assignments.select_variants(given, state, observed)
    state = migration.update_digests(state, spec.assignment, observed)
    this = Step(observed, node, spec, write_error, after_reset, state, memory._replace(spec=given))

    if not observed.paused:
        this.follow_new_binary()
        this.follow_first_use()
    if config:
        this.state = assignments.record_assignment(this.state, spec, observed)
    if observed.paused:
        this.state, this.memory = trials.reset_clocks(this.state), this.memory._replace(hold=None)
        this.actions = [Action.SAVE_STATE]
    else:
        this.state = trials.supervise(this.state, observed, frozen=this.frozen)
        this.begin_change_or_undo()
        this.follow_first_use()  # A promotion may have brought values that are masked.
        this.follow_stale_pods(before)
        this.plan_actions(repair_drop_in)
    this.requeue_after = schedule.seconds_until_next(this.state, observed, node, this.memory.hold)
    return this


def will_check_assignment(
    state: State, memory: Memory, observed: Observation, config: NodeKubeletConfig | None
) -> bool:
    """Return True if the next step will check an assignment, and so needs the current pods."""
    if config is None:
        return False
    hold, spec = memory.hold, assignments.select_variants(config.spec, state, observed)
    due = hold is None or config.spec != memory.spec or observed.now >= hold.recheck_at
    return due and assignments.assignment_to_check(state, spec, observed) is not None


class Step(msgspec.Struct):
    """One step's inputs and results. Its methods fill in the results, and change nothing else."""

    observed: Observation
    node: NodeView
    spec: NodeConfigSpec
    """The spec as it applies to this node."""
    write_error: NodeError | None
    after_reset: State | None
    """The state from which the step began afresh, if it found that the node has been reset."""

    state: State
    memory: Memory
    begins_change: bool = False
    """Staging, arming the fallback and saving come before the actions, and must all succeed."""
    actions: list[Action] = []
    requeue_after: float = 0
    """The seconds until the next step, unless the node or the spec changes first."""
    bugs: dict[str, Exception] = {}
    """The exceptions that the step survived, by what it could not do."""

    @property
    def frozen(self) -> bool:
        return assignments.is_frozen(self.spec, self.observed)

    def follow_new_binary(self) -> None:
        """Leave out of both configurations whatever an upgraded kubelet would refuse."""
        state = self.state
        if self.observed.binary_digest != state.binary_digest:
            with self._surviving("cannot check our values against the new kubelet"):
                active = good = checks.omit_refused_values(state.active, self.node)
                if state.last_known_good != state.active:
                    good = checks.omit_refused_values(state.last_known_good, self.node)
                self.state = assignments.adopt_new_binary(state, self.observed, active, good)

    def follow_first_use(self) -> None:
        """Begin a trial if a promoted value that was masked has come into use."""
        with self._surviving("cannot tell which values the kubelet uses"):
            masked = find_masked_or_ignored(self.state.last_known_good, self.node.current)
            unused, baseline = [each.field for each in masked], self.memory.baseline_before_use
            self.state = first_use.follow_first_use(self.state, self.observed, unused, baseline)
            if self.state.trial or not unused:
                baseline = None
            elif self.observed.cluster:
                baseline = take_baseline(self.observed, self.state)
            self.memory = self.memory._replace(baseline_before_use=baseline)

    def begin_change_or_undo(self) -> None:
        """Check the assignment and a waiting undo, and begin whichever may go ahead."""
        observed, earlier = self.observed, self.memory.hold
        assignment = assignments.assignment_to_check(self.state, self.spec, observed)
        undo = None
        match self.state.phase:
            case UndoWaiting(_, reason) as phase if not reason.kubelet_works:
                # The node is being lost, so neither a freeze nor a newer assignment comes first.
                undo, assignment = phase, None
            case UndoWaiting() as phase if not self.frozen:
                undo = phase

        node = (observed.other_layers_digest, observed.policy_digest)
        kubelet = (observed.kubelet.run, observed.kubelet.phase)
        inputs = (self.spec, undo and undo.reason, node, kubelet)
        is_due = earlier is None or earlier.inputs != inputs or observed.now >= earlier.recheck_at
        if (undo or assignment) and not is_due:
            return
        error = self._begin_change(assignment) if assignment else None
        if undo and self.state.trial is undo.trial:  # Otherwise the assignment has replaced it.
            error = self._begin_undo(*undo)
        hold = schedule.schedule_recheck(earlier, error, inputs, observed.now) if error else None
        self.memory = self.memory._replace(hold=hold)

    def _begin_change(self, assignment: Assignment) -> NodeError | None:
        """Begin the assignment or record its refusal. Return why it is held, if it is."""
        state, observed = self.state, self.observed
        if lacking := next((each for each in assignment.revisions if each.variants), None):
            return node_error(
                "NoConfigForRelease", lacking.describe_missing_variant(observed.release)
            )
        if self.write_error:
            return self.write_error
        try:
            wanted, review = checks.check_assignment(state, observed, self.node, assignment)
        except (OSError, KubedialError) as error:
            return describe_failure(error)
        except Exception as error:
            # Dying here would leave the status silent, and a running trial unwatched.
            self.bugs["cannot check the assignment"] = error
            message = "a bug in the agent keeps it from checking this change. See its journal."
            return node_error("AgentError", message)
        self.state, hold = assignments.decide(state, observed, assignment, wanted, review)
        self.begins_change = self.state.active != state.active or self.state.restart_due
        return hold

    def _begin_undo(self, trial: Trial, reason: UndoReason) -> NodeError | None:
        """Begin the undo, or return why it has to wait."""
        drained = self.spec.assignment is not None and self.spec.assignment.drained
        review = Review()
        with self._surviving("cannot check the undo, which goes ahead unchecked"):
            review = checks.check_undo(self.state, trial, self.observed, self.node, drained=drained)
        self.state, hold = assignments.decide_undo(self.state, trial, reason, review)
        return hold

    def follow_stale_pods(self, before: State) -> None:
        """Keep track of the pods that still have a value which has been taken back."""
        with self._surviving("cannot tell which pods keep an undone value"):
            back = self.spec.assignment is not None and self.spec.assignment.completed
            state = stale_pods.record_change(before, self.state, self.observed, going_back=back)
            self.state = stale_pods.follow_pods(state, self.observed)

    def plan_actions(self, repair_drop_in: bool) -> None:
        state, text = self.state, self.state.active.drop_in
        actions = [Action.WRITE_MARKER] if reset.needs_marker(state, self.observed) else []
        # The fallback is disarmed before the state is saved, so that it never undoes a promotion.
        actions += [Action.UPDATE_FALLBACK, Action.SAVE_STATE]
        is_our_change = state.trial or state.restart_due or text != self.memory.written_drop_in
        if self.observed.drop_in == text:
            self.memory = self.memory._replace(written_drop_in=text)
        elif is_our_change or repair_drop_in:
            actions.append(Action.WRITE_DROP_IN)
        if state.trial is None:
            actions.append(Action.REMOVE_STAGED_FILES)
        if state.restart_due:
            actions += [Action.RESTART_KUBELET, Action.SAVE_STATE]
        self.actions = actions

    @contextlib.contextmanager
    def _surviving(self, what: str) -> Iterator[None]:
        """Note any exception and go on, so that no side task can leave a trial unwatched."""
        try:
            yield
        except Exception as error:
            self.bugs[what] = error


def describe_failure(error: OSError | KubedialError) -> NodeError:
    """Return the hold for a node that cannot be written to, or an assignment that is malformed."""
    if isinstance(error, KubedialError):
        return node_error("MalformedAssignment", f"{error.message}. {error.fix}")
    place = f"{error.filename}: " if error.filename else ""
    message = f"the agent cannot act on the node: {place}{error.strerror or error}"
    return node_error("NodeUnwritable", message)
