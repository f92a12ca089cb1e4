"""`kubedial upgrade-check`: what the next release will break or change, before it does."""

from collections import defaultdict
from itertools import groupby
from typing import Any, NamedTuple

import click
import msgspec

from kubedial.api.profile import PROFILES
from kubedial.cli.options.cluster import cluster_options, connect
from kubedial.cli.options.output import output_option
from kubedial.cli.options.releases import known_target, note_if_unchecked, refuse_release_option
from kubedial.cli.printing.terminal import print_data, print_note, styled
from kubedial.cli.printing.wording import print_wrapped
from kubedial.cli.reading.inputs import InputCommand, InputOptions, input_options
from kubedial.cli.reading.kubelets import read_kubeadm_config, read_kubelets
from kubedial.engine.release import Release
from kubedial.engine.words import listed
from kubedial.errors import KubedialError, UsageError
from kubedial.fleet.kubelets import once_for_each_kind
from kubedial.fleet.upgrade import (
    Group,
    Issue,
    changes_of_selection,
    grouped,
    issues_of,
    issues_of_node,
)
from kubedial.kube.client import Client

_HEADINGS = {
    "Breaks": ("The kubelet will not start", "red"),
    "Lost": ("Lost at `kubeadm upgrade node`", "yellow"),
    "Changes": ("Values that change by themselves", "yellow"),
    "Warns": ("New warnings", "yellow"),
    "GateChanges": ("Feature gates that change with the release", None),
}
_FAILING = ("Breaks",)
_FAILING_IF_STRICT = ("Breaks", "Lost", "Warns")


class _Checked(msgspec.Struct, frozen=True, rename="camel"):
    name: str
    release: str
    target_release: str
    flags_checked: bool = True


class _Results(NamedTuple):
    checked: list[_Checked]
    issues: dict[str, list[Issue]]
    unchecked: dict[str, str]
    upgraded: list[str]


@click.command("upgrade-check", cls=InputCommand)
@click.argument("file", required=False)
@click.option(
    "--to",
    "--to-kubelet-version",
    "to",
    metavar="RELEASE",
    help="The coming release. Default: the one after each node's own.",
)
@click.option("--node", metavar="NAME", help="Check only this node.")
@click.option("--strict", is_flag=True, help="Fail on lost values and new warnings too.")
@cluster_options
@input_options
@output_option("text", "json", "yaml")
def command(
    inputs: InputOptions,
    file: str | None,
    to: str | None,
    node: str | None,
    strict: bool,
    output: str,
    **cluster: Any,
) -> None:
    """List what a new kubelet release will break or change, and the edits to make first.

    Checks every node of the cluster, or the files and flags given. Changes nothing. Exits with 1
    if a kubelet would not start, or a node could not be checked.

    \b
    Examples:
      kubedial upgrade-check --to 1.35
      kubedial upgrade-check --kubelet-version 1.33 --config config.yaml --flags-file flags.env
    """
    target = known_target(Release.parse(to)) if to is not None else None
    if file is None and not inputs.names_layers:
        refuse_release_option()
        results = _check_cluster(connect(**cluster), node, target)
    elif node is not None:
        raise UsageError("both --node and a file or flag name the input", "Give one of the two.")
    else:
        results = _check_files(inputs, file, target)
    groups = grouped(results.issues)
    failing = _FAILING_IF_STRICT if strict else _FAILING
    safe = not results.unchecked and not any(g.issue.outcome in failing for g in groups)
    if output == "text":
        _print(groups, results)
    else:
        data = {
            "safe": safe,
            "checked": results.checked,
            "unchecked": [{"name": n, "message": m} for n, m in sorted(results.unchecked.items())],
            "alreadyUpgraded": results.upgraded,
            "issues": [msgspec.structs.asdict(g.issue) | {"nodes": g.nodes} for g in groups],
        }
        print_data(data, output)
    _note_limits(results)
    if not safe:
        raise click.exceptions.Exit(1)


def _next(release: Release) -> Release:
    return known_target(Release(release.major, release.minor + 1))


