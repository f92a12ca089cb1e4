"""Groups the nodes that are configured alike, and marks the odd groups."""

import itertools
import re
import string
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from kubedial.audit.results import AuditedNode, NodeGroup
from kubedial.audit.settings import Settings, find_differences, normalize

_MOST_PEERS = 16
"""A group is compared with this many of the largest, so that the work stays linear."""
_ODD_RATIO = 4
_POOL_LABEL = re.compile(r"(?i)pool|group|role|instance-type|machine-?(set|deployment)")
# A node's name and place set it apart by chance, and explain nothing.
_CHANCE_LABEL = re.compile(r"hostname|topology|failure-domain")


def build_groups(
    nodes: Sequence[AuditedNode], settings: Mapping[str, Settings], deviation: Mapping[str, int]
) -> tuple[NodeGroup, ...]:
    """Return the groups, largest first. `settings` and `deviation` are by configuration.

    Of two groups of one size, the one that deviates less from kubeadm or the defaults is first.
    """
    nodes_with: dict[str, list[AuditedNode]] = defaultdict(list)
    for node in nodes:
        if node.configuration:
            nodes_with[node.configuration].append(node)

    def rank(keys: list[str]) -> tuple[int, int, str]:
        size = sum(len(nodes_with[key]) for key in keys)
        return -size, deviation[keys[0]], nodes_with[keys[0]][0].name

    commonest = {key: settings[key] for key in sorted(nodes_with, key=lambda key: rank([key]))}
    placed = [node for node in nodes if node.configuration]
    label_counts = Counter(pair for node in placed for pair in node.labels.items())
    groups: list[NodeGroup] = []
    for name, keys in zip(_generate_names(), sorted(_merge(commonest), key=rank), strict=False):
        members = [node for key in keys for node in nodes_with[key]]
        distances = (
            (find_differences(settings[peer.configurations[0]], settings[keys[0]]), peer)
            for peer in groups[:_MOST_PEERS]
            if not peer.odd
        )
        # A peer with no difference to show, as two releases can be, is chosen last.
        differences, peer = min(
            distances, key=lambda pair: len(pair[0]) or 10**6, default=((), None)
        )
        label = _find_label(members, label_counts, len(placed))
        is_small = peer is not None and len(members) <= max(1, len(peer.nodes) // _ODD_RATIO)
        groups.append(
            NodeGroup(
                name=name,
                nodes=tuple(sorted(node.name for node in members)),
                configurations=tuple(keys),
                label=label,
                odd=is_small and label is None,
                compared_with=peer.name if peer else None,
                differences=differences,
            )
        )
    return tuple(groups)


def _merge(settings: Mapping[str, Settings]) -> list[list[str]]:
    """Return lists of the configurations that have no difference between any two."""
    releases = list({id(each.defaults): each.defaults for each in settings.values()}.values())
    fields = {field for defaults in releases for field in defaults}
    varying = {f for f in fields if len({repr(defaults.get(f)) for defaults in releases}) > 1}
    # Where every release has the same default, alike values are equal, so a dict finds them.
    candidates: dict[object, list[list[str]]] = defaultdict(list)
    for key, own in settings.items():
        constant = (f for f in own.values if f not in varying)
        near = candidates[frozenset((f, normalize(f, own.values[f])) for f in constant)]
        for group in near[:_MOST_PEERS]:
            if not any(find_differences(settings[other], own) for other in group):
                group.append(key)
                break
        else:
            near.append([key])
    return [group for near in candidates.values() for group in near]


def _find_label(
    members: Sequence[AuditedNode], label_counts: Counter[tuple[str, str]], total: int
) -> str | None:
    """Return a pool's label if these are most of the pool, or else one that only they have."""
    candidates = []
    for key, value in set.intersection(*(set(node.labels.items()) for node in members)):
        count, is_pool = label_counts[key, value], bool(_POOL_LABEL.search(key))
        fits = count < 2 * len(members) if is_pool else count == len(members) > 1
        if fits and count < total and not _CHANCE_LABEL.search(key):
            candidates.append((count, not is_pool, len(key), f"{key}={value}"))
    return min(candidates)[-1] if candidates else None


def _generate_names() -> Iterator[str]:
    """Yield A to Z, then AA, as a spreadsheet names its columns."""
    for length in itertools.count(1):
        yield from map("".join, itertools.product(string.ascii_uppercase, repeat=length))
