"""Checks a configuration against the host. A check is skipped if its facts are unknown."""

from collections.abc import Iterable, Mapping

from kubedial.engine.rules.config_view import ConfigView, Violation, Violations
from kubedial.engine.rules.eviction import read_hard_threshold
from kubedial.engine.rules.reservations import read_reserved_cpus, reservation_fields, sum_reserved
from kubedial.engine.rules.serving import RUNTIME_ENDPOINTS, socket_path
from kubedial.engine.rules.wording import format_bytes, join_words, quote

KERNEL_SETTINGS = {
    "kernel.keys.root_maxbytes": "25000000",
    "kernel.keys.root_maxkeys": "1000000",
    "kernel.panic": "10",
    "kernel.panic_on_oops": "1",
    "vm.overcommit_memory": "1",
    "vm.panic_on_oom": "0",
}
"""The sysctls that the kubelet sets, or requires if protectKernelDefaults is on."""

KERNEL_SETTING_DIFFERS = "kernel-setting-differs"

_KEY_PAIR = ("tlsCertFile", "tlsPrivateKeyFile")
POD_CIDR_FIX = "Lower it, unless your network plugin takes addresses from elsewhere."


def check(config: ConfigView) -> Violations:
    yield from _check_cpus(config)
    yield from _check_capacity(config)
    yield from _check_swap(config)
    yield from _check_kernel_settings(config)
    yield from _check_files(config)
    yield from _check_own_key_pair(config)
    yield from _check_kubeconfig(config)
    yield from _check_pod_cidrs(config)


def list_paths(config: ConfigView) -> dict[str, str]:
    """Return the files and sockets that the kubelet needs at start, by field."""
    fields = ("authentication.x509.clientCAFile", *_KEY_PAIR, "resolvConf")
    paths = {name: config[name] for name in fields}
    paths |= {name: socket_path(config[name]) for name in RUNTIME_ENDPOINTS}
    return {name: path for name, path in paths.items() if path}


def find_wrong_sysctls(sysctls: Mapping[str, str] | None) -> dict[str, str]:
    """Return the sysctls that would stop a kubelet with protectKernelDefaults."""
    known = (sysctls or {}).items()
    return {name: value for name, value in known if KERNEL_SETTINGS.get(name, value) != value}


def _check_cpus(config: ConfigView) -> Violations:
    online, named = config.host.cpus, read_reserved_cpus(config)
    if not online:
        return
    if offline := named - online:
        what = f"names CPU {min(offline)}, which this host does not have online"
        fix = f"Choose from {config.host.online_cpus}."
        yield Violation.about("cpus-offline", "reservedSystemCPUs", what, fix)
    cores = sum_reserved(config, "cpu") or 0
    if not named and cores > len(online):
        yield Violation(
            "capacity-exceeded",
            reservation_fields("cpu"),
            f"{float(min(cores, 10**18)):g} CPUs are reserved, and this host has {len(online)}",
            "Reserve less, and leave some for pods.",
        )


def _check_capacity(config: ConfigView) -> Violations:
    isolated = config["localStorageCapacityIsolation"]
    storage = config.host.ephemeral_storage_bytes if isolated else None
    for resource, signal, capacity in (
        ("memory", "memory.available", config.host.memory_bytes),
        ("ephemeral-storage", "nodefs.available", storage),
    ):
        if capacity is None:
            continue
        for_daemons = sum_reserved(config, resource) or 0
        for_eviction = read_hard_threshold(config, signal, capacity) or 0
        if for_daemons + for_eviction > capacity:
            size = f"{capacity // 2**20}Mi"
            yield Violation(
                "capacity-exceeded",
                (*reservation_fields(resource), f"evictionHard.{signal}"),
                f"reservations of {resource} ({format_bytes(for_daemons)}) and the hard eviction "
                f"threshold ({format_bytes(for_eviction)}) exceed this host's {size}",
                "Reserve less, and leave some for pods.",
            )


def _check_swap(config: ConfigView) -> Violations:
    if config.host.swap_on and config["failSwapOn"]:
        yield Violation(
            "swap-on",
            ("failSwapOn",),
            f"this host has swap on, which {config.show('failSwapOn')} forbids",
            "Set failSwapOn to false, or turn swap off and take it out of /etc/fstab.",
        )