def _check_files(inputs: InputOptions, file: str | None, to: Release | None) -> _Results:
    source = inputs.read_one(file)
    to = to or _next(source.release)
    if to <= source.release:
        problem = f"the input is read as kubelet {source.release}, so {to} is no upgrade"
        raise UsageError(problem, "Give the release that it runs on today with --kubelet-version.")
    checked = _Checked(source.name, str(source.release), str(to))
    return _Results([checked], {source.name: issues_of(source.layers, source.release, to)}, {}, [])


def _check_cluster(client: Client, name: str | None, to: Release | None) -> _Results:
    kubelets, config_map = read_kubelets(client, name), read_kubeadm_config(client)
    results = _Results([], {}, kubelets.unknown, [])
    has_agents = any(kubelet.is_reported for kubelet in kubelets.known)
    profiles = client.list(PROFILES).items if has_agents else []
    check = once_for_each_kind(lambda k: issues_of_node(k, to or _next(k.release), config_map))
    for kubelet in kubelets.known:
        if to and to <= kubelet.release:
            results.upgraded.append(kubelet.name)
            continue
        try:
            target, issues = to or _next(kubelet.release), check(kubelet)
        except KubedialError as error:
            results.unchecked[kubelet.name] = error.message
        else:
            versioned = profiles if kubelet.is_reported else []
            results.issues[kubelet.name] = [
                *issues,
                *changes_of_selection(kubelet, target, versioned),
            ]
            releases = str(kubelet.release), str(target)
            results.checked.append(_Checked(kubelet.name, *releases, kubelet.is_reported))
    return results


def _print(groups: list[Group], results: _Results) -> None:
    for outcome, members in groupby(groups, key=lambda group: group.issue.outcome):
        heading, colour = _HEADINGS[outcome]
        click.echo(styled(heading, fg=colour, bold=True))
        by_nodes = sorted(members, key=lambda group: (-len(group.nodes), group.nodes))
        for nodes, alike in groupby(by_nodes, key=lambda group: group.nodes):
            print_wrapped(listed(nodes), indent=2, label="on")
            _print_issues([group.issue for group in alike])
        click.echo()
    if results.unchecked:
        click.echo(styled("Not checked", fg="red", bold=True))
        by_reason = sorted(results.unchecked, key=lambda name: (results.unchecked[name], name))
        for reason, names in groupby(by_reason, key=results.unchecked.__getitem__):
            print_wrapped(f"{listed(names)}: {reason}", indent=2)
        click.echo()
    broken = {name for g in groups if g.issue.outcome == "Breaks" for name in g.nodes}
    steps = ", ".join(
        sorted({f"{each.release} to {each.target_release}" for each in results.checked})
    )
    is_complete = all(each.flags_checked for each in results.checked)
    verdict = "all would start" if is_complete else "no obstacle found, but some flags are unknown"
    verdict = f"{len(broken)} would not start" if broken else verdict
    summary = f"{len(results.checked)} checked ({steps}): {verdict}."
    click.echo(summary if results.checked else "Nothing was checked.")
    if results.upgraded:
        print_wrapped(f"Already on that release or a later one: {listed(results.upgraded)}.")


def _print_issues(issues: list[Issue]) -> None:
    if issues[0].outcome == "GateChanges":
        states: dict[str, list[str]] = defaultdict(list)
        for gate, _, state in (issue.message.partition(" ") for issue in issues):
            states[state].append(gate)
        for state, gates in states.items():
            print_wrapped(", ".join(gates), indent=4, label=f"{state}:")
        return
    for issue, following in zip(issues, [*issues[1:], None], strict=True):
        print_wrapped(issue.message + (f" [{issue.rule}]" if issue.rule else ""), indent=4)
        if issue.place:
            print_wrapped(issue.place, indent=6, label="where:", colour="cyan")
        if issue.fix and not (following and not issue.place and following.fix == issue.fix):
            print_wrapped(issue.fix, indent=6, label="fix:", colour="cyan")


def _note_limits(results: _Results) -> None:
    for to in sorted({each.target_release for each in results.checked}):
        note_if_unchecked(Release.parse(to))
    if blind := [each.name for each in results.checked if not each.flags_checked]:
        print_note(
            "with no agent, /configz is all there is to go by, so flags, the host and what kubeadm "
            f"rewrites are not checked on {listed(blind)}"
        )
