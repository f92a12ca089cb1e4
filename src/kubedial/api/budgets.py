"""The parts of a PodDisruptionBudget that decide whether a pod may be evicted."""

from kubedial.api.core import Pod
from kubedial.api.meta import LabelSelector, Model, Object, Resource


class BudgetSpec(Model, frozen=True, kw_only=True):
    selector: LabelSelector | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None
    unhealthy_pod_eviction_policy: str = ""


class BudgetStatus(Model, frozen=True, kw_only=True):
    observed_generation: int = 0
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0
    expected_pods: int = 0


class DisruptionBudget(Object, frozen=True, kw_only=True):
    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()

    def covers(self, pod: Pod) -> bool:
        """Return True if the pod is selected. An empty selector matches all, a missing one none."""
        selector = self.spec.selector
        same_namespace = pod.metadata.namespace == self.metadata.namespace
        return same_namespace and selector is not None and selector.matches(pod.metadata.labels)


BUDGETS = Resource("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets", DisruptionBudget)
