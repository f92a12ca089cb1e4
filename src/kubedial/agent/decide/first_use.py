"""Gives a trial to values that were promoted while the kubelet did not use them.

A flag may mask a value of ours, or a release may ignore it. When that ends, someone else's restart
runs the value for the first time, and last-known-good must then not contain it.
"""

from collections.abc import Collection

from kubedial.agent.decide.observation import Observation
from kubedial.agent.decide.signals.health import take_baseline
from kubedial.agent.decide.signals.pod_history import POD_PIDS
from kubedial.agent.decide.state import AppliedConfig, Baseline, State, VerifyingUndo
from kubedial.agent.decide.trial import DEFAULT_SOAK, new_trial
from kubedial.engine.change.compose import Unapplied
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.findings import FieldPath

UNTRIED = "value-untried"


def lacks_untried_values(config: AppliedConfig) -> bool:
    return any(each.rule == UNTRIED for each in config.left_out)


def follow_first_use(
    state: State,
    observed: Observation,
    unused: Collection[FieldPath],
    before: Baseline | None = None,
) -> State:
    """Return the state with a trial for any values that have come into use.

    `unused` lists the values of last-known-good that the kubelet still does not use. `before` is
    what worked on the node until now.
    """
    good = state.last_known_good
    in_use = [path for path in state.unused if path not in unused and path in good.values]
    state = state.replace(unused=tuple(sorted(unused)))
    if not in_use:
        return state
    untried = (
        Unapplied(path, UNTRIED, f"{format_path(path)} is left out: it has not passed a trial")
        for path in in_use
    )
    proven = good.leaving_out((*good.left_out, *untried))
    if isinstance(state.phase, VerifyingUndo):
        return state.replace(active=proven, last_known_good=proven, restart_due=True)
    trial = state.trial or new_trial(observed, DEFAULT_SOAK).replace(
        baseline=before or take_baseline(observed, state),
        changed=tuple(sorted({path[0] for path in in_use})),
        tightened=(POD_PIDS,) * (("podPidsLimit",) in in_use),
    )
    return state.replace(last_known_good=proven, trial=trial, unchanged=False)
