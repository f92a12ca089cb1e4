"""Warns of values that the kubelet accepts, but with which the node can hardly work.

The bounds lie well beyond what kubeadm and the vendors set. Zero and negative values stand for a
default or for "off", and are left to other rules.
"""

from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

from kubedial.engine.rules.config_view import ConfigView, Violation, Violations
from kubedial.engine.rules.eviction import DISABLED, SIGNALS
from kubedial.engine.scalars import parse_duration, parse_quantity

VALUE_RUINOUS = "value-ruinous"


class _Bound(NamedTuple):
    field: str
    limit: str
    """The most extreme value that gives no warning."""
    effect: str
    """What a value beyond the limit does."""
    read: Callable[[str], Fraction | int] = parse_quantity


def _duration(field: str, limit: str, effect: str) -> _Bound:
    return _Bound(field, limit, effect, parse_duration)


_THROTTLED = "pods wait for their Secrets, ConfigMaps and tokens, and their status lags"
_FLOODS = "the kubelet floods the API server"
_WASTES_CPU = "the kubelet wastes CPU time on this loop"
_LOWEST = (
    _Bound("kubeAPIQPS", "5", _THROTTLED),
    _Bound("kubeAPIBurst", "10", _THROTTLED),
    _Bound("registryBurst", "2", "pods that start together fail to pull their images"),
    _Bound("maxPods", "4", "the node's own DaemonSets take every slot"),
    _Bound("podPidsLimit", "64", "pods cannot start, or cannot start processes and threads"),
    _Bound("maxOpenFiles", "1024", "the kubelet runs out of files and sockets"),
    _Bound("nodeLeaseDurationSeconds", "4", _FLOODS),
    _Bound("containerLogMaxSize", "100Ki", "logs are rotated away before anyone can read them"),
    _Bound("imageGCHighThresholdPercent", "10", "every unused image is deleted at once"),
    _Bound("memoryThrottlingFactor", "0.3", "containers stall far below their memory limit"),
    _duration(
        "runtimeRequestTimeout", "10s", "calls to the runtime time out, so pods cannot start"
    ),
    _duration("nodeStatusUpdateFrequency", "1s", _FLOODS),
    _duration("nodeStatusReportFrequency", "1s", _FLOODS),
    _duration("authentication.webhook.cacheTTL", "1s", _FLOODS),
    _duration("authorization.webhook.cacheAuthorizedTTL", "1s", _FLOODS),
    _duration("syncFrequency", "1s", _WASTES_CPU),
    _duration("fileCheckFrequency", "1s", _WASTES_CPU),
    _duration("httpCheckFrequency", "1s", _WASTES_CPU),
    _duration("cpuManagerReconcilePeriod", "1s", _WASTES_CPU),
    _duration("volumeStatsAggPeriod", "1s", _WASTES_CPU),
)
_HIGHEST = (
    _Bound(
        "nodeLeaseDurationSeconds",
        "120",
        "the lease is renewed only after a quarter of that, and the control plane by default "
        "marks a silent node as not ready after 40 to 50 seconds",
    ),
    _Bound("oomScoreAdj", "0", "the kernel kills the kubelet before the pods when memory runs out"),
    _Bound("logging.verbosity", "6", "the log of every request fills the journal"),
    _duration(
        "nodeStatusUpdateFrequency",
        "1m",
        "the cluster takes that long to learn that the node is ready again, or under pressure",
    ),
    _duration("syncFrequency", "1h", "pods keep old Secrets, and tokens that have expired"),
    _duration("containerLogMonitorInterval", "1h", "a container's log can fill the disk"),
    _duration(
        "evictionPressureTransitionPeriod",
        "1h",
        "a moment of pressure keeps new pods off the node for that long",
    ),
)
_DAEMONS_FAIL = "the daemons in its cgroup are killed or cannot start"
_LOWEST_ENFORCED = [
    (f"{owner}-reserved", _Bound(f"{owner}Reserved.{resource}", limit, _DAEMONS_FAIL))
    for owner in ("kube", "system")
    for resource, limit in (("memory", "100Mi"), ("pid", "100"))
]
_HIGHEST_THRESHOLD_PERCENT = 50


def check(config: ConfigView) -> Violations:
    entries = config["enforceNodeAllocatable"]
    enforced = [bound for entry, bound in _LOWEST_ENFORCED if entry in entries]
    for bound in (*_LOWEST, *enforced):
        if 0 < _read_amount(config, bound) < bound.read(bound.limit):
            yield _report(config, bound.field, "low", bound.effect, f"at least {bound.limit}")
    for bound in _HIGHEST:
        if _read_amount(config, bound) > bound.read(bound.limit):
            yield _report(config, bound.field, "high", bound.effect, f"at most {bound.limit}")
    yield from _check_thresholds(config)


def _read_amount(config: ConfigView, bound: _Bound) -> Fraction | int:
    """Return the field's value, or zero if it is malformed or nobody set it."""
    try:
        return bound.read(str(config[bound.field])) if config.setting(bound.field) else 0
    except ValueError:
        return 0


def _check_thresholds(config: ConfigView) -> Violations:
    for field in ("evictionHard", "evictionSoft"):
        for signal, text in config[field].items():
            if signal not in SIGNALS or text in DISABLED or not text.endswith("%"):
                continue
            name = f"{field}.{signal}"
            percent = _read_amount(config, _Bound(name, "", "", lambda t: parse_quantity(t[:-1])))
            if _HIGHEST_THRESHOLD_PERCENT < percent <= 100:
                effect = "pods are evicted while most of the resource is free"
                yield _report(config, name, "high", effect, "the share that must stay free")


def _report(config: ConfigView, name: str, side: str, effect: str, advice: str) -> Violation:
    what = f"is legal, but too {side}: {effect}"
    return config.report(VALUE_RUINOUS, name, what, f"Set it to {advice}.")
