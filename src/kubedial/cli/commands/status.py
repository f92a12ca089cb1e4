"""`kubedial status`: show the fleet at a glance."""

import sys
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import click

from kubedial.api.meta import MAX_MESSAGE_LENGTH, clipped
from kubedial.api.profile import MAX_FLAGS, KubeletProfile, Reason
from kubedial.cli import contexts, options
from kubedial.cli.output.flag_view import describe_flags
from kubedial.cli.output.profile_view import NO_PROFILES, build_profile_data, choose_colour
from kubedial.cli.output.tables import build_heading, print_table
from kubedial.cli.output.terminal import (
    colourize,
    dim,
    escape,
    print_data,
    print_note,
    print_wrapped,
)
from kubedial.engine.change.flag_changes import build_flags_spec
from kubedial.engine.words import format_list
from kubedial.fleet.model.nodes import stays_unconfirmed
from kubedial.fleet.model.profile_flags import read_flag_values
from kubedial.fleet.rollout.targets import FLEET_FROZEN
from kubedial.fleet.views.node_rows import NodeOverview, build_node_row
from kubedial.fleet.views.profile_state import ProfileState
from kubedial.kube.client import Client
from kubedial.kube.errors import UnreachableError
from kubedial.operations import snapshot
from kubedial.operations.watching import watch_fleet

_MOST_ROWS = 8
_MOST_NOTES = 4
_WIDEST_NAME = 60
_LONGEST_NOTE = 300


class _Status(NamedTuple):
    """What is printed. Two of these are equal if nothing has happened in between."""

    running: bool
    frozen: bool
    profiles: Mapping[str, KubeletProfile]
    nodes: list[NodeOverview]


@click.command("status")
@click.argument("nodes", nargs=-1, metavar="[NODE...]")
@options.selector
@click.option("-w", "--watch", "watching", is_flag=True, help="Show it again after each change.")
@options.output("text", "wide", "json", "yaml")
@options.clusters
def command(nodes: tuple[str, ...], selector: str, watching: bool, output: str) -> None:
    """Show every profile, and the nodes grouped by state.

    For a line on each node, name the nodes or pass -o wide.

    \b
    Examples:
      kubedial status
      kubedial status worker-7
      kubedial status -l pool=dense --watch
      kubedial status --context staging --context production
    """
    chosen, named = contexts.list_chosen(("--watch", watching)), bool(nodes)

    def read(client: Client) -> _Status:
        fleet = snapshot.read_fleet(client, with_history=False)
        names = snapshot.choose_nodes(client, fleet, nodes, selector) or sorted(fleet.nodes)
        overviews = [build_node_row(fleet.nodes[name], fleet) for name in names]
        running = snapshot.is_controller_running(client)
        return _Status(running, fleet.frozen, fleet.profiles, overviews)

    def ask() -> contexts.Answer[object]:
        status = read(options.connect())
        return contexts.Answer(_build_data(status), lambda: _print_status(status, output, named))

    if watching:
        _watch(read, output, named)
    else:
        contexts.answer(ask, chosen, output)


def _watch(read: Callable[[Client], _Status], output: str, named: bool) -> None:
    client = options.connect()
    for number, status in enumerate(watch_fleet(client, lambda: read(client))):
        if isinstance(status, UnreachableError):
            print_note(f"{status.message}. Trying again.")
            continue
        if sys.stdout.isatty() and output in ("text", "wide"):
            click.clear()
        elif number and output != "json":
            click.echo("---" if output == "yaml" else "")
        if output in ("json", "yaml"):
            print_data(_build_data(status), output)
        else:
            _print_status(status, output, named)


def _build_data(status: _Status) -> dict[str, object]:
    return {
        "controllerRunning": status.running,
        "frozen": status.frozen,
        "profiles": [build_profile_data(each) for each in status.profiles.values()],
        "nodes": status.nodes,
    }


def _print_status(status: _Status, output: str, named: bool) -> None:
    if not named:
        _print_profiles(status.profiles, everything=output == "wide")
    if named or output == "wide":
        _print_each_node(status.nodes, named)
    else:
        _print_node_groups(status.nodes)
    if status.frozen:
        print_wrapped(FLEET_FROZEN.message, label="warning:", colour="yellow", err=True)
    if not status.running:
        advice = snapshot.advise_without_controller(status.profiles.values())
        warning = f"{snapshot.NO_CONTROLLER}. {advice}"
        print_wrapped(warning, label="warning:", colour="yellow", err=True)


