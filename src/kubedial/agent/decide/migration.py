"""Moves what the first release stored under its digest of the other layers to the present one.

That digest was of the layers' exact text, which some nodes write differently at each boot.
"""

import functools

from msgspec.structs import replace

from kubedial.agent.decide.assignment import list_attempt_digests
from kubedial.agent.decide.observation import Observation
from kubedial.agent.decide.state import State, compute_digest
from kubedial.api.nodeconfig import Assignment
from kubedial.engine.change.dropin import DEFAULT_DIRECTORY, with_drop_in
from kubedial.engine.change.kubelet_inputs import KubeletInputs
from kubedial.engine.loading.flags import split_flags

_OUR_FLAG = f"--config-dir={DEFAULT_DIRECTORY}"


@functools.lru_cache(maxsize=1)
def list_text_digests(inputs: KubeletInputs) -> frozenset[str]:
    """Return the digests that the first release may have had for these layers."""
    layers = with_drop_in(inputs.layers, None)
    files = layers.drop_ins.files if layers.drop_ins else ()
    commands = {layers.flags}
    if _OUR_FLAG in layers.flags:  # It passed our flag last, or else straight after --config.
        rest = tuple(each for each in layers.flags if each != _OUR_FLAG)
        after_config = (each.last + 1 for each in split_flags(rest) if each.name == "config")
        commands |= {(*rest[:at], _OUR_FLAG, *rest[at:]) for at in (len(rest), *after_config)}
    texts = (repr((layers.config, files, flags)) for flags in commands)
    return frozenset(compute_digest(inputs.version, text) for text in texts)


def update_digests(state: State, assignment: Assignment | None, observed: Observation) -> State:
    """Return the state with the present digests for its trial, and this assignment's failures."""
    if not (state.trial or state.failures):
        return state
    renamed = dict.fromkeys(observed.text_digests, observed.other_layers_digest)
    if assignment:
        present = list_attempt_digests(assignment, observed)
        for digest in observed.text_digests:
            earlier = replace(observed, other_layers_digest=digest)
            renamed.update(zip(list_attempt_digests(assignment, earlier), present, strict=True))
    if (trial := state.trial) and {trial.attempt, trial.other_layers_digest} & renamed.keys():
        trial = trial.replace(
            attempt=renamed.get(trial.attempt, trial.attempt),
            other_layers_digest=renamed.get(trial.other_layers_digest, trial.other_layers_digest),
        )
    failures = (f.replace(attempt=renamed.get(f.attempt, f.attempt)) for f in state.failures)
    return state.replace(trial=trial, failures=tuple(failures))