def _check_kernel_settings(config: ConfigView) -> Violations:
    if not config["protectKernelDefaults"]:
        return
    now = find_wrong_sysctls(config.host.sysctls)
    # A running kubelet has set the live values itself, so they say nothing of the next boot.
    unmet = find_wrong_sysctls(config.host.boot_sysctls) | now
    if not unmet:
        return
    needs = (
        f"{name} to be {KERNEL_SETTINGS[name]}, not {value}"
        + ("" if name in now else " as after the next boot")
        for name, value in sorted(unmet.items())
    )
    lines = join_words((f"{name}={KERNEL_SETTINGS[name]}" for name in sorted(unmet)), "and")
    what = f"needs the sysctl {'; '.join(needs)}"
    fix = f"Put {lines} in /etc/sysctl.d/99-kubelet.conf, and run sysctl --system."
    yield Violation.about(KERNEL_SETTING_DIFFERS, "protectKernelDefaults", what, fix)


def _check_files(config: ConfigView) -> Violations:
    for name, path in list_paths(config).items():
        if not config.is_missing(path) or (name in _KEY_PAIR and _has_self_signed_pair(config)):
            continue
        message = f"{name} names {quote(path)}, which does not exist on this host"
        if name in RUNTIME_ENDPOINTS:
            fix = "Correct the endpoint, or start the runtime."
            yield Violation("runtime-socket-missing", (name,), message, fix)
        elif name == "resolvConf":
            fix = "Name the host's resolver file; pods cannot start without it."
            yield Violation("resolv-conf-missing", (name,), message, fix)
        else:
            yield Violation("file-missing", (name,), message, "Put it there, or correct the path.")


def _has_self_signed_pair(config: ConfigView) -> bool:
    origins = (config.effective.origin(name) for name in _KEY_PAIR)
    return all(origin is None or origin.kind == "default" for origin in origins)


def _check_own_key_pair(config: ConfigView) -> Violations:
    missing = [config[name] for name in _KEY_PAIR if config.is_missing(config[name])]
    if len(missing) == 1 and _has_self_signed_pair(config):
        yield Violation(
            "tls-pair-incomplete",
            _KEY_PAIR,
            f"{missing[0]} is missing, but the other file of the kubelet's self-signed pair exists",
            "Delete the other file too, and the kubelet creates a new pair.",
        )


def _check_kubeconfig(config: ConfigView) -> Violations:
    # Without --config or --config-dir, we were probably given only some of the kubelet's flags.
    whole = "config" in config.flags or "config-dir" in config.flags
    if not whole or config.may_have_flag("kubeconfig") or config.host.paths is None:
        return
    for name, on, off in (
        ("authentication.webhook.enabled", True, "false"),
        ("authorization.mode", "Webhook", "AlwaysAllow"),
    ):
        if config[name] == on:
            what = "needs an API server, and the kubelet has no --kubeconfig"
            fix = f"Pass --kubeconfig or, for a kubelet that runs alone, set it to {off}."
            yield config.report("kubeconfig-missing", name, what, fix)


def count_pod_addresses(cidrs: Iterable[str]) -> int | None:
    """Return how many pods can get an address from each range, or None if there is no range."""
    return min((size for size in map(_count_addresses, cidrs) if size is not None), default=None)


def _count_addresses(cidr: str) -> int | None:
    network, _, length = cidr.partition("/")
    if not (length.isascii() and length.isdigit() and len(length) <= 3):
        return None
    # The first and last addresses, and the gateway's, are not for pods.
    return max((1 << max((128 if ":" in network else 32) - int(length), 0)) - 3, 0)


def _check_pod_cidrs(config: ConfigView) -> Violations:
    for cidr in config.host.pod_cidrs or ():
        addresses = _count_addresses(cidr)
        if addresses is not None and config["maxPods"] > addresses:
            what = f"is more than the {addresses} addresses in {cidr}"
            yield config.report("pod-cidr-small", "maxPods", what, POD_CIDR_FIX)
