"""Checks a KubeletProfile from a file as the API server would, but reports everything at once."""

import difflib
import re
import sys
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import inspect as types

from kubedial.api.meta import API_VERSION, ObjectMeta
from kubedial.api.profile import PROFILES, ProfileSpec
from kubedial.engine.findings import FieldPath, Finding
from kubedial.engine.names import is_domain_name

PROFILE_MALFORMED = "profile-malformed"

_TOP_LEVEL = ("apiVersion", "kind", "metadata", "spec", "status")


def profile_problems(document: dict[str, Any]) -> list[Finding]:
    """Return what is wrong with a profile, apart from the kubelet settings under `spec.config`.

    If nothing is wrong, `without_nulls(document)` converts to a KubeletProfile.
    """
    problems = list(_check_header(document))
    problems += _check_keys(document, _TOP_LEVEL, ())
    if document.get("spec") is None:
        fix = "Add a spec with a nodeSelector and a config."
        return [*problems, _report(("spec",), "is missing", fix)]
    problems += _check(document["spec"], types.type_info(ProfileSpec), ("spec",))
    return problems or list(_check_flag_values(document["spec"].get("flags") or {}))


def without_nulls(value: Any) -> Any:
    """Return the value as `kubectl apply` stores it, without the keys whose value is null."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


def _report(path: FieldPath, what: str, fix: str) -> Finding:
    message = f"{'.'.join(path)} {what}"
    return Finding(rule=PROFILE_MALFORMED, severity="error", message=message, fix=fix, field=path)


def _check_header(document: dict[str, Any]) -> Iterator[Finding]:
    for key, wanted in (("apiVersion", API_VERSION), ("kind", PROFILES.kind)):
        if document.get(key) != wanted:
            yield _report((key,), f"is not {wanted}", f"Write `{key}: {wanted}`.")
    try:
        name = msgspec.convert(without_nulls(document.get("metadata") or {}), ObjectMeta).name
    except msgspec.ValidationError as error:
        yield _report(("metadata",), f"is malformed: {error}", "Correct or quote that value.")
        return
    if not is_domain_name(name):
        what = f"{name!r} is not a valid name" if name else "is missing"
        fix = "Name the profile with lower-case letters, digits, '-' and '.'."
        yield _report(("metadata", "name"), what, fix)


def _check_flag_values(flags: dict[str, Any]) -> Iterator[Finding]:
    """Yield an error for each flag without a value, which `kubectl apply` would drop."""
    for name in (name for name, value in (flags.get("set") or {}).items() if value is None):
        key = re.split(r"[=\s]", name)[0]  # What follows may be a secret.
        fix = f"Write `{key}: VALUE`, with true for a switch, or list it under flags.remove."
        yield _report(("spec", "flags", "set", key), "has no value", fix)


def _check_keys(
    value: dict[str, Any], known: tuple[str, ...], path: FieldPath
) -> Iterator[Finding]:
    for key in value:
        if key not in known:
            nearest = difflib.get_close_matches(key, known, n=1)
            fix = f"Did you mean {nearest[0]}?" if nearest else f"Use one of {', '.join(known)}."
            yield _report((*path, key), "is not a field of a KubeletProfile", fix)


def _check(value: Any, info: types.Type, path: FieldPath) -> Iterator[Finding]:
    forms = _list_forms(info)
    form = next((form for form in forms if _has_form(value, form)), None)
    match _unwrap(form) if form else None:
        case None:
            wanted = " or ".join(map(_describe, forms))
            # A scalar is safe to show: secrets live under spec.config, which is never walked.
            shown = "has the wrong form" if isinstance(value, dict | list) else f"is {value!r}"
            yield _report(path, shown, f"Write {wanted}.")
        case types.StructType() as struct:
            yield from _check_struct(value, struct, path)
        case types.VarTupleType(item_type=item_type):
            for index, item in enumerate(value):
                yield from _check(item, item_type, (*path, str(index)))
        case types.DictType(value_type=item_type) if not isinstance(item_type, types.AnyType):
            for key, item in value.items():
                yield from _check(item, item_type, (*path, key))


def _check_struct(
    value: dict[str, Any], info: types.StructType, path: FieldPath
) -> Iterator[Finding]:
    problems = list(_check_keys(value, tuple(each.encode_name for each in info.fields), path))
    for field in info.fields:
        field_path = (*path, field.encode_name)
        if value.get(field.encode_name) is not None:
            problems += _check(value[field.encode_name], field.type, field_path)
        elif field.required:
            wanted = " or ".join(map(_describe, _list_forms(field.type)))
            problems.append(_report(field_path, "is missing", f"Set it to {wanted}."))
    yield from problems
    if not problems:
        model = msgspec.convert(without_nulls(value), info.cls)
        for rule in getattr(info.cls, "RULES", ()):
            if not rule.holds(model):
                fix = f"{rule.message[0].upper()}{rule.message[1:]}."
                yield _report(path, "breaks a rule", fix)


def _unwrap(info: types.Type) -> types.Type:
    return info.type if isinstance(info, types.Metadata) else info


def _list_forms(info: types.Type) -> list[types.Type]:
    if not isinstance(info, types.UnionType):
        return [info]
    return [member for member in info.types if not isinstance(member, types.NoneType)]


def _is_within(number: int, low: int | None, high: int | None) -> bool:
    return (low is None or number >= low) and (high is None or number <= high)


def _has_form(value: Any, form: types.Type) -> bool:
    match _unwrap(form):
        case types.StructType() | types.DictType():
            return isinstance(value, dict)
        case types.VarTupleType(min_length=low, max_length=high):
            return isinstance(value, list) and _is_within(len(value), low, high)
        case types.LiteralType(values=values):
            return value in values
        case types.IntType(ge=low, le=high):
            return type(value) is int and _is_within(value, low, high)
        case types.FloatType():
            return type(value) in (int, float) and abs(value) <= sys.float_info.max
        case types.StrType(min_length=low, max_length=high, pattern=pattern):
            fits = isinstance(value, str) and _is_within(len(value), low, high)
            return fits and (pattern is None or bool(re.fullmatch(pattern, value)))
    return isinstance(value, bool)


def _describe(form: types.Type) -> str:
    if isinstance(form, types.Metadata) and "description" in (form.extra_json_schema or {}):
        text: str = (form.extra_json_schema or {})["description"]
        return text[0].lower() + text[1:].rstrip(".")
    match _unwrap(form):
        case types.StructType() | types.DictType():
            return "a map"
        case types.VarTupleType(max_length=high):
            return f"a list of at most {high} entries" if high else "a list"
        case types.LiteralType(values=values):
            return f"one of {', '.join(map(str, values))}"
        case types.IntType(ge=low, le=high):
            return f"a whole number from {low} to {high}" if high else "a whole number"
        case types.FloatType():
            return "a number without quotes or a unit, such as 0.05"
        case types.StrType(max_length=high):
            return f"quoted text of at most {high} characters" if high else "quoted text"
    return "true or false"
