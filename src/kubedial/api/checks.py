"""The checks on metrics in a profile's `spec.rollout`, and what its status says about them."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Literal

from msgspec import Meta

from kubedial.api.meta import CelRule, Duration, Message, Model, Name, Word

MAX_CHECKS = 16
MAX_NAMED_NODES = 5

CheckName = Annotated[
    str,
    Meta(
        pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$",
        max_length=63,
        description="A name of lower-case letters, digits and '-', such as error-rate.",
    ),
]
Verdict = Literal["Pass", "Fail", "Unknown"]


class Check(Model, frozen=True, kw_only=True):
    name: CheckName
    """The name by which the status and an override refer to the check."""
    query: Annotated[str, Meta(max_length=4096)] = ""
    """A PromQL query. In a matcher such as `node=~"$nodes"`, $nodes matches the nodes that have the
    change. Every value of the result must be within `min` and `max`."""
    min: float | None = None
    """The lowest value that passes."""
    max: float | None = None
    """The highest value that passes."""
    compare: Literal["Ratio", "Difference"] | None = None
    """Also run the query for the selected nodes that lack the change, and apply `min` and `max` to
    the ratio or the difference of the two results."""
    on_empty: Literal["Wait", "Pass"] = "Wait"
    """What the rollout does if the query returns no data."""
    alerts: Annotated[tuple[Name, ...], Meta(max_length=64)] = ()
    """In place of a query, the names of alerts that must not be firing."""
    delay: Duration = "2m"
    """How long harm takes to show in the result. A pass counts only this long after a node got the
    change, and this long after the check last did not pass."""
    fail_after: Duration = "1m"
    """How long the check must keep failing before the rollout fails."""

    RULES = (
        CelRule(
            "(has(self.query) && self.query != '') != (has(self.alerts) && size(self.alerts) > 0)",
            lambda self: bool(self.query) != bool(self.alerts),
            "set exactly one of query and alerts",
        ),
        CelRule(
            "!has(self.query) || self.query == '' || has(self.min) || has(self.max)",
            lambda self: not self.query or (self.min, self.max) != (None, None),
            "give the query a min, a max or both",
        ),
        CelRule(
            "!has(self.alerts) || size(self.alerts) == 0"
            " || !(has(self.min) || has(self.max) || has(self.compare))",
            lambda self: not self.alerts or (self.min, self.max, self.compare) == (None,) * 3,
            "remove min, max and compare, which do not apply to alerts",
        ),
        CelRule(
            "!has(self.min) || !has(self.max) || self.min <= self.max",
            lambda self: self.min is None or self.max is None or self.min <= self.max,
            "set min no higher than max",
        ),
    )


Checks = Annotated[
    tuple[Check, ...],
    Meta(
        max_length=MAX_CHECKS,
        extra_json_schema={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]},
    ),
]


class CheckReason(StrEnum):
    """Why a check has its verdict. docs/metric-checks.md explains each."""

    HEALTHY = "Healthy"
    OVERRIDDEN = "Overridden"
    UNHEALTHY = "Unhealthy"
    ALREADY_UNHEALTHY = "AlreadyUnhealthy"
    NOT_ASKED = "NotAsked"
    NO_SERVER = "NoServer"
    NO_ANSWER = "NoAnswer"
    QUERY_REFUSED = "QueryRefused"
    NO_DATA = "NoData"
    NOT_A_NUMBER = "NotANumber"

    @property
    def verdict(self) -> Verdict:
        if self in (CheckReason.HEALTHY, CheckReason.OVERRIDDEN):
            return "Pass"
        failing = self in (CheckReason.UNHEALTHY, CheckReason.ALREADY_UNHEALTHY)
        return "Fail" if failing else "Unknown"


class CheckResult(Model, frozen=True, kw_only=True):
    name: Word
    """The name of the check."""
    verdict: Word
    """Pass, Fail or Unknown."""
    reason: Word
    """The cause of the verdict, as one word for programs."""
    message: Message
    """The cause of the verdict, as a message for people."""
    value: Word = ""
    """The value that decided the verdict, if there was one."""
    nodes: Annotated[tuple[Name, ...], Meta(max_length=MAX_NAMED_NODES)] = ()
    """The first few of the nodes that the check was run for."""
    node_count: int = 0
    """How many nodes the check was run for."""
    since: datetime | None = None
    """When the check began to have this reason."""
    counts_from: datetime | None = None
    """A pass lets the rollout go on only if it was measured at this time or later."""


class ChecksStatus(Model, frozen=True, kw_only=True):
    rollout: Word
    """The rollout that the results belong to."""
    results: Annotated[tuple[CheckResult, ...], Meta(max_length=MAX_CHECKS)]
    """The result of each check."""
    updated_at: datetime
    """When the results were written. A new value alone is written only every two minutes."""
    started_at: datetime
    """A time just before the first change. A check that failed then does not blame the revision."""
    last_batch_at: datetime
    """A time just before the latest batch. Once every node has the change, comparisons are made
    with that time."""
    promoted: Word = ""
    """A digest of the nodes that have promoted the revision. Each new one needs a new pass."""
