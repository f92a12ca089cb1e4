"""NodeKubeletConfig: what the controller asks of one node, and what the node's agent reports."""

import hashlib
from collections.abc import Iterable, Mapping
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from kubedial.api import meta
from kubedial.api.meta import Conditions, Duration, Message, Model, Name, Object, Resource, Word
from kubedial.engine.change.launcher_info import LauncherInfo
from kubedial.engine.release import Release

FREEZE_ANNOTATION = f"{meta.GROUP}/freeze"
"""Set it to "true" on a Node to freeze that node, or on kubedial's Namespace to freeze all."""

AGENT_LABEL = f"{meta.GROUP}/agent"
"""Set it to "false" on a Node to keep the installer's DaemonSet off that node."""

STARTUP_TAINT = "startup-taint.cluster-autoscaler.kubernetes.io/kubedial"
"""Register a Node with this taint to keep pods off it until the node has its profiles."""

CONFIRMED = "Confirmed"
UNINSTALLING = "Uninstalling"
AWAITING_ACCESS = "AwaitingAccess"
"""The reason with which Confirmed asks for the right to read the node's own /configz."""
STARTING = "Starting"
"""The reason of Confirmed until the kubelet has started with the values."""

FLAGS_FEATURE = "Flags"

STORE_DIRECTORY = "/var/lib/kubedial"
FILES_PREFIX = "files-"

LOCAL = "local"
"""The name of the empty assignment, under which a node runs only its own configuration."""

MAX_REVISIONS = 32
MAX_CONTENT_LENGTH = 32 * 1024
MAX_FILES = 64
MAX_VARIANTS = 16
MAX_REVISION_BYTES = 512 * 1024
MAX_ASSIGNMENT_BYTES = 1024 * 1024
"""This size as JSON leaves room for the status within etcd's limit of 1.5 MiB for one object."""

MAX_STEPS = 2 * MAX_REVISIONS
MAX_SUPERSEDED = 8
MAX_ACKNOWLEDGED = 64

MAX_LISTED = 32
"""A status lists this many pods or values at most."""

AssignmentName = Annotated[str, Meta(max_length=MAX_REVISIONS * 320)]
FieldName = Annotated[str, Meta(max_length=512)]
Instant = Annotated[datetime, Meta(tz=True)]
AutoReserve = Annotated[tuple[Literal["cpu", "memory"], ...], Meta(max_length=2)]
StepRole = Literal["Canary", "Batch", "NoRestart", "Join", "Return", "Parting"]
# Only the API server refuses an empty ID, so that an object which has one can still be read.
RuleId = Annotated[str, Meta(max_length=128, extra_json_schema={"minLength": 1})]
RuleIds = Annotated[tuple[RuleId, ...], Meta(max_length=MAX_ACKNOWLEDGED)]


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
    """Return True unless the annotation is absent or "false", so that "yes" freezes too."""
    return annotations.get(FREEZE_ANNOTATION, "false").lower() != "false"


class ConfigMapSource(Model, frozen=True, kw_only=True):
    namespace: Name
    """The ConfigMap's namespace."""
    name: Name
    """The ConfigMap's name."""
    uid: Word
    """The ConfigMap's UID."""
    resource_version: Word
    """The ConfigMap's resourceVersion when this content was first read."""
    kubelet_config_key: ConfigMapKey
    """The key that holds the configuration."""


class SiblingFile(Model, frozen=True, kw_only=True):
    name: ConfigMapKey
    """The key in the ConfigMap, which is also the file's name on the node."""
    content: bytes
    """The file's content, in base64."""


SiblingFiles = Annotated[tuple[SiblingFile, ...], Meta(max_length=MAX_FILES)]


class Variant(Model, frozen=True, kw_only=True):
    release: Word
    """The kubelet release that this variant is for, such as 1.34."""
    config_map: ConfigMapSource
    """The ConfigMap that this variant was read from."""
    content: Content
    """A partial KubeletConfiguration as JSON text, in which null unsets a value. A key such as
    `--max-pods` sets that flag, or removes it."""
    files: SiblingFiles = ()
    """The ConfigMap's other keys. Relative paths in the content refer to them."""


