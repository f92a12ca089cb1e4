"""Prints the results of `validate`, for people and for programs."""

import re
from collections.abc import Sequence
from typing import Any

import click
import msgspec

from kubedial.cli.output.terminal import colourize, escape
from kubedial.engine.facts import HostFacts
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.findings import Finding, Origin
from kubedial.engine.layers import Layers, Skipped
from kubedial.engine.release import Release
from kubedial.engine.schema import schema_for
from kubedial.engine.words import format_count

_COLOURS = {"error": "red", "warning": "yellow"}
_WIDEST_EXCERPT = 88
# A key and, if it is a scalar on the same line, its value.
_ENTRY = r"""("[^"]*"|[^\s:,{}\[\]]+)(\s*:\s*("[^"]*"|'[^']*'|[^\s,{}\[\]#]+))?"""


class Result(msgspec.Struct, frozen=True):
    """What was found in one configuration or profile."""

    name: str
    findings: tuple[Finding, ...]
    release: Release
    facts: HostFacts | None = None
    profile: str | None = None

    def count(self, severity: str) -> int:
        return sum(finding.severity == severity for finding in self.findings)

    def passes(self, strict: bool) -> bool:
        return not (self.findings if strict else self.count("error"))


def find_file(origin: Origin | None) -> str | None:
    """Return the file that holds a value, or that a flag was read from."""
    if origin is None:
        return None
    return origin.source if origin.kind == "file" else origin.file or None


def build_data(
    results: Sequence[Result], release: Release, strict: bool, skipped: Sequence[Skipped]
) -> dict[str, Any]:
    return {
        "release": str(release),
        "checkedAgainstBinary": schema_for(release).checked,
        "valid": all(result.passes(strict) for result in results),
        "results": [
            {
                "name": result.name,
                "profile": result.profile,
                "release": str(result.release),
                "valid": result.passes(strict),
                "findings": [_build_finding_data(finding) for finding in result.findings],
                "facts": result.facts,
            }
            for result in results
        ],
        "skipped": skipped,
    }


def _build_finding_data(finding: Finding) -> dict[str, Any]:
    origin = finding.origin or Origin("default")
    return {
        "rule": finding.rule,
        "severity": finding.severity,
        "message": finding.message,
        "fix": finding.fix,
        "field": format_path(finding.field) or None,
        "file": find_file(origin),
        "line": origin.line,
        "column": origin.column,
        "flag": origin.source if origin.kind == "flag" else None,
    }


def print_findings(findings: Sequence[Finding], name: str, layers: Layers) -> None:
    """Print each finding with its line of the layers. One with no position gets `name`."""
    if not findings:
        return
    from kubedial.engine.file_redaction import excerpt_lines

    files = [layers.config, layers.instance_config]
    files += (file for each in (layers.drop_ins, layers.patches) if each for file in each.files)
    quoted = {find_file(finding.origin) for finding in findings}
    lines = {file.path: excerpt_lines(file) for file in files if file and file.path in quoted}
    for finding in sorted(findings, key=_rank):
        colour, origin = _COLOURS[finding.severity], finding.origin
        click.echo(
            f"{colourize(escape(_describe_place(finding, name)) + ':', bold=True)} "
            f"{colourize(finding.severity + ':', fg=colour, bold=True)} {escape(finding.message)} "
            f"{colourize(f'[{finding.rule}]', dim=True)}"
        )
        if origin and origin.kind == "file" and origin.line:
            for text in lines.get(origin.source, [])[origin.line - 1 : origin.line]:
                _print_excerpt(text, origin, colour)
        click.echo(f"{colourize('  fix:', fg='cyan')} {escape(finding.fix)}\n")


def _rank(finding: Finding) -> tuple[bool, str, int]:
    origin = finding.origin or Origin("default")
    return finding.severity != "error", origin.source, origin.line or 0


def _describe_place(finding: Finding, otherwise: str) -> str:
    origin = finding.origin
    if origin is None or origin.kind == "default":
        return otherwise
    # Some platforms write a flag without its dashes.
    if origin.kind == "flag" and finding.message.startswith(
        (origin.source, f"{origin.source[2:]} ")
    ):
        return f"{origin.file}:{origin.line}" if origin.file else "command line"
    return f"{origin}:{origin.column}" if origin.column else str(origin)


def _print_excerpt(line: str, origin: Origin, colour: str) -> None:
    from kubedial.engine.redaction import REDACTED

    column = (origin.column or 1) - 1
    start = 0 if len(line) <= _WIDEST_EXCERPT else max(column - _WIDEST_EXCERPT // 4, 0)
    end = start + _WIDEST_EXCERPT

    def cut(first: int, last: int) -> str:
        return escape(line[first:last].replace("\t", " "))

    before = ("..." if start else "") + cut(start, column)
    after = cut(column, end) + ("..." if end < len(line) else "")
    if not (before + after).strip():
        return
    number = f"{origin.line:>5}"
    click.echo(f"{colourize(number + ' |', dim=True)} {before}{after}")
    entry = re.match(_ENTRY, after)
    # Redaction moves whatever follows it on the line.
    if entry and origin.column and REDACTED not in line[:column]:
        marks = colourize("^" * entry.end(), fg=colour)
        click.echo(f"{colourize(' ' * len(number) + ' |', dim=True)} {' ' * len(before)}{marks}")


def print_coverage(results: Sequence[Result], skipped: Sequence[str], strict: bool) -> None:
    """Print what was checked in a directory, and the lines that say what was not."""
    for result in results:
        verdict, colour = ("passes ", "green") if result.passes(strict) else ("fails  ", "red")
        click.echo(f"{colourize(verdict, fg=colour)} {escape(result.name)}")
    for line in skipped:
        click.echo(colourize(escape(line), dim=True))


def print_summary(results: Sequence[Result], strict: bool) -> None:
    failed = [result for result in results if not result.passes(strict)]
    totals = {severity: sum(result.count(severity) for result in results) for severity in _COLOURS}
    counts = ", ".join(format_count(total, severity) for severity, total in totals.items() if total)
    if len(results) == 1:
        subject = f"{escape(results[0].name)} {'fails' if failed else 'passes'}"
    else:
        subject = f"{len(failed)} of {len(results)} fail" if failed else f"all {len(results)} pass"
    verdict = colourize(subject, fg="red" if failed else "green", bold=True)
    release = ", ".join(map(str, sorted({result.release for result in results})))
    lacks_host = not failed and any(not each.facts and each.profile is None for each in results)
    click.echo(
        f"{verdict} for kubelet {release}{f': {counts}' if counts else ''}"
        + (colourize(" (host not checked)", dim=True) if lacks_host else "")
    )
