"""One turn of the agent: observe, decide, act. All that touches the world is behind a protocol."""

import contextlib
import logging
import math
from collections.abc import Iterable
from typing import Protocol

from kubedial.agent import change, rejoin
from kubedial.agent import trial as trials
from kubedial.agent.confirmation import Testimony
from kubedial.agent.observation import Observation
from kubedial.agent.state import Checkpoint, State
from kubedial.agent.status import status_of
from kubedial.api.meta import Condition, clipped
from kubedial.api.nodeconfig import (
    Assignment,
    Drift,
    NodeConfigSpec,
    NodeConfigStatus,
    NodeError,
    NodeKubeletConfig,
    Revision,
)
from kubedial.engine.compose import Unapplied
from kubedial.engine.review import Review
from kubedial.errors import KubedialError

log = logging.getLogger(__name__)

# A hold is checked again soon at first, and then so seldom that a whole fleet of them is no load.
_FIRST_RECHECK = 0.5
_LONGEST_RECHECK = 15


class Store(Protocol):
    def save(self, state: State) -> None:
        """All or nothing, and on disk when it returns. Raises OSError."""

    def unpack(self, revisions: Iterable[Revision]) -> None:
        """A save removes the files again, unless its state refers to them."""


class Host(Protocol):
    """Methods that write raise OSError."""

    def stage(self, drop_in: str, fallback: str) -> None:
        """Prepare both files, so that putting either in place needs no free space."""

    def put(self, drop_in: str) -> None:
        """Replace our drop-in in one step. Empty text removes it."""

    def unstage(self) -> None: ...

    def mark(self) -> None:
        """Leave the marker whose absence tells of a reset."""

    def restart(self, set_aside: tuple[str, ...]) -> None:
        """Set these checkpoints aside and restart the kubelet, unless someone has stopped it."""


class Inspector(Protocol):
    """Judges configurations against the node, and changes nothing."""

    def review(
        self, state: State, seen: Observation, assignment: Assignment
    ) -> tuple[Checkpoint, Review]: ...

    def review_undo(self, state: State, seen: Observation, drained: bool) -> Review: ...

    def requalify(self, checkpoint: Checkpoint) -> Checkpoint:
        """The same, less whatever would stop the present kubelet binary."""


class Lookout(Protocol):
    def unapplied(self, state: State) -> tuple[Unapplied, ...]:
        """The active values that the kubelet does not use."""

    def testimony(self, state: State, seen: Observation) -> Testimony:
        """What /configz has to say of them. It never waits."""

    def drift(self, state: State, seen: Observation, *, put_back: bool) -> Iterable[Drift]:
        """`seen` is from before this turn's own writes."""


