"""Rules on the host's cgroups: their version, their driver, and those that must exist."""

from kubedial.engine.rules.reservations import enforced_cgroup_fields
from kubedial.engine.rules.subject import Problem, Problems, Subject
from kubedial.engine.rules.wording import quote

_DRIVER_GATE = "KubeletCgroupDriverFromCRI"


def check(config: Subject) -> Problems:
    if config.host.cgroup_version == 1:
        yield from _version_one(config)
    yield from _driver(config)
    yield from _missing(config)


def cgroups_named(config: Subject) -> dict[str, dict[str, str]]:
    """Where each field's cgroup would be under each driver, since the runtime may choose that."""
    fields = ["cgroupRoot", *enforced_cgroup_fields(config)] if config["cgroupsPerQOS"] else []
    named = {}
    for field in fields:
        parts = [part for part in config[field].split("/") if part]
        if not parts:
            continue
        slices = parts if field == "cgroupRoot" else parts[-1].removesuffix(".slice").split("-")
        named[field] = {"cgroupfs": "/" + "/".join(parts), "systemd": _slice_path(slices)}
    return named


def _slice_path(parts: list[str]) -> str:
    """`a`, `b` is at /a.slice/a-b.slice."""
    parts = [part.replace("-", "_") for part in parts[:_DEEPEST]]
    return "".join(f"/{'-'.join(parts[: depth + 1])}.slice" for depth in range(len(parts)))


_DEEPEST = 128
"""A slice's name holds all its ancestors' in 255 bytes, so none is deeper."""


def _version_one(config: Subject) -> Problems:
    for name, refused, fix, releases in (
        ("failCgroupV1", True, "Set it to false, or move the host to cgroup v2.", "all"),
        ("singleProcessOOMKill", False, "Remove it.", "all"),
        ("memorySwap.swapBehavior", "LimitedSwap", "Use NoSwap on such hosts.", "1.30-"),
    ):
        if config[name] == refused and config.within(releases):
            message = f"{config.show(name)} is refused on this host, which has cgroup v1"
            yield Problem("cgroup-v1", (name,), message, fix)


def _configured_driver(config: Subject) -> str:
    return "systemd" if config["cgroupDriver"] == "systemd" else "cgroupfs"


def _runtime_decides(config: Subject) -> bool | None:
    """Whether the kubelet takes the driver from the runtime. None if that is not known."""
    return config.gate(_DRIVER_GATE) and config.host.runtime_reports_cgroup_driver


def _driver(config: Subject) -> Problems:
    theirs, decides = config.host.runtime_cgroup_driver, _runtime_decides(config)
    if not theirs or theirs == _configured_driver(config):
        return
    name, fix = "cgroupDriver", f"Set cgroupDriver to {theirs}."
    if not decides:
        unless = "" if decides is False else ", unless it tells the kubelet so"
        message = (
            f"the runtime uses {theirs}, so pods cannot start with {config.show(name)}{unless}"
        )
        yield Problem("cgroup-driver-mismatch", (name,), message, fix, certain=decides is False)
    elif config.setting(name):
        message = f"{config.show(name)} has no effect: the kubelet follows the runtime to {theirs}"
        yield Problem("value-ignored", (name,), message, fix)


def _missing(config: Subject) -> Problems:
    ours, decides = _configured_driver(config), _runtime_decides(config)
    theirs = config.host.runtime_cgroup_driver or ours
    drivers = {ours, theirs} if decides is None else {theirs if decides else ours}
    for field, by_driver in cgroups_named(config).items():
        paths = [path for driver, path in by_driver.items() if driver in drivers]
        if paths and all((config.host.cgroups or {}).get(path) is False for path in paths):
            yield Problem(
                "cgroup-missing",
                (field,),
                f"{field} stands for the cgroup {quote(paths[0])}, which this host does not have",
                "Create it at boot, with every controller: the kubelet does not create it.",
            )
