"""One reconcile of the agent: take a step, carry out its actions, and build the status."""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

from kubedial.agent.decide import assignment, schedule
from kubedial.agent.decide.configz import ConfigzResult
from kubedial.agent.decide.drift import find_unapplied
from kubedial.agent.decide.observation import Observation
from kubedial.agent.decide.state import State, Trial
from kubedial.agent.decide.status import build_status
from kubedial.agent.decide.step import Action, Memory, Step, describe_failure, step
from kubedial.agent.decide.trial import record_restart, reset_clocks
from kubedial.api.meta import Condition
from kubedial.api.nodeconfig import Drift, NodeConfigStatus, NodeError, NodeKubeletConfig, Revision
from kubedial.engine.change.gate import NodeView
from kubedial.errors import KubedialError

log = logging.getLogger(__name__)


class StorePort(Protocol):
    def save(self, state: State) -> None:
        """Write the state, wholly or not at all. It is on disk when this returns."""

    def unpack(self, revisions: Iterable[Revision]) -> None:
        """Write the revisions' files. A save removes those that its state does not refer to."""


class HostPort(Protocol):
    def stage(self, drop_in: str, fallback: str) -> None: ...
    def put(self, drop_in: str) -> None: ...
    def unstage(self) -> None: ...
    def mark(self) -> None: ...
    def restart(self, set_aside: tuple[str, ...]) -> None: ...


class FallbackPort(Protocol):
    def arm(self, state: State, trial: Trial) -> None: ...
    def update(self, state: State, observed: Observation, node: NodeView, frozen: bool) -> None: ...


