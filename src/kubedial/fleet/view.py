"""A profile's status, as far as it describes the latest spec."""

from typing import NamedTuple

from kubedial.api.meta import Condition, find_condition
from kubedial.api.profile import KubeletProfile, Problem
from kubedial.fleet.goals import requests_digest


class View(NamedTuple):
    """What can be said of one profile now."""

    name: str
    profile: KubeletProfile | None
    ready: Condition | None
    """None until the controller has seen the latest spec and requests."""

    @property
    def reason(self) -> str:
        return self.ready.reason if self.ready else "Pending" if self.profile else "Deleted"

    @property
    def message(self) -> str:
        waiting = "waiting for the controller" if self.profile else "the profile is gone"
        return self.ready.message if self.ready else waiting

    @property
    def further_problems(self) -> list[Problem]:
        """Those that the message does not tell of already."""
        problems = self.profile.status.problems if self.profile and self.ready else ()
        return [each for each in problems if each.message.rstrip(".") not in self.message]

    def has(self, type_: str) -> bool:
        conditions = self.profile.status.conditions if self.profile and self.ready else ()
        found = find_condition(conditions, type_)
        return found is not None and found.status == "True"

    @property
    def ended(self) -> bool:
        stopped = self.has("Stalled") and not self.has("Reconciling")
        return self.profile is None or self.has("Ready") or stopped


def view_of(name: str, profile: KubeletProfile | None) -> View:
    if profile is None:
        return View(name, None, None)
    status = profile.status
    seen = (status.observed_generation, status.observed_requests)
    current = seen == (profile.metadata.generation, requests_digest(profile))
    return View(name, profile, find_condition(status.conditions, "Ready") if current else None)