def _print_profiles(profiles: Mapping[str, KubeletProfile], everything: bool) -> None:
    if not profiles:
        click.echo(f"{NO_PROFILES}\n")
        return
    by_priority = sorted(profiles.values(), key=lambda profile: -profile.spec.priority)
    states = [ProfileState(profile.metadata.name, profile) for profile in by_priority]
    states.sort(key=lambda state: (not state.has("Stalled"), state.reason == Reason.PROMOTED))
    shown = states if everything else states[:_MOST_ROWS]
    rows = [build_heading("PROFILE", "PRIORITY", "REVISION", "UPDATED", "STATE")]
    for state in shown:
        profile = profiles[state.name]
        counts = profile.status.nodes
        updated = f"{counts.updated:,}/{counts.selected:,}" if counts else "-"
        priority, revision = str(profile.spec.priority), escape(profile.status.revision or "-")
        rows.append((state.name, priority, revision, updated, _format_state(state.reason)))
    print_table(rows)
    _print_rest(len(states) - len(shown), "profiles")
    for state in shown:
        if flags := build_flags_spec(read_flag_values(profiles[state.name].spec)):
            _print_flags(state.name, flags, everything)
    unsettled = [state for state in shown if state.reason != Reason.PROMOTED]
    for state in unsettled if everything else unsettled[:_MOST_NOTES]:
        message = state.message if everything else clipped(state.message, 2 * _LONGEST_NOTE)
        print_wrapped(message, indent=2, label=f"{state.name}:", colour=choose_colour(state.reason))
    click.echo()


def _print_flags(subject: str, flags: Mapping[str, Any], everything: bool) -> None:
    print_wrapped(f"{subject} {describe_flags(flags, MAX_FLAGS if everything else 3)}", indent=2)


def _print_node_groups(overviews: Sequence[NodeOverview]) -> None:
    if not overviews:
        click.echo("The cluster has no nodes.")
        return
    alike: dict[tuple[str, str, str], list[NodeOverview]] = defaultdict(list)
    for each in overviews:
        alike[each.state, each.active or "-", each.error.reason if each.error else ""].append(each)
    rank = ("red", "yellow", "cyan", "green").index
    groups = sorted(alike.values(), key=lambda g: (rank(choose_colour(g[0].state)), -len(g)))
    rows = [build_heading("NODES", "STATE", "ACTIVE", "")]
    for group in groups[:_MOST_ROWS]:
        names = dim(format_list((each.name for each in group), 3))
        active = clipped(escape(group[0].active or "-"), _WIDEST_NAME)
        rows.append((f"{len(group):,}", _format_state(group[0].state), active, names))
    print_table(rows)
    _print_rest(sum(map(len, groups[_MOST_ROWS:])), "nodes")
    # Of the groups with one state and reason, the largest shows its error.
    noted = {(g[0].state, g[0].error.reason): g[0] for g in reversed(groups) if g[0].error}
    for each in list(reversed(noted.values()))[:_MOST_NOTES]:
        _print_error(each, _LONGEST_NOTE)
    _print_unconfirmed(overviews)


def _print_each_node(overviews: Sequence[NodeOverview], named: bool) -> None:
    rows = [build_heading("NODE", "STATE", "KUBELET", "ASSIGNED", "ACTIVE", "LAST-KNOWN-GOOD")]
    for each in overviews:
        names = (each.kubelet_version, each.assigned, each.active, each.last_known_good)
        rows.append((each.name, _format_state(each.state), *(escape(n or "-") for n in names)))
    print_table(rows)
    for each in overviews:
        _print_error(each)
        if each.flags and named:
            _print_flags(f"{each.name}: its assignment", each.flags, everything=True)
        notes = [value.message for value in each.unapplied]
        for note in (*notes, each.stale_pods.message) if each.stale_pods else notes:
            print_wrapped(note, indent=2, label=f"{each.name}:", colour="yellow")
    _print_unconfirmed(overviews)


def _print_unconfirmed(overviews: Sequence[NodeOverview]) -> None:
    by_cause: dict[str, list[str]] = defaultdict(list)
    for each in overviews:
        if each.confirmation and stays_unconfirmed(each.confirmation) and not each.error:
            by_cause[clipped(each.confirmation.message, _LONGEST_NOTE)].append(each.name)
    for message, names in list(by_cause.items())[:_MOST_NOTES]:
        print_wrapped(message, indent=2, label=f"{format_list(names, 3)}:", colour="cyan")


def _print_error(node: NodeOverview, limit: int = MAX_MESSAGE_LENGTH) -> None:
    if node.error:
        label, message = f"{node.name} {node.error.reason}:", clipped(node.error.message, limit)
        print_wrapped(message, indent=2, label=label, colour=choose_colour(node.state))


def _format_state(state: str) -> str:
    return colourize(escape(state), fg=choose_colour(state))


def _print_rest(count: int, noun: str) -> None:
    if count:
        click.echo(dim(f"and {count:,} more {noun}; -o wide shows all"))
