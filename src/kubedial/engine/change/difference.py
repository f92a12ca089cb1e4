"""Compares two effective configurations by what the kubelet would do differently."""

import contextlib
from collections.abc import Iterator
from typing import Any

import msgspec

from kubedial.engine import schema as schemas
from kubedial.engine.effective import Effective
from kubedial.engine.findings import FieldPath
from kubedial.engine.loading.flags import FLAG_DEFAULTS
from kubedial.engine.loading.gates import GATE_GROUPS
from kubedial.engine.redaction import redact_flag, redact_path, redact_value
from kubedial.engine.scalars import format_duration, parse_cpu_list, parse_duration, parse_quantity
from kubedial.engine.schema import ZEROS

_GATES = "featureGates"
# These only control how the other values are loaded.
_LOADING_ONLY = frozenset(
    {"--config", "--config-dir", "--seccomp-default", "mergeDefaultEvictionSettings"}
)
_THRESHOLDS = frozenset({"evictionHard", "evictionSoft"})
_AMOUNTS = _THRESHOLDS | {
    "evictionMinimumReclaim",
    "kubeReserved",
    "systemReserved",
    "containerLogMaxSize",
}
_SETS = frozenset(
    {"enforceNodeAllocatable", "allowedUnsafeSysctls", "preloadedImagesVerificationAllowlist"}
)
_FLAG_NEEDS: dict[str, schemas.Needs] = {
    "--root-dir": "never",
    "--hostname-override": "never",
    "--cloud-provider": "never",
    "--node-ip": "drain",
    "--runtime-cgroups": "reboot",
}


class Change(msgspec.Struct, frozen=True):
    field: FieldPath
    """A flag that has no field is given by its name, as in `("--root-dir",)`."""
    before: Any
    after: Any
    """None if unset. Secrets are redacted, so the two may look the same."""
    needs: schemas.Needs
    """What it takes to make this change on a live node."""


def diff(before: Effective, after: Effective) -> tuple[Change, ...]:
    """Return the changes, sorted by field. A different spelling of one value is no change."""
    old, new = dict(flatten_settings(before)), dict(flatten_settings(after))
    # A gate that only one release has counts if someone set it, or if it is new and on.
    newer = max(before, after, key=lambda effective: effective.release)
    for name in before.gates.keys() ^ after.gates.keys():
        named = any(side.get(_GATES, name) is not None for side in (before, after))
        if not named and not newer.gates.get(name):
            old.pop((_GATES, name), None)
            new.pop((_GATES, name), None)
    return tuple(
        Change(
            redact_path(path),
            _redact(path, old.get(path)),
            _redact(path, new.get(path)),
            _look_up_needs(path, after, before),
        )
        for path in sorted(old.keys() | new.keys())
        if old.get(path) != new.get(path)
        and normalize_value(path, old.get(path)) != normalize_value(path, new.get(path))
    )


def flatten_settings(effective: Effective) -> Iterator[tuple[FieldPath, Any]]:
    """Yield each value that affects behaviour, including all gates and the zeros /configz omits."""
    flags = {f"--{name}": value for name, value in effective.flags.items()}
    gates = {**effective.get(_GATES, default={}), **effective.gates}
    values = {
        **effective.values,
        **flags,
        _GATES: {name: on for name, on in gates.items() if name not in GATE_GROUPS},
        "seccompDefault": effective.get("seccompDefault")
        or flags.get("--seccomp-default") == "true",
    }
    for name, field in schemas.schema_for(effective.release).root.fields.items():
        if field.kind in ("bool", "int32") and not field.pointer:  # /configz omits their zeros.
            values.setdefault(name, ZEROS[field.kind])
    for name, value in values.items():
        if name not in _LOADING_ONLY:
            yield from _flatten((name,), value)


def _flatten(path: FieldPath, value: Any) -> Iterator[tuple[FieldPath, Any]]:
    if path == ("tracing",) and not value:  # Even an empty one switches tracing on.
        yield path, value
    elif isinstance(value, dict):
        for key, member in value.items():
            yield from _flatten((*path, key), member)
    else:
        yield path, value


def normalize_value(path: FieldPath, value: Any) -> Any:
    """Return a form of the value that is equal for spellings that the kubelet treats alike."""
    name = path[0]
    if name.startswith("--"):
        value = FLAG_DEFAULTS.get(name[2:], "") if value is None else value
        return "" if value == "false" else value
    if value is None or (name in _THRESHOLDS and value in ("0%", "100%")):
        return None
    if path == ("memorySwap", "swapBehavior") and value == "NoSwap":
        return None
    if name in _SETS:
        return frozenset(value)
    with contextlib.suppress(ValueError):
        if name in _AMOUNTS:
            return (float(value[:-1]), "%") if value.endswith("%") else parse_quantity(value)
        if name == "evictionSoftGracePeriod":
            return parse_duration(value)
        if name == "reservedSystemCPUs":
            return parse_cpu_list(value)
    if name == "reservedMemory":
        limits = [(item["numaNode"], item["limits"] or {}) for item in value]
        return sorted((n, key, parse_quantity(q)) for n, each in limits for key, q in each.items())
    if path == ("logging", "flushFrequency") and isinstance(value, int):
        return format_duration(value)
    return value


def _redact(path: FieldPath, value: Any) -> Any:
    is_flag = path[0].startswith("--") and value is not None
    return redact_flag(path[0], value) if is_flag else redact_value(path, value)


def _look_up_needs(path: FieldPath, *sides: Effective) -> schemas.Needs:
    if path == ("--node-labels",) and len(set(map(_find_host_name_label, sides))) > 1:
        return "never"  # The kubelet would relabel its Node, and reject pods that are tied to it.
    fields = (schemas.schema_for(side.release).field(path) for side in sides)
    field = next(filter(None, fields), None)
    return field.needs if field else _FLAG_NEEDS.get(path[0], "harmless")


def _find_host_name_label(effective: Effective) -> str:
    labels = effective.flags.get("node-labels", "").split(",")
    return next((each for each in labels if each.startswith("kubernetes.io/hostname=")), "")
