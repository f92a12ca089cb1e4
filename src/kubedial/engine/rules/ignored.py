"""Warns of values that the kubelet loads but does not use."""

from kubedial.engine.names import is_ip_address
from kubedial.engine.rules.config_view import ConfigView, Violation, Violations
from kubedial.engine.rules.reservations import read_reserved_cpus, reservation_fields
from kubedial.engine.rules.wording import quote, suggest_choice

_DRIVERS = ("systemd", "cgroupfs")


def check(config: ConfigView) -> Violations:
    if config["cgroupDriver"] not in ("", *_DRIVERS):
        message = f"{config.show('cgroupDriver')} is not a driver, and acts as cgroupfs"
        yield _report(message, suggest_choice(config["cgroupDriver"], _DRIVERS), "cgroupDriver")
    for server in config["clusterDNS"]:
        if not is_ip_address(server):
            message = f"clusterDNS has {quote(server)}, which is not an IP address and is skipped"
            yield _report(message, "Give one address in each entry, without a port.", "clusterDNS")
    name = "userNamespaces.idsPerPod"
    if config[name] not in (None, 65536) and config.is_release_in("-1.34"):
        message = f"{name} has no effect before 1.35: every pod gets 65536"
        yield _report(message, "Remove it until you upgrade.", name)
    yield from _check_switched_off(config)
    yield from _check_replaced_cpu(config)
    yield from _check_eviction(config)


def _report(message: str, fix: str, name: str, *causes: str) -> Violation:
    return Violation("value-ignored", (name, *causes), message, fix, blamed=name)


def _check_switched_off(config: ConfigView) -> Violations:
    for name, gate in (("qosReserved", "QOSReserved"), ("userNamespaces", "UserNamespacesSupport")):
        if config[name] and not config.is_gate_on(gate):
            message = f"{name} has no effect while the feature gate {gate} is off"
            fix = f"Set featureGates.{gate} to true, or remove {name}."
            yield _report(message, fix, name, *config.gate_fields(gate))
    for name, policy, off in (
        ("topologyManagerPolicyOptions", "topologyManagerPolicy", "none"),
        ("reservedMemory", "memoryManagerPolicy", "None"),
    ):
        if config[name] and config[policy] == off:
            message = f"{name} has no effect under {config.show(policy)}"
            yield _report(message, f"Choose a policy, or remove {name}.", name, policy)


def _check_replaced_cpu(config: ConfigView) -> Violations:
    count = len(read_reserved_cpus(config))
    for name in reservation_fields("cpu") if count else ():
        setting = config.setting(name)
        if setting and setting.value not in (None, str(count), f"{count}000m"):
            message = f"{name} has no effect: reservedSystemCPUs sets the total to {count}"
            yield _report(message, f"Remove {name}.", name)


def _check_eviction(config: ConfigView) -> Violations:
    for field in ("evictionHard", "evictionSoft"):
        for signal in ("containerfs.available", "containerfs.inodesFree"):
            if signal in config[field]:
                message = f"{field}.{signal} has no effect: it always follows nodefs or imagefs"
                yield _report(message, "Set those signals instead.", f"{field}.{signal}")
    name = "mergeDefaultEvictionSettings"
    setting = config.setting(name)
    if setting and setting.value and config.is_drop_in(setting.origin):
        message = f"{name} has no effect in a drop-in"
        yield _report(message, "Move it to the --config file, or list every threshold.", name)
