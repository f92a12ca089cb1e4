"""Rules of the CPU, memory and topology managers."""

import re
from collections import defaultdict
from fractions import Fraction
from typing import Any

from kubedial.engine import tables
from kubedial.engine.rules.eviction import hard_threshold
from kubedial.engine.rules.reservations import reservation_fields, reserved
from kubedial.engine.rules.subject import Problem, Problems, Subject
from kubedial.engine.rules.values import not_allowed
from kubedial.engine.rules.wording import choose, in_bytes, quote
from kubedial.engine.scalars import parse_boolean, parse_quantity

_CPU_OPTIONS = "cpuManagerPolicyOptions"
_TOPOLOGY_OPTIONS = "topologyManagerPolicyOptions"
_GATE_PREFIX = {_CPU_OPTIONS: "CPUManagerPolicy", _TOPOLOGY_OPTIONS: "TopologyManagerPolicy"}

_CLASHING_CPU_OPTIONS = (
    ("distribute-cpus-across-cores", "full-pcpus-only"),
    ("distribute-cpus-across-cores", "distribute-cpus-across-numa"),
    ("distribute-cpus-across-cores", "prefer-align-cpus-by-uncorecache"),
    ("distribute-cpus-across-numa", "prefer-align-cpus-by-uncorecache"),
)

_NUMA_LIMIT = "max-allowable-numa-nodes"
_LOWEST_NUMA_LIMIT = 8


def check(config: Subject) -> Problems:
    yield from _options(config, _CPU_OPTIONS)
    yield from _cpu_policy(config)
    yield from _cpu_option_clashes(config)
    yield from _reserved_memory_entries(config)
    if config.gate("MemoryManager"):
        yield from _memory_policy(config)
    if config["topologyManagerPolicy"] != "none":
        yield from _options(config, _TOPOLOGY_OPTIONS, "topologyManagerPolicy")
        yield from _numa_limit(config)
    else:
        # Unread under this policy, but fatal as soon as it changes.
        yield from (each._replace(certain=False) for each in _options(config, _TOPOLOGY_OPTIONS))


def cpu_option(config: Subject, option: str) -> bool:
    return _boolean(config[f"{_CPU_OPTIONS}.{option}"]) is True


def reserved_memory(config: Subject) -> list[tuple[int, str, Fraction]]:
    """Each entry of `reservedMemory`, as NUMA node, resource and amount."""
    entries: list[dict[str, Any]] = config["reservedMemory"]
    return [
        (entry.get("numaNode", 0), resource, parse_quantity(text))
        for entry in entries
        for resource, text in (entry.get("limits") or {}).items()
    ]


def _boolean(text: str) -> bool | None:
    try:
        return parse_boolean(text)
    except ValueError:
        return None


def _whole_number(text: str) -> int:
    return int(text) if re.fullmatch(r"\+?[0-9]{1,18}", text) else 0


def _options(config: Subject, field: str, *also: str) -> Problems:
    if not config[field]:
        return
    stages = {
        option: stage
        for owner, option, releases, stage in tables.rows("policy-options", 4)
        if owner == field and config.within(releases)
    }
    for option, text in config[field].items():
        name = f"{field}.{option}"
        if option not in stages:
            message = f"{field} has no option {quote(option)} in {config.release}"
            yield Problem("policy-option-unknown", (name, *also), message, choose(option, stages))
            continue
        if stages[option] != "ga":
            yield from config.needs_gate(
                name, f"{_GATE_PREFIX[field]}{stages[option].title()}Options"
            )
        if option == _NUMA_LIMIT:
            valid, fix = (
                _whole_number(text) >= _LOWEST_NUMA_LIMIT,
                f"Use {_LOWEST_NUMA_LIMIT} or more.",
            )
        else:
            valid, fix = _boolean(text) is not None, 'Use "true" or "false".'
        if not valid:
            message = f"{name} cannot be {quote(text)}"
            yield Problem("policy-option-invalid", (name, *also), message, fix)


def _cpu_policy(config: Subject) -> Problems:
    policy = "cpuManagerPolicy"
    if config[policy] == "none" and config[_CPU_OPTIONS]:
        yield Problem(
            "setting-requires",
            (_CPU_OPTIONS, policy),
            f"{_CPU_OPTIONS} cannot be used with {config.show(policy)}",
            f"Set {policy} to static, or remove the options.",
        )
    if (
        config[policy] == "static"
        and not config["reservedSystemCPUs"]
        and reserved(config, "cpu") == 0
    ):
        yield Problem(
            "cpu-reservation-missing",
            (policy, "reservedSystemCPUs", *reservation_fields("cpu")),
            "the static CPU policy needs some CPU reserved for the system, and none is",
            "Set reservedSystemCPUs, or a cpu in kubeReserved or systemReserved.",
        )


