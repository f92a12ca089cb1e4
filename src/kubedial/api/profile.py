"""KubeletProfile: the one object that an operator writes."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from kubedial.api.meta import (
    API_VERSION,
    GROUP,
    Conditions,
    Duration,
    LabelSelector,
    Message,
    Model,
    Name,
    Object,
    Resource,
    Rule,
    Word,
)
from kubedial.api.nodeconfig import AutoReserve, ConfigMapKey, FieldName, RuleIds

FINALIZER = f"{GROUP}/revert"
"""The finalizer that keeps a profile until its nodes have given up its values."""

# Requests. Each names a revision, and so lapses when the spec moves on.
PAUSE = f"{GROUP}/pause"
"""On a profile, set to its revision: no further node starts."""
APPROVE = f"{GROUP}/approve"
"""On a profile, set to its revision: go past the canaries."""
UNDO = f"{GROUP}/undo"
"""On a profile, set to its revision: return to the completed revision before it."""
RETRY = f"{GROUP}/retry"
"""On a profile, set to REVISION/ANYTHING: each new value is one more try from the canary."""
RESTART = f"{GROUP}/restart"
"""On a profile, set to REVISION/ANYTHING: each new value activates others' edits on its nodes."""
REQUESTS = (PAUSE, APPROVE, UNDO, RETRY, RESTART)

CAP_ANNOTATION = f"{GROUP}/max-unavailable"
"""On kubedial's Namespace: how many nodes may be changing at once, over all profiles."""

MAX_COMPLETED = 10
MAX_PROBLEMS = 8
MAX_EXAMPLES = 5

# Server-side apply would otherwise keep an earlier author's keys, and turn `{}` into null.
_WHOLE = Meta(extra_json_schema={"x-kubernetes-map-type": "atomic"})

