"""What `render`, `explain` and `diff` share: loading an input aloud, and laying out values."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any

import click

from kubedial.cli.printing.terminal import print_note, printable, styled
from kubedial.cli.reading.inputs import Input
from kubedial.engine.dropin import attributed
from kubedial.engine.effective import Effective
from kubedial.engine.findings import Finding
from kubedial.engine.loading import load_best_effort
from kubedial.engine.schema import Change, schema_for

NEEDS: dict[Change, str] = {
    "harmless": "harmless",
    "new-pods": "affects new pods only",
    "drain": "needs a drain",
    "reboot": "needs a reboot",
    "never": "never on a live node",
}

_MOST_FINDINGS = 20
_WIDEST_COLUMN = 62
_BARE = re.compile(r"[^\s\"',\[\]{}]+")
_STYLE = re.compile("\x1b\\[[0-9;]*m")


def output_option(*formats: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """The first format is the default."""
    return click.option(
        "-o",
        "--output",
        type=click.Choice(formats),
        default=formats[0],
        show_default=True,
        help="How to print the result.",
    )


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
    schema = schema_for(source.release)
    if not schema.checked:
        print_note(
            f"kubelet {schema.release} is known from its source, not checked against a binary"
        )
    return attributed(effective, source.layers, source.set_by)


def _print_finding(finding: Finding) -> None:
    colour = "red" if finding.severity == "error" else "yellow"
    label = styled(f"{finding.severity}:", fg=colour, bold=True)
    where = f"{finding.origin}: " if finding.origin else ""
    click.echo(
        f"{label} {printable(where + finding.message)}\n  {printable(finding.fix)}", err=True
    )


def show(value: Any) -> str:
    """A value on one line, with quotes only where they are needed to see where it ends."""
    if value is None:
        return "(unset)"
    if isinstance(value, list):
        return f"[{', '.join(map(show, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{show(key)}: {show(item)}' for key, item in value.items())}}}"
    bare = isinstance(value, str) and _BARE.fullmatch(value)
    return printable(value if bare else json.dumps(value, ensure_ascii=False))


def dim(text: str) -> str:
    return styled(text, dim=True) if text else ""


def print_table(rows: Sequence[Sequence[str]], indent: str = "") -> None:
    """Aligned columns of text that is already printable. A rare long cell sticks out."""
    lengths = [[len(_STYLE.sub("", cell)) for cell in row] for row in rows]
    widths = [
        max((length for length in column if length <= _WIDEST_COLUMN), default=0)
        for column in zip(*lengths, strict=True)
    ]
    for row, row_lengths in zip(rows, lengths, strict=True):
        line, ahead = indent, 0
        for cell, length, width in zip(row, row_lengths, widths, strict=True):
            padding = max(width - length - ahead, 0)
            line, ahead = line + cell + " " * (padding + 2), ahead + length + padding - width
        click.echo(line.rstrip())
