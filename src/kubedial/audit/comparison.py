"""Compares two audits."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

import msgspec

from kubedial.audit.results import FORMAT, Audit, AuditedNode, AuditFinding, AuditRecord, Difference
from kubedial.audit.settings import Settings, find_differences


class Changed(AuditRecord, frozen=True, kw_only=True):
    nodes: tuple[str, ...]
    differences: tuple[Difference, ...]


class Upgraded(AuditRecord, frozen=True, kw_only=True):
    nodes: tuple[str, ...]
    before: str
    after: str


class Comparison(AuditRecord, frozen=True, kw_only=True):
    kind: str = "KubeletAuditComparison"
    format: int = FORMAT
    before: datetime
    after: datetime
    unchanged: int
    changed: tuple[Changed, ...]
    upgraded: tuple[Upgraded, ...]
    added: tuple[str, ...]
    removed: tuple[str, ...]
    unknown: tuple[str, ...]
    """The nodes that either audit could not read."""
    new_findings: tuple[AuditFinding, ...]
    resolved_findings: tuple[AuditFinding, ...]

    def fails(self, strict: bool) -> bool:
        has_findings = any(each.fails(strict) for each in self.new_findings)
        return has_findings or bool(self.unknown) or (strict and bool(self.changed))


def compare(before: Audit, after: Audit) -> Comparison:
    old, new = ({node.name: node for node in audit.nodes} for audit in (before, after))
    was_read, is_read = (
        {n.name for n in a.nodes if n.source == "configz"} for a in (before, after)
    )
    both = was_read & is_read
    transitions: dict[tuple[str | None, str | None], list[str]] = defaultdict(list)
    versions: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name in sorted(both):
        transitions[old[name].configuration, new[name].configuration].append(name)
        if old[name].kubelet_version != new[name].kubelet_version:
            versions[old[name].kubelet_version, new[name].kubelet_version].append(name)
    alike: dict[bytes, tuple[tuple[Difference, ...], list[str]]] = {}
    for names in transitions.values():
        was, now = _find_settings(before, old[names[0]]), _find_settings(after, new[names[0]])
        if found := find_differences(was, now):
            alike.setdefault(msgspec.json.encode(found), (found, []))[1].extend(names)
    changed = [Changed(nodes=tuple(sorted(names)), differences=d) for d, names in alike.values()]
    # Findings about a coming release compare only if both audits looked for them.
    same_target = before.target_release == after.target_release
    found_before, found_after = (
        [f for f in audit.findings if same_target or not f.rule.startswith("release-")]
        for audit in (before, after)
    )
    return Comparison(
        before=before.time,
        after=after.time,
        unchanged=len(both) - sum(len(each.nodes) for each in changed),
        changed=tuple(sorted(changed, key=lambda each: (-len(each.nodes), each.nodes))),
        upgraded=tuple(
            Upgraded(nodes=tuple(names), before=v[0], after=v[1]) for v, names in versions.items()
        ),
        added=tuple(sorted(new.keys() - old.keys())),
        removed=tuple(sorted(old.keys() - new.keys())),
        unknown=tuple(sorted((new.keys() - is_read) | (new.keys() & (old.keys() - was_read)))),
        new_findings=_subtract(found_after, found_before, set(new)),
        resolved_findings=_subtract(found_before, found_after, both, any_severity=True),
    )


def _find_settings(audit: Audit, node: AuditedNode) -> Settings:
    configuration = audit.configurations[node.configuration or ""]
    return Settings(configuration.values, audit.defaults[configuration.release])


def _subtract(
    these: Iterable[AuditFinding],
    those: Iterable[AuditFinding],
    among: set[str],
    any_severity: bool = False,
) -> tuple[AuditFinding, ...]:
    """Return the findings in `these` but not in `those`, on the nodes `among`."""

    def identify(finding: AuditFinding) -> tuple[str, str, str]:  # The wording may differ.
        return finding.rule, finding.field, "" if any_severity else finding.severity

    known = {(identify(each), name) for each in those for name in each.nodes}
    left = (
        (each, tuple(n for n in each.nodes if n in among and (identify(each), n) not in known))
        for each in these
    )
    return tuple(msgspec.structs.replace(each, nodes=nodes) for each, nodes in left if nodes)
