"""Each node in a word, for `kubedial status`."""

from kubedial.api.meta import Condition, Model
from kubedial.api.nodeconfig import NodeError, NodeState, UnappliedValue
from kubedial.fleet.members import Fleet, Member, Phase
from kubedial.fleet.progress import unexplained
from kubedial.fleet.standing import Standing
from kubedial.fleet.steps import PASSED


class NodeOverview(Model, frozen=True, kw_only=True):
    name: str
    state: str
    """The agent's own word, unless the node is Down, has NoAgent, is Pending or is Draining."""
    kubelet_version: str
    assigned: str | None
    active: str | None
    last_known_good: str | None
    error: NodeError | None
    unapplied: tuple[UnappliedValue, ...]
    confirmation: Condition | None


def overview_of(member: Member, fleet: Fleet) -> NodeOverview:
    status, assignment = member.status, member.spec.assignment
    state, error = _state(member, fleet)
    return NodeOverview(
        name=member.name,
        state=str(state),
        kubelet_version=member.node.status.node_info.kubelet_version,
        assigned=assignment.ref.name if assignment else None,
        active=status.active.name if status.active else None,
        last_known_good=status.last_known_good.name if status.last_known_good else None,
        error=error,
        unapplied=status.unapplied,
        confirmation=member.confirmation,
    )


def _state(member: Member, fleet: Fleet) -> tuple[str, NodeError | None]:
    silent = member.phase is Phase.ABSENT or fleet.overdue(member)
    if not member.up and (silent or member.phase in (Phase.SETTLED, Phase.UNANSWERED)):
        return Standing.DOWN, unexplained(Standing.DOWN)
    if silent:
        return Standing.NO_AGENT, unexplained(Standing.NO_AGENT)
    if member.phase is Phase.UNANSWERED:
        return "Pending", None
    if member.phase is Phase.HELD and any(step.drain_deadline for step in member.open_steps):
        return "Draining", member.status.error
    if member.phase is not Phase.SETTLED:
        errors = (step.error for step in member.open_steps if step.error)
        return member.status.state, next(errors, member.status.error)
    if member.frozen or fleet.frozen:
        return NodeState.FROZEN, None
    # The agent has forgotten a change that was taken back from it, but the spec remembers.
    for step in member.spec.steps:
        profile = fleet.profiles.get(step.profile)
        wanted = profile is not None and step.revision in ("", profile.status.revision)
        if wanted and step.outcome not in PASSED:
            return step.outcome, step.error
    return NodeState.PROMOTED, member.status.error
