"""Gathers what the engine needs to judge a change on this node, and asks the binary as well."""

import functools
import re
from collections.abc import Callable, Collection, Iterator

import msgspec

from kubedial.agent import drift as drifts
from kubedial.agent import preflight
from kubedial.agent.change import wants_restart
from kubedial.agent.gauges import read_pod_memory, read_signals
from kubedial.agent.host import Host, secrets_in
from kubedial.agent.kubelet import RUNTIME_FOLDER, Setup, effective_of
from kubedial.agent.lastwords import last_words
from kubedial.agent.observation import Cluster, Observation
from kubedial.agent.state import Checkpoint, Label, State
from kubedial.api.nodeconfig import Assignment, Drift
from kubedial.api.workloads import occupancy_of
from kubedial.engine.compose import (
    Composition,
    Unapplied,
    compose_values,
    taken_for_granted,
    values_for,
)
from kubedial.engine.difference import diff
from kubedial.engine.dropin import Values, drop_in_text, with_drop_in
from kubedial.engine.effective import Effective
from kubedial.engine.facts import HostFacts
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.findings import FieldPath
from kubedial.engine.harm import Occupancy
from kubedial.engine.layers import Layers
from kubedial.engine.release import Release
from kubedial.engine.review import Objection, Review, listed, pod_objections, review
from kubedial.engine.salvage import salvage
from kubedial.engine.validation import validate
from kubedial.engine.wholefile import REPLACE_UNSUPPORTED, InexpressibleError

OLDEST_RELEASE = Release(1, 30)
"""Before it, drop-ins are an experiment that the kubelet has to be told to allow."""

_LOCAL_INVALID = "LocalConfigInvalid"
_REPAIR_SHOWN_FOR = 15


