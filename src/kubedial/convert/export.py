"""Restates a node's, a profile's or a file's settings in a form that needs no kubedial."""

import posixpath
import shlex
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from kubedial.api.profile import KubeletProfile
from kubedial.convert.kubeadm_rewrite import build_baseline
from kubedial.convert.partial import describe_resolved_paths, extract_values, leave_out
from kubedial.convert.profile_documents import InvalidProfilesError, ProfileDocument, parse_profiles
from kubedial.engine.change import reexpress
from kubedial.engine.change.compose import merge_for_node
from kubedial.engine.change.dropin import Values, drop_in_text, nest, with_drop_in
from kubedial.engine.change.join_configuration import plan_join
from kubedial.engine.documents.yaml_writer import to_yaml
from kubedial.engine.effective import Effective
from kubedial.engine.facts import HostFacts
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.findings import Finding
from kubedial.engine.kubeadm.kubeadm_file import KubeadmFile
from kubedial.engine.kubeadm.writing import SOCKET
from kubedial.engine.layers import File, Layers
from kubedial.engine.loader import load
from kubedial.engine.loading.config_file import DEFAULT_CONFIG, HEADER, find_overlay
from kubedial.engine.loading.flag_edits import (
    apply_flag_edits,
    select_flag_edits,
    without_flag_edits,
)
from kubedial.engine.names import is_domain_name
from kubedial.engine.redaction import redact_flag
from kubedial.engine.release import Release
from kubedial.engine.validation import check, check_fragment
from kubedial.engine.words import format_list
from kubedial.errors import KubedialError, UsageError
from kubedial.fleet.model.reported_config import NodeKubelet
from kubedial.fleet.model.revisions import build_revision
from kubedial.fleet.model.validation import find_rejections

FILE_NAMES = {
    "drop-in": "80-exported.conf",
    "file": "config.yaml",
    "patches": reexpress.PATCH_NAME,
    "configmap": "configmap.yaml",
    "join": "join.yaml",
}
"""The forms, each with the name of its file."""
PATCH_FORMS = ("patches", "join")
_PATCHES_DIRECTORY = "patches"
_WHOLE_FORMS = ("file", "configmap")


class ExportSource(NamedTuple):
    values: Values
    """What a drop-in or a patch must state, at the least."""
    layers: Layers
    effective: Effective
    base: Layers | None = None
    """What a drop-in or a patch will be laid over, if that is known."""
    notes: Sequence[str] = ()
    name: str = "exported"
    """The name for an object that holds the values."""


def export_node(kubelet: NodeKubelet, config_map: File | None) -> ExportSource:
    composed, base = kubelet.compose(), build_baseline(kubelet, config_map)
    note = "some paths may lead into the agent's store, which `agent uninstall` removes"
    notes = [note] if any(revision.files for revision in kubelet.active) else []
    return ExportSource(composed.values, composed.layers, kubelet.load(), base, notes)


def export_layers(layers: Layers, effective: Effective) -> ExportSource:
    notes = list(describe_resolved_paths(layers, effective))
    if find_overlay(layers.config):
        own = [f"--{name}" for name in effective.flags if effective.flag_origins[name].file]
        notes += [f"left out the flags that have no field: {', '.join(own)}"] if own else []
    return ExportSource(extract_values(layers, effective), layers, effective, notes=notes)


def export_profiles(
    profiles: Iterable[KubeletProfile],
    base: Layers | None,
    release: Release,
    beneath: Iterable[tuple[Layers, Effective]] = (),
) -> ExportSource:
    """Lay the profiles over `base`, and over the configurations `beneath` from the same file."""
    values: Values = {}
    notes: list[str] = []
    for layers, effective in beneath:
        values = reexpress.overlay(values, reexpress.find_explicit_values(effective, layers))
        notes += describe_resolved_paths(layers, effective)
    layers = base or Layers(config=DEFAULT_CONFIG)
    ordered = sorted(profiles, key=lambda each: (each.spec.priority, each.metadata.name))
    name = ordered[-1].metadata.name if ordered else "exported"
    revisions = [build_revision(each) for each in ordered]
    merged, _ = merge_for_node(revisions, layers, release, HostFacts())
    values = reexpress.overlay(values, merged)
    layers = with_drop_in(layers, drop_in_text(values))
    return ExportSource(values, layers, load(layers, release), base, notes, name)


def choose_profiles(
    file: File, name: str | None, form: str, release: Release
) -> list[ProfileDocument]:
    """Return the one profile to export. A join takes all, since they are for the same node."""
    every = parse_profiles([file], mixed=[file.path])
    if not every:
        raise KubedialError(f"there is no KubeletProfile in {file.path}")
    chosen = [each for each in every if name in (None, each.name)]
    if not chosen or (len(chosen) > 1 and form != "join"):
        names = format_list(each.name for each in every)
        raise UsageError(f"{file.path} holds the profiles {names}", "Choose one with --profile.")
    if faults := [f for each in chosen for f in each.locate(check_profile(each.profile, release))]:
        raise InvalidProfilesError(faults)
    return chosen


def check_profile(profile: KubeletProfile, release: Release) -> list[Finding]:
    """Return why the controller would reject the profile. Raise if it has no values of its own."""
    if profile.spec.config_map or profile.spec.auto_reserve:
        what = "a ConfigMap" if profile.spec.config_map else "each node's capacity"
        fix = "Export a node that has it: kubedial export --node NAME"
        raise KubedialError(f"profile {profile.metadata.name} takes values from {what}", fix)
    return find_rejections(profile, build_revision(profile), [release])


