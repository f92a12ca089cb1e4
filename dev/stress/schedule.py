"""What happens when: a pure function of the seed."""

import random
from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

RELEASES = {"n1": "1.34", "n2": "1.32", "n3": "1.30"}
NODES = tuple(RELEASES)

FLAGGED_NODE = "n2"
FLAGGED_FIELD = "registryBurst"
FLAG = "--registry-burst=7"

FATAL_FIELD, FATAL_VALUE = "maxOpenFiles", 999_999
"""Valid for any kubelet, but the nodes' units are rigged to fail on it."""

# A key with dashes is a flag, which None removes. The flagged node has this one too.
REMOVABLE_FLAG, REMOVABLE_FIELD = "--registry-qps", "registryPullQPS"
REMOVABLE_VALUE, REMOVABLE_DEFAULT = 3, 5
GOOD_FLAG = "--housekeeping-interval"
FATAL_FLAG, FATAL_FLAG_VALUE = "--maximum-dead-containers", "999999"
"""The nodes' units are rigged to fail on this too."""

MISSPELT_FIELD = "eventBurts"
RESPELT_FIELD = "syncFrequency"
_SPELLINGS_OF_ITS_DEFAULT = ("1m", "60s", "60000ms", "0h1m")

# Every profile sets this, so a higher one turns a lower one's change into a no-op on some nodes.
_SHARED_FIELD = "eventBurst"


class Profile(NamedTuple):
    nodes: tuple[str, ...]
    priority: int
    own_field: str


PROFILES = {
    "base": Profile(NODES, 0, "kubeAPIBurst"),
    "left": Profile(("n1", "n2"), 10, "nodeStatusMaxImages"),
    "right": Profile(("n2", "n3"), 20, "containerLogMaxFiles"),
}


class Kind(StrEnum):
    GOOD = "good"
    NO_OP = "no-op"
    INVALID = "invalid"
    CRASHING = "crashing"
    HARMFUL = "pod-harming"
    MASKED = "masked"
    MISSPELT = "misspelt"
    GOOD_FLAG = "good flag"
    FATAL_FLAG = "crashing flag"
    FLAG_REMOVAL = "flag removal"
    DELETION = "deletion"


class FaultKind(StrEnum):
    POWER_CUT = "power cut"
    PARTITION = "partition"
    RUNTIME_OUTAGE = "runtime outage"
    API_OUTAGE = "API server outage"
    AGENT_KILL = "agent kill"
    KUBELET_KILL = "kubelet kill"
    CONTROLLER_KILL = "controller kill"


class Change(NamedTuple):
    at: float
    profile: str
    kind: Kind
    config: dict[str, Any]
    acknowledge: tuple[str, ...] = ()
    max_unavailable: int = 1


class Fault(NamedTuple):
    at: float
    kind: FaultKind
    lasts: float
    node: str
    """Empty for the control plane."""
    aimed: bool = False
    """It goes to a node that is on trial instead, if one is."""


_KINDS = (*Kind, Kind.CRASHING, *[Kind.GOOD] * 3)

# The longest partitions outlast the 50 s after which the cluster gives a node up.
_LONGEST = {
    FaultKind.POWER_CUT: 20,
    FaultKind.PARTITION: 70,
    FaultKind.RUNTIME_OUTAGE: 25,
    FaultKind.API_OUTAGE: 25,
    FaultKind.AGENT_KILL: 0,
    FaultKind.KUBELET_KILL: 0,
    FaultKind.CONTROLLER_KILL: 10,
}
_ON_THE_CONTROL_PLANE = (FaultKind.API_OUTAGE, FaultKind.CONTROLLER_KILL)


