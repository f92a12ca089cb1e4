"""The eight promises as pure checks. Each yields its breaches, in words.

What a kubelet should run is worked out here from the schedule, without kubedial's engine.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from kubedial.api.core import Pod
from kubedial.api.meta import find_condition
from kubedial.api.nodeconfig import CONFIRMED, AssignmentRef, NodeConfigStatus, NodeState
from kubedial.api.probe import probe_pod_name
from kubedial.api.profile import KubeletProfile, Reason
from stress import background
from stress.schedule import (
    FLAGGED_FIELD,
    FLAGGED_NODE,
    GOOD_FLAG,
    MISSPELT_FIELD,
    PROFILES,
    REMOVABLE_DEFAULT,
    REMOVABLE_FIELD,
    REMOVABLE_FLAG,
    RESPELT_FIELD,
    Change,
    Kind,
)

Config = Mapping[str, Any]
Revisions = Mapping[tuple[str, str], Change]
"""The change behind each profile's revisions."""


class Promise(StrEnum):
    TRUE = "True"
    NODE = "No node lost"
    POD = "No pod lost"
    BLAME = "No false blame"
    RESTART = "No needless restart"
    NO_OP = "No silent no-op"
    PRIVILEGE = "Least privilege"
    TRACE = "Leaves no trace"


class Container(NamedTuple):
    id: str
    started: float


class KubeletEvent(NamedTuple):
    """A start or an end of a kubelet, as its unit recorded it."""

    time: float
    drop_in: Config | None = None
    """What it started with; None for an end."""
    orderly: bool = False
    """It ended because systemd was asked to restart it, which only the agent does."""


_BLAMELESS = (Kind.GOOD, Kind.NO_OP, Kind.MASKED, Kind.GOOD_FLAG, Kind.FLAG_REMOVAL)
_HARMLESS_TO_PODS = (*_BLAMELESS, Kind.MISSPELT)
_STOPPED = (NodeState.HELD, NodeState.ROLLING_BACK, NodeState.ROLLED_BACK, NodeState.INCONCLUSIVE)
_BLAMING = (Reason.FAILED, Reason.ROLLING_BACK, Reason.INVALID_CONFIGURATION)

# An agent that dies between a restart and its note of that restart has to do it again.
_REPEATS_WITHIN = 30


def _changes(assignment: AssignmentRef | None, revisions: Revisions) -> list[Change]:
    changes = [revisions[each.key] for each in assignment.revisions] if assignment else []
    return sorted(changes, key=lambda change: PROFILES[change.profile].priority)


def _unusable_on(node: str) -> set[str]:
    return {MISSPELT_FIELD, FLAGGED_FIELD} if node == FLAGGED_NODE else {MISSPELT_FIELD}


def _effective(node: str, local: Config, layers: Iterable[Config]) -> Config:
    without_effect = {RESPELT_FIELD, "apiVersion", "kind", REMOVABLE_FLAG, *_unusable_on(node)}
    values = {name: value for layer in layers for name, value in layer.items()}
    if REMOVABLE_FLAG in values:
        values.setdefault(REMOVABLE_FIELD, REMOVABLE_DEFAULT)
    return {**local, **{name: values[name] for name in values.keys() - without_effect}}


def differences(expected: Config, found: Config) -> Iterator[str]:
    for name in sorted(expected.keys() | found.keys()):
        if expected.get(name) != found.get(name):
            yield f"{name} is {found.get(name, 'absent')}, not {expected.get(name, 'absent')}"


def untrue_claims(
    node: str, status: NodeConfigStatus, local: Config, configz: Config, revisions: Revisions
) -> Iterator[str]:
    layers = (change.config for change in _changes(status.active, revisions))
    expected = _effective(node, local, layers)
    fields = {name: value for name, value in expected.items() if not name.startswith("--")}
    for difference in differences(fields, configz):
        active = status.active.name if status.active else "nothing"
        yield f"{node} says {status.state} with {active} active, but in /configz {difference}"


def untrue_flags(
    node: str, status: NodeConfigStatus, command: Sequence[str], revisions: Revisions
) -> Iterator[str]:
    """Yield a breach if the kubelet's command line differs from what the active revisions set."""
    values = _effective(node, {}, (change.config for change in _changes(status.active, revisions)))
    expected = [f"{GOOD_FLAG}={values[GOOD_FLAG]}"] if GOOD_FLAG in values else []
    if (found := [word for word in command if word.startswith(GOOD_FLAG)]) != expected:
        yield f"{node} says {status.state}, but its kubelet has {found}, not {expected}"


def denied_claims(node: str, status: NodeConfigStatus) -> Iterator[str]:
    """Yield a breach if the agent finds that /configz differs from its own prediction."""
    confirmed = find_condition(status.conditions, CONFIRMED)
    if confirmed and confirmed.status == "False":
        yield f"{node} says that {confirmed.message}"


