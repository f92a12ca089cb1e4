"""Loading an input aloud: what the kubelet would say of it goes to stderr."""

from collections.abc import Sequence

import click

from kubedial.cli.options.releases import note_if_unchecked
from kubedial.cli.printing.terminal import print_note, printable, styled
from kubedial.cli.reading.inputs import Input
from kubedial.engine.dropin import attributed
from kubedial.engine.effective import Effective
from kubedial.engine.findings import Finding
from kubedial.engine.loading import load_best_effort

_MOST_FINDINGS = 20


def load_input(source: Input, already_said: Sequence[Finding] = ()) -> Effective:
    """Load, and print the findings. Exits with 1 if the kubelet could not load it."""
    effective = load_best_effort(source.layers, source.release)
    said = set(already_said)
    findings = [finding for finding in effective.findings if finding not in said]
    findings.sort(key=lambda finding: finding.severity != "error")
    for finding in findings[:_MOST_FINDINGS]:
        _print_finding(finding)
    if len(findings) > _MOST_FINDINGS:
        print_note(f"`kubedial validate` shows {len(findings) - _MOST_FINDINGS} more")
    if findings and findings[0].severity == "error":
        raise click.exceptions.Exit(1)
    note_if_unchecked(source.release)
    return attributed(effective, source.layers, source.set_by)


def _print_finding(finding: Finding) -> None:
    colour = "red" if finding.severity == "error" else "yellow"
    label = styled(f"{finding.severity}:", fg=colour, bold=True)
    where = f"{finding.origin}: " if finding.origin else ""
    click.echo(
        f"{label} {printable(where + finding.message)}\n  {printable(finding.fix)}", err=True
    )
