"""`kubedial status`: the fleet at a glance."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import click

from kubedial.api.meta import MAX_MESSAGE_LENGTH, clipped
from kubedial.api.profile import KubeletProfile, Reason
from kubedial.cli.options.cluster import cluster_options, connect, selector_option
from kubedial.cli.options.output import output_option
from kubedial.cli.printing.profile_view import profile_data
from kubedial.cli.printing.tables import dim, print_table
from kubedial.cli.printing.terminal import print_data, printable
from kubedial.cli.printing.watching import watch
from kubedial.cli.printing.wording import colour_of, coloured, print_wrapped
from kubedial.cli.reading.snapshot import (
    NO_CONTROLLER,
    START_CONTROLLER,
    chosen_nodes,
    controller_is_running,
    read_fleet,
)
from kubedial.engine.words import listed
from kubedial.fleet.goals import FLEET_FROZEN
from kubedial.fleet.members import stays_unconfirmed
from kubedial.fleet.overview import NodeOverview, overview_of
from kubedial.fleet.view import view_of

_MOST_ROWS = 8
_MOST_NOTES = 4
_WIDEST_NAME = 60
_LONGEST_NOTE = 300


class _Status(NamedTuple):
    """Equal for two looks at a fleet in which nothing has happened."""

    running: bool
    frozen: bool
    profiles: Mapping[str, KubeletProfile]
    nodes: list[NodeOverview]


@click.command("status")
@click.argument("nodes", nargs=-1, metavar="[NODE...]")
@selector_option
@click.option("-w", "--watch", "watching", is_flag=True, help="Show it again after each change.")
@output_option("text", "wide", "json", "yaml")
@cluster_options
def command(
    nodes: tuple[str, ...],
    selector: str,
    watching: bool,
    output: str,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Show every profile, and the nodes grouped by state.

    Name nodes, or pass -o wide, for a line on each.

    \b
    Examples:
      kubedial status
      kubedial status worker-7
      kubedial status -l pool=dense --watch
    """
    client = connect(kubeconfig, context)

    def look() -> _Status:
        fleet = read_fleet(client, with_history=False)
        names = chosen_nodes(client, fleet, nodes, selector) or sorted(fleet.members)
        overviews = [overview_of(fleet.members[name], fleet) for name in names]
        return _Status(controller_is_running(client), fleet.frozen, fleet.profiles, overviews)

    if watching:
        watch(client, output, look, lambda status: _print(status, output, named=bool(nodes)))
    else:
        _print(look(), output, named=bool(nodes))


def _print(status: _Status, output: str, named: bool) -> None:
    if output in ("json", "yaml"):
        profiles = [profile_data(each) for each in status.profiles.values()]
        data = {"controllerRunning": status.running, "frozen": status.frozen, "profiles": profiles}
        print_data(data | {"nodes": status.nodes}, output)
        return
    if not named:
        _print_profiles(status.profiles, everything=output == "wide")
    if named or output == "wide":
        _print_each_node(status.nodes)
    else:
        _print_node_groups(status.nodes)
    if status.frozen:
        print_wrapped(FLEET_FROZEN.message, label="warning:", colour="yellow", err=True)
    if not status.running:
        warning = f"{NO_CONTROLLER}. {START_CONTROLLER}"
        print_wrapped(warning, label="warning:", colour="yellow", err=True)


