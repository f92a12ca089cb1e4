"""Works out what a node runs from its agent's status."""

from collections.abc import Iterable, Mapping

from kubedial.api.core import Node
from kubedial.api.meta import OwnerReference
from kubedial.api.nodeconfig import NodeKubeletConfig, NodeState, Revision
from kubedial.errors import KubedialError

History = Mapping[tuple[str, str], Revision]
"""The content of revisions, by profile and revision."""


def belongs_to(owners: Iterable[OwnerReference], node: Node) -> bool:
    """Return False for an object that an earlier Node of the same name left behind."""
    return all(owner.uid == node.metadata.uid for owner in owners if owner.kind == "Node")


def has_current_status(config: NodeKubeletConfig, node: Node) -> bool:
    """Return True if the status comes from an agent that is installed on this very Node."""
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
