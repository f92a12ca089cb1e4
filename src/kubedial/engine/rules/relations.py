"""Rules between fields that are each valid alone."""

from kubedial.engine.rules.subject import Problem, Problems, Subject
from kubedial.engine.rules.values import out_of_range
from kubedial.engine.scalars import SECOND


def check(config: Subject) -> Problems:
    yield from _image_collection(config)
    yield from _image_pulls(config)
    yield from _shutdown(config)
    yield from _system_cgroups(config)
    yield from _logs(config)
    yield from _api_rate(config)
    yield from _file_checks(config)


def _image_collection(config: Subject) -> Problems:
    low, high = "imageGCLowThresholdPercent", "imageGCHighThresholdPercent"
    if config[low] >= config[high]:
        yield Problem(
            "image-gc-order",
            (low, high),
            f"{config.show(low)} must be below {config.show(high)}",
            "Set both: collection starts at the high threshold and stops at the low one.",
        )
    youngest, oldest = "imageMinimumGCAge", "imageMaximumGCAge"
    if 0 < config.duration(oldest) <= config.duration(youngest):
        yield Problem(
            "image-gc-order",
            (oldest, youngest),
            f"{config.show(oldest)} must be above {config.show(youngest)}",
            "Raise the maximum age, or lower the minimum.",
        )


def _image_pulls(config: Subject) -> Problems:
    parallel, serial = "maxParallelImagePulls", "serializeImagePulls"
    if (config[parallel] or 0) > 1 and config[serial]:
        yield Problem(
            "setting-requires",
            (parallel, serial),
            f"{config.show(parallel)} needs {serial} to be false",
            f"Set {serial} to false beside it. That is implied only in the --config file.",
        )
    allowlist = "preloadedImagesVerificationAllowlist"
    policy, wanted = "imagePullCredentialsVerificationPolicy", "NeverVerifyAllowlistedImages"
    if config[allowlist] and config[policy] not in ("", wanted):
        yield Problem(
            "setting-requires",
            (allowlist, policy),
            f"{allowlist} does not go with {config.show(policy)}",
            f"Set the policy to {wanted}, or remove the list.",
        )


def _shutdown(config: Subject) -> Problems:
    total, critical = "shutdownGracePeriod", "shutdownGracePeriodCriticalPods"
    by_priority, gate = "shutdownGracePeriodByPodPriority", "GracefulNodeShutdown"
    positive = [name for name in (total, critical) if config.duration(name) > 0]
    if positive and config[by_priority]:
        yield Problem(
            "setting-conflict",
            (by_priority, positive[0]),
            f"{by_priority} cannot be used together with {positive[0]}",
            f"Keep either the list, or {total} and {critical}.",
        )
    if not config.gate(gate):
        return
    # A positive period is fatal with the gate off too, so only the others depend on it.
    on_gate = () if positive else config.gate_fields(gate)
    too_short = [name for name in (total, critical) if 0 != config.duration(name) < SECOND]
    for name in too_short:
        yield out_of_range(config, name, "either 0s, or 1s or more", *on_gate)
    if not too_short and config.duration(critical) > config.duration(total):
        yield Problem(
            "shutdown-order",
            (critical, total),
            f"{config.show(critical)} is longer than {config.show(total)}",
            f"Raise {total}: it is the whole time, and critical pods get the last part of it.",
        )


def _system_cgroups(config: Subject) -> Problems:
    if config["systemCgroups"] and not config["cgroupRoot"]:
        yield Problem(
            "setting-requires",
            ("systemCgroups", "cgroupRoot"),
            "systemCgroups needs cgroupRoot, which is not set",
            'Set cgroupRoot, for example to "/".',
        )
    if config["systemCgroups"] == "/":
        yield Problem(
            "value-not-allowed",
            ("systemCgroups",),
            "systemCgroups cannot be the root cgroup",
            "Name one below it, such as /system.slice, or remove the field.",
        )


def _logs(config: Subject) -> Problems:
    if config["enableSystemLogQuery"] and not config["enableSystemLogHandler"]:
        yield Problem(
            "setting-requires",
            ("enableSystemLogQuery", "enableSystemLogHandler"),
            "enableSystemLogQuery needs enableSystemLogHandler, which is false",
            "Turn both on, or both off.",
        )
    if config["logging.vmodule"] and config["logging.format"] == "json":
        yield Problem(
            "setting-conflict",
            ("logging.vmodule", "logging.format"),
            "logging.vmodule works only with the text format",
            "Remove it, or set logging.format to text.",
        )


def _api_rate(config: Subject) -> Problems:
    rate, burst = "kubeAPIQPS", "kubeAPIBurst"
    if config[rate] > 0 and config[burst] == 0:
        yield Problem(
            "setting-requires",
            (burst, rate),
            f"{config.show(rate)} needs {burst} to be above 0",
            f"Set {burst} to at least the rate.",
        )


def _file_checks(config: Subject) -> Problems:
    if config["staticPodPath"] and config.duration("fileCheckFrequency") <= 0:
        yield out_of_range(config, "fileCheckFrequency", "more than 0s", "staticPodPath")
