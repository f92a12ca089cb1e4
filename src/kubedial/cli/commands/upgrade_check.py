"""`kubedial upgrade-check`: list what the next release will break or change."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from typing import Any

import click
import msgspec

from kubedial.api.profile import PROFILES
from kubedial.cli import contexts, options
from kubedial.cli.inputs.layer_options import InputCommand, input_options
from kubedial.cli.inputs.layers import InputOptions, describe_if_unchecked
from kubedial.cli.output.terminal import (
    colourize,
    print_note,
    print_objects,
    print_wrapped,
)
from kubedial.convert.upgrade import Issue, UpgradeCheck, check_layers, check_nodes
from kubedial.engine.release import Release
from kubedial.engine.words import format_list
from kubedial.errors import UsageError
from kubedial.fleet.model.upgrades import require_known
from kubedial.operations.node_configs import read_kubeadm_config, read_kubelets

_HEADINGS = {
    "Breaks": ("The kubelet will not start", "red"),
    "Lost": ("Lost at `kubeadm upgrade node`", "yellow"),
    "Changes": ("Values that change by themselves", "yellow"),
    "Warns": ("New warnings", "yellow"),
    "GateChanges": ("Feature gates that change with the release", None),
}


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
@options.clusters
@input_options
@options.output("text", "json", "yaml", "profiles")
def command(
    inputs: InputOptions,
    file: str | None,
    to: str | None,
    node: str | None,
    strict: bool,
    output: str,
) -> None:
    """List what a new kubelet release will break or change, and the edits to make first.

    It checks every node of the cluster, or the files and flags given, and changes nothing. It exits
    with 1 if a kubelet would not start, or a node could not be checked.

    For the flags that the new kubelet refuses, it proposes profiles that remove them. With
    -o profiles, it prints only those.

    \b
    Examples:
      kubedial upgrade-check --to 1.35
      kubedial upgrade-check --to 1.35 -o profiles > remove-flags.yaml
      kubedial upgrade-check --kubelet-version 1.33 --config config.yaml --flags-file flags.env
    """
    target = require_known(Release.parse(to)) if to is not None else None
    from_files = file is not None or inputs.has_layers
    if from_files and node is not None:
        raise UsageError("both --node and a file or flag name the input", "Give one of the two.")
    chosen = contexts.list_chosen(("a file", from_files), ("-o profiles", output == "profiles"))

    def ask() -> contexts.Answer[object]:
        if from_files:
            sources = inputs.read_all(() if file is None else (file,))
            result = check_layers({s.name: (s.layers, s.release) for s in sources}, target)
        else:
            result = _check_cluster(node, target)
        manifests = [each.build_manifest() for each in result.profiles]
        data = {
            "safe": result.is_safe(strict),
            "checked": result.checked,
            "unchecked": [{"name": n, "message": m} for n, m in sorted(result.unchecked.items())],
            "alreadyUpgraded": result.already_upgraded,
            "issues": [msgspec.structs.asdict(i) | {"nodes": n} for i, n in result.issues.items()],
            "profiles": manifests,
        }
        show = _print_profiles if output == "profiles" else partial(_print_result, result)
        notes = tuple(_list_notes(result))
        return contexts.Answer(data, partial(show, manifests), not data["safe"], notes=notes)

    contexts.answer(ask, chosen, output)


def _print_profiles(manifests: list[dict[str, Any]]) -> None:
    print_objects(manifests, "yaml")
    if not manifests:
        print_note("no profile is proposed. Without -o profiles, any findings are listed")


def _list_notes(result: UpgradeCheck) -> Iterator[str]:
    for release in sorted({each.target_release for each in result.checked}):
        yield from describe_if_unchecked(Release.parse(release))
    if unreported := [each.name for each in result.checked if not each.flags_checked]:
        yield (
            "without an agent only /configz is known, so flags, the host and what kubeadm "
            f"rewrites are not checked on {format_list(unreported)}"
        )


def _check_cluster(node: str | None, target: Release | None) -> UpgradeCheck:
    options.refuse_release_option()
    client = options.connect()
    nodes, kubelets, unread = read_kubelets(client, node)
    config_map = read_kubeadm_config(client, print_note)
    profiles = client.list(PROFILES).items if any(each.is_reported for each in kubelets) else []
    return check_nodes(
        kubelets, unread, target, config_map, profiles, nodes if node is None else ()
    )


def _print_result(result: UpgradeCheck, manifests: list[dict[str, Any]]) -> None:
    checked, nodes_with, unchecked, upgraded, _ = result
    for outcome, issues in groupby(nodes_with, key=lambda issue: issue.outcome):
        heading, colour = _HEADINGS[outcome]
        click.echo(colourize(heading, fg=colour, bold=True))
        by_nodes = sorted(issues, key=lambda issue: (-len(nodes_with[issue]), nodes_with[issue]))
        for nodes, alike in groupby(by_nodes, key=lambda issue: nodes_with[issue]):
            print_wrapped(format_list(nodes), indent=2, label="on")
            _print_issues(list(alike))
        click.echo()
    if unchecked:
        click.echo(colourize("Not checked", fg="red", bold=True))
        by_reason = sorted(unchecked, key=lambda name: (unchecked[name], name))
        for reason, names in groupby(by_reason, key=lambda name: unchecked[name]):
            print_wrapped(f"{format_list(names)}: {reason}", indent=2)
        click.echo()
    if manifests:
        heading = colourize("Proposed, to apply before the upgrade", bold=True)
        click.echo(f"{heading} (-o profiles prints only this)")
        print_objects(manifests, "yaml")
        click.echo()
    if broken := {n for each in nodes_with if each.outcome == "Breaks" for n in nodes_with[each]}:
        verdict = f"{len(broken)} would not start"
    elif all(each.flags_checked for each in checked):
        verdict = "all would start"
    else:
        verdict = "no obstacle found, but some flags are unknown"
    steps = ", ".join(sorted({f"{each.release} to {each.target_release}" for each in checked}))
    summary = f"{len(checked)} checked ({steps}): {verdict}."
    click.echo(summary if checked else "Nothing was checked.")
    if upgraded:
        print_wrapped(f"Already on that release or a later one: {format_list(upgraded)}.")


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
