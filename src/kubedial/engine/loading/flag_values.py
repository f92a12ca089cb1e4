"""Parses each kind of flag's value into its /configz form. A bad value raises ValueError."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from kubedial.engine import scalars
from kubedial.engine.names import TAINT_EFFECTS, is_ip_address, is_label_value, is_qualified_name

_CSV_FIELD = r'(?:"(?>(?:[^"]|"")*)"|[^",\n]*+)'
_CSV_RECORD = re.compile(rf"\n*+({_CSV_FIELD}(?>(?:,{_CSV_FIELD})*))(?:\n|\Z)")


def _parse_strings(text: str) -> list[str]:
    """Parse one record of comma-separated values, which may be quoted."""
    if not text:
        return []
    record = _CSV_RECORD.match(text)
    if not record or not record[1]:
        raise ValueError("its quotes do not enclose whole items")
    fields = re.findall(f"({_CSV_FIELD}),", record[1] + ",")
    return [field[1:-1].replace('""', '"') if field[:1] == '"' else field for field in fields]


def _split_pairs(text: str, separator: str) -> Iterator[tuple[str, str]]:
    for item in filter(None, text.split(",")):
        key, found, value = item.partition(separator)
        if not found:
            raise ValueError(f"an item has no `{separator}`")
        yield key.strip(), value.strip()


def _parse_gates(text: str) -> dict[str, bool]:
    return {name: scalars.parse_boolean(on) for name, on in _split_pairs(text, "=")}


def _parse_option(text: str) -> dict[str, str]:
    """Parse a single key=value, whose value may hold commas."""
    key, found, value = text.partition("=")
    if not found:
        raise ValueError("it has no `=`")
    return {key.strip(): value.strip()}


def _parse_headers(text: str) -> dict[str, list[str]]:
    headers: dict[str, list[str]] = {}
    for name, value in _split_pairs(text, ":"):
        headers.setdefault(name, []).append(value)
    return headers


def _parse_address(text: str) -> str | None:
    if text and not is_ip_address(text):
        raise ValueError(f"{text!r} is not an IP address")
    return text or None


def _parse_version(text: str) -> bool | str:
    """Return the version that the kubelet is to report, or whether to print its own and exit."""
    if re.fullmatch(r"v[0-9]+\.[0-9]+\.[0-9]+([-+]\S+)?", text):
        return text
    return text == "raw" or scalars.parse_boolean(text)


def _parse_level(text: str) -> int:
    if not re.fullmatch("[0-9]{1,100}", text) or int(text) >= 2**31:
        raise ValueError(f"{text!r} is not a verbosity")
    return int(text)


def _parse_vmodule(text: str) -> list[dict[str, Any]]:
    items = []
    for item in filter(None, text.split(",")):
        pattern, _, level = item.partition("=")
        if not pattern:
            raise ValueError(f"{item!r} has no pattern")
        items.append({"filePattern": pattern, "verbosity": _parse_level(level)})
    return items


def _parse_taints(text: str) -> list[dict[str, str]]:
    taints: dict[tuple[str, str], dict[str, str]] = {}
    for item in text.split(",") if text else ():
        # A trailing dash is kubectl's way to remove a taint. The kubelet checks it, then drops it.
        pair, colon, effect = item.removesuffix("-").partition(":")
        key, _, value = pair.partition("=") if colon else (pair, "", "")
        if effect not in TAINT_EFFECTS and (colon or not item.endswith("-")):
            raise ValueError(f"{item!r} does not end in one of :{', :'.join(TAINT_EFFECTS)}")
        if not is_qualified_name(key) or not is_label_value(value):
            raise ValueError(f"{item!r} has a key or value that a label could not have")
        if item.endswith("-"):
            continue
        if (key, effect) in taints:
            raise ValueError(f"it has {key}:{effect} twice")
        taints[key, effect] = {"key": key, **({"value": value} if value else {}), "effect": effect}
    return list(taints.values())


def _parse_reserved_memory(text: str) -> list[dict[str, Any]] | None:
    if not text:
        return None
    reservations = []
    for item in text.split(";"):
        node, _, amounts = item.partition(":")
        if not re.fullmatch("[-+]?[0-9]{1,9}", node):
            raise ValueError(f"{item!r} does not start with a NUMA node's number")
        limits = {}
        for amount in amounts.split(","):
            resource, _, quantity = amount.partition("=")
            if resource != "memory" and not resource.startswith("hugepages-"):
                raise ValueError(f"{resource!r} is neither memory nor a size of huge pages")
            limits[resource] = scalars.canonical_quantity(quantity)
        reservations.append({"numaNode": int(node), "limits": dict(sorted(limits.items()))})
    return reservations


class Syntax(NamedTuple):
    parse: Callable[[str], Any]
    """Returns None for a value that leaves the field as it is."""
    example: str
    accumulates: bool = False
    """Whether a repeat of the flag adds to its earlier values."""


SYNTAXES: dict[str, Syntax] = {
    "bool": Syntax(scalars.parse_boolean, "true"),
    "string": Syntax(str, "VALUE"),
    "version": Syntax(_parse_version, "v1.34.3-custom"),
    "int32": Syntax(lambda text: scalars.parse_integer(text, 32), "10"),
    "int64": Syntax(scalars.parse_integer, "10"),
    "duration": Syntax(lambda text: scalars.format_duration(scalars.parse_duration(text)), "1m30s"),
    "quantity": Syntax(scalars.canonical_quantity, "64Ki"),
    "ip": Syntax(_parse_address, "10.0.0.1"),
    "level": Syntax(_parse_level, "2"),
    "taints": Syntax(_parse_taints, "key=value:NoSchedule"),
    "strings": Syntax(_parse_strings, "a,b", True),
    "int32s": Syntax(lambda t: [scalars.parse_integer(n, 32) for n in t.split(",")], "23,29", True),
    "map": Syntax(lambda text: dict(_split_pairs(text, "=")), "key=value,other=value", True),
    "option": Syntax(_parse_option, "key=value", True),
    "thresholds": Syntax(lambda t: dict(_split_pairs(t, "<")), "'memory.available<1Gi'", True),
    "gates": Syntax(_parse_gates, "Name=true,Other=false", True),
    "headers": Syntax(_parse_headers, "name:value,other:value", True),
    "reserved-memory": Syntax(_parse_reserved_memory, "'0:memory=1Gi;1:memory=2Gi'", True),
    "vmodule": Syntax(_parse_vmodule, "pattern=4,other=2", True),
}
SYNTAXES["labels"] = SYNTAXES["map"]
