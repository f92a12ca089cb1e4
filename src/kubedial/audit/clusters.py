"""Finds the fields in which the kubelets of several clusters differ."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from kubedial.audit.results import Audit, AuditRecord
from kubedial.audit.settings import Settings, normalize


class Share(AuditRecord, frozen=True, kw_only=True):
    value: Any
    nodes: int


class ClusterDifference(AuditRecord, frozen=True, kw_only=True):
    field: str
    values: dict[str, list[Share]]
    """By context, the values that its nodes have, with the most common first."""


def compare_clusters(audits: Mapping[str, Audit]) -> list[ClusterDifference]:
    """Return the fields that some node sets, if the clusters do not all have the same values."""
    clusters = {name: found for name, audit in audits.items() if (found := _list_settings(audit))}
    fields = {field for found in clusters.values() for each, _ in found for field in each.values}
    differences = []
    for field in sorted(fields):
        shares = {name: _count_values(field, found) for name, found in clusters.items()}
        if len({frozenset(each) for each in shares.values()}) > 1:
            values = {name: list(each.values()) for name, each in shares.items()}
            differences.append(ClusterDifference(field=field, values=values))
    return differences


def _list_settings(audit: Audit) -> list[tuple[Settings, int]]:
    nodes = Counter(node.configuration for node in audit.nodes)
    return [
        (Settings(each.values, audit.defaults[each.release]), nodes[key])
        for key, each in audit.configurations.items()
    ]


def _count_values(field: str, settings: list[tuple[Settings, int]]) -> dict[str, Share]:
    nodes: Counter[str] = Counter()
    spelt = {}
    for each, count in settings:
        key = normalize(field, each.get(field))
        spelt[key] = each.get(field)
        nodes[key] += count
    return {key: Share(value=spelt[key], nodes=count) for key, count in nodes.most_common()}
