"""Proposes the profiles that remove the flags on which a newer kubelet would stop."""

import hashlib
import json
from collections.abc import Mapping, Sequence

from kubedial.api.core import Node
from kubedial.convert.flag_moves import FlagMover
from kubedial.convert.import_profiles import Moves, Proposal, propose_for_nodes, propose_profiles
from kubedial.engine.change.compose import Composition
from kubedial.engine.change.difference import diff
from kubedial.engine.change.dropin import flatten, nest
from kubedial.engine.change.flag_checks import check_flag_edit
from kubedial.engine.findings import FieldPath, Finding
from kubedial.engine.loading.flag_edits import flag_path
from kubedial.engine.release import Release
from kubedial.engine.schema import schema_for
from kubedial.fleet.model.reported_config import NodeKubelet

_GATES = "feature-gates"


def find_removals(kubelet: NodeKubelet, target: Release) -> Moves:
    """Return the moves that the node can take today, and that cure an error of `target`.

    Each keeps the value of the flag's field. Of --feature-gates, it keeps the gates that are fine.
    """
    if kubelet.flags_unavailable:
        return {}
    errors = _assume_loaded(kubelet._replace(release=target).compose()).errors
    if not any(each.origin and each.origin.kind == "flag" for each in errors):
        return {}
    removals: Moves = {}
    mover, now = FlagMover(kubelet), kubelet.compose()
    for name in (each for each in mover.names if flag_path(each) not in now.values):
        refused = {each.field for each in errors if _is_about(each, name)}
        is_gone = name not in schema_for(target).flags
        if not refused or not (is_gone or name == _GATES) or check_flag_edit(name, None):
            continue
        values = flatten(mover.build_move(name))
        kept = {path: value for path, value in values.items() if is_gone or path not in refused}
        after = mover.compose_with(tried := removals | {flag_path(name): nest(kept)})
        expected = {*refused, *tried}
        if _changes_only(now, after, expected) and mover.is_permitted(after):
            removals = tried
    return removals


def _assume_loaded(composition: Composition) -> Composition:
    """Return the form that has every error, and not only those that would stop the loading."""
    return composition.if_it_loads or composition


def _is_about(error: Finding, name: str) -> bool:
    return error.origin is not None and error.origin.source == f"--{name}"


def _changes_only(now: Composition, after: Composition, fields: set[FieldPath]) -> bool:
    """Return True if the node has no new error, and differs in nothing but these fields."""
    now, after = _assume_loaded(now), _assume_loaded(after)
    assert now.effective
    assert after.effective
    known = {(each.rule, each.field) for each in now.errors}
    has_new_error = any((each.rule, each.field) not in known for each in after.errors)
    changed = {each.field for each in diff(now.effective, after.effective)}
    return not has_new_error and changed <= fields


def propose_removals(nodes: Sequence[Node], removals: Mapping[str, Moves]) -> list[Proposal]:
    """Return profiles that give each node its removals. Without `nodes`, they name the nodes."""
    needed = {node: moves for node, moves in removals.items() if moves}
    prefix = name_removals(needed)
    if not nodes:
        return [propose_for_nodes(prefix, [node], moves) for node, moves in needed.items()]
    values = {node.metadata.name: needed.get(node.metadata.name, {}) for node in nodes}
    return propose_profiles(prefix, nodes, values) if needed else []


def name_removals(removals: Mapping[str, Moves]) -> str:
    """Return a name that differs with the content, so that no earlier such profile is replaced."""
    content = json.dumps({node: nest(moves) for node, moves in removals.items()}, sort_keys=True)
    return f"remove-flags-{hashlib.sha256(content.encode()).hexdigest()[:6]}"
