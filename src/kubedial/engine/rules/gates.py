"""Rules on feature gates, and on the settings that need one."""

from kubedial.engine.defaults import GATED_DEFAULTS
from kubedial.engine.diagnoses import nearest
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.release import Release
from kubedial.engine.rules.subject import Problem, Problems, Subject
from kubedial.engine.rules.wording import quote
from kubedial.engine.scalars import MILLISECOND
from kubedial.engine.schema import RELEASES, gate_releases, gates_of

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


def check(config: Subject) -> Problems:
    for name, value in config["featureGates"].items():
        yield from _named_gate(config, name, value)
    yield from _prerequisites(config)
    yield from _gated_fields(config)
    yield from _gated_values(config)


def _named_gate(config: Subject, name: str, value: bool) -> Problems:
    field, gate = f"featureGates.{name}", config.schema.gates.get(name)
    if gate is None:
        yield _unknown(config, name)
    elif gate.locked and value != gate.default:
        yield Problem(
            "gate-locked",
            (field,),
            f"the feature gate {name} is locked to {quote(gate.default)} in {config.release}",
            "Remove it.",
        )
    elif config.release < RELEASES[-1] and name not in gates_of(_after(config.release)):
        yield Problem(
            "gate-removed-next",
            (field,),
            f"the feature gate {name} is gone in {_after(config.release)}, "
            "whose kubelet will not start with it",
            "Remove it before you upgrade.",
        )


def _after(release: Release) -> Release:
    return RELEASES[RELEASES.index(release) + 1]


def _unknown(config: Subject, name: str) -> Problem:
    releases = gate_releases(name)
    if not releases:
        guess = nearest(name, config.schema.gates)
        message = f"kubelet {config.release} has no feature gate {quote(name)}"
        fix = "Remove it: gates are dropped once their feature is stable."
        if guess and abs(len(guess) - len(name)) < 4:
            fix = f"Did you mean {guess}? Otherwise remove it."
    elif releases[0] > config.release:
        message = f"the feature gate {name} first appears in {releases[0]}"
        fix = f"Remove it for kubelet {config.release}."
    else:
        message = f"the feature gate {name} was removed in {_after(releases[-1])}"
        fix = "Remove it."
    # A release newer than our tables has gates that they lack.
    certain = bool(releases) or config.effective.release == config.release
    return Problem("gate-unknown", (f"featureGates.{name}",), message, fix, certain)


def _prerequisites(config: Subject) -> Problems:
    for gate in config.schema.gates.values():
        for needed in gate.requires:
            if config.gate(gate.name) and not config.gate(needed):
                yield Problem(
                    "gate-prerequisite",
                    (*config.gate_fields(needed), *config.gate_fields(gate.name)),
                    f"the feature gate {gate.name} is on, and depends on {needed}, which is off",
                    f"Turn {needed} on, or {gate.name} off as well.",
                )


def _gated_fields(config: Subject) -> Problems:
    for name, gate in _GATED.items():
        if not config.gate(gate) and config[name] and config[name] not in ("0", "0s"):
            yield from config.needs_gate(name, gate)
    for path, (gate, default) in GATED_DEFAULTS.items():
        name = format_path(path)
        if config.effective.gates.get(gate) and not config[name]:
            yield Problem(
                "value-missing",
                (name, *config.gate_fields(gate)),
                f"the feature gate {gate} is on, but {name} has no value",
                f"Set it (the default is {default}), or turn the gate off.",
            )


def _gated_values(config: Subject) -> Problems:
    def needs(name: str, gate: str) -> Problems:
        return config.needs_gate(name, gate, config.show(name))

    if config.duration("cpuCFSQuotaPeriod") != 100 * MILLISECOND:
        yield from needs("cpuCFSQuotaPeriod", "CustomCPUCFSQuotaPeriod")
    for name in ("shutdownGracePeriod", "shutdownGracePeriodCriticalPods"):
        if config.duration(name) > 0:
            yield from needs(name, "GracefulNodeShutdown")
    if config["logging.format"] == "json":
        yield from needs("logging.format", "LoggingBetaOptions")
    if config["tracing"] is not None:
        yield from config.needs_gate("tracing", "KubeletTracing")
    if config["memoryReservationPolicy"] == "TieredReservation":
        yield from needs("memoryReservationPolicy", "MemoryQoS")
    if config.within("1.37-") and config["memoryThrottlingFactor"] not in (None, 0.9):
        yield from needs("memoryThrottlingFactor", "MemoryQoS")
