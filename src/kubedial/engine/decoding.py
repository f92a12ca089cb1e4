"""Go's JSON decoder, run over a document into a draft. It reports every fault, not the first."""

import datetime
import re
from typing import Any, NamedTuple

from kubedial.engine import diagnoses
from kubedial.engine.documents import Node
from kubedial.engine.documents.text import PLACEHOLDER
from kubedial.engine.draft import ZEROS, Draft
from kubedial.engine.effective import Setting
from kubedial.engine.findings import FieldPath, Finding
from kubedial.engine.scalars import canonical_quantity, format_duration, parse_duration
from kubedial.engine.schema import Field, Schema

HEADER_KEYS = ("apiVersion", "kind")

INTERNAL_NAMES = {"resolvConf": "resolverConfig"}
"""The fields whose name in the kubelet's internal struct differs by more than letter case."""

_RANGES = {
    "int32": range(-(2**31), 2**31),
    "uint32": range(2**32),
    "int64": range(-(2**63), 2**63),
    "duration-or-int": range(-(2**63), 2**63),
}
_RFC_3339 = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d([.,]\d+)?(Z|[-+]\d\d:\d\d)", re.ASCII)
_WRONG = object()


class Dialect(NamedTuple):
    """The ways in which the passes of decoding differ."""

    drop_in: bool = False
    """Letter case is ignored, keys count in sorted order, and null unsets a field."""
    internal: bool = False
    """The target is the internal struct, which has names of its own."""
    merge_patch: bool = False
    """A list replaces an earlier one, and null removes a map's entry. Go's decoder does neither."""
    raw_json: bool = False
    """The text is decoded as written, so each value of a repeated key counts."""


def fold(name: str) -> str:
    """The form in which Go compares names when it ignores case."""
    return name.lower().replace("\N{LATIN SMALL LETTER LONG S}", "s")


def decode(root: Node, draft: Draft, schema: Schema, dialect: Dialect) -> list[Finding]:
    """Write the mapping `root` into `draft`, leaving out what is of the wrong type."""
    decoder = _Decoder(draft, schema, dialect)
    decoder.struct(schema.root, root)
    return decoder.findings


