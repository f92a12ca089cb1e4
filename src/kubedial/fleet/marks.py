"""What rollouts put on Node objects and take off again. Only our own marks are ever removed."""

from collections.abc import Iterable
from typing import Any

from kubedial.api.core import Node
from kubedial.api.meta import GROUP
from kubedial.api.nodeconfig import STARTUP_TAINT
from kubedial.fleet.goals import Direction, Goal
from kubedial.fleet.members import Member
from kubedial.fleet.steps import duration

SCALE_DOWN_DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
"""The cluster autoscaler's annotation, which the controller sets on a Node during a trial."""
CORDONED = f"{GROUP}/cordoned"
"""On a Node: its cordon is the controller's, for a drain."""
PINNED = f"{GROUP}/scale-down-disabled"
"""On a Node: the controller set the autoscaler's annotation. It holds the value from before."""


def has_startup_taint(node: Node) -> bool:
    return any(taint.key == STARTUP_TAINT for taint in node.spec.taints)


def node_patch(member: Member, goals: Iterable[Goal] | None) -> dict[str, Any] | None:
    """The merge patch that a Node needs, if any. It applies only to the version that was seen.

    `goals` are those of all profiles, or None while some are unknown.
    """
    node = member.node
    ours = node.metadata.annotations
    if not (member.busy or node.spec.taints or CORDONED in ours or PINNED in ours):
        return None
    annotations = _pin(member)
    spec: dict[str, Any] = {}
    cordon = member.busy and any(step.drain_deadline for step in member.open_steps)
    if cordon and not node.spec.unschedulable:
        annotations[CORDONED], spec["unschedulable"] = "true", True
    elif not cordon and CORDONED in ours:
        annotations[CORDONED], spec["unschedulable"] = None, None
    if has_startup_taint(node) and goals is not None and not any(_lacks(member, g) for g in goals):
        spec["taints"] = [taint for taint in node.spec.taints if taint.key != STARTUP_TAINT]
    if not (annotations or spec):
        return None
    metadata = {"resourceVersion": node.metadata.resource_version}
    return {
        "metadata": metadata | ({"annotations": annotations} if annotations else {}),
        "spec": spec,
    }


def _pin(member: Member) -> dict[str, str | None]:
    annotations, assignment = member.node.metadata.annotations, member.spec.assignment
    # With no soak, the trial is over before an autoscaler could act.
    if member.busy and assignment and duration(assignment.soak):
        before = annotations.get(SCALE_DOWN_DISABLED, "")
        return {} if before == "true" else {SCALE_DOWN_DISABLED: "true", PINNED: before}
    if PINNED in annotations:
        return {SCALE_DOWN_DISABLED: annotations[PINNED] or None, PINNED: None}
    return {}


def _lacks(member: Member, goal: Goal) -> bool:
    owed = goal.completed and goal.direction is not Direction.REMOVAL
    return bool(owed) and member.name in goal.selected and goal.name not in member.settled
