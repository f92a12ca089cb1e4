"""An audit, without secrets: what `-o json` prints, `--save` writes and the page shows."""

from datetime import datetime
from typing import Annotated, Any, Literal, TypeAlias

import msgspec

from kubedial.errors import KubedialError

KIND = "KubeletAudit"
FORMAT = 1
"""Raised only by a change that an older reader would misread. Fields may be added without."""

Values: TypeAlias = dict[str, Any]
"""By dotted field name. None is unset."""

Severity: TypeAlias = Literal["error", "warning"]
Names: TypeAlias = Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]


class Record(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """Every field is always written, so that a script need not know the defaults."""


class AuditedNode(Record, frozen=True, kw_only=True):
    name: str
    kubelet_version: str
    labels: dict[str, str]
    source: Literal["configz", "report", "none"]
    """Only `configz` says what runs. `report` is the agent's last word on what is on disk."""
    configuration: str | None


class Configuration(Record, frozen=True, kw_only=True):
    release: str
    values: Values
    """Those that differ from the release's defaults."""
    origins: dict[str, dict[str, int]] = {}
    """For each field, where it was set, and on how many nodes."""


class Difference(Record, frozen=True, kw_only=True):
    field: str
    before: Any
    after: Any


class Group(Record, frozen=True, kw_only=True):
    name: str
    nodes: Names
    configurations: Names
    """Several, where the nodes run different releases. The most common is first."""
    label: str | None
    """As KEY=VALUE, one that sets these nodes apart, such as their pool's."""
    odd: bool
    compared_with: str | None
    """The larger group that it is most like."""
    differences: tuple[Difference, ...]
    """From that group to this one."""


class Concern(Record, frozen=True, kw_only=True):
    rule: str
    severity: Severity = "warning"
    field: str
    message: str
    fix: str


class Finding(Concern, frozen=True, kw_only=True):
    nodes: Names


class Unread(Record, frozen=True, kw_only=True):
    reason: str
    message: str
    fix: str
    nodes: Names


class _Header(Record, frozen=True, kw_only=True):
    kind: str = ""
    format: int = 0


class Audit(Record, frozen=True, kw_only=True):
    kind: str = KIND
    format: int = FORMAT
    time: datetime
    server: str
    selector: str
    target_release: str | None
    skipped: tuple[str, ...]
    """The checks that could not be made, and why."""
    groups: tuple[Group, ...]
    findings: tuple[Finding, ...]
    unread: tuple[Unread, ...]
    nodes: tuple[AuditedNode, ...]
    configurations: dict[str, Configuration]
    defaults: dict[str, Values]
    """By release."""

    def fails(self, strict: bool) -> bool:
        grave = any(strict or each.severity == "error" for each in self.findings)
        odd = strict and any(group.odd for group in self.groups)
        return grave or odd or bool(self.unread)


def read_audit(name: str, content: bytes) -> Audit:
    fix = "Save one with: kubedial audit --save FILE"
    try:
        header = msgspec.json.decode(content, type=_Header)
        if header.kind != KIND:
            raise KubedialError(f"{name} is not a saved audit", fix)
        if header.format > FORMAT:
            message = f"{name} is an audit of format {header.format}, and this reads only {FORMAT}"
            raise KubedialError(message, "Upgrade kubedial.")
        audit = msgspec.json.decode(content, type=Audit)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise KubedialError(f"{name} is not a saved audit: {error}", fix) from None
    used = {node.configuration for node in audit.nodes if node.source != "none"}
    used |= {each for group in audit.groups for each in group.configurations}
    releases = {each.release for each in audit.configurations.values()}
    if not (used <= audit.configurations.keys() and releases <= audit.defaults.keys()):
        raise KubedialError(f"{name} lacks a configuration that it refers to", fix)
    return audit
