"""Notices `kubeadm reset`, after which nothing that the node ran before may stay in force.

A reset empties the kubelet's directory, where the agent keeps a marker, and removes its kubeconfig.
Either alone is no reset: that directory may be on a scratch disk, and credentials get renewed. Nor
is it a reset if both are missing because the directory is not mounted yet.
"""

from kubedial.agent.decide.observation import Observation
from kubedial.agent.decide.state import State, UndoReason
from kubedial.agent.decide.trial import new_trial
from kubedial.api.nodeconfig import NodeError


def was_reset(state: State, observed: Observation) -> bool:
    emptied = not (observed.has_reset_marker or observed.awaits_mount)
    return emptied and state.kubeconfig_digest not in ("", observed.kubeconfig_digest)


def needs_marker(state: State, observed: Observation) -> bool:
    kubeconfig = observed.kubeconfig_digest
    joined = bool(kubeconfig) and observed.kubelet.phase == "running" and not observed.awaits_mount
    marked = observed.has_reset_marker and observed.marker_place_recorded
    return joined and not (marked and kubeconfig == state.kubeconfig_digest)


def state_after_reset(state: State, observed: Observation) -> State:
    fresh = State(binary_digest=state.binary_digest)
    if not state.active.drop_in or observed.kubelet.phase != "running":
        return fresh
    # The node has joined again already, with the old drop-in. An ordinary undo takes that away.
    error = NodeError(reason="NodeReset", message="the node was reset, and has joined again")
    reason = UndoReason(error=error, blames=False, kubelet_works=True)
    trial = new_trial(observed, soak=0).replace(undo_reason=reason, other_layers_digest="")
    return fresh.replace(active=state.active, trial=trial)
