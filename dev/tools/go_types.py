"""Reads a struct's JSON fields from the type information that Go links into every binary.

No flag makes a kubelet list its fields, let alone say which are pointers. This does, for x86-64.
"""

import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_SCALARS = {1: "bool", 5: "int32", 6: "int64", 10: "uint32", 14: "float64", 24: "string"}
_MAP, _POINTER, _SLICE = 21, 22, 23

# Structs that write themselves as one JSON value, known by the names of their Go fields.
_SCALAR_STRUCTS = {
    ("Duration",): "duration",
    ("Duration", "SerializeAsString"): "duration-or-int",
    ("Time",): "time",
    ("Quantity",): "quantity",
    ("i", "d", "s", "Format"): "quantity",
}

_KIND_OFFSET = 23
_DETAILS_OFFSET = 48
_MEMBER_SIZE = 24
_LOAD_SEGMENT, _RELA_SECTION, _RELATIVE_RELOCATION = 1, 4, 8


class JsonField(NamedTuple):
    name: str
    """Dotted, with `[]` after a list."""
    type: str
    omit_empty: bool


class _Member(NamedTuple):
    name: str
    tag: str
    type_address: int


def json_fields(binary: Path, second_name: str, second_tag: str) -> list[JsonField]:
    """Return the fields of the struct whose second member has this name and tag."""
    image = _Image(binary)
    encoded = b"".join(bytes([len(text)]) + text.encode() for text in (second_name, second_tag))
    name_address = image.memory.index(encoded) - 1
    members_address = image.pointer_to(name_address) - _MEMBER_SIZE
    type_address = image.pointer_to(members_address) - 8 - _DETAILS_OFFSET
    return list(image.fields(image.members(type_address)[1:], ""))


class _Image:
    """The binary as it is laid out in memory."""

    def __init__(self, binary: Path) -> None:
        elf = binary.read_bytes()
        segments_at, sections_at = struct.unpack_from("<QQ", elf, 0x20)
        segments, _, sections = struct.unpack_from("<HHH", elf, 0x38)
        self.memory = bytearray()
        for index in range(segments):
            kind, _, at, address, _, size = struct.unpack_from(
                "<II4Q", elf, segments_at + 56 * index
            )
            if kind == _LOAD_SEGMENT:
                self.memory += bytes(address - len(self.memory)) + elf[at : at + size]
        for index in range(sections):
            _, kind, _, _, at, size = struct.unpack_from("<II4Q", elf, sections_at + 64 * index)
            if kind == _RELA_SECTION:
                self._relocate(elf[at : at + size])

    def _relocate(self, table: bytes) -> None:
        for address, kind, target in struct.iter_unpack("<QQq", table):
            if kind == _RELATIVE_RELOCATION:
                struct.pack_into("<q", self.memory, address, target)

    def word(self, address: int) -> int:
        return int.from_bytes(self.memory[address : address + 8], "little")

    def pointer_to(self, address: int) -> int:
        # From the end, because the relocation table holds a copy and comes earlier.
        return self.memory.rindex(address.to_bytes(8, "little"))

    def text(self, address: int) -> tuple[str, int]:
        """Return a string that follows its length, a varint, and the address after it."""
        length, start = self.memory[address], address + 1
        if length >= 128:
            length, start = length - 128 + (self.memory[start] << 7), start + 1
        return self.memory[start : start + length].decode(), start + length

    def members(self, struct_address: int) -> list[_Member]:
        first = self.word(struct_address + _DETAILS_OFFSET + 8)
        count = self.word(struct_address + _DETAILS_OFFSET + 16)
        members = []
        for address in range(first, first + count * _MEMBER_SIZE, _MEMBER_SIZE):
            flags_at = self.word(address)
            name, tag_at = self.text(flags_at + 1)
            tag = self.text(tag_at)[0] if self.memory[flags_at] & 2 else ""
            members.append(_Member(name, tag, self.word(address + 8)))
        return members

    def describe(self, address: int) -> tuple[str, list[_Member]]:
        """Return a type's name, and the members of the struct that it is or holds."""
        kind = self.memory[address + _KIND_OFFSET] & 31
        if kind in _SCALARS:
            return _SCALARS[kind], []
        if kind in (_MAP, _POINTER, _SLICE):
            prefix = {_MAP: "map[string]", _POINTER: "*", _SLICE: "[]"}[kind]
            name, members = self.describe(self.word(address + _DETAILS_OFFSET + 8 * (kind == _MAP)))
            return prefix + name, members
        members = self.members(address)
        scalar = _SCALAR_STRUCTS.get(tuple(member.name for member in members))
        return (scalar, []) if scalar else ("struct", members)

    def fields(self, members: list[_Member], prefix: str) -> Iterator[JsonField]:
        for member in members:
            tag = re.search(r'json:"([^",]*)([^"]*)"', member.tag)
            key, options = tag.groups() if tag else ("", "")
            go_type, inner = self.describe(member.type_address)
            if not key:
                yield from self.fields(inner, prefix)
                continue
            # To Go's encoder a struct is never empty, whatever its tag says.
            is_struct = go_type in ("struct", *_SCALAR_STRUCTS.values())
            yield JsonField(prefix + key, go_type, "omitempty" in options and not is_struct)
            yield from self.fields(inner, f"{prefix}{key}{'[]' * go_type.startswith('[]')}.")
