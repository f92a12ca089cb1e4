"""`kubedial validate`: whether the kubelet will start, and do what the files say."""

import click
import msgspec

from kubedial.cli.options.output import output_option
from kubedial.cli.options.releases import note_if_unchecked
from kubedial.cli.printing import report
from kubedial.cli.printing.terminal import print_data
from kubedial.cli.reading.inputs import (
    Input,
    InputCommand,
    InputOptions,
    input_options,
    node_options,
    read_named,
)
from kubedial.engine.documents import read_plain
from kubedial.engine.facts import HostFacts
from kubedial.engine.flags import FLAG_DEFAULTS
from kubedial.engine.loading import load_best_effort
from kubedial.engine.scalars import parse_cpu_list
from kubedial.engine.schema import schema_for
from kubedial.engine.validation import cgroups_named, paths_named, validate
from kubedial.errors import KubedialError, UsageError


@click.command("validate", cls=InputCommand)
@click.argument("files", nargs=-1, metavar="[FILE...]")
@input_options
@node_options
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@click.option("--host", is_flag=True, help="Also check against this machine.")
@click.option("--facts", metavar="FILE", help="Also check against the host that FILE describes.")
@output_option("text", "json", "yaml", "sarif")
def command(
    inputs: InputOptions,
    files: tuple[str, ...],
    strict: bool,
    host: bool,
    facts: str | None,
    output: str,
) -> None:
    """Report what would stop the kubelet, and what it would silently do otherwise.

    Each FILE is checked on its own. It is anything with a kubelet configuration in it, a
    KubeletProfile, or - for standard input. Exits with 1 if there is an error.

    \b
    Examples:
      kubedial validate nodes/*.yaml profiles/*.yaml
      kubedial validate --kubelet-version 1.35 --strict config.yaml
      kubedial validate --node worker-7
      kubedial validate --host --config config.yaml --config-dir conf.d
    """
    if host and facts:
        raise UsageError("both --host and --facts describe the host", "Give only one of them.")
    on_node = inputs.read_one(files[0] if files else None) if inputs.node else None
    sources = [on_node] if on_node else inputs.read_all(files)
    release = on_node.release if on_node else inputs.release
    schema_for(release)  # Refuses one that is too old before anything is printed.
    described = _read_facts_file(facts) if facts else None
    results = []
    for source in sources:
        results.append(_check(source, described, host))
        if output == "text":
            report.print_findings(results[-1], source.layers)
    if output == "text":
        report.print_summary(results, release, strict)
    elif output == "sarif":
        from kubedial.cli.printing.sarif import as_sarif

        print_data(as_sarif(results, release), "json")
    else:
        print_data(report.as_data(results, release, strict), output)
    note_if_unchecked(release)
    if not all(result.passes(strict) for result in results):
        raise click.exceptions.Exit(1)


def _check(source: Input, facts: HostFacts | None, host: bool) -> report.Result:
    if source.profile is not None:
        from kubedial.cli.reading.profile_checks import check_profile

        return report.Result(source.name, check_profile(source), profile=source.profile)
    facts = _this_host(source) if host else facts or source.facts
    return report.Result(source.name, validate(source.layers, source.release, facts), facts)


def _this_host(source: Input) -> HostFacts:
    from kubedial.sources.facts import read_facts, running_kubelet

    effective = load_best_effort(source.layers, source.release)
    root_dir = (FLAG_DEFAULTS | effective.flags)["root-dir"]
    return read_facts(paths_named(effective), cgroups_named(effective), root_dir, running_kubelet())


def _read_facts_file(path: str) -> HostFacts:
    documents = read_plain(read_named(path))
    names = [field.encode_name for field in msgspec.structs.fields(HostFacts)]
    fix = f"Give one mapping with any of {', '.join(names)}."
    if len(documents) != 1 or not isinstance(documents[0], dict):
        raise KubedialError(f"{path} does not describe one host", fix)
    # A misspelt fact would silently turn its rules off.
    if unknown := [name for name in documents[0] if name not in names]:
        raise KubedialError(f"{path}: {unknown[0]!r} is not a host fact", fix)
    try:
        facts = msgspec.convert(documents[0], HostFacts)
        parse_cpu_list(facts.online_cpus or "")
    except ValueError as error:
        fix = 'Write sizes as whole numbers of bytes, and CPUs in quotes, as "0-7".'
        raise KubedialError(f"{path}: {error}", fix) from None
    return facts
