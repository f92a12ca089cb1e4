"""Finds what a drain of one node would destroy, what would block it, and which pods go first.

The controller and `plan` share these checks. Pods are checked as `kubectl drain` and the
autoscalers check them, and disruption budgets as the Eviction API does.
"""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

from kubedial.api.budgets import DisruptionBudget
from kubedial.api.core import Pod
from kubedial.api.meta import Model
from kubedial.api.profile import Drain
from kubedial.engine.words import format_count, format_list

_SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
_KARPENTER = ("karpenter.sh/do-not-disrupt", "karpenter.sh/do-not-evict")
_PODS_NAMED = 10


class Cause(StrEnum):
    OWNERLESS = "Ownerless"
    EMPTY_DIR_DATA = "EmptyDirData"
    DO_NOT_EVICT = "DoNotEvict"
    DISRUPTION_BUDGET = "DisruptionBudget"
    OVERLAPPING_BUDGETS = "OverlappingBudgets"
    EVICTION_REFUSED = "EvictionRefused"


FIXES = {
    Cause.OWNERLESS: "Move it yourself, or set spec.rollout.drain.force to true",
    Cause.EMPTY_DIR_DATA: "Move it yourself, or set spec.rollout.drain.deleteEmptyDirData to true",
    Cause.DO_NOT_EVICT: "Wait, remove the annotation, or set spec.rollout.drain.force to true",
    Cause.DISRUPTION_BUDGET: "Add a healthy replica, or relax the budget",
    Cause.OVERLAPPING_BUDGETS: "Change their selectors, so that only one covers it",
    Cause.EVICTION_REFUSED: "Remove the cause, or move it yourself",
}


class Hazard(Model, frozen=True, kw_only=True):
    """A reason why one pod should not, or cannot, be evicted."""

    pod: str
    cause: Cause
    message: str
    budgets: tuple[str, ...] = ()

    def blocks(self, drain: Drain) -> bool:
        """Return True if it holds the node. No setting overrides a budget or the API server."""
        if self.cause in (Cause.OWNERLESS, Cause.DO_NOT_EVICT):
            return not drain.force
        return not (self.cause is Cause.EMPTY_DIR_DATA and drain.delete_empty_dir_data)


class DrainCheck(NamedTuple):
    """What the controller last found on a node that is to be drained."""

    remaining: tuple[str, ...] = ()
    """The pods that have yet to go, those that are terminating included."""
    hazards: tuple[Hazard, ...] = ()
    after_cordon: bool = False
    """The pods were listed after the cordon, so an empty list means that the node is drained."""
    problem: str = ""
    """Why the controller cannot check or evict, and what to do."""
    last_error: str = ""
    """The error of the last eviction that failed although its dry run had passed."""


def find_hazards(
    pods: Iterable[Pod], budgets: Collection[DisruptionBudget], recovering: Container[str] = ()
) -> tuple[Hazard, ...]:
    """Return the hazards of draining a node that has these pods.

    `recovering` names the budgets that kubedial's own evictions have recently used. Such a budget
    allows nothing until the replacement is Ready, which is worth waiting for.
    """
    evictable = _list_evictable(pods)
    found = [hazard for pod in evictable for hazard in _find_losses(pod)]
    covered: dict[str, list[Pod]] = defaultdict(list)
    for pod in evictable:
        names = tuple(sorted(each.full_name for each in _find_budgets(pod, budgets)))
        if len(names) > 1:
            message = f"no pod can be evicted under several disruption budgets ({', '.join(names)})"
            found.append(_hazard(pod, Cause.OVERLAPPING_BUDGETS, message, names))
        elif names:
            covered[names[0]].append(pod)
    for budget in budgets:
        name = budget.full_name
        guarded = [pod for pod in covered.get(name, ()) if _needs_budget(pod, budget)]
        if guarded and (why := _check_budget(budget, guarded, name in recovering)):
            message = f"disruption budget {name} {why}"
            found += [_hazard(pod, Cause.DISRUPTION_BUDGET, message, (name,)) for pod in guarded]
    return tuple(sorted(found, key=lambda hazard: hazard.pod))


