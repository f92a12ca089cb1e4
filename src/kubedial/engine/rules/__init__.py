"""The rules. Each module has a `check`, which yields the problems that it finds in a Subject."""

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


def problems(config: Subject) -> Problems:
    for check in _CHECKS:
        yield from check(config)
