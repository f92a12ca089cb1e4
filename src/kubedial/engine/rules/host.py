"""Rules that need to know the host: its size, kernel and files. Each waits for its facts."""

from fractions import Fraction

from kubedial.engine.rules.eviction import hard_threshold
from kubedial.engine.rules.reservations import (
    reservation_fields,
    reserved,
    reserved_cpus,
)
from kubedial.engine.rules.serving import RUNTIME_ENDPOINTS, socket_path
from kubedial.engine.rules.subject import Problem, Problems, Subject
from kubedial.engine.rules.wording import in_bytes, quote

KERNEL_SETTINGS = {
    "kernel.keys.root_maxbytes": "25000000",
    "kernel.keys.root_maxkeys": "1000000",
    "kernel.panic": "10",
    "kernel.panic_on_oops": "1",
    "vm.overcommit_memory": "1",
    "vm.panic_on_oom": "0",
}
"""What the kubelet sets, or with protectKernelDefaults insists on."""

_KEY_PAIR = ("tlsCertFile", "tlsPrivateKeyFile")


def check(config: Subject) -> Problems:
    yield from _cpus(config)
    yield from _capacity(config)
    yield from _swap(config)
    yield from _kernel_settings(config)
    yield from _files(config)
    yield from _own_key_pair(config)
    yield from _kubeconfig(config)
    yield from _pod_cidrs(config)


def paths_named(config: Subject) -> dict[str, str]:
    """The files and sockets that matter at start, by field."""
    fields = ("authentication.x509.clientCAFile", *_KEY_PAIR, "resolvConf")
    paths = {name: config[name] for name in fields}
    paths |= {name: socket_path(config[name]) for name in RUNTIME_ENDPOINTS}
    return {name: path for name, path in paths.items() if path}


def _cpus(config: Subject) -> Problems:
    online, named = config.host.cpus, reserved_cpus(config)
    if not online:
        return
    if offline := named - online:
        yield Problem(
            "cpus-offline",
            ("reservedSystemCPUs",),
            f"reservedSystemCPUs names CPU {min(offline)}, which this host does not have online",
            f"Choose from {config.host.online_cpus}.",
        )
    cores = reserved(config, "cpu") or 0
    if not named and cores > len(online):
        yield Problem(
            "capacity-exceeded",
            reservation_fields("cpu"),
            f"{_cores(cores)} CPUs are reserved, and this host has {len(online)}",
            "Reserve less, and leave some for pods.",
        )


def _cores(amount: Fraction | int) -> str:
    return f"{float(min(amount, 10**18)):g}"


def _capacity(config: Subject) -> Problems:
    storage = config.host.ephemeral_storage_bytes
    for resource, signal, capacity in (
        ("memory", "memory.available", config.host.memory_bytes),
        ("ephemeral-storage", "nodefs.available", storage),
    ):
        if capacity is None or (
            resource != "memory" and not config["localStorageCapacityIsolation"]
        ):
            continue
        for_daemons = reserved(config, resource) or 0
        for_eviction = hard_threshold(config, signal, capacity) or 0
        if for_daemons + for_eviction > capacity:
            yield Problem(
                "capacity-exceeded",
                (*reservation_fields(resource), f"evictionHard.{signal}"),
                f"reservations of {resource} ({in_bytes(for_daemons)}) and the hard eviction "
                f"threshold ({in_bytes(for_eviction)}) exceed this host's {capacity // 2**20}Mi",
                "Reserve less, and leave some for pods.",
            )


def _swap(config: Subject) -> Problems:
    if config.host.swap_on and config["failSwapOn"]:
        yield Problem(
            "swap-on",
            ("failSwapOn",),
            f"this host has swap on, which {config.show('failSwapOn')} forbids",
            "Set failSwapOn to false, or turn swap off and take it out of /etc/fstab.",
        )


def _kernel_settings(config: Subject) -> Problems:
    if not config["protectKernelDefaults"]:
        return
    for name, wanted in KERNEL_SETTINGS.items():
        actual = (config.host.sysctls or {}).get(name, wanted)
        if actual != wanted:
            yield Problem(
                "kernel-setting-differs",
                ("protectKernelDefaults",),
                f"protectKernelDefaults needs the sysctl {name} to be {wanted}, not {actual}",
                f"Put {name}={wanted} in /etc/sysctl.d, and run sysctl --system.",
            )


def _files(config: Subject) -> Problems:
    for name, path in paths_named(config).items():
        if not config.is_missing(path) or (name in _KEY_PAIR and _makes_own_pair(config)):
            continue
        message = f"{name} names {quote(path)}, which does not exist on this host"
        if name in RUNTIME_ENDPOINTS:
            fix = "Correct the endpoint, or start the runtime."
            yield Problem("runtime-socket-missing", (name,), message, fix)
        elif name == "resolvConf":
            fix = "Name the host's resolver file; pods cannot start without it."
            yield Problem("resolv-conf-missing", (name,), message, fix)
        else:
            yield Problem(
                "file-missing", (name,), message, "Put the file there, or correct the path."
            )


def _makes_own_pair(config: Subject) -> bool:
    origins = (config.effective.origin(name) for name in _KEY_PAIR)
    return all(origin is None or origin.kind == "default" for origin in origins)


def _own_key_pair(config: Subject) -> Problems:
    missing = [config[name] for name in _KEY_PAIR if config.is_missing(config[name])]
    if len(missing) == 1 and _makes_own_pair(config):
        yield Problem(
            "tls-pair-incomplete",
            _KEY_PAIR,
            f"{missing[0]} is missing, while the other half of the kubelet's own pair is there",
            "Delete the other half, and the kubelet makes a new pair.",
        )


def _kubeconfig(config: Subject) -> Problems:
    # Flags that do not name the files are not the kubelet's whole command line.
    whole = "config" in config.flags or "config-dir" in config.flags
    if not whole or config.flags.get("kubeconfig") or config.host.paths is None:
        return
    for name, on, off in (
        ("authentication.webhook.enabled", True, "false"),
        ("authorization.mode", "Webhook", "AlwaysAllow"),
    ):
        if config[name] == on:
            yield Problem(
                "kubeconfig-missing",
                (name,),
                f"{config.show(name)} needs an API server, and the kubelet has no --kubeconfig",
                f"Pass --kubeconfig or, for a kubelet that runs alone, set it to {off}.",
            )


def pod_addresses(cidr: str) -> int | None:
    """How many pods a node's range has addresses for. None if it is malformed."""
    network, _, length = cidr.partition("/")
    if not (length.isascii() and length.isdigit() and len(length) <= 3):
        return None
    # The first and last addresses, and the gateway's, are not for pods.
    return max((1 << max((128 if ":" in network else 32) - int(length), 0)) - 3, 0)


def _pod_cidrs(config: Subject) -> Problems:
    for cidr in config.host.pod_cidrs or ():
        addresses = pod_addresses(cidr)
        if addresses is not None and config["maxPods"] > addresses:
            yield Problem(
                "pod-cidr-small",
                ("maxPods",),
                f"{config.show('maxPods')} is more than the {addresses} addresses in {cidr}",
                "Lower it, unless your network plugin takes addresses from elsewhere.",
            )
