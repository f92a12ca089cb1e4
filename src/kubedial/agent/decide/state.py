"""Everything that the agent remembers. The store writes it to disk; see docs/node-files.md.

An attribute's name in camel case is its key on disk. One that has been renamed gives its old key.
"""

import functools
import hashlib
import json
from datetime import datetime
from typing import NamedTuple, Self

import msgspec
from msgspec import field

from kubedial.api.nodeconfig import Assignment, AssignmentRef, NodeError, NodeState
from kubedial.api.reasons import REASONS
from kubedial.engine.change.compose import Unapplied
from kubedial.engine.change.dropin import Values, drop_in_text, flatten, nest
from kubedial.engine.change.kubelet_inputs import KubeletInputs
from kubedial.engine.findings import FieldPath
from kubedial.engine.loading.normal_form import normalize_file, with_normal_flags


class Record(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    def replace(self, **changes: object) -> Self:
        return msgspec.structs.replace(self, **changes)


def compute_digest(*parts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()[:16]


@functools.lru_cache(maxsize=1)
def digest_other_layers(inputs: KubeletInputs) -> str:
    """Return a digest of the kubelet's version, and what its flags and others' files mean."""
    files = sorted((file.path, normalize_file(file)) for file in inputs.list_other_files())
    flags = with_normal_flags(inputs.layers).flags
    return compute_digest(inputs.version, json.dumps([files, flags]))  # They need not be UTF-8.


class DropInHeader(Record, frozen=True, kw_only=True):
    """The comment that names a drop-in's assignment, from which a lost store is rebuilt."""

    assignment: AssignmentRef
    digest: str
    """Covers the revisions' content, because a name alone could be reused for other content."""

    @classmethod
    def of(cls, assignment: Assignment) -> "DropInHeader":
        return cls(assignment=assignment.ref, digest=compute_digest(assignment.revisions))


class AppliedConfig(Record, frozen=True, kw_only=True):
    """An assignment as this node runs it."""

    header: DropInHeader = field(name="label")
    content: str = "{}"
    """What the profiles ask for, merged, as JSON."""
    left_out: tuple[Unapplied, ...] = ()
    """The values in it that would stop the node's present kubelet, or have never been tried."""
    drop_in: str = ""
    """The text of our file. It is empty if there should be no file."""

    @classmethod
    def of(cls, header: DropInHeader, wanted: Values) -> "AppliedConfig":
        return cls(header=header, content=json.dumps(nest(wanted))).leaving_out(())

    def leaving_out(self, left_out: tuple[Unapplied, ...]) -> "AppliedConfig":
        """Return the configuration with a drop-in that sets all the wanted values but these."""
        config = self.replace(left_out=left_out)
        text = drop_in_text(config.values, msgspec.to_builtins(self.header)) if self.wanted else ""
        return config.replace(drop_in=text)

    @property
    def wanted(self) -> Values:
        return flatten(json.loads(self.content))

    @property
    def values(self) -> Values:
        """The values that the drop-in sets."""
        omitted = {each.field for each in self.left_out}
        return {path: value for path, value in self.wanted.items() if path not in omitted}


LOCAL = AppliedConfig(header=DropInHeader.of(Assignment(revisions=())))
"""The node's own configuration, with no drop-in of ours."""


class Baseline(Record, frozen=True, kw_only=True):
    """What worked before a restart, and so must work after it."""

    pods: dict[str, str] = field(default_factory=dict)
    """Maps each admitted pod's UID to that of its DaemonSet or StatefulSet, if it has one."""
    ready_pods: frozenset[str] = frozenset()
    """The UIDs of the pods that were ready."""
    lasting_pods: frozenset[str] = frozenset()
    """The names of the pods that were running and never finish by themselves."""
    static_pods: frozenset[str] = frozenset()
    ended_pods: frozenset[str] = frozenset()
    """The UIDs of the pods that had ended or were being deleted."""
    restarts: dict[str, int] = field(default_factory=dict)
    """How often each pod had restarted, by UID."""
    workloads: dict[str, float] = field(default_factory=dict)
    """The workloads that worked, each with its pods' restarts per second."""
    restarting_at_start: frozenset[str] = frozenset()
    """The workloads whose pods have all restarted, as when they crash until a dependency is up."""
    troubled_workloads: frozenset[str] = frozenset()
    """The workloads that were failing already."""
    devices: dict[str, int] = field(default_factory=dict)
    awaited_certificate: bool = False


class Incident(Record, frozen=True, kw_only=True):
    """One restart or failure of a pod."""

    at: float
    detail: str
    suspect: bool
    """The change could cause exactly this, so once is enough to undo it."""


class PodRecord(Record, frozen=True, kw_only=True):
    name: str
    workload: str
    is_job: bool = False
    failures: int
    """How often the pod has restarted or failed since it was created."""
    incidents: tuple[Incident, ...] = ()
    excused_at: float | None = None
    """When it last failed while the node was recovering from a reboot or an outage."""


class TrialClock(Record, frozen=True, kw_only=True):
    """How the kubelet has done since we restarted it. Times are monotonic seconds of one boot."""

    boot_id: str
    began: float
    replaced_run: str = field(default="", name="replaced")
    """The ID of the kubelet process that our restart ends."""
    run: str = ""
    """The ID of the latest kubelet process that finished starting."""
    interruptions: int = 0
    had_outage: bool = field(default=False, name="disturbed")
    """There was a reboot or an outage, after which everything takes longer."""
    reached_api: bool = False
    soaked: float = 0
    """The healthy seconds before `healthy_since`."""
    healthy_since: float | None = None
    symptom_since: dict[str, float] = field(default_factory=dict, name="unwellSince")
    """When each present symptom began, moved back by the length of its earlier spells."""
    past_symptoms: dict[str, float] = field(default_factory=dict, name="unwellFor")
    """For how many seconds each symptom that has gone away was present."""
    down_since: float | None = None
    """Since when the kubelet itself has had one symptom or another."""
    stopped_by: NodeError | None = field(default=None, name="trouble")
    """Why the soak has stopped, if that is more than an ordinary start."""
    paused_since: float | None = None
    excused_until: float = 0
    """A pod that fails before this time is taken to suffer from a reboot or an outage."""
    soak_ended_at: float | None = None
    probe_passed: bool = False
    probe_retried_at: float = 0
    probe_failure: NodeError | None = None
    """How the last probe pod failed, if it had to be replaced."""


class UndoReason(Record, frozen=True, kw_only=True):
    error: NodeError
    blames: bool
    """It is evidence against the change, if last-known-good then turns out to work."""
    kubelet_works: bool
    """Only pods are affected, so the undo can wait until it is safe."""

    @property
    def affects(self) -> str:
        return REASONS[self.error.reason].affects


class Trial(Record, frozen=True, kw_only=True):
    attempt: str
    """The key under which a failure of this trial is remembered."""
    soak: float
    started_at: datetime
    clock: TrialClock = field(name="watch")
    baseline: Baseline = field(default_factory=Baseline)
    acknowledged: tuple[str, ...] = ()
    excused: tuple[tuple[str, FieldPath], ...] = ()
    """The rule and field of each acknowledged error that last-known-good ran with."""
    checkpoints: tuple[str, ...] = ()
    """The kubelet's checkpoint files to set aside, for the change and for its undo."""
    tightened: tuple[str, ...] = ()
    """The resources of which the change leaves pods less."""
    changed: tuple[str, ...] = ()
    """The top-level fields that the change alters."""
    probe: bool = False
    """A probe pod has to work before the change is promoted."""
    pod_records: dict[str, PodRecord] = field(default_factory=dict)
    """The pods whose restarts and failures count, by UID."""
    succeeded_workloads: frozenset[str] = field(default=frozenset(), name="workloadsAtWork")
    """The workloads of which a job has begun and succeeded under the change."""
    drop_ins: tuple[str, ...] = ()
    """Digests of our earlier files in this trial that set the same values as the active one."""
    retry: str = ""
    other_layers_digest: str = field(default="", name="surroundings")
    kubelet_was_down: bool = field(default=False, name="rescue")
    """The kubelet had crashed before the change, which may be the fix."""
    undo_reason: UndoReason | None = field(default=None, name="setback")
    undone: bool = False
    """Last-known-good is active again, and the clock now times that."""

    @property
    def undone_for(self) -> UndoReason | None:
        return self.undo_reason if self.undone else None


class FailedAttempt(Record, frozen=True, kw_only=True):
    attempt: str
    verdict: NodeState
    error: NodeError
    untried: bool = False
    """The kubelet was down before, so the attempt says nothing of the change."""


class SeenSpec(Record, frozen=True, kw_only=True):
    uid: str
    generation: int
    assignment_digest: str = field(name="asks")
    """It is empty if the spec has no assignment."""
    outdated: bool = False


class ValueInUse(Record, frozen=True, kw_only=True):
    """A value that pods keep from their creation, and the time in which new pods got it."""

    field: str
    value: str
    replaced: str
    """The value before. Both are digests."""
    since: datetime
    until: datetime | None = None
    boot_id: str = ""


class Idle(NamedTuple):
    """No trial is running, so the active configuration is last-known-good."""


class Soaking(NamedTuple):
    """A change is on trial, and is promoted once the node has been healthy for long enough."""

    trial: Trial


class UndoWaiting(NamedTuple):
    """The trial has failed. Its undo begins as soon as that is safe, mostly in the same step."""

    trial: Trial
    reason: UndoReason


class VerifyingUndo(NamedTuple):
    """Last-known-good is back. Whether it works decides if the change is blamed."""

    trial: Trial
    reason: UndoReason


Phase = Idle | Soaking | UndoWaiting | VerifyingUndo


class State(Record, frozen=True, kw_only=True):
    assigned: AssignmentRef = LOCAL.header.assignment
    active: AppliedConfig = LOCAL
    last_known_good: AppliedConfig = LOCAL
    unused: tuple[FieldPath, ...] = ()
    """The values of last-known-good that the kubelet does not use, and so has not tried."""
    unchanged: bool = False
    """The active configuration was promoted without a restart."""
    trial: Trial | None = None
    restart_due: bool = False
    """Set before the drop-in is written and cleared after the restart, so a crash loses neither."""
    failures: tuple[FailedAttempt, ...] = ()
    harmed_workloads: dict[str, float] = field(default_factory=dict)
    """The workloads that failed in a trial since the last promotion, with their earlier rates."""
    binary_digest: str = field(default="", name="binary")
    """Identifies the kubelet binary that both configurations were last checked against."""
    kubeconfig_digest: str = field(default="", name="credentials")
    """Identifies the kubelet's kubeconfig when the agent last wrote its reset marker."""
    restart_token: str | None = None
    """The last token that was acted on. It is None until a spec has been seen."""
    latest_spec: SeenSpec | None = None
    values_in_use: tuple[ValueInUse, ...] = ()
    stale_pods: NodeError | None = None
    store_damage: str = field(default="", name="damage")
    """What was wrong with the store, if it has been rebuilt since the last promotion."""

    @property
    def phase(self) -> Phase:
        """Where the agent is. It is derived, so that the format on disk need not hold it."""
        if self.trial is None:
            return Idle()
        if self.trial.undo_reason is None:
            return Soaking(self.trial)
        phase = VerifyingUndo if self.trial.undone else UndoWaiting
        return phase(self.trial, self.trial.undo_reason)
