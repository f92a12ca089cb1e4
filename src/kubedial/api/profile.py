"""KubeletProfile: the one object that an operator writes."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from kubedial.api import meta
from kubedial.api.checks import Checks, ChecksStatus
from kubedial.api.meta import Conditions, Duration, Message, Model, Name, Object, Resource, Word
from kubedial.api.nodeconfig import AutoReserve, ConfigMapKey, FieldName, RuleIds

FINALIZER = f"{meta.GROUP}/revert"
"""This finalizer keeps a deleted profile until its values have been removed from its nodes."""

# Each of these requests names a revision, so it expires when the spec changes.
PAUSE = f"{meta.GROUP}/pause"
"""Set it to a profile's revision to pause the rollout, so that no further node starts."""
APPROVE = f"{meta.GROUP}/approve"
"""Set it to a profile's revision to let the rollout continue after the canaries."""
OVERRIDE_CHECKS = f"{meta.GROUP}/override-checks"
"""Set it to REVISION/NAME,NAME on a profile to let that revision go on without these checks."""
UNDO = f"{meta.GROUP}/undo"
"""Set it to a profile's revision to return the nodes to the completed revision before that one."""
RETRY = f"{meta.GROUP}/retry"
"""Set it to REVISION/ANYTHING on a profile. Each new value starts the rollout again."""
RESTART = f"{meta.GROUP}/restart"
"""Set it to REVISION/ANYTHING on a profile. Each new value activates pending edits on its nodes."""
REQUESTS = (PAUSE, APPROVE, UNDO, RETRY, RESTART)

CAP_ANNOTATION = f"{meta.GROUP}/max-unavailable"
"""Set it on kubedial's Namespace to limit how many nodes change at once, over all profiles."""

MAX_COMPLETED = 10
MAX_FLAGS = 256
MAX_PROBLEMS = 8
MAX_EXAMPLES = 5
MAX_UNTRIED = 512
MAX_NAMED_CANARIES = 32

# Server-side apply would otherwise keep an earlier manager's keys, and turn `{}` into null.
_WHOLE = Meta(extra_json_schema={"x-kubernetes-map-type": "atomic"})
_FLAG_EDITS = Meta(description="A map with remove or set, such as {remove: [max-pods]}.")
_FLAG_VALUES = Meta(description="A map of names to values, such as {housekeeping-interval: 15s}.")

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


def format_unblock_command(profiles: str) -> str:
    """Return the command that finishes deleting `profiles` (each kp/NAME) without a controller."""
    return f"""kubectl patch {profiles} --type=merge -p '{{"metadata":{{"finalizers":null}}}}'"""


class Window(Model, frozen=True, kw_only=True):
    days: Annotated[tuple[Day, ...], Meta(max_length=7)] = ()
    """The days on which the window opens. By default it opens every day."""
    start: TimeOfDay
    """The time at which the window opens."""
    end: TimeOfDay
    """The time at which the window closes. If it is not after `start`, it is on the next day."""
    time_zone: Word = "UTC"
    """The IANA name of the time zone, such as Europe/Berlin."""


class Drain(Model, frozen=True, kw_only=True):
    timeout: Duration = "10m"
    """How long evictions may take before the node is uncordoned and held."""
    force: bool = False
    """Also evict the pods that no controller would replace, or that ask not to be evicted."""
    delete_empty_dir_data: bool = False
    """Also evict the pods that have an emptyDir volume, whose data is then lost."""


class Rollout(Model, frozen=True, kw_only=True):
    canary: Count = 1
    """How many nodes must pass the soak before any other gets a new revision. If the nodes are of
    several kinds, each kind gets one, as far as `maxUnavailable` allows."""
    max_unavailable: Count | Percentage = "10%"
    """How many of the selected nodes may be on trial at once. It is never fewer than one."""
    soak: Duration = "10m"
    """How long a node must stay healthy on a change before it counts as good."""
    max_failures: Annotated[int, Meta(ge=0, le=1_000_000)] = 0
    """How many nodes after the canaries may fail without stopping the rollout."""
    on_failure: Literal["Rollback", "Stay"] = "Rollback"
    """After a failure, Rollback returns the changed nodes to the last completed revision, and Stay
    leaves them as they are."""
    require_approval: bool = False
    """Wait after the canaries until the revision is approved."""
    drain: Annotated[Drain, _WHOLE] | None = None
    """Drain the nodes on which a change needs it, instead of holding them. `{}` turns this on."""
    windows: Annotated[tuple[Window, ...], Meta(max_length=32)] = ()
    """A node starts a change only within one of these windows. By default, at any time."""
    checks: Checks = ()
    """Checks on your own metrics. A new revision starts, goes on and completes only while they
    pass, and fails if one keeps failing."""


