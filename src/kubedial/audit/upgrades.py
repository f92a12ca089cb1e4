"""Finds what an upgrade does to a node: kubeadm rewrites its file, and a new kubelet reads it."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from kubedial.audit.nodes import OWN_ADDRESS, OWN_NAME
from kubedial.audit.results import Concern
from kubedial.audit.settings import Settings, find_differences, list_defaults, normalize
from kubedial.engine.change.sensitive_fields import find_sensitive_field
from kubedial.engine.effective import Effective
from kubedial.engine.fieldpaths import format_path, parse_path
from kubedial.engine.findings import Origin
from kubedial.engine.layers import Layers
from kubedial.engine.release import Release
from kubedial.fleet.model.configz_layers import infer_layers
from kubedial.fleet.model.upgrades import describe_value, predict_upgrade

# Unless its ConfigMap sets these, kubeadm or the kubelet chooses them on each node.
_PER_NODE = ("resolvConf", "tlsCertFile", "tlsPrivateKeyFile", "cgroupDriver")
_NEVER_SHARED = ("containerRuntimeEndpoint", "providerID", "registerWithTaints")
_UNSAFE = "The present value puts the node at risk, so change it now instead of waiting."


def check_against_kubeadm(
    node: Settings,
    kubeadm: Settings,
    origins: Mapping[str, Origin],
    config_path: str,
    unsafe: Collection[str],
) -> Iterator[Concern]:
    """Yield the values that kubeadm would reset.

    `origins` has those that an agent reported, and `unsafe` the fields of other findings.
    """
    for each in find_differences(kubeadm, node):
        field, origin, value = each.field, origins.get(each.field), describe_value(each.after)
        is_per_node = field in _PER_NODE and field not in kubeadm.values
        if is_per_node or field in _NEVER_SHARED or OWN_ADDRESS in value or OWN_NAME in value:
            continue
        if origin and origin.kind != "default" and origin.source != config_path:
            continue  # kubeadm leaves flags and drop-ins alone.
        unless = "a patch" if origin else "a flag, drop-in or patch"
        advice = "To keep it, put it in a KubeletProfile or in the ConfigMap."
        if _is_less_safe(field, each.after, each.before, unsafe):
            advice = _UNSAFE
        yield Concern(
            rule="kubeadm-differs",
            field=field,
            message=f"{field} is {value}, but {describe_value(each.before)} in kubeadm's ConfigMap",
            fix=f"`kubeadm upgrade` will reset it, unless {unless} sets it. {advice}",
        )


def check_against_release(
    running: Effective,
    node: Settings,
    on_disk: Layers | None,
    target: Release,
    unsafe: Collection[str],
) -> Iterator[Concern]:
    """Yield what `target` would refuse, ignore or give another default."""
    if target <= running.release:
        return
    layers = on_disk or infer_layers(running.values, running.release)
    # Old errors do not count: the kubelet is running, so they come from our own placeholders.
    findings, _, changes = predict_upgrade(layers, running.release, layers, target)
    for each in findings:
        fatal = each.severity == "error"
        if fatal or each.rule == "field-not-in-release":
            yield Concern(
                rule="release-refuses" if fatal else "release-ignores",
                severity=each.severity,
                field=format_path(each.field),
                message=(f"kubelet {target} would not start: " if fatal else "") + each.message,
                fix=each.fix + (_advise_on_flag(each.origin, target) if fatal else ""),
            )
    # Every release turns on dozens of gates, which would bury the other findings.
    for change in (each for each in changes if each.field[0] != "featureGates"):
        field = format_path(change.field)
        if field not in list_defaults(target) or field in node.values:
            continue
        if normalize(field, now := node.get(field)) != normalize(field, change.after):
            yield Concern(
                rule="release-changes-default",
                field=field,
                message=f"{field} goes from {describe_value(now)} to "
                f"{describe_value(change.after)}, the default of kubelet {target}",
                fix=_UNSAFE
                if _is_less_safe(field, now, change.after, unsafe)
                else "If these nodes need the present value, set it in a profile or a file.",
            )


def _is_less_safe(field: str, value: Any, other: Any, unsafe: Collection[str]) -> bool:
    """Return True if a finding objects to the value, or if `other` is known to be safer."""
    path = parse_path(field)
    if field in unsafe or (value is None and path[0] in unsafe):
        return True
    entry = find_sensitive_field(path)
    return entry is not None and entry.is_safer(value, other)


def _advise_on_flag(origin: Origin | None, target: Release) -> str:
    if origin is None or origin.kind != "flag":
        return ""
    where = f" It is given in {origin.file}:{origin.line}." if origin.file else ""
    return f"{where} `kubedial upgrade-check --to {target}` says whether a profile can do that."