class RevisionRef(Model, frozen=True, kw_only=True):
    profile: Name
    """The name of the KubeletProfile."""
    revision: Word
    """The digest that identifies one version of the profile's content."""
    config_map: ConfigMapSource | None = None
    """The ConfigMap that the content was read from, if the profile uses one."""

    @property
    def key(self) -> tuple[str, str]:
        return self.profile, self.revision


class Revision(RevisionRef, frozen=True, kw_only=True):
    priority: int = 0
    """The profile's priority."""
    content: Content
    """A partial KubeletConfiguration as JSON text, in which null unsets a value. A key such as
    `--max-pods` sets that flag, or removes it."""
    auto_reserve: AutoReserve = ()
    """The entries of kubeReserved that the node sizes from its own capacity."""
    replace: bool = False
    """If true, the content replaces the node's --config file instead of being merged over it."""
    files: SiblingFiles = ()
    """The ConfigMap's other keys. Relative paths in the content refer to them."""
    variants: Annotated[tuple[Variant, ...], Meta(max_length=MAX_VARIANTS)] = ()
    """The content for each kubelet release. If there are any, the node uses its release's."""

    @property
    def files_directory(self) -> str:
        """The directory in which a node keeps the files. It changes only when they do."""
        if self.config_map is None:
            return ""
        digest = hashlib.sha256(msgspec.json.encode(self.files)).hexdigest()[:16]
        return f"{STORE_DIRECTORY}/checkpoints/{FILES_PREFIX}{digest}"

    def as_variant(self, variant: Variant) -> "Revision":
        return msgspec.structs.replace(
            self,
            content=variant.content,
            files=variant.files,
            config_map=variant.config_map,
            variants=(),
        )

    def for_release(self, release: Release | None) -> "Revision | None":
        """Return what a kubelet of this release gets, or None if no variant is for it."""
        matching = (self.as_variant(each) for each in self.variants if each.release == str(release))
        return next(matching, None) if self.variants else self

    def for_node(
        self, release: Release | None, active: "AssignmentRef | None"
    ) -> "Revision | None":
        """Return what the node gets. If no variant is for its release, it keeps the one it has."""
        had = [ref.config_map for ref in active.revisions if ref.key == self.key] if active else []
        kept = (self.as_variant(each) for each in self.variants if each.config_map in had)
        return self.for_release(release) or next(kept, None)

    def describe_missing_variant(self, release: Release | None) -> str:
        """Return the message for a node whose release has no variant."""
        source = self.variants[0].config_map
        name = f"{source.namespace}/{source.name.rpartition('-')[0]}-{release}"
        return f"there is no ConfigMap {name}, so the node keeps what it has. Create it."


class AssignmentRef(Model, frozen=True, kw_only=True):
    name: AssignmentName
    """Each PROFILE@REVISION, joined by commas, or `local` if there is none."""
    revisions: Annotated[tuple[RevisionRef, ...], Meta(max_length=MAX_REVISIONS)] = ()
    """The revisions that the name lists."""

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
    """The revisions to run, lowest priority first. An empty list means the local configuration."""
    soak: Duration = "10m"
    """How long the node must stay healthy before the assignment becomes last-known-good."""
    acknowledge: RuleIds = ()
    """The rules that must not stop this change."""
    acknowledged_by: dict[str, RuleIds] = msgspec.field(default_factory=dict)
    """The rules that each of the node's profiles acknowledges. A profile's entry excuses only its
    own values, and errors that the node has already."""
    retry: Word = ""
    """A new value makes the node try a failed assignment again."""
    restart: Word = ""
    """A new value lets one restart activate the edits that others have made on the node."""
    drained: bool = False
    """The controller has drained the node for this assignment."""
    parked: bool = False
    """The node was held and has given up its rollout slot. It keeps checking, with no restart."""
    probe: bool = False
    """The node is a canary, and promotes the change only after a probe pod has worked on it."""
    completed: bool = False
    """The rollout of these revisions is complete. So the node leaves out any value that its kubelet
    release refuses, as it does after an upgrade."""

    @property
    def ref(self) -> AssignmentRef:
        return AssignmentRef.of(self.revisions)


