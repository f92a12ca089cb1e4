"""What `export` exports: a live node, profiles, or files and flags."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from kubedial.api.profile import PROFILES, KubeletProfile
from kubedial.cli.printing.terminal import print_note
from kubedial.cli.reading.inputs import Input, InputOptions, read_named
from kubedial.cli.reading.kubelets import read_kubeadm_config, read_kubelet
from kubedial.cli.reading.loading import load_input
from kubedial.cli.reading.partial_input import note_resolved_paths, partial_values, read_partial
from kubedial.cli.reading.profile_checks import located
from kubedial.cli.reading.profile_files import read_profiles, show_findings
from kubedial.cli.reading.snapshot import read_profile
from kubedial.engine.compose import values_for
from kubedial.engine.discovery import discover
from kubedial.engine.dropin import Values, drop_in_text, with_drop_in
from kubedial.engine.effective import Effective
from kubedial.engine.facts import HostFacts
from kubedial.engine.kubeadm.writing import NO_PATCHES
from kubedial.engine.layers import Layers
from kubedial.engine.loading import load
from kubedial.engine.reading import DEFAULT_CONFIG
from kubedial.engine.release import Release
from kubedial.engine.restating import overlay, stated
from kubedial.engine.words import listed
from kubedial.errors import KubedialError, UsageError
from kubedial.fleet.importing import baseline
from kubedial.fleet.revisions import rejections, revision_of
from kubedial.kube.client import Client

PATCH_FORMS = ("patches", "join")


class Subject(NamedTuple):
    values: Values
    """What a partial form has to say, at the least."""
    layers: Layers
    effective: Effective
    """The result, for the forms that are whole."""
    base: Layers | None = None
    """What a partial form will be laid over, if that is known."""


def of_node(client: Client, name: str) -> Subject:
    kubelet = read_kubelet(client, name)
    composed, base = kubelet.composed(), baseline(kubelet, read_kubeadm_config(client))
    if any(revision.files for revision in kubelet.active):
        print_note("some paths may lead into the agent's store, which `agent uninstall` removes")
    return Subject(composed.values, composed.layers, kubelet.effective(), base)


def of_live_profile(client: Client, name: str, inputs: InputOptions, form: str) -> Subject:
    profile = _exportable(read_profile(client, name))
    for finding in rejections(profile, revision_of(profile), [inputs.release]):
        raise KubedialError(f"profile {name}: {finding.message}", finding.fix)
    return _with_profiles([profile], _base(inputs, form), inputs.release, {})


def of_files(inputs: InputOptions, path: str | None, only: str | None, form: str) -> Subject:
    found = [] if path is None else discover(read_named(path))
    has_profiles = any(each.profile is not None for each in found)
    if only is not None and not has_profiles:
        raise UsageError(f"the input holds no {PROFILES.kind}", "Leave out --profile.")
    if path is None or not (has_profiles or form == "join"):
        source = read_partial(inputs, path)
        effective = load_input(source)
        return Subject(partial_values(source.layers, effective), source.layers, effective)
    beside: Values = {}
    for layers in (Layers(config=each.file) for each in found if each.profile is None):
        effective = load_input(Input(name=path, layers=layers, release=inputs.release))
        note_resolved_paths(layers, effective)
        beside = overlay(beside, stated(effective, layers))
    profiles = _profiles_in(path, only, inputs.release, form) if has_profiles else []
    return _with_profiles(profiles, _base(inputs, form), inputs.release, beside)


def _profiles_in(path: str, only: str | None, release: Release, form: str) -> list[KubeletProfile]:
    """Those beside a JoinConfiguration are all for that node. Others may be for different ones."""
    every = read_profiles([path], among_others=True)
    chosen = [each for each in every if only in (None, each.profile.metadata.name)]
    if not chosen or (len(chosen) > 1 and form != "join"):
        names = listed(each.profile.metadata.name for each in every)
        raise UsageError(f"{path} holds the profiles {names}", "Choose one with --profile.")
    for each in chosen:
        found = rejections(each.profile, revision_of(_exportable(each.profile)), [release])
        if show_findings(each.file, [located(finding, each.root) for finding in found]):
            raise KubedialError(f"profile {each.profile.metadata.name} would reach no node")
    return [each.profile for each in chosen]


def _exportable(profile: KubeletProfile) -> KubeletProfile:
    if profile.spec.config_map or profile.spec.auto_reserve:
        what = "a ConfigMap" if profile.spec.config_map else "each node's capacity"
        fix = "Export a node that has it: kubedial export --node NAME"
        raise KubedialError(f"profile {profile.metadata.name} takes values from {what}", fix)
    return profile


def _base(inputs: InputOptions, form: str) -> Layers | None:
    if not inputs.names_layers:
        return None
    source = read_partial(inputs, None)
    if form in PATCH_FORMS and not source.layers.patches:  # Else a patch would undo its defaults.
        source = replace(source, layers=replace(source.layers, patches=NO_PATCHES))
    load_input(source)
    return source.layers


def _with_profiles(
    profiles: Sequence[KubeletProfile], base: Layers | None, release: Release, beside: Values
) -> Subject:
    layers = base or Layers(config=DEFAULT_CONFIG)
    ordered = sorted(profiles, key=lambda each: (each.spec.priority, each.metadata.name))
    values, _ = values_for(list(map(revision_of, ordered)), layers, release, HostFacts())
    values = overlay(beside, values)
    layers = with_drop_in(layers, drop_in_text(values))
    return Subject(values, layers, load(layers, release), base)