class _Decoder:
    def __init__(self, draft: Draft, schema: Schema, dialect: Dialect) -> None:
        self._draft, self._schema, self._dialect = draft, schema, dialect
        self.findings: list[Finding] = []

    def struct(self, struct: Field, node: Node) -> None:
        if struct.pointer:
            self._draft.maps.setdefault(struct.path, {})
        for field, member in self._members(struct, node, struct.path):
            self._assign(field, member)

    def _assign(self, field: Field, node: Node) -> None:
        draft, path = self._draft, field.path
        if node.value is None and (self._dialect.drop_in or _is_nullable(field)):
            draft.remove(field, node.origin)
        elif node.value is None and field.kind != "duration":
            return
        elif field.kind not in ("struct", "map"):
            value = self._value(field, node, path, draft.get(*path))
            if value is not _WRONG:
                draft.set(path, value, node.origin)
        elif not isinstance(node.value, dict):
            self._wrong(field, node, path)
        elif field.element:
            self._map(path, field.element, node)
        else:
            self.struct(field, node)

    def _map(self, path: FieldPath, element: Field, node: Node) -> None:
        self._draft.maps.setdefault(path, {})
        if not node.value and not self._dialect.drop_in:
            self._draft.record(path, Setting({}, node.origin))
        for key, entry in self._entries(node):
            if entry.value is None and self._dialect.merge_patch:
                self._draft.remove_entry(path, key, entry.origin)
            elif (value := self._value(element, entry, (*path, key))) is not _WRONG:
                self._draft.set_entry(path, key, value, entry.origin)

    def _entries(self, node: Node) -> list[tuple[str, Node]]:
        if self._dialect.drop_in:
            return sorted(node.value.items())
        if self._dialect.raw_json:
            return [(k, each) for k, last in node.value.items() for each in last.with_shadowed()]
        return list(node.value.items())

    def _members(self, struct: Field, node: Node, path: FieldPath) -> list[tuple[Field, Node]]:
        """The members of `node` that Go finds a field for."""
        members = []
        for key, member in self._entries(node):
            field = struct.fields.get(key)
            if field is None or (self._dialect.internal and key in INTERNAL_NAMES):
                field = self._by_other_name(struct, key, member, path)
            if field:
                members.append((field, member))
        return members

    def _by_other_name(self, struct: Field, key: str, node: Node, path: FieldPath) -> Field | None:
        if not path and fold(key) in map(fold, HEADER_KEYS):
            return None
        release = self._schema.release
        renamed = INTERNAL_NAMES if self._dialect.internal else {}
        for name, field in struct.fields.items():
            if fold(key) == fold(renamed.get(name, name)):
                if key != renamed.get(name):
                    used = self._dialect.drop_in
                    self.findings.append(diagnoses.wrong_case(path, key, name, node.origin, used))
                return field if self._dialect.drop_in else None
            if fold(key) == fold(name):
                self.findings.append(diagnoses.renamed(name, renamed[name], node.origin, release))
                return None
        thorough = len(self.findings) < diagnoses.MAX_SUGGESTIONS
        finding = diagnoses.unknown_field(self._schema, struct, path, key, node.origin, thorough)
        self.findings.append(finding)
        return None

    def _value(self, field: Field, node: Node, path: FieldPath, earlier: Any = None) -> Any:
        """A whole value. Go decodes onto `earlier`, so what `node` leaves out stays as it was."""
        if node.value is None and field.kind != "duration":
            return _zero(field) if earlier is None or _is_nullable(field) else earlier
        if field.kind == "list" and field.element and isinstance(node.value, list):
            return self._list(field.element, node, path, earlier or [])
        if field.kind == "map" and field.element and isinstance(node.value, dict):
            entries = {
                key: self._value(field.element, entry, (*path, key))
                for key, entry in self._entries(node)
                if entry.value is not None or not self._dialect.drop_in
            }
            return _unless_wrong(dict(sorted({**(earlier or {}), **entries}.items())))
        if field.kind == "struct" and isinstance(node.value, dict):
            return self._item(field, node, path, earlier or _zero(field))
        try:
            return self._scalar(field, node, path)
        except ValueError as error:
            return self._wrong(field, node, path, str(error))

    def _list(self, element: Field, node: Node, path: FieldPath, earlier: list[Any]) -> Any:
        if self._dialect.merge_patch:
            earlier = []
        items = [
            self._value(element, item, (*path, str(i)), earlier[i] if i < len(earlier) else None)
            for i, item in enumerate(node.value)
        ]
        return _WRONG if any(item is _WRONG for item in items) else items

    def _item(self, struct: Field, node: Node, path: FieldPath, earlier: dict[str, Any]) -> Any:
        item = dict(earlier)
        for field, member in self._members(struct, node, path):
            name = field.path[-1]
            if member.value is not None or not self._dialect.drop_in:
                item[name] = self._value(field, member, (*path, name), item.get(name))
        shown = [n for n, field in struct.fields.items() if item.get(n) or not field.omit_empty]
        return _unless_wrong({name: item[name] for name in shown})

    def _scalar(self, field: Field, node: Node, path: FieldPath) -> Any:
        value, kind = node.value, field.kind
        if type(value) is str:
            if not field.secret and PLACEHOLDER.search(value) and kind == "string":
                self.findings.append(diagnoses.placeholder(path, node.origin))
            return _from_text(kind, value)
        if type(value) is bool and kind == "bool":
            return value
        if type(value) not in (int, float):
            raise ValueError
        if kind == "quantity":
            return canonical_quantity(str(value).replace("e-0", "e-"))
        # A drop-in's JSON is written out again before it is decoded, which turns 5.0 into 5.
        if value == int(value) and (self._dialect.drop_in or kind == "float64"):
            value = int(value)
        if kind == "float64":
            return value
        if type(value) is not int or kind not in _RANGES:
            raise ValueError
        if value not in _RANGES[kind]:
            raise ValueError(f"{value} is not from {_RANGES[kind][0]} to {_RANGES[kind][-1]}")
        return value

    def _wrong(self, field: Field, node: Node, path: FieldPath, reason: str = "") -> object:
        self.findings.append(diagnoses.wrong_type(field, path, node, reason))
        return _WRONG


def _from_text(kind: str, text: str) -> str:
    if kind == "string":
        return text
    if kind in ("duration", "duration-or-int"):
        return format_duration(parse_duration(text))
    if kind == "quantity":
        return canonical_quantity(text.strip(" "))
    if kind == "time" and _RFC_3339.fullmatch(text):
        try:
            moment = datetime.datetime.fromisoformat(text).astimezone(datetime.UTC)
        except OverflowError:
            raise ValueError from None
        return moment.replace(microsecond=0, tzinfo=None).isoformat() + "Z"
    raise ValueError


def _is_nullable(field: Field) -> bool:
    return field.pointer or field.element is not None


def _zero(field: Field) -> Any:
    if field.kind == "struct":
        return {name: _zero(child) for name, child in field.fields.items() if not child.omit_empty}
    return ZEROS.get(field.kind)


def _unless_wrong(members: dict[str, Any]) -> Any:
    return _WRONG if any(value is _WRONG for value in members.values()) else members
