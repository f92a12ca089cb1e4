"""Splits a kubelet's command line into flags as Go's pflag does."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kubedial.engine import tables
from kubedial.engine.findings import Origin
from kubedial.engine.layers import Layers

IGNORE_EVICTION = "experimental-allocatable-ignore-eviction"
"""With this flag, hard eviction thresholds take nothing out of allocatable."""

FLAG_DEFAULTS = {
    "cert-dir": "/var/lib/kubelet/pki",
    "container-hints": "/etc/cadvisor/container_hints.json",
    "containerd": "/run/containerd/containerd.sock",
    "containerd-namespace": "k8s.io",
    "housekeeping-interval": "10s",
    "maximum-dead-containers": "-1",
    "maximum-dead-containers-per-container": "1",
    "minimum-container-ttl-duration": "0s",
    "register-schedulable": "true",
    "root-dir": "/var/lib/kubelet",
}
"""The defaults of the flags that have no field, except those that are empty or false."""

IDENTITY_FLAGS = ("--node-ip=", "--hostname-override=", "--node-labels=", "--provider-id=")
"""The flags that differ between the nodes of one pool, and affect no other value."""

FLAGS_INCOMPLETE = "flags-incomplete"
"""The rule for a part of the command line that the given files do not settle."""

GREEDY_SWITCHES = ("enable-load-reader", "log-cadvisor-usage", "storage-driver-secure")
"""With a configuration file, the kubelet parses its flags a second time. That pass treats these
cAdvisor switches as flags that need a value, so each takes the word after it."""

_SHORT_NAMES = {"v": "v", "h": "help"}
_SWITCH_KINDS = ("bool", "version")


class Argument(NamedTuple):
    """A flag with its value, or a word that belongs to no flag."""

    name: str
    """Without the leading dashes, and with `-` for `_`. Empty for a stray word."""
    value: str | None
    """None if the command line ends where the value should be."""
    first: int
    last: int
    """The indexes of its first and last word."""
    bare: bool = False
    """Whether it is a switch that was given without `=`."""


def split_flags(flags: Sequence[str]) -> Iterator[Argument]:
    """Yield the arguments in order, whether or not the kubelet knows them."""
    index = 0
    while index < len(flags):
        if flags[index] == "--":
            yield from (Argument("", flags[i], i, i) for i in range(index + 1, len(flags)))
            return
        argument = _argument_at(flags, index)
        yield argument
        index = argument.last + 1


def flag_value(flags: Sequence[str], name: str) -> str | None:
    """Return the last value given for a flag such as `root-dir`, as written, or None."""
    name = name.lstrip("-")
    values = [argument.value for argument in split_flags(flags) if argument.name == name]
    return values[-1] if values else None


def list_flag_names(*, switches: bool) -> list[str]:
    """Return the flags of all releases that are switches, or else those that take a value."""
    return [name for name, kind in _kinds().items() if (kind in _SWITCH_KINDS) == switches]


def get_flag_kind(name: str) -> str:
    """Return how a flag's value is written, as a key of `SYNTAXES`, or "" for an unknown flag."""
    return _kinds().get(name, "")


def locate_flag(argument: Argument, layers: Layers) -> Origin:
    """Return the origin of an argument of `layers.flags`, with its file and line if known."""
    name = f"--{argument.name}" if argument.name else "command line"
    if argument.first >= len(layers.flag_lines):
        return Origin("flag", name)
    file, line = layers.flag_lines[argument.first]
    return Origin("flag", name, line or None, file=file)


def _argument_at(flags: Sequence[str], index: int) -> Argument:
    word = flags[index]
    written, equals, value = word.partition("=")
    if word.startswith("--") and len(written) > 2:
        name = written[2:].replace("_", "-")
    elif word.startswith("-v") and len(written) > 2:
        return Argument("v", word[2:], index, index)
    elif word.startswith("-") and written[1:] in _SHORT_NAMES:
        name = _SHORT_NAMES[written[1:]]
    else:
        return Argument("", word, index, index)
    if equals:
        return Argument(name, value, index, index)
    if _kinds().get(name) in _SWITCH_KINDS:
        return Argument(name, "true", index, index, bare=True)
    if index + 1 == len(flags) or (name not in _kinds() and flags[index + 1].startswith("-")):
        return Argument(name, None, index, index)
    return Argument(name, flags[index + 1], index, index + 1)


@functools.cache
def _kinds() -> dict[str, str]:
    """Return each flag's kind. No switch has ever gained a value, so this needs no release."""
    return {row[0]: row[1] for row in tables.rows("flags", 6)}
