"""`kubedial plan`: show what a profile would do to which nodes and pods."""

import click

from kubedial.cli import options
from kubedial.cli.inputs.profile_files import files_option, print_profile_faults, read_profiles
from kubedial.cli.output.plan_view import print_plan
from kubedial.cli.output.terminal import print_data
from kubedial.errors import KubedialError, UsageError
from kubedial.operations.plan import plan_changes


@click.command("plan")
@files_option(required=False)
@click.option(
    "--delete", metavar="NAME", multiple=True, help="Show this profile's deletion. May be repeated."
)
@click.option(
    "--prune", is_flag=True, help="Also show the deletion of each profile that the files lack."
)
@click.option("--strict", is_flag=True, help="Fail if a node would be held, or none is selected.")
@options.output("text", "json", "yaml")
@options.prometheus
@options.cluster
@print_profile_faults()
def command(
    files: tuple[str, ...], delete: tuple[str, ...], prune: bool, strict: bool, output: str
) -> None:
    """Show what applying or deleting profiles would do.

    It changes nothing, and contacts no node. It exits with 1 if a profile would be rejected, or a
    node would refuse it. With --prometheus-url, it runs the query of each check once.

    \b
    Examples:
      kubedial plan -f dense.yaml
      kubedial plan --delete dense
      kubedial plan --prune --strict -f profiles/
    """
    if not files and (prune or not delete):
        fix = "Give the profiles to apply with -f FILE, or one to delete with --delete NAME."
        raise UsageError("--prune needs -f" if prune else "there is nothing to plan", fix)
    profiles, selection = read_profiles(files, may_be_empty=prune or not files)
    if both := [each.name for each in profiles if each.name in delete]:
        raise UsageError(f"profile {both[0]} is both applied and deleted", "Give it only once.")
    prometheus = options.find_prometheus()
    _, previews = plan_changes(options.connect(), profiles, delete, prune, prometheus)
    if output != "text":
        read = [*selection.named, *selection.found]
        print_data({"profiles": previews, "files": read, "skipped": selection.skipped}, output)
    elif previews:
        print_plan(previews)
    else:
        click.echo("There is no profile, in the files or in the cluster.")
    holds = [f"{each.profile}: {hold}" for each in previews for hold in each.holds]
    if strict and holds:
        raise KubedialError("\n".join(["with --strict, the plan fails on:", *holds]))
    if not all(each.sound for each in previews):
        raise click.exceptions.Exit(1)
