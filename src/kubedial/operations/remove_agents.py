"""Asks agents to remove themselves, and waits for their answers."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from kubedial.api.meta import find_condition
from kubedial.api.nodeconfig import LOCAL, NODE_CONFIGS, UNINSTALLING, NodeKubeletConfig, NodeState
from kubedial.errors import KubedialError
from kubedial.fleet.model.nodes import FleetNode
from kubedial.kube.client import Client
from kubedial.kube.errors import ClusterError
from kubedial.kube.informer import Informer
from kubedial.operations.watching import run_informer

OnProgress = Callable[[str], None]

_TIMEOUT_SECONDS = 150
"""This is long enough for a restart that fails, and for the one that undoes it."""


def remove_agents(
    client: Client, nodes: Sequence[FleetNode], on_progress: OnProgress, *, keep: bool, force: bool
) -> list[str]:
    """Remove the agents, and return the nodes that still have one.

    Nodes whose kubelet must restart go one at a time. Without `force`, the first failure raises.
    """
    staying = [each.name for each in nodes if not each.kube_node.ready]
    reachable = [each for each in nodes if each.kube_node.ready]
    restarting = [each.name for each in reachable if not keep and _may_have_drop_in(each)]
    at_once = sorted({each.name for each in reachable} - {*restarting})
    changed = threading.Event()
    with run_informer(client, NODE_CONFIGS, changed) as informer:
        for batch in filter(None, (at_once, *([name] for name in restarting))):
            with _request_uninstall(client, batch, "Retain" if keep else "Revert") as generations:
                problems = dict(_await_answers(informer, changed, generations))
            for name, problem in sorted(problems.items()):
                on_progress(f"{name}: {problem or _describe_removal(informer.get(name))}")
            failed = [name for name in batch if problems[name]]
            if failed and not force:
                raise KubedialError(
                    f"the agent is still on {failed[0]}, so uninstalling has stopped",
                    "Fix that node and run this again, or pass --force to skip it.",
                )
            staying += failed
    return staying


def _describe_removal(config: NodeKubeletConfig | None) -> str:
    note = find_condition(config.status.conditions, UNINSTALLING) if config else None
    return f"the agent is removed, but {note.message}" if note else "the agent is removed"


def _may_have_drop_in(node: FleetNode) -> bool:
    return node.status.active is None or node.status.active.name != LOCAL


@contextlib.contextmanager
def _request_uninstall(client: Client, names: Sequence[str], how: str) -> Iterator[dict[str, int]]:
    """Yield each request's generation, then withdraw them, so that no agent acts on one later."""
    generations = {}
    try:
        for name in names:
            generations[name] = 0  # The patch may take effect even if it raises.
            asked = client.patch(NODE_CONFIGS, name, {"spec": {"uninstall": how}})
            generations[name] = asked.metadata.generation
        yield generations
    finally:
        for name in generations:
            with contextlib.suppress(ClusterError):
                client.patch(NODE_CONFIGS, name, {"spec": {"uninstall": None}})


def _await_answers(
    informer: Informer[NodeKubeletConfig], changed: threading.Event, generations: dict[str, int]
) -> Iterator[tuple[str, str]]:
    """Yield each node's name, with its agent's answer."""
    waiting, answered_at = dict(generations), time.monotonic()
    while waiting and time.monotonic() - answered_at < _TIMEOUT_SECONDS:
        changed.clear()
        for name, generation in list(waiting.items()):
            if (problem := _find_answer(informer.get(name), generation)) is not None:
                del waiting[name]
                answered_at = time.monotonic()
                yield name, problem
        changed.wait(1 if waiting else 0)
    yield from ((name, "its agent does not answer") for name in waiting)


def _find_answer(config: NodeKubeletConfig | None, generation: int) -> str | None:
    """Return why the agent stays, an empty string if it has left, or None before it answers."""
    if config is None or config.status.observed_generation < generation:
        return None
    if config.status.state == NodeState.UNINSTALLED:
        return ""
    found = find_condition(config.status.conditions, UNINSTALLING)
    return found.message or found.reason if found and found.status == "False" else None
