"""Whose turn it is: canaries, growing batches, budgets, zones and the control plane."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from datetime import datetime, timedelta

from kubedial.fleet.members import Fleet, Member, Phase
from kubedial.fleet.selection import resolve_limit
from kubedial.fleet.standing import (
    KEEPING_A_SLOT,
    Place,
    Standing,
    Survey,
    unassignable,
)
from kubedial.fleet.steps import duration

DEFAULT_CAP = "10%"

_OVERTIME = timedelta(minutes=15)


def cluster_cap(fleet: Fleet, surveys: Iterable[Survey]) -> int:
    """Unless the operator sets it, the cap never slows a profile that is rolling out alone."""
    if fleet.cap:
        return resolve_limit(fleet.cap, len(fleet.members))
    budgets = [
        survey.budget
        for survey in surveys
        if not survey.goal.halt and survey.count(Standing.WAITING, Standing.CHANGING)
    ]
    return max([resolve_limit(DEFAULT_CAP, len(fleet.members)), *budgets])


def batch_size(canary: int, proven: int) -> int:
    """How many nodes may have the change at once. After the canaries, it doubles with each soak."""
    return canary - proven if proven < canary else canary + proven


def usable_budget(survey: Survey) -> int:
    """Nodes that were down already shrink the budget, but cannot stop a rollout for good."""
    return max(1, survey.budget - survey.count(Standing.DOWN))


def counts_until(member: Member) -> datetime | None:
    """When a busy node stops using up the cluster-wide cap, whatever it says of its trial.

    It keeps its slot in its own profiles' budgets, but cannot stop those of other nodes for good.
    """
    spec = member.spec
    if spec.assignment is None or spec.answer_by is None:
        return None
    drains = (step.drain_deadline for step in member.open_steps if step.drain_deadline)
    return max([spec.answer_by, *drains]) + duration(spec.assignment.soak) + _OVERTIME


class Pacer:
    """Hands out the turns of one pass, profile after profile."""

    def __init__(self, fleet: Fleet, surveys: Sequence[Survey]) -> None:
        self._fleet = fleet
        members = fleet.members.values()
        self._busy = {each.name for each in members if each.busy and not fleet.overdue(each)}
        ends = (counts_until(fleet.members[name]) for name in self._busy)
        in_overtime = sum(end is None or end <= fleet.now for end in ends)
        self._cap = cluster_cap(fleet, surveys) + in_overtime
        self._control_plane = [each for each in members if each.control_plane]

    def occupy(self, member: Member) -> None:
        self._busy.add(member.name)

    def turns(self, survey: Survey, taken: Container[str]) -> Iterator[Place]:
        """The nodes that may begin now, each counted as it is yielded. Those in `taken` may not."""
        goal = survey.goal
        if goal.halt or goal.closed or (survey.canaries_passed and not goal.approved):
            return
        stuck = {place.member.name for place in (*survey.having(*KEEPING_A_SLOT), *survey.fallen)}
        trying = sum(place.current for place in survey.having(Standing.CHANGING)) + len(stuck)
        window = batch_size(goal.policy.canary, survey.proven) - trying
        if window <= 0 or survey.finished:
            return
        occupied = stuck | self._busy.intersection(each.name for each in goal.concerned)
        slots = min(usable_budget(survey) - len(occupied), self._cap - len(self._busy))
        for place in in_order(survey, self._candidates(survey, taken, slots > 0)):
            # A newer revision takes over a trial together with its slot.
            needs_slot = place.member.name not in self._busy
            if (needs_slot and slots <= 0) or not self._control_plane_can_spare(place.member):
                continue
            self.occupy(place.member)
            yield place
            slots, window = slots - needs_slot, window - 1
            if window <= 0 or (needs_slot and slots <= 0):
                return

    def _candidates(self, survey: Survey, taken: Container[str], any_slot: bool) -> list[Place]:
        changing = survey.having(Standing.CHANGING)
        superseded = [
            place
            for place in changing
            if place.open and not (place.current or place.member.frozen or place.member.joining)
        ]
        others = []
        if any_slot:
            waiting = survey.having(Standing.WAITING)
            others = waiting + self._second_chances(survey, last=not (waiting or changing))
            # Where a profile has both, the control plane waits for the last of the workers.
            if any(not place.member.control_plane for place in (*waiting, *changing)):
                others = [each for each in others if each.open or not each.member.control_plane]
        free = [place for place in others if self._is_free(place.member)]
        return [place for place in (*superseded, *free) if place.member.name not in taken]

    def _second_chances(self, survey: Survey, last: bool) -> list[Place]:
        """Holds that are due to be offered again, and crashed kubelets that this may fix."""
        goal = survey.goal
        due = filter(self._is_due, survey.having(Standing.HELD, Standing.FROZEN))
        # A crash that the profile may have caused comes first. Any other could only stall it.
        crashed = [
            place
            for place in survey.having(Standing.DOWN)
            if place.member.crashed and (last or place.open)
        ]
        return [
            place
            for place in (*(each for each in due if each.member.up), *crashed)
            if not place.member.frozen and not unassignable(goal, place.member, self._fleet)
        ]

    def _is_due(self, place: Place) -> bool:
        if not (place.current and place.step and place.step.recheck_at):
            return False
        # A hold that made way for another profile is back as soon as that one has been promoted.
        member = place.member
        made_way = member.phase is Phase.SETTLED and not member.spec.steps[-1].outcome
        return made_way or place.step.recheck_at <= self._fleet.now

    def _is_free(self, member: Member) -> bool:
        answering = member.phase not in (Phase.ABSENT, Phase.UNANSWERED)
        taken = member.busy or member.name in self._busy or member.name in self._fleet.unwritable
        return answering and not taken

    def _control_plane_can_spare(self, member: Member) -> bool:
        if not member.control_plane or not member.up or member.name in self._busy:
            return True
        return all(
            other.up and not other.busy and other.name not in self._busy
            for other in self._control_plane
        )


def in_order(survey: Survey, candidates: Iterable[Place]) -> Iterator[Place]:
    """By rank, and within a rank from the zone that has least going on and has had least so far."""
    ranks: dict[tuple[bool, ...], dict[str, list[Place]]] = defaultdict(lambda: defaultdict(list))
    for place in candidates:
        ranks[_rank(survey, place)][place.member.zone].append(place)
    if not ranks:
        return
    load = Counter(place.member.zone for place in survey.having(Standing.CHANGING))
    done = Counter(place.member.zone for place in survey.having(Standing.UPDATED))
    for _, zones in sorted(ranks.items()):
        for places in zones.values():
            places.sort(key=lambda place: place.member.name, reverse=True)
        queue = sorted((load[zone], done[zone], zone) for zone in zones)
        while queue:
            *_, zone = heapq.heappop(queue)
            yield zones[zone].pop()
            load[zone] += 1
            if zones[zone]:
                heapq.heappush(queue, (load[zone], done[zone], zone))


def _rank(survey: Survey, place: Place) -> tuple[bool, ...]:
    goal, member, step = survey.goal, place.member, place.step
    had = member.settled.get(goal.name)
    # The nodes that met the revision before this one are its best test, and most in need of a fix.
    involved = place.open or (had is not None and not goal.has_completed(had))
    return (
        not member.busy,
        place.standing is not Standing.WAITING and not place.open,
        member.control_plane,
        not involved,
        not (involved and step is not None and step.role == "Canary"),
        not place.open,
        not place.wanted,
    )
