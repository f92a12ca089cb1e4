"""A node's size, and what its host and its pods take of it."""

import re
from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import Literal, NamedTuple

from kubedial.api.core import Node, Pod
from kubedial.api.host_use import HostUse, Level
from kubedial.api.workloads import build_occupancy
from kubedial.engine.change.pod_risk import amounts
from kubedial.engine.change.pod_risk.occupancy import Occupancy
from kubedial.engine.effective import Effective
from kubedial.engine.facts import HostFacts

ALLOCATABLE = ("memory", "cpu", "ephemeral-storage")

# The kinds of label that name a node's pool, the most telling first.
_POOL_WORDS = ("pool", "group$|machine-?(set|deployment)", "role", "instance-type")
_MOST_CPUS = 8192


class Measurement(NamedTuple):
    use: HostUse = HostUse()
    source: Literal["agent", "silent agent", "kubelet", "none"] = "none"
    """A silent agent has stopped bringing its summary up to date. A kubelet gives one reading."""
    max_pids: int | None = None

    def find_high(self, resource: str) -> Fraction | None:
        """Return the high percentile of what the host uses, in the resource's own unit."""
        use = self.use
        levels: dict[str, Level | None] = {
            "memory": use.memory_bytes,
            "cpu": use.millicores,
            "pid": use.pids,
            "ephemeral-storage": use.disk_bytes,
        }
        level = levels[resource]
        return Fraction(level.high, 1000 if resource == "cpu" else 1) if level else None


class NodeCapacity(NamedTuple):
    name: str
    facts: HostFacts
    """Only those that give the capacity."""
    occupancy: Occupancy
    measurement: Measurement

    @classmethod
    def of(cls, node: Node, pods: Iterable[Pod], measurement: Measurement) -> "NodeCapacity":
        cpus, memory, disk = (
            int(amounts.read_quantity(node.status.capacity.get(name, "0")))
            for name in ("cpu", "memory", "ephemeral-storage")
        )
        facts = HostFacts(
            online_cpus=f"0-{cpus - 1}" if 0 < cpus <= _MOST_CPUS else None,
            memory_bytes=max(memory, 0),
            ephemeral_storage_bytes=max(disk, 0),
            max_pids=measurement.max_pids,
        )
        return cls(node.metadata.name, facts, build_occupancy(node, pods), measurement)

    def find_capacity(self, resource: str) -> int:
        """Return zero if it is unknown. Huge pages are left out: no daemon or pod may use them."""
        set_aside = self.occupancy.huge_page_bytes if resource == "memory" else 0
        return max((amounts.find_capacity(resource, self.facts) or 0) - set_aside, 0)

    def find_allocatable(self, config: Effective, resource: str) -> Fraction:
        return amounts.find_allocatable(config, resource, self.facts, self.occupancy) or Fraction(0)

    def sum_requests(self, resource: str) -> Fraction:
        return amounts.sum_requests(self.occupancy, resource)


def is_windows(node: Node) -> bool:
    return node.metadata.labels.get("kubernetes.io/os") == "windows"


def find_pool_label(labels: Mapping[str, str]) -> str | None:
    """Return the key of the label that best names the node's pool."""
    keys = sorted(labels, key=lambda key: (key.startswith("beta."), key))
    return next((key for word in _POOL_WORDS for key in keys if re.search(word, key.lower())), None)


def to_whole_units(resource: str, amount: amounts.Amount) -> int:
    """Return an amount in bytes, or in thousandths of a CPU."""
    return round(amount * (1000 if resource == "cpu" else 1))


def format_size(resource: str, amount: amounts.Amount) -> str:
    """Format an amount for reading. Unlike a quantity, it may be rounded to tenths of a GiB."""
    is_large = resource in ("memory", "ephemeral-storage") and amount >= 10 * 2**30
    return (
        f"{float(amount) / 2**30:,.1f}Gi" if is_large else amounts.format_amount(resource, amount)
    )
