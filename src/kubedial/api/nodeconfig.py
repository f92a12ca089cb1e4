"""NodeKubeletConfig: what the controller asks of one node, and what the node's agent answers."""

import hashlib
from collections.abc import Iterable, Mapping
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Literal

import msgspec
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
from kubedial.engine.release import Release

FREEZE_ANNOTATION = f"{GROUP}/freeze"
"""Set to "true", it keeps a Node as it is. On kubedial's Namespace, it keeps every node."""

AWAITING_TURN = "AwaitingTurn"
"""The reason with which a parked node says that it could go ahead now."""

AGENT_LABEL = f"{GROUP}/agent"
"""Set to "false" on a Node, it keeps the installer's DaemonSet away."""

STARTUP_TAINT = "startup-taint.cluster-autoscaler.kubernetes.io/kubedial"
"""A taint to register a Node with. It is removed once the node has its profiles."""

CONFIRMED = "Confirmed"
UNINSTALLING = "Uninstalling"
AWAITING_ACCESS = "AwaitingAccess"
"""The reason with which Confirmed asks for the right to read the node's own /configz."""
STARTING = "Starting"
"""Its reason while the kubelet has yet to run with the values."""

STORE_FOLDER = "/var/lib/kubedial"
FILES_PREFIX = "files-"

LOCAL = "local"
"""The name of the empty assignment: the node's own configuration, with nothing of ours."""

MAX_REVISIONS = 32
MAX_CONTENT_LENGTH = 32 * 1024
MAX_FILES = 64
MAX_VARIANTS = 16
MAX_REVISION_BYTES = 512 * 1024
MAX_ASSIGNMENT_BYTES = 1024 * 1024
"""As JSON. It leaves room for the status within etcd's limit of 1.5 MiB for one object."""

MAX_STEPS = 2 * MAX_REVISIONS
MAX_SUPERSEDED = 8

MAX_LISTED = 32
"""A status lists this many pods or values at most."""

AssignmentName = Annotated[str, Meta(max_length=MAX_REVISIONS * 320)]
FieldName = Annotated[str, Meta(max_length=512)]
Instant = Annotated[datetime, Meta(tz=True)]
AutoReserve = Annotated[tuple[Literal["cpu", "memory"], ...], Meta(max_length=2)]
StepRole = Literal["Canary", "Batch", "Join", "Return", "Parting"]
RuleIds = Annotated[tuple[Word, ...], Meta(max_length=64)]


Content = Annotated[str, Meta(max_length=MAX_CONTENT_LENGTH)]
ConfigMapKey = Annotated[
    str,
    Meta(
        pattern=r"^\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$",
        max_length=253,
        description="A key of the ConfigMap, such as kubelet.",
    ),
]


def is_frozen(annotations: Mapping[str, str]) -> bool:
    """Whoever writes "yes" or "True" wants a freeze too, so only "false" is none."""
    return annotations.get(FREEZE_ANNOTATION, "false").lower() != "false"


class ConfigMapSource(Model, frozen=True, kw_only=True):
    namespace: Name
    """The ConfigMap's namespace."""
    name: Name
    """Its name."""
    uid: Word
    """Its UID."""
    resource_version: Word
    """The version at which this content was first read."""
    kubelet_config_key: ConfigMapKey
    """The key that holds the configuration."""


class SiblingFile(Model, frozen=True, kw_only=True):
    name: ConfigMapKey
    """Its key, which is its name on the node."""
    content: bytes
    """In base64."""


SiblingFiles = Annotated[tuple[SiblingFile, ...], Meta(max_length=MAX_FILES)]


class Variant(Model, frozen=True, kw_only=True):
    release: Word
    """The kubelet release that it is for, such as 1.34."""
    config_map: ConfigMapSource
    """Where it was read."""
    content: Content
    """As in a revision."""
    files: SiblingFiles = ()
    """As in a revision."""


class RevisionRef(Model, frozen=True, kw_only=True):
    profile: Name
    """The KubeletProfile."""
    revision: Word
    """The digest of what that profile said."""
    config_map: ConfigMapSource | None = None
    """Where the content was read, if not in the profile itself."""

    @property
    def key(self) -> tuple[str, str]:
        return self.profile, self.revision


