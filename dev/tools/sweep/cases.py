"""The values to try, and which of them share a profile."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from string import Template
from typing import Any, NamedTuple

import msgspec
import yaml

from kubedial.engine.release import Release
from kubedial.engine.schema import Field, schema_for
from kubedial.errors import UsageError
from tools.sweep.pods import RESIDENTS

RELEASE = Release(1, 34)

_TABLE = Path(__file__).with_name("values.yaml")
_GATES = "featureGates"
_LARGEST_GROUP = 50


class Case(NamedTuple):
    field: str
    """With dots, as in `logging.format` or `featureGates.MemoryQoS`."""
    value: Any
    companions: dict[str, Any]
    """What else the profile has to set, by field."""
    alone: bool

    @property
    def name(self) -> str:
        return " ".join(f"{field}={json.dumps(value)}" for field, value in self.settings.items())

    @property
    def settings(self) -> dict[str, Any]:
        return {self.field: self.value} | self.companions

    @property
    def is_gate(self) -> bool:
        return self.field.startswith(f"{_GATES}.")


Group = Sequence[Case]


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    together: list[Any] = []
    alone: list[Any] = []
    companions: dict[str, Any] = msgspec.field(default={}, name="with")


def all_cases() -> list[Case]:
    """Return at least one case for each field and gate that the engine knows in this release."""
    text = Template(_TABLE.read_text()).substitute(_placeholders())
    table = msgspec.convert(yaml.safe_load(text), dict[str, _Entry | list[_Entry]])
    return find_cases(table)


def find_cases(table: dict[str, _Entry | list[_Entry]]) -> list[Case]:
    schema = schema_for(RELEASE)
    fields = {".".join(field.path): field for field in _settable(schema.root)}
    # A change that needs a drain or a reboot, or that a lock forbids, would stop its whole group.
    switches = {
        name: _opposite(field.default, alone=field.needs not in ("harmless", "new-pods"))
        for name, field in fields.items()
        if field.kind == "bool"
    } | {
        f"{_GATES}.{name}": _opposite(gate.default, alone=gate.locked)
        for name, gate in schema.gates.items()
    }
    entries = table | {name: entry for name, entry in switches.items() if name not in table}
    if amiss := sorted(entries.keys() ^ (fields.keys() - {_GATES} | switches.keys())):
        raise UsageError(
            f"{_TABLE} and the engine's tables for {RELEASE} differ in {', '.join(amiss)}",
            "Give each new field some values there, and take out what the release does not have.",
        )
    return [case for name, entry in entries.items() for case in _cases_of_field(name, entry)]


def _settable(parent: Field) -> Iterator[Field]:
    """Yield the fields to set. A list or a map is set whole, with the fields of its items."""
    for field in parent.fields.values():
        yield from _settable(field) if field.kind == "struct" else [field]


def _opposite(default: bool | None, *, alone: bool) -> _Entry:
    return _Entry(alone=[not default]) if alone else _Entry(together=[not default])


def _cases_of_field(name: str, entries: _Entry | list[_Entry]) -> Iterator[Case]:
    for entry in entries if isinstance(entries, list) else [entries]:
        yield from (Case(name, value, entry.companions, alone=False) for value in entry.together)
        yield from (Case(name, value, entry.companions, alone=True) for value in entry.alone)


def _placeholders() -> dict[str, object]:
    """Return the placeholders' values. A sandbox node reports the host's capacity as its own."""
    millicores = 1000 * (os.cpu_count() or 1)
    mebibytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2**20
    # Not pid_max, which since Linux 6.14 is higher in a node's PID namespace than here.
    pids = int(Path("/proc/sys/kernel/threads-max").read_text())
    return {
        "INT32": 2**31 - 1,
        "INT64": 2**63 - 1,
        "YEARS": "876000h",
        "PODS": len(RESIDENTS),
        "ONE_MORE_POD": len(RESIDENTS) + 1,
        "ALL_CPU": f"{millicores}m",
        "NEARLY_ALL_CPU": f"{millicores - 400}m",
        "ALL_MEMORY": f"{mebibytes - 101}Mi",  # The node's eviction threshold takes 100Mi.
        "NEARLY_ALL_MEMORY": f"{mebibytes - 500}Mi",
        "ALL_PIDS": f'"{pids}"',
        "ALL_BUT_20_PIDS": f'"{pids - 20}"',
        "NEARLY_ALL_PIDS": f'"{pids - 200}"',
    }


def group_cases(cases: Iterable[Case]) -> list[Group]:
    """Put each case into the first group that it fits. Groups of several cases come first."""
    groups: list[list[Case]] = []
    for case in cases:
        if group := next((each for each in groups if _fits(case, each)), None):
            group.append(case)
        else:
            groups.append([case])
    return sorted(groups, key=lambda group: len(group) == 1)


def _fits(case: Case, group: Group) -> bool:
    # Gates stay apart from fields, since a gate that is off can hide what a field does.
    return len(group) < _LARGEST_GROUP and all(
        not (case.alone or other.alone)
        and case.is_gate == other.is_gate
        and all(other.settings.get(field, value) == value for field, value in case.settings.items())
        for other in group
    )


def split(group: Group, message: str) -> list[Group]:
    """Set apart the cases whose fields the message names. If it names none or all, halve."""
    words = set(re.findall(r"\w+", message))
    named = [case for case in group if case.field.rpartition(".")[2] in words]
    if 0 < len(named) < len(group):
        return [[case for case in group if case not in named], *([case] for case in named)]
    return [group[: len(group) // 2], group[len(group) // 2 :]]


def build_config(group: Group) -> dict[str, Any]:
    """Return the `spec.config` of a profile with all these cases."""
    config: dict[str, Any] = {}
    for field, value in (setting for case in group for setting in case.settings.items()):
        *parents, key = field.split(".")
        holder = config
        for parent in parents:
            holder = holder.setdefault(parent, {})
        holder[key] = value
    return config
