"""`kubedial rollout`: watch and steer the rollout of one profile."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import click

from kubedial.api.profile import PAUSE, RESTART, RETRY, UNDO, KubeletProfile, Reason
from kubedial.cli import options
from kubedial.cli.output.following import follow
from kubedial.cli.output.plan_view import print_plan
from kubedial.cli.output.profile_view import build_profile_data, print_history, print_state
from kubedial.cli.output.terminal import confirm, has_terminal, print_data, print_note
from kubedial.engine.words import format_list
from kubedial.errors import UsageError
from kubedial.fleet.views.approval import build_approval
from kubedial.fleet.views.profile_state import ProfileState
from kubedial.kube.client import Client
from kubedial.kube.errors import ClusterError
from kubedial.operations import rollout
from kubedial.operations.background import run_in_background
from kubedial.operations.plan import plan_undo
from kubedial.operations.snapshot import NO_CONTROLLER, is_controller_running, read_profile

_UNDO_PLAN_SECONDS = 10


@click.group("rollout")
def command() -> None:
    """Watch and steer the rollout of a profile.

    These commands set an annotation that names the current revision. They leave the spec alone, so
    a GitOps tool has nothing to revert. `kubectl annotate` has the same effect.

    \b
    Example:
      kubedial rollout status dense
    """


def _profile_command(function: Callable[..., None]) -> click.Command:
    """Make a subcommand whose function gets a client and the profile that the operator names."""

    @functools.wraps(function)
    def run(profile: str, **others: Any) -> None:
        client = options.connect()
        function(client, read_profile(client, profile), **others)

    return command.command()(click.argument("profile")(options.cluster(run)))


def _request(
    client: Client, profile: KubeletProfile, annotations: Mapping[str, str | None], result: str
) -> KubeletProfile:
    changed = rollout.annotate(client, profile, annotations)
    click.echo(f"{profile.metadata.name}@{rollout.find_revision(profile)} {result}")
    return changed


@_profile_command
@options.waiting
@options.output("text", "json", "yaml")
def status(
    client: Client, profile: KubeletProfile, wait: bool, timeout: float | None, output: str
) -> None:
    """Follow a rollout to its end.

    It exits with 1 unless the profile is then Ready. With --no-wait, -o json or -o yaml, it only
    prints the current state.

    \b
    Example:
      kubedial rollout status dense --timeout 30m
    """
    if output != "text":
        print_data(build_profile_data(profile), output)
    elif not wait:
        print_state(ProfileState(profile.metadata.name, profile))
        if not is_controller_running(client):
            print_note(NO_CONTROLLER)
    elif not follow(client, [profile], timeout):
        raise click.exceptions.Exit(1)


@_profile_command
@options.output("text", "json", "yaml")
def history(client: Client, profile: KubeletProfile, output: str) -> None:
    """List the profile's revisions, and how many nodes run each.

    \b
    Example:
      kubedial rollout history dense
    """
    revisions = list(rollout.read_revisions(client, profile))
    if output != "text":
        print_data({"profile": profile.metadata.name, "revisions": revisions}, output)
    else:
        print_history(revisions, client.now())


@_profile_command
def pause(client: Client, profile: KubeletProfile) -> None:
    """Stop changing further nodes. Trials that have begun run to their end.

    \b
    Example:
      kubedial rollout pause dense
    """
    rollout.require_not_deleting(profile)
    result = "is paused. A new revision will not be paused."
    _request(client, profile, {PAUSE: rollout.find_revision(profile)}, result)


@_profile_command
def resume(client: Client, profile: KubeletProfile) -> None:
    """Continue a paused rollout.

    \b
    Example:
      kubedial rollout resume dense
    """
    result = "is resumed" if rollout.has_request(profile, PAUSE) else "is not paused"
    _request(client, profile, {PAUSE: None}, result)


@_profile_command
@click.option(
    "--check",
    "checks",
    metavar="NAME",
    multiple=True,
    help="Let this revision go on without this check on metrics. May be repeated.",
)
def approve(client: Client, profile: KubeletProfile, checks: tuple[str, ...]) -> None:
    """Let a revision go past its canaries, or go on without a check.

    It exits with 1 if the revision needs no approval.

    \b
    Examples:
      kubedial rollout approve dense
      kubedial rollout approve dense --check errors
    """
    rollout.require_not_deleting(profile)
    _request(client, profile, *build_approval(profile, rollout.find_revision(profile), checks))


@_profile_command
@options.waiting
def retry(client: Client, profile: KubeletProfile, wait: bool, timeout: float | None) -> None:
    """Try the same revision again, from the canary.

    Use it after a failure, an inconclusive trial, an undo, or a drain that timed out.

    \b
    Example:
      kubedial rollout retry dense
    """
    annotations = {RETRY: rollout.build_unique_request(profile), UNDO: None}
    changed = _request(client, profile, annotations, "is tried again")
    if wait and not follow(client, [changed], timeout):
        raise click.exceptions.Exit(1)


@_profile_command
@options.dry_run
@options.yes
@options.waiting
def undo(
    client: Client,
    profile: KubeletProfile,
    dry_run: bool,
    yes: bool,
    wait: bool,
    timeout: float | None,
) -> None:
    """Return the nodes to the previous completed revision.

    It shows the plan. On a terminal, it asks first if that would evict a pod or weaken security.
    The spec stays as it is, and the profile is not Ready until you change the spec or retry.

    \b
    Examples:
      kubedial rollout undo dense
      kubedial rollout undo dense --dry-run
    """
    rollout.require_not_deleting(profile)
    if dry_run:
        print_plan([plan_undo(client, profile.metadata.name)], every_group=True)
        return
    if not _print_undo_plan(client, profile.metadata.name) and not yes and has_terminal():
        confirm("Undo?")
    revision = rollout.find_revision(profile)
    earlier = [each.revision for each in profile.status.completed if each.revision != revision]
    target = f"revision {earlier[0]}" if earlier else "their configuration without it"
    changed = _request(client, profile, {UNDO: revision}, f"is undone: nodes return to {target}")
    if wait and not follow(client, [changed], timeout, goal=Reason.UNDONE):
        raise click.exceptions.Exit(1)


def _print_undo_plan(client: Client, name: str) -> bool:
    """Return True if the plan is harmless. An undo is urgent, so it goes ahead without one."""
    try:
        plan = run_in_background(lambda: plan_undo(client, name)).result(_UNDO_PLAN_SECONDS)
    except TimeoutError:
        print_note(f"no plan was ready within {_UNDO_PLAN_SECONDS} s; --dry-run waits for one")
    except ClusterError as error:
        print_note(f"cannot make a plan: {error.message}")
    else:
        print_plan([plan], every_group=True)
        return not plan.costly
    return False


@_profile_command
@options.waiting
def restart(client: Client, profile: KubeletProfile, wait: bool, timeout: float | None) -> None:
    """Restart the kubelets that have pending edits.

    That activates what others have changed in their files or flags, at the pace of the profile's
    canary and budget. A node with no such edit is not restarted.

    \b
    Example:
      kubedial rollout restart dense
    """
    annotations = {RESTART: rollout.build_unique_request(profile)}
    changed = _request(client, profile, annotations, "restarts the kubelets with pending edits")
    goal = Reason.UNDONE if rollout.has_request(profile, UNDO) else ""
    if wait and not follow(client, [changed], timeout, goal):
        raise click.exceptions.Exit(1)


def _nodes_command(function: Callable[..., None]) -> click.Command:
    nodes = click.argument("nodes", nargs=-1, metavar="[NODE...]")
    whole = click.option("--all", "whole", is_flag=True, help="The whole fleet, new nodes too.")
    return command.command()(nodes(options.selector(whole(options.cluster(function)))))


@_nodes_command
def freeze(nodes: tuple[str, ...], selector: str, whole: bool) -> None:
    """Keep some nodes, or the whole fleet, as they are until `thaw`.

    \b
    Examples:
      kubedial rollout freeze worker-7
      kubedial rollout freeze --all
    """
    _set_frozen(nodes, selector, whole, frozen=True)


@_nodes_command
def thaw(nodes: tuple[str, ...], selector: str, whole: bool) -> None:
    """End a freeze. --all does not thaw the nodes that were frozen by name or label.

    \b
    Example:
      kubedial rollout thaw worker-7
    """
    _set_frozen(nodes, selector, whole, frozen=False)


def _set_frozen(nodes: tuple[str, ...], selector: str, whole: bool, frozen: bool) -> None:
    if bool(nodes) + bool(selector) + whole != 1:
        raise UsageError("it is not clear which nodes are meant", "Give node names, -l, or --all.")
    client = options.connect()
    names = rollout.set_frozen(client, nodes, selector, frozen)
    click.echo(f"{'Froze' if frozen else 'Thawed'} {format_list(names) or 'the fleet'}.")
    if whole and not is_controller_running(client):
        print_note("no controller is running, so the nodes have not been told")
