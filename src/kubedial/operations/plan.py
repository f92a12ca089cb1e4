"""Reads what a plan needs, and previews an apply, a deletion or an undo."""

from collections.abc import Callable, Sequence
from functools import partial

from kubedial.api.budgets import BUDGETS, DisruptionBudget
from kubedial.api.core import PODS
from kubedial.api.profile import KubeletProfile
from kubedial.api.queries import build_query
from kubedial.api.report import NODE_REPORTS
from kubedial.convert.profile_documents import InvalidProfilesError, ProfileDocument
from kubedial.engine.findings import Finding
from kubedial.fleet.model.nodes import Fleet
from kubedial.fleet.model.revisions import find_current_revision, list_releases
from kubedial.fleet.model.selection import select
from kubedial.fleet.model.validation import find_rejections
from kubedial.fleet.views.check_preview import add_check_results
from kubedial.fleet.views.node_forecast import Forecaster
from kubedial.fleet.views.plan_preview import Preview, preview, preview_undo
from kubedial.kube.client import Client
from kubedial.kube.errors import DeniedError
from kubedial.operations.background import run_in_background
from kubedial.operations.snapshot import NoSuchProfileError, read_fleet
from kubedial.prometheus import Prometheus


def plan_changes(
    client: Client,
    given: Sequence[ProfileDocument],
    delete: Sequence[str] = (),
    prune: bool = False,
    prometheus: Prometheus | None = None,
) -> tuple[Fleet, list[Preview]]:
    """Return the fleet as it was read, and the plan. Raise if a profile would be rejected."""
    await_forecaster, profiles = start_forecaster(client), [each.profile for each in given]
    fleet = read_fleet(client, with_history=True, coming=profiles)
    if faults := [f for each in given for f in each.locate(_find_rejections(each, fleet))]:
        raise InvalidProfilesError(faults)
    if unknown := [name for name in delete if name not in fleet.profiles]:
        raise NoSuchProfileError(unknown[0], fleet.profiles)
    deleted = fleet.profiles.keys() - {each.name for each in given} if prune else set(delete)
    previews = preview(fleet, profiles, await_forecaster(), sorted(deleted))
    for index, profile in enumerate(profiles):
        previews[index] = _run_checks(previews[index], profile, fleet, prometheus)
    return fleet, previews


def _run_checks(
    plan: Preview, profile: KubeletProfile, fleet: Fleet, server: Prometheus | None
) -> Preview:
    checks, nodes = profile.spec.rollout.checks, tuple(sorted(select(profile, fleet.nodes)))
    if server is None or not nodes:
        return add_check_results(plan, profile, nodes, None, None)
    queries = {build_query(check, nodes) for check in checks}
    answers = {each: run_in_background(partial(server.ask, each, fleet.now)) for each in queries}
    alerts = server.list_alerts() if any(check.alerts for check in checks) else None
    return add_check_results(plan, profile, nodes, lambda query: answers[query].result(), alerts)


def plan_undo(client: Client, name: str) -> Preview:
    await_forecaster, fleet = start_forecaster(client), read_fleet(client, with_history=True)
    if name not in fleet.profiles:
        raise NoSuchProfileError(name, fleet.profiles)
    return preview_undo(fleet, name, await_forecaster())


def start_forecaster(client: Client) -> Callable[[], Forecaster]:
    """Start to read reports, pods and budgets, and return a function that waits for them."""
    reports = run_in_background(lambda: client.list(NODE_REPORTS))
    pods = run_in_background(lambda: client.list(PODS))
    budgets = run_in_background(lambda: _read_budgets(client))

    def await_forecaster() -> Forecaster:
        by_node = {each.metadata.name: each.status for each in reports.result().items}
        return Forecaster(by_node, pods.result().items, budgets.result())

    return await_forecaster


def _read_budgets(client: Client) -> list[DisruptionBudget] | None:
    try:
        return client.list(BUDGETS).items
    except DeniedError:
        return None


def _find_rejections(document: ProfileDocument, fleet: Fleet) -> list[Finding]:
    releases = list_releases(select(document.profile, fleet.nodes).values())
    revision, missing = find_current_revision(document.profile, fleet)
    return [missing.finding] if missing else find_rejections(document.profile, revision, releases)
