"""Reads this host's facts from /proc and /sys, from the same places as the kubelet."""

import itertools
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

from kubedial.engine.facts import HostFacts, NumaNode
from kubedial.engine.rules.host import KERNEL_SETTINGS
from kubedial.sources.sysctls import boot_sysctls

T = TypeVar("T")

_LISTENING = b"0A"

# On cgroup v1 the kubelet looks for a cgroup in each of these hierarchies that is mounted.
_V1_HIERARCHIES = ("cpu", "cpuacct", "cpuset", "hugetlb", "memory", "pids", "systemd")


def read_facts(
    paths: Iterable[str],
    cgroups: Iterable[str],
    root_dir: str,
    kubelet_pid: int | None = None,
    *,
    cwd: str = "/",
    root: Path = Path("/"),
) -> HostFacts:
    """Return the facts of the host at `root`. One that cannot be read is left unknown.

    `root_dir` is the kubelet's --root-dir. Ports that `kubelet_pid` holds do not count as in use.
    A relative path starts from `cwd`.
    """
    state = root / root_dir.lstrip("/")
    swaps = _read(root / "proc/swaps")
    version = cgroup_version(root / "sys/fs/cgroup")
    return HostFacts(
        online_cpus=_read(root / "sys/devices/system/cpu/online"),
        sockets=_count_sockets(root),
        numa_nodes=_numa_nodes(root),
        memory_bytes=_memory_total(root / "proc/meminfo"),
        ephemeral_storage_bytes=_file_system_size(state),
        max_pids=_max_pids(root),
        swap_on=None if swaps is None else "\n" in swaps,
        cgroup_version=version,
        sysctls=_drop_unknown((name, _read_sysctl(root, name)) for name in KERNEL_SETTINGS),
        boot_sysctls=boot_sysctls(root),
        ports_in_use=_ports_in_use(root, kubelet_pid),
        paths=_drop_unknown(
            (path, _exists(root / str(Path(cwd, path)).lstrip("/"))) for path in paths
        ),
        cgroups=_drop_unknown((name, _cgroup_exists(root, version, name)) for name in cgroups),
        cpu_manager_state=_read_checkpoint(state / "cpu_manager_state"),
        memory_manager_state=_read_checkpoint(state / "memory_manager_state"),
    )


def find_kubelet_pid(root: Path = Path("/")) -> int | None:
    """Return the process id of this host's kubelet, ignoring any in a container."""
    own_namespace = _read_link(root / "proc/self/ns/net")
    for process in _list_directory(root / "proc", "[0-9]+"):
        # Only root may read the link. For others, any kubelet is taken to be the host's.
        is_kubelet = _read(process / "comm") == "kubelet"
        if is_kubelet and _read_link(process / "ns/net") in (own_namespace, ""):
            return int(process.name)
    return None


def _read(path: Path) -> str | None:
    try:
        return path.read_text(errors="replace").strip()
    except (OSError, ValueError):
        return None


def _read_link(path: Path) -> str:
    try:
        return str(path.readlink())
    except OSError:
        return ""


def _exists(path: Path) -> bool | None:
    try:
        path.stat()
    except PermissionError:
        return None
    except (OSError, ValueError):
        return False
    return True


def _list_directory(directory: Path, pattern: str) -> list[Path]:
    try:
        return [entry for entry in directory.iterdir() if re.fullmatch(pattern, entry.name)]
    except OSError:
        return []


def _drop_unknown(pairs: Iterable[tuple[str, T | None]]) -> dict[str, T]:
    return {name: value for name, value in pairs if value is not None}


def _read_sysctl(root: Path, name: str) -> str | None:
    return _read(root / "proc/sys" / name.replace(".", "/"))


def _count_sockets(root: Path) -> int | None:
    cpus = _list_directory(root / "sys/devices/system/cpu", "cpu[0-9]+")
    return len({_read(cpu / "topology/physical_package_id") for cpu in cpus} - {None}) or None


def _memory_total(meminfo: Path) -> int | None:
    match = re.search(r"MemTotal:\s*([0-9]+) kB", _read(meminfo) or "")
    return int(match[1]) * 1024 if match else None


def _numa_nodes(root: Path) -> tuple[NumaNode, ...] | None:
    nodes = [
        NumaNode(int(path.name.removeprefix("node")), _memory_total(path / "meminfo") or 0)
        for path in _list_directory(root / "sys/devices/system/node", "node[0-9]+")
    ]
    return tuple(sorted(nodes, key=lambda node: node.id)) or None


def _file_system_size(directory: Path) -> int | None:
    """Return the size of the file system that holds the directory, or would once it is created."""
    for each in (directory, *directory.parents):
        try:
            usage = os.statvfs(each)
        except FileNotFoundError:
            continue
        except (OSError, ValueError):
            break
        return usage.f_blocks * usage.f_frsize
    return None


def _max_pids(root: Path) -> int | None:
    limits = (_read_sysctl(root, name) or "" for name in ("kernel.pid_max", "kernel.threads-max"))
    return min((int(limit) for limit in limits if limit.isdigit()), default=None)


def cgroup_version(mount: Path) -> int | None:
    if _exists(mount / "cgroup.controllers"):
        return 2
    return 1 if _exists(mount / "memory") else None


def _cgroup_exists(root: Path, version: int | None, name: str) -> bool | None:
    mount = root / "sys/fs/cgroup"
    hierarchies = [mount] if version == 2 else [mount / each for each in _V1_HIERARCHIES]
    # systemd leaves an empty directory for a hierarchy that it could not mount.
    mounted = [each for each in hierarchies if _exists(each / "cgroup.procs")]
    found = {_exists(each / name.lstrip("/")) for each in mounted}
    return None if not found or None in found else all(found)


def _read_listeners(table: Path) -> dict[str, int] | None:
    """Return the port of each listening socket, by the name that a file descriptor links to."""
    try:
        # Listeners come first. The kernel works out only as much as is read, and on a busy node
        # the rest is long.
        with table.open("rb", buffering=256) as lines:
            rows = map(bytes.split, itertools.islice(lines, 1, None))
            return {
                f"socket:[{int(row[9])}]": int(row[1].rpartition(b":")[2], 16)
                for row in itertools.takewhile(lambda row: row[3] == _LISTENING, rows)
            }
    except OSError:
        return None


def _open_files(root: Path, pid: int | None) -> set[str] | None:
    try:
        return set(map(_read_link, (root / f"proc/{pid}/fd").iterdir())) if pid else set()
    except PermissionError:
        return None
    except OSError:
        return set()


def _ports_in_use(root: Path, kubelet_pid: int | None) -> tuple[int, ...] | None:
    before = _open_files(root, kubelet_pid)
    ipv4, ipv6 = (_read_listeners(root / "proc/net" / name) for name in ("tcp", "tcp6"))
    # Read twice, so that a kubelet that starts or stops meanwhile is not taken for another program.
    after = _open_files(root, kubelet_pid)
    if before is None or after is None or ipv4 is None:
        return None
    ports = ipv4 | (ipv6 or {})
    return tuple(sorted({ports[name] for name in ports.keys() - before - after}))


def _read_checkpoint(path: Path) -> str | None:
    if _exists(path) is False:
        return ""
    text = _read(path)
    # An empty file is a corrupt checkpoint, which is not the same as none.
    return "\n" if text == "" else text