def _print_profiles(profiles: Mapping[str, KubeletProfile], everything: bool) -> None:
    if not profiles:
        click.echo("No profiles yet. `kubedial plan -f FILE` shows what one would do.\n")
        return
    by_priority = sorted(profiles.values(), key=lambda profile: -profile.spec.priority)
    views = [view_of(profile.metadata.name, profile) for profile in by_priority]
    views.sort(key=lambda view: (not view.has("Stalled"), view.reason == Reason.PROMOTED))
    shown = views if everything else views[:_MOST_ROWS]
    rows = [_heading("PROFILE", "PRIORITY", "REVISION", "UPDATED", "STATE")]
    for view in shown:
        profile = profiles[view.name]
        counts = profile.status.nodes
        updated = f"{counts.updated:,}/{counts.selected:,}" if counts else "-"
        revision = printable(profile.status.revision or "-")
        rows.append(
            (view.name, str(profile.spec.priority), revision, updated, coloured(view.reason))
        )
    print_table(rows)
    _print_rest(len(views) - len(shown), "profiles")
    unsettled = [view for view in shown if view.reason != Reason.PROMOTED]
    for view in unsettled if everything else unsettled[:_MOST_NOTES]:
        message = view.message if everything else clipped(view.message, 2 * _LONGEST_NOTE)
        print_wrapped(message, indent=2, label=f"{view.name}:", colour=colour_of(view.reason))
    click.echo()


def _print_node_groups(overviews: Sequence[NodeOverview]) -> None:
    if not overviews:
        click.echo("The cluster has no nodes.")
        return
    alike: dict[tuple[str, str, str], list[NodeOverview]] = defaultdict(list)
    for each in overviews:
        alike[each.state, each.active or "-", each.error.reason if each.error else ""].append(each)
    gravity = ("red", "yellow", "cyan", "green")
    groups = sorted(alike.values(), key=lambda g: (gravity.index(colour_of(g[0].state)), -len(g)))
    rows = [_heading("NODES", "STATE", "ACTIVE", "")]
    for group in groups[:_MOST_ROWS]:
        names = dim(listed((each.name for each in group), 3))
        rows.append((f"{len(group):,}", coloured(group[0].state), _short(group[0].active), names))
    print_table(rows)
    _print_rest(sum(map(len, groups[_MOST_ROWS:])), "nodes")
    noted = {(g[0].state, g[0].error.reason): g[0] for g in reversed(groups) if g[0].error}
    for each in list(reversed(noted.values()))[:_MOST_NOTES]:
        _print_error(each, _LONGEST_NOTE)
    _print_unconfirmed(overviews)


def _print_each_node(overviews: Sequence[NodeOverview]) -> None:
    rows = [_heading("NODE", "STATE", "KUBELET", "ASSIGNED", "ACTIVE", "LAST-KNOWN-GOOD")]
    for each in overviews:
        names = (each.kubelet_version, each.assigned, each.active, each.last_known_good)
        rows.append((each.name, coloured(each.state), *(printable(n or "-") for n in names)))
    print_table(rows)
    for each in overviews:
        _print_error(each)
        for value in each.unapplied:
            print_wrapped(value.message, indent=2, label=f"{each.name}:", colour="yellow")
    _print_unconfirmed(overviews)


def _print_unconfirmed(overviews: Sequence[NodeOverview]) -> None:
    by_cause: dict[str, list[str]] = defaultdict(list)
    for each in overviews:
        if each.confirmation and stays_unconfirmed(each.confirmation) and not each.error:
            by_cause[clipped(each.confirmation.message, _LONGEST_NOTE)].append(each.name)
    for message, names in list(by_cause.items())[:_MOST_NOTES]:
        print_wrapped(message, indent=2, label=f"{listed(names, 3)}:", colour="cyan")


def _print_error(node: NodeOverview, limit: int = MAX_MESSAGE_LENGTH) -> None:
    if node.error:
        label, message = f"{node.name} {node.error.reason}:", clipped(node.error.message, limit)
        print_wrapped(message, indent=2, label=label, colour=colour_of(node.state))


def _heading(*titles: str) -> tuple[str, ...]:
    return tuple(map(dim, titles))


def _short(assignment: str | None) -> str:
    return clipped(printable(assignment or "-"), _WIDEST_NAME)


def _print_rest(count: int, noun: str) -> None:
    if count:
        click.echo(dim(f"and {count:,} more {noun}; -o wide shows all"))
