"""Finds settings that a kubelet accepts, but that put the node at risk."""

from collections.abc import Iterable, Iterator

from kubedial.audit.results import Concern
from kubedial.engine.effective import Effective
from kubedial.engine.loading.defaults import eviction_defaults
from kubedial.engine.rules.eviction import DISABLED
from kubedial.engine.rules.host import count_pod_addresses
from kubedial.engine.rules.wording import join_words


def check_access(running: Effective) -> Iterator[Concern]:
    """Yield the ways in which the kubelet's ports are open to too many."""
    if port := running.get("readOnlyPort"):
        yield Concern(
            rule="read-only-port",
            field="readOnlyPort",
            message=f"port {port} shows every pod's spec, without credentials",
            fix="Set readOnlyPort to 0, once nothing scrapes it.",
        )
    always_allow = running.get("authorization", "mode") == "AlwaysAllow"
    if not running.get("enableServer", default=True):
        return
    if running.get("authentication", "anonymous", "enabled"):
        yield Concern(
            rule="anonymous-access",
            severity="error" if always_allow else "warning",
            field="authentication.anonymous.enabled",
            message="anyone who can reach the kubelet can run commands in its pods"
            if always_allow
            else "the kubelet accepts requests without credentials",
            fix="Set authentication.anonymous.enabled to false.",
        )
    if always_allow:
        yield Concern(
            rule="always-allow",
            severity="error",
            field="authorization.mode",
            message="the kubelet allows everything to anyone who authenticates",
            fix="Set authorization.mode to Webhook.",
        )


def check_host_protection(running: Effective) -> Iterator[Concern]:
    """Yield the ways in which pods can starve a Linux host. Windows has other signals."""
    thresholds = running.get("evictionHard", default={})
    defaults = eviction_defaults(running.release)
    if missing := [signal for signal in defaults if signal not in thresholds]:
        wanted = join_words((f"{signal}: {defaults[signal]}" for signal in missing), "and")
        yield Concern(
            rule="eviction-defaults-dropped",
            field="evictionHard",
            message=f"no hard eviction threshold for {join_words(missing)}",
            fix=f"Setting one threshold drops the others' defaults. Add {wanted}.",
        )
    if thresholds.get("memory.available") in DISABLED:
        yield Concern(
            rule="memory-eviction-off",
            field="evictionHard.memory.available",
            message="eviction for memory is switched off, which leaves it to the OOM killer",
            fix=f"Set evictionHard.memory.available to {defaults['memory.available']} or more.",
        )
    reserved = set(running.get("kubeReserved", default=()))
    reserved.update(running.get("systemReserved", default=()))
    if running.get("reservedSystemCPUs"):
        reserved.add("cpu")
    if lacking := [resource for resource in ("cpu", "memory") if resource not in reserved]:
        yield Concern(
            rule="no-reservations",
            field="kubeReserved",
            message=f"no {join_words(lacking)} is reserved for the kubelet and the system",
            fix="Set kubeReserved or systemReserved. A profile's autoReserve sizes them by node.",
        )


def check_pod_addresses(running: Effective, cidrs: Iterable[str]) -> Iterator[Concern]:
    sizes = [size for cidr in cidrs if (size := count_pod_addresses(cidr)) is not None]
    if sizes and (most := running.get("maxPods", default=0)) > min(sizes):
        yield Concern(
            rule="pod-cidr-small",
            field="maxPods",
            message=f"maxPods is {most}, and the pod CIDR has {min(sizes)} addresses",
            fix="Lower it, unless your network plugin takes addresses from elsewhere.",
        )
