"""`kubedial rollout`: watch and steer one profile. Steering only ever writes annotations."""

import functools
import json
import uuid
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import click

from kubedial.api.core import NAMESPACES, NODES
from kubedial.api.history import REVISIONS, StoredRevision
from kubedial.api.meta import NAMESPACE
from kubedial.api.nodeconfig import FREEZE_ANNOTATION, NODE_CONFIGS
from kubedial.api.profile import (
    APPROVE,
    PAUSE,
    PROFILES,
    RESTART,
    RETRY,
    UNDO,
    KubeletProfile,
    Reason,
)
from kubedial.api.rbac import MANAGED_SELECTOR
from kubedial.cli.options.cluster import cluster_options, connect, selector_option
from kubedial.cli.options.output import output_option
from kubedial.cli.options.waiting import waiting_options
from kubedial.cli.printing.following import follow
from kubedial.cli.printing.history_view import print_history
from kubedial.cli.printing.profile_view import print_view, profile_data
from kubedial.cli.printing.terminal import print_data, print_note
from kubedial.cli.reading.snapshot import (
    NO_CONTROLLER,
    controller_is_running,
    list_nodes,
    no_such_node,
    read_profile,
)
from kubedial.engine.redaction import redact
from kubedial.engine.words import listed
from kubedial.errors import KubedialError, UsageError
from kubedial.fleet.goals import request
from kubedial.fleet.history import by_profile
from kubedial.fleet.revisions import revision_of
from kubedial.fleet.view import view_of
from kubedial.kube.client import Client


@click.group("rollout")
def command() -> None:
    """Watch and steer the rollout of a profile.

    Steering sets an annotation that names the current revision and leaves the spec alone, so a
    GitOps tool has nothing to put back. `kubectl annotate` does just as well.

    \b
    Example:
      kubedial rollout status dense
    """


def _on_a_profile(name: str) -> Callable[[Callable[..., None]], click.Command]:
    """A subcommand whose function gets a client and the profile that the operator names."""

    def decorate(function: Callable[..., None]) -> click.Command:
        @functools.wraps(function)
        def run(profile: str, kubeconfig: str | None, context: str | None, **options: Any) -> None:
            client = connect(kubeconfig, context)
            function(client, read_profile(client, profile), **options)

        return command.command(name)(click.argument("profile")(cluster_options(run)))

    return decorate


def _request(
    client: Client, profile: KubeletProfile, annotations: Mapping[str, str | None], news: str
) -> KubeletProfile:
    patch = {"metadata": {"uid": profile.metadata.uid, "annotations": annotations}}
    changed = client.patch(PROFILES, profile.metadata.name, patch)
    click.echo(f"{profile.metadata.name}@{_revision(profile)} {news}")
    return changed


def _revision(profile: KubeletProfile) -> str:
    # Only the controller is sure to be allowed to read a ConfigMap.
    return profile.status.revision if profile.spec.config_map else revision_of(profile).revision


def _afresh(profile: KubeletProfile) -> str:
    """A value that differs from every earlier request for the same revision."""
    return f"{_revision(profile)}/{uuid.uuid4().hex[:8]}"


def _has(profile: KubeletProfile, annotation: str) -> bool:
    return bool(request(profile, annotation, _revision(profile)))


def _require_alive(profile: KubeletProfile) -> None:
    if profile.metadata.deletion_timestamp:
        raise KubedialError(
            f"profile {profile.metadata.name} is being deleted",
            "To leave its remaining nodes as they are, set its spec.deletionPolicy to Retain.",
        )


@_on_a_profile("status")
@waiting_options
@output_option("text", "json", "yaml")
def status(
    client: Client, profile: KubeletProfile, wait: bool, timeout: float | None, output: str
) -> None:
    """Follow a rollout to its end.

    Exits with 1 unless the profile is then Ready. With --no-wait, -o json or -o yaml,
    it only prints where the rollout stands now.

    \b
    Example:
      kubedial rollout status dense --timeout 30m
    """
    if output != "text":
        print_data(profile_data(profile), output)
    elif wait:
        follow(client, [profile], timeout)
    else:
        print_view(view_of(profile.metadata.name, profile))
        if not controller_is_running(client):
            print_note(NO_CONTROLLER)


@_on_a_profile("history")
@output_option("text", "json", "yaml")
def history(client: Client, profile: KubeletProfile, output: str) -> None:
    """List the profile's revisions, and how many nodes run each.

    \b
    Example:
      kubedial rollout history dense
    """
    name = profile.metadata.name
    stored = by_profile(client.list(REVISIONS, labelSelector=MANAGED_SELECTOR).items).get(name, [])
    actives = filter(None, (config.status.active for config in client.list(NODE_CONFIGS).items))
    nodes = Counter(
        ref.revision for each in actives for ref in each.revisions if ref.profile == name
    )
    entries = [_entry(each, profile, nodes[each.data.revision]) for each in stored]
    if output != "text":
        print_data({"profile": name, "revisions": entries}, output)
    else:
        print_history(entries)


