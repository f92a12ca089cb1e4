"""Builds the findings for fields that cannot be decoded, each with its most likely fix."""

import json

from kubedial.engine.documents import DocumentNode
from kubedial.engine.documents.text import PLACEHOLDER, PLACEHOLDER_FIX
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.findings import FieldPath, Finding, Origin
from kubedial.engine.release import Release
from kubedial.engine.schema import Field, Flag, Schema, field_releases

TEMPLATE_PLACEHOLDER = "template-placeholder"

MAX_SUGGESTIONS = 100
"""Looking for the nearest name is slow, and nobody reads more findings than this."""

_EXPECTED = {
    "bool": ("true or false", "Write true or false, without quotes."),
    "string": ("a string", "Write one value."),
    "float64": ("a number", "Write a number such as 0.9, without quotes."),
    "duration": ("a duration", "Write it as 90s, 5m or 1h30m. The largest unit is h."),
    "quantity": ("a quantity", "Write it as 512Mi, 2Gi or 100k."),
    "time": ("a time", "Write it as 2025-01-31T12:00:00Z."),
    "list": ("a list", "Put the items in brackets, or each on its own line after `- `."),
    "map": ("a mapping", "Put each `key: value` on its own indented line, without a dash."),
}
_EXPECTED["struct"] = _EXPECTED["map"]
_EXPECTED["duration-or-int"] = _EXPECTED["duration"]
_INTEGER = ("a whole number", "Write digits only, without quotes, a point or a unit.")
_LONGEST_QUOTE = 60


def describe_availability(releases: tuple[Release, ...], asked: Release) -> str:
    """Say when a field, flag or gate that release `asked` lacks was added or removed."""
    return f"came in {releases[0]}" if asked < releases[0] else f"was last in {releases[-1]}"


def wrong_type(field: Field, path: FieldPath, node: DocumentNode, reason: str) -> Finding:
    expected, fix = _EXPECTED.get(field.kind, _INTEGER)
    value = node.value
    # staticPodURL is not marked as secret, but it may hold a password.
    found = _describe(value, quote=not field.secret and path[0] != "staticPodURL")
    problem = f"must be {expected}, not {found}"
    if reason and type(value) is int:
        problem, fix = f"is out of range: {reason}", "Choose a number in that range."
    elif reason and len(reason) < 2 * _LONGEST_QUOTE and not reason.endswith(expected):
        problem = f"must be {expected}, but {reason}"
    if isinstance(value, str) and PLACEHOLDER.search(value):
        fix = PLACEHOLDER_FIX
    elif field.kind == "string" and isinstance(value, bool | int | float):
        fix = "Put quotes around it."
    elif value is None:
        fix += " Or remove the line."
    return Finding.error("wrong-type", f"{format_path(path)} {problem}", fix, node.origin, path)


def _describe(value: object, quote: bool) -> str:
    if value is None:
        return "empty"
    if isinstance(value, dict | list):
        return "a list" if isinstance(value, list) else "a mapping"
    kind = {str: "string", bool: "boolean"}.get(type(value), "number")
    text = json.dumps(value, ensure_ascii=False)
    return f"the {kind} {text}" if quote and len(text) <= _LONGEST_QUOTE else f"a {kind}"


def unknown_field(
    schema: Schema, struct: Field, parent: FieldPath, key: str, origin: Origin, suggest: bool
) -> Finding:
    path = (*parent, key)
    name = format_path(path)
    if suggest and (releases := field_releases(path)):
        when = describe_availability(releases, schema.release)
        message = f"kubelet {schema.release} ignores {name}, which {when}"
        fix = "Remove it, or check against the release that will read this file."
        return Finding.warning("field-not-in-release", message, fix, origin, path)
    fix = "Remove it."
    if suggest:
        from kubedial.engine.loading.misnamed import suggest_for_field  # Clean files never need it.

        fix = suggest_for_field(key, struct, parent, schema)
    message = f"{name} is not a field, and is ignored"
    return Finding.warning("field-unknown", message, fix, origin, path)


def wrong_case(parent: FieldPath, key: str, name: str, origin: Origin, drop_in: bool) -> Finding:
    written = format_path((*parent, key))
    outcome = "so another layer's value may win over it" if drop_in else "so it is ignored"
    message = f"{written} has the wrong letter case, {outcome}"
    return Finding.warning("field-wrong-case", message, f"Write {name}.", origin, (*parent, name))


def renamed(name: str, internal_name: str, origin: Origin, release: Release) -> Finding:
    message = f"kubelet {release} ignores {name} in a drop-in"
    fix = f"Set it in the --config file. Up to 1.31, a drop-in has to call it {internal_name}."
    return Finding.warning("field-ignored", message, fix, origin, (name,))


def only_by_flag(flag: Flag, origin: Origin) -> Finding:
    message = f"the kubelet ignores {format_path(flag.field)} in a file"
    return Finding.warning("field-ignored", message, f"Use --{flag.name}.", origin, flag.field)


def placeholder(path: FieldPath, origin: Origin) -> Finding:
    name = origin.source if origin.kind == "flag" else format_path(path)
    message = f"{name} holds a placeholder, which the kubelet takes literally"
    return Finding.warning(TEMPLATE_PLACEHOLDER, message, PLACEHOLDER_FIX, origin, path)
