"""Checks the resources that are reserved for daemons, and how the reservations are enforced."""

import re
from collections import Counter
from fractions import Fraction

from kubedial.engine.rules.config_view import ConfigView, Violation, Violations
from kubedial.engine.rules.values import report_bad_quantity
from kubedial.engine.rules.wording import quote, suggest_choice
from kubedial.engine.scalars import parse_cpu_list_or_empty, parse_quantity

_RESERVATIONS = ("kubeReserved", "systemReserved")
_RESOURCES = ("cpu", "memory", "ephemeral-storage", "pid")

_CGROUP_FIELDS = {
    "kube-reserved": "kubeReservedCgroup",
    "system-reserved": "systemReservedCgroup",
    "kube-reserved-compressible": "kubeReservedCgroup",
    "system-reserved-compressible": "systemReservedCgroup",
}
_ENFORCE = "enforceNodeAllocatable"


def check(config: ConfigView) -> Violations:
    for field in _RESERVATIONS:
        yield from _check_resources(config, field)
    yield from _check_qos_reserved(config)
    yield from _check_reserved_cpus(config)
    yield from _check_enforcement_entries(config)
    yield from _check_enforcement_needs(config)


def read_reserved_cpus(config: ConfigView) -> frozenset[int]:
    """Return the CPUs of `reservedSystemCPUs`, or none if it is unset or malformed."""
    return parse_cpu_list_or_empty(config["reservedSystemCPUs"])


def reservation_fields(resource: str) -> tuple[str, ...]:
    return tuple(f"{field}.{resource}" for field in _RESERVATIONS)


def sum_reserved(config: ConfigView, resource: str) -> Fraction | None:
    """Return kubeReserved plus systemReserved, or None if one of them is malformed."""
    try:
        amounts = [parse_quantity(config[name] or "0") for name in reservation_fields(resource)]
    except ValueError:
        return None
    return None if min(amounts) < 0 else sum(amounts, Fraction())


def enforced_cgroup_fields(config: ConfigView) -> list[str]:
    return sorted({_CGROUP_FIELDS[entry] for entry in config[_ENFORCE] if entry in _CGROUP_FIELDS})


def _check_resources(config: ConfigView, field: str) -> Violations:
    for resource, text in config[field].items():
        name = f"{field}.{resource}"
        if resource not in _RESOURCES:
            message = f"{field} cannot reserve {quote(resource)}"
            fix = suggest_choice(resource, _RESOURCES)
            yield Violation("reserved-resource-unknown", (name,), message, fix)
            continue
        if resource == "cpu" and read_reserved_cpus(config):
            continue  # The kubelet replaces it without reading it.
        try:
            if parse_quantity(text) < 0:
                yield Violation.invalid(
                    "quantity-invalid", name, text, "is negative", "Reserve zero or more."
                )
        except ValueError:
            yield report_bad_quantity(name, text)


def _check_qos_reserved(config: ConfigView) -> Violations:
    for resource, text in config["qosReserved"].items():
        name = f"qosReserved.{resource}"
        percentage = re.fullmatch(r"([-+]?)0*([0-9]{1,3})%+", text)
        if resource != "memory":
            message = f"qosReserved cannot reserve {quote(resource)}"
            yield Violation("reserved-resource-unknown", (name,), message, "Use only memory.")
        elif not percentage or not 0 <= int(percentage[1] + percentage[2]) <= 100:
            why = "is not a whole percentage from 0 to 100"
            yield Violation.invalid("qos-reserved-invalid", name, text, why, "Write it as 50%.")


def _check_reserved_cpus(config: ConfigView) -> Violations:
    name = "reservedSystemCPUs"
    if not config[name]:
        return
    if not read_reserved_cpus(config):
        fix = 'List numbers and ascending ranges without spaces, as in "0-3,7".'
        yield Violation.invalid(
            "cpu-list-invalid", name, config[name], "is not a list of CPUs", fix
        )
    for cgroup in ("kubeReservedCgroup", "systemReservedCgroup"):
        if config[cgroup]:
            yield Violation.conflict(name, cgroup, "Remove one of them.")


def _check_enforcement_entries(config: ConfigView) -> Violations:
    counts = Counter(config[_ENFORCE])
    known = ["pods", *_CGROUP_FIELDS, "none"]
    if not config.is_release_in("1.32-"):
        known = [entry for entry in known if not entry.endswith("-compressible")]
    for entry, count in counts.items():
        if entry not in known:
            what = f"cannot hold {quote(entry)}"
            yield Violation.about("value-not-allowed", _ENFORCE, what, suggest_choice(entry, known))
        elif entry == "none" and counts.total() > 1:
            what = "has the entry none together with other entries"
            yield Violation.about("enforcement-invalid", _ENFORCE, what, "Use none by itself.")
        elif count > 1 and config.is_release_in("1.31-"):
            what = f"has {entry} more than once"
            yield Violation.about("enforcement-invalid", _ENFORCE, what, "List it once.")
        elif f"{entry}-compressible" in counts:
            what = f"has both {entry} and {entry}-compressible"
            yield Violation.about("enforcement-invalid", _ENFORCE, what, "Keep one of them.")


def _check_enforcement_needs(config: ConfigView) -> Violations:
    for cgroup in enforced_cgroup_fields(config):
        fix = f"Set {cgroup} to the cgroup that holds those daemons, or drop the entry."
        yield from config.check_needed(_ENFORCE, cgroup, fix)
        reservation = cgroup.removesuffix("Cgroup")
        fix = f"Put the limits to enforce in {reservation}, or drop the entry."
        yield from config.check_needed(_ENFORCE, reservation, fix)
    exempt = {"none"} if config.is_release_in("1.31-") else set()
    if set(config[_ENFORCE]) - exempt:
        fix = f"Set {_ENFORCE} to {'[none]' if exempt else '[]'}, or turn cgroupsPerQOS on."
        yield from config.check_needed(_ENFORCE, "cgroupsPerQOS", fix)
