"""Finds where the node's files differ from the assignment, or from what the kubelet loaded."""

import functools
from collections.abc import Iterator

from msgspec.structs import replace

from kubedial.agent.decide import drift as drifts
from kubedial.agent.decide.observation import Observation
from kubedial.agent.decide.state import State
from kubedial.agent.node.host import Host
from kubedial.agent.node.units import wrapper
from kubedial.api.nodeconfig import Drift
from kubedial.engine.change.kubelet_inputs import KubeletInputs
from kubedial.engine.validation import validate

_REPAIR_SHOWN_FOR = 15


class DriftMonitor:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._repaired: tuple[float, tuple[Drift, ...]] = (0, ())
        self._ask_binary = functools.lru_cache(maxsize=1)(lambda it: host.launcher.ask_binary(it))

    def find_drift(self, state: State, observed: Observation, repair: bool) -> Iterator[Drift]:
        """Yield the drift. With `repair`, the agent repairs any edit to its own drop-in."""
        run, on_disk = self._host.running, self._host.on_disk
        if observed.drop_in != state.active.drop_in and not state.restart_due:
            path = str(self._host.drop_in_path)
            edits = drifts.describe_drop_in_edits(
                state.active.drop_in, observed.drop_in, path, repair=repair
            )
            # A repair takes no time, and would otherwise never be seen.
            self._repaired = (observed.now + _REPAIR_SHOWN_FOR * repair, tuple(edits))
        if observed.now <= self._repaired[0]:
            yield from self._repaired[1]
        if run is None:
            return
        if wrapper.CONFIG_DIR_FLAG in on_disk.layers.flags:
            on_disk = _with_our_flag_as_in(run.inputs, on_disk)
        if repair or state.trial:
            # Our own file is about to be right again, or differs because of our own restart.
            text = run.inputs.drop_in if state.trial else state.active.drop_in
            if on_disk.layers.drop_ins and text != on_disk.drop_in:
                on_disk = on_disk.with_drop_in(text)
        edited = run.inputs.differs_from(on_disk)
        if run.edited_since or edited:
            yield from drifts.describe_layer_edits(run, on_disk)
            yield from drifts.describe_pending_restart(run.inputs, on_disk)
        if state.trial is None and not observed.runtime.problem:
            yield from self._would_not_start(on_disk, edited=edited)

    def _would_not_start(self, on_disk: KubeletInputs, *, edited: bool) -> Iterator[Drift]:
        """Yield why the next start would fail. Even with no edit, a named file may have gone."""
        facts = self._host.facts(on_disk.config) if edited else self._host.recent_facts()
        findings = validate(on_disk.layers, on_disk.release, facts)
        if errors := [each for each in findings if each.severity == "error"]:
            yield from drifts.describe_errors(errors)
        elif edited and (error := self._ask_binary(on_disk)):
            yield drifts.describe_refusal(error)


def _with_our_flag_as_in(running: KubeletInputs, on_disk: KubeletInputs) -> KubeletInputs:
    """Hide our own --config-dir, which comes and goes with our drop-in and is no drift."""
    ran, next_ = (wrapper.without_config_dir(each.layers.flags) for each in (running, on_disk))
    flags = on_disk.layers.flags if running.layers.drop_ins else next_
    flags = running.layers.flags if ran == next_ else flags
    lines = (running if ran == next_ else on_disk).layers.flag_lines
    return replace(on_disk, layers=replace(on_disk.layers, flags=flags, flag_lines=lines))
