"""Writes docs/reference. The pages on the kubelet come from the engine's tables."""

import json
import re
from collections.abc import Callable
from pathlib import Path

from kubedial.engine import tables
from kubedial.engine.change.sensitive_fields import load_sensitive_fields
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.loading.defaults import CONDITIONAL_DEFAULTS, eviction_defaults
from kubedial.engine.release import Release
from kubedial.engine.schema import CHECKED_RELEASES, RELEASES, Field, field_releases, schema_for
from tools.reference import commands, objects, reasons
from tools.reference.markdown import notice, table

ROOT = Path(__file__).parents[2]

_NOTICE = notice("src/kubedial/engine/data")

_RULES = """\
# Rules

These are the rules that [`kubedial validate`](../validate.md) checks. An error stops the kubelet. A
warning means that the kubelet starts, but does not do what was written. An error is reported as a
warning when it depends on something unknown, such as the node's own files under a profile.
"""

_FIELDS = f"""\
# Fields

This page lists every field of KubeletConfiguration from {RELEASES[0]} to {RELEASES[-1]}.
Releases up to {CHECKED_RELEASES[-1]} are checked against binaries, and later ones are read from
upstream's source. `kubedial explain FIELD` shows the same for one field, beside its value.

A type with a `*` keeps an explicit zero. For the others, zero in a file means the default.

| Live change | Meaning |
|---|---|
| harmless | A restart of the kubelet is enough. The advice says what a poor value can do. |
| new-pods | A restart is enough, but running pods keep the old behaviour. |
| drain | The node must be drained first. |
| reboot | The host keeps state from the old value until it reboots. |
| never | Replace the node instead. |
"""

_SENSITIVE = """\
## Guarded fields

These fields run code or expose the kubelet. A [node's policy](../security.md#the-nodes-policy)
accepts only the listed change to each, unless the policy allows the field. It also refuses any
field or gate that kubedial does not know.
"""


def rules_page() -> str:
    _, *parts = re.split(r"(?m)^(## .*)", tables.text("rules"))
    sections = []
    for heading, body in zip(parts[::2], parts[1::2], strict=True):
        rows = (line.split(None, 2) for line in body.strip().splitlines())
        listing = table(("Rule", "Severity", "Meaning"), ((f"`{a}`", b, c) for a, b, c in rows))
        sections.append(f"{heading}\n\n{listing}")
    return "\n".join([_NOTICE, _RULES, *sections])


def fields_page() -> str:
    newest = schema_for(RELEASES[-1])
    rows = (
        (
            f"`{format_path(field.path)}`",
            f"`{field.type}`",
            _format_default(field),
            f"`--{field.flag}`" if field.flag else "",
            _format_since(field_releases(field.path)[0]),
            field.needs,
            field.advice.replace("*", r"\*"),
        )
        for field in sorted(newest.walk(), key=lambda field: format_path(field.path).lower())
        if field.kind != "struct"
    )
    header = ("Field", "Type", "Default", "Flag", "Since", "Live change", "Advice")
    sensitive = table(
        ("Field", "Accepted", "Why"),
        (
            (f"`{each.name}`", each.allowed_change.description, each.danger)
            for each in load_sensitive_fields().values()
        ),
    )
    return "\n".join([_NOTICE, _FIELDS, table(header, rows), _SENSITIVE, sensitive])


def _format_since(release: Release) -> str:
    return "" if release == RELEASES[0] else str(release)


def _format_default(field: Field) -> str:
    steps: list[tuple[Release, str]] = []
    for release in field_releases(field.path):
        then = schema_for(release).field(field.path)
        assert then
        shown = "none" if then.default is None else f"`{json.dumps(then.default)}`"
        if not steps or steps[-1][1] != shown:
            steps.append((release, shown))
    (_, first), *later = steps
    if field.path == ("evictionHard",):
        thresholds = eviction_defaults(RELEASES[-1]).items()
        listed = ", ".join(f"{signal} {threshold}" for signal, threshold in thresholds)
        return f"{listed} (the last from 1.30), if the --config file has none"
    if first == "none" and not later:
        return CONDITIONAL_DEFAULTS.get(field.path, "")
    return first + "".join(f"; {shown} from {release}" for release, shown in later)


PAGES: dict[str, Callable[[], str]] = {
    "docs/reference/fields.md": fields_page,
    "docs/reference/rules.md": rules_page,
    "docs/reference/commands.md": commands.page,
    "docs/reference/api.md": objects.page,
    "docs/reference/reasons.md": reasons.page,
}

if __name__ == "__main__":
    for name, page in PAGES.items():
        (ROOT / name).write_text(page())