class NodeState(StrEnum):
    """What has become of the configuration that is assigned to a node."""

    PROMOTED = "Promoted"
    """The kubelet runs the configuration, which has become last-known-good."""
    TRIAL = "Trial"
    """The kubelet runs the configuration, and the agent watches it until the soak ends. If there
    is a `status.error`, it says why the trial is paused."""
    HELD = "Held"
    """The configuration cannot be tried safely now, and is not to blame for that. The agent checks
    again at least every 15 s."""
    FROZEN = "Frozen"
    """The node is frozen, or its agent is paused. On a frozen node, the agent still undoes a trial
    that stops the kubelet. A paused agent does nothing."""
    REFUSED = "Refused"
    """The configuration failed the checks before a restart, and was never written."""
    ROLLING_BACK = "RollingBack"
    """The trial went wrong, and the agent is restoring last-known-good. The verdict follows."""
    ROLLED_BACK = "RolledBack"
    """The configuration failed: it caused a problem that ended with last-known-good."""
    INCONCLUSIVE = "Inconclusive"
    """The agent undid the change, but could not tell whether the change caused the problem. This
    counts as neither a pass nor a failure."""
    NODE_FAULT = "NodeFault"
    """The kubelet does not work with last-known-good either, so the agent stops restarting it."""
    UNINSTALLED = "Uninstalled"
    """The agent has been removed from the node."""


UNDONE_STATES = (NodeState.ROLLED_BACK, NodeState.INCONCLUSIVE, NodeState.NODE_FAULT)


class NodeError(Model, frozen=True, kw_only=True):
    reason: Word
    """The cause, as one word for programs."""
    message: Message
    """What is wrong, and what to do."""
    rule: Word = ""
    """The rule that was broken. Add it to the profile's `spec.acknowledge` to override it."""
    field: FieldName = ""
    """The field at fault, where one is known."""
    pods: Annotated[tuple[FieldName, ...], Meta(max_length=MAX_LISTED)] = ()
    """The pods concerned, as NAMESPACE/NAME."""
    needs_drain: bool = False
    """Draining the node would let the change go ahead."""


class Step(Model, frozen=True, kw_only=True):
    """The controller's own record of one profile's change to this node. Agents do not read it."""

    profile: Name
    """The KubeletProfile that makes the change."""
    rollout: Word
    """The rollout that the step belongs to."""
    role: StepRole
    """How the step is paced. Canary and Batch each use a rollout slot. NoRestart applies only if it
    needs no restart. Join configures a new node. Return takes back a change that was not promoted.
    Parting leaves a removal for a node that cannot be reached."""
    first_use: Word = ""
    """The rollout of a value that runs for the first time in this step. A failure counts against
    it."""
    revision: Word = ""
    """The revision that the step applies. If absent, the step removes the profile."""
    previous: Word = ""
    """The revision that the node had promoted before this step, if any."""
    superseded: Annotated[tuple[Word, ...], Meta(max_length=MAX_SUPERSEDED)] = ()
    """The revisions whose trials this step cut short. The node may just have promoted one of
    them."""
    restart: Word = ""
    """The `rollout restart` request that the step carries out."""
    drain_deadline: datetime | None = None
    """When the drain times out. It is set while the node is cordoned for this step."""
    drain_failed: bool = False
    """A drain was tried, but the change is still held. Only a retry drains the node again."""
    outcome: Word = ""
    """The node's last state in this step. It is absent until another assignment follows."""
    error: NodeError | None = None
    """The error that the node reported with that outcome."""
    recheck_at: datetime | None = None
    """When the controller offers the change again, after it withdrew it from a held node."""


class NodeConfigSpec(Model, frozen=True, kw_only=True):
    assignment: Assignment | None = None
    """What the node should run. If absent, the node keeps what it has."""
    frozen: bool = False
    """The agent starts and promotes nothing. It still undoes a trial that stops the kubelet."""
    answer_by: datetime | None = None
    """If the node has not answered this spec by this time, on the API server's clock, the
    controller assumes that it has no agent."""
    steps: Annotated[tuple[Step, ...], Meta(max_length=MAX_STEPS)] = ()
    """The latest step of each profile, oldest first."""
    uninstall: Literal["Revert", "Retain"] | None = None
    """Tells the agent to remove itself. Revert restores the local configuration, and Retain keeps
    what the kubelet runs."""


