"""Generates the CustomResourceDefinitions from the models and their docstrings."""

import ast
import functools
import inspect
import itertools
from types import ModuleType
from typing import Any

import msgspec
from msgspec import inspect as types

from kubedial.api.meta import GROUP, VERSION, ObjectMeta, Resource
from kubedial.api.nodeconfig import CONFIRMED, NODE_CONFIGS
from kubedial.api.profile import PROFILES
from kubedial.api.report import NODE_REPORTS

Schema = dict[str, Any]


def _column(name: str, path: str, type_: str = "string", wide_only: bool = False) -> Schema:
    """Return a column of `kubectl get`."""
    return {"name": name, "type": type_, "jsonPath": path, "priority": int(wide_only)}


def _condition(type_: str, part: str) -> str:
    return f'.status.conditions[?(@.type=="{type_}")].{part}'


def custom_resource_definitions() -> list[Schema]:
    return [
        _build_definition(
            PROFILES,
            "kp",
            _column("Priority", ".spec.priority", "integer"),
            _column("Revision", ".status.revision"),
            _column("Nodes", ".status.nodes.selected", "integer"),
            _column("Updated", ".status.nodes.updated", "integer"),
            _column("Ready", _condition("Ready", "status")),
            _column("State", _condition("Ready", "reason")),
            _column("Deleting", ".metadata.deletionTimestamp", "date"),
            _column("Message", _condition("Ready", "message"), wide_only=True),
        ),
        _build_definition(
            NODE_CONFIGS,
            "nkc",
            _column("State", ".status.state"),
            _column("Assigned", ".status.assigned.name"),
            _column("Active", ".status.active.name"),
            _column("Last-Known-Good", ".status.lastKnownGood.name"),
            _column("Error", ".status.error.reason"),
            _column("Confirmed", _condition(CONFIRMED, "status")),
            _column("Drifted", _condition("Drifted", "status"), wide_only=True),
            _column("Message", ".status.error.message", wide_only=True),
        ),
        _build_definition(NODE_REPORTS, "nkr", _column("Kubelet", ".status.kubeletVersion")),
    ]


def _build_definition(resource: Resource[Any], short_name: str, *columns: Schema) -> Schema:
    schema = _build_schema(types.type_info(resource.model))
    schema["description"] = inspect.getdoc(resource.model)
    schema["properties"] |= {"apiVersion": {"type": "string"}, "kind": {"type": "string"}}
    age = _column("Age", ".metadata.creationTimestamp", "date")
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{resource.plural}.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced" if resource.namespace else "Cluster",
            "names": {
                "kind": resource.kind,
                "plural": resource.plural,
                "singular": resource.kind.lower(),
                "shortNames": [short_name],
                "categories": ["kubedial"],
            },
            "versions": [
                {
                    "name": VERSION,
                    "served": True,
                    "storage": True,
                    "subresources": {"status": {}},
                    "additionalPrinterColumns": [*columns, age],
                    "schema": {"openAPIV3Schema": schema},
                }
            ],
        },
    }


def _build_schema(info: types.Type) -> Schema:
    """Return a type's structural schema, which has no references and no union but int-or-string."""
    match info:
        case types.Metadata():
            return _build_schema(info.type) | (info.extra_json_schema or {})
        case types.UnionType():
            return _build_union(info)
        case types.StructType():
            return {"type": "object"} if info.cls is ObjectMeta else _build_object(info)
        case types.DictType(value_type=types.AnyType()):
            return {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        case types.DictType():
            return {"type": "object", "additionalProperties": _build_schema(info.value_type)}
        case types.VarTupleType():
            limits = _drop_none(minItems=info.min_length, maxItems=info.max_length)
            return {"type": "array", "items": _build_schema(info.item_type)} | limits
    return _build_scalar(info)


def _build_scalar(info: types.Type) -> Schema:
    match info:
        case types.LiteralType():
            return {"type": "string", "enum": list(info.values)}
        case types.StrType():
            limits = _drop_none(minLength=info.min_length, maxLength=info.max_length)
            return {"type": "string"} | limits | _drop_none(pattern=info.pattern)
        case types.IntType():
            limits = _drop_none(minimum=info.ge, maximum=info.le)
            return {"type": "integer", "format": "int64"} | limits
        case types.FloatType():
            return {"type": "number"}
        case types.BytesType():
            return {"type": "string", "format": "byte"}
        case types.BoolType():
            return {"type": "boolean"}
        case types.DateTimeType():
            return {"type": "string", "format": "date-time"}
    raise TypeError(f"a CRD cannot express {info}")


def _build_union(info: types.UnionType) -> Schema:
    members = [_build_schema(each) for each in info.types if not isinstance(each, types.NoneType)]
    if len(members) == 1:
        return members[0]
    number, text = members
    limits = {key: value for key, value in (number | text).items() if key not in ("type", "format")}
    return {"x-kubernetes-int-or-string": True} | limits


def _build_object(info: types.StructType) -> Schema:
    descriptions = _read_descriptions(info.cls)
    properties = {
        field.encode_name: _build_schema(field.type)
        | _drop_none(description=descriptions.get(field.name), default=_find_default(field))
        for field in info.fields
    }
    required = [field.encode_name for field in info.fields if field.required]
    rules = [{"rule": rule.cel, "message": rule.message} for rule in getattr(info.cls, "RULES", ())]
    extras = {"required": required or None, "x-kubernetes-validations": rules or None}
    return {"type": "object", "properties": properties} | _drop_none(**extras)


def _find_default(field: types.Field) -> object:
    """Return the default that the API server should fill in, so that `kubectl get` shows it."""
    if isinstance(field.default, msgspec.Struct):
        parts = types.type_info(type(field.default))
        assert isinstance(parts, types.StructType)
        return {} if any(_find_default(part) is not None for part in parts.fields) else None
    return field.default if isinstance(field.default, int | str) and field.default else None


def _drop_none(**values: object) -> Schema:
    return {key: value for key, value in values.items() if value is not None}


@functools.cache
def _read_descriptions(model: type) -> dict[str, str]:
    """Return the docstring under each field, including inherited fields."""
    ours = [cls for cls in reversed(model.__mro__) if cls.__module__.startswith("kubedial.")]
    return {name: text for cls in ours for name, text in read_docstrings(cls).items()}


def read_docstrings(scope: type | ModuleType) -> dict[str, str]:
    """Return the string under each assignment in a class or module. Python does not keep these."""
    body = ast.parse(inspect.getsource(scope)).body
    if isinstance(scope, type):
        assert isinstance(body[0], ast.ClassDef)
        body = body[0].body
    found = {}
    for pair in itertools.pairwise(body):
        match pair:
            case (
                ast.AnnAssign(target=ast.Name(id=name)) | ast.Assign(targets=[ast.Name(id=name)]),
                ast.Expr(ast.Constant(str(text))),
            ):
                found[name] = " ".join(text.split())
    return found
