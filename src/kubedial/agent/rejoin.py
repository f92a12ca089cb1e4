"""Noticing `kubeadm reset`, after which nothing of the node's earlier life may stay in force. Pure.

A reset empties the kubelet's folder, where the agent keeps a marker, and removes its kubeconfig.
Either alone is no reset: that folder may be on a scratch disk, and credentials get renewed.
"""

from kubedial.agent import trial as trials
from kubedial.agent.observation import Observation
from kubedial.agent.state import LOCAL, Setback, State, Trial
from kubedial.api.nodeconfig import NodeError


def was_reset(state: State, seen: Observation) -> bool:
    return bool(state.credentials) and not seen.marked and seen.credentials != state.credentials


def needs_marking(state: State, seen: Observation) -> bool:
    joined = bool(seen.credentials) and seen.kubelet.phase == "running"
    return joined and not (seen.marked and seen.credentials == state.credentials)


def afresh(state: State, seen: Observation) -> State:
    fresh = State(binary=state.binary)
    if not state.active.drop_in or seen.kubelet.phase != "running":
        return fresh
    # It has joined again already, on the old drop-in, and so gives that up as in any undo.
    error = NodeError(reason="NodeReset", message="the node was reset, and has joined again")
    trial = Trial(
        attempt="",
        soak=0,
        started_at=seen.date.replace(microsecond=0),
        watch=trials.new_watch(seen),
        setback=Setback(error=error, blames=False, kubelet_works=True),
    )
    return fresh.but(active=state.active, last_known_good=LOCAL, trial=trial)
