"""Decides which nodes may read their own /configz now.

The API server goes through every ClusterRoleBinding for every request of every client. So a node
has one only while it asks, and only a few have one at a time.
"""

import hashlib
import heapq
from collections.abc import Mapping
from datetime import datetime, timedelta

from kubedial.fleet.model.nodes import Fleet

MAX_GRANTS = 32
TURN = timedelta(seconds=30)
"""How long a node that goes on asking keeps its grant while others wait."""


def choose_nodes_to_grant(fleet: Fleet, granted: Mapping[str, datetime | None]) -> set[str]:
    """Return the nodes that should have a grant. `granted` says when each existing one was made."""
    asking = [name for name, node in fleet.nodes.items() if node.awaits_configz]
    turn = int(fleet.now.timestamp() // TURN.total_seconds())

    def rank(name: str) -> tuple[bool, bytes]:
        since = granted.get(name)
        within_its_turn = since is not None and fleet.now - since < TURN
        # The order changes with each turn, so that silent nodes cannot keep the others out.
        return not within_its_turn, hashlib.sha256(f"{turn} {name}".encode()).digest()

    return set(heapq.nsmallest(MAX_GRANTS, asking, key=rank))
