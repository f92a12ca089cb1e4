"""`kubedial validate`: check that the kubelet will start, and do what the files say."""

import re
from collections.abc import Collection, Iterator, Sequence

import click
import msgspec

from kubedial.cli import options
from kubedial.cli.inputs.folders import Selection, describe_skipped, select_files
from kubedial.cli.inputs.host_facts import add_nearby_files, read_facts_file, read_host_facts
from kubedial.cli.inputs.layer_options import InputCommand, input_options, node_options
from kubedial.cli.inputs.layers import Input, InputOptions, note_if_unchecked, read_named
from kubedial.cli.output.terminal import print_data, print_note
from kubedial.cli.output.validation_view import (
    Result,
    build_data,
    print_coverage,
    print_findings,
    print_summary,
)
from kubedial.engine.discovery import Discovery
from kubedial.engine.facts import HostFacts
from kubedial.engine.findings import Finding, Origin
from kubedial.engine.layers import File, Layers, Skipped
from kubedial.engine.loader import load_best_effort
from kubedial.engine.loading.config_file import FoundConfig
from kubedial.engine.release import Release
from kubedial.engine.schema import DEFAULT_RELEASE, schema_for
from kubedial.engine.validation import validate, validate_loaded
from kubedial.errors import KubedialError, UsageError

_PROVIDER_KIND = re.compile(rb"""(?im)(?:^|[\r"\xbf])kind"?\s*:\s*["']?CredentialProviderConfig""")


@click.command("validate", cls=InputCommand)
@click.argument("files", nargs=-1, metavar="[FILE|DIR...]")
@input_options
@node_options
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@click.option("--host", is_flag=True, help="Also check against this host and its kubelet release.")
@click.option("--facts", metavar="FILE", help="Also check against the host that FILE describes.")
@click.option("--policy", metavar="FILE", help="Check profiles against this node policy.")
@options.output("text", "json", "yaml", "sarif", "github")
def command(
    inputs: InputOptions,
    files: tuple[str, ...],
    strict: bool,
    host: bool,
    facts: str | None,
    policy: str | None,
    output: str,
) -> None:
    """Report what would stop the kubelet, and the settings that would not do what they say.

    FILE is anything with a kubelet configuration in it, a KubeletProfile, or - for standard input.
    DIR is searched for such files. Each is checked on its own, and profiles against each other. It
    exits with 1 on an error.

    \b
    Examples:
      kubedial validate .
      kubedial validate nodes/*.yaml profiles/*.yaml
      kubedial validate --kubelet-version 1.35 --strict config.yaml
      kubedial validate --node worker-7
      kubedial validate --host --config config.yaml --config-dir conf.d
    """
    if host and facts:
        raise UsageError("both --host and --facts describe the host", "Give only one of them.")
    inputs = msgspec.structs.replace(inputs, on_host=host)
    if host and not inputs.node and not options.is_release_given():
        inputs = msgspec.structs.replace(
            inputs, release=_find_host_release(), is_release_given=True
        )
    on_node = inputs.read_one(files[0] if files else None) if inputs.node else None
    selection = select_files(files, "configurations")
    sources = [on_node] if on_node else _read_sources(inputs, selection)
    releases = {source.release for source in sources}
    release = min(releases) if len(releases) == 1 else inputs.release
    schema_for(release)  # This refuses a release that is too old, before anything is printed.
    described = read_facts_file(facts) if facts else None
    profiles = [source.profile for source in sources if source.profile]
    profile_findings = _check_profiles(profiles, release, policy, host, selection.found)
    results = []
    for source in sources:
        if source.profile:
            findings = (*next(profile_findings), *_find_masked(source))
            result = Result(source.name, findings, release, profile=source.profile.profile)
        else:
            result = _check_config(source, described, host)
        results.append(result)
        if output == "text":
            # A provider's arguments and environment may be secrets, so its lines are not quoted.
            quoted = Layers() if _find_provider_file(source.layers) else source.layers
            print_findings(result.findings, result.name, quoted)
    if not results:
        results.append(_report_nothing_found(selection, release))
        if output == "text":
            print_findings(results[0].findings, results[0].name, Layers())
    if output == "text" and selection.directories:
        print_coverage(results if sources else [], describe_skipped(selection), strict)
    _print_verdict(results, selection.skipped, release, strict, output)
    for each in sorted(releases):
        note_if_unchecked(each)
    if not all(result.passes(strict) for result in results):
        raise click.exceptions.Exit(1)


