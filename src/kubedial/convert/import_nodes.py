"""Proposes profiles that state what live nodes have, so that applying them changes nothing."""

from collections.abc import Mapping, Sequence

from kubedial.api.core import Node
from kubedial.convert import import_profiles
from kubedial.convert.import_profiles import Imported
from kubedial.convert.kubeadm_rewrite import build_baseline
from kubedial.convert.partial import NO_SECRETS, describe_left_out, leave_out
from kubedial.engine.change import reexpress
from kubedial.engine.change.dropin import Values
from kubedial.engine.findings import FieldPath
from kubedial.engine.layers import File
from kubedial.engine.words import format_list
from kubedial.errors import KubedialError, UsageError
from kubedial.fleet.model.reported_config import NodeKubelet, cache_by_kind

_NO_EFFECT = "a drop-in would have no effect on that, so it must stay in the node's own files"


def import_cluster(
    prefix: str,
    nodes: Sequence[Node],
    kubelets: Sequence[NodeKubelet],
    unread: Mapping[str, str],
    pool_label: str | None = None,
) -> Imported:
    """Propose profiles for all that the nodes' files set beyond the defaults."""
    if pool_label is not None and not any(pool_label in node.metadata.labels for node in nodes):
        fix = "`kubectl get nodes --show-labels` lists the labels."
        raise UsageError(f"no node has the label {pool_label!r}", fix)
    values, unread = {}, dict(unread)
    ineffective: set[FieldPath] = set()
    extract = cache_by_kind(_extract_file_values)
    for kubelet in kubelets:
        try:
            values[kubelet.name], fields = extract(kubelet)
            ineffective.update(fields)
        except KubedialError as error:
            unread[kubelet.name] = error.message
    secrets = {path for own in values.values() for path in reexpress.find_secrets(own)}
    values = {name: {p: own[p] for p in own.keys() - secrets} for name, own in values.items()}
    notes = describe_left_out(sorted(secrets), NO_SECRETS)
    notes += describe_left_out(sorted(ineffective), f"on some nodes, {_NO_EFFECT}")
    if unreported := [each.name for each in kubelets if not each.is_reported]:
        notes.append(f"/configz was read where no agent has reported: {format_list(unreported)}")
    proposals = import_profiles.propose_profiles(prefix, nodes, values, pool_label)
    return Imported(proposals, notes, unread)


def import_node(prefix: str, kubelet: NodeKubelet, config_map: File | None) -> Imported:
    """Propose a profile for what the node would lose if kubeadm rewrote its file."""
    effective = _keep_only_imported(kubelet).load()
    over_baseline = reexpress.drop_in_over(build_baseline(kubelet, config_map))
    wanted = reexpress.reexpress(effective, over_baseline, {}).values
    values = reexpress.keep_values_in_force(wanted, kubelet.layers, effective)
    notes = describe_left_out(sorted(wanted.keys() - values.keys()), _NO_EFFECT)
    values, on_secrets = leave_out(values, reexpress.find_secrets(values), NO_SECRETS)
    proposal = import_profiles.propose_for_nodes(prefix, [kubelet.name], values)
    return Imported([proposal] if values else [], notes + on_secrets)


def _extract_file_values(kubelet: NodeKubelet) -> tuple[Values, set[FieldPath]]:
    """Return what the node's files set, and apart from that the fields that no drop-in can hold.

    Flags are not imported, because they survive upgrades and override profiles anyway.
    """
    effective = _keep_only_imported(kubelet).load()
    wanted = {
        path: value
        for path, value in reexpress.find_non_defaults(effective).items()
        if (origin := effective.origin(*path)) and origin.kind == "file"
    }
    values = reexpress.keep_values_in_force(wanted, kubelet.layers, effective)
    return values, wanted.keys() - values.keys()


def _keep_only_imported(kubelet: NodeKubelet) -> NodeKubelet:
    """Drop all profiles but an earlier import's, which may hold values that no file has now."""
    return kubelet._replace(active=tuple(each for each in kubelet.active if each.priority < 0))