def _cpu_option_clashes(config: Subject) -> Problems:
    if not config[_CPU_OPTIONS]:
        return
    for first, second in _CLASHING_CPU_OPTIONS:
        if cpu_option(config, first) and cpu_option(config, second):
            yield Problem(
                "setting-conflict",
                (f"{_CPU_OPTIONS}.{first}", f"{_CPU_OPTIONS}.{second}"),
                f"the CPU options {first} and {second} cannot both be on",
                "Keep one of them.",
            )
    if not cpu_option(config, "align-by-socket"):
        return
    name, host = f"{_CPU_OPTIONS}.align-by-socket", config.host
    if config["topologyManagerPolicy"] == "single-numa-node":
        yield Problem(
            "setting-conflict",
            (name, "topologyManagerPolicy"),
            "align-by-socket cannot be used with the topology policy single-numa-node",
            "Remove the option, or use the policy restricted.",
        )
    if host.sockets and host.numa_nodes and host.sockets > len(host.numa_nodes):
        yield Problem(
            "numa-mismatch",
            (name,),
            f"align-by-socket needs a NUMA node for each socket, and this host has "
            f"{len(host.numa_nodes)} for {host.sockets}",
            "Remove the option.",
        )


def _numa_limit(config: Subject) -> Problems:
    name, count = f"{_TOPOLOGY_OPTIONS}.{_NUMA_LIMIT}", len(config.host.numa_nodes or ())
    limit = max(_whole_number(config[name]), _LOWEST_NUMA_LIMIT)
    if count > limit:
        yield Problem(
            "numa-mismatch",
            ("topologyManagerPolicy", name),
            f"the topology manager takes at most {limit} NUMA nodes, and this host has {count}",
            f"Use the policy none or, from 1.31, raise {name}.",
        )


def _reserved_memory_entries(config: Subject) -> Problems:
    seen, fields = set(), ("reservedMemory",)
    for node, resource, amount in reserved_memory(config):
        if resource != "memory" and not resource.startswith("hugepages-"):
            message = f"reservedMemory cannot reserve {quote(resource)}"
            yield Problem("reserved-resource-unknown", fields, message, "Use memory.")
        elif amount == 0:
            message = f"reservedMemory reserves zero {resource} on NUMA node {node}"
            yield Problem("reserved-memory-invalid", fields, message, "Leave that entry out.")
        elif (node, resource) in seen:
            message = f"reservedMemory reserves {resource} on NUMA node {node} twice"
            yield Problem("reserved-memory-invalid", fields, message, "Add the two up.")
        seen.add((node, resource))


def _memory_policy(config: Subject) -> Problems:
    policy = "memoryManagerPolicy"
    if config[policy] not in ("None", "Static"):
        yield not_allowed(config, policy, ["None", "Static"])
    if config[policy] != "Static":
        return
    totals: defaultdict[str, Fraction] = defaultdict(Fraction)
    for _, resource, amount in reserved_memory(config):
        totals[resource] += amount
    yield from _memory_total(config, totals.pop("memory", Fraction()))
    for resource in totals:
        if resource.startswith("hugepages-"):
            yield Problem(
                "reserved-memory-mismatch",
                ("reservedMemory", policy),
                f"reservedMemory has {resource}, which no other reservation can match",
                "Reserve only memory there.",
            )
    if config.host.numa_nodes is not None:
        present = {node.id for node in config.host.numa_nodes}
        for node in sorted(
            {entry.get("numaNode", 0) for entry in config["reservedMemory"]} - present
        ):
            yield Problem(
                "numa-mismatch",
                ("reservedMemory", policy),
                f"reservedMemory names NUMA node {node}, which this host does not have",
                f"Use the host's nodes: {', '.join(map(str, sorted(present)))}.",
            )


def _memory_total(config: Subject, total: Fraction) -> Problems:
    fields = ("reservedMemory", "memoryManagerPolicy")
    for_daemons = reserved(config, "memory")
    for_eviction = hard_threshold(config, "memory.available", config.host.memory_bytes)
    if for_daemons is not None and for_eviction is not None and total != for_daemons + for_eviction:
        wanted = in_bytes(for_daemons + for_eviction)
        yield Problem(
            "reserved-memory-mismatch",
            (*fields, *reservation_fields("memory"), "evictionHard.memory.available"),
            f"the static memory policy needs reservedMemory to add up to {wanted}, not "
            f"{in_bytes(total)}: {in_bytes(for_daemons)} for kubeReserved and systemReserved, and "
            f"{in_bytes(for_eviction)} for the hard eviction threshold",
            f"Share exactly {wanted} among the NUMA nodes, as in "
            f"[{{numaNode: 0, limits: {{memory: {wanted}}}}}].",
        )
    elif total == 0:
        yield Problem(
            "reserved-memory-mismatch",
            fields,
            "the static memory policy needs some memory in reservedMemory, and it has none",
            "Make it add up to kubeReserved, systemReserved and the hard eviction threshold.",
        )
