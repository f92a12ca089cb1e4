"""Gathers what the engine needs to judge a change on this node, and asks the binary as well."""

from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor

import msgspec

from kubedial.agent import preflight
from kubedial.agent.change import wants_restart
from kubedial.agent.gauges import read_pod_memory, read_signals
from kubedial.agent.host import Host
from kubedial.agent.observation import Cluster, Observation
from kubedial.agent.state import Checkpoint, Label, State
from kubedial.api.nodeconfig import Assignment
from kubedial.api.workloads import occupancy_of
from kubedial.engine.compose import (
    Composition,
    compose_values,
    taken_for_granted,
    values_for,
)
from kubedial.engine.difference import diff
from kubedial.engine.dropin import Values
from kubedial.engine.facts import HostFacts
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.harm import Occupancy
from kubedial.engine.policy import policy_objection, unsafe_remainder
from kubedial.engine.release import Release
from kubedial.engine.review import Objection, Review, pod_objections, review
from kubedial.engine.salvage import culprit, salvage
from kubedial.engine.wholefile import REPLACE_UNSUPPORTED, InexpressibleError
from kubedial.engine.words import listed

OLDEST_RELEASE = Release(1, 30)
"""Before it, drop-ins are an experiment that the kubelet has to be told to allow."""

_LOCAL_INVALID = "LocalConfigInvalid"


class Inspector:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._last_cluster: Cluster | None = None
        self._last_wanted: Checkpoint | None = None
        self._asker = ThreadPoolExecutor(1, "preflight")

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
        # First, so that neither we nor the binary open a path that the policy forbids.
        if forbidden := self._forbidden(state, wanted):
            return wanted, Review(objections=(forbidden,))
        # The binary takes longer than our own checks, so it begins first. But not for a hold, which
        # comes back again and again, and seldom gets as far as the binary.
        is_new = wanted != self._last_wanted and wanted.values != state.active.values
        self._last_wanted = wanted
        verdict = self.judge(
            state.active.values,
            wanted.values,
            seen,
            acknowledged=(*assignment.acknowledge, *taken_for_granted(assignment.revisions)),
            drained=assignment.drained,
            activate_edits=wants_restart(state, assignment),
            asked=self._asker.submit(self._ask_binary, wanted.values) if is_new else None,
        )
        return wanted, verdict

    def review_undo(self, state: State, seen: Observation, drained: bool) -> Review:
        assert state.trial
        # With the API server away, the pods that it last spoke of are the best that there is.
        seen = msgspec.structs.replace(seen, cluster=seen.cluster or self._last_cluster)
        values = (state.active.values, state.last_known_good.values)
        verdict, back = self._predict(*values, seen, state.trial.acknowledged, drained)
        leisurely = state.trial.setback is not None and state.trial.setback.kubelet_works
        if (
            leisurely
            and not verdict.unchanged
            and (refusal := self._binary_objection(values[0], back))
        ):
            return msgspec.structs.replace(verdict, objections=(*verdict.objections, refusal))
        return verdict

    def checkpoints(self, active: Values, wanted: Values, seen: Observation) -> tuple[str, ...]:
        """The kubelet's state files that would not survive this change, whatever else is said."""
        return self._predict(active, wanted, seen, (), False)[0].checkpoints

    def judge(
        self,
        active: Values,
        wanted: Values,
        seen: Observation,
        *,
        acknowledged: Collection[str] = (),
        drained: bool = False,
        activate_edits: bool = False,
        asked: Future[str | None] | None = None,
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
        if not verdict.objections and (
            refusal := self._binary_objection(active, composition, asked)
        ):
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
        kept = Checkpoint.of(checkpoint.label, checkpoint.wanted, left_out).values
        left_out += tuple(
            unsafe_remainder(
                self._host.policy, checkpoint.wanted, kept, on_disk.layers, on_disk.release
            )
        )
        if left_out == checkpoint.left_out:
            return checkpoint
        return Checkpoint.of(checkpoint.label, checkpoint.wanted, left_out)

    def _forbidden(self, state: State, wanted: Checkpoint) -> Objection | None:
        policy, on_disk = self._host.policy, self._host.on_disk
        precedents = (state.active.wanted, state.last_known_good.wanted)
        # What is left out today comes back with a kubelet that takes it.
        for values in (wanted.wanted, wanted.values) if wanted.left_out else (wanted.wanted,):
            if found := policy_objection(
                policy, values, on_disk.layers, on_disk.release, precedents
            ):
                return found
        return None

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
        candidate = host.on_disk.loaded_with(wanted)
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
        return not diff(self._host.config, run.setup.loaded_with(wanted))

    def _pending_edits(self, wanted: Values) -> Objection | None:
        """What else a restart would set off."""
        run, on_disk = self._host.run, self._host.on_disk
        if run is None:
            return None
        after = on_disk.loaded_with(wanted)
        changes = diff(run.setup.loaded_with(wanted), after)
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
        return preflight.objection_of(self._host.on_disk.with_values(values))

    def _binary_objection(
        self, active: Values, wanted: Composition, asked: Future[str | None] | None = None
    ) -> Objection | None:
        words = asked.result() if asked else self._ask_binary(wanted.values)
        if words is None:
            return None
        if words == self._ask_binary(active):
            message = f"the kubelet would not start again even without this change: {words}"
            return Objection(outcome="hold", reason=_LOCAL_INVALID, message=message)
        values = wanted.values
        new = [path for path in values if active.get(path, msgspec.UNSET) != values[path]]
        field = culprit(values, new, words, self._ask_binary)
        subject = format_path(field) or "it"
        message = f"the node's kubelet refuses {subject}: {words}"
        return Objection(outcome="refuse", reason="KubeletRefuses", message=message, field=field)


def _sized(assignment: Assignment) -> bool:
    return any(revision.auto_reserve for revision in assignment.revisions)


def _silent(objections: tuple[Objection, ...]) -> tuple[Objection, ...]:
    return tuple(each for each in objections if each.reason in ("ValueMasked", "ValueIgnored"))
