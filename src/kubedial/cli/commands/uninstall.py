"""`kubedial uninstall`: take kubedial off some nodes, or out of the whole cluster."""

import functools

import click

from kubedial.cli import options
from kubedial.cli.output.following import follow
from kubedial.cli.output.plan_view import print_plan
from kubedial.cli.output.terminal import confirm, interrupt_on_signals, print_note, print_progress
from kubedial.kube.errors import NotInstalledError
from kubedial.operations.remove_objects import WHAT_IS_DELETED
from kubedial.operations.uninstall import Uninstallation, remove_leftovers


@click.command("uninstall")
@click.option("--node", "nodes", metavar="NAME", multiple=True, help="Only from this node.")
@click.option("--keep-settings", is_flag=True, help="Leave each kubelet as it is configured now.")
@click.option("--force", is_flag=True, help="Skip the agents that cannot be removed.")
@options.dry_run
@options.yes
@options.cluster
def command(
    nodes: tuple[str, ...], keep_settings: bool, force: bool, dry_run: bool, yes: bool
) -> None:
    """Remove kubedial from the cluster and its nodes, or from some nodes.

    It shows the plan, and asks. Each profile is reverted at the pace of its own rollout. Then the
    agents remove themselves, and the controller, the CRDs and the namespace are deleted. If it
    stops halfway, run it again.

    \b
    Examples:
      kubedial uninstall --dry-run
      kubedial uninstall
      kubedial uninstall --keep-settings
      kubedial uninstall --node worker-7
    """
    client = options.connect()
    try:
        uninstallation = Uninstallation(client, nodes, print_note, keep=keep_settings, force=force)
    except NotInstalledError:
        if nodes:
            raise
        summary = [f"  {WHAT_IS_DELETED}"]
        run = functools.partial(remove_leftovers, client)
    else:
        if previews := uninstallation.preview():
            print_plan(previews, every_group=True)
            click.echo()
        summary = list(uninstallation.summarize())
        run = functools.partial(uninstallation.run, follow=functools.partial(follow, client))
    for line in (f"In the cluster at {client.server}:", *summary):
        print_progress(line)
    if dry_run:
        return
    if not yes:
        confirm("Uninstall?")
    interrupt_on_signals()
    click.echo(run(print_progress))