class Agent:
    """Each step is stored before it is taken and can be taken twice, so a crash loses none."""

    def __init__(
        self,
        state: State,
        store: Store,
        host: Host,
        inspector: Inspector,
        lookout: Lookout,
        *,
        put_back: bool = True,
    ) -> None:
        """Without `put_back`, an edit to our drop-in outside a trial is only reported."""
        self._put_back = put_back
        self._written = state.active.drop_in
        self.state = trials.resumed(state)
        self.status = NodeConfigStatus()
        self.recheck_at = math.inf
        """When a hold is due to be checked again."""
        self._stored: State | None = None
        self._store, self._host, self._inspector = store, host, inspector
        self._lookout = lookout
        self._spec = NodeConfigSpec()
        self._hold: NodeError | None = None
        self._held_on: object = None
        self._recheck_after = _FIRST_RECHECK

    @property
    def unfinished(self) -> bool:
        """Whether another turn has work even if neither the node's files nor the spec change."""
        state = self.state
        return state.restart_due or self._stored != state or trials.awaits_repair(state)

    def has_a_question(self, seen: Observation, config: NodeKubeletConfig | None) -> bool:
        """Whether a turn now would review an assignment, and so needs the pods as they are."""
        if config is None:
            return False
        spec = change.for_this_node(config.spec, self.state, seen)
        due = self._held_on is None or config.spec != self._spec or seen.now >= self.recheck_at
        return due and change.to_review(self.state, spec, seen) is not None

    def turn(
        self, seen: Observation, config: NodeKubeletConfig | None, leaving: Condition | None = None
    ) -> None:
        """`config` is None while it is missing or unknown, which means: keep what runs."""
        if rejoin.was_reset(self.state, seen) and not seen.paused:
            log.warning("the node has been reset, so its configuration is forgotten")
            self.state, config = rejoin.afresh(self.state, seen), None
        self._spec = config.spec if config else NodeConfigSpec(frozen=self._spec.frozen)
        spec = change.for_this_node(self._spec, self.state, seen)
        before = self.state
        if config:
            self.state = change.noting(self.state, spec, seen)
        if seen.paused:
            self.state = trials.resumed(self.state)
            self._settle(None, None, seen)
        else:
            self._decide(seen, spec)
        self._remember()
        if not seen.paused:
            self._act(seen, spec)
        # Last, so that no restart waits for it. A new trial spares it the checks just made.
        drift = self._drift(before.but(trial=before.trial or self.state.trial), seen)
        # A new process takes its transition times from the status that the last one left.
        first = config is not None and not self.status.observed_generation
        testimony = self._lookout.testimony(self.state, seen)
        self.status = status_of(
            self.state,
            seen,
            spec,
            generation=config.metadata.generation if config else 0,
            hold=self._hold,
            unapplied=(
                *self._lookout.unapplied(self.state),
                *testimony.differing,
                *change.without_a_variant(self._spec, seen),
            ),
            drift=drift,
            more_conditions=filter(None, (testimony.condition, leaving)),
            previous=config.status if config and first else self.status,
        )

    def _drift(self, state: State, seen: Observation) -> tuple[Drift, ...]:
        put_back = self._put_back and not seen.paused
        try:
            return tuple(self._lookout.drift(state, seen, put_back=put_back))
        except Exception:
            # Reporting must never cost a trial its watch.
            log.exception("cannot look for drift")
            return self.status.drift

    def _decide(self, seen: Observation, spec: NodeConfigSpec) -> None:
        if rejoin.needs_marking(self.state, seen):
            with contextlib.suppress(OSError):
                self._host.mark()
                self.state = self.state.but(credentials=seen.credentials)
        if seen.binary != self.state.binary:
            active = self._inspector.requalify(self.state.active)
            good = self.state.last_known_good
            good = active if good == self.state.active else self._inspector.requalify(good)
            self.state = change.requalified(self.state, seen, active, good)
        self.state = state = trials.supervise(self.state, seen, frozen=change.is_frozen(spec, seen))

        setback = state.trial.setback if state.trial and not state.trial.undone else None
        urgent = setback is not None and not setback.kubelet_works
        undo = urgent or (setback is not None and not change.is_frozen(spec, seen))
        assignment = None if urgent else change.to_review(state, spec, seen)
        node = (seen.surroundings, seen.policy, seen.kubelet.run, seen.kubelet.phase)
        question = (spec, setback, node)
        if not (undo or assignment):
            self._settle(None, question, seen)
        elif question != self._held_on or seen.now >= self.recheck_at:
            hold = self._try(seen, assignment) if assignment else None
            if undo and self.state.trial is state.trial:
                hold = self._undo(seen, spec)
            self._settle(hold, question, seen)

    def _try(self, seen: Observation, assignment: Assignment) -> NodeError | None:
        if lacking := next((each for each in assignment.revisions if each.variants), None):
            return NodeError(reason="NoConfigForRelease", message=lacking.lacking(seen.release))
        try:
            self._store.unpack(assignment.revisions)
            wanted, review = self._inspector.review(self.state, seen, assignment)
        except OSError as error:
            return _unwritable(error)
        except KubedialError as error:
            return NodeError(reason="MalformedAssignment", message=f"{error.message}. {error.fix}")
        except Exception:
            # Dying here would leave the status silent, and a trial that is on without its watch.
            log.exception("cannot review the assignment")
            message = "a bug in the agent keeps it from judging this. See its journal."
            return NodeError(reason="AgentError", message=message)
        state, hold = change.decide(self.state, seen, assignment, wanted, review)
        if state.active != self.state.active or state.restart_due:
            # Nothing new is begun unless the way back is on disk. An undo goes on regardless.
            try:
                if state.trial:
                    self._host.stage(state.active.drop_in, state.last_known_good.drop_in)
                self._store.save(state)
            except OSError as error:
                return _unwritable(error)
            self._stored = state
        self.state = state
        return hold

    def _undo(self, seen: Observation, spec: NodeConfigSpec) -> NodeError | None:
        drained = spec.assignment is not None and spec.assignment.drained
        try:
            review = self._inspector.review_undo(self.state, seen, drained)
        except Exception:
            log.exception("cannot review the undo, which goes ahead unchecked")
            review = Review()
        self.state, hold = change.decide_undo(self.state, review)
        return hold

    def _settle(self, hold: NodeError | None, question: object, seen: Observation) -> None:
        repeated = hold is not None and question == self._held_on
        doubled = min(self._recheck_after * 2, _LONGEST_RECHECK)
        self._recheck_after = doubled if repeated else _FIRST_RECHECK
        self.recheck_at = seen.now + self._recheck_after if hold else math.inf
        self._held_on = question if hold else None
        # A message may hold a reading that moves, which is no reason to write the status again.
        if not (repeated and self._hold and hold and _cause(hold) == _cause(self._hold)):
            self._hold = hold

    def _remember(self) -> None:
        if self.state == self._stored:
            return
        try:
            self._store.save(self.state)
            self._stored = self.state
        except OSError as error:
            self._hold = self._hold or _unwritable(error)

    def _act(self, seen: Observation, spec: NodeConfigSpec) -> None:
        state = self.state
        try:
            ours = state.trial or state.restart_due or state.active.drop_in != self._written
            if seen.drop_in != state.active.drop_in and (ours or self._put_back):
                self._put(state)
            self._written = state.active.drop_in
            if state.trial is None:
                self._host.unstage()
            if state.restart_due:
                self._host.restart(state.trial.checkpoints if state.trial else ())
                self.state = trials.restarted(state, seen)
                self._remember()
            if spec.assignment and change.is_active(state, spec.assignment):
                # They may have gone with a lost store, or been edited.
                revisions = spec.assignment.revisions
                self._store.unpack(r for r in revisions if r.files_folder in state.active.content)
        except OSError as error:
            self._hold = _unwritable(error)

    def _put(self, state: State) -> None:
        try:
            self._host.put(state.active.drop_in)
        except OSError:
            if not (state.trial and state.trial.undone):
                raise
            # The file that broke the kubelet must go, and its room may be all that is needed.
            self._host.put("")
            self._host.put(state.active.drop_in)


def _cause(error: NodeError) -> object:
    return error.reason, error.rule, error.field, error.pods, error.needs_drain


def _unwritable(error: OSError) -> NodeError:
    place = f"{error.filename}: " if error.filename else ""
    message = f"the agent cannot act on the node: {place}{error.strerror or error}"
    return NodeError(reason="NodeUnwritable", message=clipped(message))
