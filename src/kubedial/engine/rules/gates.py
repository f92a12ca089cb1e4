"""Checks feature gates, and the settings that need one."""

from kubedial.engine.fieldpaths import format_path
from kubedial.engine.loading.defaults import GATED_DEFAULTS
from kubedial.engine.release import Release
from kubedial.engine.rules.config_view import ConfigView, Violation, Violations
from kubedial.engine.rules.wording import quote
from kubedial.engine.scalars import MILLISECOND
from kubedial.engine.schema import RELEASES, gate_releases, read_gates
from kubedial.engine.words import find_nearest

# Fields that need a gate as soon as they are not zero or empty.
_GATED = {
    "crashLoopBackOff.maxContainerRestartPeriod": "KubeletCrashLoopBackOffMax",
    "cpuManagerPolicyOptions": "CPUManagerPolicyOptions",
    "defaultPodSysctls": "DefaultPodSysctls",
    "enableSystemLogQuery": "NodeLogQuery",
    "imageMaximumGCAge": "ImageMaximumGCAge",
    "imagePullCredentialsVerificationPolicy": "KubeletEnsureSecretPulledImages",
    "logging.options.json.infoBufferSize": "LoggingAlphaOptions",
    "logging.options.json.splitStream": "LoggingAlphaOptions",
    "logging.options.text.infoBufferSize": "LoggingAlphaOptions",
    "logging.options.text.splitStream": "LoggingAlphaOptions",
    "memorySwap.swapBehavior": "NodeSwap",
    "preloadedImagesVerificationAllowlist": "KubeletEnsureSecretPulledImages",
    "serverTLSBootstrap": "RotateKubeletServerCertificate",
    "shutdownGracePeriodByPodPriority": "GracefulNodeShutdownBasedOnPodPriority",
    "topologyManagerPolicyOptions": "TopologyManagerPolicyOptions",
}


def check(config: ConfigView) -> Violations:
    for name, value in config["featureGates"].items():
        yield from _check_named_gate(config, name, value)
    yield from _check_prerequisites(config)
    yield from _check_gated_fields(config)
    yield from _check_gated_values(config)


def _check_named_gate(config: ConfigView, name: str, value: bool) -> Violations:
    field, gate = f"featureGates.{name}", config.schema.gates.get(name)
    if gate is None:
        yield _report_unknown(config, name)
    elif gate.locked and value != gate.default:
        yield Violation(
            "gate-locked",
            (field,),
            f"the feature gate {name} is locked to {quote(gate.default)} in {config.release}",
            "Remove it.",
        )
    elif config.release < RELEASES[-1] and name not in read_gates(_next_release(config.release)):
        yield Violation(
            "gate-removed-next",
            (field,),
            f"the feature gate {name} is removed in {_next_release(config.release)}, "
            "whose kubelet will not start with it",
            "Remove it before you upgrade.",
        )


def _next_release(release: Release) -> Release:
    return RELEASES[RELEASES.index(release) + 1]


def _report_unknown(config: ConfigView, name: str) -> Violation:
    releases = gate_releases(name)
    if not releases:
        guess = find_nearest(name, config.schema.gates)
        message = f"kubelet {config.release} has no feature gate {quote(name)}"
        fix = "Remove it: gates are dropped once their feature is stable."
        if guess and abs(len(guess) - len(name)) < 4:
            fix = f"Did you mean {guess}? Otherwise remove it."
    elif releases[0] > config.release:
        message = f"the feature gate {name} first appears in {releases[0]}"
        fix = f"Remove it for kubelet {config.release}."
    else:
        message = f"the feature gate {name} was removed in {_next_release(releases[-1])}"
        fix = "Remove it."
    # A release that is newer than our tables may have gates that the tables lack.
    certain = bool(releases) or config.effective.release == config.release
    return Violation("gate-unknown", (f"featureGates.{name}",), message, fix, certain)


def _check_prerequisites(config: ConfigView) -> Violations:
    for gate in config.schema.gates.values():
        for needed in gate.requires:
            if config.is_gate_on(gate.name) and not config.is_gate_on(needed):
                yield Violation(
                    "gate-prerequisite",
                    (*config.gate_fields(needed), *config.gate_fields(gate.name)),
                    f"the feature gate {gate.name} is on, and depends on {needed}, which is off",
                    f"Turn {needed} on, or {gate.name} off as well.",
                )


def _check_gated_fields(config: ConfigView) -> Violations:
    for name, gate in _GATED.items():
        if not config.is_gate_on(gate) and config[name] and config[name] not in ("0", "0s"):
            yield from config.check_gate(name, gate)
    for path, (gate, default) in GATED_DEFAULTS.items():
        name = format_path(path)
        if config.effective.gates.get(gate) and not config[name]:
            yield Violation(
                "value-missing",
                (name, *config.gate_fields(gate)),
                f"the feature gate {gate} is on, but {name} has no value",
                f"Set it (the default is {default}), or turn the gate off.",
            )


def _check_gated_values(config: ConfigView) -> Violations:
    def needs(name: str, gate: str) -> Violations:
        return config.check_gate(name, gate, config.show(name))

    if config.duration("cpuCFSQuotaPeriod") != 100 * MILLISECOND:
        yield from needs("cpuCFSQuotaPeriod", "CustomCPUCFSQuotaPeriod")
    for name in ("shutdownGracePeriod", "shutdownGracePeriodCriticalPods"):
        if config.duration(name) > 0:
            yield from needs(name, "GracefulNodeShutdown")
    if config["logging.format"] == "json":
        yield from needs("logging.format", "LoggingBetaOptions")
    if config["tracing"] is not None:
        yield from config.check_gate("tracing", "KubeletTracing")
    if config["memoryReservationPolicy"] == "TieredReservation":
        yield from needs("memoryReservationPolicy", "MemoryQoS")
    if config.is_release_in("1.37-") and config["memoryThrottlingFactor"] not in (None, 0.9):
        yield from needs("memoryThrottlingFactor", "MemoryQoS")