class ConfigMapRef(Model, frozen=True, kw_only=True):
    namespace: Name
    """The ConfigMap's namespace. By default, the controller may read only kube-system and
    kubedial-system."""
    name: Name
    """The ConfigMap's name."""
    kubelet_config_key: ConfigMapKey
    """The key that holds the configuration. The other keys become files beside it."""
    per_release: bool = False
    """If true, each node uses the ConfigMap NAME-X.Y, where X.Y is its kubelet's release."""


class Flags(Model, frozen=True, kw_only=True):
    remove: Annotated[tuple[Word, ...], Meta(max_length=MAX_FLAGS)] = ()
    """The flags to take off the command line, whoever put them there, such as `max-pods`."""
    set: Annotated[dict[str, Any], _FLAG_VALUES] = msgspec.field(default_factory=dict)
    """The value for each flag that has no field, such as `housekeeping-interval: 15s`."""


class ProfileSpec(Model, frozen=True, kw_only=True):
    node_selector: Annotated[meta.LabelSelector, _WHOLE] | None = None
    """The nodes to configure, by label. `{}` is every node."""
    node_names: Annotated[tuple[Name, ...], Meta(max_length=5000)] | None = None
    """The nodes to configure, by name."""
    kubelet_versions: VersionRange | None = None
    """Limits the selected nodes to those whose kubelet version is in this range."""
    priority: Annotated[int, Meta(ge=-(2**31), le=2**31 - 1)] = 0
    """Where profiles set the same value on a node, the higher priority wins."""
    config: Annotated[dict[str, Any], _WHOLE] = msgspec.field(default_factory=dict)
    """A partial KubeletConfiguration. It needs no apiVersion or kind."""
    config_map: Annotated[ConfigMapRef, _WHOLE] | None = None
    """Take the configuration from a ConfigMap, and follow its edits."""
    mode: Literal["Merge", "Replace"] = "Merge"
    """Merge applies the configuration over the node's --config file. Replace uses it instead."""
    unset: Annotated[tuple[FieldName, ...], Meta(max_length=256)] = ()
    """Values to remove from the node's files and lower profiles, such as `featureGates.Old`."""
    flags: Annotated[Flags, _WHOLE, _FLAG_EDITS] | None = None
    """Changes to the kubelet's command line, on nodes where it is a systemd service."""
    auto_reserve: AutoReserve = ()
    """The entries of kubeReserved that each node sizes from its own capacity."""
    acknowledge: RuleIds = ()
    """The IDs of the rules that must not stop this profile, such as pod-slots."""
    rollout: Rollout = Rollout()
    """How fast a change spreads."""
    deletion_policy: Literal["Revert", "Retain"] = "Revert"
    """On deletion, Revert removes the values from the nodes, and Retain keeps them."""

    RULES = (
        meta.CelRule(
            "has(self.nodeSelector) != has(self.nodeNames)",
            lambda self: (self.node_selector is None) != (self.node_names is None),
            "set exactly one of nodeSelector and nodeNames (nodeSelector: {} is every node)",
        ),
        meta.CelRule(
            "!(has(self.config) && has(self.configMap))",
            lambda self: not (self.config and self.config_map),
            "set config or configMap, not both",
        ),
    )


class Reason(StrEnum):
    """The reasons of a profile's conditions. Each text begins with the conditions that are true."""

    PROMOTED = "Promoted"
    """Ready: Every selected node has promoted the revision."""
    NO_NODES_SELECTED = "NoNodesSelected"
    """Ready: The profile selects no node."""
    VALUES_NOT_APPLIED = "ValuesNotApplied"
    """Ready: The revision is promoted, but some kubelet does not use one of its values."""
    CANARY = "Canary"
    """Reconciling: The first nodes are trying the revision."""
    PROGRESSING = "Progressing"
    """Reconciling: The canaries have passed, and the other nodes are following."""
    AWAITING_APPROVAL = "AwaitingApproval"
    """Reconciling: The canaries have passed, and the rollout waits for approval."""
    AWAITING_CHECKS = "AwaitingChecks"
    """Reconciling: No node is changing, and the checks have yet to pass for the latest ones."""
    CHECK_FAILING = "CheckFailing"
    """Reconciling: A check fails. If that lasts, the rollout fails."""
    CHECK_ALREADY_FAILING = "CheckAlreadyFailing"
    """Reconciling: A check fails, and did so before the change. After ten minutes, the profile is
    also Stalled."""
    CHECK_UNKNOWN = "CheckUnknown"
    """Reconciling: A check gets no answer, no data or NaN. After ten minutes, the profile is also
    Stalled."""
    CHECK_UNUSABLE = "CheckUnusable"
    """Stalled: The controller has no Prometheus to ask, or a check's query is refused."""
    PAUSED = "Paused"
    """Reconciling: Someone has paused the rollout."""
    FROZEN = "Frozen"
    """Reconciling: The whole fleet is frozen."""
    OUTSIDE_WINDOW = "OutsideWindow"
    """Reconciling: The rollout waits for one of its windows to open."""
    NODES_HELD = "NodesHeld"
    """Reconciling: Held or frozen nodes remain. It is also Stalled if a hold needs a person."""
    TRIAL_BLOCKED = "TrialBlocked"
    """Reconciling, Stalled: A trial or an undo needs a person, such as to approve a certificate."""
    NODES_UNREACHABLE = "NodesUnreachable"
    """Reconciling: The remaining nodes are down or have no agent."""
    REMOVING = "Removing"
    """Reconciling: The profile was deleted, and is being removed from its nodes."""
    ROLLING_BACK = "RollingBack"
    """Reconciling: Nodes are returning to the last completed revision. After a failure, the
    profile is also Stalled."""
    FAILED = "Failed"
    """Stalled: A node refused the revision or rolled it back, or a check kept failing."""
    INCONCLUSIVE = "Inconclusive"
    """Stalled: A node undid the change, but could not tell whether the change was at fault."""
    LOST = "Lost"
    """Stalled: A node went down or fell silent after it got the change."""
    INVALID_CONFIGURATION = "InvalidConfiguration"
    """Stalled: The revision has an error, and was given to no node."""
    SOURCE_UNAVAILABLE = "SourceUnavailable"
    """Stalled: The profile's ConfigMap cannot be read. Nodes keep what they have."""
    CONFLICT = "Conflict"
    """Stalled, Conflicted: Another profile of the same priority sets a different value."""
    CONTROLLER_ERROR = "ControllerError"
    """Stalled: A bug keeps the controller from handling the profile. Nodes keep what they have."""
    UNDONE = "Undone"
    """Stalled: Someone undid this revision."""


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
    """Nodes from which the profile has yet to be removed. They also count in one other state."""
    unconfirmed: int = 0
    """Updated nodes whose /configz cannot be read, or does not show what was predicted."""


