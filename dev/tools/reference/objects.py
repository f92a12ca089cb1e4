"""The page on the API: each kind's fields from its CRD, and the keys that the source defines."""

import importlib
import inspect
import json
import pkgutil
import re
from collections.abc import Iterator

from kubedial import api
from kubedial.api.install.crds import Schema, custom_resource_definitions, read_docstrings
from kubedial.api.meta import API_VERSION, GROUP, NAMESPACE
from kubedial.fleet.rollout import node_patches
from tools.reference.markdown import notice, prose, table

_INTRODUCTION = f"""\
# API

This page describes the objects of `{API_VERSION}`. `kubectl explain` gives the same texts, and
`kubedial manifests` shows every limit. You write only [KubeletProfiles](../profiles.md). Each node
has one object of each other kind, which is named after the node and owned by its Node.
`kubectl get kubedial -A` lists them all.
[States and reasons](reasons.md) explains the values that appear in their status.
"""
_KEY = re.compile(r"[-a-z.]+\.io/[-a-z]+")


def page() -> str:
    parts = [
        _INTRODUCTION,
        *(part for each in custom_resource_definitions() for part in _kind(each["spec"])),
        "## Annotations, labels, taints and finalizers\n",
        table(("Key", "Meaning"), ((f"`{key}`", prose(text)) for key, text in sorted(_keys()))),
    ]
    return "\n".join([notice("src/kubedial/api"), *parts])


def _kind(definition: Schema) -> Iterator[str]:
    names, schema = definition["names"], definition["versions"][0]["schema"]["openAPIV3Schema"]
    scope = "Cluster-scoped" if definition["scope"] == "Cluster" else f"In `{NAMESPACE}`"
    yield f"## {names['kind']}\n"
    yield f"{prose(schema['description'])}\n{scope}; `{names['shortNames'][0]}` for short.\n"
    parts = {name: each for name, each in schema["properties"].items() if "properties" in each}
    yield table(("Field", "Type", "Default", "Meaning"), _rows({"properties": parts}, "", {}))


def _rows(schema: Schema, prefix: str, seen: dict[str, str]) -> Iterator[tuple[str, ...]]:
    """Yield a row for each field. `seen` has the path where each set of fields first appeared."""
    for name, field in schema["properties"].items():
        inner, path = field.get("items", field), f"{prefix}{name}{'[]' * ('items' in field)}"
        fields = inner.get("properties")
        first = seen.setdefault(json.dumps(fields), path) if fields else path
        meaning = prose(field.get("description", ""))
        for rule in inner.get("x-kubernetes-validations", ()):
            meaning += f" Rule: {prose(rule['message'])}."
        if first != path:
            meaning += f" Its fields are those of `{first}`."
        default = "required" if name in schema.get("required", ()) else ""
        if field.get("default"):
            default = f"`{field['default']}`"
        yield f"`{path}`", _type(inner), default, meaning.strip()
        if fields and first == path:
            yield from _rows(inner, f"{path}.", seen)


def _type(schema: Schema) -> str:
    if "enum" in schema:
        return ", ".join(f"`{each}`" for each in schema["enum"])
    if "additionalProperties" in schema:
        return f"map of {_type(schema['additionalProperties'])}"
    formats = {"date-time": "time", "byte": "base64"}
    return formats.get(schema.get("format", "")) or schema.get("type") or "integer or string"


def _keys() -> Iterator[tuple[str, str]]:
    """Yield each constant that is a kubedial key, and each other key that has a docstring."""
    names = (each.name for each in pkgutil.walk_packages(api.__path__, f"{api.__name__}."))
    for module in (*map(importlib.import_module, names), node_patches):
        texts = read_docstrings(module)
        for name in re.findall(r"(?m)^([A-Z_]+) = ", inspect.getsource(module)):
            value = getattr(module, name)
            for key in value if isinstance(value, dict) else [value]:
                if isinstance(key, str) and _KEY.fullmatch(key) and (GROUP in key or name in texts):
                    label = f"{key}: {value[key]}" if isinstance(value, dict) else key
                    yield label, texts.get(name, "")
