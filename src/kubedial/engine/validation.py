"""Runs the rules on a configuration: will the kubelet start, and do what the layers say?"""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from kubedial.engine import rules
from kubedial.engine.documents import Document, DocumentNode
from kubedial.engine.documents.text import PLACEHOLDER, PLACEHOLDER_FIX
from kubedial.engine.effective import Effective
from kubedial.engine.facts import HostFacts
from kubedial.engine.fieldpaths import parse_path
from kubedial.engine.findings import Finding
from kubedial.engine.layers import DropInFolder, File, Layers
from kubedial.engine.loader import load_best_effort
from kubedial.engine.loading.config_file import DEFAULT_CONFIG, HEADER, FoundConfig
from kubedial.engine.loading.decode_messages import TEMPLATE_PLACEHOLDER
from kubedial.engine.loading.flags import FLAGS_INCOMPLETE
from kubedial.engine.release import Release
from kubedial.engine.rules import cgroups, checkpoints, file_contents, flags, host, read_catalogue
from kubedial.engine.rules.config_view import ConfigView, Violation
from kubedial.engine.rules.never_acts import NEVER_ACTS


def validate(
    layers: Layers, release: Release, facts: HostFacts | None = None
) -> tuple[Finding, ...]:
    """Return everything that is wrong, errors first. Bad input gives findings, not exceptions."""
    return validate_loaded(load_best_effort(layers, release), layers, facts)


def validate_loaded(
    effective: Effective, layers: Layers, facts: HostFacts | None
) -> tuple[Finding, ...]:
    """Like `validate`, for a caller that has loaded the layers with `load_best_effort`."""
    config = ConfigView(effective, facts, layers.config.path if layers.config else "")
    if isinstance(layers.config, FoundConfig) and layers.config.overlay:
        found = _check_overlay(config, layers.config)
    else:
        found = [_to_finding(config, problem) for problem in _find_definite_problems(config)]
    return _sort_errors_first(_without_repeated_placeholders([*effective.findings, *found]))


def check(effective: Effective, facts: HostFacts | None = None) -> tuple[Finding, ...]:
    """Return what the rules find in a loaded configuration. Rules about the host need `facts`."""
    config = ConfigView(effective, facts, effective.flags.get("config", ""))
    return _sort_errors_first(_to_finding(config, problem) for problem in rules.run_rules(config))


def check_fragment(config: Mapping[str, Any], release: Release) -> tuple[Finding, ...]:
    """Check a partial configuration that will be a drop-in over an unknown base.

    A problem that the base could solve is only a warning. The findings have no origins.
    """
    try:
        content = json.dumps({**HEADER, **config}, default=str, skipkeys=True)
    except RecursionError:
        content = "[" * 1000  # Loading then reports that it is nested too deep.
    drop_ins = DropInFolder("/conf.d", (File("/conf.d/fragment.conf", content.encode()),))
    effective = load_best_effort(Layers(config=DEFAULT_CONFIG, drop_ins=drop_ins), release)
    fragment = ConfigView(effective)
    findings = list(effective.findings)
    for problem in _find_definite_problems(fragment):
        finding = _to_finding(fragment, problem)
        if not (unset := _unset_fields(fragment, problem)):
            findings.append(finding)
        elif read_catalogue()[problem.rule].severity == "error" or problem.rule == NEVER_ACTS:
            message = f"{problem.message}, unless the node itself sets {' or '.join(unset)}"
            findings.append(msgspec.structs.replace(finding, severity="warning", message=message))
    return _sort_errors_first(msgspec.structs.replace(finding, origin=None) for finding in findings)


def list_named_paths(effective: Effective) -> tuple[str, ...]:
    """Return the files and sockets to look up for `HostFacts.paths`."""
    config = ConfigView(effective)
    return tuple(sorted({*host.list_paths(config).values(), *flags.list_paths(config).values()}))


def list_named_files(effective: Effective) -> tuple[file_contents.NamedFiles, ...]:
    """Return the files to look into for `HostFacts.file_faults`."""
    return tuple(file_contents.list_files(ConfigView(effective)))


