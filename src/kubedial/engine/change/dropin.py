"""Builds kubedial's one drop-in: merges profiles, writes the file, and adds it to the layers."""

import json
import posixpath
from collections.abc import Iterable, Mapping
from typing import Any, Protocol, TypeAlias

import msgspec
from msgspec.structs import replace

from kubedial.engine.change.sizing import size_reservation
from kubedial.engine.documents.yaml_writer import to_yaml
from kubedial.engine.effective import Effective, Setting
from kubedial.engine.facts import HostFacts
from kubedial.engine.fieldpaths import leaves
from kubedial.engine.findings import FieldPath
from kubedial.engine.layers import DropInFolder, File, Layers
from kubedial.engine.loading import flag_edits
from kubedial.engine.loading.config_file import HEADER
from kubedial.engine.schema import RELEASES, schema_for
from kubedial.errors import KubedialError

DROP_IN_NAME = flag_edits.DROP_IN_NAME
DEFAULT_DIRECTORY = "/etc/kubernetes/kubelet.conf.d"

_NOTICE = "# Written by kubedial, which puts it back if it is edited. Change the KubeletProfile.\n"

Values: TypeAlias = dict[FieldPath, Any]
"""A flat partial configuration: scalars and whole lists by path. None unsets a value.

An edit to the command line is a value too, under a path such as `("--max-pods",)`.
"""


class Contribution(Protocol):
    """One profile's part in a node's configuration."""

    @property
    def profile(self) -> str: ...

    @property
    def content(self) -> str: ...

    @property
    def auto_reserve(self) -> tuple[str, ...]: ...

    @property
    def replace(self) -> bool: ...

    @property
    def files_directory(self) -> str:
        """The directory that its relative paths start from, or empty to leave them alone."""


def merge(
    contributions: Iterable[Contribution], facts: HostFacts
) -> tuple[Values, dict[FieldPath, str]]:
    """Merge profiles, lowest priority first. Return the values and the profile that sets each."""
    values: Values = {}
    profiles: dict[FieldPath, str] = {}
    for contribution in contributions:
        own = _resolve_values(contribution, facts)
        parents = {path[:depth] for path in own for depth in range(1, len(path))}
        values = {
            path: value
            for path, value in values.items()
            if path not in parents and not any(path[:n] in own for n in range(1, len(path)))
        } | own
        profiles |= dict.fromkeys(own, contribution.profile)
    return values, {path: profiles[path] for path in values}


def _resolve_values(contribution: Contribution, facts: HostFacts) -> Values:
    try:
        content = msgspec.json.decode(contribution.content, type=dict[str, Any])
        explicit = flatten(content)
    except (msgspec.DecodeError, RecursionError):
        raise KubedialError(
            f"the content of profile {contribution.profile} is not a JSON object",
            "Apply the profile again; only the controller should write assignments.",
        ) from None
    if directory := contribution.files_directory:
        # The kubelet does this for a --config file, but not for a drop-in.
        explicit |= {
            path: posixpath.normpath(posixpath.join(directory, value))
            for path, value in explicit.items()
            if value and isinstance(value, str) and _is_path(path)
        }
    sized: Values = {
        ("kubeReserved", resource): quantity
        for resource in contribution.auto_reserve
        if (quantity := size_reservation(resource, facts))
    }
    if sized:
        explicit.pop(("kubeReserved",), None)
    return sized | explicit


def _is_path(path: FieldPath) -> bool:
    field = schema_for(RELEASES[-1]).field(path)
    return field is not None and field.is_path


def flatten(config: Mapping[str, Any]) -> Values:
    """Return the values of a partial configuration. Its header and empty maps set nothing."""
    return dict(leaves({key: config[key] for key in config if key not in HEADER}))


def nest(values: Values) -> dict[str, Any]:
    """Return flat values as nested maps with sorted keys. This reverses `flatten`."""
    config: dict[str, Any] = {}
    for path in sorted(values):
        parent = config
        for key in path[:-1]:
            parent = parent.setdefault(key, {})
        parent[path[-1]] = values[path]
    return config


def drop_in_text(values: Values, label: object = None) -> str:
    """Return the file for these values, with `label` as JSON in a comment on its second line."""
    flags = flag_edits.format_flag_edits(flag_edits.select_flag_edits(values))
    config = to_yaml(HEADER | nest(flag_edits.without_flag_edits(values)))
    return f"{_NOTICE}# {json.dumps(label)}\n{flags}{config}"


def read_drop_in_header(text: str) -> str:
    """Return the JSON label of a file that `drop_in_text` wrote, or empty for any other file."""
    return text.removeprefix(_NOTICE).partition("\n")[0][2:] if text.startswith(_NOTICE) else ""


def read_flag_values(text: str) -> Values:
    """Return the edits to the flags in a file that `drop_in_text` wrote."""
    edits = flag_edits.read_flag_edits(text)
    return {flag_edits.flag_path(name): value for name, value in edits.items()}


def drop_in_path(layers: Layers) -> str:
    return posixpath.join(
        layers.drop_ins.path if layers.drop_ins else DEFAULT_DIRECTORY, DROP_IN_NAME
    )


def with_drop_in(layers: Layers, text: str | None) -> Layers:
    """Return the layers with `text` as kubedial's drop-in, or without it if `text` is None."""
    path = drop_in_path(layers)
    directory = layers.drop_ins or DropInFolder(DEFAULT_DIRECTORY)
    files = tuple(file for file in directory.files if file.path != path)
    if text is not None:
        files += (File(path, text.encode()),)
    return replace(layers, drop_ins=replace(directory, files=files))


def attribute_to_profiles(
    effective: Effective, layers: Layers, profiles: Mapping[FieldPath, str]
) -> Effective:
    """Return `effective`, with the profile named in the origin of each value of our drop-in."""
    ours = drop_in_path(layers)

    def add_profile(path: FieldPath, setting: Setting) -> Setting:
        if setting.origin.source != ours:
            return setting
        # Unsetting a map is one value in the drop-in, but appears in the history of each entry.
        found = (profiles[path[:n]] for n in range(len(path), 0, -1) if path[:n] in profiles)
        return Setting(setting.value, replace(setting.origin, profile=next(found, "")))

    history = {
        path: tuple(add_profile(path, setting) for setting in settings)
        for path, settings in effective.history.items()
    }
    flag_origins = {
        name: replace(origin, profile=profiles.get(flag_edits.flag_path(name), ""))
        for name, origin in effective.flag_origins.items()
    }
    return replace(effective, history=history, flag_origins=flag_origins)
