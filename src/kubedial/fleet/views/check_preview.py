"""Adds to a plan what a profile's checks say now, before any node has the change."""

from collections.abc import Collection, Iterator

from msgspec.structs import replace

from kubedial.api.checks import CheckReason
from kubedial.api.profile import KubeletProfile
from kubedial.api.remedies import CHECK_REMEDIES
from kubedial.fleet.model.check_verdicts import Ask, Scope, read_check
from kubedial.fleet.views.plan_preview import Preview

_NOT_RUN = "its checks were not run. To try them before the rollout, pass --prometheus-url"


def add_check_results(
    plan: Preview,
    profile: KubeletProfile,
    nodes: Collection[str],
    ask: Ask | None,
    known_alerts: Collection[str] | None,
) -> Preview:
    """Return the plan with the results. `known_alerts` is None if the server does not list them."""
    if not (profile.spec.rollout.checks and nodes):
        return plan
    if ask is None:
        return replace(plan, warnings=(*plan.warnings, _NOT_RUN))
    scope = Scope(tuple(sorted(nodes)))
    results = [read_check(c, scope, ask).to_result(c, scope) for c in profile.spec.rollout.checks]
    errors, holds = [], list(_find_unknown_alerts(profile, known_alerts))
    for each in results:
        if each.reason == CheckReason.QUERY_REFUSED:
            errors.append(each.message)
        elif each.reason == CheckReason.NO_ANSWER:  # The controller may well reach it.
            holds.append(each.message)
        elif each.verdict != "Pass":
            holds.append(f"{each.message}. {CHECK_REMEDIES[each.reason]}")
    return replace(
        plan,
        checks=tuple(results),
        errors=(*plan.errors, *errors),
        warnings=(*plan.warnings, *holds),
        holds=(*plan.holds, *(holds if plan.batches else ())),
    )


def _find_unknown_alerts(profile: KubeletProfile, known: Collection[str] | None) -> Iterator[str]:
    for check in profile.spec.rollout.checks:
        for name in (name for name in check.alerts if known is not None and name not in known):
            yield (
                f"check {check.name} names the alert {name}, for which Prometheus has no rule. "
                "An alert that cannot fire always passes, so check its spelling"
            )
