"""Ask agents to remove themselves, and wait for their word."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from kubedial.api.meta import find_condition
from kubedial.api.nodeconfig import LOCAL, NODE_CONFIGS, UNINSTALLING, NodeKubeletConfig, NodeState
from kubedial.errors import KubedialError
from kubedial.fleet.members import Member
from kubedial.kube.client import Client
from kubedial.kube.errors import ClusterError
from kubedial.kube.mirror import Mirror

_SILENCE_SECONDS = 150
"""Long enough for a restart that fails, and the one that undoes it."""


def remove(
    client: Client,
    members: Sequence[Member],
    say: Callable[[str], None],
    *,
    keep: bool,
    force: bool,
) -> list[str]:
    """Returns the nodes that keep their agent. Without `force`, the first of those is an error."""
    staying = [each.name for each in members if not each.node.ready]
    reachable = [each for each in members if each.node.ready]
    restarting = [each.name for each in reachable if not keep and _runs_ours(each)]
    quiet = sorted({each.name for each in reachable} - {*restarting})
    changed = threading.Event()
    mirror = Mirror(client, NODE_CONFIGS, lambda _: changed.set())
    mirror.start()
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(mirror.stop)
        for batch in filter(None, (quiet, *([name] for name in restarting))):
            with _asked(client, batch, "Retain" if keep else "Revert") as generations:
                outcomes = dict(_outcomes(mirror, changed, generations))
            for name, problem in sorted(outcomes.items()):
                say(f"{name}: {problem or 'the agent is removed'}")
            failed = [name for name in batch if outcomes[name]]
            if failed and not force:
                raise KubedialError(
                    f"the agent is still on {failed[0]}, so uninstalling has stopped",
                    "Put that right and run this again, or pass --force to go on without.",
                )
            staying += failed
    return staying


def _runs_ours(member: Member) -> bool:
    return member.status.active is None or member.status.active.name != LOCAL


@contextlib.contextmanager
def _asked(client: Client, names: Sequence[str], how: str) -> Iterator[dict[str, int]]:
    """No request outlives the block, to be served at a time that nobody chose."""
    generations = {}
    try:
        for name in names:
            generations[name] = 0
            asked = client.patch(NODE_CONFIGS, name, {"spec": {"uninstall": how}})
            generations[name] = asked.metadata.generation
        yield generations
    finally:
        for name in generations:
            with contextlib.suppress(ClusterError):
                client.patch(NODE_CONFIGS, name, {"spec": {"uninstall": None}})


def _outcomes(
    mirror: Mirror[NodeKubeletConfig], changed: threading.Event, generations: dict[str, int]
) -> Iterator[tuple[str, str]]:
    """For each node, what kept its agent from leaving. Empty if nothing did."""
    waiting, heard_at = dict(generations), time.monotonic()
    while waiting and time.monotonic() - heard_at < _SILENCE_SECONDS:
        changed.clear()
        for name, generation in list(waiting.items()):
            if (problem := _outcome(mirror.get(name), generation)) is not None:
                del waiting[name]
                heard_at = time.monotonic()
                yield name, problem
        changed.wait(1 if waiting else 0)
    yield from ((name, "its agent does not answer") for name in waiting)


def _outcome(config: NodeKubeletConfig | None, generation: int) -> str | None:
    if config is None or config.status.observed_generation < generation:
        return None
    if config.status.state == NodeState.UNINSTALLED:
        return ""
    condition = find_condition(config.status.conditions, UNINSTALLING)
    return (
        condition.message or condition.reason if condition and condition.status == "False" else None
    )
