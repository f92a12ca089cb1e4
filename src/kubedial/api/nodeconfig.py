"""NodeKubeletConfig: what the controller asks of one node, and what the node's agent answers."""

from collections.abc import Iterable
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Literal

from msgspec import Meta

from kubedial.api.meta import (
    API_VERSION,
    GROUP,
    NAMESPACE,
    Conditions,
    Duration,
    Message,
    Model,
    Name,
    Object,
    Resource,
    Word,
)

FREEZE_ANNOTATION = f"{GROUP}/freeze"
"""Set to "true" on a Node, it keeps that node as it is."""

LOCAL = "local"
"""The name of the empty assignment: the node's own configuration, with nothing of ours."""

# Together these keep an assignment within etcd's limit of 1.5 MiB for one object.
MAX_REVISIONS = 32
MAX_CONTENT_LENGTH = 32 * 1024

MAX_STEPS = 2 * MAX_REVISIONS
MAX_SUPERSEDED = 8

MAX_LISTED = 32
"""A status lists this many pods or values at most."""

AssignmentName = Annotated[str, Meta(max_length=MAX_REVISIONS * 320)]
FieldName = Annotated[str, Meta(max_length=512)]
AutoReserve = Annotated[tuple[Literal["cpu", "memory"], ...], Meta(max_length=2)]
StepRole = Literal["Canary", "Batch", "Join", "Return", "Parting"]
RuleIds = Annotated[tuple[Word, ...], Meta(max_length=64)]


class RevisionRef(Model, frozen=True, kw_only=True):
    profile: Name
    """The KubeletProfile."""
    revision: Word
    """The digest of what that profile said."""


class Revision(RevisionRef, frozen=True, kw_only=True):
    priority: int = 0
    """The profile's priority."""
    content: Annotated[str, Meta(max_length=MAX_CONTENT_LENGTH)]
    """A partial KubeletConfiguration as JSON text, in which null unsets a value."""
    auto_reserve: AutoReserve = ()
    """The entries of kubeReserved that the node sizes from its own capacity."""


class AssignmentRef(Model, frozen=True, kw_only=True):
    name: AssignmentName
    """`local`, or each PROFILE@REVISION, joined by commas."""
    revisions: Annotated[tuple[RevisionRef, ...], Meta(max_length=MAX_REVISIONS)] = ()
    """The same, as data."""

    @classmethod
    def of(cls, revisions: Iterable[RevisionRef]) -> "AssignmentRef":
        refs = tuple(
            RevisionRef(profile=each.profile, revision=each.revision) for each in revisions
        )
        name = ",".join(f"{ref.profile}@{ref.revision}" for ref in refs)
        return cls(name=name or LOCAL, revisions=refs)


class Assignment(Model, frozen=True, kw_only=True):
    revisions: Annotated[tuple[Revision, ...], Meta(max_length=MAX_REVISIONS)]
    """Lowest priority first. An empty list means the node's local configuration."""
    soak: Duration = "10m"
    """How long the node must stay healthy on it before it becomes last-known-good."""
    acknowledge: RuleIds = ()
    """The rules whose predictions the operator overrides."""
    retry: Word = ""
    """A new value makes the node try again an assignment that has failed."""
    restart: Word = ""
    """A new value lets one restart activate the edits that others have made on the node."""
    drained: bool = False
    """The controller has drained the node for this assignment."""

    @property
    def ref(self) -> AssignmentRef:
        return AssignmentRef.of(self.revisions)


class NodeState(StrEnum):
    """Where the assigned configuration stands on a node."""

    PROMOTED = "Promoted"
    """It is active, and is last-known-good."""
    TRIAL = "Trial"
    """It is active, and being watched. An `error` says why the trial is paused."""
    HELD = "Held"
    """It cannot be tried safely now, through no fault of its own. The agent keeps checking."""
    FROZEN = "Frozen"
    """The operator has frozen the node."""
    REFUSED = "Refused"
    """A failure: it would stop this kubelet, and was never written."""
    ROLLING_BACK = "RollingBack"
    """Its trial went wrong. The verdict follows once last-known-good has started."""
    ROLLED_BACK = "RolledBack"
    """A failure: it was tried and did harm, which ended with last-known-good."""
    INCONCLUSIVE = "Inconclusive"
    """It was undone on suspicion, and is not to blame. Only the operator starts another try."""
    NODE_FAULT = "NodeFault"
    """The kubelet does not work on last-known-good either."""
    UNINSTALLED = "Uninstalled"
    """The agent has been removed from the node."""


