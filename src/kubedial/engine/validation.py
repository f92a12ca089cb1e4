"""Will the kubelet start on these layers, and do what they say?"""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from kubedial.engine import rules
from kubedial.engine.effective import Effective
from kubedial.engine.facts import HostFacts
from kubedial.engine.fieldpaths import parse_path
from kubedial.engine.findings import Finding
from kubedial.engine.layers import DropInFolder, File, Layers
from kubedial.engine.loading import load_best_effort
from kubedial.engine.reading import HEADER
from kubedial.engine.release import Release
from kubedial.engine.rules import catalogue, cgroups, checkpoints, flags, host
from kubedial.engine.rules.subject import Problem, Subject

_EMPTY_BASE = File("/config.json", json.dumps(HEADER).encode())


def validate(
    layers: Layers, release: Release, facts: HostFacts | None = None
) -> tuple[Finding, ...]:
    """Everything that is wrong, errors first. Bad input gives findings, never an exception."""
    effective = load_best_effort(layers, release)
    config = Subject(effective, facts, layers.config.path if layers.config else "")
    found = [_finding(config, problem) for problem in _sound_problems(config)]
    return _errors_first([*effective.findings, *found])


def check(effective: Effective, facts: HostFacts | None = None) -> tuple[Finding, ...]:
    """What the rules find in a loaded configuration, errors first. Host rules need `facts`."""
    config = Subject(effective, facts, effective.flags.get("config", ""))
    return _errors_first(_finding(config, problem) for problem in rules.problems(config))


def check_fragment(config: Mapping[str, Any], release: Release) -> tuple[Finding, ...]:
    """Check a partial configuration that will be a drop-in over some unknown base.

    What a base could put right is only a warning. The findings have fields, but no origins.
    """
    try:
        content = json.dumps({**HEADER, **config}, default=str, skipkeys=True)
    except RecursionError:
        content = "[" * 1000  # Loading has the words for this.
    drop_ins = DropInFolder("/conf.d", (File("/conf.d/fragment.conf", content.encode()),))
    effective = load_best_effort(Layers(config=_EMPTY_BASE, drop_ins=drop_ins), release)
    fragment = Subject(effective)
    findings = list(effective.findings)
    for problem in _sound_problems(fragment):
        finding = _finding(fragment, problem)
        if not (open_fields := _left_open(fragment, problem)):
            findings.append(finding)
        elif catalogue.rules()[problem.rule].severity == "error":
            message = f"{problem.message}, unless the node itself sets {' or '.join(open_fields)}"
            findings.append(msgspec.structs.replace(finding, severity="warning", message=message))
    return _errors_first(msgspec.structs.replace(finding, origin=None) for finding in findings)


def paths_named(effective: Effective) -> tuple[str, ...]:
    """The files and sockets to look up for `HostFacts.paths`."""
    config = Subject(effective)
    return tuple(sorted({*host.paths_named(config).values(), *flags.paths_named(config).values()}))


def cgroups_named(effective: Effective) -> tuple[str, ...]:
    """The cgroups to look up for `HostFacts.cgroups`, as paths from the root of a hierarchy."""
    by_field = cgroups.cgroups_named(Subject(effective))
    return tuple(sorted({path for by_driver in by_field.values() for path in by_driver.values()}))


def stale_checkpoints(effective: Effective, facts: HostFacts) -> tuple[str, ...]:
    """Which of `cpu_manager_state` and `memory_manager_state` this configuration would refuse."""
    return tuple(checkpoints.stale(Subject(effective, facts)))


def _sound_problems(config: Subject) -> list[Problem]:
    """The problems, but for those that may only come of what could not be loaded."""
    errors = [finding for finding in config.effective.findings if finding.severity == "error"]
    lost = {finding.field[0] for finding in errors if finding.field}
    file_lost = any(finding.rule.startswith("file-") for finding in errors)

    def is_sound(problem: Problem) -> bool:
        unset = [name for name in problem.fields if not config.setting(name)]
        if problem.rule == "eviction-defaults-dropped":
            unset = list(problem.fields)
        return not any(file_lost or parse_path(name)[0] in lost for name in unset)

    return [problem for problem in rules.problems(config) if not errors or is_sound(problem)]


def _left_open(fragment: Subject, problem: Problem) -> list[str]:
    settings = {name: fragment.setting(name) for name in problem.fields}
    return [name for name, setting in settings.items() if not setting or setting.value is None]


def _finding(config: Subject, problem: Problem) -> Finding:
    name, origin = config.blame((problem.blamed,) if problem.blamed else problem.fields)
    return Finding(
        rule=problem.rule,
        severity=catalogue.rules()[problem.rule].severity if problem.certain else "warning",
        message=problem.message,
        fix=problem.fix,
        field=parse_path(name) if name else (),
        origin=problem.origin or origin,
    )


def _errors_first(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(dict.fromkeys(findings), key=lambda finding: finding.severity != "error"))
