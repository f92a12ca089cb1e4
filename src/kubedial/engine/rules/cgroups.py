"""Checks the host's cgroup version and driver, and the cgroups that must exist."""

from kubedial.engine.effective import Effective
from kubedial.engine.facts import HostFacts
from kubedial.engine.rules.config_view import ConfigView, Violation, Violations
from kubedial.engine.rules.reservations import enforced_cgroup_fields
from kubedial.engine.rules.wording import quote

_DRIVER_GATE = "KubeletCgroupDriverFromCRI"
_MAX_DEPTH = 128  # A slice's name contains those of all its ancestors, in 255 bytes.


def check(config: ConfigView) -> Violations:
    if config.host.cgroup_version == 1:
        yield from _check_version_one(config)
    yield from _check_driver(config)
    yield from _check_missing(config)


def list_cgroups(config: ConfigView) -> dict[str, dict[str, str]]:
    """Return each field's cgroup path under each driver, since the runtime may choose either."""
    fields = ["cgroupRoot", *enforced_cgroup_fields(config)] if config["cgroupsPerQOS"] else []
    named = {}
    for field in fields:
        parts = [part for part in config[field].split("/") if part]
        if not parts:
            continue
        slices = parts if field == "cgroupRoot" else parts[-1].removesuffix(".slice").split("-")
        named[field] = {"cgroupfs": "/" + "/".join(parts), "systemd": _make_slice_path(slices)}
    return named


def list_pods_cgroups(effective: Effective) -> tuple[str, ...]:
    """Return the path of the pods' cgroup under each driver, the configured driver first."""
    config = ConfigView(effective)
    parts = [*filter(None, config["cgroupRoot"].split("/")), "kubepods"]
    paths = (_make_slice_path(parts), "/" + "/".join(parts))
    return paths if _read_driver(config) == "systemd" else paths[::-1]


def list_reservation_cgroups(effective: Effective, facts: HostFacts) -> dict[str, str]:
    """Return each enforced reservation's cgroup, under the driver that the kubelet will use."""
    config, theirs = ConfigView(effective, facts), facts.runtime_cgroup_driver
    driver = theirs if theirs and _is_driver_from_runtime(config) else _read_driver(config)
    return {
        field.removesuffix("Cgroup"): by_driver[driver]
        for field, by_driver in list_cgroups(config).items()
        if field != "cgroupRoot"
    }


def _make_slice_path(parts: list[str]) -> str:
    """Return systemd's path for nested slices: `a`, `b` is at /a.slice/a-b.slice."""
    parts = [part.replace("-", "_") for part in parts[:_MAX_DEPTH]]
    return "".join(f"/{'-'.join(parts[: depth + 1])}.slice" for depth in range(len(parts)))


def _check_version_one(config: ConfigView) -> Violations:
    for name, refused, fix, releases in (
        ("failCgroupV1", True, "Set it to false, or move the host to cgroup v2.", "all"),
        ("singleProcessOOMKill", False, "Remove it.", "all"),
        ("memorySwap.swapBehavior", "LimitedSwap", "Use NoSwap on such hosts.", "1.30-"),
    ):
        if config[name] == refused and config.is_release_in(releases):
            what = "is refused on this host, which has cgroup v1"
            yield config.report("cgroup-v1", name, what, fix)


def _read_driver(config: ConfigView) -> str:
    return "systemd" if config["cgroupDriver"] == "systemd" else "cgroupfs"


def _is_driver_from_runtime(config: ConfigView) -> bool | None:
    """Return whether the kubelet takes the driver from the runtime, or None if that is unknown."""
    return config.is_gate_on(_DRIVER_GATE) and config.host.runtime_reports_cgroup_driver


def _check_driver(config: ConfigView) -> Violations:
    theirs, decides = config.host.runtime_cgroup_driver, _is_driver_from_runtime(config)
    if not theirs or theirs == _read_driver(config):
        return
    name, fix = "cgroupDriver", f"Set cgroupDriver to {theirs}."
    if not decides:
        unless = (
            "" if decides is False else ", unless the runtime reports its driver to the kubelet"
        )
        message = (
            f"the runtime uses {theirs}, so pods cannot start with {config.show(name)}{unless}"
        )
        yield Violation("cgroup-driver-mismatch", (name,), message, fix, certain=decides is False)
    elif config.setting(name):
        what = f"has no effect: the runtime's driver, {theirs}, is used"
        yield config.report("value-ignored", name, what, fix)


def _check_missing(config: ConfigView) -> Violations:
    ours, decides = _read_driver(config), _is_driver_from_runtime(config)
    theirs = config.host.runtime_cgroup_driver or ours
    drivers = {ours, theirs} if decides is None else {theirs if decides else ours}
    for field, by_driver in list_cgroups(config).items():
        paths = [path for driver, path in by_driver.items() if driver in drivers]
        if paths and all((config.host.cgroups or {}).get(path) is False for path in paths):
            what = f"refers to the cgroup {quote(paths[0])}, which this host does not have"
            fix = "Create it at boot, with every controller: the kubelet does not create it."
            yield Violation.about("cgroup-missing", field, what, fix)