def convert_to(form: str, source: ExportSource, *, with_secrets: bool) -> tuple[Values, list[str]]:
    """Return the values that give the source's result in this form, and any notes."""
    source = _set_flag_edits_aside(source)
    effective, base = source.effective, source.base
    if form in _WHOLE_FORMS:
        explicit = reexpress.find_explicit_values(effective, source.layers)
        restated = reexpress.reexpress_as_file(effective, explicit)
    elif base:
        lay_over = reexpress.drop_in_over if form == "drop-in" else reexpress.patch_over
        restated = reexpress.reexpress(effective, lay_over(base), source.values)
    else:
        restated = reexpress.Reexpressed(source.values)
    notes = [*source.notes, *_check_restated(source, restated, form)]
    values, on_secrets = drop_secrets(restated.values, with_secrets=with_secrets)
    return values, notes + on_secrets


def _set_flag_edits_aside(source: ExportSource) -> ExportSource:
    """Return the source with a note in place of its edits to flags, which no file can hold."""
    edits = select_flag_edits(source.values)
    if not edits:
        return source
    to_set = {name: value for name, value in edits.items() if value is not None}
    steps = {
        "remove": " ".join(f"--{name}" for name in edits if name not in to_set),
        "pass": shlex.join(f"--{name}={redact_flag(name, to_set[name])}" for name in to_set),
    }
    note = "this form holds no flags. Where the kubelet is started, also " + " and ".join(
        f"{verb} {flags}" for verb, flags in steps.items() if flags
    )
    return source._replace(
        values=without_flag_edits(source.values),
        base=source.base and apply_flag_edits(source.base, edits),
        notes=[*source.notes, note],
    )


def drop_secrets(values: Values, *, with_secrets: bool) -> tuple[Values, list[str]]:
    """Return the values without redacted secrets, or without any, and notes that say so."""
    why = "only a redacted copy is available"
    values, on_redacted = leave_out(values, reexpress.find_redacted(values), why)
    secrets = [] if with_secrets else reexpress.find_secrets(values)
    why = "secrets are never printed. Use --output-dir to write them."
    values, on_secrets = leave_out(values, secrets, why)
    return values, on_redacted + on_secrets


def _check_restated(
    source: ExportSource, restated: reexpress.Reexpressed, form: str
) -> Iterator[str]:
    """Raise if the kubelet would not start with the result, and yield notes on its limits."""
    effective, base, values = source.effective, source.base, restated.values
    is_complete = form in _WHOLE_FORMS or (base and base.config is not DEFAULT_CONFIG)
    findings = check(effective) if is_complete else check_fragment(nest(values), effective.release)
    for each in findings:
        if each.severity == "error":
            raise KubedialError(f"the kubelet would not start with this: {each.message}", each.fix)
        if each.rule == "field-ignored" and form == "drop-in":
            yield f"{each.message}. {each.fix}"
    if restated.inexpressible:
        names = format_list(map(format_path, restated.inexpressible))
        yield f"this form cannot give kubelet {effective.release} the same {names}"
    has_base = source.layers.config is not DEFAULT_CONFIG or source.layers.patches
    if form in _WHOLE_FORMS and not has_base:
        yield "all other fields keep the kubelet's defaults. Give --config to start from a file."
    if form in PATCH_FORMS and base is None and any(path[0] == "evictionHard" for path in values):
        yield (
            "if kubeadm's ConfigMap has no evictionHard, the kubelet will have these thresholds "
            "and none of its default ones. Give the ConfigMap as --config to allow for that."
        )
    if form == "patches" and values.get(SOCKET):
        yield f"kubeadm overrides {SOCKET[0]} with the node's own nodeRegistration.criSocket"


def build_document(form: str, values: Values, config_map: str) -> dict[str, Any]:
    """Return the document of any form but join. `config_map` is NAMESPACE/NAME."""
    if form != "configmap":
        return HEADER | nest(values)
    namespace, _, name = config_map.partition("/")
    if not (is_domain_name(namespace) and is_domain_name(name)):
        fix = "Write it as kube-system/kubelet-config."
        raise UsageError(f"{config_map!r} is not a namespace and a name", fix)
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"namespace": namespace, "name": name},
        "data": {"kubelet": to_yaml(HEADER | nest(values))},
    }


def build_join(
    kubeadm: KubeadmFile, values: Values, release: Release, patches_path: str | None, here: str
) -> tuple[dict[str, dict[str, Any]], list[str]]:
    """Return the join file and its patch by their paths below `here`, and notes on their use."""
    assert kubeadm.node
    named = patches_path or kubeadm.node.get("patches", "directory")
    on_node = named or posixpath.join(here, _PATCHES_DIRECTORY)
    if not (isinstance(on_node, str) and posixpath.isabs(on_node)):
        fix = "Give an absolute path with --patches-path."
        raise UsageError("the patches directory would depend on where kubeadm is run", fix)
    join = plan_join(kubeadm, values, on_node, release)
    patch = f"{_PATCHES_DIRECTORY}/{reexpress.PATCH_NAME}"
    return {FILE_NAMES["join"]: join.configuration, patch: HEADER | nest(join.patch)}, [
        f"put the patch in {on_node} on the node, and run: kubeadm join --config join.yaml",
        "an upgrade drops these settings unless a profile has them: kubedial import --node NAME",
    ]
