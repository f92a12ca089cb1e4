"""Proposes a profile that states what a kubelet's files and flags, or a kubeadm file, set."""

from collections.abc import Iterator

from msgspec.structs import replace

from kubedial.convert.import_profiles import IDENTITY_FIELDS, Imported, Proposal, Target
from kubedial.convert.partial import NO_SECRETS, describe_resolved_paths, extract_values, leave_out
from kubedial.engine.change.dropin import Values, nest
from kubedial.engine.change.flag_checks import check_flag_edit
from kubedial.engine.change.reexpress import find_secrets
from kubedial.engine.effective import Effective
from kubedial.engine.kubeadm.kubeadm_file import KubeadmFile
from kubedial.engine.layers import Layers
from kubedial.engine.loading.config_file import DEFAULT_CONFIG, FoundConfig
from kubedial.engine.validation import check_fragment
from kubedial.engine.words import format_list

_NO_IDENTITY = (None, "", "0.0.0.0", "::")


def lacks_patches(layers: Layers, kubeadm: KubeadmFile) -> bool:
    return bool(kubeadm.node and kubeadm.node.get("patches", "directory") and not layers.patches)


def supply_base(layers: Layers) -> Layers:
    """Give patches the defaults as their base, if a kubeadm file has no KubeletConfiguration."""
    is_missing = isinstance(layers.config, FoundConfig) and any(
        finding.rule == "configuration-not-found" for finding in layers.config.findings
    )
    return replace(layers, config=DEFAULT_CONFIG) if is_missing and layers.patches else layers


def import_layers(
    name: str, layers: Layers, effective: Effective, kubeadm: KubeadmFile, target: Target | None
) -> Imported:
    """Propose a profile for `target`, or else for the joining node, or else for every node."""
    values = extract_values(layers, effective)
    values, notes = leave_out(values, find_secrets(values), NO_SECRETS)
    notes += describe_resolved_paths(layers, effective)
    if target is None and kubeadm.is_join and (joining := kubeadm.registration("name")):
        target = {"nodeNames": [joining.value]}
    if len((target or {}).get("nodeNames", ())) != 1:
        own = [p for p, v in values.items() if p[0] in IDENTITY_FIELDS and v not in _NO_IDENTITY]
        why = "that can be right for only one node. Name it with --node-names."
        values, on_identity = leave_out(values, own, why)
        notes += on_identity
    if not values:
        return Imported([], notes)
    notes += _advise_on_review(values, effective, target)
    return Imported([Proposal(name, target or {"nodeSelector": {}}, values)], notes)


def _advise_on_review(values: Values, effective: Effective, target: Target | None) -> Iterator[str]:
    origins = filter(None, (effective.origin(*path) for path in values))
    names = sorted({each.source.removeprefix("--") for each in origins if each.kind == "flag"})
    if removable := ", ".join(name for name in names if not check_flag_edit(name, None)):
        yield f"flags override profiles. If nodes have them, add `flags: {{remove: [{removable}]}}`"
    if own := [name for name in effective.flags if effective.flag_origins[name].kind != "default"]:
        kept = format_list((f"--{name}" for name in sorted(own)), 50)
        yield f"these have no field, and must stay flags: {kept}"
    if target is None:
        yield "the profile selects every node. Narrow it with --node-selector or --node-names."
    for finding in check_fragment(nest(values), effective.release):
        if finding.severity == "error" or finding.rule == "field-ignored":
            yield f"nodes will not take this as it is: {finding.message}. {finding.fix}"