class Revision(RevisionRef, frozen=True, kw_only=True):
    priority: int = 0
    """The profile's priority."""
    content: Content
    """A partial KubeletConfiguration as JSON text, in which null unsets a value."""
    auto_reserve: AutoReserve = ()
    """The entries of kubeReserved that the node sizes from its own capacity."""
    replace: bool = False
    """The content stands in for the node's --config file, instead of being laid over it."""
    files: SiblingFiles = ()
    """The ConfigMap's other keys. Relative paths in the content refer to them."""
    variants: Annotated[tuple[Variant, ...], Meta(max_length=MAX_VARIANTS)] = ()
    """If there are any, the node takes content and files from the one for its kubelet."""

    @property
    def files_folder(self) -> str:
        """Where a node keeps the files. It changes with them, and with nothing else."""
        if self.config_map is None:
            return ""
        digest = hashlib.sha256(msgspec.json.encode(self.files)).hexdigest()[:16]
        return f"{STORE_FOLDER}/checkpoints/{FILES_PREFIX}{digest}"

    def as_variant(self, variant: Variant) -> "Revision":
        return msgspec.structs.replace(
            self,
            content=variant.content,
            files=variant.files,
            config_map=variant.config_map,
            variants=(),
        )

    def for_release(self, release: Release | None) -> "Revision | None":
        """What a kubelet of this release gets, if anything."""
        matching = (self.as_variant(each) for each in self.variants if each.release == str(release))
        return next(matching, None) if self.variants else self

    def for_node(
        self, release: Release | None, active: "AssignmentRef | None"
    ) -> "Revision | None":
        """The same, but a node that has this revision keeps its variant if none fits any more."""
        had = [ref.config_map for ref in active.revisions if ref.key == self.key] if active else []
        kept = (self.as_variant(each) for each in self.variants if each.config_map in had)
        return self.for_release(release) or next(kept, None)

    def lacking(self, release: Release | None) -> str:
        """Why a kubelet of this release gets nothing."""
        source = self.variants[0].config_map
        name = f"{source.namespace}/{source.name.rpartition('-')[0]}-{release}"
        return f"there is no ConfigMap {name}, so the node keeps what it has. Create it."


class AssignmentRef(Model, frozen=True, kw_only=True):
    name: AssignmentName
    """`local`, or each PROFILE@REVISION, joined by commas."""
    revisions: Annotated[tuple[RevisionRef, ...], Meta(max_length=MAX_REVISIONS)] = ()
    """The same, as data."""

    @classmethod
    def of(cls, revisions: Iterable[RevisionRef]) -> "AssignmentRef":
        refs = tuple(
            RevisionRef(profile=each.profile, revision=each.revision, config_map=each.config_map)
            for each in revisions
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
    parked: bool = False
    """The node was held, and has given up its turn. It keeps checking, but restarts nothing."""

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
    uninstall: Literal["Revert", "Retain"] | None = None
    """The agent removes itself, and restores the local configuration or keeps what runs."""


class UnappliedValue(Model, frozen=True, kw_only=True):
    field: FieldName
    """The field that a profile sets."""
    rule: Word
    """The kind of cause."""
    message: Message
    """Why the kubelet does not use the value."""


class DriftKind(StrEnum):
    WOULD_NOT_START = "WouldNotStart"
    DROP_IN_EDITED = "DropInEdited"
    RESTART_PENDING = "RestartPending"
    LAYER_EDITED = "LayerEdited"


class Drift(Model, frozen=True, kw_only=True):
    kind: Word
    """WouldNotStart: what is on disk would stop the kubelet. DropInEdited: our file is not as
    assigned, or was not a moment ago. RestartPending: the next restart changes a value.
    LayerEdited: someone else's file or flag has changed since the kubelet started."""
    field: FieldName = ""
    """The field or flag, where one is known."""
    file: FieldName = ""
    """Where the change is."""
    message: Message
    """What has happened."""


class TrialStatus(Model, frozen=True, kw_only=True):
    started_at: Instant
    """When the trial began."""
    ends_at: Instant | None = None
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
    drift: Annotated[tuple[Drift, ...], Meta(max_length=MAX_LISTED)] = ()
    """Where the assignment, the disk and the running kubelet differ, gravest first."""
    conditions: Conditions = ()
    """Ready: the assigned configuration is promoted. KubeletHealthy: the kubelet works.
    Confirmed: /configz shows the active values as predicted; Unknown where it cannot be read.
    Uninstalling: how a request to uninstall fares. Drifted: there is drift.
    Frozen: the operator has frozen the node.
    StoreIntact: the agent's store has not had to be rebuilt since the last promotion."""


class NodeKubeletConfig(Object, frozen=True, kw_only=True):
    """One node's assignment, written by the controller, and its outcome, written by the agent."""

    spec: NodeConfigSpec = NodeConfigSpec()
    """What the controller asks of the node."""
    status: NodeConfigStatus = NodeConfigStatus()
    """What the node's agent reports."""


NODE_CONFIGS = Resource(
    API_VERSION,
    "NodeKubeletConfig",
    "nodekubeletconfigs",
    NodeKubeletConfig,
    NAMESPACE,
    status_by_node=True,
)
