"""Decodes a document into a draft as Go's JSON decoder does, but reports every fault."""

import datetime
import re
from typing import Any, NamedTuple

from kubedial.engine.documents import DocumentNode
from kubedial.engine.documents.text import PLACEHOLDER
from kubedial.engine.effective import Setting
from kubedial.engine.findings import FieldPath, Finding
from kubedial.engine.loading import decode_messages
from kubedial.engine.loading.draft import Draft
from kubedial.engine.scalars import canonical_quantity, format_duration, parse_duration
from kubedial.engine.schema import ZEROS, Field, Schema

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
_REJECTED = object()


class Dialect(NamedTuple):
    """The ways in which the kubelet's passes of decoding differ."""

    drop_in: bool = False
    """Letter case is ignored, keys apply in sorted order, and null unsets a field."""
    internal: bool = False
    """The target is the internal struct, which has names of its own."""
    merge_patch: bool = False
    """A list replaces an earlier one, and null removes a map's entry. Go's decoder does neither."""
    raw_json: bool = False
    """The text is decoded as written, so every value of a repeated key applies in turn."""


def fold(name: str) -> str:
    """Return a name in the form that Go compares when it ignores case."""
    return name.lower().replace("\N{LATIN SMALL LETTER LONG S}", "s")


def decode(root: DocumentNode, draft: Draft, schema: Schema, dialect: Dialect) -> list[Finding]:
    """Write the mapping `root` into `draft`, leaving out what is of the wrong type."""
    decoder = _Decoder(draft, schema, dialect)
    decoder.decode_struct(schema.root, root)
    return decoder.findings


