"""Gives flags and files one form for all the spellings that a kubelet takes alike.

Some provisioners write them again at each boot, in whatever order a Go map yields.
"""

import json
import re

from msgspec.structs import replace

from kubedial.engine.documents import DocumentError, read_first
from kubedial.engine.layers import File, Layers
from kubedial.engine.loading.flags import GREEDY_SWITCHES, Argument, get_flag_kind, split_flags

_KEY_ENDS_AT = {"map": "=", "labels": "=", "gates": "=", "thresholds": "<", "headers": ":"}
_K0S_POD_SERVER = re.compile(r"http://127\.0\.0\.1:\d+/manifests")


def with_normal_flags(layers: Layers) -> Layers:
    """Return the layers with each flag as one word, sorted by name, and a map's entries by key.

    Repeats of one flag or key keep their order. A command line in which a word's place decides its
    meaning stays as it is.
    """
    arguments = list(split_flags(layers.flags))
    if any(map(_depends_on_its_place, arguments)):
        return layers
    arguments.sort(key=lambda each: each.name)
    known = dict(enumerate(layers.flag_lines))
    return replace(
        layers,
        flags=tuple(f"--{each.name}={_sort_entries(each)}" for each in arguments),
        flag_lines=tuple(known.get(each.first, ("", 0)) for each in arguments) if known else (),
    )


def normalize_file(file: File) -> str:
    """Return a text that is equal for two files with the same values, however they are written."""
    try:
        document, _ = read_first(file)
    except DocumentError:
        document = None
    if document is None:
        return repr((file.content, file.unreadable))
    return json.dumps(without_random_port(document.root.plain()), sort_keys=True, default=repr)


def without_random_port(config: object) -> object:
    """Leave out the port at which k0s serves its load balancer's pod. Each start picks another."""
    if isinstance(config, dict) and _K0S_POD_SERVER.fullmatch(str(config.get("staticPodURL"))):
        return config | {"staticPodURL": "http://127.0.0.1/manifests"}
    return config


def _depends_on_its_place(argument: Argument) -> bool:
    is_greedy = argument.bare and argument.name in GREEDY_SWITCHES
    return is_greedy or not argument.name or argument.value is None


def _sort_entries(argument: Argument) -> str:
    value = argument.value or ""
    if not (end := _KEY_ENDS_AT.get(get_flag_kind(argument.name))):
        return value
    return ",".join(sorted(value.split(","), key=lambda entry: entry.partition(end)[0].strip()))