class Reconciler:
    """Saves each state before it acts on it, so that a crash of the agent loses no action.

    The methods of the ports raise OSError if they cannot write.
    """

    def __init__(
        self,
        state: State,
        store: StorePort,
        host: HostPort,
        fallback: FallbackPort,
        find_drift: Callable[[State, Observation, bool], Iterable[Drift]],
        check_configz: Callable[[State, Observation], ConfigzResult],
        *,
        repair_drop_in: bool = True,
    ) -> None:
        """Without `repair_drop_in`, an edit to our drop-in outside a trial is only reported."""
        self.state = reset_clocks(state)
        self.memory = Memory(written_drop_in=state.active.drop_in)
        self.status = NodeConfigStatus()
        self._saved: State | None = None
        self._store, self._host, self._fallback = store, host, fallback
        self._find_drift, self._check_configz = find_drift, check_configz
        self._repair = repair_drop_in

    def reconcile(
        self,
        observed: Observation,
        node: NodeView,
        config: NodeKubeletConfig | None,
        uninstalling: Condition | None = None,
    ) -> float:
        """Bring the node and the status up to date. Return the seconds until the next is due."""
        before = self.state
        take_step = functools.partial(
            step, before, self.memory, observed, node, config, repair_drop_in=self._repair
        )
        write_error = self._unpack_files(config, observed)
        taken = take_step(write_error=write_error)
        if taken.begins_change and (error := self._prepare(taken.state)):
            taken = take_step(write_error=error)  # The step is pure, so it can be taken again.
        for what, bug in taken.bugs.items():
            log.error(what, exc_info=bug)
        if taken.after_reset:
            log.warning("the node has been reset, so its configuration is forgotten")
            before, config = taken.after_reset, None
        self.state, self.memory = taken.state, taken.memory
        hold = self._act(taken) or write_error

        # The status comes last, so that no restart waits for it.
        # A new process takes its transition times from the status that the last one left.
        previous = config.status if config and not self.status.observed_generation else self.status
        configz = self._check_configz(self.state, observed)
        self.status = build_status(
            self.state,
            observed,
            taken.spec,
            generation=config.metadata.generation if config else 0,
            hold=hold,
            unapplied=(
                *find_unapplied(self.state, node),
                *configz.differing,
                *assignment.missing_variants(self.memory.spec, observed),
            ),
            drift=self._look_for_drift(before, observed),
            more_conditions=filter(None, (configz.condition, uninstalling)),
            previous=previous,
        )
        if self.state.restart_due:  # The restart has failed, and is no more urgent for that.
            return schedule.BUSY_INTERVAL
        if uninstalling or self._saved != self.state:
            return min(taken.requeue_after, schedule.BUSY_INTERVAL)
        if self.status.drift:
            return min(taken.requeue_after, schedule.DEGRADED_INTERVAL)
        return taken.requeue_after

    def _unpack_files(
        self, config: NodeKubeletConfig | None, observed: Observation
    ) -> NodeError | None:
        """Write the files that came with the assignment, which the checks and the kubelet open."""
        revisions = config and assignment.revisions_to_unpack(config.spec, self.state, observed)
        if revisions:
            try:
                self._store.unpack(revisions)
            except (OSError, KubedialError) as error:
                return describe_failure(error)
        return None

    def _prepare(self, state: State) -> NodeError | None:
        try:
            if state.trial:
                self._host.stage(state.active.drop_in, state.last_known_good.drop_in)
                self._fallback.arm(state, state.trial)
            self._save(state)
        except OSError as error:
            return describe_failure(error)
        return None

    def _act(self, taken: Step) -> NodeError | None:
        """Carry out the step's actions. Return the step's hold, or why an action has failed."""
        hold = taken.memory.hold.error if taken.memory.hold else None
        for action in taken.actions:
            try:
                self._carry_out(action, taken)
            except OSError as error:
                if action is not Action.SAVE_STATE:  # An undo goes on even if it cannot be saved.
                    return describe_failure(error)
                hold = hold or describe_failure(error)
        return hold

    def _carry_out(self, action: Action, taken: Step) -> None:
        state, observed = self.state, taken.observed
        match action:
            case Action.WRITE_MARKER:
                with contextlib.suppress(OSError):
                    self._host.mark()
                    self.state = state.replace(kubeconfig_digest=observed.kubeconfig_digest)
            case Action.UPDATE_FALLBACK:
                with _logging_errors("cannot keep the fallback up to date"):
                    self._fallback.update(state, observed, taken.node, taken.frozen)
            case Action.SAVE_STATE:
                self._save(state)
            case Action.WRITE_DROP_IN:
                self._write_drop_in()
                self.memory = self.memory._replace(written_drop_in=state.active.drop_in)
            case Action.REMOVE_STAGED_FILES:
                self._host.unstage()
            case Action.RESTART_KUBELET:
                self._host.restart(state.trial.checkpoints if state.trial else ())
                self.state = record_restart(state, observed)

    def _save(self, state: State) -> None:
        if state != self._saved:
            self._store.save(state)
            self._saved = state

    def _write_drop_in(self) -> None:
        try:
            self._host.put(self.state.active.drop_in)
        except OSError:
            if not (self.state.trial and self.state.trial.undone):
                raise
            # The file that broke the kubelet must go, and its room may be all that is needed.
            self._host.put("")
            self._host.put(self.state.active.drop_in)

    def _look_for_drift(self, before: State, observed: Observation) -> tuple[Drift, ...]:
        # The observation is older than this reconcile's writes, and so goes with the earlier state.
        # What the fallback has done to our drop-in is no drift.
        state = self.state if observed.fallback_ran else before
        # A trial that has just begun spares the drift monitor the checks that it has just passed.
        state = state.replace(trial=state.trial or self.state.trial)
        with _logging_errors("cannot look for drift"):
            return tuple(self._find_drift(state, observed, self._repair and not observed.paused))
        return self.status.drift


@contextlib.contextmanager
def _logging_errors(what: str) -> Iterator[None]:
    """Log any exception and go on, so that no side task can leave a trial unwatched."""
    try:
        yield
    except Exception:
        log.exception(what)
