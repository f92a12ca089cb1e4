"""What has changed between two audits."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

import msgspec

from kubedial.survey.audit import FORMAT, Audit, AuditedNode, Difference, Finding, Record
from kubedial.survey.settings import Settings, differences


class Changed(Record, frozen=True, kw_only=True):
    nodes: tuple[str, ...]
    differences: tuple[Difference, ...]


class Upgraded(Record, frozen=True, kw_only=True):
    nodes: tuple[str, ...]
    before: str
    after: str


class Comparison(Record, frozen=True, kw_only=True):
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
    new_findings: tuple[Finding, ...]
    resolved_findings: tuple[Finding, ...]

    def fails(self, strict: bool) -> bool:
        grave = any(strict or each.severity == "error" for each in self.new_findings)
        return grave or bool(self.unknown) or (strict and bool(self.changed))


def compare(before: Audit, after: Audit) -> Comparison:
    old, new = ({node.name: node for node in audit.nodes} for audit in (before, after))
    was_read, is_read = (
        {n.name for n in a.nodes if n.source == "configz"} for a in (before, after)
    )
    both = was_read & is_read
    moves: dict[tuple[str | None, str | None], list[str]] = defaultdict(list)
    versions: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name in sorted(both):
        moves[old[name].configuration, new[name].configuration].append(name)
        if old[name].kubelet_version != new[name].kubelet_version:
            versions[old[name].kubelet_version, new[name].kubelet_version].append(name)
    alike: dict[bytes, tuple[tuple[Difference, ...], list[str]]] = {}
    for names in moves.values():
        if found := differences(_settings(before, old[names[0]]), _settings(after, new[names[0]])):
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
            Upgraded(nodes=tuple(names), before=was, after=now)
            for (was, now), names in versions.items()
        ),
        added=tuple(sorted(new.keys() - old.keys())),
        removed=tuple(sorted(old.keys() - new.keys())),
        unknown=tuple(sorted((new.keys() - is_read) | (new.keys() & (old.keys() - was_read)))),
        new_findings=_only_in(found_after, found_before, set(new)),
        resolved_findings=_only_in(found_before, found_after, both, any_severity=True),
    )


def _settings(audit: Audit, node: AuditedNode) -> Settings:
    configuration = audit.configurations[node.configuration or ""]
    return Settings(configuration.values, audit.defaults[configuration.release])


def _only_in(
    these: Iterable[Finding], those: Iterable[Finding], among: set[str], any_severity: bool = False
) -> tuple[Finding, ...]:
    """A finding whose wording changed is the same one. One that became graver is new."""

    def identity(finding: Finding) -> tuple[str, str, str]:
        return finding.rule, finding.field, "" if any_severity else finding.severity

    known = {(identity(each), name) for each in those for name in each.nodes}
    left = (
        (each, tuple(n for n in each.nodes if n in among and (identity(each), n) not in known))
        for each in these
    )
    return tuple(msgspec.structs.replace(each, nodes=nodes) for each, nodes in left if nodes)
