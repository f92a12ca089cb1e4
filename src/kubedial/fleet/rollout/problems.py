"""Says what is wrong with a node in a rollout, and groups the nodes that have the same cause."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from kubedial.api.closed_platforms import AGENT_UNSUPPORTED, ClosedPlatform
from kubedial.api.meta import clipped
from kubedial.api.nodeconfig import NodeError
from kubedial.api.profile import MAX_EXAMPLES, Problem
from kubedial.engine.words import format_list
from kubedial.fleet.model.nodes import Fleet
from kubedial.fleet.model.selection import list_unsupported
from kubedial.fleet.rollout.node_states import NodeInRollout, NodeRolloutState, RolloutState
from kubedial.fleet.rollout.targets import Direction, RolloutTarget

TAINT_NOTE = "The node has the start-up taint, and takes no pods until it has its profiles"

_MESSAGE_LENGTH = 1024
_DEFAULT_MESSAGES = {
    NodeRolloutState.FAILED: "the change failed, and the agent gave no reason",
    NodeRolloutState.INCONCLUSIVE: "the agent's status does not confirm the change",
    NodeRolloutState.LOST: "it stopped reporting during the change",
    NodeRolloutState.HELD: "the change is held, and the agent gave no reason",
    NodeRolloutState.FROZEN: "it is frozen, or its agent is paused. It catches up afterwards",
    NodeRolloutState.DOWN: "the node or its kubelet is down. It catches up when it is back",
    NodeRolloutState.NO_AGENT: "no agent answers. On the node, run: kubedial agent install",
}


def to_error(state: NodeRolloutState) -> NodeError:
    """Return the error to show for a node in this state, if the node reports none."""
    return NodeError(reason=state.value, message=_DEFAULT_MESSAGES.get(state, ""))


def describe_closed_platform(platform: ClosedPlatform, profile: str = "NAME") -> NodeError:
    message = f"{platform.problem}. {platform.advise(f'--profile {profile}')}"
    return NodeError(reason=AGENT_UNSUPPORTED, message=message)


def find_unsupported(target: RolloutTarget, fleet: Fleet) -> list[Problem]:
    """Return, by platform, the nodes that a profile is meant for and can never reach."""
    if target.direction is not Direction.FORWARD:
        return []
    names = defaultdict(list)
    for node in list_unsupported(target.profile, fleet.nodes):
        if node.closed_platform:
            names[describe_closed_platform(node.closed_platform, target.name)].append(node.name)
    return [
        Problem(
            state=NodeRolloutState.NO_AGENT.value,
            reason=error.reason,
            message=error.message,
            count=len(group),
            nodes=tuple(sorted(group)[:MAX_EXAMPLES]),
        )
        for error, group in sorted(names.items(), key=lambda each: each[0].message)
    ]


def add_taint_note(message: str) -> str:
    return ". ".join(filter(None, (message.rstrip("."), TAINT_NOTE)))


def find_cause(entry: NodeInRollout) -> NodeError:
    """Return the node's error, or else a description of its state."""
    error = entry.error or to_error(entry.state)
    if entry.updated or not entry.node.has_startup_taint:
        return error
    return replace(error, message=add_taint_note(error.message))


def find_stale_pods(entry: NodeInRollout) -> NodeError | None:
    """Return the node's pods that keep an undone value, if this profile changed the node last."""
    steps = entry.node.spec.steps
    return entry.node.status.stale_pods if steps and steps[-1] is entry.step else None


def find_lost_after_promotion(rollout: RolloutState) -> list[NodeInRollout]:
    """Return the nodes that have died since they promoted the change, if others wait for them."""
    error = NodeError(reason="Lost", message="it went down after promoting the change")
    return [
        entry._replace(state=NodeRolloutState.LOST, error=error)
        for entry in rollout.down_after_promotion
        if rollout.waiting and (entry.node.crashed or entry.node.kube_node.unreachable)
        if not entry.node.busy  # A busy node has another profile's change, which gets the blame.
    ]


def group_problems(entries: Iterable[NodeInRollout]) -> list[Problem]:
    """Return the nodes grouped by cause, the most serious first and then the largest."""
    groups: dict[tuple[NodeRolloutState, str, str], list[NodeInRollout]] = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: entry.node.name):
        error = find_cause(entry)
        groups[entry.state, error.reason, error.field].append(entry)
    problems = [
        Problem(
            state=state.value,
            reason=reason,
            message=clipped(find_cause(group[0]).message, _MESSAGE_LENGTH),
            count=len(group),
            nodes=tuple(entry.node.name for entry in group[:MAX_EXAMPLES]),
        )
        for (state, reason, _), group in groups.items()
    ]
    severity = [state.value for state in NodeRolloutState]
    return sorted(problems, key=lambda p: (severity.index(p.state), -p.count, p.nodes))


def describe_problem(problem: Problem) -> str:
    return f"{format_problem_nodes(problem)}: {problem.message.rstrip('.')}"


def format_problem_nodes(problem: Problem) -> str:
    """Return the names of the problem's first three nodes, and how many more it has."""
    shown = problem.nodes[:3]
    more = problem.count - len(shown)
    return ", ".join(shown) + (f" and {more:,} more" if more else "")


def format_names(entries: Iterable[NodeInRollout]) -> str:
    return format_list(sorted(entry.node.name for entry in entries), 3)
