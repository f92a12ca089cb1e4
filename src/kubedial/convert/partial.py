"""Reads files and flags as a partial configuration, for `import` and `export`."""

import posixpath
from collections.abc import Iterator, Sequence

from kubedial.engine.change.dropin import Values
from kubedial.engine.change.reexpress import drop_in_over, find_explicit_values, reexpress
from kubedial.engine.documents import read_text
from kubedial.engine.effective import Effective
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.findings import FieldPath
from kubedial.engine.kubeadm.writing import INSTANCE_CONFIG_SINCE, NO_PATCHES, SOCKET
from kubedial.engine.layers import File, Layers
from kubedial.engine.loading.config_file import DEFAULT_CONFIG, KIND, FoundConfig, find_overlay
from kubedial.engine.loading.defaults import SELF_SIGNED
from kubedial.engine.loading.merging import DROP_IN_SUFFIX
from kubedial.engine.redaction import redact_path
from kubedial.engine.schema import schema_for
from kubedial.engine.words import format_list

NO_SECRETS = "a profile must hold no secret, so that has to stay in the node's own files"


def extract_values(layers: Layers, effective: Effective) -> Values:
    """Return what the layers set, with a whole file's side effects, such as dropped thresholds."""
    values = find_explicit_values(effective, layers)
    if _is_whole_file(layers.config):
        # With patches, the base has kubeadm's defaults too, so that they are left out.
        base = Layers(config=DEFAULT_CONFIG, patches=layers.patches and NO_PATCHES)
        values = reexpress(effective, drop_in_over(base), values).values
    values = {path: v for path, v in values.items() if effective.origin(*path) != SELF_SIGNED}
    if layers.patches and effective.release >= INSTANCE_CONFIG_SINCE:
        values.pop(SOCKET, None)
    return values


def describe_resolved_paths(layers: Layers, effective: Effective) -> Iterator[str]:
    """Yield a note for each relative path in the base file, which loading has made absolute."""
    if layers.config is None:
        return
    directory = posixpath.dirname(posixpath.join(layers.working_directory, layers.config.path))
    for field in schema_for(effective.release).walk():
        value, origin = effective.get(*field.path), effective.origin(*field.path)
        if not (field.is_path and value and origin and origin.source == layers.config.path):
            continue
        if value not in read_text(layers.config):
            yield (
                f"{origin}: {format_path(field.path)} was relative to {directory}, and is now "
                f"{value}. Check that it exists on the nodes."
            )


def leave_out(values: Values, fields: Sequence[FieldPath], why: str) -> tuple[Values, list[str]]:
    """Return the values without these fields, and a note that says so."""
    kept = {path: value for path, value in values.items() if path not in fields}
    return kept, describe_left_out(fields, why)


def describe_left_out(fields: Sequence[FieldPath], why: str) -> list[str]:
    names = format_list(format_path(redact_path(each)) for each in fields)
    return [f"left out {names}: {why}"] if fields else []


def _is_whole_file(config: File | None) -> bool:
    if config is None or config is DEFAULT_CONFIG or config.path.endswith(DROP_IN_SUFFIX):
        return False
    if (overlay := find_overlay(config)) and overlay.platform.base:
        return False
    document = config.document if isinstance(config, FoundConfig) else None
    return document is None or document.root.get("kind") == KIND
