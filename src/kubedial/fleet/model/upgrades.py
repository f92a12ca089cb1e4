"""Predicts what a newer kubelet makes of a configuration, for `upgrade-check` and `audit`."""

import json
from typing import NamedTuple

from kubedial.engine.change.difference import Change, diff
from kubedial.engine.facts import HostFacts
from kubedial.engine.findings import Finding
from kubedial.engine.layers import Layers
from kubedial.engine.loader import load_best_effort
from kubedial.engine.release import Release
from kubedial.engine.schema import RELEASES, schema_for
from kubedial.engine.validation import validate
from kubedial.errors import UsageError


class Prediction(NamedTuple):
    new_findings: list[Finding]
    old_errors: list[Finding]
    """The errors that both releases give."""
    changes: tuple[Change, ...]


def predict_upgrade(
    before: Layers, release: Release, after: Layers, target: Release, facts: HostFacts | None = None
) -> Prediction:
    """Compare `before`, as `release` loads it, with `after`, as `target` loads it."""
    known = {(each.rule, each.field, each.severity) for each in validate(before, release, facts)}
    findings = validate(after, target, facts)
    new = [each for each in findings if (each.rule, each.field, each.severity) not in known]
    old_errors = [each for each in findings if each.severity == "error" and each not in new]
    changes = diff(load_best_effort(before, release), load_best_effort(after, target))
    return Prediction(new, old_errors, changes)


def require_known(target: Release) -> Release:
    """Return `target`, or raise if it is unknown. No older release can predict what it changes."""
    if target > RELEASES[-1]:
        problem = f"kubedial does not know kubelet {target}, only those up to {RELEASES[-1]}"
        raise UsageError(problem, "Choose one of those, or upgrade kubedial.")
    return schema_for(target).release


def describe_value(value: object) -> str:
    if value is None:
        return "unset"
    return value if isinstance(value, str) and value else json.dumps(value)
