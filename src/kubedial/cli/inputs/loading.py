"""Loads an input, and prints to stderr what the kubelet would log about it."""

import shlex
from collections.abc import Sequence

import click

from kubedial.cli.inputs.layers import Input, note_if_unchecked
from kubedial.cli.output.terminal import colourize, escape, print_note
from kubedial.engine.change.dropin import attribute_to_profiles
from kubedial.engine.effective import Effective
from kubedial.engine.findings import Finding
from kubedial.engine.loader import load_best_effort

_MOST_FINDINGS = 20


def load_input(source: Input, already_printed: Sequence[Finding] = ()) -> Effective:
    """Load the input and print its findings. Exit with 1 if the kubelet could not load it."""
    effective = load_best_effort(source.layers, source.release)
    printed = set(already_printed)
    findings = [finding for finding in effective.findings if finding not in printed]
    findings.sort(key=lambda finding: finding.severity != "error")
    for finding in findings[:_MOST_FINDINGS]:
        _print_finding(finding)
    if len(findings) > _MOST_FINDINGS:
        print_note(f"{suggest_validate(source)} shows {len(findings) - _MOST_FINDINGS} more")
    if findings and findings[0].severity == "error":
        raise click.exceptions.Exit(1)
    note_if_unchecked(source.release)
    return attribute_to_profiles(effective, source.layers, source.set_by)


def suggest_validate(source: Input) -> str:
    """Return the command line that validates the same input."""
    return f"`kubedial validate {shlex.join(source.arguments)}`"


def _print_finding(finding: Finding) -> None:
    colour = "red" if finding.severity == "error" else "yellow"
    label = colourize(f"{finding.severity}:", fg=colour, bold=True)
    where = f"{finding.origin}: " if finding.origin else ""
    message, fix = escape(where + finding.message), escape(finding.fix)
    click.echo(f"{label} {message}\n  {fix}", err=True)
