"""The defaults that the kubelet computes. Those that depend on nothing are in the schema."""

import functools
import posixpath
from typing import Any

from kubedial.engine.effective import Setting
from kubedial.engine.findings import FieldPath, Origin
from kubedial.engine.loading.draft import Draft
from kubedial.engine.release import Release
from kubedial.engine.scalars import canonical_quantity, parse_cpu_list
from kubedial.engine.schema import ZEROS, Field, Schema, schema_for

DEFAULT = Origin("default")
LEGACY = Origin("default", "without --config")
SELF_SIGNED = Origin("default", "self-signed, in --cert-dir")
RESERVED_CPUS = Origin("default", "from reservedSystemCPUs")

LEGACY_DEFAULTS: dict[FieldPath, Any] = {
    ("authentication", "anonymous", "enabled"): True,
    ("authentication", "webhook", "enabled"): False,
    ("authorization", "mode"): "AlwaysAllow",
    ("readOnlyPort",): 10255,
}
"""The defaults that differ when there is no --config file."""

GATED_DEFAULTS: dict[FieldPath, tuple[str, Any]] = {
    ("crashLoopBackOff", "maxContainerRestartPeriod"): ("KubeletCrashLoopBackOffMax", "5m0s"),
    ("imagePullCredentialsVerificationPolicy",): (
        "KubeletEnsureSecretPulledImages",
        "NeverVerifyPreloadedImages",
    ),
}

DEFAULTS_READ_GATES = Release(1, 32)
"""From this release, the kubelet sets the gates while it applies defaults, and can fail there."""

_REPORT_FREQUENCY = "5m0s"

CONDITIONAL_DEFAULTS: dict[FieldPath, str] = {
    ("nodeStatusReportFrequency",): (
        f"nodeStatusUpdateFrequency if the --config file sets that, else {_REPORT_FREQUENCY}"
    ),
    ("serializeImagePulls",): (
        "false if the --config file sets maxParallelImagePulls to 2 or more, else true"
    ),
    ("tlsCertFile",): "kubelet.crt in --cert-dir, unless serverTLSBootstrap is on",
    ("tlsPrivateKeyFile",): "kubelet.key in --cert-dir, unless serverTLSBootstrap is on",
    **{path: f"{value} if the gate {gate} is on" for path, (gate, value) in GATED_DEFAULTS.items()},
}
"""The defaults that depend on other settings, in words for `explain`."""

_EVICTION_HARD = ("evictionHard",)


def eviction_defaults(release: Release) -> dict[str, str]:
    """Return the hard thresholds for a --config file that has no `evictionHard`."""
    thresholds = {
        "memory.available": "100Mi",
        "nodefs.available": "10%",
        "nodefs.inodesFree": "5%",
        "imagefs.available": "15%",
    }
    return thresholds | {"imagefs.inodesFree": "5%"} if release >= (1, 30) else thresholds


@functools.cache
def plain_defaults(release: Release) -> tuple[tuple[Field, Setting], ...]:
    """Return the fields whose default depends on nothing else, each with that default."""
    fields = [field for field in schema_for(release).walk() if field.default is not None]
    return tuple((field, Setting(field.default, DEFAULT)) for field in fields)


def apply_defaults(draft: Draft, schema: Schema, gates: dict[str, bool]) -> None:
    """Fill in each field that is unset, or zero where Go cannot tell zero from unset."""
    # These read other fields as the file gave them, so they come first.
    if _is_zero(draft.get("nodeStatusReportFrequency")):
        update = draft.get("nodeStatusUpdateFrequency")
        follows = Origin("default", "from nodeStatusUpdateFrequency")
        value, origin = (_REPORT_FREQUENCY, DEFAULT) if _is_zero(update) else (update, follows)
        draft.set(("nodeStatusReportFrequency",), value, origin)
    if draft.get("serializeImagePulls") is None:
        parallel = (draft.get("maxParallelImagePulls") or 0) >= 2
        origin = Origin("default", "from maxParallelImagePulls") if parallel else DEFAULT
        draft.set(("serializeImagePulls",), not parallel, origin)
    if (draft.get("podPidsLimit") or 0) < -1:
        draft.set(("podPidsLimit",), -1, DEFAULT)
    for path, (gate, value) in GATED_DEFAULTS.items():
        if gates.get(gate) and draft.get(*path) in (None, "") and schema.field(path):
            draft.set(path, value, Origin("default", f"with the gate {gate}"))
    if draft.get("enableSystemLogQuery") is None:
        draft.set(("enableSystemLogQuery",), False, DEFAULT)

    for field, default in plain_defaults(schema.release):
        setting = draft.leaves.get(field.path)
        if setting is None or (not field.pointer and _is_zero(setting.value, field.kind)):
            draft.leaves[field.path] = draft.record(field.path, default)


def _is_zero(value: Any, kind: str = "duration") -> bool:
    return value in (None, ZEROS.get(kind)) or (kind == "duration-or-int" and value == "0s")


def round_reserved_memory(draft: Draft) -> None:
    """Round `reservedMemory` up to thousandths, as the kubelet does in the --config file only."""

    def round_up(limits: dict[str, str] | None) -> dict[str, str] | None:
        return limits and {name: canonical_quantity(text, 3) for name, text in limits.items()}

    if items := draft.get("reservedMemory"):
        draft.amend(("reservedMemory",), [i | {"limits": round_up(i["limits"])} for i in items])


def apply_eviction_defaults(draft: Draft, release: Release) -> None:
    if _EVICTION_HARD in draft.maps and not draft.get("mergeDefaultEvictionSettings"):
        return
    for signal, threshold in eviction_defaults(release).items():
        if signal not in draft.maps.get(_EVICTION_HARD, {}):
            draft.set_entry(_EVICTION_HARD, signal, threshold, DEFAULT)


def apply_start_up_changes(draft: Draft, cert_dir: str) -> None:
    """Make the changes that the kubelet makes after loading, as far as /configz shows them."""
    certificate, key = draft.get("tlsCertFile"), draft.get("tlsPrivateKeyFile")
    if not (certificate or key or draft.get("serverTLSBootstrap")):
        draft.set(("tlsCertFile",), join_paths(cert_dir, "kubelet.crt"), SELF_SIGNED)
        draft.set(("tlsPrivateKeyFile",), join_paths(cert_dir, "kubelet.key"), SELF_SIGNED)
    try:
        cpus = parse_cpu_list(draft.get("reservedSystemCPUs") or "")
    except ValueError:
        return  # Validation reports it.
    # /configz shows a shallow copy, so only changes to maps that already existed appear in it.
    if cpus and "cpu" in draft.maps.get(("kubeReserved",), {}):
        draft.remove_entry(("kubeReserved",), "cpu", RESERVED_CPUS)
    if cpus and ("systemReserved",) in draft.maps:
        draft.set_entry(("systemReserved",), "cpu", str(len(cpus)), RESERVED_CPUS)


def join_paths(*parts: str) -> str:
    """Join and normalize without reading the disk. An absolute part discards those before it."""
    return posixpath.normpath(posixpath.join(*parts)).replace("//", "/")
