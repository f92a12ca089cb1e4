"""Which nodes may read their own /configz now.

The API server goes through every ClusterRoleBinding for every request of every client. So a node
has one only while it asks, and only a few have one at a time.
"""

import hashlib
import heapq
from collections.abc import Mapping
from datetime import datetime, timedelta

from kubedial.fleet.members import Fleet

MOST_GRANTS = 32
TURN = timedelta(seconds=30)
"""How long a node that goes on asking keeps its grant while others wait."""


def entitled(fleet: Fleet, granted: Mapping[str, datetime | None]) -> set[str]:
    """`granted` has the time at which each present grant was made."""
    asking = [name for name, member in fleet.members.items() if member.asks_for_configz]
    turn = int(fleet.now.timestamp() // TURN.total_seconds())

    def rank(name: str) -> tuple[bool, bytes]:
        since = granted.get(name)
        within_its_turn = since is not None and fleet.now - since < TURN
        # Drawn afresh for each turn, so that no set of silent nodes keeps the others out.
        return not within_its_turn, hashlib.sha256(f"{turn} {name}".encode()).digest()

    return set(heapq.nsmallest(MOST_GRANTS, asking, key=rank))
