"""Prints the results of `validate` as GitHub Actions commands, which annotate a pull request."""

import os
from collections.abc import Sequence

import click

from kubedial.cli.output.terminal import escape
from kubedial.cli.output.validation_view import Result, find_file

_IN_MESSAGE = {ord("%"): "%25"}
_IN_PROPERTY = _IN_MESSAGE | {ord(":"): "%3A", ord(","): "%2C"}


def print_annotations(results: Sequence[Result]) -> None:
    for result in results:
        for finding in result.findings:
            file, origin = find_file(finding.origin), finding.origin
            properties: dict[str, object] = {"file": os.path.relpath(file or result.name)}
            if file and origin:
                properties |= {"line": origin.line, "col": origin.column}
            properties["title"] = finding.rule
            place = ",".join(
                f"{key}={escape(str(value)).translate(_IN_PROPERTY)}"
                for key, value in properties.items()
                if value
            )
            message = escape(f"{finding.message}. {finding.fix}").translate(_IN_MESSAGE)
            click.echo(f"::{finding.severity} {place}::{message}")
