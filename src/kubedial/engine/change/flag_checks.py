"""Checks the flags that a profile sets or removes, for `validate`, the controller and the agent."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from kubedial.engine.fieldpaths import format_path
from kubedial.engine.findings import FieldPath, Finding
from kubedial.engine.layers import Layers
from kubedial.engine.loading.config_file import DEFAULT_CONFIG
from kubedial.engine.loading.flag_edits import FLAG_NAME, FLAG_VALUE, edit_flags, flag_path, is_flag
from kubedial.engine.loading.flag_values import SYNTAXES
from kubedial.engine.release import Release
from kubedial.engine.scalars import parse_duration
from kubedial.engine.schema import RELEASES, Flag, find_flag, schema_for
from kubedial.engine.validation import validate
from kubedial.engine.words import find_nearest, format_list

FLAG_REFUSED = "flag-refused"
"""No profile can acknowledge this rule."""
ONLY_AT_REGISTRATION = "flag-only-at-registration"

MAX_VALUE_LENGTH = 4096

_SECCOMP = "seccomp-default"
# The kubelet writes these labels to its existing Node at every start.
_LABELS_OF_IDENTITY = frozenset(
    {
        *(f"kubernetes.io/{name}" for name in ("hostname", "os", "arch")),
        *(f"beta.kubernetes.io/{name}" for name in ("os", "arch", "instance-type")),
        *(f"topology.kubernetes.io/{name}" for name in ("zone", "region")),
        *(f"failure-domain.beta.kubernetes.io/{name}" for name in ("zone", "region")),
        *(f"node.kubernetes.io/{name}" for name in ("instance-type", "windows-build")),
    }
)
_FOR_NEW_NODES = "Take it out of the profile, and change it where the nodes are provisioned."


def find_field_of_flag(name: str) -> FieldPath:
    """Return the field that can take the place of a flag, which is empty if there is none."""
    if name == _SECCOMP:  # It does not overwrite its field: either of the two turns seccomp on.
        return ("seccompDefault",)
    flag = find_flag(name)
    return flag.field if flag else ()


def find_affected_field(path: FieldPath) -> FieldPath:
    """Return the field that one of our values decides: itself, or the field of its flag."""
    return (find_field_of_flag(path[0][2:]) or path) if is_flag(path) else path


def check_flag_edit(name: str, value: object) -> Finding | None:
    """Return what is wrong with one edit in every release. A value of None removes the flag."""
    flag = find_flag(name)
    if flag is None:
        return _report_unknown(name, value) if _can_be_written(name, value) else _refuse_form(name)
    if value is not None and (field := format_path(find_field_of_flag(name))):
        fix = f"Set {field} under spec.config."
        if flag.edits != "none":
            fix += f" If nodes have the flag, also add `flags: {{remove: [{name}]}}`."
        return _refuse(name, f"cannot be set, because the field {field} does the same", fix)
    if flag.edits == "none" or (flag.edits == "remove" and value is not None):
        what = f"cannot be {'removed' if value is None else 'set'} by a profile"
        if name in ("help", "version"):
            return _refuse(name, f"{what}: it is no setting", "Take it out of the profile.")
        why = "it decides the node's identity, its credentials or where its files are"
        return _refuse(name, f"{what}: {why}", _FOR_NEW_NODES)
    if not _can_be_written(name, value):
        return _refuse_form(name)
    return _check_value(flag, value) if isinstance(value, str) else None


def check_flag_edits(
    edits: Mapping[str, object], release: Release
) -> Iterator[tuple[str, Finding]]:
    """Yield each flag that is at fault on an unknown node of this release, and what is wrong.

    A problem that the node's own flags could solve is only a warning.
    """
    to_set: dict[str, str | None] = {}
    for name, value in edits.items():
        if finding := check_flag_edit(name, value):
            yield name, finding
        elif isinstance(value, str):
            to_set[name] = value
    layers = Layers(config=DEFAULT_CONFIG, flags=edit_flags((), to_set))
    for each in validate(layers, release) if to_set else ():
        if each.origin and (name := each.origin.source.removeprefix("--")) in to_set:
            severity = "warning" if each.rule == "setting-requires" else each.severity
            yield name, replace(each, severity=severity, field=flag_path(name), origin=None)
    if "node-labels" in edits and not check_flag_edit("node-labels", edits["node-labels"]):
        yield "node-labels", _warn_of_registration(is_set="node-labels" in to_set)


def _warn_of_registration(*, is_set: bool) -> Finding:
    outcome = (
        "no existing Node gets these labels. It also replaces the node's own --node-labels"
        if is_set
        else "each Node keeps its labels, and lacks them only if it has to register again"
    )
    return Finding(
        rule=ONLY_AT_REGISTRATION,
        severity="warning",
        message=f"--node-labels acts only when a node registers, so {outcome}",
        fix="To change the labels of the nodes that exist, use kubectl label.",
        field=flag_path("node-labels"),
    )


def _can_be_written(name: str, value: object) -> bool:
    is_short_text = isinstance(value, str) and len(value) <= MAX_VALUE_LENGTH
    is_one_line = value is None or (is_short_text and FLAG_VALUE.fullmatch(str(value)))
    return bool(FLAG_NAME.fullmatch(name) and is_one_line)


def _refuse_form(name: str) -> Finding:
    """Return the refusal of an edit that no line could hold. Its text may hold a secret."""
    if FLAG_NAME.fullmatch(name):
        what = f"needs one line of text as its value, of at most {MAX_VALUE_LENGTH} characters"
        flag = find_flag(name)
        example = f', such as "{SYNTAXES[flag.kind].example}"' if flag else ""
        fix = f"Write it as on the command line{example}, with no tab or line break."
        return _refuse(name, what, fix)
    start = name[: next((i for i, c in enumerate(name) if not (c.isalnum() or c in "-.")), 64)][:64]
    fix = "Write only the flag's name, such as max-pods, and one in each entry."
    if meant := _find_meant(start):
        fix = f"Write {meant}, with no value in its name and one flag in each entry."
    shown = start if start == name else f"{start}..."
    return Finding(
        rule=FLAG_REFUSED,
        severity="error",
        message=f"{shown!r} is not the name of a flag",
        fix=fix,
        field=flag_path(start),
    )


def _find_meant(written: str) -> str | None:
    """Return the flag of the field that has this name, or else the flag with the nearest name."""
    flags = {name: flag for each in RELEASES for name, flag in schema_for(each).flags.items()}
    of_field = (name for name, flag in flags.items() if format_path(flag.field) == written)
    return (next(of_field, None) or find_nearest(written, flags)) if written else None


def _report_unknown(name: str, value: object) -> Finding:
    meant = _find_meant(name)
    otherwise = "If your kubelet has it, add flag-unknown to spec.acknowledge."
    message = f"--{name} is not a flag of any kubelet from {RELEASES[0]} to {RELEASES[-1]}"
    return Finding(
        rule="flag-unknown",
        severity="error",
        message=message + (", so no node can be running with it" if value is None else ""),
        fix=f"Did you mean {meant}? Otherwise take it out."
        if meant
        else f"Take it out of the profile. {otherwise}",
        field=flag_path(name),
    )


def _check_value(flag: Flag, value: str) -> Finding | None:
    syntax = SYNTAXES[flag.kind]
    try:
        parsed = syntax.parse(value)
    except ValueError as error:
        fix = f'Write it as {flag.name}: "{syntax.example}".'
        return _refuse(flag.name, f"is malformed: {error}", fix)
    if flag.name.endswith("housekeeping-interval") and parse_duration(value) <= 0:
        return _refuse(flag.name, "must be longer than 0s", "Write an interval such as 15s.")
    if flag.name == "node-labels" and (labels := sorted(_LABELS_OF_IDENTITY.intersection(parsed))):
        what = f"cannot set {format_list(labels)}: that would relabel live nodes under their pods"
        return _refuse(flag.name, what, _FOR_NEW_NODES)
    return None


def _refuse(name: str, what: str, fix: str) -> Finding:
    message, field = f"--{name} {what}", flag_path(name)
    return Finding(rule=FLAG_REFUSED, severity="error", message=message, fix=fix, field=field)