def _print_verdict(
    results: list[Result], skipped: Sequence[Skipped], release: Release, strict: bool, output: str
) -> None:
    if output == "text":
        print_summary(results, strict)
    elif output == "github":
        from kubedial.cli.output.annotations import print_annotations

        print_annotations(results)
        print_summary(results, strict)
    elif output == "sarif":
        from kubedial.cli.output.sarif import build_sarif

        print_data(build_sarif(results, release, skipped), "json")
    else:
        print_data(build_data(results, release, strict, skipped), output)


def _read_sources(inputs: InputOptions, selection: Selection) -> list[Input]:
    sources = (
        list(inputs.read_all(selection.named))
        if selection.named or not selection.directories
        else []
    )
    if selection.found:
        # Nobody has said that these files are for --config, so their form needs no note.
        sources += msgspec.structs.replace(inputs, for_kubelet=False).read_all(selection.found)
    return sources


def _report_nothing_found(selection: Selection, release: Release) -> Result:
    name, fix = selection.directories[0], "Name another directory, or the files themselves."
    message = (
        f"there is no kubelet configuration or KubeletProfile in {', '.join(selection.directories)}"
    )
    return Result(
        name,
        (Finding.error("configuration-not-found", message, fix, Origin("file", name)),),
        release,
    )


def _check_config(source: Input, described: HostFacts | None, on_host: bool) -> Result:
    layers, release = source.layers, source.release
    if providers := _find_provider_file(layers):
        from kubedial.engine.named_files.credential_providers import check_alone

        return Result(source.name, check_alone(providers, release), release)
    effective = load_best_effort(layers, release)
    cwd = layers.working_directory
    facts = read_host_facts(effective, cwd) if on_host else described or source.facts
    with_files = facts if on_host or source.facts else add_nearby_files(effective, layers, facts)
    return Result(source.name, validate_loaded(effective, layers, with_files), release, facts)


def _find_provider_file(layers: Layers) -> File | None:
    """Return the input, if it is a FILE that configures credential providers and no kubelet."""
    file = layers.config
    if not isinstance(file, FoundConfig) or file.document:
        return None
    is_for_providers = _PROVIDER_KIND.search(file.content.replace(b"\0", b""))  # UTF-16 has NULs.
    return File(file.path, file.content) if is_for_providers else None


def _check_profiles(
    profiles: list[Discovery],
    release: Release,
    policy_file: str | None,
    host: bool,
    found_files: Collection[str],
) -> Iterator[tuple[Finding, ...]]:
    if not profiles:
        return iter(())
    from kubedial.convert.profile_checks import check_profiles
    from kubedial.engine.change.policy import POLICY_FILE, Policy, parse_policy
    from kubedial.sources.policy import read_policy

    policy = read_policy() if host else Policy()
    if policy_file:
        policy = parse_policy(read_named(policy_file))
    if policy.problem:
        problem = f"{policy_file or POLICY_FILE} cannot be used as a policy: {policy.problem}"
        raise KubedialError(problem, "Correct it: a node with this policy takes no change.")
    findings, notes = check_profiles(profiles, release, policy, found_files)
    print_note(*notes)
    return iter(findings)


def _find_masked(source: Input) -> list[Finding]:
    """Return the values of a profile that the flags which were given with it would override."""
    findings = validate(source.layers, source.release) if source.layers.flags else ()
    return [
        msgspec.structs.replace(each, field=("spec", "config", *each.field))
        for each in findings
        if each.rule == "value-masked"
    ]


def _find_host_release() -> Release:
    from kubedial.sources.kubelet import installed_release

    if release := installed_release():
        return release
    print_note(f"this host has no kubelet, so --kubelet-version defaults to {DEFAULT_RELEASE}")
    return DEFAULT_RELEASE
