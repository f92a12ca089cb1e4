"""Finds settings that let pods starve a host, or use up its addresses."""

from collections.abc import Iterable, Iterator

from kubedial.audit.results import Concern
from kubedial.engine.effective import Effective
from kubedial.engine.loading.defaults import eviction_defaults
from kubedial.engine.rules.eviction import DISABLED
from kubedial.engine.rules.host import POD_CIDR_FIX, count_pod_addresses
from kubedial.engine.rules.wording import join_words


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
    addresses = count_pod_addresses(cidrs)
    if addresses is not None and (most := running.get("maxPods", default=0)) > addresses:
        yield Concern(
            rule="pod-cidr-small",
            field="maxPods",
            message=f"maxPods is {most}, and the pod CIDR has {addresses} addresses",
            fix=POD_CIDR_FIX,
        )
