"""Nodes that are configured alike, and the odd ones out."""

import itertools
import re
import string
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from kubedial.survey.audit import AuditedNode, Group
from kubedial.survey.settings import Settings, comparable, differences

_MOST_PEERS = 16
"""A group is compared with this many of the largest, so that the work stays linear."""
_ODD_RATIO = 4
_POOL_LABEL = re.compile(r"(?i)pool|group|role|instance-type|machine-?(set|deployment)")
# A node's name and place set it apart by chance, and explain nothing.
_CHANCE_LABEL = re.compile(r"hostname|topology|failure-domain")


def groups_of(
    nodes: Sequence[AuditedNode], settings: Mapping[str, Settings], strangeness: Mapping[str, int]
) -> tuple[Group, ...]:
    """Largest first. Of two that are as large, the one with the lower `strangeness` is the norm."""
    having: dict[str, list[AuditedNode]] = defaultdict(list)
    for node in nodes:
        if node.configuration:
            having[node.configuration].append(node)

    def rank(keys: list[str]) -> tuple[int, int, str]:
        size = sum(len(having[key]) for key in keys)
        return -size, strangeness[keys[0]], having[keys[0]][0].name

    commonest = {key: settings[key] for key in sorted(having, key=lambda key: rank([key]))}
    everyone = Counter(
        pair for alike in having.values() for n in alike for pair in n.labels.items()
    )
    placed = sum(map(len, having.values()))
    groups: list[Group] = []
    for name, keys in zip(_names(), sorted(_merged(commonest), key=rank), strict=False):
        members = [node for key in keys for node in having[key]]
        distances = (
            (differences(settings[peer.configurations[0]], settings[keys[0]]), peer)
            for peer in groups[:_MOST_PEERS]
            if not peer.odd
        )
        apart, peer = min(distances, key=lambda pair: len(pair[0]) or 10**6, default=((), None))
        label = _label_of(members, everyone, placed)
        few = peer is not None and len(members) <= max(1, len(peer.nodes) // _ODD_RATIO)
        groups.append(
            Group(
                name=name,
                nodes=tuple(sorted(node.name for node in members)),
                configurations=tuple(keys),
                label=label,
                odd=few and label is None,
                compared_with=peer.name if peer else None,
                differences=apart,
            )
        )
    return tuple(groups)


def _merged(settings: Mapping[str, Settings]) -> list[list[str]]:
    """Configurations with no difference between any two."""
    releases = list({id(each.defaults): each.defaults for each in settings.values()}.values())
    fields = {field for defaults in releases for field in defaults}
    unsteady = {f for f in fields if len({repr(defaults.get(f)) for defaults in releases}) > 1}
    # Where every release has the same default, alike means equal, and a look-up finds that.
    candidates: dict[object, list[list[str]]] = defaultdict(list)
    for key, own in settings.items():
        steady = (f for f in own.values if f not in unsteady)
        near = candidates[frozenset((f, comparable(f, own.values[f])) for f in steady)]
        alike = (g for g in near[:_MOST_PEERS] if not any(differences(settings[k], own) for k in g))
        if group := next(alike, None):
            group.append(key)
        else:
            near.append([key])
    return [group for near in candidates.values() for group in near]


def _label_of(
    members: Sequence[AuditedNode], everyone: Counter[tuple[str, str]], total: int
) -> str | None:
    """A pool's label if these are most of the pool, or else any that only they have."""
    telling = []
    for key, value in set(members[0].labels.items()).intersection(
        *(n.labels.items() for n in members)
    ):
        having, pool = everyone[key, value], bool(_POOL_LABEL.search(key))
        fits = having < 2 * len(members) if pool else having == len(members) > 1
        if fits and having < total and not _CHANCE_LABEL.search(key):
            telling.append((having, not pool, len(key), f"{key}={value}"))
    return min(telling)[-1] if telling else None


def _names() -> Iterator[str]:
    """A to Z, then AA, as a spreadsheet names its columns."""
    for length in itertools.count(1):
        yield from map("".join, itertools.product(string.ascii_uppercase, repeat=length))