class Inspector:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._last_cluster: Cluster | None = None
        self._repaired: tuple[float, tuple[Drift, ...]] = (0, ())
        self._asked: tuple[Setup, str | None] | None = None

    def review(
        self, state: State, seen: Observation, assignment: Assignment
    ) -> tuple[Checkpoint, Review]:
        on_disk = self._host.on_disk
        facts = self._host.facts() if _sized(assignment) else HostFacts()
        try:
            values, _ = values_for(assignment.revisions, on_disk.layers, on_disk.release, facts)
        except InexpressibleError as error:
            refusal = Objection(
                outcome="refuse",
                reason="InvalidConfiguration",
                message=f"{error.message}. {error.fix}",
                rule=REPLACE_UNSUPPORTED,
            )
            return state.active, Review(objections=(refusal,))
        # What this release could not take before, it still cannot.
        had = state.active.wanted
        left_out = tuple(
            each
            for each in state.active.left_out
            if each.field in values and values[each.field] == had[each.field]
        )
        wanted = Checkpoint.of(Label.of(assignment), values, left_out)
        verdict = self.judge(
            state.active.values,
            wanted.values,
            seen,
            acknowledged=(*assignment.acknowledge, *taken_for_granted(assignment.revisions)),
            drained=assignment.drained,
            activate_edits=wants_restart(state, assignment),
        )
        return wanted, verdict

    def review_undo(self, state: State, seen: Observation, drained: bool) -> Review:
        assert state.trial
        # With the API server away, the pods that it last spoke of are the best that there is.
        seen = msgspec.structs.replace(seen, cluster=seen.cluster or self._last_cluster)
        values = (state.active.values, state.last_known_good.values)
        return self._predict(*values, seen, state.trial.acknowledged, drained)[0]

    def judge(
        self,
        active: Values,
        wanted: Values,
        seen: Observation,
        *,
        acknowledged: Collection[str] = (),
        drained: bool = False,
        activate_edits: bool = False,
    ) -> Review:
        """Whether the kubelet may be restarted with `wanted` in our drop-in."""
        if objection := self._unmanageable():
            return Review(objections=(objection,))
        verdict, composition = self._predict(active, wanted, seen, acknowledged, drained)
        if verdict.outcome == "unchanged" and not (activate_edits and self._run_is_unknown()):
            return verdict
        if not activate_edits and (edits := self._pending_edits(wanted)):
            if self._changes_nothing_that_runs(wanted):
                return Review(objections=_silent(verdict.objections), unchanged=True)
            # Whatever else is wrong may well be those edits' doing.
            return Review(objections=(edits,))
        if not verdict.objections and (refusal := self._binary_objection(active, composition)):
            return Review(objections=(refusal,))
        return msgspec.structs.replace(verdict, unchanged=False)

    def judge_restart(self, seen: Observation) -> Review:
        """Whether the kubelet may be restarted, although no setting of ours changes."""
        if edits := self._pending_edits({}):
            return Review(objections=(edits,))
        config, facts = self._host.config, self._host.facts()
        cluster = seen.cluster
        occupancy = occupancy_of(cluster.node, cluster.pods) if cluster else Occupancy()
        objections = list(pod_objections(config, config, facts, occupancy))
        if words := self._ask_binary({}):
            message = f"the kubelet would not start again: {words}"
            objections.append(Objection(outcome="hold", reason=_LOCAL_INVALID, message=message))
        return Review(objections=tuple(objections))

    def requalify(self, checkpoint: Checkpoint) -> Checkpoint:
        if not checkpoint.wanted or self._unmanageable():
            return checkpoint
        on_disk = self._host.on_disk
        left_out = salvage(checkpoint.wanted, on_disk.layers, on_disk.release, self._ask_binary)
        if left_out == checkpoint.left_out:
            return checkpoint
        return Checkpoint.of(checkpoint.label, checkpoint.wanted, left_out)

    def unapplied(self, state: State) -> tuple[Unapplied, ...]:
        if not state.active.drop_in:
            return ()
        setup = self._host.run.setup if self._host.run else self._host.on_disk
        unapplied = _unapplied(state.active, setup.layers, setup.release)
        # In a trial, the kubelet that runs may be the one that we are replacing.
        return unapplied if state.trial else (*unapplied, *self._not_loaded(state.active.values))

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
        elif edited and on_disk.layers.drop_ins:
            if self._asked is None or self._asked[0] != on_disk:
                self._asked = (on_disk, _objection_of(on_disk))
            if words := self._asked[1]:
                yield drifts.refused_on_disk(words)

    def _not_loaded(self, values: Values) -> Iterator[Unapplied]:
        """What the kubelet lacks because it was started without our file as we wrote it."""
        run = self._host.run
        if run is None:
            return
        for each in diff(self._host.config, _loaded(values, run.setup.layers, run.setup.release)):
            if each.field in values:
                message = f"the running kubelet was started without our {format_path(each.field)}"
                yield Unapplied(each.field, "value-not-loaded", message)

    def _predict(
        self,
        active: Values,
        wanted: Values,
        seen: Observation,
        acknowledged: Collection[str],
        drained: bool,
    ) -> tuple[Review, Composition]:
        host, cluster = self._host, seen.cluster
        layers, release = host.on_disk.layers, host.on_disk.release
        candidate = _loaded(wanted, layers, release)
        facts = host.facts(candidate)
        occupancy = Occupancy()
        if cluster:
            self._last_cluster = cluster
            facts = msgspec.structs.replace(facts, pod_cidrs=cluster.node.spec.pod_cidrs or None)
            occupancy = occupancy_of(cluster.node, cluster.pods)
            drained = drained or cluster.node.spec.unschedulable
        occupancy = msgspec.structs.replace(
            occupancy,
            signals=read_signals(candidate, facts),
            pod_memory_bytes=read_pod_memory(host.config, facts),
        )
        current = compose_values(active, layers, release, facts)
        if host.run:
            current = msgspec.structs.replace(current, effective=host.config)
        composition = compose_values(wanted, layers, release, facts)
        verdict = review(
            current, composition, facts, occupancy, acknowledged=acknowledged, drained=drained
        )
        return verdict, composition

    def _unmanageable(self) -> Objection | None:
        on_disk = self._host.on_disk
        folder = on_disk.layers.drop_ins
        if on_disk.release < OLDEST_RELEASE:
            message = (
                f"kubelet {on_disk.release} cannot take drop-ins. Upgrade it to {OLDEST_RELEASE}."
            )
        elif folder is None:
            message = "the kubelet has no --config-dir. On the node: kubedial agent install"
        elif any(entry.path == folder.path for entry in folder.skipped):
            message = (
                f"the kubelet reads nothing from --config-dir={folder.path}. Name a real folder."
            )
        else:
            return None
        return Objection(outcome="hold", reason="DropInsUnavailable", message=message)

    def _run_is_unknown(self) -> bool:
        return bool(self._host.run and self._host.run.edited_since)

    def _changes_nothing_that_runs(self, wanted: Values) -> bool:
        run = self._host.run
        if run is None or run.edited_since:
            return False
        return not diff(self._host.config, _loaded(wanted, run.setup.layers, run.setup.release))

    def _pending_edits(self, wanted: Values) -> Objection | None:
        """What else a restart would set off."""
        run, on_disk = self._host.run, self._host.on_disk
        if run is None:
            return None
        after = _loaded(wanted, on_disk.layers, on_disk.release)
        changes = diff(_loaded(wanted, run.setup.layers, run.setup.release), after)
        if run.setup.version != on_disk.version:
            what = f"kubelet {on_disk.version} in place of {run.setup.version}"
        elif run.edited_since:
            what = f"whatever changed in {listed(run.edited_since)} after the kubelet started"
        elif changes:
            what = "edits by others: " + listed(
                f"{format_path(each.field)} ({after.origin(*each.field) or 'removed'})"
                if not each.field[0].startswith("--")
                else each.field[0]
                for each in changes
            )
        else:
            return None
        return Objection(
            outcome="hold",
            reason="PendingEdits",
            message=f"a restart would also activate {what}. "
            "Undo that, restart the kubelet yourself, or run: kubedial rollout restart",
            field=changes[0].field if changes else (),
        )

    def _ask_binary(self, values: Values) -> str | None:
        on_disk = self._host.on_disk
        layers = with_drop_in(on_disk.layers, drop_in_text(values) if values else None)
        return _objection_of(on_disk.but(layers=layers))

    def _binary_objection(self, active: Values, wanted: Composition) -> Objection | None:
        words = self._ask_binary(wanted.values)
        if words is None:
            return None
        if words == self._ask_binary(active):
            message = f"the kubelet would not start again even without this change: {words}"
            return Objection(outcome="hold", reason=_LOCAL_INVALID, message=message)
        field = _culprit(wanted.values, active, words, self._ask_binary)
        subject = format_path(field) or "it"
        message = f"the node's kubelet refuses {subject}: {words}"
        return Objection(outcome="refuse", reason="KubeletRefuses", message=message, field=field)


