"""Formats the results of `validate` as SARIF 2.1.0, for code review tools."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import quote

from kubedial.cli.output.validation_view import Result, find_file
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.findings import Finding
from kubedial.engine.layers import Skipped
from kubedial.engine.release import Release
from kubedial.engine.rules import read_catalogue
from kubedial.engine.schema import schema_for


def build_sarif(
    results: Sequence[Result], release: Release, skipped: Sequence[Skipped]
) -> dict[str, Any]:
    broken = {finding.rule for result in results for finding in result.findings}
    rules = [
        {
            "id": rule.id,
            "shortDescription": {"text": rule.summary},
            "defaultConfiguration": {"level": rule.severity},
        }
        for rule in read_catalogue().values()
        if rule.id in broken
    ]
    run = {
        "tool": {"driver": {"name": "kubedial", "version": version("kubedial"), "rules": rules}},
        "columnKind": "unicodeCodePoints",
        "properties": {
            "kubeletVersion": str(release),
            "checkedAgainstBinary": schema_for(release).checked,
            "checked": [result.name for result in results],
            "skipped": skipped,
        },
        "results": [
            _build_result(finding, result) for result in results for finding in result.findings
        ],
    }
    return {
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [run],
    }


def _build_result(finding: Finding, result: Result) -> dict[str, Any]:
    # Review tools drop a result that has no file, so a default or a flag gets the input's.
    file, origin = find_file(finding.origin), finding.origin
    physical: dict[str, Any] = {"artifactLocation": {"uri": _build_uri(file or result.name)}}
    if file and origin and origin.line:
        column = {"startColumn": origin.column} if origin.column else {}
        physical["region"] = {"startLine": origin.line, **column}
    location: dict[str, Any] = {"physicalLocation": physical}
    if finding.field:
        location["logicalLocations"] = [{"fullyQualifiedName": format_path(finding.field)}]
    return {
        "ruleId": finding.rule,
        "level": finding.severity,
        "message": {"text": f"{finding.message}. {finding.fix}"},
        "locations": [location],
    }


def _build_uri(file: str) -> str:
    """Return the file's URI, which is relative if the file is below the working directory."""
    path = Path(file)
    if path.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())
    return path.as_uri() if path.is_absolute() else quote(bytes(path))
