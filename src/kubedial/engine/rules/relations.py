"""Checks combinations of fields that are each valid alone."""

from kubedial.engine.rules.config_view import ConfigView, Violation, Violations
from kubedial.engine.rules.values import report_out_of_range
from kubedial.engine.scalars import SECOND


def check(config: ConfigView) -> Violations:
    yield from _check_image_collection(config)
    yield from _check_image_pulls(config)
    yield from _check_shutdown(config)
    yield from _check_system_cgroups(config)
    yield from _check_logs(config)
    yield from _check_api_rate(config)
    yield from _check_static_pod_polling(config)


def _check_image_collection(config: ConfigView) -> Violations:
    low, high = "imageGCLowThresholdPercent", "imageGCHighThresholdPercent"
    if config[low] >= config[high]:
        fix = "Set both: collection starts at the high threshold and stops at the low one."
        yield config.report("image-gc-order", low, f"must be below {config.show(high)}", fix, high)
    youngest, oldest = "imageMinimumGCAge", "imageMaximumGCAge"
    if 0 < config.duration(oldest) <= config.duration(youngest):
        what = f"must be above {config.show(youngest)}"
        fix = "Raise the maximum age, or lower the minimum."
        yield config.report("image-gc-order", oldest, what, fix, youngest)


def _check_image_pulls(config: ConfigView) -> Violations:
    parallel, serial = "maxParallelImagePulls", "serializeImagePulls"
    if (config[parallel] or 0) > 1 and config[serial]:
        what = f"needs {serial} to be false"
        fix = f"Set {serial} to false too. Only the --config file does that by default."
        yield config.report("setting-requires", parallel, what, fix, serial)
    allowlist = "preloadedImagesVerificationAllowlist"
    policy, wanted = "imagePullCredentialsVerificationPolicy", "NeverVerifyAllowlistedImages"
    if config[allowlist] and config[policy] not in ("", wanted):
        what = f"cannot be used with {config.show(policy)}"
        fix = f"Set the policy to {wanted}, or remove the list."
        yield Violation.about("setting-requires", allowlist, what, fix, policy)


def _check_shutdown(config: ConfigView) -> Violations:
    total, critical = "shutdownGracePeriod", "shutdownGracePeriodCriticalPods"
    by_priority, gate = "shutdownGracePeriodByPodPriority", "GracefulNodeShutdown"
    positive = [name for name in (total, critical) if config.duration(name) > 0]
    if positive and config[by_priority]:
        fix = f"Keep either the list, or {total} and {critical}."
        yield Violation.conflict(by_priority, positive[0], fix)
    if not config.is_gate_on(gate):
        return
    # A positive period is fatal with the gate off too, so only the others depend on it.
    on_gate = () if positive else config.gate_fields(gate)
    too_short = [name for name in (total, critical) if 0 != config.duration(name) < SECOND]
    for name in too_short:
        yield report_out_of_range(config, name, "either 0s, or 1s or more", *on_gate)
    if not too_short and config.duration(critical) > config.duration(total):
        what = f"is longer than {config.show(total)}"
        fix = f"Raise {total}: it is the total, and critical pods get the last part of it."
        yield config.report("shutdown-order", critical, what, fix, total)


def _check_system_cgroups(config: ConfigView) -> Violations:
    if config["systemCgroups"]:
        fix = 'Set cgroupRoot, for example to "/".'
        yield from config.check_needed("systemCgroups", "cgroupRoot", fix)
    if config["systemCgroups"] == "/":
        what = "cannot be the root cgroup"
        fix = "Name one below it, such as /system.slice, or remove the field."
        yield Violation.about("value-not-allowed", "systemCgroups", what, fix)


def _check_logs(config: ConfigView) -> Violations:
    if config["enableSystemLogQuery"]:
        fix = "Turn both on, or both off."
        yield from config.check_needed("enableSystemLogQuery", "enableSystemLogHandler", fix)
    if config["logging.vmodule"] and config["logging.format"] == "json":
        what = "works only with the text format"
        fix = "Remove it, or set logging.format to text."
        yield Violation.about("setting-conflict", "logging.vmodule", what, fix, "logging.format")


def _check_api_rate(config: ConfigView) -> Violations:
    rate, burst = "kubeAPIQPS", "kubeAPIBurst"
    if config[rate] > 0 and config[burst] == 0:
        yield Violation(
            "setting-requires",
            (burst, rate),
            f"{config.show(rate)} needs {burst} to be above 0",
            f"Set {burst} to at least the rate.",
        )


def _check_static_pod_polling(config: ConfigView) -> Violations:
    if config["staticPodPath"] and config.duration("fileCheckFrequency") <= 0:
        yield report_out_of_range(config, "fileCheckFrequency", "more than 0s", "staticPodPath")