Count = Annotated[int, Meta(ge=1, le=1_000_000)]
Percentage = Annotated[
    str, Meta(pattern=r"^(100|[1-9][0-9]?)%$", description="A percentage from 1% to 100%.")
]
Day = Literal["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
TimeOfDay = Annotated[
    str,
    Meta(
        pattern=r"^([01][0-9]|2[0-3]):[0-5][0-9]$",
        description='A time of day in quotes, such as "22:30".',
    ),
]
_BOUND = r"(>=|<=|>|<|=|!=)? ?v?[0-9]{1,4}\.[0-9]{1,4}(\.[0-9]{1,4})?"
VersionRange = Annotated[
    str,
    Meta(
        pattern=rf"^{_BOUND}((, ?| ){_BOUND})*$",
        max_length=128,
        description='Bounds in quotes that must all hold, such as "1.33" or ">=1.31 <1.34".',
    ),
]


class Window(Model, frozen=True, kw_only=True):
    days: Annotated[tuple[Day, ...], Meta(max_length=7)] = ()
    """The days on which it opens. Default: every day."""
    start: TimeOfDay
    """When it opens."""
    end: TimeOfDay
    """When it closes: on the next day, if that is not after `start`."""
    time_zone: Word = "UTC"
    """An IANA name, such as Europe/Berlin."""


class Drain(Model, frozen=True, kw_only=True):
    timeout: Duration = "10m"
    """How long evictions may take before the node is uncordoned and held."""


class Rollout(Model, frozen=True, kw_only=True):
    canary: Count = 1
    """How many nodes must pass the soak before any other gets a new revision."""
    max_unavailable: Count | Percentage = "10%"
    """How many of the selected nodes may be on trial at once. Never fewer than one."""
    soak: Duration = "10m"
    """How long a node must stay healthy on a change before it counts as good."""
    max_failures: Annotated[int, Meta(ge=0, le=1_000_000)] = 0
    """How many nodes after the canaries may fail without stopping the rollout."""
    on_failure: Literal["Rollback", "Stay"] = "Rollback"
    """Whether a failure returns the changed nodes to the last completed revision."""
    require_approval: bool = False
    """Wait after the canaries until the revision is approved."""
    drain: Annotated[Drain, _WHOLE] | None = None
    """Drain the nodes that need it for a change, instead of holding them. `{}` is enough."""
    windows: Annotated[tuple[Window, ...], Meta(max_length=32)] = ()
    """Start on a node only within one of these. Default: at any time."""


class ConfigMapRef(Model, frozen=True, kw_only=True):
    namespace: Name
    """One that the controller may read: kube-system or kubedial-system, unless it is told more."""
    name: Name
    """The ConfigMap."""
    kubelet_config_key: ConfigMapKey
    """The key that holds the configuration. The other keys become files beside it."""
    per_release: bool = False
    """Each node takes NAME-X.Y, where X.Y is the release of its own kubelet."""


class ProfileSpec(Model, frozen=True, kw_only=True):
    node_selector: Annotated[LabelSelector, _WHOLE] | None = None
    """The nodes to configure, by label. `{}` is every node."""
    node_names: Annotated[tuple[Name, ...], Meta(max_length=5000)] | None = None
    """The nodes to configure, by name."""
    kubelet_versions: VersionRange | None = None
    """Of those nodes, only the ones whose own kubelet is in this range."""
    priority: Annotated[int, Meta(ge=-(2**31), le=2**31 - 1)] = 0
    """Where profiles set the same value on a node, the higher priority wins."""
    config: Annotated[dict[str, Any], _WHOLE] = msgspec.field(default_factory=dict)
    """A partial KubeletConfiguration. It needs no apiVersion or kind."""
    config_map: Annotated[ConfigMapRef, _WHOLE] | None = None
    """Take the configuration from a ConfigMap, and follow its edits."""
    mode: Literal["Merge", "Replace"] = "Merge"
    """Whether the configuration is laid over the node's --config file, or stands in for it."""
    unset: Annotated[tuple[FieldName, ...], Meta(max_length=256)] = ()
    """Values to remove from the layers below, such as `featureGates.Old`."""
    auto_reserve: AutoReserve = ()
    """The entries of kubeReserved that each node sizes from its own capacity."""
    acknowledge: RuleIds = ()
    """Rules whose predictions should not stop this profile."""
    rollout: Rollout = Rollout()
    """How fast a change spreads."""
    deletion_policy: Literal["Revert", "Retain"] = "Revert"
    """Whether nodes give up this profile's values when it is deleted, or keep them."""

    RULES = (
        Rule(
            "has(self.nodeSelector) != has(self.nodeNames)",
            lambda self: (self.node_selector is None) != (self.node_names is None),
            "set exactly one of nodeSelector and nodeNames (nodeSelector: {} is every node)",
        ),
        Rule(
            "!(has(self.config) && has(self.configMap))",
            lambda self: not (self.config and self.config_map),
            "set config or configMap, not both",
        ),
    )


class Reason(StrEnum):
    """Of a profile's Ready, Stalled and Reconciling conditions."""

    PROMOTED = "Promoted"
    """Ready: it is promoted on every selected node."""
    NO_NODES_SELECTED = "NoNodesSelected"
    """Ready: there is nothing to do."""
    VALUES_NOT_APPLIED = "ValuesNotApplied"
    """Ready: it is promoted, but some kubelet does not use a value."""
    CANARY = "Canary"
    """Reconciling: the first nodes are trying it."""
    PROGRESSING = "Progressing"
    """Reconciling: the other nodes are following."""
    AWAITING_APPROVAL = "AwaitingApproval"
    """Reconciling: the canaries have passed, and it waits for `rollout approve`."""
    PAUSED = "Paused"
    """Reconciling: it waits for `rollout resume`."""
    FROZEN = "Frozen"
    """Reconciling: the fleet is frozen."""
    OUTSIDE_WINDOW = "OutsideWindow"
    """Reconciling: it waits for one of its windows."""
    NODES_HELD = "NodesHeld"
    """Reconciling: nodes that are held or frozen remain."""
    NODES_UNREACHABLE = "NodesUnreachable"
    """Reconciling: nodes that are down or have no agent remain."""
    REMOVING = "Removing"
    """Reconciling: it is being deleted, node by node."""
    ROLLING_BACK = "RollingBack"
    """Reconciling: nodes are returning to the completed revision. After a failure, Stalled too."""
    FAILED = "Failed"
    """Stalled: a node refused or undid it. Fix the spec, or retry."""
    INCONCLUSIVE = "Inconclusive"
    """Stalled: a node gave no verdict. Look at that node, and retry."""
    INVALID_CONFIGURATION = "InvalidConfiguration"
    """Stalled: it has an error, and reached no node."""
    SOURCE_UNAVAILABLE = "SourceUnavailable"
    """Stalled: its ConfigMap cannot be read. Nodes keep what they have."""
    CONFLICT = "Conflict"
    """Stalled and Conflicted: a profile of the same priority disagrees with it."""
    UNDONE = "Undone"
    """Stalled: the operator undid this revision. Change the spec, or retry."""


class NodeCounts(Model, frozen=True, kw_only=True):
    selected: int
    """The nodes that the profile selects."""
    updated: int
    """Selected nodes that have promoted this revision."""
    changing: int
    """Nodes that are draining, on trial or rolling back."""
    waiting: int
    """Nodes whose turn has not come."""
    held: int
    """Nodes that are held or frozen."""
    failed: int
    """Nodes that refused or undid the change, or were lost with it."""
    unreachable: int
    """Nodes that are down or have no agent, and will catch up."""
    leaving: int
    """Nodes that still have to give the profile up. They also count in one of the states above."""
    unconfirmed: int = 0
    """Updated nodes whose /configz cannot be read, or does not show what was predicted."""


class Problem(Model, frozen=True, kw_only=True):
    state: Word
    """Where these nodes stand, such as Failed or Held."""
    reason: Word
    """The cause that they share."""
    message: Message
    """What the first of them says."""
    count: int
    """How many nodes there are."""
    nodes: Annotated[tuple[Name, ...], Meta(max_length=MAX_EXAMPLES)]
    """The first few."""


class Completion(Model, frozen=True, kw_only=True):
    revision: Word
    """The revision."""
    time: datetime
    """When it completed."""


class Failure(Model, frozen=True, kw_only=True):
    rollout: Word
    """The rollout that it stopped."""
    cause: Problem
    """What the nodes reported."""


class ProfileStatus(Model, frozen=True, kw_only=True):
    # Flux takes an object with no observedGeneration for healthy, so a new one says -1.
    observed_generation: int = -1
    """The generation of the spec that this status describes."""
    observed_requests: Word = ""
    """A digest of the pause, approve, undo, retry and restart annotations that it describes."""
    revision: Word = ""
    """The revision of that spec."""
    completed: Annotated[tuple[Completion, ...], Meta(max_length=MAX_COMPLETED)] = ()
    """Newest first. The first is what new nodes get, and what a failure returns to."""
    nodes: NodeCounts | None = None
    """How many nodes are in each state."""
    problems: Annotated[tuple[Problem, ...], Meta(max_length=MAX_PROBLEMS)] = ()
    """The nodes that need attention, grouped by cause, gravest first."""
    failure: Failure | None = None
    """What stopped this revision. It is kept even if the nodes that failed are deleted."""
    conditions: Conditions = ()
    """Ready: this generation is promoted on every node that it selects. Stalled: it cannot get
    there without a person. Reconciling: it is on its way. Conflicted: a profile of the same
    priority disagrees with it."""


class KubeletProfile(Object, frozen=True, kw_only=True):
    """Kubelet settings for a set of nodes, and how to roll them out."""

    spec: ProfileSpec
    """What to set, where, and how fast."""
    status: ProfileStatus = ProfileStatus()
    """How far the rollout has come."""


PROFILES = Resource(API_VERSION, "KubeletProfile", "kubeletprofiles", KubeletProfile)
