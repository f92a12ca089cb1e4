"""Proposes profiles that state what live nodes have, so that applying them changes nothing."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from kubedial.api.core import Node
from kubedial.convert import import_profiles
from kubedial.convert.flag_moves import FlagMover
from kubedial.convert.import_profiles import Imported, unpack_moves
from kubedial.convert.kubeadm_rewrite import build_baseline
from kubedial.convert.partial import NO_SECRETS, describe_left_out, leave_out
from kubedial.engine.change import reexpress
from kubedial.engine.change.dropin import Values, flatten, nest
from kubedial.engine.findings import FieldPath
from kubedial.engine.layers import File
from kubedial.engine.loading.flag_edits import flag_path, select_flag_edits
from kubedial.engine.words import format_list
from kubedial.errors import KubedialError, UsageError
from kubedial.fleet.model.reported_config import NodeKubelet, cache_by_kind

_NO_EFFECT = "a drop-in would have no effect on that, so it must stay in the node's own files"


class _Flags(NamedTuple):
    """What an import does with one node's flags."""

    edits: Values
    """The `Moves`, and the flags that an earlier import sets."""
    staying: Mapping[str, str]
    """Why each of the other flags stays on the node."""


def import_cluster(
    prefix: str,
    nodes: Sequence[Node],
    kubelets: Sequence[NodeKubelet],
    unread: Mapping[str, str],
    pool_label: str | None = None,
    *,
    keep_flags: bool = False,
) -> Imported:
    """Propose profiles for the nodes' flags, and all that their files set beyond the defaults."""
    if pool_label is not None and not any(pool_label in node.metadata.labels for node in nodes):
        fix = "`kubectl get nodes --show-labels` lists the labels."
        raise UsageError(f"no node has the label {pool_label!r}", fix)
    values, flags, unread = {}, {}, dict(unread)
    ineffective: set[FieldPath] = set()
    extract = cache_by_kind(lambda each: _extract_values(each, keep_flags))
    for kubelet in kubelets:
        try:
            values[kubelet.name], fields, flags[kubelet.name] = extract(kubelet)
            ineffective.update(fields)
        except KubedialError as error:
            unread[kubelet.name] = error.message
    secrets = {path for own in values.values() for path in reexpress.find_secrets(own)}
    values = {
        name: {path: own[path] for path in own.keys() - secrets} | flags[name].edits
        for name, own in values.items()
    }
    notes = describe_left_out(sorted(secrets), NO_SECRETS)
    notes += describe_left_out(sorted(ineffective), f"on some nodes, {_NO_EFFECT}")
    notes += _describe_staying(flags)
    if unreported := [each.name for each in kubelets if not each.is_reported]:
        notes.append(f"/configz was read where no agent has reported: {format_list(unreported)}")
    proposals = import_profiles.propose_profiles(prefix, nodes, values, pool_label)
    return Imported(proposals, notes, unread)


def import_node(
    prefix: str, kubelet: NodeKubelet, config_map: File | None, *, keep_flags: bool = False
) -> Imported:
    """Propose a profile for the node's flags, and for what a rewrite by kubeadm would lose."""
    effective, flags = _keep_only_imported(kubelet).load(), _move_flags(kubelet, keep_flags)
    # Without --config there is no file to lose, and the legacy defaults are not worth keeping.
    baseline = build_baseline(kubelet, config_map) if kubelet.layers.config else kubelet.layers
    over_baseline = reexpress.drop_in_over(baseline)
    wanted = reexpress.reexpress(effective, over_baseline, unpack_moves(flags.edits)).values
    values = reexpress.keep_values_in_force(wanted, kubelet.layers, effective)
    notes = describe_left_out(sorted(wanted.keys() - values.keys()), _NO_EFFECT)
    values, on_secrets = leave_out(values, reexpress.find_secrets(values), NO_SECRETS)
    notes += (*on_secrets, *_describe_staying({kubelet.name: flags}))
    proposal = import_profiles.propose_for_nodes(prefix, [kubelet.name], values)
    return Imported([proposal] if values else [], notes)


def _extract_values(
    kubelet: NodeKubelet, keep_flags: bool
) -> tuple[Values, set[FieldPath], _Flags]:
    """Return what the node's files set, the fields that no drop-in can hold, and its flags."""
    effective, flags = _keep_only_imported(kubelet).load(), _move_flags(kubelet, keep_flags)
    moved = unpack_moves(flags.edits)
    in_files = {
        path: value
        for path, value in reexpress.find_non_defaults(effective).items()
        if (origin := effective.origin(*path)) and origin.kind == "file"
    }
    # An earlier import may also hold defaults, which override what a file or flag has now.
    form = reexpress.drop_in_over(kubelet.layers)
    wanted = reexpress.reexpress(effective, form, reexpress.overlay(in_files, moved)).values
    values = reexpress.keep_values_in_force(wanted, kubelet.layers, effective)
    own = {path: value for path, value in values.items() if path not in moved}
    return own, wanted.keys() - values.keys(), flags


def _move_flags(kubelet: NodeKubelet, keep_flags: bool) -> _Flags:
    """Move what can be moved. A flag that an earlier import edits stays edited in the same way."""
    mover, earlier = FlagMover(kubelet), _keep_only_imported(kubelet).compose().values
    edits: Values = {}
    for name, value in select_flag_edits(earlier).items():
        fields = flatten(mover.build_move(name)) if value is None else {}
        kept = nest({path: earlier[path] for path in fields if path in earlier})
        edits[flag_path(name)] = kept if value is None else value
    edited = select_flag_edits(kubelet.compose().values)
    names = [] if keep_flags else [name for name in mover.names if name not in edited]
    if kubelet.flags_unavailable:
        return _Flags(edits, dict.fromkeys(names, kubelet.flags_unavailable))
    moves, staying = mover.move(names)
    return _Flags(edits | moves, staying)


def _describe_staying(flags: Mapping[str, _Flags]) -> Iterator[str]:
    """Yield a note for each reason why flags stay, with the flags and the nodes."""
    by_reason: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for node, (_, staying) in sorted(flags.items()):
        for name, why in staying.items():
            by_reason[why].append((f"--{name}", node))
    for why, pairs in by_reason.items():
        names, nodes = (sorted(set(column)) for column in zip(*pairs, strict=True))
        yield f"left {', '.join(names)} on {format_list(nodes, 3)}: {why}"


def _keep_only_imported(kubelet: NodeKubelet) -> NodeKubelet:
    """Drop all profiles but an earlier import's, which may hold values that no file has now."""
    return kubelet._replace(active=tuple(each for each in kubelet.active if each.priority < 0))
