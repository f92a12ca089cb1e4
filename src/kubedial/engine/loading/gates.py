"""Works out which feature gates are on, once some have been set."""

import functools
from collections.abc import Mapping

from kubedial.engine.release import Release
from kubedial.engine.schema import Schema, schema_for

GATE_GROUPS = {"AllAlpha": "alpha", "AllBeta": "beta"}
"""Gates that stand for every gate of a stage which has not been set by name."""


def resolve_gates(schema: Schema, *rounds: Mapping[str, bool]) -> dict[str, bool]:
    """Return every gate's state after each round of settings. Forbidden settings are ignored."""
    chosen: dict[str, bool] = {}
    for settings in rounds:
        chosen.update({name: on for name, on in settings.items() if is_allowed(schema, name, on)})
        for group in GATE_GROUPS.keys() & settings.keys():
            for gate in schema.gates.values():
                if gate.stage == GATE_GROUPS[group]:
                    chosen.setdefault(gate.name, settings[group])
    return _defaults(schema.release) | chosen


def is_allowed(schema: Schema, name: str, on: bool) -> bool:
    gate = schema.gates.get(name)
    return gate is not None and not (gate.locked and on != gate.default)


@functools.cache
def _defaults(release: Release) -> dict[str, bool]:
    return {name: gate.default for name, gate in schema_for(release).gates.items()}