def schedule(seed: int, seconds: float) -> list[Change | Fault]:
    """Return the events in order of time. A shorter run is the beginning of a longer one."""
    dice = random.Random(seed)
    events: list[Change | Fault] = []
    good: dict[str, dict[str, Any]] = {}
    kinds, recoveries = _draw_shuffled(dice, _KINDS), _draw_shuffled(dice, tuple(FaultKind))
    now, serial, profile = 0.0, 0, "base"
    while now < seconds:
        serial += 1
        # Only a profile that has had good content can restate it, or be deleted to any effect.
        kind = next(kinds) if profile in good else Kind.GOOD
        change = _change(dice, now, serial, profile, kind, good.get(profile, {}))
        if change.kind is Kind.DELETION:
            del good[profile]
        elif change.kind in (Kind.GOOD, Kind.NO_OP, Kind.GOOD_FLAG, Kind.FLAG_REMOVAL):
            good[profile] = change.config
        faults = dice.choice((0, 1, 1, 1, 2, 3))
        events += [change, *(_fault(dice, now, next(recoveries)) for _ in range(faults))]
        if dice.random() < 0.2:
            now += dice.uniform(1, 6)  # The next change supersedes this one's trial.
        else:
            now += dice.uniform(12, 36)
            profile = dice.choice(tuple(PROFILES))
        outages = (e for e in events if isinstance(e, Fault) and e.kind is FaultKind.API_OUTAGE)
        for outage in sorted(outages):
            if outage.at <= now <= outage.at + outage.lasts:
                now = outage.at + outage.lasts + 1
    return sorted((each for each in events if each.at < seconds), key=lambda each: each.at)


def last_changes() -> list[Change]:
    """Return a good change to every profile, which the fleet must accept at the end."""
    return [
        Change(0, name, Kind.GOOD, {profile.own_field: 99}, max_unavailable=len(NODES))
        for name, profile in PROFILES.items()
    ]


def _draw_shuffled(dice: random.Random, deck: Sequence[T]) -> Iterator[T]:
    """Yield the items in shuffled rounds, so that even a short run meets most of them."""
    while True:
        yield from dice.sample(deck, len(deck))


def _change(
    dice: random.Random, at: float, serial: int, profile: str, kind: Kind, good: dict[str, Any]
) -> Change:
    config: dict[str, Any] = {_SHARED_FIELD: 1000 + serial}
    acknowledge: tuple[str, ...] = ()
    match kind:
        case Kind.GOOD if dice.random() < 0.7:
            config[PROFILES[profile].own_field] = 100 + serial
        case Kind.NO_OP:
            others = [each for each in _SPELLINGS_OF_ITS_DEFAULT if each != good.get(RESPELT_FIELD)]
            config = good | {RESPELT_FIELD: dice.choice(others)}
        case Kind.INVALID:
            # The controller can tell the first; only a node knows that it has no such CPU.
            config |= dice.choice([{"oomScoreAdj": 5000}, {"reservedSystemCPUs": "4000"}])
        case Kind.CRASHING:
            config[FATAL_FIELD] = FATAL_VALUE
        case Kind.HARMFUL:
            full_disk = {"evictionHard": {"nodefs.available": "99.999%"}}
            config |= dice.choice([{"maxPods": 1}, full_disk])
        case Kind.MASKED:
            config[FLAGGED_FIELD] = 100 + serial
            acknowledge = dice.choice([(), ("value-masked",)])
        case Kind.MISSPELT:
            config[MISSPELT_FIELD] = 100 + serial
            acknowledge = dice.choice([(), ("field-unknown",)])
        case Kind.GOOD_FLAG:
            config = good | {GOOD_FLAG: f"{10_000 + serial}ms"}
        case Kind.FATAL_FLAG:
            config = good | {FATAL_FLAG: FATAL_FLAG_VALUE}
        case Kind.FLAG_REMOVAL:
            # With the field, the flagged node's value only moves, which needs no restart there.
            moved = dice.choice([{}, {REMOVABLE_FIELD: REMOVABLE_VALUE}])
            config = good | {REMOVABLE_FLAG: None} | moved
        case Kind.DELETION:
            config = {}
    return Change(at, profile, kind, config, acknowledge, dice.choice((1, 2, 2)))


def _fault(dice: random.Random, change_at: float, kind: FaultKind) -> Fault:
    # Squaring favours short outages, and the first moments of a trial, when most is written.
    at = change_at + 0.1 + 12 * dice.random() ** 2
    lasts = _LONGEST[kind] and 1 + _LONGEST[kind] * dice.random() ** 2
    if kind in _ON_THE_CONTROL_PLANE:
        return Fault(at, kind, lasts, "")
    return Fault(at, kind, lasts, dice.choice(NODES), aimed=dice.random() < 0.8)
