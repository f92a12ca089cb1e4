"""Checks one field at a time: its range, or its value against a fixed list."""

import re
from collections.abc import Callable
from typing import NamedTuple

from kubedial.engine.release import Release
from kubedial.engine.rules.config_view import ConfigView, Violation, Violations
from kubedial.engine.rules.wording import format_bytes, quote, suggest_choice, suggest_quantity
from kubedial.engine.scalars import MILLISECOND, MINUTE, SECOND, format_duration, parse_quantity


class _Range(NamedTuple):
    field: str
    lowest: int
    highest: int | None = None
    releases: str = "all"


_NUMBERS = (
    _Range("containerLogMaxFiles", 2),
    _Range("containerLogMaxWorkers", 1),
    _Range("eventBurst", 0),
    _Range("eventRecordQPS", 0),
    _Range("healthzPort", 0, 65535),
    _Range("imageGCHighThresholdPercent", 0, 100),
    _Range("imageGCLowThresholdPercent", 0, 100),
    _Range("iptablesDropBit", 0, 31),
    _Range("iptablesMasqueradeBit", 0, 31),
    _Range("kubeAPIBurst", 0),
    _Range("kubeAPIQPS", 0),
    _Range("logging.verbosity", 0, 2**31 - 1),
    _Range("maxOpenFiles", 10),  # With fewer, the kubelet cannot even open its own sockets.
    _Range("maxParallelImagePulls", 1),
    _Range("maxPods", 0),
    _Range("nodeLeaseDurationSeconds", 1),
    _Range("nodeStatusMaxImages", -1),
    _Range("oomScoreAdj", -1000, 1000),
    _Range("podsPerCore", 0),
    _Range("port", 1, 65535),
    _Range("readOnlyPort", 0, 65535),
    _Range("registryBurst", 0),
    _Range("registryPullQPS", 0),
    _Range("tracing.samplingRatePerMillion", 0, 1_000_000),
)

_DURATIONS = (
    _Range("containerLogMonitorInterval", 3 * SECOND),
    _Range("cpuCFSQuotaPeriod", MILLISECOND, SECOND),
    _Range("imageMaximumGCAge", 0),
    _Range("imageMinimumGCAge", 0, releases="1.36-"),
    _Range("logging.flushFrequency", 1),
    _Range("runtimeRequestTimeout", MILLISECOND),  # The first call, at start, must succeed.
    _Range("syncFrequency", 1),
)


class _Choice(NamedTuple):
    field: str
    words: str
    may_be_empty: bool = False
    releases: str = "all"


_CHOICES = (
    _Choice("authorization.mode", "Webhook AlwaysAllow"),
    _Choice("configMapAndSecretChangeDetectionStrategy", "Watch Cache Get"),
    _Choice("cpuManagerPolicy", "none static"),
    _Choice("hairpinMode", "promiscuous-bridge hairpin-veth none"),
    _Choice(
        "imagePullCredentialsVerificationPolicy",
        "NeverVerify NeverVerifyPreloadedImages NeverVerifyAllowlistedImages AlwaysVerify",
        may_be_empty=True,
    ),
    _Choice("logging.format", "text json"),
    _Choice("memoryReservationPolicy", "None TieredReservation"),
    _Choice("memorySwap.swapBehavior", "LimitedSwap UnlimitedSwap", True, "-1.29"),
    _Choice("memorySwap.swapBehavior", "LimitedSwap NoSwap", True, "1.30-"),
    _Choice("tlsMinVersion", "VersionTLS10 VersionTLS11 VersionTLS12 VersionTLS13", True),
    _Choice("topologyManagerPolicy", "none best-effort restricted single-numa-node"),
    _Choice("topologyManagerScope", "container pod"),
)

_IDS_PER_POD_STEP = 65536


def check(config: ConfigView) -> Violations:
    yield from _check_ranges(config)
    yield from _check_choices(config)
    yield from _check_crash_loop_cap(config)
    yield from _check_ids_per_pod(config)
    yield from _check_throttling_factor(config)
    yield from _check_log_size(config)
    yield from _check_hidden_metrics(config)
    if config["runOnce"] and config.is_release_in("1.32-"):
        message = "kubelets from 1.32 on refuse runOnce"
        yield Violation("value-not-allowed", ("runOnce",), message, "Remove it.")


def report_out_of_range(config: ConfigView, name: str, allowed: str, *also: str) -> Violation:
    what = f"is {quote(config[name])}, but must be {allowed}"
    fix = "Correct it, or remove it to get the default."
    return Violation.about("value-out-of-range", name, what, fix, *also)