def _objection_of(setup: Setup) -> str | None:
    output = preflight.objection_of(setup.program, setup.layers, RUNTIME_FOLDER)
    if output is None:
        return None
    return last_words(output, secrets_in(effective_of(setup.layers, setup.release)))


def _sized(assignment: Assignment) -> bool:
    return any(revision.auto_reserve for revision in assignment.revisions)


def _silent(objections: tuple[Objection, ...]) -> tuple[Objection, ...]:
    return tuple(each for each in objections if each.reason in ("ValueMasked", "ValueIgnored"))


def _loaded(values: Values, layers: Layers, release: Release) -> Effective:
    if values or layers.drop_ins:
        layers = with_drop_in(layers, drop_in_text(values) if values else None)
    return effective_of(layers, release)


@functools.lru_cache(maxsize=2)
def _unapplied(checkpoint: Checkpoint, layers: Layers, release: Release) -> tuple[Unapplied, ...]:
    return compose_values(checkpoint.values, layers, release).unapplied


def _culprit(
    wanted: Values, active: Values, words: str, ask: Callable[[Values], str | None]
) -> FieldPath:
    """The new value that the binary names, or else one without which it is content."""
    new = [path for path in wanted if active.get(path, msgspec.UNSET) != wanted[path]]
    named = (path for path in new if re.search(rf"(?i)\b{re.escape(path[-1])}\b", words))
    needless = (p for p in new[:16] if ask({k: wanted[k] for k in wanted if k != p}) is None)
    return next(named, None) or next(needless, ())
