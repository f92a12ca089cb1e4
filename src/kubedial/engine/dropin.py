"""kubedial's one drop-in: profiles merged into values, values as a file, the file as a layer."""

import json
import posixpath
from collections.abc import Iterable, Mapping
from typing import Any, Protocol, TypeAlias

import msgspec

from kubedial.engine.effective import Effective, Setting
from kubedial.engine.emit import to_yaml
from kubedial.engine.facts import HostFacts
from kubedial.engine.fieldpaths import leaves
from kubedial.engine.findings import FieldPath
from kubedial.engine.layers import DropInFolder, File, Layers
from kubedial.engine.reading import HEADER
from kubedial.engine.schema import RELEASES, schema_for
from kubedial.engine.sizing import sized_reservation
from kubedial.errors import KubedialError

DROP_IN_NAME = "90-kubedial.conf"
DEFAULT_FOLDER = "/etc/kubernetes/kubelet.conf.d"

_NOTICE = "# Written by kubedial, which puts it back if it is edited. Change the KubeletProfile.\n"

Values: TypeAlias = dict[FieldPath, Any]
"""A partial configuration, flat: scalars and whole lists by path. None unsets."""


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
    def files_folder(self) -> str:
        """What its relative paths start from. Empty to leave them as they are."""


def merge(
    contributions: Iterable[Contribution], facts: HostFacts
) -> tuple[Values, dict[FieldPath, str]]:
    """Merge profiles, lowest priority first. Returns the values, and the profile behind each."""
    values: Values = {}
    profiles: dict[FieldPath, str] = {}
    for contribution in contributions:
        own = _values_of(contribution, facts)
        parents = {path[:depth] for path in own for depth in range(1, len(path))}
        values = {
            path: value
            for path, value in values.items()
            if path not in parents and not any(path[:n] in own for n in range(1, len(path)))
        } | own
        profiles |= dict.fromkeys(own, contribution.profile)
    return values, {path: profiles[path] for path in values}


def _values_of(contribution: Contribution, facts: HostFacts) -> Values:
    try:
        content = msgspec.json.decode(contribution.content, type=dict[str, Any])
        stated = flatten(content)
    except (msgspec.DecodeError, RecursionError):
        raise KubedialError(
            f"the content of profile {contribution.profile} is not a JSON object",
            "Apply the profile again; only the controller should write assignments.",
        ) from None
    if folder := contribution.files_folder:
        # The kubelet does this for a --config file, but not for a drop-in.
        stated |= {
            path: posixpath.normpath(posixpath.join(folder, value))
            for path, value in stated.items()
            if value and isinstance(value, str) and _is_path(path)
        }
    sized: Values = {
        ("kubeReserved", resource): quantity
        for resource in contribution.auto_reserve
        if (quantity := sized_reservation(resource, facts))
    }
    if sized:
        stated.pop(("kubeReserved",), None)
    return sized | stated


def _is_path(path: FieldPath) -> bool:
    field = schema_for(RELEASES[-1]).field(path)
    return field is not None and field.is_path


def flatten(config: Mapping[str, Any]) -> Values:
    """The values of a partial configuration. Its header and its empty maps set nothing."""
    return dict(leaves({key: config[key] for key in config if key not in HEADER}))


def nest(values: Values) -> dict[str, Any]:
    """The reverse of `flatten`, with keys in order."""
    config: dict[str, Any] = {}
    for path in sorted(values):
        parent = config
        for key in path[:-1]:
            parent = parent.setdefault(key, {})
        parent[path[-1]] = values[path]
    return config


def drop_in_text(values: Values, label: object = None) -> str:
    """The file for these values. `label` is any JSON data, kept in a comment on its second line."""
    return f"{_NOTICE}# {json.dumps(label)}\n{to_yaml(HEADER | nest(values))}"


def drop_in_label(text: str) -> str:
    """The JSON text of the label in a file that `drop_in_text` wrote; empty for any other."""
    return text.removeprefix(_NOTICE).partition("\n")[0][2:] if text.startswith(_NOTICE) else ""


def drop_in_path(layers: Layers) -> str:
    return posixpath.join(layers.drop_ins.path if layers.drop_ins else DEFAULT_FOLDER, DROP_IN_NAME)


def with_drop_in(layers: Layers, text: str | None) -> Layers:
    """The same layers with `text` as our drop-in, or without ours if it is None."""
    path = drop_in_path(layers)
    folder = layers.drop_ins or DropInFolder(DEFAULT_FOLDER)
    files = tuple(file for file in folder.files if file.path != path)
    if text is not None:
        files += (File(path, text.encode()),)
    return msgspec.structs.replace(layers, drop_ins=msgspec.structs.replace(folder, files=files))


def attributed(
    effective: Effective, layers: Layers, profiles: Mapping[FieldPath, str]
) -> Effective:
    """The same, with each value that comes from our drop-in naming its profile."""
    ours = drop_in_path(layers)

    def named(path: FieldPath, setting: Setting) -> Setting:
        if setting.origin.source != ours:
            return setting
        # Unsetting a map is one value of ours, and a word on each of its entries.
        found = (profiles[path[:n]] for n in range(len(path), 0, -1) if path[:n] in profiles)
        return Setting(
            setting.value, msgspec.structs.replace(setting.origin, profile=next(found, ""))
        )

    history = {
        path: tuple(named(path, setting) for setting in settings)
        for path, settings in effective.history.items()
    }
    return msgspec.structs.replace(effective, history=history)
