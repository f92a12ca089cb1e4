"""`kubedial doctor`: why a profile is not reaching a node, and what to do next."""

import itertools

import click

from kubedial.api.meta import clipped
from kubedial.cli.options.cluster import cluster_options, connect, selector_option
from kubedial.cli.options.output import output_option
from kubedial.cli.printing.terminal import print_data, printable, styled
from kubedial.cli.printing.wording import print_wrapped
from kubedial.cli.reading.snapshot import (
    NO_CONTROLLER,
    START_CONTROLLER,
    chosen_nodes,
    controller_is_running,
    read_fleet,
    read_profile,
)
from kubedial.engine.words import listed
from kubedial.errors import UsageError
from kubedial.fleet.diagnosis import Diagnosis, diagnose

_COLOURS = {"blocked": "red", "warning": "yellow", "waiting": "cyan", "ok": "green"}
_LONGEST_MESSAGE = 400


@click.command("doctor")
@click.argument("profile", required=False)
@click.option(
    "--node", "nodes", metavar="NAME", multiple=True, help="Only this node. May be repeated."
)
@selector_option
@output_option("text", "wide", "json", "yaml")
@cluster_options
def command(
    profile: str | None,
    nodes: tuple[str, ...],
    selector: str,
    output: str,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Say why a profile is not reaching a node, and what to do next.

    It exits with 1 if anything is blocked, and so needs a person.

    \b
    Examples:
      kubedial doctor
      kubedial doctor dense --node worker-7
    """
    client = connect(kubeconfig, context)
    fleet = read_fleet(client, with_history=True)
    if profile is not None and profile not in fleet.profiles:
        if profile in fleet.members:
            fix = f"Run: kubedial doctor --node {profile}"
            raise UsageError(f"{profile} is a node, not a profile", fix)
        read_profile(client, profile)  # It raises, with the nearest name.
    found = diagnose(fleet, profile, chosen_nodes(client, fleet, nodes, selector))
    if not controller_is_running(client):
        found.insert(0, _of_cluster("NoController", NO_CONTROLLER, START_CONTROLLER))
    if output in ("json", "yaml"):
        print_data({"diagnoses": found}, output)
    else:
        _print(found, everything=output == "wide")
        if not fleet.profiles:
            click.echo("No profiles yet. `kubedial plan -f FILE` shows what one would do.")
    if any(each.state == "blocked" for each in found):
        raise click.exceptions.Exit(1)


def _of_cluster(cause: str, message: str, fix: str) -> Diagnosis:
    return Diagnosis(profile="", state="blocked", cause=cause, message=message, fix=fix, nodes=())


def _print(found: list[Diagnosis], everything: bool) -> None:
    for number, (profile, group) in enumerate(itertools.groupby(found, lambda each: each.profile)):
        title = f"Profile {printable(profile)}" if profile else "Cluster"
        click.echo("\n" * bool(number) + styled(title, bold=True))
        for each in group:
            names = listed(each.nodes, len(each.nodes) if everything else 3)
            about = f"{each.cause} on {names}" if names else each.cause
            print_wrapped(about, indent=2, label=f"{each.state}:", colour=_COLOURS[each.state])
            message = each.message if everything else clipped(each.message, _LONGEST_MESSAGE)
            print_wrapped(message, indent=4)
            if each.fix:
                print_wrapped(each.fix, indent=4, label="next:", colour="cyan")
