"""What the next upgrade does to a node: kubeadm rewrites its file, and a new kubelet reads it."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from kubedial.engine.effective import Effective
from kubedial.engine.fieldpaths import format_path, parse_path
from kubedial.engine.findings import Finding, Origin
from kubedial.engine.layers import Layers
from kubedial.engine.loading import load_best_effort
from kubedial.engine.release import Release
from kubedial.engine.validation import validate
from kubedial.survey.audit import Concern
from kubedial.survey.nodes import OWN_ADDRESS, OWN_NAME
from kubedial.survey.settings import (
    Settings,
    as_layers,
    comparable,
    defaults_of,
    differences,
    untouched,
)

# Unless its ConfigMap says otherwise, kubeadm or the node itself settles these on each node.
_BY_NODE = ("resolvConf", "tlsCertFile", "tlsPrivateKeyFile", "cgroupDriver")
_NEVER_SHARED = ("containerRuntimeEndpoint", "providerID", "registerWithTaints")


def unlike_kubeadm(
    node: Settings, kubeadm: Settings, origins: Mapping[str, Origin], config_path: str
) -> Iterator[Concern]:
    """`origins` has the fields whose source an agent has reported."""
    for each in differences(kubeadm, node):
        field, origin, shown = each.field, origins.get(each.field), _spelt(each.after)
        by_node = field in _BY_NODE and field not in kubeadm.values
        if by_node or field in _NEVER_SHARED or OWN_ADDRESS in shown or OWN_NAME in shown:
            continue
        if origin and origin.kind != "default" and origin.source != config_path:
            continue  # kubeadm leaves flags and drop-ins alone.
        unless = "a patch" if origin else "a flag, drop-in or patch"
        yield Concern(
            rule="kubeadm-differs",
            field=field,
            message=f"{field} is {shown}, and {_spelt(each.before)} by kubeadm's ConfigMap",
            fix=f"`kubeadm upgrade` will reset it, unless {unless} sets it. "
            "To keep it, put it in a KubeletProfile or in the ConfigMap.",
        )


def under_release(
    running: Effective, node: Settings, layers: Layers | None, target: Release
) -> Iterator[Concern]:
    """What `target` would refuse, ignore or default differently. `layers` are the real ones."""
    if target <= running.release:
        return
    layers = layers or as_layers(_written(running))
    known = {_identity(each) for each in validate(layers, running.release)}
    for each in validate(layers, target):
        fatal = each.severity == "error"
        if _identity(each) not in known and (fatal or each.rule == "field-not-in-release"):
            yield Concern(
                rule="release-refuses" if fatal else "release-ignores",
                severity=each.severity,
                field=format_path(each.field),
                message=f"kubelet {target} would not start: {each.message}"
                if fatal
                else each.message,
                fix=each.fix,
            )
    yield from _new_defaults(load_best_effort(layers, target), node)


def _new_defaults(upgraded: Effective, node: Settings) -> Iterator[Concern]:
    for field, coming in defaults_of(upgraded.release).items():
        now, origin = node.value(field), upgraded.origin(*parse_path(field))
        chosen = field in node.values or (origin is not None and origin.kind != "default")
        # Every release turns dozens of gates on. Its notes are the place for those.
        if chosen or field.startswith("featureGates."):
            continue
        if comparable(field, now) != comparable(field, coming):
            yield Concern(
                rule="release-changes-default",
                field=field,
                message=f"{field} goes from {_spelt(now)} to {_spelt(coming)}, "
                f"the default of kubelet {upgraded.release}",
                fix="If these nodes need the present value, see that a file sets it.",
            )


def _written(running: Effective) -> dict[str, Any]:
    """The least that the node's files must say. A gate counts even at its default: it may go."""
    defaults = untouched(running.release).values
    return {name: value for name, value in running.values.items() if value != defaults.get(name)}


def _identity(finding: Finding) -> object:
    return finding.rule, finding.field, finding.severity


def _spelt(value: Any) -> str:
    if value is None:
        return "unset"
    return value if isinstance(value, str) and value else json.dumps(value)
