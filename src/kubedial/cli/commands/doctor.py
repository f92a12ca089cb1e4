"""`kubedial doctor`: say why a profile is not reaching a node, and what to do next."""

import itertools

import click

from kubedial.api.meta import clipped
from kubedial.cli import options
from kubedial.cli.output.profile_view import LONGEST_MESSAGE, NO_PROFILES
from kubedial.cli.output.terminal import colourize, escape, print_data, print_wrapped
from kubedial.engine.words import format_list
from kubedial.errors import UsageError
from kubedial.fleet.views.doctor import Diagnosis, diagnose
from kubedial.operations import snapshot

_COLOURS = {"blocked": "red", "warning": "yellow", "waiting": "cyan", "ok": "green"}


@click.command("doctor")
@click.argument("profile", required=False)
@click.option("--node", "nodes", metavar="NAME", multiple=True, help="A node. May be repeated.")
@options.selector
@options.output("text", "wide", "json", "yaml")
@options.cluster
def command(profile: str | None, nodes: tuple[str, ...], selector: str, output: str) -> None:
    """Say why a profile is not reaching a node, and what to do next.

    It exits with 1 if anything is blocked, which means that a person has to act.

    \b
    Examples:
      kubedial doctor
      kubedial doctor dense --node worker-7
    """
    client = options.connect()
    fleet = snapshot.read_fleet(client, with_history=True)
    if profile is not None and profile not in fleet.profiles:
        if profile in fleet.nodes:
            fix = f"Run: kubedial doctor --node {profile}"
            raise UsageError(f"{profile} is a node, not a profile", fix)
        raise snapshot.NoSuchProfileError(profile, fleet.profiles)
    found = diagnose(fleet, profile, snapshot.choose_nodes(client, fleet, nodes, selector))
    if not snapshot.is_controller_running(client):
        fix = snapshot.advise_without_controller(fleet.profiles.values())
        found.insert(0, _diagnose_cluster("NoController", snapshot.NO_CONTROLLER, fix))
    if output in ("json", "yaml"):
        print_data({"diagnoses": found}, output)
    else:
        _print_diagnoses(found, everything=output == "wide")
        if not fleet.profiles:
            click.echo(NO_PROFILES)
    if any(each.state == "blocked" for each in found):
        raise click.exceptions.Exit(1)


def _diagnose_cluster(cause: str, message: str, fix: str) -> Diagnosis:
    return Diagnosis(profile="", state="blocked", cause=cause, message=message, fix=fix, nodes=())


def _print_diagnoses(found: list[Diagnosis], everything: bool) -> None:
    for number, (profile, group) in enumerate(itertools.groupby(found, lambda each: each.profile)):
        title = f"Profile {escape(profile)}" if profile else "Cluster"
        click.echo("\n" * bool(number) + colourize(title, bold=True))
        for each in group:
            names = format_list(each.nodes, len(each.nodes) if everything else 3)
            about = f"{each.cause} on {names}" if names else each.cause
            print_wrapped(about, indent=2, label=f"{each.state}:", colour=_COLOURS[each.state])
            message = each.message if everything else clipped(each.message, LONGEST_MESSAGE)
            print_wrapped(message, indent=4)
            if each.fix:
                print_wrapped(each.fix, indent=4, label="next:", colour="cyan")
