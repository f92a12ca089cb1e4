"""`kubedial apply`: show the plan, ask, apply the profiles, and follow their rollout."""

import json
from collections.abc import Sequence

import click
import msgspec

from kubedial.api.profile import PROFILES, KubeletProfile
from kubedial.cli.options.cluster import cluster_options, connect
from kubedial.cli.options.waiting import waiting_options
from kubedial.cli.plan import make_plan, print_plan
from kubedial.cli.printing.following import follow
from kubedial.cli.printing.terminal import confirm, print_note
from kubedial.cli.reading.profile_files import ProfileFile, files_option, read_profiles
from kubedial.cli.reading.snapshot import NO_CONTROLLER, controller_is_running
from kubedial.errors import KubedialError
from kubedial.fleet.members import Fleet
from kubedial.kube.client import Client, path_of
from kubedial.kube.errors import ConflictError, DeniedError

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


@click.command("apply")
@files_option
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@waiting_options
@cluster_options
def command(
    files: tuple[str, ...],
    yes: bool,
    wait: bool,
    timeout: float | None,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Show the plan, ask, apply the profiles, and follow the rollout.

    Exits with 1 if the rollout fails, or ends with nodes that are held or cannot be reached.
    Ctrl-C stops only the following. `kubectl apply` starts the very same rollout.

    \b
    Examples:
      kubedial apply -f dense.yaml
      kubedial apply -f profiles/ --yes --timeout 2h
    """
    sources = read_profiles(files)
    client = connect(kubeconfig, context)
    fleet, previews = make_plan(client, sources)
    print_plan(previews)
    if any(each.errors for each in previews):
        raise KubedialError("nothing was changed")
    _note_if_no_controller(client)
    if not yes:
        confirm("Apply?", can_ask="-" not in files)
    if len(sources) > 1:  # So that a later one which the server refuses leaves nothing half done.
        _send_all(client, sources, fleet, dryRun="All")
    applied = _send_all(client, sources, fleet)
    if wait:
        follow(client, applied, timeout)
    else:
        for profile in applied:
            click.echo(f"Applied. To follow it: kubedial rollout status {profile.metadata.name}")


def _note_if_no_controller(client: Client) -> None:
    try:
        if not controller_is_running(client):
            print_note(f"{NO_CONTROLLER} until one is started")
    except DeniedError:
        pass  # Whoever may write profiles need not be allowed to read the Lease.


def _send_all(
    client: Client, sources: Sequence[ProfileFile], fleet: Fleet, **query: str
) -> list[KubeletProfile]:
    planned_on = (fleet.profiles.get(source.profile.metadata.name) for source in sources)
    return [_send(client, *pair, query) for pair in zip(sources, planned_on, strict=True)]


def _send(
    client: Client, source: ProfileFile, planned_on: KubeletProfile | None, query: dict[str, str]
) -> KubeletProfile:
    """Replace the whole spec: a merge would keep values that the plan showed as going."""
    new, name = source.profile.metadata, source.profile.metadata.name
    # kubectl works out what to remove from this record, so it has to describe our apply too.
    annotations = new.annotations | {_LAST_APPLIED: json.dumps(source.manifest)}
    now = client.find(PROFILES, name)
    if (now and now.spec) != (planned_on and planned_on.spec):
        raise ConflictError(
            f"profile {name} was changed after the plan was made", "Apply it again."
        )
    if now is None:
        metadata = source.manifest["metadata"] | {"annotations": annotations}
        body = source.manifest | {"metadata": metadata}
        reply = client.request("POST", path_of(PROFILES, **query), body)
    else:
        changes = {
            "/spec": source.manifest["spec"],
            "/metadata/labels": now.metadata.labels | new.labels,
            "/metadata/annotations": now.metadata.annotations | annotations,
        }
        patch = [{"op": "add", "path": path, "value": value} for path, value in changes.items()]
        path = path_of(PROFILES, name, **query)
        reply = client.request("PATCH", path, patch, "application/json-patch+json")
    return msgspec.json.decode(reply, type=KubeletProfile)
