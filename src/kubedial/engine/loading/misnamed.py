"""Works out what a name was meant to be, when it is neither a flag nor a field of the kubelet."""

import functools
import re

from kubedial.engine.documents.text import COMMENT_FIX, PLACEHOLDER, PLACEHOLDER_FIX
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.findings import FieldPath
from kubedial.engine.release import Release
from kubedial.engine.schema import RELEASES, Field, Flag, Schema, schema_for
from kubedial.engine.words import find_nearest

# These went before the oldest release in the tables, and old units and guides still have them.
_REMOVED_FLAGS = {
    r"container-runtime|docker(-.*)?|image-pull-progress-deadline|experimental-dockershim.*": (
        "Remove it. The kubelet now talks only to the runtime at containerRuntimeEndpoint."
    ),
    r"network-plugin(-mtu)?|cni-(bin|cache|conf)-dir|non-masquerade-cidr": (
        "Remove it. The container runtime now sets up the pods' network."
    ),
    r"(also)?logtostderr|log-(dir|file.*|backtrace-at)|stderrthreshold|skip-(log-)?headers": (
        "Remove it. The kubelet now logs only to standard error."
    ),
    r"dynamic-config-dir|allow-privileged|cadvisor-port|require-kubeconfig": (
        "Remove it. It is from a release before 1.29."
    ),
}
_DASHES = "\N{EN DASH}\N{EM DASH}\N{MINUS SIGN}\N{NON-BREAKING HYPHEN}"
_QUOTES = "\"'\u2018\u2019\u201c\u201d"


def suggest_for_flag(name: str, schema: Schema) -> str:
    """Return the fix for a flag that no release has."""
    first = re.split(r"[\s:]", name)[0]
    if first != name and first in schema.flags:
        return f"Join the flag and its value with `=`, as --{first}=VALUE."
    if flag := _flags(schema.release).get(_squeeze(name)):
        is_field = name == format_path(flag.field)
        return f"{'That is the name of the field. ' if is_field else ''}Write --{flag.name}."
    if field := _fields(schema.release).get(_squeeze(name)):
        return _suggest_field(field, schema)
    if gate := _find_gate(name, schema):
        return f"That is a feature gate. Write --feature-gates={gate}=true, or false."
    for pattern, fix in _REMOVED_FLAGS.items():
        if re.fullmatch(pattern, name):
            return fix
    # A misspelt field may be nearer than any flag.
    near = find_nearest(_squeeze(name), {*_flags(schema.release), *_fields(schema.release)})
    if flag := _flags(schema.release).get(near or ""):
        return f"Did you mean --{flag.name}? Otherwise remove it."
    return _suggest_field(_fields(schema.release)[near], schema) if near else "Remove it."


def suggest_for_stray(word: str, schema: Schema) -> str:
    """Return the fix for a word of a command line that is not a flag, if its cause is plain."""
    if word.startswith("#"):
        return "Move the comment to a line of its own: systemd passes this one on."
    if word.startswith(tuple(_DASHES)):
        return "Type the two dashes again: these are typographic ones."
    if word.startswith(tuple(_QUOTES)):
        return "Remove the quotes around it: they reach the kubelet as a part of the word."
    if not word.strip():
        return "Remove the empty word, or the space after a backslash that ends a line."
    name = _squeeze(re.split("[=:]", word)[0])
    if len(name) > 1 and (flag := _flags(schema.release).get(name)):
        return f"Write --{flag.name}, with two dashes."
    field = _fields(schema.release).get(name)
    return _suggest_field(field, schema) if field else ""


def suggest_for_field(key: str, struct: Field, parent: FieldPath, schema: Schema) -> str:
    """Return the fix for a key of the mapping `struct` that is not one of its fields."""
    if PLACEHOLDER.search(key):
        return PLACEHOLDER_FIX
    if key.startswith(("//", "/*")):
        return COMMENT_FIX
    if key.strip() != key or not key.isascii():
        return "Type the name again: it has an invisible or unusual character in it."
    if (flag := schema.flags.get(key.lstrip("-"))) and flag.field:
        return f"That is the flag's name. The field is {format_path(flag.field)}."
    elsewhere = [format_path(field.path) for field in schema.walk() if field.path[-1] == key]
    if elsewhere:
        return f"Check the indentation: did you mean {elsewhere[0]}?"
    if "." in key and schema.field(tuple(key.split("."))):
        return "Nest the keys, one on each line. The kubelet does not split a name at its dots."
    flag = None if parent else _flags(schema.release).get(_squeeze(key.partition("=")[0]))
    if flag and not flag.field:
        return f"There is no field for this. Use the flag --{flag.name} instead."
    if flag:
        return f"Use {format_path(flag.field)} instead: it is the field for --{flag.name}."
    if gate := _find_gate(key, schema):
        return f"That is a feature gate. Put {gate} under featureGates."
    near = find_nearest(key, struct.fields)
    return f"Did you mean {format_path((*parent, near))}?" if near else "Remove it."


def _suggest_field(field: Field, schema: Schema) -> str:
    name = format_path(field.path)
    if flag := next((flag for flag in schema.flags.values() if flag.field == field.path), None):
        return f"Write --{flag.name}, or set the field {name} in a configuration file."
    since = "" if schema.field(field.path) else f", which kubelet {schema.release} does not have"
    return f"There is no flag for this. In a configuration file, set the field {name}{since}."


def _find_gate(name: str, schema: Schema) -> str | None:
    return next((gate for gate in schema.gates if gate.lower() == _squeeze(name)), None)


def _squeeze(name: str) -> str:
    """Return a name in one form for `maxPods`, `max-pods` and `MAX_PODS`."""
    return re.sub(r"[\W_]", "", name).lower()


@functools.cache
def _flags(release: Release) -> dict[str, Flag]:
    return {_squeeze(name): flag for name, flag in schema_for(release).flags.items()}


@functools.cache
def _fields(release: Release) -> dict[str, Field]:
    """Return the fields by their whole path, and by their own name if that has several words."""
    fields = [*schema_for(RELEASES[-1]).walk(), *schema_for(release).walk()]
    by_name = {_squeeze(each.path[-1]): each for each in fields if not each.path[-1].islower()}
    return by_name | {_squeeze("".join(each.path)): each for each in fields}
