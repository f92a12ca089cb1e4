"""`kubedial plan`: show what a profile would do to which nodes and pods."""

from collections.abc import Sequence

import click

from kubedial.cli import contexts, options
from kubedial.cli.inputs.profile_files import files_option, print_profile_faults, read_profiles
from kubedial.cli.output.markdown import print_plan_as_markdown
from kubedial.cli.output.plan_view import print_plan
from kubedial.errors import KubedialError, UsageError
from kubedial.fleet.views.plan_preview import Preview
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
@options.output("text", "json", "yaml", "markdown")
@options.prometheus
@options.clusters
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
      kubedial plan -f profiles/ --all-contexts -o markdown
    """
    if not files and (prune or not delete):
        fix = "Give the profiles to apply with -f FILE, or one to delete with --delete NAME."
        raise UsageError("--prune needs -f" if prune else "there is nothing to plan", fix)
    profiles, selection = read_profiles(files, may_be_empty=prune or not files)
    if both := [each.name for each in profiles if each.name in delete]:
        raise UsageError(f"profile {both[0]} is both applied and deleted", "Give it only once.")
    prometheus = options.find_prometheus()
    chosen = contexts.list_chosen(("--prometheus-url", prometheus))

    def ask() -> contexts.Answer[object]:
        _, previews = plan_changes(options.connect(), profiles, delete, prune, prometheus)
        read = [*selection.named, *selection.found]
        data = {"profiles": previews, "files": read, "skipped": selection.skipped}
        holds = [f"{each.profile}: {hold}" for each in previews for hold in each.holds if strict]
        lines = "\n".join(["with --strict, the plan fails on:", *holds])
        failed = not all(each.sound for each in previews)
        error = KubedialError(lines) if holds else None
        return contexts.Answer(data, lambda: _print(previews, output), failed, error)

    contexts.answer(ask, chosen, output)


def _print(previews: Sequence[Preview], output: str) -> None:
    if not previews:
        click.echo("There is no profile, in the files or in the cluster.")
    elif output == "markdown":
        print_plan_as_markdown(previews)
    else:
        print_plan(previews)
