"""Checks PEM files as Go reads them. What is in doubt passes, because a fault holds a node."""

import base64
import binascii
import re
import ssl
from typing import NamedTuple

# Go skips a block that does not start its line, or whose base64 is damaged.
_BLOCK = re.compile(
    rb"(?m)^-----BEGIN ([^\n]*?)-----[ \t\r]*\n((?:(?!-----BEGIN )[^\n]*\n)*?)"
    rb"-----END \1-----[ \t\r]*$"
)
_RESTORE = "Restore the file from its source."


class Problem(NamedTuple):
    what: str
    """Follows the file's name in a message."""
    fix: str = _RESTORE


class _Block(NamedTuple):
    label: bytes
    content: bytes
    has_headers: bool


def check_authorities(content: bytes) -> Problem | None:
    """Check a bundle of certificate authorities, in which one damaged certificate is fatal."""
    found = [
        b.content for b in _read_blocks(content) if b.label == b"CERTIFICATE" and not b.has_headers
    ]
    return _check_certificates(found) if found else _describe_absence(content, "certificate")


def check_certificate(content: bytes) -> Problem | None:
    """Check a chain of certificates, of which Go parses only the first."""
    found = [block.content for block in _read_blocks(content) if block.label == b"CERTIFICATE"]
    return _check_certificates(found[:1]) if found else _describe_absence(content, "certificate")


def check_key(content: bytes) -> Problem | None:
    key = next((b for b in _read_blocks(content) if b.label.endswith(b"PRIVATE KEY")), None)
    if key is None:
        return _describe_absence(content, "private key")
    if key.label.startswith(b"ENCRYPTED") or (key.has_headers and b"4,ENCRYPTED" in content):
        return Problem("holds an encrypted key", "Save it without a passphrase: openssl pkey")
    return (
        None if _is_whole(key.content) else Problem("holds a key that is damaged, or not for TLS")
    )


def _read_blocks(content: bytes) -> list[_Block]:
    blocks = []
    for label, body in _BLOCK.findall(content):
        encoded, headers = re.subn(rb"\A(?:[^\n:]*:[^\n]*\n)+", b"", body)
        try:
            decoded = base64.b64decode(b"".join(encoded.split()), validate=True)
        except binascii.Error:
            continue
        blocks.append(_Block(label, decoded, bool(headers)))
    return blocks


def _check_certificates(certificates: list[bytes]) -> Problem | None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    for number, certificate in enumerate(certificates, 1):
        try:
            context.load_verify_locations(cadata=certificate)
        except (ssl.SSLError, ValueError):
            which = f" (number {number})" if len(certificates) > 1 else ""
            return Problem(f"holds a damaged certificate{which}")
    return None


def _is_whole(der: bytes) -> bool:
    """Return True if the bytes start an ASN.1 sequence, and are as long as that says."""
    if len(der) < 2 or der[0] != 0x30:
        return False
    digits = max(der[1] - 0x80, 0)
    return len(der) >= 2 + digits + (int.from_bytes(der[2 : 2 + digits]) if digits else der[1])


def _describe_absence(content: bytes, wanted: str) -> Problem:
    text = content.strip()
    if not text:
        return Problem("is empty")
    if text.startswith(b"LS0tLS1CRUdJTi"):
        return Problem("holds PEM that is encoded in base64 once more", "Decode it: base64 -d")
    if text.startswith(b"\x30\x82"):
        return Problem("is in the binary DER format", "Convert it to PEM with openssl.")
    if any(label.decode("latin-1").lower().endswith(wanted) for label in _list_labels(content)):
        fix = "Start each line at the margin, with no byte-order mark, or restore the file."
        return Problem(f"holds a {wanted} that is cut off, indented or damaged", fix)
    if _list_labels(content):
        return Problem(f"holds PEM, but no {wanted}", "Check that the path names the right file.")
    return Problem(f"holds no {wanted} in PEM format", "Check that the path names the right file.")


def _list_labels(content: bytes) -> list[bytes]:
    return re.findall(rb"-----BEGIN ([A-Z0-9 ]+)-----", content)
