"""Everything that the agent remembers. The store writes it down; see docs/node-files.md."""

import hashlib
import json
from datetime import datetime
from typing import Self

import msgspec

from kubedial.api.nodeconfig import Assignment, AssignmentRef, NodeError, NodeState
from kubedial.engine.compose import Unapplied
from kubedial.engine.dropin import Values, drop_in_text, flatten, nest


class Record(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    def but(self, **changes: object) -> Self:
        return msgspec.structs.replace(self, **changes)


def digest_of(*parts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()[:16]


class Label(Record, frozen=True, kw_only=True):
    """What a drop-in says of itself, so that a lost store can be rebuilt from it."""

    assignment: AssignmentRef
    digest: str
    """Of the revisions with their content: a name alone could be reused for other content."""

    @classmethod
    def of(cls, assignment: Assignment) -> "Label":
        return cls(assignment=assignment.ref, digest=digest_of(assignment.revisions))


class Checkpoint(Record, frozen=True, kw_only=True):
    """An assignment as this node runs it."""

    label: Label
    content: str = "{}"
    """What the profiles ask for, merged, as JSON."""
    left_out: tuple[Unapplied, ...] = ()
    """The part of that which would stop the node's kubelet since its binary changed."""
    drop_in: str = ""
    """The text of our file. Empty if there should be none."""

    @classmethod
    def of(cls, label: Label, wanted: Values, left_out: tuple[Unapplied, ...] = ()) -> "Checkpoint":
        bare = cls(label=label, content=json.dumps(nest(wanted)), left_out=left_out)
        if not wanted:
            return bare
        return bare.but(drop_in=drop_in_text(bare.values, msgspec.to_builtins(label)))

    @property
    def wanted(self) -> Values:
        return flatten(json.loads(self.content))

    @property
    def values(self) -> Values:
        """What the drop-in sets."""
        omitted = {each.field for each in self.left_out}
        return {path: value for path, value in self.wanted.items() if path not in omitted}


LOCAL = Checkpoint(label=Label.of(Assignment(revisions=())))


class Baseline(Record, frozen=True, kw_only=True):
    """What ran before a restart, and so must run after it."""

    pods: dict[str, str] = msgspec.field(default_factory=dict)
    """By UID, the UID of each pod's DaemonSet or StatefulSet, if it has one."""
    ready_pods: frozenset[str] = frozenset()
    """By UID."""
    lasting_pods: frozenset[str] = frozenset()
    """By name, those that were running and never finish by themselves."""
    static_pods: frozenset[str] = frozenset()
    devices: dict[str, int] = msgspec.field(default_factory=dict)


class Watch(Record, frozen=True, kw_only=True):
    """How the kubelet has fared since we restarted it. Times are monotonic seconds of one boot."""

    boot_id: str
    began: float
    replaced: str = ""
    """The run of the kubelet that our restart ends."""
    run: str = ""
    """The latest run that got through its start."""
    interruptions: int = 0
    disturbed: bool = False
    """There was a reboot or an outage, after which everything takes longer."""
    reached_api: bool = False
    soaked: float = 0
    """Healthy time before `healthy_since`."""
    healthy_since: float | None = None
    unwell_since: dict[str, float] = msgspec.field(default_factory=dict)
    """For each symptom that shows, by its reason."""
    down_since: float | None = None
    """Since when the kubelet itself has been unwell, in one way or another."""
    trouble: NodeError | None = None
    """Why the clock is stopped, where that is more than an ordinary start."""


class Setback(Record, frozen=True, kw_only=True):
    """The reason to undo a trial."""

    error: NodeError
    blames: bool
    """It is evidence against the change, if last-known-good then turns out to work."""
    kubelet_works: bool


class Trial(Record, frozen=True, kw_only=True):
    attempt: str
    """What a failure is remembered by."""
    soak: float
    started_at: datetime
    watch: Watch
    baseline: Baseline = msgspec.field(default_factory=Baseline)
    acknowledged: tuple[str, ...] = ()
    checkpoints: tuple[str, ...] = ()
    """The kubelet's state files to set aside, on the way back too."""
    tightened: tuple[str, ...] = ()
    """The resources for which the change could cause an eviction."""
    drop_ins: tuple[str, ...] = ()
    """Digests of our earlier files in this trial that set the same values as the active one."""
    retry: str = ""
    surroundings: str = ""
    """The node's other layers when it began."""
    rescue: bool = False
    """The kubelet was down already, and the change may be the cure."""
    setback: Setback | None = None
    undone: bool = False
    """Last-known-good is active again, and the watch is now of that."""


class Failure(Record, frozen=True, kw_only=True):
    attempt: str
    verdict: NodeState
    error: NodeError
    untried: bool = False
    """The kubelet was down before, so the attempt says nothing of the change."""


class State(Record, frozen=True, kw_only=True):
    assigned: AssignmentRef = LOCAL.label.assignment
    active: Checkpoint = LOCAL
    last_known_good: Checkpoint = LOCAL
    unchanged: bool = False
    trial: Trial | None = None
    restart_due: bool = False
    """Set before the drop-in is written, and cleared after the restart, so neither is lost."""
    failures: tuple[Failure, ...] = ()
    binary: str = ""
    """The kubelet that both checkpoints were last checked against."""
    credentials: str = ""
    """The kubelet's, when the agent last left its marker."""
    restart_token: str | None = None
    """The last one that was acted on. None until a spec has been seen."""
    damage: str = ""
    """What was wrong with the store, if it has been rebuilt since the last promotion."""
