"""`kubedial uninstall`: take kubedial off some nodes, or out of the whole cluster."""

from collections.abc import Sequence

import click

from kubedial.api.nodeconfig import LOCAL
from kubedial.cli.options.cluster import cluster_options, connect
from kubedial.cli.printing.following import follow
from kubedial.cli.printing.terminal import confirm, end_as_on_ctrl_c, print_note, printable
from kubedial.cli.reading.snapshot import (
    NO_CONTROLLER,
    START_CONTROLLER,
    chosen_nodes,
    controller_is_running,
    read_fleet,
)
from kubedial.cli.removing import agents, objects
from kubedial.engine.words import counted, listed
from kubedial.errors import KubedialError
from kubedial.fleet.goals import FLEET_FROZEN
from kubedial.fleet.members import Fleet, Member, Phase
from kubedial.kube.client import Client
from kubedial.kube.errors import NotInstalledError


@click.command("uninstall")
@click.option("--node", "nodes", metavar="NAME", multiple=True, help="Only from this node.")
@click.option("--keep-settings", is_flag=True, help="Leave each kubelet as it is configured now.")
@click.option("--force", is_flag=True, help="Go on without the agents that cannot be removed.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@cluster_options
def command(
    nodes: tuple[str, ...],
    keep_settings: bool,
    force: bool,
    yes: bool,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Remove kubedial from the cluster and its nodes, or from some nodes.

    Each profile is taken back at the pace of its own rollout. Then the agents remove themselves,
    and the controller, the CRDs and the namespace go. If it stops, run it again.

    \b
    Examples:
      kubedial uninstall
      kubedial uninstall --keep-settings
      kubedial uninstall --node worker-7
    """
    client = connect(kubeconfig, context)
    try:
        fleet = read_fleet(client, with_history=False)
    except NotInstalledError:
        if nodes:
            raise
        _remove_the_rest(client, yes)
        return
    names = chosen_nodes(client, fleet, nodes, "")
    leaving = _with_agents(fleet, names)
    if unheard := _unheard(fleet, names):
        message = f"no agent has answered on {listed(unheard)}"
        fix = "If one is installed there, run on the node: kubedial agent uninstall"
        if names:
            raise KubedialError(f"{message}; nothing was changed", fix)
        print_note(f"{message}. {fix}")
    rolls_back = bool(fleet.profiles) and not (keep_settings or names)
    if not force:
        _require_reachable(fleet, leaving)
    paced = rolls_back and not fleet.frozen and controller_is_running(client)
    if rolls_back and not (force or paced):
        raise KubedialError(f"{NO_CONTROLLER} or back; nothing was changed", START_CONTROLLER)
    _print_plan(client, fleet, leaving, whole=not names, keep=keep_settings)
    if not yes:
        confirm("Uninstall?")
    end_as_on_ctrl_c()
    if names:
        objects.keep_installer_away(client, names)
    else:
        _delete_profiles(client, fleet, paced=paced, force=force)
        objects.delete_installer(client)
    leaving = _with_agents(read_fleet(client, with_history=False), names)
    staying = agents.remove(client, leaving, _say, keep=keep_settings, force=force)
    if not names:
        objects.delete_all(client, _say)
    if staying:
        fix = "On each, run: kubedial agent uninstall" + " --keep-settings" * keep_settings
        raise KubedialError(f"the agent is still on {', '.join(staying)}", fix)
    click.echo(f"kubedial is removed from {listed(names) or 'the cluster'}.")


def _say(text: str) -> None:
    click.echo(printable(text), err=True)


def _with_agents(fleet: Fleet, names: Sequence[str]) -> list[Member]:
    chosen = (fleet.members[name] for name in names or sorted(fleet.members))
    return [member for member in chosen if member.phase is not Phase.ABSENT]


def _unheard(fleet: Fleet, names: Sequence[str]) -> list[str]:
    return [name for name in names or sorted(fleet.members) if not fleet.members[name].status.state]


def _require_reachable(fleet: Fleet, leaving: Sequence[Member]) -> None:
    if fleet.frozen:
        raise KubedialError(FLEET_FROZEN.message, "Nothing was changed.")
    if stuck := [each.name for each in leaving if each.frozen or not each.node.ready]:
        raise KubedialError(
            f"the agent cannot be removed from {listed(stuck)}: down, frozen or paused",
            "Nothing was changed. Put that right, or pass --force to go on without.",
        )


def _print_plan(
    client: Client, fleet: Fleet, leaving: Sequence[Member], *, whole: bool, keep: bool
) -> None:
    ours = [m.name for m in leaving if m.status.active and m.status.active.name != LOCAL]
    lines = [f"the agent leaves {counted(len(leaving))}"]
    if ours:
        what = "keep their settings" if keep else "restart on their local configuration"
        lines.append(f"the kubelets of {printable(listed(ours))} {what}")
    if whole and fleet.profiles:
        lines.append(f"these profiles are deleted: {printable(listed(sorted(fleet.profiles)))}")
    lines += [objects.WHAT_GOES] * whole
    click.echo("\n  ".join([f"In the cluster at {client.server}:", *lines]), err=True)


def _delete_profiles(client: Client, fleet: Fleet, *, paced: bool, force: bool) -> None:
    """What is not taken back here, the agents take back as they leave, one node at a time."""
    deleting = [objects.delete_profile(client, name, revert=paced) for name in fleet.profiles]
    if waiting := list(filter(None, deleting)):
        try:
            follow(client, waiting, None)
        except click.exceptions.Exit:
            if not force:
                raise KubedialError(
                    "not every node could give its settings up, so kubedial is still installed",
                    "Put that right and run this again, or pass --keep-settings or --force.",
                ) from None
            _delete_profiles(client, fleet, paced=False, force=True)


def _remove_the_rest(client: Client, yes: bool) -> None:
    """Without the CRDs, no agent can be found or asked."""
    click.echo(f"In the cluster at {client.server}:\n  {objects.WHAT_GOES}", err=True)
    if not yes:
        confirm("Uninstall?")
    objects.delete_all(client, _say)
    click.echo("kubedial's objects are gone. An agent that is still on a node keeps its settings.")
