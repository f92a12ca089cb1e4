"""Checks the settings of the CPU, memory and topology managers."""

import re
from collections import defaultdict
from fractions import Fraction
from typing import Any

from kubedial.engine import tables
from kubedial.engine.rules.config_view import ConfigView, Violation, Violations
from kubedial.engine.rules.eviction import read_hard_threshold
from kubedial.engine.rules.reservations import reservation_fields, sum_reserved
from kubedial.engine.rules.values import report_not_allowed
from kubedial.engine.rules.wording import format_bytes, quote, suggest_choice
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
_MIN_NUMA_LIMIT = 8


def check(config: ConfigView) -> Violations:
    yield from _check_options(config, _CPU_OPTIONS)
    yield from _check_cpu_policy(config)
    yield from _check_cpu_option_clashes(config)
    yield from _check_reserved_memory_entries(config)
    if config.is_gate_on("MemoryManager"):
        yield from _check_memory_policy(config)
    if config["topologyManagerPolicy"] != "none":
        yield from _check_options(config, _TOPOLOGY_OPTIONS, "topologyManagerPolicy")
        yield from _check_numa_limit(config)
    else:
        # This policy does not read the options, but they become fatal as soon as it changes.
        for each in _check_options(config, _TOPOLOGY_OPTIONS):
            yield each._replace(certain=False)


def has_cpu_option(config: ConfigView, option: str) -> bool:
    return _parse_boolean(config[f"{_CPU_OPTIONS}.{option}"]) is True


def read_reserved_memory(config: ConfigView) -> list[tuple[int, str, Fraction]]:
    """Return the NUMA node, resource and amount of each entry of `reservedMemory`."""
    entries: list[dict[str, Any]] = config["reservedMemory"]
    return [
        (entry.get("numaNode", 0), resource, parse_quantity(text))
        for entry in entries
        for resource, text in (entry.get("limits") or {}).items()
    ]


def _parse_boolean(text: str) -> bool | None:
    try:
        return parse_boolean(text)
    except ValueError:
        return None


def _parse_number(text: str) -> int:
    return int(text) if re.fullmatch(r"\+?[0-9]{1,18}", text) else 0


def _check_options(config: ConfigView, field: str, *also: str) -> Violations:
    if not config[field]:
        return
    stages = {
        option: stage
        for owner, option, releases, stage in tables.rows("policy-options", 4)
        if owner == field and config.is_release_in(releases)
    }
    for option, text in config[field].items():
        name = f"{field}.{option}"
        if option not in stages:
            message = f"{field} has no option {quote(option)} in {config.release}"
            fix = suggest_choice(option, stages)
            yield Violation("policy-option-unknown", (name, *also), message, fix)
            continue
        if stages[option] != "ga":
            gate = f"{_GATE_PREFIX[field]}{stages[option].title()}Options"
            yield from config.check_gate(name, gate)
        if option == _NUMA_LIMIT:
            valid, fix = _parse_number(text) >= _MIN_NUMA_LIMIT, f"Use {_MIN_NUMA_LIMIT} or more."
        else:
            valid, fix = _parse_boolean(text) is not None, 'Use "true" or "false".'
        if not valid:
            what = f"cannot be {quote(text)}"
            yield Violation.about("policy-option-invalid", name, what, fix, *also)


def _check_cpu_policy(config: ConfigView) -> Violations:
    policy = "cpuManagerPolicy"
    if config[policy] == "none" and config[_CPU_OPTIONS]:
        what = f"cannot be used with {config.show(policy)}"
        fix = f"Set {policy} to static, or remove the options."
        yield Violation.about("setting-requires", _CPU_OPTIONS, what, fix, policy)
    needs_amount = config[policy] == "static" and not config["reservedSystemCPUs"]
    if needs_amount and sum_reserved(config, "cpu") == 0:
        yield Violation(
            "cpu-reservation-missing",
            (policy, "reservedSystemCPUs", *reservation_fields("cpu")),
            "the static CPU policy needs some CPU reserved for the system, but none is reserved",
            "Set reservedSystemCPUs, or a cpu in kubeReserved or systemReserved.",
        )


