"""The inputs and the result of the checks for risks to a node's pods."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from fractions import Fraction
from typing import NamedTuple, TypeAlias

import msgspec

from kubedial.engine.effective import Effective
from kubedial.engine.facts import HostFacts
from kubedial.engine.findings import FieldPath


class Feature(msgspec.Struct, frozen=True):
    """Something in a pod's spec that the kubelet offers only while a feature gate is on."""

    gate: str
    name: str
    """The name by which the pod's author knows the feature."""
    loss: str
    """What happens to the pod without the gate."""


class Workload(msgspec.Struct, frozen=True, kw_only=True):
    """The parts of a pod that the kubelet's admission and eviction look at."""

    name: str
    uid: str = ""
    """The UID that appears in the name of the pod's cgroup."""
    requests: Mapping[str, Fraction] = {}
    sysctls: tuple[str, ...] = ()
    features: Callable[[], tuple[Feature, ...]] = tuple
    """It is called only when a gate changes, because it walks the pod's whole spec."""
    fits_node: bool = True
    """Its node selector, affinity and tolerations still admit it to this node."""
    static: bool = False
    critical: bool = False
    """The kubelet never evicts it, and admits it under any pressure."""
    tolerates_memory_pressure: bool = False
    """The kubelet admits it while the node is short of memory."""
    drainable: bool = True


class Gauge(msgspec.Struct, frozen=True):
    available: int
    capacity: int


class Usage(msgspec.Struct, frozen=True, kw_only=True):
    """What the processes of one cgroup use. None means unknown."""

    memory: int | None = None
    """In bytes."""
    pids: int | None = None


class Occupancy(msgspec.Struct, frozen=True, kw_only=True):
    """What runs on a node. The checks skip whatever is unknown."""

    pods: tuple[Workload, ...] = ()
    """In the order in which a starting kubelet admits them."""
    huge_page_bytes: int = 0
    signals: Mapping[str, Gauge] = {}
    """The current reading of each eviction signal that does not depend on a setting."""
    all_pods: Usage = Usage()
    """Memory here is the working set, which is what the kubelet evicts on."""
    pids_by_pod: Mapping[str, int] = {}
    """By UID."""
    daemons: Mapping[str, Usage] = {}
    """The usage of the cgroups of `kubeReserved` and `systemReserved`. Memory here is what the
    kernel could not reclaim."""


class Restart(NamedTuple):
    """A restart of one node's kubelet, as the checks see it."""

    before: Effective | None
    """None if the current configuration does not load."""
    after: Effective
    facts: HostFacts
    occupancy: Occupancy


class PodRisk(msgspec.Struct, frozen=True):
    rule: str
    field: FieldPath
    message: str
    pods: tuple[Workload, ...]
    needs_drain: bool = False
    """Draining the node would remove the risk."""


Risks: TypeAlias = Iterator[PodRisk]


def report_risk(pods: Iterable[Workload], rule: str, field: FieldPath, message: str) -> Risks:
    """Yield a risk that lasts only while these pods are on the node, if there are any."""
    if at_risk := tuple(pods):
        yield PodRisk(rule, field, message, at_risk, any(pod.drainable for pod in at_risk))
