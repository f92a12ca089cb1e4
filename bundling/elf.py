"""Strips 64-bit little-endian ELF files, for any machine and without binutils. Pure."""

import struct

ELF_MAGIC = b"\x7fELF"


def strip_program(program: bytes) -> bytes:
    """Return only what the loader maps, without symbols, debug information and section table."""
    (table,) = struct.unpack_from("<Q", program, 0x20)  # e_phoff
    entry_size, entries = struct.unpack_from("<HH", program, 0x36)  # e_phentsize, e_phnum
    end = max(
        sum(struct.unpack_from("<8xQ16xQ", program, table + index * entry_size))  # offset + filesz
        for index in range(entries)
    )
    kept = bytearray(program[:end])
    struct.pack_into("<Q", kept, 0x28, 0)  # e_shoff
    struct.pack_into("<HH", kept, 0x3C, 0, 0)  # e_shnum, e_shstrndx
    return bytes(kept)
