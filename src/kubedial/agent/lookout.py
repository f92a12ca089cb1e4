"""Where the node is not as the active assignment says: values without effect, and drift."""

import functools
from collections.abc import Iterator

import msgspec

from kubedial.agent import drift as drifts
from kubedial.agent import ondemand, preflight
from kubedial.agent.confirmation import Testimony
from kubedial.agent.host import Host
from kubedial.agent.kubelet import Setup, effective_of
from kubedial.agent.observation import Observation
from kubedial.agent.state import Checkpoint, State
from kubedial.agent.witness import Witness
from kubedial.api.nodeconfig import Drift
from kubedial.engine.compose import Unapplied, compose_values
from kubedial.engine.difference import diff
from kubedial.engine.dropin import Values, with_drop_in
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.layers import Layers
from kubedial.engine.release import Release
from kubedial.engine.validation import validate

_REPAIR_SHOWN_FOR = 15


class Lookout:
    def __init__(self, host: Host, witness: Witness) -> None:
        self._host, self._witness = host, witness
        self._repaired: tuple[float, tuple[Drift, ...]] = (0, ())
        self._asked: tuple[Setup, str | None] | None = None

    def unapplied(self, state: State) -> tuple[Unapplied, ...]:
        if not state.active.drop_in:
            return ()
        setup = self._host.run.setup if self._host.run else self._host.on_disk
        unapplied = _unapplied(state.active, setup.layers, setup.release)
        # In a trial, the kubelet that runs may be the one that we are replacing.
        return unapplied if state.trial else (*unapplied, *self._not_loaded(state.active.values))

    def testimony(self, state: State, seen: Observation) -> Testimony:
        return self._witness.testimony(state, seen)

    def drift(self, state: State, seen: Observation, *, put_back: bool) -> Iterator[Drift]:
        run, on_disk = self._host.run, self._host.on_disk
        if seen.drop_in != state.active.drop_in and not state.restart_due:
            path = str(self._host.drop_in_path)
            edits = drifts.edits_to_ours(
                state.active.drop_in, seen.drop_in, path, put_back=put_back
            )
            # A repair takes no time, and would otherwise never be seen.
            self._repaired = (seen.now + _REPAIR_SHOWN_FOR * put_back, tuple(edits))
        if seen.now <= self._repaired[0]:
            yield from self._repaired[1]
        if run is None:
            return
        if ondemand.is_set_up(self._host.unit):
            on_disk = _with_our_flag_as_in(run.setup, on_disk)
        if put_back or state.trial:
            # Our own file is about to be right again, or differs because of our own restart.
            text = run.setup.drop_in if state.trial else state.active.drop_in
            if on_disk.layers.drop_ins and text != on_disk.drop_in:
                on_disk = on_disk.but(layers=with_drop_in(on_disk.layers, text or None))
        if run.edited_since or run.setup != on_disk:
            yield from drifts.edits_by_others(run, on_disk)
            yield from drifts.awaiting_restart(run.setup, on_disk)
        if state.trial is None and not seen.runtime.problem:
            yield from self._would_not_start(on_disk, edited=run.setup != on_disk)

    def _would_not_start(self, on_disk: Setup, *, edited: bool) -> Iterator[Drift]:
        """Even with no edit: a file that the configuration names may have gone."""
        config = effective_of(on_disk.layers, on_disk.release)
        findings = validate(on_disk.layers, on_disk.release, self._host.facts(config))
        if errors := [each for each in findings if each.severity == "error"]:
            yield from drifts.fatal_on_disk(errors)
        elif edited:
            if self._asked is None or self._asked[0] != on_disk:
                self._asked = (on_disk, preflight.objection_of(on_disk))
            if words := self._asked[1]:
                yield drifts.refused_on_disk(words)

    def _not_loaded(self, values: Values) -> Iterator[Unapplied]:
        """What the kubelet lacks because it was started without our file as we wrote it."""
        run = self._host.run
        if run is None:
            return
        for each in diff(self._host.config, run.setup.loaded_with(values)):
            if each.field in values:
                message = f"the running kubelet was started without our {format_path(each.field)}"
                yield Unapplied(each.field, "value-not-loaded", message)


def _with_our_flag_as_in(running: Setup, on_disk: Setup) -> Setup:
    """A --config-dir that comes and goes with our drop-in is no drift."""
    ran, next_ = (ondemand.without_flag(each.layers.flags) for each in (running, on_disk))
    flags = on_disk.layers.flags if running.layers.drop_ins else next_
    flags = running.layers.flags if ran == next_ else flags
    return on_disk.but(layers=msgspec.structs.replace(on_disk.layers, flags=flags))


@functools.lru_cache(maxsize=2)
def _unapplied(checkpoint: Checkpoint, layers: Layers, release: Release) -> tuple[Unapplied, ...]:
    return compose_values(checkpoint.values, layers, release).unapplied
