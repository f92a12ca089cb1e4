"""The rules. Each module has a `check`, which yields the problems that it finds in a Subject."""

import itertools

from kubedial.engine.rules import (
    cgroups,
    checkpoints,
    eviction,
    flags,
    gates,
    grammars,
    host,
    ignored,
    managers,
    relations,
    reservations,
    serving,
    surprises,
    values,
)
from kubedial.engine.rules.subject import Problems, Subject

_CHECKS = (
    gates.check,
    values.check,
    relations.check,
    grammars.check,
    flags.check,
    serving.check,
    eviction.check,
    reservations.check,
    managers.check,
    host.check,
    cgroups.check,
    checkpoints.check,
    surprises.check,
    ignored.check,
)

_MOST_OF_A_KIND = 300
"""A file can have 100,000 bad entries. Looking for the nearest name to each would take minutes."""


def problems(config: Subject) -> Problems:
    for check in _CHECKS:
        yield from itertools.islice(check(config), _MOST_OF_A_KIND)