def list_named_cgroups(effective: Effective) -> tuple[str, ...]:
    """Return the cgroups to look up for `HostFacts.cgroups`, as paths from a hierarchy's root."""
    by_field = cgroups.list_cgroups(ConfigView(effective))
    return tuple(sorted({path for by_driver in by_field.values() for path in by_driver.values()}))


def find_stale_checkpoints(effective: Effective, facts: HostFacts) -> tuple[str, ...]:
    """Return which of the CPU and memory managers' checkpoints the kubelet would refuse."""
    return tuple(checkpoints.find_stale(ConfigView(effective, facts)))


def _check_overlay(config: ConfigView, file: FoundConfig) -> list[Finding]:
    """Return what the rules find in a platform's file, without the warnings about its base."""
    from kubedial.engine.rules import platforms  # Few inputs are a platform's.

    overlay = file.overlay
    assert overlay
    empty = Document(DocumentNode({}, overlay.platform.origin))
    base = FoundConfig(file.path, document=empty, overlay=overlay._replace(flags=()))
    of_base = check(load_best_effort(Layers(config=base), config.release))
    known = {(each.rule, each.message) for each in of_base if each.severity == "warning"}
    judged = [
        platforms.judge_over_base(_to_finding(config, problem), problem, config, overlay)
        for problem in _find_definite_problems(config)
        if (problem.rule, problem.message) not in known or not overlay.platform.base
    ]
    judged += platforms.find_masked_values(config, overlay.platform)
    return [overlay.respell(finding) for finding in judged if finding]


def _find_definite_problems(config: ConfigView) -> list[Violation]:
    """Return the rules' problems, except those that a value which failed to load might solve."""
    findings = config.effective.findings
    errors = [f for f in findings if f.severity == "error" or f.rule == FLAGS_INCOMPLETE]
    lost = {finding.field[0] for finding in errors if finding.field}
    file_lost = any(each.rule.startswith("file-") for each in errors) or config.may_have_any_flag

    def is_definite(problem: Violation) -> bool:
        unset = [name for name in problem.fields if not config.setting(name)]
        if problem.rule == "eviction-defaults-dropped":
            unset = list(problem.fields)
        return not any(file_lost or parse_path(name)[0] in lost for name in unset)

    return [problem for problem in rules.run_rules(config) if not errors or is_definite(problem)]


def _unset_fields(fragment: ConfigView, problem: Violation) -> list[str]:
    settings = {name: fragment.setting(name) for name in problem.fields}
    return [name for name, setting in settings.items() if not setting or setting.value is None]


def _to_finding(config: ConfigView, problem: Violation) -> Finding:
    name, origin = config.blame((problem.blamed,) if problem.blamed else problem.fields)
    origin = problem.origin or origin
    if origin and origin.kind == "flag" and not origin.file:  # A rule knows only the flag's name.
        origin = config.effective.origin(origin.source) or origin
    return Finding(
        rule=problem.rule,
        severity=read_catalogue()[problem.rule].severity if problem.certain else "warning",
        message=problem.message,
        fix=PLACEHOLDER_FIX if PLACEHOLDER.search(problem.message) else problem.fix,
        field=parse_path(name) if name else (),
        origin=origin,
    )


def _without_repeated_placeholders(findings: list[Finding]) -> list[Finding]:
    """Report each placeholder once: by the error that it causes, or else by its own warning."""
    caused = [each for each in findings if each.fix == PLACEHOLDER_FIX]
    fatal = {each.origin for each in caused if each.severity == "error"}
    named = {each.origin for each in caused if each.rule == TEMPLATE_PLACEHOLDER}

    def is_repeat(warning: Finding) -> bool:
        return warning.origin in (fatal if warning.rule == TEMPLATE_PLACEHOLDER else named)

    repeats = {each for each in caused if each.severity == "warning" and is_repeat(each)}
    return [each for each in findings if each not in repeats]


def _sort_errors_first(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(dict.fromkeys(findings), key=lambda finding: finding.severity != "error"))
