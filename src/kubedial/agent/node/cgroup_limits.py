"""Puts back the limits that an enforced reservation sets on the host's own cgroups.

A kubelet sets them on `systemReservedCgroup` and `kubeReservedCgroup` when it starts, and never
lifts them. So their values are recorded before a kubelet first does that, and restored before one
starts that would not set the same. Restoring is done by shell commands, since the fallback has to
do it too.
"""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from kubedial.agent.decide.state import Record
from kubedial.agent.node.pods.cri import ask_cgroup_driver, get_endpoint
from kubedial.agent.node.units import systemd
from kubedial.agent.storage import atomic_files
from kubedial.agent.storage.store import RUNTIME_DIRECTORY, STORE_PATH
from kubedial.engine.effective import Effective
from kubedial.engine.rules.cgroups import list_cgroups
from kubedial.engine.rules.config_view import ConfigView
from kubedial.sources.units import Unit, systemctl

_RECORD = STORE_PATH / "meta/cgroup-limits.json"
_SCRIPT = RUNTIME_DIRECTORY / "restore-limits.sh"
_CGROUPS = Path("/sys/fs/cgroup")
_RUNTIME_PROPERTIES = Path("/run/systemd/system.control")
_NOT_SET = ("[not set]", str(2**64 - 1))


class _Setting(NamedTuple):
    resource: str
    file: str
    """A glob pattern. The part before the first dot names its hierarchy on cgroup v1."""
    default: str | None
    property: str = ""
    """The slice's property, which the kubelet also sets under the systemd driver."""


_SETTINGS = (
    _Setting("memory", "memory.max", "max", "MemoryMax"),
    _Setting("memory", "memory.limit_in_bytes", "-1", "MemoryLimit"),
    _Setting("memory-qos", "memory.min", "0", "MemoryMin"),
    _Setting("cpu", "cpu.weight", "100", "CPUWeight"),
    _Setting("cpu", "cpu.shares", "1024", "CPUShares"),
    _Setting("pid", "pids.max", "max", "TasksMax"),
    # Whatever is reserved, the kubelet allows the cgroup no huge pages, and all CPUs.
    _Setting("any", "hugetlb.*.max", "max"),
    _Setting("any", "hugetlb.*.limit_in_bytes", "-1"),
    _Setting("any", "cpuset.cpus", None, "AllowedCPUs"),
)

Enforced = dict[tuple[str, str], str]
"""By cgroup and resource, the amount that a kubelet limits it to."""


class _Original(Record, frozen=True, kw_only=True):
    """How one resource of one cgroup was set before a kubelet limited it."""

    cgroup: str
    resource: str
    files: dict[str, str]
    properties: dict[str, str]
    overridden: tuple[str, ...] = ()
    """The properties that someone else had set with `systemctl set-property --runtime`."""

    @property
    def key(self) -> tuple[str, str]:
        return self.cgroup, self.resource


class CgroupLimits:
    """Records and restores limits. `running` is the kubelet that runs, or that ran last."""

    def __init__(self) -> None:
        self._driver: str | None = None

    @property
    def recorded(self) -> bool:
        return _RECORD.exists()

    def find_enforced(self, config: Effective) -> Enforced:
        entries = config.get("enforceNodeAllocatable", default=()) or ()
        found: Enforced = {}
        for who in ("system", "kube"):
            whole = f"{who}-reserved" in entries
            if not (whole or f"{who}-reserved-compressible" in entries):
                continue
            if paths := list_cgroups(ConfigView(config)).get(f"{who}ReservedCgroup"):
                cgroup = paths[self._find_driver(config)]
                for resource, amount in _find_limits(config, f"{who}Reserved", whole=whole).items():
                    found[cgroup, resource] = amount
        return found

    def record(self, running: Effective, *upcoming: Effective) -> None:
        """Save the originals of the limits in which these configurations differ. Raises OSError."""
        now, later = self.find_enforced(running), list(map(self.find_enforced, upcoming))
        keys = {key for each in later for key, _ in each.items() ^ now.items()}
        originals = _load()
        if new := sorted(keys - {each.key for each in originals}):
            _save([*originals, *(_read_original(*key, overwritten=key in now) for key in new)])

    def build_commands(self, running: Effective, upcoming: Effective) -> list[str]:
        """Return the commands that restore each limit which `upcoming` drops or changes.

        A changed one is included because the kubelet may not get far enough to set it, under the
        limit that it has now.
        """
        now, later = self.find_enforced(running), self.find_enforced(upcoming)
        kept = {key for key, amount in later.items() if now.get(key, amount) == amount}
        originals = (each for each in _load() if each.key not in kept)
        return [line for each in originals for line in _build_restore_commands(each)]

    def restore(self, running: Effective, upcoming: Effective) -> None:
        """Restore each limit that `upcoming` drops or changes. Raises OSError."""
        if commands := self.build_commands(running, upcoming):
            atomic_files.write(_SCRIPT, "\n".join([*commands, "true\n"]).encode())
            # The agent's own unit may not write to cgroups.
            options = ("--property=Type=oneshot", f"--slice={systemd.ROOT_SLICE}")
            systemd.run_unit("kubedial cgroup restore", ["/bin/sh", str(_SCRIPT)], *options)

    def release(self, running: Effective) -> None:
        """Restore and forget what this kubelet does not limit. Raises OSError."""
        originals, enforced = _load(), self.find_enforced(running)
        if any(each.key not in enforced for each in originals):
            self.restore(running, running)
            _save([each for each in originals if each.key in enforced])

    def _find_driver(self, config: Effective) -> str:
        self._driver = self._driver or ask_cgroup_driver(get_endpoint(config)).name
        configured = "systemd" if config.get("cgroupDriver") == "systemd" else "cgroupfs"
        return self._driver or configured


