"""Rules on what is kept back from pods, and on how that is enforced."""

import re
from collections import Counter
from fractions import Fraction

from kubedial.engine.rules.subject import Problem, Problems, Subject
from kubedial.engine.rules.wording import choose, quantity_fix, quote
from kubedial.engine.scalars import cpus_if_valid, parse_quantity

_RESERVATIONS = ("kubeReserved", "systemReserved")
_RESOURCES = ("cpu", "memory", "ephemeral-storage", "pid")

_CGROUP_OF = {
    "kube-reserved": "kubeReservedCgroup",
    "system-reserved": "systemReservedCgroup",
    "kube-reserved-compressible": "kubeReservedCgroup",
    "system-reserved-compressible": "systemReservedCgroup",
}
_ENFORCE = "enforceNodeAllocatable"


def check(config: Subject) -> Problems:
    for field in _RESERVATIONS:
        yield from _resources(config, field)
    yield from _qos_reserved(config)
    yield from _reserved_cpus(config)
    yield from _enforcement_entries(config)
    yield from _enforcement_needs(config)


def reserved_cpus(config: Subject) -> frozenset[int]:
    """Empty if `reservedSystemCPUs` is unset or malformed."""
    return cpus_if_valid(config["reservedSystemCPUs"])


def reservation_fields(resource: str) -> tuple[str, ...]:
    return tuple(f"{field}.{resource}" for field in _RESERVATIONS)


def reserved(config: Subject, resource: str) -> Fraction | None:
    """kubeReserved and systemReserved together. None if one of them is malformed."""
    try:
        amounts = [parse_quantity(config[name] or "0") for name in reservation_fields(resource)]
    except ValueError:
        return None
    return None if min(amounts) < 0 else sum(amounts, Fraction())


def enforced_cgroup_fields(config: Subject) -> list[str]:
    return sorted({_CGROUP_OF[entry] for entry in config[_ENFORCE] if entry in _CGROUP_OF})


def _resources(config: Subject, field: str) -> Problems:
    for resource, text in config[field].items():
        name = f"{field}.{resource}"
        if resource not in _RESOURCES:
            message = f"{field} cannot reserve {quote(resource)}"
            yield Problem(
                "reserved-resource-unknown", (name,), message, choose(resource, _RESOURCES)
            )
            continue
        if resource == "cpu" and reserved_cpus(config):
            continue  # The kubelet replaces it unread.
        try:
            if parse_quantity(text) < 0:
                message = f"{name} is {quote(text)}, which is negative"
                yield Problem("quantity-invalid", (name,), message, "Reserve zero or more.")
        except ValueError:
            message = f"{name} is {quote(text)}, which is not a quantity"
            yield Problem("quantity-invalid", (name,), message, quantity_fix(text))


def _qos_reserved(config: Subject) -> Problems:
    for resource, text in config["qosReserved"].items():
        name = f"qosReserved.{resource}"
        percentage = re.fullmatch(r"([-+]?)0*([0-9]{1,3})%+", text)
        if resource != "memory":
            message = f"qosReserved cannot reserve {quote(resource)}"
            yield Problem("reserved-resource-unknown", (name,), message, "Use only memory.")
        elif not percentage or not 0 <= int(percentage[1] + percentage[2]) <= 100:
            message = f"{name} is {quote(text)}, which is not a whole percentage from 0 to 100"
            yield Problem("qos-reserved-invalid", (name,), message, "Write it as 50%.")


def _reserved_cpus(config: Subject) -> Problems:
    name = "reservedSystemCPUs"
    if not config[name]:
        return
    if not reserved_cpus(config):
        yield Problem(
            "cpu-list-invalid",
            (name,),
            f"{name} is {quote(config[name])}, which is not a list of CPUs",
            'Give their numbers and rising ranges, without spaces: "0-3,7".',
        )
    for cgroup in ("kubeReservedCgroup", "systemReservedCgroup"):
        if config[cgroup]:
            message = f"{name} cannot be used together with {cgroup}"
            yield Problem("setting-conflict", (name, cgroup), message, "Remove one of them.")


def _enforcement_entries(config: Subject) -> Problems:
    counts = Counter(config[_ENFORCE])
    known = ["pods", *_CGROUP_OF, "none"]
    if not config.within("1.32-"):
        known = [entry for entry in known if not entry.endswith("-compressible")]
    for entry, count in counts.items():
        if entry not in known:
            message = f"{_ENFORCE} cannot hold {quote(entry)}"
            yield Problem("value-not-allowed", (_ENFORCE,), message, choose(entry, known))
        elif entry == "none" and counts.total() > 1:
            message = f"{_ENFORCE} has other entries beside none"
            yield Problem("enforcement-invalid", (_ENFORCE,), message, "Leave none by itself.")
        elif count > 1 and config.within("1.31-"):
            message = f"{_ENFORCE} has {entry} more than once"
            yield Problem("enforcement-invalid", (_ENFORCE,), message, "List it once.")
        elif f"{entry}-compressible" in counts:
            message = f"{_ENFORCE} has both {entry} and {entry}-compressible"
            yield Problem("enforcement-invalid", (_ENFORCE,), message, "Keep one of them.")


def _enforcement_needs(config: Subject) -> Problems:
    for cgroup in enforced_cgroup_fields(config):
        if not config[cgroup]:
            yield Problem(
                "setting-requires",
                (_ENFORCE, cgroup),
                f"{config.show(_ENFORCE)} needs {cgroup}, which is not set",
                f"Set {cgroup} to the cgroup that holds those daemons, or drop the entry.",
            )
        reservation = cgroup.removesuffix("Cgroup")
        if not config[reservation]:
            yield Problem(
                "setting-requires",
                (_ENFORCE, reservation),
                f"{config.show(_ENFORCE)} needs {reservation}, which is empty",
                f"Put the limits to enforce in {reservation}, or drop the entry.",
            )
    exempt = {"none"} if config.within("1.31-") else set()
    if not config["cgroupsPerQOS"] and set(config[_ENFORCE]) - exempt:
        yield Problem(
            "setting-requires",
            (_ENFORCE, "cgroupsPerQOS"),
            f"{config.show(_ENFORCE)} needs cgroupsPerQOS, which is false",
            f"Set {_ENFORCE} to {'[none]' if exempt else '[]'}, or turn cgroupsPerQOS on.",
        )