class UnappliedValue(Model, frozen=True, kw_only=True):
    field: FieldName
    """The field that a profile sets."""
    rule: Word
    """The rule that names the cause, such as value-masked."""
    message: Message
    """Why the kubelet does not use the value."""


class DriftKind(StrEnum):
    """The kinds of drift, most serious first."""

    WOULD_NOT_START = "WouldNotStart"
    """The kubelet would not start again with what is on disk now. A missing file or a changed
    sysctl is noticed within two minutes."""
    DROP_IN_EDITED = "DropInEdited"
    """Someone edited or removed kubedial's drop-in. The agent puts it back, unless it has
    `--on-drift=report`, and reports the edit for 15 s more."""
    RESTART_PENDING = "RestartPending"
    """The next restart will change an effective value, or run another kubelet binary."""
    LAYER_EDITED = "LayerEdited"
    """Someone else's file or flag has changed since the kubelet started, with or without effect."""


class Drift(Model, frozen=True, kw_only=True):
    kind: Word
    """One of WouldNotStart, DropInEdited, RestartPending and LayerEdited."""
    field: FieldName = ""
    """The field or flag, where one is known."""
    file: FieldName = ""
    """The file or command line that has changed."""
    message: Message
    """What has happened."""


class TrialStatus(Model, frozen=True, kw_only=True):
    started_at: Instant
    """When the trial began."""
    ends_at: Instant | None = None
    """When the node promotes the change if it stays healthy. Absent while the trial is paused."""


class ProbeRequest(Model, frozen=True, kw_only=True):
    id: Word
    """Identifies the request. A new value asks for a new pod."""
    image: FieldName
    """The image to run. It is the node's sandbox image, so it needs no registry."""


class NodeConfigStatus(Model, frozen=True, kw_only=True):
    observed_generation: int = 0
    """The generation of the spec that this status answers."""
    state: Word = ""
    """What has become of the assigned configuration: Promoted, Trial, Held, Frozen, Refused,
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
    probe: ProbeRequest | None = None
    """Present while the agent wants the controller to run a probe pod on the node."""
    unchanged: bool = False
    """The active assignment changed no effective value, so this node has not tested it."""
    outdated: bool = False
    """The spec is older than one that the agent has seen, as after a restore of etcd. The agent
    does not act on it."""
    local_config: Word = ""
    """A digest of the node's own kubelet settings and cgroup version, without its name and
    addresses. Each group of nodes with the same digest gets its own canary."""
    features: Annotated[tuple[Word, ...], Meta(max_length=MAX_LISTED)] = ()
    """What the agent understands that an older one does not. With Flags, it may be given a profile
    that has `spec.flags`."""
    launcher: LauncherInfo | None = None
    """What starts the kubelet, unless that is kubelet.service."""
    stale_pods: NodeError | None = None
    """The pods that were created under a value that has been taken back, and keep it."""
    unapplied: Annotated[tuple[UnappliedValue, ...], Meta(max_length=MAX_LISTED)] = ()
    """Values of the active assignment that the kubelet does not use."""
    drift: Annotated[tuple[Drift, ...], Meta(max_length=MAX_LISTED)] = ()
    """The differences between the assignment, the disk and the running kubelet, worst first."""
    conditions: Conditions = ()
    """Ready: The assigned configuration is promoted. KubeletHealthy: The kubelet works.
    Confirmed: /configz shows the active values as predicted, or cannot be read if this is Unknown.
    Uninstalling: The agent was asked to remove itself. Drifted: `status.drift` is not empty.
    Frozen: The node is frozen, or its agent is paused.
    StoreIntact: The agent has not had to rebuild its store since the last promotion."""


class NodeKubeletConfig(Object, frozen=True, kw_only=True):
    """One node's assignment, written by the controller, and its outcome, written by the agent."""

    spec: NodeConfigSpec = NodeConfigSpec()
    """What the controller asks of the node."""
    status: NodeConfigStatus = NodeConfigStatus()
    """What the node's agent reports."""


NODE_CONFIGS = Resource(
    meta.API_VERSION,
    "NodeKubeletConfig",
    "nodekubeletconfigs",
    NodeKubeletConfig,
    meta.NAMESPACE,
    status_by_node=True,
)