def _find_limits(config: Effective, field: str, *, whole: bool) -> dict[str, str]:
    """Return the amounts by resource. Unless a reservation is enforced `whole`, only CPU counts."""
    reserved = dict(config.get(field) or {})
    if field == "systemReserved" and (cpus := config.get("reservedSystemCPUs")):
        reserved["cpu"] = cpus
    if "memory" in reserved and config.gates.get("MemoryQoS"):
        reserved["memory-qos"] = reserved["memory"]
    resources = ("cpu", "memory", "memory-qos", "pid") if whole else ("cpu",)
    return {"any": ""} | {each: str(reserved[each]) for each in resources if each in reserved}


def _read_original(cgroup: str, resource: str, *, overwritten: bool) -> _Original:
    """Return the present values, or the slice unit's if a kubelet has `overwritten` them."""
    settings = [each for each in _SETTINGS if each.resource == resource]
    unit, names = Path(cgroup).name, [each.property for each in settings if each.property]
    properties: dict[str, str] = {}
    if unit.endswith(".slice"):
        shown = Unit(systemctl("show", f"--property={','.join(names)}", "--", unit))
        properties = {name: shown[name] for name in names if name in shown}
    overridden = tuple(name for name in properties if _get_override_file(unit, name).exists())
    if overwritten:
        properties |= dict.fromkeys(overridden, "")
        overridden = ()
    files = {}
    for setting in settings:
        for file in _find_files(cgroup, setting):
            configured = properties.get(setting.property, "")
            if not overwritten:
                files[str(file)] = file.read_text().strip()
            elif setting.default is not None:
                is_amount = configured.isdecimal() and configured not in _NOT_SET
                files[str(file)] = configured if is_amount else setting.default
    return _Original(
        cgroup=cgroup, resource=resource, files=files, properties=properties, overridden=overridden
    )


def _find_files(cgroup: str, setting: _Setting) -> Iterator[Path]:
    unified = (_CGROUPS / "cgroup.controllers").exists()
    top = _CGROUPS if unified else _CGROUPS / setting.file.partition(".")[0]
    return (top / cgroup.lstrip("/")).glob(setting.file)


def _get_override_file(unit: str, name: str) -> Path:
    return _RUNTIME_PROPERTIES / f"{unit}.d/50-{name}.conf"


def _build_restore_commands(original: _Original) -> Iterator[str]:
    unit = Path(original.cgroup).name
    # The slice comes first, or systemd would write the kubelet's limit again on a reload.
    for name, value in original.properties.items():
        show = shlex.join(["systemctl", "show", "--value", f"--property={name}", "--", unit])
        assignment = f"{name}={'' if value in _NOT_SET else value}"
        change = shlex.join(["systemctl", "set-property", "--runtime", "--", unit, assignment])
        yield f'[ "$({show})" = {shlex.quote(value)} ] || {change}'
        if name not in original.overridden:  # It would hide later edits to the slice's unit.
            yield shlex.join(["rm", "-f", str(_get_override_file(unit, name))])
    for file, value in original.files.items():
        path, text = shlex.quote(file), shlex.quote(value)
        yield f'[ ! -e {path} ] || [ "$(cat {path})" = {text} ] || echo {text} >{path}'


def _load() -> list[_Original]:
    return atomic_files.read_json(_RECORD, list[_Original]) or []


def _save(originals: list[_Original]) -> None:
    if originals:
        atomic_files.write(_RECORD, msgspec.json.encode(originals))
    else:
        atomic_files.remove(_RECORD)