class _Decoder:
    def __init__(self, draft: Draft, schema: Schema, dialect: Dialect) -> None:
        self._draft, self._schema, self._dialect = draft, schema, dialect
        self.findings: list[Finding] = []

    def decode_struct(self, struct: Field, node: DocumentNode) -> None:
        if struct.pointer:
            self._draft.maps.setdefault(struct.path, {})
        for field, member in self._match_members(struct, node, struct.path):
            self._assign(field, member)

    def _assign(self, field: Field, node: DocumentNode) -> None:
        draft, path = self._draft, field.path
        if node.value is None and (self._dialect.drop_in or _is_nullable(field)):
            draft.remove(field, node.origin)
        elif node.value is None and field.kind != "duration":
            return
        elif field.kind not in ("struct", "map"):
            value = self._decode_value(field, node, path, draft.get(*path))
            if value is not _REJECTED:
                draft.set(path, value, node.origin)
        elif not isinstance(node.value, dict):
            self._reject(field, node, path)
        elif field.element:
            self._decode_map(path, field.element, node)
        else:
            self.decode_struct(field, node)

    def _decode_map(self, path: FieldPath, element: Field, node: DocumentNode) -> None:
        self._draft.maps.setdefault(path, {})
        if not node.value and not self._dialect.drop_in:
            self._draft.record(path, Setting({}, node.origin))
        for key, entry in self._entries(node):
            if PLACEHOLDER.search(key) and not element.secret:
                self.findings.append(decode_messages.placeholder(path, entry.origin))
            if entry.value is None and self._dialect.merge_patch:
                self._draft.remove_entry(path, key, entry.origin)
            elif (value := self._decode_value(element, entry, (*path, key))) is not _REJECTED:
                self._draft.set_entry(path, key, value, entry.origin)

    def _entries(self, node: DocumentNode) -> list[tuple[str, DocumentNode]]:
        if self._dialect.drop_in:
            return sorted(node.value.items())
        if self._dialect.raw_json:
            return [(k, each) for k, last in node.value.items() for each in last.with_shadowed()]
        return list(node.value.items())

    def _match_members(
        self, struct: Field, node: DocumentNode, path: FieldPath
    ) -> list[tuple[Field, DocumentNode]]:
        """Return the members of `node` that Go finds a field for, each with that field."""
        members = []
        for key, member in self._entries(node):
            field = struct.fields.get(key)
            if field is None or (self._dialect.internal and key in INTERNAL_NAMES):
                field = self._match_inexactly(struct, key, member, path)
            if field:
                members.append((field, member))
        return members

    def _match_inexactly(
        self, struct: Field, key: str, node: DocumentNode, path: FieldPath
    ) -> Field | None:
        """Return the field for a key that is not exactly a field's name, and warn of the key."""
        folded = fold(key)
        if not path and folded in map(fold, HEADER_KEYS):
            return None
        warn, origin, drop_in = self.findings.append, node.origin, self._dialect.drop_in
        renamed = INTERNAL_NAMES if self._dialect.internal else {}
        for name, field in struct.fields.items():
            if folded == fold(renamed.get(name, name)):
                if key != renamed.get(name):
                    warn(decode_messages.wrong_case(path, key, name, origin, drop_in))
                return field if drop_in else None
            if folded == fold(name):
                warn(decode_messages.renamed(name, renamed[name], origin, self._schema.release))
                return None
        suggest = len(self.findings) < decode_messages.MAX_SUGGESTIONS
        warn(decode_messages.unknown_field(self._schema, struct, path, key, origin, suggest))
        return None

    def _decode_value(
        self, field: Field, node: DocumentNode, path: FieldPath, earlier: Any = None
    ) -> Any:
        """Return a whole value. Go decodes onto `earlier`, so what `node` leaves out is kept."""
        if node.value is None and field.kind != "duration":
            return _zero(field) if earlier is None or _is_nullable(field) else earlier
        if field.kind == "list" and field.element and isinstance(node.value, list):
            return self._decode_list(field.element, node, path, earlier or [])
        if field.kind == "map" and field.element and isinstance(node.value, dict):
            entries = {
                key: self._decode_value(field.element, entry, (*path, key))
                for key, entry in self._entries(node)
                if entry.value is not None or not self._dialect.drop_in
            }
            return _unless_rejected(dict(sorted({**(earlier or {}), **entries}.items())))
        if field.kind == "struct" and isinstance(node.value, dict):
            return self._decode_item(field, node, path, earlier or _zero(field))
        try:
            return self._decode_scalar(field, node, path)
        except ValueError as error:
            return self._reject(field, node, path, str(error))

    def _decode_list(
        self, element: Field, node: DocumentNode, path: FieldPath, earlier: list[Any]
    ) -> Any:
        by_index = {} if self._dialect.merge_patch else dict(enumerate(earlier))
        items = [
            self._decode_value(element, item, (*path, str(index)), by_index.get(index))
            for index, item in enumerate(node.value)
        ]
        return _REJECTED if any(item is _REJECTED for item in items) else items

    def _decode_item(
        self, struct: Field, node: DocumentNode, path: FieldPath, earlier: dict[str, Any]
    ) -> Any:
        item = dict(earlier)
        for field, member in self._match_members(struct, node, path):
            name = field.path[-1]
            if member.value is not None or not self._dialect.drop_in:
                item[name] = self._decode_value(field, member, (*path, name), item.get(name))
        shown = [n for n, field in struct.fields.items() if item.get(n) or not field.omit_empty]
        return _unless_rejected({name: item[name] for name in shown})

    def _decode_scalar(self, field: Field, node: DocumentNode, path: FieldPath) -> Any:
        value, kind = node.value, field.kind
        if type(value) is str:
            if not field.secret and PLACEHOLDER.search(value) and kind == "string":
                self.findings.append(decode_messages.placeholder(path, node.origin))
            return _parse_text(kind, value)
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

    def _reject(
        self, field: Field, node: DocumentNode, path: FieldPath, reason: str = ""
    ) -> object:
        self.findings.append(decode_messages.wrong_type(field, path, node, reason))
        return _REJECTED


def _parse_text(kind: str, text: str) -> str:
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


def _unless_rejected(members: dict[str, Any]) -> Any:
    return _REJECTED if any(value is _REJECTED for value in members.values()) else members
