"""KubeletProfile: the one object that an operator writes."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from kubedial.api.meta import (
    API_VERSION,
    Conditions,
    Duration,
    LabelSelector,
    Model,
    Name,
    Object,
    Resource,
    Rule,
    Word,
)
from kubedial.api.nodeconfig import AutoReserve, FieldName, RuleIds

Count = Annotated[int, Meta(ge=1, le=1_000_000)]
Percentage = Annotated[
    str, Meta(pattern=r"^(100|[1-9][0-9]?)%$", description="A percentage from 1% to 100%.")
]


class Rollout(Model, frozen=True, kw_only=True):
    canary: Count = 1
    """How many nodes must pass the soak before any other gets a new revision."""
    max_unavailable: Count | Percentage = "10%"
    """How many of the selected nodes may be on trial at once. Never fewer than one."""
    soak: Duration = "10m"
    """How long a node must stay healthy on a change before it counts as good."""


class ProfileSpec(Model, frozen=True, kw_only=True):
    node_selector: LabelSelector | None = None
    """The nodes to configure, by label. `{}` is every node."""
    node_names: Annotated[tuple[Name, ...], Meta(max_length=5000)] | None = None
    """The nodes to configure, by name."""
    priority: Annotated[int, Meta(ge=-(2**31), le=2**31 - 1)] = 0
    """Where profiles set the same value on a node, the higher priority wins."""
    config: dict[str, Any] = msgspec.field(default_factory=dict)
    """A partial KubeletConfiguration. It needs no apiVersion or kind."""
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
    )


class ProfileStatus(Model, frozen=True, kw_only=True):
    observed_generation: int = 0
    """The generation of the spec that this status describes."""
    revision: Word = ""
    """The revision of that spec."""
    conditions: Conditions = ()
    """Ready: this generation is promoted on every node that it selects."""


class KubeletProfile(Object, frozen=True, kw_only=True):
    """Kubelet settings for a set of nodes, and how to roll them out."""

    spec: ProfileSpec
    """What to set, where, and how fast."""
    status: ProfileStatus = ProfileStatus()
    """How far the rollout has come."""


PROFILES = Resource(API_VERSION, "KubeletProfile", "kubeletprofiles", KubeletProfile)
