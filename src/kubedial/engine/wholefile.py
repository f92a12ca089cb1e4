"""Configuration that was written as a whole --config file, said again as a drop-in."""

import json
from collections.abc import Collection, Iterator
from typing import Any

from kubedial.engine.documents import DocumentError, read_first
from kubedial.engine.dropin import Values, drop_in_path, flatten, nest, with_drop_in
from kubedial.engine.effective import Effective
from kubedial.engine.findings import FieldPath, Origin
from kubedial.engine.layers import File, Layers
from kubedial.engine.loading import load_best_effort
from kubedial.engine.merging import VERSIONED_MERGE
from kubedial.engine.reading import HEADER
from kubedial.engine.release import Release
from kubedial.engine.schema import RELEASES, Field, schema_for
from kubedial.errors import KubedialError

REPLACE_UNSUPPORTED = "replace-unsupported"

_ZEROS = (0, "", "0s")
_GATES = "featureGates"
_EVICTION_SWITCH = ("mergeDefaultEvictionSettings",)


class InexpressibleError(KubedialError):
    """This release's drop-ins cannot stand in for a file."""

    def __init__(self, release: Release) -> None:
        super().__init__(
            f"mode Replace needs kubelet {VERSIONED_MERGE}: in {release}, "
            "a drop-in cannot unset what the local file sets",
            f'Use mode Merge, or add kubeletVersions: ">={VERSIONED_MERGE}".',
        )


def values_in(file: File) -> Values:
    """What a file sets, with or without its header. Raises DocumentError."""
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
    loaded = _as_config_file(values, RELEASES[-1])
    return {
        path: value
        for path, value in values.items()
        if not (value in _ZEROS and (origin := loaded.origin(*path)) and origin.kind == "default")
    }


def standing_in(values: Values, layers: Layers, release: Release) -> Values:
    """The drop-in that makes it as if `values` were the node's --config file.

    Flags and other people's drop-ins keep their say, and so do the local file's feature gates.
    Raises InexpressibleError.
    """
    if release < VERSIONED_MERGE:
        raise InexpressibleError(release)
    local = load_best_effort(with_drop_in(layers, None), release)
    files = (layers.config.path if layers.config else "", drop_in_path(layers))
    by_others = {
        path
        for path, (*_, last) in local.history.items()
        if last.origin.kind != "default" and last.origin.source not in files
    }
    # Only the loading of a --config file fills these in.
    thresholds = flatten(
        {"evictionHard": _as_config_file(values, release).get("evictionHard", default={})}
    )
    stated = {path: thresholds[path] for path in thresholds.keys() - by_others} | values
    stated.pop(_EVICTION_SWITCH, None)
    # Every other field is unset, not just today's, since kubeadm rewrites the file as it likes.
    kept = {*stated, *by_others, _EVICTION_SWITCH}
    fields = (field for name, field in schema_for(release).root.fields.items() if name != _GATES)
    return {path: None for field in fields for path in _all_but(kept, field, local)} | stated


def _as_config_file(values: Values, release: Release) -> Effective:
    content = json.dumps({**HEADER, **nest(values)}).encode()
    return load_best_effort(Layers(config=File("/config.json", content)), release)


def _all_but(kept: Collection[FieldPath], field: Field, local: Effective) -> Iterator[FieldPath]:
    """The outermost paths within `field` that hold nothing of `kept`."""
    path = field.path
    if not any(each[: len(path)] == path for each in kept):
        yield path
    elif field.kind == "struct":
        for child in field.fields.values():
            yield from _all_but(kept, child, local)
    elif field.kind == "map":
        entries: dict[str, Any] = local.get(*path, default={})
        yield from ((*path, key) for key in entries if (*path, key) not in kept)