def _entry(stored: StoredRevision, profile: KubeletProfile, nodes: int) -> dict[str, Any]:
    revision = stored.data
    completed = [each.revision for each in profile.status.completed]
    state = "Completed" if revision.revision in completed else "NotCompleted"
    if revision.revision == _revision(profile):
        state = view_of(profile.metadata.name, profile).reason
    return {
        "number": stored.revision,
        "revision": revision.revision,
        "created": stored.metadata.creation_timestamp,
        "state": state,
        "nodes": nodes,
        "priority": revision.priority,
        "autoReserve": list(revision.auto_reserve),
        "config": redact(json.loads(revision.content)),
    }


@_on_a_profile("pause")
def pause(client: Client, profile: KubeletProfile) -> None:
    """Start on no further node. Trials that have begun run to their end.

    \b
    Example:
      kubedial rollout pause dense
    """
    _require_alive(profile)
    _request(client, profile, {PAUSE: _revision(profile)}, "is paused. A new revision will not be.")


@_on_a_profile("resume")
def resume(client: Client, profile: KubeletProfile) -> None:
    """Go on with a paused rollout.

    \b
    Example:
      kubedial rollout resume dense
    """
    _request(client, profile, {PAUSE: None}, "goes on" if _has(profile, PAUSE) else "is not paused")


@_on_a_profile("approve")
def approve(client: Client, profile: KubeletProfile) -> None:
    """Let a revision that requires approval go past its canaries.

    \b
    Example:
      kubedial rollout approve dense
    """
    _require_alive(profile)
    _request(client, profile, {APPROVE: _revision(profile)}, "is approved")


@_on_a_profile("retry")
@waiting_options
def retry(client: Client, profile: KubeletProfile, wait: bool, timeout: float | None) -> None:
    """Try the same revision again, from the canary.

    For use after a failure, a node without a verdict, an undo or a drain that ran out of time.

    \b
    Example:
      kubedial rollout retry dense
    """
    changed = _request(client, profile, {RETRY: _afresh(profile), UNDO: None}, "is tried again")
    if wait:
        follow(client, [changed], timeout)


@_on_a_profile("undo")
@waiting_options
def undo(client: Client, profile: KubeletProfile, wait: bool, timeout: float | None) -> None:
    """Return the nodes to the last completed revision before this one.

    The spec stays as it is, and the profile is not Ready until you change the spec or retry.

    \b
    Example:
      kubedial rollout undo dense
    """
    _require_alive(profile)
    revision = _revision(profile)
    earlier = [each.revision for each in profile.status.completed if each.revision != revision]
    target = f"revision {earlier[0]}" if earlier else "their configuration without it"
    changed = _request(client, profile, {UNDO: revision}, f"is undone: nodes return to {target}")
    if wait:
        follow(client, [changed], timeout, aim=Reason.UNDONE)


@_on_a_profile("restart")
@waiting_options
def restart(client: Client, profile: KubeletProfile, wait: bool, timeout: float | None) -> None:
    """Activate the edits that others have made on the nodes.

    It goes by the profile's canary and budget. A node with no such edit is not restarted.

    \b
    Example:
      kubedial rollout restart dense
    """
    _require_alive(profile)
    changed = _request(client, profile, {RESTART: _afresh(profile)}, "restarts where edits wait")
    if wait:
        follow(client, [changed], timeout, aim=Reason.UNDONE if _has(profile, UNDO) else "")


def _on_nodes(function: Callable[..., None]) -> Callable[..., None]:
    everything = click.option(
        "--all", "fleet", is_flag=True, help="The switch for the whole fleet."
    )
    return click.argument("nodes", nargs=-1, metavar="[NODE...]")(
        selector_option(everything(cluster_options(function)))
    )


@command.command("freeze")
@_on_nodes
def freeze(nodes: tuple[str, ...], selector: str, fleet: bool, **cluster: Any) -> None:
    """Keep some nodes, or the whole fleet, as they are.

    \b
    Examples:
      kubedial rollout freeze worker-7
      kubedial rollout freeze --all
    """
    _set_freeze(nodes, selector, fleet, "true", cluster)


@command.command("thaw")
@_on_nodes
def thaw(nodes: tuple[str, ...], selector: str, fleet: bool, **cluster: Any) -> None:
    """End a freeze. Nodes that were frozen by name stay so after --all.

    \b
    Example:
      kubedial rollout thaw worker-7
    """
    _set_freeze(nodes, selector, fleet, None, cluster)


def _set_freeze(
    nodes: tuple[str, ...], selector: str, fleet: bool, value: str | None, cluster: dict[str, Any]
) -> None:
    if bool(nodes) + bool(selector) + fleet != 1:
        raise UsageError("name some nodes, or pass --all or -l", "Give one of the three.")
    client = connect(**cluster)
    client.list(PROFILES)  # Says so if kubedial is not installed.
    if missing := [name for name in nodes if not name or client.find(NODES, name) is None]:
        raise no_such_node(missing[0])
    if selector:
        nodes = tuple(node.metadata.name for node in list_nodes(client, NODES, selector))
    patch = {"metadata": {"annotations": {FREEZE_ANNOTATION: value}}}
    for name in nodes:
        client.patch(NODES, name, patch)
    if fleet:
        client.patch(NAMESPACES, NAMESPACE, patch)
    click.echo(f"{'Froze' if value else 'Thawed'} {listed(nodes) or 'the fleet'}.")
    if fleet and not controller_is_running(client):
        print_note("no controller is running, so the nodes have not been told")
