"""Files and flags as a partial configuration, for `import` and `export`."""

import posixpath
from pathlib import Path

from msgspec.structs import replace

from kubedial.cli.printing.terminal import print_note
from kubedial.cli.reading.inputs import Input, InputOptions
from kubedial.engine.defaults import SELF_SIGNED
from kubedial.engine.dropin import Values
from kubedial.engine.effective import Effective
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.findings import FieldPath
from kubedial.engine.kubeadm.writing import INSTANCE_CONFIG_SINCE, NO_PATCHES, SOCKET
from kubedial.engine.layers import Layers
from kubedial.engine.merging import DROP_IN_SUFFIX
from kubedial.engine.reading import DEFAULT_CONFIG, KIND, Found
from kubedial.engine.redaction import redact_path
from kubedial.engine.restating import drop_in_over, restate, stated
from kubedial.engine.schema import schema_for
from kubedial.engine.words import listed


def read_partial(inputs: InputOptions, file: str | None) -> Input:
    """As `read_one`, but FILE may be a folder of patches, and the base may be missing."""
    inputs = replace(inputs, for_kubelet=False)
    if file and file != "-" and Path(file).is_dir() and not inputs.patches:
        source = replace(inputs, patches=file).read_one(None)
    else:
        source = inputs.read_one(file)
    layers = replace(source.layers, config=source.layers.config or DEFAULT_CONFIG)
    return replace(source, layers=layers)


def partial_values(layers: Layers, effective: Effective) -> Values:
    """What the layers set. A whole file's side effects, such as lost thresholds, are spelt out."""
    values = stated(effective, layers)
    if _is_whole(layers):
        # kubeadm's own defaults are not the user's to state.
        base = Layers(config=DEFAULT_CONFIG, patches=layers.patches and NO_PATCHES)
        values = restate(effective, drop_in_over(base), values).values
    values = {path: v for path, v in values.items() if effective.origin(*path) != SELF_SIGNED}
    if layers.patches and effective.release >= INSTANCE_CONFIG_SINCE:
        values.pop(SOCKET, None)
    note_resolved_paths(layers, effective)
    return values


def note_resolved_paths(layers: Layers, effective: Effective) -> None:
    if layers.config is None:
        return
    folder = posixpath.dirname(posixpath.join(layers.working_directory, layers.config.path))
    for field in schema_for(effective.release).walk():
        value, origin = effective.get(*field.path), effective.origin(*field.path)
        if not (field.is_path and value and origin and origin.source == layers.config.path):
            continue
        if value.encode() not in layers.config.content.replace(b"\0", b""):
            print_note(
                f"{origin}: {format_path(field.path)} was relative to {folder}, and is now "
                f"{value}. Check that it is there on the nodes."
            )


def left_out(values: Values, unwanted: list[FieldPath], why: str) -> Values:
    """The other values."""
    note_left_out(unwanted, why)
    return {path: value for path, value in values.items() if path not in unwanted}


def note_left_out(fields: list[FieldPath], why: str) -> None:
    if fields:
        print_note(f"left out {listed(map(format_path, map(redact_path, fields)))}: {why}")


def _is_whole(layers: Layers) -> bool:
    config = layers.config
    if config is None or config is DEFAULT_CONFIG or config.path.endswith(DROP_IN_SUFFIX):
        return False
    document = config.document if isinstance(config, Found) else None
    return document is None or document.root.get("kind") == KIND
