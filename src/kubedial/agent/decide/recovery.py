"""Rebuilds the state of an agent that has lost its store, from the drop-in directory."""

import msgspec

from kubedial.agent.decide.observation import Observation
from kubedial.agent.decide.state import LOCAL, AppliedConfig, DropInHeader, State
from kubedial.agent.decide.trial import DEFAULT_SOAK, new_trial
from kubedial.engine.change.dropin import flatten, read_drop_in_header, read_flag_values
from kubedial.engine.documents import DocumentError, read_plain
from kubedial.engine.layers import File


def rebuild_state(observed: Observation, fallback: str | None, damage: str) -> State:
    """Return a state that keeps what runs. `fallback` is the file that a trial has staged."""
    good = parse_drop_in(fallback or "") or LOCAL
    # A drop-in that is damaged too is dropped. The controller's assignment will bring it back.
    active = parse_drop_in(observed.drop_in) or good
    state = State(assigned=active.header.assignment, active=active, store_damage=damage)
    if fallback is None or active == good:
        return state.replace(last_known_good=active)
    return state.replace(
        last_known_good=good,
        trial=new_trial(observed, DEFAULT_SOAK),
        # The store may have been lost between writing the file and restarting the kubelet.
        restart_due=observed.loaded_drop_in != active.drop_in,
    )


def parse_drop_in(drop_in: str) -> AppliedConfig | None:
    """Return the configuration in a drop-in, or None if the text is not as we write it."""
    if not drop_in:
        return LOCAL
    try:
        header = msgspec.json.decode(read_drop_in_header(drop_in), type=DropInHeader)
        (config,) = read_plain(File("", drop_in.encode()))
        values = flatten(config) | read_flag_values(drop_in)
        return AppliedConfig.of(header, values).replace(drop_in=drop_in)
    except (msgspec.DecodeError, DocumentError, ValueError, TypeError):
        return None
