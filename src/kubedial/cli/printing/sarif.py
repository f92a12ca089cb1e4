"""The results of `validate` as SARIF 2.1.0, which code review tools show beside the line."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import quote

from kubedial.cli.printing.report import Result, file_of
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.findings import Finding
from kubedial.engine.release import Release
from kubedial.engine.rules import catalogue
from kubedial.engine.schema import schema_for


def as_sarif(results: Sequence[Result], release: Release) -> dict[str, Any]:
    broken = {finding.rule for result in results for finding in result.findings}
    rules = [
        {
            "id": rule.id,
            "shortDescription": {"text": rule.summary},
            "defaultConfiguration": {"level": rule.severity},
        }
        for rule in catalogue.rules().values()
        if rule.id in broken
    ]
    run = {
        "tool": {"driver": {"name": "kubedial", "version": version("kubedial"), "rules": rules}},
        "columnKind": "unicodeCodePoints",
        "properties": {
            "kubeletVersion": str(release),
            "checkedAgainstBinary": schema_for(release).checked,
        },
        "results": [_result(finding, result) for result in results for finding in result.findings],
    }
    return {
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [run],
    }


def _result(finding: Finding, result: Result) -> dict[str, Any]:
    # Review tools drop a result that has no file, so a default or a flag borrows the input's.
    file, origin = file_of(finding.origin), finding.origin
    physical: dict[str, Any] = {"artifactLocation": {"uri": _uri(file or result.name)}}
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


def _uri(file: str) -> str:
    """Relative to the working directory if it is below it, as a repository's files are."""
    path = Path(file)
    if path.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())
    return path.as_uri() if path.is_absolute() else quote(bytes(path))
