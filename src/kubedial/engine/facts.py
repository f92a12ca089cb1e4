"""Facts about a host. A fact left as None is unknown, and rules that need it do not run."""

import msgspec

from kubedial.engine.scalars import parse_cpu_list_or_empty


class NumaNode(msgspec.Struct, frozen=True, rename="camel"):
    id: int
    """The kernel's number for the NUMA node."""
    memory_bytes: int
    """How much memory the NUMA node has."""


class FileFault(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    use: str
    """What the kubelet reads the file for, such as `client-ca` or `credential-providers`."""
    paths: tuple[str, ...]
    """The paths that the configuration gives for that."""
    file: str
    """The file at fault."""
    line: int | None = None
    """The line of the fault."""
    message: str
    """What is wrong. It never quotes a key, a password or a provider's environment."""
    fix: str
    """What to do."""
    fatal: bool = True
    """Whether it stops the kubelet."""
    releases: tuple[str, ...] = ()
    """The releases in which it is a fault, if not in all."""
    gate: str = ""
    """The feature gate that makes it harmless."""


class HostFacts(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    online_cpus: str | None = None
    """The online CPUs, as a list such as `0-7`."""
    sockets: int | None = None
    """How many CPU packages there are."""
    numa_nodes: tuple[NumaNode, ...] | None = None
    """The NUMA nodes."""
    memory_bytes: int | None = None
    """How much memory the host has."""
    ephemeral_storage_bytes: int | None = None
    """The capacity of the file system that holds the kubelet's root directory."""
    max_pids: int | None = None
    """How many processes the kernel allows."""
    swap_on: bool | None = None
    """Whether any swap is turned on."""
    cgroup_version: int | None = None
    """The cgroup version: 1 or 2."""
    runtime_cgroup_driver: str | None = None
    """The container runtime's cgroup driver: systemd or cgroupfs."""
    runtime_reports_cgroup_driver: bool | None = None
    """Whether the runtime answers the CRI's RuntimeConfig call, which a newer kubelet obeys."""
    sysctls: dict[str, str] | None = None
    """The current sysctls, by dotted name, such as `vm.overcommit_memory`."""
    boot_sysctls: dict[str, str] | None = None
    """The same sysctls as they will be after the next boot, before a kubelet has set any."""
    ports_in_use: tuple[int, ...] | None = None
    """TCP ports on which something other than the kubelet listens."""
    paths: dict[str, bool] | None = None
    """Whether each file, directory or socket that the configuration names exists."""
    file_faults: tuple[FileFault, ...] = ()
    """What is wrong inside the certificates and other files that the configuration names."""
    cgroups: dict[str, bool] | None = None
    """Whether each cgroup that the configuration names exists."""
    pod_cidrs: tuple[str, ...] | None = None
    """The Node's ranges of pod addresses."""
    cpu_manager_state: str | None = None
    """The text of the CPU manager's checkpoint; empty if there is none."""
    memory_manager_state: str | None = None
    """The text of the memory manager's checkpoint; empty if there is none."""

    @property
    def cpus(self) -> frozenset[int]:
        """The online CPUs. Empty if the list is malformed, as it may be in a node's report."""
        return parse_cpu_list_or_empty(self.online_cpus or "")