def bad_fallbacks(node: str, status: NodeConfigStatus, revisions: Revisions) -> Iterator[str]:
    for change in _changes(status.last_known_good, revisions):
        if change.kind in (Kind.CRASHING, Kind.FATAL_FLAG, Kind.INVALID):
            yield f"{node} takes {change.config} for last-known-good"


def lost_pod(
    name: str, phase: str, before: Container, now: Container | None, power_cuts: Iterable[float]
) -> Iterator[str]:
    if phase not in ("Running", "Pending"):
        yield f"pod {name} is {phase}"
    if now is None or now.id == before.id:
        return
    # The API gives a container's start in whole seconds.
    if not any(before.started <= cut < now.started + 1 for cut in power_cuts):
        yield f"pod {name} was restarted, and its node had not lost power"


def false_blame_by_node(node: str, status: NodeConfigStatus, revisions: Revisions) -> Iterator[str]:
    blamed = status.state in (NodeState.REFUSED, NodeState.ROLLED_BACK)
    changes = _changes(status.assigned, revisions)
    if blamed and all(change.kind in _BLAMELESS for change in changes):
        yield f"{node} says {status.state} of a good assignment: {status.error}"


def stopped_for_background_pods(
    node: str, status: NodeConfigStatus, revisions: Revisions
) -> Iterator[str]:
    """Yield a breach if others' failing pods have stopped a harmless change, blamed or not."""
    named = status.error.pods if status.error else ()
    for_them = any(name.startswith(f"{background.NAMESPACE}/") for name in named)
    harmless = all(each.kind in _HARMLESS_TO_PODS for each in _changes(status.assigned, revisions))
    if for_them and harmless and status.state in _STOPPED:
        yield f"{node} says {status.state} of a harmless assignment: {status.error}"


def false_blame_by_profile(profile: KubeletProfile, change: Change) -> Iterator[str]:
    ready = find_condition(profile.status.conditions, "Ready")
    if ready and ready.reason in _BLAMING and change.kind in _BLAMELESS:
        yield f"the {change.kind} revision of {change.profile} is {ready.reason}: {ready.message}"


def needless_restart(
    node: str, local: Config, last_three: Sequence[KubeletEvent], recoveries: Iterable[float]
) -> Iterator[str]:
    """Yield a breach if a restart has changed no value.

    `recoveries` are the times at which the node's agent or kubelet came back from a fault.
    """
    first, end, second = last_three
    if first.drop_in is None or not end.orderly or second.drop_in is None:
        return
    same = _effective(node, local, [first.drop_in]) == _effective(node, local, [second.drop_in])
    if same and not any(0 <= end.time - each <= _REPEATS_WITHIN for each in recoveries):
        yield f"the kubelet of {node} was restarted from {first.drop_in} to {second.drop_in}"


def silent_no_ops_on_node(
    node: str, status: NodeConfigStatus, revisions: Revisions
) -> Iterator[str]:
    asked = {name for change in _changes(status.active, revisions) for name in change.config}
    admitted = {value.field for value in status.unapplied}
    if status.state == NodeState.PROMOTED:
        for name in sorted(asked & _unusable_on(node) - admitted):
            yield f"{node} shows {name} as applied, which its kubelet does not use"


def silent_no_ops_in_profile(profile: KubeletProfile, change: Change) -> Iterator[str]:
    ready = find_condition(profile.status.conditions, "Ready")
    unusable = {name for node in PROFILES[change.profile].nodes for name in _unusable_on(node)}
    if ready and ready.reason == Reason.PROMOTED:
        for name in sorted(unusable & change.config.keys()):
            yield f"{change.profile} is simply Promoted, though a kubelet does not use {name}"


def unwanted_probe_pods(node: str, status: NodeConfigStatus, pods: Iterable[Pod]) -> list[str]:
    """Return the probe pods on a node, other than the one that its agent asks for."""
    wanted = status.probe and probe_pod_name(node, status.probe.id)
    on_the_node = (pod.metadata.name for pod in pods if pod.spec.node_name == node)
    return [name for name in on_the_node if name != wanted]


def wrong_access(node: str, request: str, *, due: bool, granted: bool) -> Iterator[str]:
    if due != granted:
        yield f"{node} is {'allowed' if granted else 'denied'} this: {request}"


class Stopwatch(NamedTuple):
    """For what may be wrong for a while, but not for good."""

    limit: float
    elapsed: float = 0

    def after(self, seconds: float, *, wrong: bool | None) -> "Stopwatch":
        """Advance the watch. It stands still if `wrong` is None, as while a fault hides it."""
        if wrong is None:
            return self
        return self._replace(elapsed=self.elapsed + seconds if wrong else 0)

    @property
    def expired(self) -> bool:
        return self.elapsed > self.limit
