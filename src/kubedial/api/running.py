"""What a node runs, by the word of its agent."""

from collections.abc import Iterable, Mapping

from kubedial.api.core import Node
from kubedial.api.meta import OwnerReference
from kubedial.api.nodeconfig import NodeKubeletConfig, NodeState, Revision
from kubedial.errors import KubedialError

History = Mapping[tuple[str, str], Revision]
"""By profile and revision."""


def belongs_to(owners: Iterable[OwnerReference], node: Node) -> bool:
    """False for what an earlier Node of the same name left behind."""
    return all(owner.uid == node.metadata.uid for owner in owners if owner.kind == "Node")


def speaks_for(config: NodeKubeletConfig, node: Node) -> bool:
    """False for what an uninstalled agent, or an earlier Node of this name, has left."""
    answered = config.status.state not in ("", NodeState.UNINSTALLED)
    return answered and belongs_to(config.metadata.owner_references, node)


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