def report_bad_quantity(name: str, text: str) -> Violation:
    fix = suggest_quantity(text)
    return Violation.invalid("quantity-invalid", name, text, "is not a quantity", fix)


def report_not_allowed(config: ConfigView, name: str, words: list[str]) -> Violation:
    what = f"cannot be {quote(config[name])}"
    return Violation.about("value-not-allowed", name, what, suggest_choice(config[name], words))


def _check_ranges(config: ConfigView) -> Violations:
    for limits in _NUMBERS:
        yield from _check_range(config, limits, config[limits.field], str)
    for limits in _DURATIONS:
        yield from _check_range(config, limits, config.duration(limits.field), format_duration)


def _check_range(
    config: ConfigView, limits: _Range, value: int | None, show: Callable[[int], str]
) -> Violations:
    field, lowest, highest, releases = limits
    if value is None or lowest <= value <= (highest or value):
        return
    if config[field] is not None and config.is_release_in(releases):
        allowed = "more than 0s" if show(lowest) == "1ns" else f"{show(lowest)} or more"
        if highest is not None:
            allowed = f"between {show(lowest)} and {show(highest)}"
        yield report_out_of_range(config, field, allowed)


def _check_choices(config: ConfigView) -> Violations:
    for choice in _CHOICES:
        value, words = config[choice.field], choice.words.split()
        if value is None or value in words or (value == "" and choice.may_be_empty):
            continue
        if config.is_release_in(choice.releases):
            yield report_not_allowed(config, choice.field, words)


def _check_crash_loop_cap(config: ConfigView) -> Violations:
    name = "crashLoopBackOff.maxContainerRestartPeriod"
    # The kubelet compares whole milliseconds.
    if config[name] is not None and not SECOND <= config.duration(name) < 5 * MINUTE + MILLISECOND:
        yield report_out_of_range(config, name, "between 1s and 5m")


def _check_ids_per_pod(config: ConfigView) -> Violations:
    name, gate = "userNamespaces.idsPerPod", "UserNamespacesSupport"
    count = config[name]
    if count is not None and (count % _IDS_PER_POD_STEP or not 0 < count < 2**32):
        allowed = f"a positive multiple of {_IDS_PER_POD_STEP} below 2^32"
        yield report_out_of_range(config, name, allowed)
    elif config.is_gate_on(gate) and config.is_release_in("1.30-"):
        each = count if count and config.is_release_in("1.35-") else _IDS_PER_POD_STEP
        # The first range is the host's.
        if config["maxPods"] > (most := (2**32 - each) // each):
            what = f"is more than the {most} pods that can have {each} user IDs each"
            fix = f"Lower maxPods or {name}." if each == count else "Lower maxPods."
            also = (name, *config.gate_fields(gate))
            yield config.report("setting-conflict", "maxPods", what, fix, *also)


def _check_throttling_factor(config: ConfigView) -> Violations:
    factor = config["memoryThrottlingFactor"]
    if factor is not None and not 0 < factor <= 1:
        yield report_out_of_range(config, "memoryThrottlingFactor", "above 0 and at most 1")


def _check_log_size(config: ConfigView) -> Violations:
    name = "containerLogMaxSize"
    text = config[name]
    try:
        size = parse_quantity(text)
    except ValueError:
        yield report_bad_quantity(name, text)
        return
    if abs(size) >= 2**63 or not _is_go_integer(text):
        why = "the kubelet cannot read as a whole number"
        example = format_bytes(size) if 1024 <= size < 2**40 else "50Mi"
        yield Violation.invalid("quantity-invalid", name, text, why, f"Write it as {example}.")


def _is_go_integer(quantity: str) -> bool:
    """Return True if Go reads this as an integer: it does `1536Mi` and `1.5G`, but not `1.5Gi`."""
    match = re.fullmatch(r"[-+]?0*([0-9]*)\.?([0-9]*)(.*)", quantity)
    assert match
    whole, fraction, suffix = match[1] or "0", match[2], match[3]
    if suffix.endswith("i"):
        return not fraction and len(whole) + 3 * (1 + "KMGTPE".index(suffix[0])) <= 14
    return len(whole + fraction) <= 18 and parse_quantity(f"1{suffix}") >= 10 ** len(fraction)


def _check_hidden_metrics(config: ConfigView) -> Violations:
    name, release = "showHiddenMetricsForVersion", config.effective.release
    previous = str(Release(release.major, release.minor - 1))
    if config[name] not in ("", previous):
        what = f"is {quote(config[name])}, but kubelet {release} takes only {quote(previous)}"
        fix = "Name the release before the kubelet's own, or remove the field."
        yield Violation.about("value-not-allowed", name, what, fix)