def choose_next_to_evict(pods: Iterable[Pod], budgets: Collection[DisruptionBudget]) -> list[Pod]:
    """Return the pods to evict in this round.

    Only a budget can keep a drain from finishing. So the pods under one go first, and nothing is
    destroyed until they have gone.
    """
    stages: dict[tuple[bool, bool], list[Pod]] = defaultdict(list)
    for pod in _list_evictable(pods):
        guarded = bool(_find_budgets(pod, budgets))
        stages[not guarded, guarded and any(_find_losses(pod))].append(pod)
    return stages[min(stages)] if stages else []


def describe_hazards(hazards: Sequence[Hazard]) -> str:
    """Return one sentence for each cause, with its pods and what to do."""
    pods: dict[tuple[str, Cause], list[str]] = defaultdict(list)
    for hazard in hazards:
        pods[hazard.message, hazard.cause].append(hazard.pod)
    return " ".join(
        f"{format_list(names, _PODS_NAMED)}: {message}. {FIXES[cause]}."
        for (message, cause), names in pods.items()
    )


def _list_evictable(pods: Iterable[Pod]) -> list[Pod]:
    return [pod for pod in pods if pod.drainable and not pod.metadata.deletion_timestamp]


def _hazard(pod: Pod, cause: Cause, message: str, budgets: tuple[str, ...] = ()) -> Hazard:
    return Hazard(pod=pod.full_name, cause=cause, message=message, budgets=budgets)


def _has_controller(pod: Pod) -> bool:
    return any(owner.controller for owner in pod.metadata.owner_references)


def _find_losses(pod: Pod) -> Iterator[Hazard]:
    if not _has_controller(pod):
        yield _hazard(pod, Cause.OWNERLESS, "no controller would replace it")
    if any(volume.empty_dir is not None for volume in pod.spec.volumes):
        yield _hazard(pod, Cause.EMPTY_DIR_DATA, "its emptyDir data would be deleted")
    if annotation := _find_do_not_evict(pod):
        yield _hazard(pod, Cause.DO_NOT_EVICT, f"it asks not to be evicted, with {annotation}")


def _find_do_not_evict(pod: Pod) -> str:
    annotations = pod.metadata.annotations
    if annotations.get(_SAFE_TO_EVICT) == "false":
        return _SAFE_TO_EVICT
    # Karpenter also takes a duration. Its end is on the node's clock, so here it never ends.
    return next((key for key in _KARPENTER if annotations.get(key, "") not in ("", "false")), "")


def _find_budgets(pod: Pod, budgets: Iterable[DisruptionBudget]) -> list[DisruptionBudget]:
    return [] if pod.status.phase == "Pending" else [each for each in budgets if each.covers(pod)]


def _needs_budget(pod: Pod, budget: DisruptionBudget) -> bool:
    """Return True if the eviction needs the budget. An unready pod's does only in a shortage."""
    status = budget.status
    always = budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
    return pod.ready or not (always or status.current_healthy >= status.desired_healthy > 0)


def _check_budget(budget: DisruptionBudget, pods: Sequence[Pod], recovering: bool) -> str:
    """Return why the budget would keep these pods from being evicted, or "" if it would not."""
    spec, status = budget.spec, budget.status
    if spec.max_unavailable in (0, "0%") or spec.min_available == "100%":
        return "never allows an eviction"
    if status.observed_generation < budget.metadata.generation:
        return "" if recovering else "has not been processed by Kubernetes yet"
    needs = f"needs {format_count(status.desired_healthy, 'healthy pod')}"
    if status.disruptions_allowed <= 0 and not recovering:
        return f"allows no eviction: it {needs} and has {status.current_healthy}"
    # A pod without a controller is not replaced, so the budget never recovers from its eviction.
    unreplaced = sum(pod.ready and not _has_controller(pod) for pod in pods)
    if unreplaced and unreplaced > status.expected_pods - status.desired_healthy:
        return f"{needs} of {status.expected_pods}, and {unreplaced} here would not be replaced"
    return ""
