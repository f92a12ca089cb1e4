"""Checks the rule ids in a profile's `spec.acknowledge`, and collects them for a node."""

import difflib
from collections.abc import Iterable, Iterator, Mapping

from kubedial.api.nodeconfig import Assignment, Revision
from kubedial.api.profile import KubeletProfile
from kubedial.api.reasons import REASONS
from kubedial.engine.change.replace_mode import REPLACE_UNSUPPORTED
from kubedial.engine.change.review import REVIEW_RULES
from kubedial.engine.findings import Finding
from kubedial.engine.rules import read_catalogue


def collect_acknowledgements(
    revisions: Iterable[Revision], old: Assignment | None, profiles: Mapping[str, KubeletProfile]
) -> dict[str, tuple[str, ...]]:
    """Return what the profile of each revision acknowledges. `old` is the node's assignment.

    A node may keep a revision after its profile has moved on or has been deleted. What was
    acknowledged for that revision then still counts.
    """
    recorded = {r.key: old.acknowledged_by.get(r.profile) for r in old.revisions} if old else {}
    found = {}
    for revision in revisions:
        profile = profiles.get(revision.profile)
        rules = profile.spec.acknowledge if profile else ()
        if profile is None or profile.status.revision != revision.revision:
            rules = recorded.get(revision.key) or rules
        if rules:
            found[revision.profile] = rules
    return found


def find_unknown_rule_ids(profile: KubeletProfile) -> Iterator[Finding]:
    """Yield a warning for each id that names no rule. A newer agent may still know it."""
    known = {*read_catalogue(), *REVIEW_RULES, REPLACE_UNSUPPORTED}
    known |= {reason.rule for reason in REASONS.values()}
    for index, rule in enumerate(profile.spec.acknowledge):
        if rule not in known:
            yield Finding(
                rule="rule-unknown",
                severity="warning",
                message=f"spec.acknowledge lists {rule!r}, which is no rule, so it has no effect",
                fix=_suggest_rule(rule, known),
                field=("spec", "acknowledge", str(index)),
            )


def _suggest_rule(written: str, known: set[str]) -> str:
    # A status shows a reason beside its rule, and people copy the wrong one.
    for_reason = [rule for rule, (reason, _) in REVIEW_RULES.items() if reason == written]
    if written in REASONS and REASONS[written].rule:
        for_reason.append(REASONS[written].rule)
    if meant := for_reason or difflib.get_close_matches(written.lower(), sorted(known), n=1):
        return f"Did you mean {' or '.join(meant)}?"
    return "Remove it. `kubedial doctor` names the rule behind each hold."
