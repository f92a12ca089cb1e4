"""Warns of values that the kubelet uses, but that another value keeps from ever acting.

Unlike `value-ignored`, this holds no rollout: such a value does no harm to a running node, and may
be there for the nodes whose own settings let it act.
"""

from fractions import Fraction
from typing import Any, NamedTuple

from kubedial.engine.fieldpaths import parse_path
from kubedial.engine.rules.config_view import ConfigView, Violation, Violations
from kubedial.engine.rules.eviction import DISABLED, SIGNALS
from kubedial.engine.rules.wording import format_bytes
from kubedial.engine.scalars import parse_quantity

NEVER_ACTS = "value-never-acts"

_THRESHOLDS = ("evictionHard", "evictionSoft")
_GC_START = "imageGCHighThresholdPercent"


class _Switch(NamedTuple):
    field: str
    off: Any
    """The value with which `dependents` do nothing."""
    dependents: tuple[str, ...]


_AUTHORIZATION_CACHES = ("cacheAuthorizedTTL", "cacheUnauthorizedTTL")
_SWITCHES = (
    _Switch("topologyManagerPolicy", "none", ("topologyManagerScope",)),
    _Switch("cpuManagerPolicy", "none", ("cpuManagerReconcilePeriod",)),
    _Switch("cpuCFSQuota", False, ("cpuCFSQuotaPeriod",)),
    _Switch("cgroupsPerQOS", False, ("podPidsLimit", "qosReserved")),
    _Switch("registryPullQPS", 0, ("registryBurst",)),
    _Switch("registerNode", False, ("registerWithTaints",)),
    _Switch("healthzPort", 0, ("healthzBindAddress",)),
    _Switch("staticPodURL", "", ("staticPodURLHeader", "httpCheckFrequency")),
    _Switch("enableServer", False, ("port", "tlsCipherSuites", "tlsMinVersion")),
    _Switch("enableProfilingHandler", False, ("enableContentionProfiling",)),
    _Switch("logging.format", "text", ("logging.options.json.splitStream",)),
    _Switch("logging.format", "json", ("logging.options.text.splitStream",)),
    _Switch("tlsMinVersion", "VersionTLS13", ("tlsCipherSuites",)),
    _Switch("authentication.webhook.enabled", False, ("authentication.webhook.cacheTTL",)),
    _Switch(
        "authorization.mode",
        "AlwaysAllow",
        tuple(f"authorization.webhook.{name}" for name in _AUTHORIZATION_CACHES),
    ),
    _Switch(
        "enableDebuggingHandlers", False, ("enableContentionProfiling", "enableSystemLogQuery")
    ),
    _Switch(
        "localStorageCapacityIsolation",
        False,
        ("kubeReserved.ephemeral-storage", "systemReserved.ephemeral-storage"),
    ),
)


def check(config: ConfigView) -> Violations:
    yield from _check_switches(config)
    yield from _check_pod_limits(config)
    yield from _check_swap(config)
    yield from _check_memory_throttling(config)
    yield from _check_soft_thresholds(config)
    yield from _check_missing_thresholds(config)
    yield from _check_image_collection(config)
    yield from _check_grace_periods(config)
    yield from _check_status_reports(config)


def _is_chosen(config: ConfigView, name: str) -> bool:
    """Return True if a field is set to other than its default. Generated files list every field."""
    field = config.schema.field(parse_path(name))
    return bool(field and config[name] and config[name] != field.default and config.setting(name))


def _check_switches(config: ConfigView) -> Violations:
    for field, off, dependents in _SWITCHES:
        for name in dependents if config[field] == off else ():
            if _is_chosen(config, name):
                what = f"has no effect with {config.show(field)}"
                fix = f"Change {field}, or remove {name}."
                yield Violation.about(NEVER_ACTS, name, what, fix, field)


