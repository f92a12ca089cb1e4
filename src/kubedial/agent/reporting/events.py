"""Turns the difference between two statuses into Events on the Node."""

from collections.abc import Iterator

from kubedial.api.nodeconfig import NodeConfigStatus, NodeState
from kubedial.kube.events import Event

_REASONS: dict[str, str] = {
    NodeState.TRIAL: "KubeletConfigApplied",
    NodeState.PROMOTED: "KubeletConfigPromoted",
    NodeState.HELD: "KubeletConfigHeld",
    NodeState.REFUSED: "KubeletConfigRefused",
    NodeState.ROLLED_BACK: "KubeletConfigRolledBack",
    NodeState.INCONCLUSIVE: "KubeletConfigInconclusive",
    NodeState.NODE_FAULT: "KubeletConfigNodeFault",
}


def is_transition(before: NodeConfigStatus, after: NodeConfigStatus) -> bool:
    """Return True if the state or the assignment has changed, other than by the agent's start."""
    return bool(before.state) and (before.state, before.assigned) != (after.state, after.assigned)


def build_events(before: NodeConfigStatus, after: NodeConfigStatus) -> Iterator[Event]:
    if is_transition(before, after) and after.state in _REASONS and after.assigned:
        good = after.state in (NodeState.TRIAL, NodeState.PROMOTED)
        detail = f": {after.error.message}" if after.error and not good else ""
        yield Event(_REASONS[after.state], f"Assignment {after.assigned.name}{detail}", not good)
    known = {(each.kind, each.file) for each in before.drift}
    fresh = {(each.kind, each.file): each for each in after.drift}
    for each in (fresh[key] for key in sorted(fresh.keys() - known)):
        place = f"{each.file}: " if each.file else ""
        yield Event("KubeletConfigDrifted", f"{each.kind}: {place}{each.message}", True)
