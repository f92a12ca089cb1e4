"""Keeps systemd's fallback, and the record of cgroup limits, in step with the agent's trial."""

from kubedial.agent.decide.checks import check_undo
from kubedial.agent.decide.observation import Observation
from kubedial.agent.decide.state import Idle, Soaking, State, Trial, UndoWaiting, VerifyingUndo
from kubedial.agent.node.host import Host
from kubedial.agent.node.units import fallback
from kubedial.engine.change.gate import NodeView


class FallbackKeeper:
    """Both public methods raise OSError."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._armed_for: object = None
        self._disarmed = False
        self._checked_pods: frozenset[str] = frozenset()
        self._undo_costs_pods = False

    def arm(self, state: State, trial: Trial) -> None:
        """Have systemd undo this trial if no agent watches it. Its files are staged already."""
        self._disarmed, self._checked_pods, self._undo_costs_pods = False, frozenset(), False
        good = state.last_known_good
        self._host.arm_fallback(state.active.values, good.values, trial.checkpoints)
        self._armed_for = _script_inputs(state, trial)

    def update(self, state: State, observed: Observation, node: NodeView, frozen: bool) -> None:
        """Tell the fallback that the trial is being watched, or disarm it if it is not needed."""
        if state.trial:
            self._disarmed = False
            fallback.heartbeat()
        match state.phase:
            case Idle():
                self._clean_up(observed)
            case VerifyingUndo():
                if not state.restart_due and observed.drop_in == state.active.drop_in:
                    fallback.disarm()
                self._armed_for = None
            # If the fallback has just run, the next reconcile takes over its undo.
            case Soaking(trial) | UndoWaiting(trial, _) if not fallback.has_run():
                if self._armed_for != _script_inputs(state, trial) or not fallback.is_armed():
                    self._host.stage("", state.last_known_good.drop_in)
                    self.arm(state, trial)
                    # What an earlier agent found stands until the pods have been checked again.
                    self._undo_costs_pods = fallback.spares_a_running_kubelet()
                held = trial.undo_reason is not None or self._costs_pods(
                    state, trial, observed, node
                )
                fallback.spare_a_running_kubelet(frozen or held)

    def _clean_up(self, observed: Observation) -> None:
        # Only once, because `agent install` may arm the fallback while an agent runs.
        if not self._disarmed:
            fallback.disarm()
            fallback.forget_run()
            self._disarmed, self._armed_for = True, None
        if self._host.limits.recorded and self._host.running and observed.probes.finished_starting:
            self._host.limits.release(self._host.config)

    def _costs_pods(
        self, state: State, trial: Trial, observed: Observation, node: NodeView
    ) -> bool:
        """Return True if pods have come during the trial that last-known-good would not keep."""
        if observed.cluster and observed.probes.finished_starting and not state.restart_due:
            pods = frozenset(pod.metadata.uid for pod in observed.cluster.pods)
            has_new_pods = not pods <= {*trial.baseline.pods, *trial.baseline.ended_pods}
            if pods != self._checked_pods and (has_new_pods or self._undo_costs_pods):
                self._checked_pods = pods
                review = check_undo(state, trial, observed, node, drained=False)
                self._undo_costs_pods = any(each.pods for each in review.objections)
        return self._undo_costs_pods


def _script_inputs(state: State, trial: Trial) -> object:
    return state.active.drop_in, state.last_known_good.drop_in, trial.checkpoints
