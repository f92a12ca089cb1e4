"""`kubedial apply`: show the plan, ask, apply the profiles, and follow their rollout."""

import contextlib

import click

from kubedial.cli import options
from kubedial.cli.inputs.profile_files import files_option, print_profile_faults, read_profiles
from kubedial.cli.output.following import follow
from kubedial.cli.output.plan_view import print_plan
from kubedial.cli.output.terminal import confirm, print_note
from kubedial.errors import KubedialError
from kubedial.kube.errors import DeniedError
from kubedial.operations.apply import apply_profiles
from kubedial.operations.plan import plan_changes
from kubedial.operations.snapshot import NO_CONTROLLER, is_controller_running


@click.command("apply")
@files_option(required=True)
@options.yes
@options.waiting
@options.prometheus
@options.cluster
@print_profile_faults()
def command(files: tuple[str, ...], yes: bool, wait: bool, timeout: float | None) -> None:
    """Show the plan, ask, apply the profiles, and follow the rollout.

    It exits with 1 if the rollout fails, or ends with nodes that are held or cannot be reached.
    Ctrl-C does not stop the rollout. `kubectl apply` starts the same rollout, without the plan.

    \b
    Examples:
      kubedial apply -f dense.yaml
      kubedial apply -f profiles/ --yes --timeout 2h
    """
    documents, _ = read_profiles(files)
    client = options.connect()
    fleet, previews = plan_changes(client, documents, prometheus=options.find_prometheus())
    print_plan(previews)
    if any(each.errors for each in previews):
        raise KubedialError("the plan has errors, so nothing was changed")
    with contextlib.suppress(DeniedError):  # Writing profiles takes no right to read the Lease.
        if not is_controller_running(client):
            print_note(f"{NO_CONTROLLER} until one is started")
    if not yes:
        confirm("Apply?", can_ask="-" not in files)
    applied = apply_profiles(client, documents, fleet)
    if not wait:
        for each in documents:
            click.echo(f"Applied. To follow it: kubedial rollout status {each.name}")
    elif not follow(client, applied, timeout):
        raise click.exceptions.Exit(1)
