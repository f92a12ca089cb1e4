"""An audit, without secrets: what `-o json` prints, `--save` writes and the page shows."""

from datetime import datetime
from typing import Annotated, Any, Literal, TypeAlias

import msgspec

from kubedial.errors import KubedialError

KIND = "KubeletAudit"
FORMAT = 1
"""This goes up only for a change that an older reader would misread, not for a new field."""

Values: TypeAlias = dict[str, Any]
"""Values by dotted field name. None means unset."""

Severity: TypeAlias = Literal["error", "warning", "note"]
"""A note needs work outside the kubelet first, and never fails an audit."""
Names: TypeAlias = Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]


class AuditRecord(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """Every field is always written, so that a script need not know the defaults."""


class AuditedNode(AuditRecord, frozen=True, kw_only=True):
    name: str
    kubelet_version: str
    labels: dict[str, str]
    source: Literal["configz", "report", "none"]
    """Only `configz` says what runs. `report` is what the agent last saw on disk."""
    configuration: str | None


class Configuration(AuditRecord, frozen=True, kw_only=True):
    release: str
    values: Values
    """The values that differ from the release's defaults."""
    origins: dict[str, dict[str, int]] = {}
    """For each field, where it was set, and on how many nodes."""


class Difference(AuditRecord, frozen=True, kw_only=True):
    field: str
    before: Any
    after: Any


class NodeGroup(AuditRecord, frozen=True, kw_only=True):
    name: str
    nodes: Names
    configurations: Names
    """There are several if the nodes run different releases. The most common is first."""
    label: str | None
    """A KEY=VALUE label that sets these nodes apart, such as their pool's."""
    odd: bool
    compared_with: str | None
    """The larger group that it is most like."""
    differences: tuple[Difference, ...]
    """What changes from that group to this one."""


class Concern(AuditRecord, frozen=True, kw_only=True):
    """A finding on one node. An `AuditFinding` lists all the nodes that have it."""

    rule: str
    severity: Severity = "warning"
    field: str
    message: str
    fix: str
    cis: str | msgspec.UnsetType = msgspec.UNSET
    """The number of its item in the CIS Kubernetes Benchmark. It is absent if there is none."""

    def fails(self, strict: bool) -> bool:
        return self.severity == "error" or (strict and self.severity == "warning")


class AuditFinding(Concern, frozen=True, kw_only=True):
    nodes: Names


class UnreadNodes(AuditRecord, frozen=True, kw_only=True):
    reason: str
    message: str
    fix: str
    nodes: Names


class Split(AuditRecord, frozen=True, kw_only=True):
    """How one resource of a pool is divided, in bytes or thousandths of a CPU."""

    capacity: int
    reserved: int
    """What is not allocatable: the reservations and the hard eviction threshold."""
    host: int
    host_beyond_reserved: int
    requested: int
    free: int
    """What is allocatable, and neither requested nor used by the host."""


class Pool(AuditRecord, frozen=True, kw_only=True):
    label: str | None
    """The KEY=VALUE label that names it. It is None for the nodes that have no such label."""
    nodes: Names
    unmeasured: int
    """How many of the nodes count as using nothing outside pods, because that is unknown."""
    resources: dict[str, Split]


class _Header(AuditRecord, frozen=True, kw_only=True):
    kind: str = ""
    format: int = 0


class Audit(AuditRecord, frozen=True, kw_only=True):
    kind: str = KIND
    format: int = FORMAT
    time: datetime
    server: str
    selector: str
    target_release: str | None
    skipped: tuple[str, ...]
    """The checks that could not be made, and why."""
    groups: tuple[NodeGroup, ...]
    findings: tuple[AuditFinding, ...]
    unread: tuple[UnreadNodes, ...]
    nodes: tuple[AuditedNode, ...]
    configurations: dict[str, Configuration]
    defaults: dict[str, Values]
    """The default values of each release."""
    pools: tuple[Pool, ...] | msgspec.UnsetType = msgspec.UNSET
    """It is absent if the pods were not listed, as in an audit that the first release saved."""

    def fails(self, strict: bool) -> bool:
        has_findings = any(each.fails(strict) for each in self.findings)
        odd = strict and any(group.odd for group in self.groups)
        return has_findings or odd or bool(self.unread)


def parse_audit(name: str, content: bytes) -> Audit:
    fix = "Save one with: kubedial audit --save FILE"
    try:
        header = msgspec.json.decode(content, type=_Header)
        if header.kind != KIND:
            raise KubedialError(f"{name} is not a saved audit", fix)
        if header.format > FORMAT:
            message = f"{name} has format {header.format}, and kubedial reads only format {FORMAT}"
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
