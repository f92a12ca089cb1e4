"""Reads a profile's status for the commands, ignoring one that describes an earlier spec."""

from typing import NamedTuple

from kubedial.api.checks import CheckResult
from kubedial.api.meta import Condition, find_condition
from kubedial.api.profile import KubeletProfile, Problem
from kubedial.fleet.rollout.targets import digest_requests


class ProfileState(NamedTuple):
    name: str
    profile: KubeletProfile | None

    @property
    def ready(self) -> Condition | None:
        """The Ready condition, once the controller has seen the latest spec and requests."""
        if self.profile is None:
            return None
        status = self.profile.status
        seen = (status.observed_generation, status.observed_requests)
        current = seen == (self.profile.metadata.generation, digest_requests(self.profile))
        return find_condition(status.conditions, "Ready") if current else None

    @property
    def reason(self) -> str:
        return self.ready.reason if self.ready else "Pending" if self.profile else "Deleted"

    @property
    def message(self) -> str:
        waiting = "waiting for the controller" if self.profile else "the profile is gone"
        return self.ready.message if self.ready else waiting

    @property
    def further_problems(self) -> list[Problem]:
        """The problems that the message does not already mention."""
        problems = self.profile.status.problems if self.profile and self.ready else ()
        return [each for each in problems if each.message.rstrip(".") not in self.message]

    @property
    def further_checks(self) -> list[CheckResult]:
        """The results of the checks that the message does not already mention."""
        status = self.profile.status if self.profile and self.ready else None
        results = status.checks.results if status and status.checks and not status.failure else ()
        return [each for each in results if each.message not in self.message]

    def has(self, type_: str) -> bool:
        conditions = self.profile.status.conditions if self.profile and self.ready else ()
        found = find_condition(conditions, type_)
        return found is not None and found.status == "True"

    @property
    def ended(self) -> bool:
        stopped = self.has("Stalled") and not self.has("Reconciling")
        return self.profile is None or self.has("Ready") or stopped
