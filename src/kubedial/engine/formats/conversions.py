"""Converts between a platform's way to write a value and the kubelet's.

Each function raises ValueError for a value that it cannot convert. Those that read say in the
error what the platform expects.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from kubedial.engine.formats.nodes import scalar_text
from kubedial.engine.scalars import SECOND, parse_duration, parse_quantity

_READ_ONLY_PORT = 10255
_SECCOMP = {"RuntimeDefault": True, "Unconfined": False}
_POLICIES = {
    name.replace("-", ""): name
    for name in ("best-effort", "none", "restricted", "single-numa-node")
}
_DIGITS = re.compile(r"-?[0-9]{1,19}")


class Conversion(NamedTuple):
    read: Callable[[Any], Any]
    write: Callable[[Any], Any] = lambda value: value


def _expect(value: Any, kind: type, what: str) -> Any:
    if type(value) is not kind:
        raise ValueError(what)
    return value


def _read_digits(value: Any) -> Any:
    return int(value) if isinstance(value, str) and _DIGITS.fullmatch(value) else value


def _write_megabytes(size: str) -> int:
    """Return the number that the user most likely means: 50 for both 50M and 50Mi."""
    return max(round(parse_quantity(size) / (2**20 if size.endswith("i") else 10**6)), 1)


def _read_seccomp(value: Any) -> bool:
    if not isinstance(value, str) or value not in _SECCOMP:
        raise ValueError(" or ".join(_SECCOMP))
    return _SECCOMP[value]


def _read_flat_table(table: Any) -> dict[str, Any]:
    if any(isinstance(each, dict) for each in _expect(table, dict, "a table").values()):
        raise ValueError('a table with quotes around each key that has a dot, as in "a.b" = "c"')
    return dict(table)


def _read_labels(table: Any) -> str:
    return ",".join(f"{key}={scalar_text(each)}" for key, each in _read_flat_table(table).items())


def _read_taints(table: Any) -> list[dict[str, str]]:
    taints = []
    for key, given in _read_flat_table(table).items():
        for each in given if isinstance(given, list) else [given]:
            value, colon, effect = _expect(each, str, 'a table of "value:Effect"').rpartition(":")
            if not colon:
                raise ValueError('a table of "value:Effect"')
            taints.append({"key": key, "value": value, "effect": effect})
    return taints


def _write_taints(taints: list[dict[str, str]]) -> dict[str, list[str]]:
    table: dict[str, list[str]] = {}
    for each in taints:
        table.setdefault(each["key"], []).append(f"{each.get('value', '')}:{each['effect']}")
    return table


def _read_numa_nodes(table: Any) -> list[dict[str, Any]]:
    what = "a table for each NUMA node, named by its number"
    nodes = {key: _expect(each, dict, what) for key, each in _expect(table, dict, what).items()}
    return [
        {"numaNode": _read_digits(key), "limits": {k: v for k, v in each.items() if k != "enabled"}}
        for key, each in nodes.items()
        if each.get("enabled")
    ]


def _read_policy(value: Any) -> Any:
    """Return a topology policy in the kubelet's spelling. gcloud's own example has `BestEffort`."""
    return _POLICIES.get(scalar_text(value).lower(), value)


def _write_options(options: dict[str, str]) -> dict[str, Any]:
    switches = {"true": True, "false": False}
    return {name: switches.get(value, _read_digits(value)) for name, value in options.items()}


CONVERSIONS = {
    "digits": Conversion(_read_digits, _read_digits),
    "megabytes": Conversion(
        lambda n: f"{_expect(_read_digits(n), int, 'a whole number')}M", _write_megabytes
    ),
    "seconds": Conversion(
        lambda n: f"{_expect(n, int, 'a whole number of seconds')}s",
        lambda duration: parse_duration(duration) // SECOND,
    ),
    "seccomp": Conversion(_read_seccomp, lambda on: "RuntimeDefault" if on else "Unconfined"),
    "port": Conversion(lambda on: _READ_ONLY_PORT * _expect(on, bool, "true or false"), bool),
    "one-or-list": Conversion(
        lambda value: value if isinstance(value, list) else [value],
        lambda values: values[0] if len(values) == 1 else values,
    ),
    "switches": Conversion(
        lambda names: {scalar_text(name): "true" for name in _expect(names, list, "a list")},
        lambda options: [name for name, value in options.items() if value == "true"],
    ),
    "options": Conversion(
        lambda table: {name: scalar_text(each) for name, each in _read_flat_table(table).items()},
        _write_options,
    ),
    "policy": Conversion(_read_policy),
    "table": Conversion(_read_flat_table),
    "labels": Conversion(
        _read_labels, lambda text: dict(each.partition("=")[::2] for each in text.split(","))
    ),
    "taints": Conversion(_read_taints, _write_taints),
    "numa-nodes": Conversion(
        _read_numa_nodes,
        lambda nodes: {str(n.get("numaNode", 0)): {"enabled": True, **n["limits"]} for n in nodes},
    ),
}
"""By the name that the tables of keys use."""