def _check_pod_limits(config: ConfigView) -> Violations:
    """The lower of the two limits counts."""
    per_core, most, cpus = config["podsPerCore"], config["maxPods"], len(config.host.cpus or ())
    if 0 < most <= per_core:
        what = f"never acts: {config.show('maxPods')} is reached first, even with one CPU"
        yield config.report(NEVER_ACTS, "podsPerCore", what, "Lower it, or remove it.", "maxPods")
    elif 0 < per_core * cpus < most and _is_chosen(config, "maxPods"):
        what = (
            f"is never reached: {config.show('podsPerCore')} allows {per_core * cpus} on this host"
        )
        fix = "Raise podsPerCore, or set it to 0."
        yield config.report(NEVER_ACTS, "maxPods", what, fix, "podsPerCore")


def _check_swap(config: ConfigView) -> Violations:
    name = "memorySwap.swapBehavior"
    if config[name] in ("LimitedSwap", "UnlimitedSwap") and config["failSwapOn"]:
        what = f"never acts: with {config.show('failSwapOn')} the kubelet runs only without swap"
        fix = f"Set failSwapOn to false, or remove {name}."
        yield config.report(NEVER_ACTS, name, what, fix, "failSwapOn")


def _check_memory_throttling(config: ConfigView) -> Violations:
    name, gate = "memoryThrottlingFactor", "MemoryQoS"
    # 0.8 was the default up to 1.26, and files that were generated then still have it.
    if _is_chosen(config, name) and config[name] not in (0.8, 0.9) and not config.is_gate_on(gate):
        what = f"has no effect while the feature gate {gate} is off"
        fix = f"Set featureGates.{gate} to true, or remove {name}."
        yield Violation.about(NEVER_ACTS, name, what, fix, *config.gate_fields(gate))


class _Threshold(NamedTuple):
    amount: Fraction
    is_percent: bool


def _read_threshold(config: ConfigView, field: str, signal: str) -> _Threshold | None:
    """Return a threshold that is on and well formed."""
    text = config[field].get(signal, "0%")
    try:
        amount = parse_quantity(text.removesuffix("%"))
    except ValueError:
        return None
    return None if text in DISABLED or amount <= 0 else _Threshold(amount, text.endswith("%"))


def _read_percent(config: ConfigView, threshold: _Threshold, signal: str) -> Fraction | None:
    """Return a threshold as a percentage. For an amount, that takes the host's capacity."""
    if threshold.is_percent:
        return threshold.amount
    capacity = _read_capacity(config, signal)
    return 100 * threshold.amount / capacity if capacity else None


def _read_capacity(config: ConfigView, signal: str) -> int | None:
    return {
        "memory.available": config.host.memory_bytes,
        "nodefs.available": config.host.ephemeral_storage_bytes,
        "pid.available": config.host.max_pids,
    }.get(signal)


def _check_soft_thresholds(config: ConfigView) -> Violations:
    for signal in (signal for signal in config["evictionSoft"] if signal in SIGNALS):
        hard, soft = (_read_threshold(config, field, signal) for field in _THRESHOLDS)
        if not (hard and soft):
            continue
        hard_name, soft_name = (f"{field}.{signal}" for field in _THRESHOLDS)
        on_host = ""
        if hard.is_percent == soft.is_percent:
            is_behind = soft.amount <= hard.amount
        else:
            hard_share, soft_share = (_read_percent(config, each, signal) for each in (hard, soft))
            is_behind = bool(hard_share and soft_share and soft_share <= hard_share)
            capacity = _read_capacity(config, signal) or 0
            size = capacity if signal == "pid.available" else format_bytes(capacity >> 20 << 20)
            on_host = f"on this host, which has {size}, "
        if is_behind:
            what = f"never acts: {on_host}{config.show(hard_name)} evicts pods first"
            fix = "Make the soft threshold the larger one: each is the amount that must stay free."
            yield config.report(NEVER_ACTS, soft_name, what, fix, hard_name)