class NodeError(Model, frozen=True, kw_only=True):
    reason: Word
    """The cause, as one stable word."""
    message: Message
    """What is wrong, and what to do."""
    rule: Word = ""
    """The rule behind a prediction, which a profile's `acknowledge` can override."""
    field: FieldName = ""
    """The field at fault, where one is known."""
    pods: Annotated[tuple[FieldName, ...], Meta(max_length=MAX_LISTED)] = ()
    """The pods concerned, as NAMESPACE/NAME."""
    needs_drain: bool = False
    """Draining the node would let the change go ahead."""


class Step(Model, frozen=True, kw_only=True):
    """The controller's own record of one profile's change to this node. Agents do not read it."""

    profile: Name
    """The KubeletProfile, which takes the blame for a failure."""
    rollout: Word
    """The rollout that the step belongs to."""
    role: StepRole
    """Canary and Batch are paced. Join equips a new node, Return takes back a change that was not
    promoted, and Parting leaves a removal for a node that cannot be reached."""
    revision: Word = ""
    """The revision that it brings. Without one, it takes the profile away."""
    previous: Word = ""
    """The revision that the node had promoted before it, if any."""
    superseded: Annotated[tuple[Word, ...], Meta(max_length=MAX_SUPERSEDED)] = ()
    """The revisions whose trials it cut short. The node may have promoted one just before."""
    restart: Word = ""
    """The restart request that it serves."""
    drain_deadline: datetime | None = None
    """Set while the node is cordoned for it: when the drain is given up."""
    drain_failed: bool = False
    """A drain was tried, and did not free the change. Only a retry drains again."""
    outcome: Word = ""
    """The node's last state. Absent for as long as the assignment is this step's."""
    error: NodeError | None = None
    """What went with that outcome."""
    recheck_at: datetime | None = None
    """When a held change that was taken back is offered again."""


class NodeConfigSpec(Model, frozen=True, kw_only=True):
    assignment: Assignment | None = None
    """What the node should run. Without one, it keeps what it has."""
    frozen: bool = False
    """Start nothing and promote nothing. A trial that kills the kubelet is still undone."""
    answer_by: datetime | None = None
    """A node that has not answered this spec by then is taken to have no agent."""
    steps: Annotated[tuple[Step, ...], Meta(max_length=MAX_STEPS)] = ()
    """The latest step of each profile, oldest first."""


class UnappliedValue(Model, frozen=True, kw_only=True):
    field: FieldName
    """The field that a profile sets."""
    rule: Word
    """The kind of cause."""
    message: Message
    """Why the kubelet does not use the value."""


class TrialStatus(Model, frozen=True, kw_only=True):
    started_at: datetime
    """When the trial began."""
    ends_at: datetime | None = None
    """When it will be promoted if it stays healthy. Absent while the clock is stopped."""


class NodeConfigStatus(Model, frozen=True, kw_only=True):
    observed_generation: int = 0
    """The generation of the spec that this status answers."""
    state: Word = ""
    """Where the assigned configuration stands: Promoted, Trial, Held, Frozen, Refused,
    RollingBack, RolledBack, Inconclusive, NodeFault or Uninstalled."""
    assigned: AssignmentRef | None = None
    """What the node was last asked to run."""
    active: AssignmentRef | None = None
    """What the kubelet runs."""
    last_known_good: AssignmentRef | None = None
    """What the node returns to if a trial fails."""
    error: NodeError | None = None
    """What keeps the assigned configuration from being promoted."""
    trial: TrialStatus | None = None
    """Present while the active configuration is on trial."""
    unchanged: bool = False
    """The active assignment altered no effective value, so this node has not tested it."""
    unapplied: Annotated[tuple[UnappliedValue, ...], Meta(max_length=MAX_LISTED)] = ()
    """Values of the active assignment that the kubelet does not use."""
    conditions: Conditions = ()
    """Ready: the assigned configuration is promoted. KubeletHealthy: the kubelet works.
    StoreIntact: the agent's store has not had to be rebuilt since the last promotion."""


class NodeKubeletConfig(Object, frozen=True, kw_only=True):
    """One node's assignment, written by the controller, and its outcome, written by the agent."""

    spec: NodeConfigSpec = NodeConfigSpec()
    """What the controller asks of the node."""
    status: NodeConfigStatus = NodeConfigStatus()
    """What the node's agent reports."""


NODE_CONFIGS = Resource(
    API_VERSION, "NodeKubeletConfig", "nodekubeletconfigs", NodeKubeletConfig, NAMESPACE
)
