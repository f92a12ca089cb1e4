"""Implements `mode: Replace`, in which a drop-in acts as the node's whole --config file."""

import json
from collections.abc import Collection, Iterator
from typing import Any

from kubedial.engine.change.dropin import Values, drop_in_path, flatten, nest, with_drop_in
from kubedial.engine.documents import DocumentError, read_first
from kubedial.engine.effective import Effective
from kubedial.engine.findings import FieldPath, Origin
from kubedial.engine.layers import File, Layers
from kubedial.engine.loader import load_best_effort
from kubedial.engine.loading.config_file import HEADER
from kubedial.engine.loading.flag_edits import apply_flag_edits, select_flag_edits
from kubedial.engine.loading.merging import VERSIONED_MERGE
from kubedial.engine.release import Release
from kubedial.engine.schema import RELEASES, Field, schema_for
from kubedial.errors import KubedialError

REPLACE_UNSUPPORTED = "replace-unsupported"

_ZEROS = (0, "", "0s")
_GATES = "featureGates"
_EVICTION_SWITCH = ("mergeDefaultEvictionSettings",)


class InexpressibleError(KubedialError):
    """This release's drop-ins cannot replace the --config file."""

    def __init__(self, release: Release) -> None:
        super().__init__(
            f"mode Replace needs kubelet {VERSIONED_MERGE}: in {release}, "
            "a drop-in cannot unset what the local file sets",
            f'Use mode Merge, or add kubeletVersions: ">={VERSIONED_MERGE}".',
        )


def parse_values(file: File) -> Values:
    """Return what a file sets, with or without its header. May raise DocumentError."""
    document, _ = read_first(file)
    top = Origin("file", file.path, 1)
    config = document.root.plain() if document else None
    if not isinstance(config, dict):
        what = "is empty" if config is None else "is not a map of kubelet settings"
        raise DocumentError(top, f"it {what}", "Put settings in it.")
    for key, wanted in HEADER.items():
        if config.get(key, wanted) != wanted:
            raise DocumentError(top, f"its {key} is not {wanted}", "Correct that line.")
    values = {path: value for path, value in flatten(config).items() if value is not None}
    # kubeadm writes a zero for each field that it leaves unset.
    loaded = _load_as_config_file(values, RELEASES[-1])
    return {
        path: value
        for path, value in values.items()
        if not (value in _ZEROS and (origin := loaded.origin(*path)) and origin.kind == "default")
    }


def replace_mode_values(values: Values, layers: Layers, release: Release) -> Values:
    """Return the drop-in that has the same effect as `values` in the node's --config file.

    Flags, other drop-ins and the local file's feature gates still apply. May raise
    InexpressibleError.
    """
    if release < VERSIONED_MERGE:
        raise InexpressibleError(release)
    # A flag that we remove no longer keeps the local file's value out of use.
    own = apply_flag_edits(with_drop_in(layers, None), select_flag_edits(values))
    local = load_best_effort(own, release)
    files = (layers.config.path if layers.config else "", drop_in_path(layers))
    by_others = {
        path
        for path, (*_, last) in local.history.items()
        if last.origin.kind != "default" and last.origin.source not in files
    }
    # Only the loading of a --config file fills these in.
    thresholds = flatten(
        {"evictionHard": _load_as_config_file(values, release).get("evictionHard", default={})}
    )
    explicit = {path: thresholds[path] for path in thresholds.keys() - by_others} | values
    explicit.pop(_EVICTION_SWITCH, None)
    # Every other field is unset, not just today's, because kubeadm may rewrite the file.
    kept = {*explicit, *by_others, _EVICTION_SWITCH}
    fields = (field for name, field in schema_for(release).root.fields.items() if name != _GATES)
    unset = (path for field in fields for path in _find_paths_to_unset(kept, field, local))
    return dict.fromkeys(unset) | explicit


def _load_as_config_file(values: Values, release: Release) -> Effective:
    content = json.dumps({**HEADER, **nest(values)}).encode()
    return load_best_effort(Layers(config=File("/config.json", content)), release)


def _find_paths_to_unset(
    kept: Collection[FieldPath], field: Field, local: Effective
) -> Iterator[FieldPath]:
    """Yield the outermost paths within `field` that contain nothing of `kept`."""
    path = field.path
    if not any(each[: len(path)] == path for each in kept):
        yield path
    elif field.kind == "struct":
        for child in field.fields.values():
            yield from _find_paths_to_unset(kept, child, local)
    elif field.kind == "map":
        entries: dict[str, Any] = local.get(*path, default={})
        yield from ((*path, key) for key in entries if (*path, key) not in kept)
