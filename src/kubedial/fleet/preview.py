"""The answer to `kubedial plan`: nodes grouped by outcome, and the order of steps."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import msgspec
from msgspec.structs import replace

from kubedial.api.core import Pod
from kubedial.api.meta import Model
from kubedial.api.profile import KubeletProfile
from kubedial.engine.words import listed
from kubedial.fleet.forecast import Forecast, Forecaster, Outcome, Remark, ValueChange
from kubedial.fleet.goals import Direction, goals_of
from kubedial.fleet.members import Fleet
from kubedial.fleet.pacing import batch_size, cluster_cap, in_order, usable_budget
from kubedial.fleet.progress import assess, unexplained
from kubedial.fleet.revisions import current_revision
from kubedial.fleet.standing import Place, Standing, Survey
from kubedial.fleet.steps import duration, revisions_for

# A restart, and the shortest trial that an agent makes.
_SHORTEST_STEP_SECONDS = 3
_NOT_REPLICATED = ("DaemonSet", "Job", "Node")
_ABSENT = (Standing.DOWN, Standing.NO_AGENT, Standing.FROZEN)


class Group(Model, frozen=True, kw_only=True):
    outcome: Outcome
    nodes: tuple[str, ...]
    leaving: bool
    """These nodes give the profile up."""
    changes: tuple[ValueChange, ...]
    remarks: tuple[Remark, ...]
    """As for the first of the nodes."""
    pods: tuple[str, ...]


class Batch(Model, frozen=True, kw_only=True):
    role: str
    """Canary, Batch or ControlPlane."""
    nodes: tuple[str, ...]
    whole_workloads: tuple[str, ...]
    """The workloads that have all their replicas on these nodes, largest first."""


class Preview(Model, frozen=True, kw_only=True):
    profile: str
    revision: str
    current_revision: str | None
    """None for a new profile."""
    selected: int
    errors: tuple[str, ...]
    """Why the revision would reach no node."""
    warnings: tuple[str, ...]
    groups: tuple[Group, ...]
    batches: tuple[Batch, ...]
    soak: str
    estimated_seconds: int
    """Drains, windows, approval and other rollouts come on top."""

    @property
    def sound(self) -> bool:
        return not self.errors and all(each.outcome is not Outcome.REFUSED for each in self.groups)


def with_profiles(fleet: Fleet, profiles: Iterable[KubeletProfile]) -> Fleet:
    """The fleet as it would be just after these were applied."""
    applied = dict(fleet.profiles)
    for profile in profiles:
        old = fleet.profiles.get(profile.metadata.name, profile)
        annotations = old.metadata.annotations | profile.metadata.annotations
        metadata = replace(old.metadata, annotations=annotations)
        applied[metadata.name] = replace(old, metadata=metadata, spec=profile.spec)
    revisions = (current_revision(each, fleet)[0] for each in applied.values())
    new = {each.key: each for each in revisions if each.revision}
    return replace(fleet, profiles=applied, history={**fleet.history, **new})


def preview(
    current: Fleet, profiles: Sequence[KubeletProfile], forecaster: Forecaster
) -> list[Preview]:
    """Each profile is shown on top of those before it."""
    fleet = with_profiles(current, profiles)
    goals = {goal.name: goal for goal in goals_of(fleet)}
    running = {name: member.settled for name, member in fleet.members.items()}
    workloads = _workloads(pod for pods in forecaster.pods.values() for pod in pods)
    previews = []
    for goal in (goals[profile.metadata.name] for profile in profiles):
        progress = assess(goal, fleet)
        survey = progress.towards_spec
        errors = [f"{each.message}. {each.fix}" for each in goal.rejections]
        errors += map(str, goal.conflicts)
        if goal.direction is Direction.REMOVAL:
            errors.append("the profile is being deleted. Apply it again once it has gone")
        forecasts = {} if errors else _forecasts(survey, fleet, running, forecaster)
        batches = tuple(_batches(survey, fleet, forecasts, workloads))
        step = duration(goal.policy.soak).total_seconds()
        old = current.profiles.get(goal.name)
        previews.append(
            Preview(
                profile=goal.name,
                revision=goal.revision.revision,
                current_revision=current_revision(old, current)[0].revision if old else None,
                selected=len(goal.selected),
                errors=tuple(errors),
                warnings=() if errors else tuple(_warnings(survey, bool(progress.failure))),
                groups=_groups(survey, forecasts),
                batches=batches,
                soak=goal.policy.soak,
                estimated_seconds=round(len(batches) * max(step, _SHORTEST_STEP_SECONDS)),
            )
        )
    return previews


def _forecasts(
    survey: Survey, fleet: Fleet, running: dict[str, Mapping[str, str]], forecaster: Forecaster
) -> dict[str, Forecast]:
    """Also moves `running` on, for the next profile."""
    goal, forecasts = survey.goal, {}
    for place in survey.places:
        member = place.member
        before = running[member.name]
        after = running[member.name] = {**before, goal.name: place.wanted}
        if before.get(goal.name, "") == place.wanted:
            forecasts[member.name] = Forecast(Outcome.UP_TO_DATE)
        else:
            old, new = (revisions_for(member, each, fleet) for each in (before, after))
            forecasts[member.name] = forecaster.forecast(goal, member, old, new)
    return forecasts


def _groups(survey: Survey, forecasts: Mapping[str, Forecast]) -> tuple[Group, ...]:
    alike: dict[tuple[object, ...], list[str]] = defaultdict(list)
    for name in sorted(forecasts):
        outcome, changes, remarks, _ = forecasts[name]
        causes = [(each.reason, each.rule, each.field) for each in remarks]
        leaving = name not in survey.goal.selected
        alike[outcome, leaving, msgspec.json.encode((changes, causes))].append(name)
    groups = [
        Group(
            outcome=forecasts[names[0]].outcome,
            nodes=tuple(names),
            leaving=names[0] not in survey.goal.selected,
            changes=forecasts[names[0]].changes,
            remarks=forecasts[names[0]].remarks,
            pods=tuple(pod for name in names for pod in forecasts[name].pods),
        )
        for names in alike.values()
    ]
    return tuple(sorted(groups, key=lambda g: (list(Outcome).index(g.outcome), -len(g.nodes))))


def _warnings(survey: Survey, failed: bool) -> Iterator[str]:
    goal = survey.goal
    named = goal.profile.spec.node_names or ()
    if not goal.selected:
        yield "the profile selects no node"
    if missing := [name for name in named if name not in goal.selected]:
        yield f"no such node, or none with that kubelet version: {listed(missing)}"
    for standing in _ABSENT:
        if places := survey.having(standing):
            names = listed(sorted(place.member.name for place in places), 3)
            yield f"{names}: {unexplained(standing).message}"
    if failed:
        yield f"this revision has failed. To try again: kubedial rollout retry {goal.name}"
    if goal.direction is Direction.UNDO:
        yield f"this revision has been undone. To try again: kubedial rollout retry {goal.name}"
    for obstacle in filter(None, (goal.halt, goal.closed)):
        yield obstacle.message
    if not goal.approved:
        yield "after the canary, the rollout waits for approval"


def _batches(
    survey: Survey,
    fleet: Fleet,
    forecasts: Mapping[str, Forecast],
    workloads: Mapping[str, list[str]],
) -> Iterator[Batch]:
    """The order if every trial passes. In truth a slot is filled again as soon as it is free."""
    restarting = (Outcome.RESTART, Outcome.DRAIN, Outcome.UNKNOWN)
    places = [
        place
        for place in survey.places
        if place.standing not in _ABSENT
        and (forecast := forecasts.get(place.member.name))
        and forecast.outcome in restarting
    ]
    order = list(in_order(survey, places))
    workers = (place for place in order if not place.member.control_plane)
    limit = min(usable_budget(survey), cluster_cap(fleet, [survey]))
    canary, proven = survey.goal.policy.canary, survey.proven
    steps: list[tuple[str, list[Place]]] = []
    while batch := list(itertools.islice(workers, min(limit, batch_size(canary, proven)))):
        steps.append(("Canary" if proven < canary else "Batch", batch))
        proven += len(batch)
    steps += [("ControlPlane", [place]) for place in order if place.member.control_plane]
    step_of = {place.member.name: n for n, (_, batch) in enumerate(steps) for place in batch}
    whole = defaultdict(list)
    for name, nodes in sorted(workloads.items(), key=lambda item: -len(item[1])):
        if len(found := {step_of.get(node) for node in nodes}) == 1:
            whole[found.pop()].append(name)
    for number, (role, batch) in enumerate(steps):
        names = tuple(place.member.name for place in batch)
        yield Batch(role=role, nodes=names, whole_workloads=tuple(whole[number]))


def _workloads(pods: Iterable[Pod]) -> dict[str, list[str]]:
    """The node of each replica, by workload."""
    nodes = defaultdict(list)
    for pod in pods:
        for owner in pod.metadata.owner_references:
            if owner.controller and owner.kind not in _NOT_REPLICATED and pod.spec.node_name:
                kind, name = owner.kind, owner.name
                if kind == "ReplicaSet" and "pod-template-hash" in pod.metadata.labels:
                    kind, name = "Deployment", name.rpartition("-")[0]
                nodes[f"{kind} {pod.metadata.namespace}/{name}"].append(pod.spec.node_name)
    return nodes
