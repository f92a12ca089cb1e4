"""Rules on one field at a time: ranges, and words from a fixed list."""

import re
from typing import NamedTuple

from kubedial.engine.release import Release
from kubedial.engine.rules.subject import Problem, Problems, Subject
from kubedial.engine.rules.wording import choose, in_bytes, quantity_fix, quote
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


def check(config: Subject) -> Problems:
    yield from _ranges(config)
    yield from _choices(config)
    yield from _crash_loop_cap(config)
    yield from _ids_per_pod(config)
    yield from _throttling_factor(config)
    yield from _log_size(config)
    yield from _hidden_metrics(config)
    if config["runOnce"] and config.within("1.32-"):
        yield Problem(
            "value-not-allowed", ("runOnce",), "runOnce is refused from 1.32", "Remove it."
        )


def out_of_range(config: Subject, name: str, allowed: str, *also: str) -> Problem:
    return Problem(
        "value-out-of-range",
        (name, *also),
        f"{name} is {quote(config[name])}, but must be {allowed}",
        "Correct it, or remove it to get the default.",
    )


def not_allowed(config: Subject, name: str, words: list[str]) -> Problem:
    message = f"{name} cannot be {quote(config[name])}"
    return Problem("value-not-allowed", (name,), message, choose(config[name], words))


def _ranges(config: Subject) -> Problems:
    for limits in _NUMBERS:
        if _outside(config, limits, config[limits.field]):
            allowed = f"{limits.lowest} or more"
            if limits.highest is not None:
                allowed = f"between {limits.lowest} and {limits.highest}"
            yield out_of_range(config, limits.field, allowed)
    for limits in _DURATIONS:
        if _outside(config, limits, config.duration(limits.field)):
            lowest = format_duration(limits.lowest)
            allowed = "more than 0s" if limits.lowest == 1 else f"{lowest} or more"
            if limits.highest is not None:
                allowed = f"between {lowest} and {format_duration(limits.highest)}"
            yield out_of_range(config, limits.field, allowed)


def _outside(config: Subject, limits: _Range, value: int | None) -> bool:
    if value is None or limits.lowest <= value <= (limits.highest or value):
        return False
    return config[limits.field] is not None and config.within(limits.releases)


def _choices(config: Subject) -> Problems:
    for choice in _CHOICES:
        value, words = config[choice.field], choice.words.split()
        if value is None or value in words or (value == "" and choice.may_be_empty):
            continue
        if config.within(choice.releases):
            yield not_allowed(config, choice.field, words)


def _crash_loop_cap(config: Subject) -> Problems:
    name = "crashLoopBackOff.maxContainerRestartPeriod"
    # The kubelet compares whole milliseconds.
    if config[name] is not None and not SECOND <= config.duration(name) < 5 * MINUTE + MILLISECOND:
        yield out_of_range(config, name, "between 1s and 5m")


def _ids_per_pod(config: Subject) -> Problems:
    name, gate = "userNamespaces.idsPerPod", "UserNamespacesSupport"
    count = config[name]
    if count is not None and (count % _IDS_PER_POD_STEP or not 0 < count < 2**32):
        yield out_of_range(config, name, f"a positive multiple of {_IDS_PER_POD_STEP} below 2^32")
    elif config.gate(gate) and config.within("1.30-"):
        each = count if count and config.within("1.35-") else _IDS_PER_POD_STEP
        # The first range is the host's.
        if config["maxPods"] > (most := (2**32 - each) // each):
            yield Problem(
                "setting-conflict",
                ("maxPods", name, *config.gate_fields(gate)),
                f"{config.show('maxPods')} is more than the {most} pods that can have {each} "
                "user IDs each",
                f"Lower maxPods{f' or {name}' if each == count else ''}.",
            )


def _throttling_factor(config: Subject) -> Problems:
    factor = config["memoryThrottlingFactor"]
    if factor is not None and not 0 < factor <= 1:
        yield out_of_range(config, "memoryThrottlingFactor", "above 0 and at most 1")


def _log_size(config: Subject) -> Problems:
    name = "containerLogMaxSize"
    text = config[name]
    try:
        size = parse_quantity(text)
    except ValueError:
        message = f"{name} is {quote(text)}, which is not a quantity"
        yield Problem("quantity-invalid", (name,), message, quantity_fix(text))
        return
    if abs(size) >= 2**63 or not _stays_integer(text):
        message = f"{name} is {quote(text)}, which the kubelet cannot read as a whole number"
        example = in_bytes(size) if 1024 <= size < 2**40 else "50Mi"
        yield Problem("quantity-invalid", (name,), message, f"Write it as {example}.")


def _stays_integer(quantity: str) -> bool:
    """Go goes by the spelling: `1536Mi` and `1.5G` are integers to it, but `1.5Gi` is not."""
    match = re.fullmatch(r"[-+]?0*([0-9]*)\.?([0-9]*)(.*)", quantity)
    assert match
    whole, fraction, suffix = match[1] or "0", match[2], match[3]
    if suffix.endswith("i"):
        return not fraction and len(whole) + 3 * (1 + "KMGTPE".index(suffix[0])) <= 14
    return len(whole + fraction) <= 18 and parse_quantity(f"1{suffix}") >= 10 ** len(fraction)


def _hidden_metrics(config: Subject) -> Problems:
    name, release = "showHiddenMetricsForVersion", config.effective.release
    previous = str(Release(release.major, release.minor - 1))
    if config[name] not in ("", previous):
        yield Problem(
            "value-not-allowed",
            (name,),
            f"{name} is {quote(config[name])}, but kubelet {release} takes only {quote(previous)}",
            "Name the release before the kubelet's own, or remove the field.",
        )