class Problem(Model, frozen=True, kw_only=True):
    state: Word
    """The state of these nodes, such as Failed or Held."""
    reason: Word
    """The reason that these nodes share."""
    message: Message
    """The message of the first of these nodes."""
    count: int
    """How many nodes have this problem."""
    nodes: Annotated[tuple[Name, ...], Meta(max_length=MAX_EXAMPLES)]
    """The names of the first few of these nodes."""


class Completion(Model, frozen=True, kw_only=True):
    revision: Word
    """The revision whose rollout completed."""
    time: datetime
    """When the rollout completed."""
    untried: Annotated[tuple[FieldName, ...], Meta(max_length=MAX_UNTRIED)] = ()
    """The revision's values that no node has run, because higher profiles override them. Each gets
    a canary when it first takes effect."""


class RolloutFailure(Model, frozen=True, kw_only=True):
    rollout: Word
    """The rollout that failed."""
    cause: Problem
    """What the nodes or a check reported."""


class ProfileStatus(Model, frozen=True, kw_only=True):
    # Flux takes an object with no observedGeneration for healthy, so a new one says -1.
    observed_generation: int = -1
    """The generation of the spec that this status describes."""
    observed_requests: Word = ""
    """A digest of the annotations of `kubedial rollout` that the controller saw."""
    revision: Word = ""
    """The revision of the spec that this status describes."""
    completed: Annotated[tuple[Completion, ...], Meta(max_length=MAX_COMPLETED)] = ()
    """The completed revisions, newest first. New nodes get the first, and a failure returns to
    it."""
    canaries: Annotated[tuple[Name, ...], Meta(max_length=MAX_NAMED_CANARIES)] = ()
    """The nodes that try this revision first, or have tried it."""
    nodes: NodeCounts | None = None
    """How many nodes are in each state."""
    problems: Annotated[tuple[Problem, ...], Meta(max_length=MAX_PROBLEMS)] = ()
    """The nodes that need attention, grouped by cause, worst first."""
    failure: RolloutFailure | None = None
    """What stopped this revision. It is kept even if the nodes that failed are deleted."""
    checks: ChecksStatus | None = None
    """What the checks on metrics say about this revision."""
    conditions: Conditions = ()
    """Ready: Every selected node has promoted this generation. Stalled: The rollout cannot finish
    unless someone acts. Reconciling: The rollout is under way. Conflicted: Another profile of the
    same priority sets a different value on the same node."""
    if_deletion_hangs: Message = (
        "A deletion waits for kubedial's controller. If that is gone, start it, or leave the "
        f"nodes as they are: {format_unblock_command('kp/NAME')}"
    )
    """Advice that never changes. The API server fills it in, so it needs no controller."""


class KubeletProfile(Object, frozen=True, kw_only=True):
    """Kubelet settings for a set of nodes, and how to roll them out."""

    spec: ProfileSpec
    """What to set, where, and how fast."""
    status: ProfileStatus = ProfileStatus()
    """How far the rollout has come."""


PROFILES = Resource(meta.API_VERSION, "KubeletProfile", "kubeletprofiles", KubeletProfile)