def _check_missing_thresholds(config: ConfigView) -> Violations:
    def has(field: str, signal: str) -> bool:
        return config[field].get(signal, "0%") not in DISABLED

    for signal in config["evictionSoftGracePeriod"]:
        if signal in SIGNALS and signal not in config["evictionSoft"]:
            name, soft = f"evictionSoftGracePeriod.{signal}", f"evictionSoft.{signal}"
            what = f"has no effect: {signal} has no soft threshold, and a hard one never waits"
            yield Violation.about(NEVER_ACTS, name, what, f"Add {soft}, or remove it.", soft)
    for signal in config["evictionMinimumReclaim"]:
        # The kubelet derives the thresholds of these signals from others.
        is_derived = signal.startswith(("containerfs.", "allocatableMemory."))
        is_chosen = signal in SIGNALS and _read_threshold(config, "evictionMinimumReclaim", signal)
        if is_chosen and not is_derived and not any(has(field, signal) for field in _THRESHOLDS):
            name = f"evictionMinimumReclaim.{signal}"
            what = f"has no effect: {signal} has no threshold"
            fix = f"Add evictionHard.{signal}, or remove it."
            yield Violation.about(NEVER_ACTS, name, what, fix, f"evictionHard.{signal}")
    name = "evictionMaxPodGracePeriod"
    if config[name] > 0 and not config["evictionSoft"]:
        what = "has no effect: it applies only to soft thresholds, and there is none"
        fix = "Add one to evictionSoft, or remove it. A hard threshold gives pods no time to stop."
        yield Violation.about(NEVER_ACTS, name, what, fix, "evictionSoft")


def _check_image_collection(config: ConfigView) -> Violations:
    """Report the first disk threshold that is crossed before collection starts."""
    start = config[_GC_START]
    if not 0 < start < 100:  # 100 turns collection off on purpose.
        return
    for signal, condition in (
        ("imagefs.available", ""),
        ("nodefs.available", ", if the images are on that file system"),
    ):
        for field in _THRESHOLDS:
            threshold = _read_threshold(config, field, signal)
            free = threshold and _read_percent(config, threshold, signal)
            if not free or free >= 100:
                continue
            is_tie = start + free == 100 and not condition and start != 85  # The defaults tie.
            if start + free > 100 or is_tie:
                name, used = f"{field}.{signal}", int(100 - free)
                what = (
                    f"comes too late: {config.show(name)} puts the node under disk pressure "
                    f"at {used}% use{condition}"
                )
                fix = f"Set {_GC_START} below {used}, or lower that threshold."
                yield config.report(NEVER_ACTS, _GC_START, what, fix, name)
                return


def _check_grace_periods(config: ConfigView) -> Violations:
    name = "evictionMaxPodGracePeriod"
    if config[name] < 0:
        what = "does not leave a pod its own grace period: the kubelet kills it almost at once"
        yield config.report(NEVER_ACTS, name, what, "Write the most seconds that a pod may take.")
    name = "evictionPressureTransitionPeriod"
    if config.duration(name) < 0:
        what = "is negative, so the node's pressure conditions can flap"
        yield config.report(NEVER_ACTS, name, what, "Write a period such as 5m.")
    total, critical = "shutdownGracePeriod", "shutdownGracePeriodCriticalPods"
    if 0 < config.duration(critical) == config.duration(total):
        what = f"is all of {config.show(total)}, so ordinary pods get no time to stop"
        fix = f"Raise {total}: it is the total, and critical pods get the last part of it."
        yield config.report(NEVER_ACTS, critical, what, fix, total)
    name = "shutdownGracePeriodByPodPriority"
    priorities = [each["priority"] for each in config[name]]
    if any(each["shutdownGracePeriodSeconds"] < 0 for each in config[name]):
        what = "has a negative period, which gives pods no time and shortens the shutdown"
        yield Violation.about(NEVER_ACTS, name, what, "Write the seconds that the pods may take.")
    if len(set(priorities)) < len(priorities):
        what = "has a priority twice, and only one of its periods applies to pods"
        yield Violation.about(NEVER_ACTS, name, what, "Keep one entry for each priority.")


def _check_status_reports(config: ConfigView) -> Violations:
    report, update = "nodeStatusReportFrequency", "nodeStatusUpdateFrequency"
    if 0 < config.duration(report) < config.duration(update) and config.setting(report):
        what = f"is never reached: the status is computed only every {config.show(update)}"
        yield config.report(NEVER_ACTS, report, what, f"Lower {update} too, or remove it.", update)