def _check_cpu_option_clashes(config: ConfigView) -> Violations:
    if not config[_CPU_OPTIONS]:
        return
    for first, second in _CLASHING_CPU_OPTIONS:
        if has_cpu_option(config, first) and has_cpu_option(config, second):
            fix = "Turn one of them off."
            yield Violation.conflict(f"{_CPU_OPTIONS}.{first}", f"{_CPU_OPTIONS}.{second}", fix)
    if not has_cpu_option(config, "align-by-socket"):
        return
    name, host = f"{_CPU_OPTIONS}.align-by-socket", config.host
    if config["topologyManagerPolicy"] == "single-numa-node":
        yield Violation(
            "setting-conflict",
            (name, "topologyManagerPolicy"),
            "align-by-socket cannot be used with the topology policy single-numa-node",
            "Remove the option, or use the policy restricted.",
        )
    if host.sockets and host.numa_nodes and host.sockets > len(host.numa_nodes):
        yield Violation(
            "numa-mismatch",
            (name,),
            f"align-by-socket needs a NUMA node for each socket, and this host has "
            f"{len(host.numa_nodes)} for {host.sockets}",
            "Remove the option.",
        )


def _check_numa_limit(config: ConfigView) -> Violations:
    name, count = f"{_TOPOLOGY_OPTIONS}.{_NUMA_LIMIT}", len(config.host.numa_nodes or ())
    limit = max(_parse_number(config[name]), _MIN_NUMA_LIMIT)
    if count > limit:
        yield Violation(
            "numa-mismatch",
            ("topologyManagerPolicy", name),
            f"the topology manager takes at most {limit} NUMA nodes, and this host has {count}",
            f"Use the policy none or, from 1.31, raise {name}.",
        )


def _check_reserved_memory_entries(config: ConfigView) -> Violations:
    seen, fields = set(), ("reservedMemory",)
    for node, resource, amount in read_reserved_memory(config):
        if resource != "memory" and not resource.startswith("hugepages-"):
            message = f"reservedMemory cannot reserve {quote(resource)}"
            yield Violation("reserved-resource-unknown", fields, message, "Use memory.")
        elif amount == 0:
            message = f"reservedMemory reserves zero {resource} on NUMA node {node}"
            yield Violation("reserved-memory-invalid", fields, message, "Leave that entry out.")
        elif (node, resource) in seen:
            message = f"reservedMemory reserves {resource} on NUMA node {node} twice"
            yield Violation("reserved-memory-invalid", fields, message, "Merge the two entries.")
        seen.add((node, resource))


def _check_memory_policy(config: ConfigView) -> Violations:
    policy = "memoryManagerPolicy"
    if config[policy] not in ("None", "Static"):
        yield report_not_allowed(config, policy, ["None", "Static"])
    if config[policy] != "Static":
        return
    totals: defaultdict[str, Fraction] = defaultdict(Fraction)
    for _, resource, amount in read_reserved_memory(config):
        totals[resource] += amount
    yield from _check_memory_total(config, totals.pop("memory", Fraction()))
    for resource in totals:
        if resource.startswith("hugepages-"):
            what = f"has {resource}, which no other reservation can match"
            fix = "Reserve only memory there."
            yield Violation.about("reserved-memory-mismatch", "reservedMemory", what, fix, policy)
    if config.host.numa_nodes is not None:
        present = {node.id for node in config.host.numa_nodes}
        named = {entry.get("numaNode", 0) for entry in config["reservedMemory"]}
        for node in sorted(named - present):
            what = f"names NUMA node {node}, which this host does not have"
            fix = f"Use the host's nodes: {', '.join(map(str, sorted(present)))}."
            yield Violation.about("numa-mismatch", "reservedMemory", what, fix, policy)


def _check_memory_total(config: ConfigView, total: Fraction) -> Violations:
    fields = ("reservedMemory", "memoryManagerPolicy")
    for_daemons = sum_reserved(config, "memory")
    for_eviction = read_hard_threshold(config, "memory.available", config.host.memory_bytes)
    if for_daemons is not None and for_eviction is not None and total != for_daemons + for_eviction:
        wanted = format_bytes(for_daemons + for_eviction)
        yield Violation(
            "reserved-memory-mismatch",
            (*fields, *reservation_fields("memory"), "evictionHard.memory.available"),
            f"the static memory policy needs reservedMemory to add up to {wanted}, not "
            f"{format_bytes(total)}: {format_bytes(for_daemons)} for kubeReserved and "
            f"systemReserved, and {format_bytes(for_eviction)} for the hard eviction threshold",
            f"Divide exactly {wanted} among the NUMA nodes, as in "
            f"[{{numaNode: 0, limits: {{memory: {wanted}}}}}].",
        )
    elif total == 0:
        yield Violation(
            "reserved-memory-mismatch",
            fields,
            "the static memory policy needs some memory in reservedMemory, and it has none",
            "Make it add up to kubeReserved, systemReserved and the hard eviction threshold.",
        )
