"""What a node runs, by the word of its agent."""

from collections.abc import Mapping

from kubedial.api.core import Node
from kubedial.api.nodeconfig import NodeKubeletConfig, NodeState, Revision
from kubedial.errors import KubedialError

History = Mapping[tuple[str, str], Revision]
"""By profile and revision."""


def speaks_for(config: NodeKubeletConfig, node: Node) -> bool:
    """False for what an uninstalled agent, or an earlier Node of this name, has left."""
    owners = (each.uid for each in config.metadata.owner_references if each.kind == "Node")
    answered = config.status.state not in ("", NodeState.UNINSTALLED)
    return answered and all(uid == node.metadata.uid for uid in owners)


def active_revisions(config: NodeKubeletConfig, history: History) -> list[Revision]:
    assigned = config.spec.assignment.revisions if config.spec.assignment else ()
    known = {each.key: each for each in assigned}
    revisions = []
    for ref in config.status.active.revisions if config.status.active else ():
        if (revision := known.get(ref.key) or history.get(ref.key)) is None:
            raise KubedialError(
                f"node {config.metadata.name} runs {ref.profile}@{ref.revision}, "
                "whose content the cluster no longer has",
                "Apply that profile again, or run this on the node with --config and --config-dir.",
            )
        revisions.append(revision)
    return revisions
