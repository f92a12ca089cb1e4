"""Checks whether the CPU and memory managers would accept their checkpoints at start."""

import math

import msgspec

from kubedial.engine.rules.config_view import ConfigView, Violation, Violations
from kubedial.engine.rules.managers import has_cpu_option, read_reserved_memory
from kubedial.engine.rules.reservations import read_reserved_cpus, reservation_fields, sum_reserved
from kubedial.engine.rules.wording import quote
from kubedial.engine.scalars import parse_cpu_list

CHECKPOINT_STALE = "checkpoint-stale"


class _CpuState(msgspec.Struct, rename="camel"):
    policy_name: str
    default_cpu_set: str = ""
    entries: dict[str, dict[str, str]] | None = None


class _MemoryTable(msgspec.Struct, rename="camel"):
    total: int = 0
    system_reserved: int = 0


class _NumaState(msgspec.Struct, rename="camel"):
    memory_map: dict[str, _MemoryTable] = {}


class _MemoryState(msgspec.Struct, rename="camel"):
    policy_name: str
    machine_state: dict[int, _NumaState] | None = None


_FIELDS = {
    "cpu_manager_state": (
        "cpuManagerPolicy",
        "reservedSystemCPUs",
        "cpuManagerPolicyOptions.strict-cpu-reservation",
        *reservation_fields("cpu"),
    ),
    "memory_manager_state": ("memoryManagerPolicy", "reservedMemory"),
}


def check(config: ConfigView) -> Violations:
    for name, reason in find_stale(config).items():
        yield Violation(
            CHECKPOINT_STALE,
            _FIELDS[name],
            f"the checkpoint {name} {reason}",
            f"Drain the node, stop the kubelet, and delete {name} from its root directory.",
        )


def find_stale(config: ConfigView) -> dict[str, str]:
    """Return why the kubelet would refuse each stale checkpoint, by file name."""
    reasons = {}
    for name, text, explain in (
        ("cpu_manager_state", config.host.cpu_manager_state, _explain_stale_cpu),
        ("memory_manager_state", config.host.memory_manager_state, _explain_stale_memory),
    ):
        try:
            reason = explain(config, text) if text else ""
        except (ValueError, RecursionError):
            reason = "is corrupt"
        if reason:
            reasons[name] = reason
    return reasons


def _describe_other_policy(written: str, wanted: str) -> str:
    return f"was written under the policy {quote(written)}, not {quote(wanted)}"


def _explain_stale_cpu(config: ConfigView, text: str) -> str:
    state, policy = msgspec.json.decode(text, type=_CpuState), config["cpuManagerPolicy"]
    if policy not in ("none", "static"):
        return ""
    if state.policy_name != policy:
        return _describe_other_policy(state.policy_name, policy)
    shared = parse_cpu_list(state.default_cpu_set)
    if policy == "none" or not shared:
        return ""
    pinned = {
        cpu
        for containers in (state.entries or {}).values()
        for cpus in containers.values()
        for cpu in parse_cpu_list(cpus)
    }
    online = config.host.cpus
    # Given only an amount, the kubelet picks the CPUs by topology, so only their number is known.
    named = read_reserved_cpus(config)
    count = len(named) or math.ceil(sum_reserved(config, "cpu") or 0)
    if has_cpu_option(config, "strict-cpu-reservation"):
        left_out = count
        if named & (shared | pinned):
            return "gives reserved CPUs to pods"
    else:
        left_out = 0
        if not named <= shared or count > len(shared):
            return "does not have the reserved CPUs in its shared pool"
    known = shared | pinned
    if online and (not known <= online or len(online - known) != left_out):
        return "does not account for the CPUs that are now online and reserved"
    return ""


def _explain_stale_memory(config: ConfigView, text: str) -> str:
    policy = config["memoryManagerPolicy"]
    if policy not in ("None", "Static") or not config.is_gate_on("MemoryManager"):
        return ""
    state = msgspec.json.decode(text, type=_MemoryState)
    if state.policy_name != policy:
        return _describe_other_policy(state.policy_name, policy)
    if policy == "None" or not state.machine_state:
        return ""
    tables = {
        node: numa.memory_map.get("memory", _MemoryTable())
        for node, numa in state.machine_state.items()
    }
    wanted = {
        node: size for node, resource, size in read_reserved_memory(config) if resource == "memory"
    }
    if any(table.system_reserved != wanted.get(node, 0) for node, table in tables.items()):
        return "was written for another reservedMemory"
    sizes = {node.id: node.memory_bytes for node in config.host.numa_nodes or ()}
    if sizes and sizes != {node: table.total for node, table in tables.items()}:
        return "was written when the host's NUMA nodes had other sizes"
    return ""
