"""CustomResourceDefinitions, generated from the models and their docstrings."""

import ast
import functools
import inspect
import itertools
from types import ModuleType
from typing import Any, NamedTuple

import msgspec
from msgspec import inspect as types

from kubedial.api.meta import GROUP, VERSION, ObjectMeta, Resource
from kubedial.api.nodeconfig import CONFIRMED, NODE_CONFIGS
from kubedial.api.profile import PROFILES
from kubedial.api.report import NODE_REPORTS

Schema = dict[str, Any]


class Column(NamedTuple):
    """A column of `kubectl get`."""

    name: str
    path: str
    type: str = "string"
    wide_only: bool = False


def _condition(type_: str, part: str) -> str:
    return f'.status.conditions[?(@.type=="{type_}")].{part}'


def custom_resource_definitions() -> list[Schema]:
    return [
        _definition(
            PROFILES,
            "kp",
            Column("Priority", ".spec.priority", "integer"),
            Column("Revision", ".status.revision"),
            Column("Nodes", ".status.nodes.selected", "integer"),
            Column("Updated", ".status.nodes.updated", "integer"),
            Column("Ready", _condition("Ready", "status")),
            Column("State", _condition("Ready", "reason")),
            Column("Message", _condition("Ready", "message"), wide_only=True),
        ),
        _definition(
            NODE_CONFIGS,
            "nkc",
            Column("State", ".status.state"),
            Column("Assigned", ".status.assigned.name"),
            Column("Active", ".status.active.name"),
            Column("Last-Known-Good", ".status.lastKnownGood.name"),
            Column("Error", ".status.error.reason"),
            Column("Confirmed", _condition(CONFIRMED, "status")),
            Column("Drifted", _condition("Drifted", "status"), wide_only=True),
            Column("Message", ".status.error.message", wide_only=True),
        ),
        _definition(NODE_REPORTS, "nkr", Column("Kubelet", ".status.kubeletVersion")),
    ]


def _definition(resource: Resource[Any], short_name: str, *columns: Column) -> Schema:
    schema = _schema(types.type_info(resource.model))
    schema["description"] = inspect.getdoc(resource.model)
    schema["properties"] |= {"apiVersion": {"type": "string"}, "kind": {"type": "string"}}
    printer_columns = [
        {"name": name, "type": type_, "jsonPath": path, "priority": int(wide_only)}
        for name, path, type_, wide_only in (
            *columns,
            Column("Age", ".metadata.creationTimestamp", "date"),
        )
    ]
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
                    "additionalPrinterColumns": printer_columns,
                    "schema": {"openAPIV3Schema": schema},
                }
            ],
        },
    }


def _schema(info: types.Type) -> Schema:
    """The structural schema of a type: no references, and no unions but int-or-string."""
    match info:
        case types.Metadata():
            return _schema(info.type) | (info.extra_json_schema or {})
        case types.UnionType():
            return _union(info)
        case types.StructType():
            return {"type": "object"} if info.cls is ObjectMeta else _object(info)
        case types.DictType(value_type=types.AnyType()):
            return {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        case types.DictType():
            return {"type": "object", "additionalProperties": _schema(info.value_type)}
        case types.VarTupleType():
            limits = _given(minItems=info.min_length, maxItems=info.max_length)
            return {"type": "array", "items": _schema(info.item_type)} | limits
    return _scalar(info)


def _scalar(info: types.Type) -> Schema:
    match info:
        case types.LiteralType():
            return {"type": "string", "enum": list(info.values)}
        case types.StrType():
            limits = _given(minLength=info.min_length, maxLength=info.max_length)
            return {"type": "string"} | limits | _given(pattern=info.pattern)
        case types.IntType():
            return {"type": "integer", "format": "int64"} | _given(minimum=info.ge, maximum=info.le)
        case types.BytesType():
            return {"type": "string", "format": "byte"}
        case types.BoolType():
            return {"type": "boolean"}
        case types.DateTimeType():
            return {"type": "string", "format": "date-time"}
    raise TypeError(f"a CRD cannot express {info}")


def _union(info: types.UnionType) -> Schema:
    members = [_schema(each) for each in info.types if not isinstance(each, types.NoneType)]
    if len(members) == 1:
        return members[0]
    number, text = members
    limits = {key: value for key, value in (number | text).items() if key not in ("type", "format")}
    return {"x-kubernetes-int-or-string": True} | limits


def _object(info: types.StructType) -> Schema:
    descriptions = _descriptions(info.cls)
    properties = {
        field.encode_name: _schema(field.type)
        | _given(description=descriptions.get(field.name), default=_default(field))
        for field in info.fields
    }
    required = [field.encode_name for field in info.fields if field.required]
    rules = [{"rule": rule.cel, "message": rule.message} for rule in getattr(info.cls, "RULES", ())]
    extras = {"required": required or None, "x-kubernetes-validations": rules or None}
    return {"type": "object", "properties": properties} | _given(**extras)


def _default(field: types.Field) -> object:
    """The default that the API server should fill in, so that `kubectl get` shows it."""
    if isinstance(field.default, msgspec.Struct):
        parts = types.type_info(type(field.default))
        assert isinstance(parts, types.StructType)
        return {} if any(_default(part) is not None for part in parts.fields) else None
    return field.default if isinstance(field.default, int | str) and field.default else None


def _given(**values: object) -> Schema:
    return {key: value for key, value in values.items() if value is not None}


@functools.cache
def _descriptions(model: type) -> dict[str, str]:
    """The docstring under each field, inherited fields included."""
    ours = [cls for cls in reversed(model.__mro__) if cls.__module__.startswith("kubedial.")]
    return {name: text for cls in ours for name, text in docstrings_in(cls).items()}


def docstrings_in(scope: type | ModuleType) -> dict[str, str]:
    """The string under each assignment of a class or module, which Python does not keep."""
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
