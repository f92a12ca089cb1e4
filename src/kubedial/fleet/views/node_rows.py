"""Builds each node's row for `kubedial status`, which covers all its profiles together."""

from typing import Any

from msgspec.structs import replace

from kubedial.api.meta import Condition, Model
from kubedial.api.nodeconfig import NodeError, NodeState, UnappliedValue
from kubedial.engine.change.flag_changes import build_flags_spec
from kubedial.fleet.model.nodes import GOOD_OUTCOMES, AssignmentPhase, Fleet, FleetNode
from kubedial.fleet.model.revisions import edits_flags, read_values
from kubedial.fleet.rollout.node_states import NodeRolloutState
from kubedial.fleet.rollout.problems import add_taint_note, describe_closed_platform, to_error

_JOINING = "Joining"
_AGENT_PAUSED = NodeError(reason="AgentPaused", message="on the node, run: kubedial agent resume")


class NodeOverview(Model, frozen=True, kw_only=True):
    name: str
    state: str
    """The agent's own state, or else Lost, Down, NoAgent, Pending, Draining or Joining."""
    kubelet_version: str
    assigned: str | None
    active: str | None
    last_known_good: str | None
    error: NodeError | None
    unapplied: tuple[UnappliedValue, ...]
    stale_pods: NodeError | None
    confirmation: Condition | None
    flags: dict[str, Any]
    """What the assigned profiles do to the node's flags, in the form of `spec.flags`."""


def build_node_row(node: FleetNode, fleet: Fleet) -> NodeOverview:
    status, assignment = node.status, node.spec.assignment
    state, error = _find_outage(node, fleet) or _read_state(node, fleet)
    if node.has_startup_taint:
        state = _JOINING if state == NodeState.PROMOTED else state
        error = error or NodeError(reason=_JOINING, message="")
        error = replace(error, message=add_taint_note(error.message))
    editing = filter(edits_flags, assignment.revisions if assignment else ())
    values = {path: value for each in editing for path, value in read_values(each).items()}
    return NodeOverview(
        name=node.name,
        state=str(state),
        kubelet_version=node.kubelet_version,
        assigned=assignment.ref.name if assignment else None,
        active=status.active.name if status.active else None,
        last_known_good=status.last_known_good.name if status.last_known_good else None,
        error=error,
        unapplied=status.unapplied,
        stale_pods=status.stale_pods,
        confirmation=node.confirmation,
        flags=build_flags_spec(values),
    )


def _find_outage(node: FleetNode, fleet: Fleet) -> tuple[str, NodeError] | None:
    """Return the state and error of a node whose own status cannot be relied on."""
    if node.closed_platform:
        return NodeRolloutState.NO_AGENT, describe_closed_platform(node.closed_platform)
    silent = node.phase is AssignmentPhase.ABSENT or fleet.is_overdue(node)
    unanswered = node.phase is AssignmentPhase.UNANSWERED
    if silent and node.busy and not (unanswered and node.up):
        return NodeRolloutState.LOST, to_error(NodeRolloutState.LOST)
    if not node.up:
        # Only a rollout can tell that a node which went down after a promotion is Lost.
        for problem in (each for p in fleet.profiles.values() for each in p.status.problems):
            if problem.state == NodeRolloutState.LOST and node.name in problem.nodes:
                return problem.state, NodeError(reason=problem.reason, message=problem.message)
        if silent or unanswered or node.phase is AssignmentPhase.PROMOTED:
            return NodeRolloutState.DOWN, to_error(NodeRolloutState.DOWN)
    return (NodeRolloutState.NO_AGENT, to_error(NodeRolloutState.NO_AGENT)) if silent else None


def _read_state(node: FleetNode, fleet: Fleet) -> tuple[str, NodeError | None]:
    if node.phase is AssignmentPhase.UNANSWERED:
        return "Pending", None
    if node.phase is AssignmentPhase.HELD and node.draining:
        return "Draining", node.status.error
    if node.phase is not AssignmentPhase.PROMOTED:
        errors = (step.error for step in node.open_steps if step.error)
        return node.status.state, next(errors, node.status.error)
    if node.frozen or fleet.frozen:
        return NodeState.FROZEN, None if fleet.should_freeze(node) else _AGENT_PAUSED
    # The agent no longer reports a change that was taken back from it, but the spec records it.
    for step in node.spec.steps:
        profile = fleet.profiles.get(step.profile)
        wanted = profile is not None and step.revision in ("", profile.status.revision)
        if wanted and step.outcome not in GOOD_OUTCOMES:
            return step.outcome, step.error
    return NodeState.PROMOTED, node.status.error
