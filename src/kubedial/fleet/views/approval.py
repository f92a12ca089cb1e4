"""Decides what `kubedial rollout approve` sets, and refuses if that would have no effect."""

from collections.abc import Sequence

from kubedial.api.profile import APPROVE, OVERRIDE_CHECKS, UNDO, KubeletProfile
from kubedial.engine.words import format_list
from kubedial.errors import KubedialError, UsageError
from kubedial.fleet.rollout.checks import list_overridden
from kubedial.fleet.rollout.targets import read_request


def build_approval(
    profile: KubeletProfile, revision: str, checks: Sequence[str]
) -> tuple[dict[str, str], str]:
    """Return the annotations to set, and their effect in words that follow the revision's name."""
    name, status, policy = profile.metadata.name, profile.status, profile.spec.rollout
    known = [each.name for each in policy.checks]
    if unknown := [each for each in checks if each not in known]:
        fix = f"Use one of: {', '.join(known)}." if known else "It has no spec.rollout.checks."
        raise UsageError(f"profile {name} has no check {unknown[0]}", fix)
    nothing, retry = (
        f"nothing waits for approval: {name}@{revision}",
        f"kubedial rollout retry {name}",
    )
    is_current = status.revision == revision
    is_undone = bool(read_request(profile, UNDO, revision))
    has_stopped = is_undone or (is_current and status.failure is not None)
    if status.completed and status.completed[0].revision == revision and not is_undone:
        raise KubedialError(f"{nothing} has completed its rollout")
    if checks:
        names = sorted({*checks, *list_overridden(profile, revision)})
        effect = f"is no longer judged by {format_list(f'check {each}' for each in names)}"
        effect += f". It has stopped; to start it again: {retry}" if has_stopped else ""
        return {OVERRIDE_CHECKS: f"{revision}/{','.join(names)}"}, effect
    if has_stopped:
        what = "was undone" if is_undone else "has failed"
        raise KubedialError(f"{nothing} {what}", f"To try it again: {retry}")
    results = status.checks.results if is_current and status.checks else ()
    holding = next((each for each in results if each.verdict != "Pass"), None)
    override = holding and f"kubedial rollout approve {name} --check {holding.name}"
    if policy.require_approval:
        note = f", but a check holds it. To go on without that: {override}" if holding else ""
        return {APPROVE: revision}, f"is approved{note}"
    if holding:
        problem = f"{name}@{revision} waits for a check, and not for approval: {holding.message}"
        raise KubedialError(problem, f"To go on without it: {override}")
    raise KubedialError(f"{nothing} does not have spec.rollout.requireApproval")
