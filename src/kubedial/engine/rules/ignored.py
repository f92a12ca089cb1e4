"""Warnings for values that the kubelet loads, and then makes no use of."""

from kubedial.engine.names import is_ip_address
from kubedial.engine.rules.reservations import reservation_fields, reserved_cpus
from kubedial.engine.rules.subject import Problem, Problems, Subject
from kubedial.engine.rules.wording import choose, quote

_DRIVERS = ("systemd", "cgroupfs")


def check(config: Subject) -> Problems:
    if config["cgroupDriver"] not in ("", *_DRIVERS):
        message = f"{config.show('cgroupDriver')} is not a driver, and acts as cgroupfs"
        yield _ignored(message, choose(config["cgroupDriver"], _DRIVERS), "cgroupDriver")
    for server in config["clusterDNS"]:
        if not is_ip_address(server):
            message = f"clusterDNS has {quote(server)}, which is skipped as not an IP address"
            yield _ignored(message, "Give one address in each entry, without a port.", "clusterDNS")
    name = "userNamespaces.idsPerPod"
    if config[name] not in (None, 65536) and config.within("-1.34"):
        message = f"{name} has no effect before 1.35: every pod gets 65536"
        yield _ignored(message, "Remove it until you upgrade.", name)
    yield from _switched_off(config)
    yield from _replaced_cpu(config)
    yield from _eviction(config)


def _ignored(message: str, fix: str, *fields: str) -> Problem:
    return Problem("value-ignored", fields, message, fix)


def _switched_off(config: Subject) -> Problems:
    for name, gate in (("qosReserved", "QOSReserved"), ("userNamespaces", "UserNamespacesSupport")):
        if config[name] and not config.gate(gate):
            message = f"{name} has no effect while the feature gate {gate} is off"
            fix = f"Set featureGates.{gate} to true, or remove {name}."
            yield _ignored(message, fix, name, *config.gate_fields(gate))._replace(blamed=name)
    for name, policy, off in (
        ("topologyManagerPolicyOptions", "topologyManagerPolicy", "none"),
        ("reservedMemory", "memoryManagerPolicy", "None"),
    ):
        if config[name] and config[policy] == off:
            message = f"{name} has no effect under {config.show(policy)}"
            yield _ignored(message, f"Choose a policy, or remove {name}.", name, policy)._replace(
                blamed=name
            )


def _replaced_cpu(config: Subject) -> Problems:
    count = len(reserved_cpus(config))
    for name in reservation_fields("cpu") if count else ():
        setting = config.setting(name)
        if setting and setting.value not in (None, str(count), f"{count}000m"):
            message = f"{name} has no effect: reservedSystemCPUs replaces it, with {count} in all"
            yield _ignored(message, f"Remove {name}.", name)


def _eviction(config: Subject) -> Problems:
    for field in ("evictionHard", "evictionSoft"):
        for signal in ("containerfs.available", "containerfs.inodesFree"):
            if signal in config[field]:
                message = f"{field}.{signal} has no effect: it always follows nodefs or imagefs"
                yield _ignored(message, "Set those signals instead.", f"{field}.{signal}")
    name = "mergeDefaultEvictionSettings"
    setting = config.setting(name)
    if setting and setting.value and config.is_drop_in(setting.origin):
        message = f"{name} has no effect in a drop-in"
        yield _ignored(message, "Move it to the --config file, or list every threshold.", name)
