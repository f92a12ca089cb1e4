"""Patches a Node's cordon, annotations and start-up taint. Others' marks are never removed."""

from typing import Any

from kubedial.api.meta import GROUP
from kubedial.api.nodeconfig import STARTUP_TAINT
from kubedial.fleet.model.nodes import FleetNode, duration

SCALE_DOWN_DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
"""The cluster autoscaler's annotation, which the controller sets on a Node during a trial."""
CORDONED = f"{GROUP}/cordoned"
"""On a Node: its cordon is the controller's, for a drain."""
PINNED = f"{GROUP}/scale-down-disabled"
"""On a Node: the controller set the autoscaler's annotation. It holds the value from before."""


def build_node_patch(
    node: FleetNode, *, awaits_profiles: bool, may_cordon: bool = False
) -> dict[str, Any] | None:
    """Return the merge patch that a Node needs, if any. It applies only to the version seen."""
    kube_node = node.kube_node
    present = kube_node.metadata.annotations
    if not (node.busy or node.has_startup_taint or CORDONED in present or PINNED in present):
        return None
    annotations = _patch_scale_down(node)
    spec: dict[str, Any] = {}
    cordon = node.busy and node.draining
    if cordon and may_cordon and not kube_node.spec.unschedulable:
        annotations[CORDONED], spec["unschedulable"] = "true", True
    elif not cordon and CORDONED in present:
        annotations[CORDONED], spec["unschedulable"] = None, None
    if node.has_startup_taint and not awaits_profiles:
        spec["taints"] = [taint for taint in kube_node.spec.taints if taint.key != STARTUP_TAINT]
    if not (annotations or spec):
        return None
    metadata: dict[str, Any] = {"resourceVersion": kube_node.metadata.resource_version}
    if annotations:
        metadata["annotations"] = annotations
    return {"metadata": metadata, "spec": spec}


def _patch_scale_down(node: FleetNode) -> dict[str, str | None]:
    annotations, assignment = node.kube_node.metadata.annotations, node.spec.assignment
    # With no soak, the trial is over before an autoscaler could act.
    if node.busy and assignment and duration(assignment.soak):
        before = annotations.get(SCALE_DOWN_DISABLED, "")
        return {} if before == "true" else {SCALE_DOWN_DISABLED: "true", PINNED: before}
    if PINNED in annotations:
        return {SCALE_DOWN_DISABLED: annotations[PINNED] or None, PINNED: None}
    return {}
