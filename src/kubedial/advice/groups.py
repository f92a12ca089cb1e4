"""Groups the nodes that can share one set of values, and selects exactly the nodes of a group."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kubedial.advice.survey import Survey
from kubedial.api.core import Node
from kubedial.convert.import_profiles import Target, build_target
from kubedial.engine.change.dropin import attribute_to_profiles
from kubedial.engine.change.pod_risk.amounts import count_slots
from kubedial.engine.effective import Effective
from kubedial.errors import KubedialError
from kubedial.fleet.model.capacity import NodeCapacity, find_pool_label
from kubedial.fleet.model.nodes import FleetNode
from kubedial.fleet.model.reported_config import NodeKubelet, cache_by_kind
from kubedial.fleet.model.selection import select

_INSTANCE_TYPE = "node.kubernetes.io/instance-type"
_ROLE = "node-role.kubernetes.io/"
_SAME_SIZE = 1.05
_MOST_EXCLUDED = 8
# The advice starts from these, so the nodes of a group must agree on them.
_SETTINGS = (
    *("kubeReserved", "systemReserved", "enforceNodeAllocatable", "evictionHard"),
    *("reservedSystemCPUs", "cpuManagerPolicy", "memoryManagerPolicy", "reservedMemory"),
)


class Member(NamedTuple):
    node: FleetNode
    kubelet: NodeKubelet
    config: Effective
    capacity: NodeCapacity
    auto_reserved: frozenset[str]
    """The entries of kubeReserved that a profile's `autoReserve` sizes."""

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def slots(self) -> int:
        return count_slots(self.config, self.capacity.facts)[0]


Group = Sequence[Member]


def list_members(survey: Survey) -> tuple[list[Member], dict[str, str]]:
    """Return the nodes to advise on, and why each other one that was asked for is left out."""
    automatic = [(p.spec.auto_reserve, select(p, survey.nodes)) for p in survey.profiles]
    members, unread, load = [], dict(survey.unread), cache_by_kind(_load)
    for kubelet in survey.kubelets:
        name = kubelet.name
        pods, measurement = survey.pods.get(name, ()), survey.measurements[name]
        capacity = NodeCapacity.of(kubelet.node, pods, measurement)
        sized = [each.auto_reserve for each in kubelet.active]
        sized += [resources for resources, selected in automatic if name in selected]
        try:
            if not (capacity.find_capacity("memory") and capacity.find_capacity("cpu")):
                raise KubedialError("its Node gives no capacity")
            config, auto_reserved = load(kubelet), frozenset[str]().union(*sized)
            members.append(Member(survey.nodes[name], kubelet, config, capacity, auto_reserved))
        except KubedialError as error:
            unread[name] = error.message
    return members, unread


def _load(kubelet: NodeKubelet) -> Effective:
    composed = kubelet.compose()
    effective = composed.effective or kubelet.load()
    return attribute_to_profiles(effective, composed.layers, composed.profiles)


def build_groups(members: Iterable[Member]) -> list[Group]:
    """Return the groups, largest first, each in the order of its nodes' names."""
    alike: dict[str, list[list[Member]]] = defaultdict(list)
    # Machines of one type differ a little in memory, so any fixed steps could split them.
    for member in sorted(members, key=_find_memory):
        sizes = alike[_describe_kind(member)]
        if not sizes or _find_memory(member) > _find_memory(sizes[-1][0]) * _SAME_SIZE:
            sizes.append([])
        sizes[-1].append(member)
    groups = [sorted(g, key=lambda each: each.name) for sizes in alike.values() for g in sizes]
    return sorted(groups, key=lambda group: (-len(group), group[0].name))


def _find_memory(member: Member) -> int:
    return member.capacity.find_capacity("memory")


def _describe_kind(member: Member) -> str:
    node, labels = member.node, member.node.kube_node.metadata.labels
    pool = find_pool_label(labels)
    place = pool, labels.get(pool or ""), node.control_plane, node.closed_platform
    settings = [member.config.get(field) or None for field in _SETTINGS]
    size = member.capacity.find_capacity("cpu"), member.slots
    return json.dumps([place, size, settings, sorted(member.auto_reserved)], sort_keys=True)


def find_pool_labels(group: Group) -> dict[str, str]:
    """Return the labels of the group's pool and type of machine, if all its nodes have them."""
    labels = group[0].node.kube_node.metadata.labels
    return {
        key: labels[key]
        for key in (find_pool_label(labels), _INSTANCE_TYPE)
        if key in labels
        and all(each.node.kube_node.metadata.labels.get(key) == labels[key] for each in group)
    }


def select_exactly(group: Group, cluster: Iterable[Node], unread: Iterable[str]) -> Target:
    """Return a target that picks these nodes out of the cluster.

    A selector also picks the nodes that join later, so one is used only if it says that those are
    alike: by their pool or their type of machine, of which no node is known to be different.
    """
    names, labels = {each.name for each in group}, find_pool_labels(group)
    members = [each.node.kube_node for each in group]
    others = [
        node
        for node in cluster
        if node.metadata.name not in names and labels.items() <= node.metadata.labels.items()
    ]
    keys = {key for node in others for key in node.metadata.labels}
    keys -= {key for node in members for key in node.metadata.labels}
    # Workers often have no label of their own, and only lack the control plane's.
    roles = sorted(key for key in keys if key.startswith(_ROLE))
    others = [node for node in others if node.metadata.labels.keys().isdisjoint(roles)]
    is_uniform = {node.metadata.name for node in others} <= set(unread)
    if not (labels and is_uniform and len(others) + len(roles) <= _MOST_EXCLUDED):
        return {"nodeNames": sorted(names)}
    target = build_target(labels, members, others)
    if roles and (selector := target.get("nodeSelector")):
        lacking = [{"key": key, "operator": "DoesNotExist"} for key in roles]
        selector["matchExpressions"] = [*lacking, *selector.get("matchExpressions", ())]
    return target
