"""Takes EC2 user data apart: base64, gzip and the parts of a MIME message."""

import base64
import contextlib
import re
import zlib
from typing import NamedTuple

from kubedial.engine.documents import DocumentError, DocumentNode, read_text
from kubedial.engine.documents.embedded import locate_within
from kubedial.engine.documents.tree import MAX_BYTES
from kubedial.engine.findings import Origin
from kubedial.engine.layers import File

_BASE64 = re.compile(r"\s*+[A-Za-z0-9+/\r\n]{24,}+=?=?\s*+")
_MULTIPART = re.compile(r"(?im)^[ \t]*+content-type:\s*+multipart/")
_HEADER = re.compile(r"[ \t]*+(MIME-Version|Content-Type|From)\b", re.IGNORECASE)
_GZIP_MARK = b"\x1f\x8b"


class Part(NamedTuple):
    media_type: str
    body: DocumentNode
    """A string."""


def as_string(path: str, text: str) -> DocumentNode:
    """Return a whole file as a string whose lines are the file's."""
    return DocumentNode(text, Origin("file", path), text_origin=Origin("file", path, 1, 1))


def decompress(content: bytes) -> bytes:
    """Return what is in gzip, up to just past the size limit. Anything else stays as it is."""
    if content.startswith(_GZIP_MARK):
        with contextlib.suppress(zlib.error):
            return zlib.decompressobj(wbits=31).decompress(content, MAX_BYTES + 1)
    return content


def unpack(string: DocumentNode) -> DocumentNode:
    """Return the text that is in base64, and perhaps gzip too. Any other string stays as it is."""
    if not _BASE64.fullmatch(string.value):
        return string
    try:
        content = decompress(base64.b64decode(string.value))
        return DocumentNode(read_text(File(string.origin.source, content)), string.origin)
    except (ValueError, DocumentError):
        return string


def is_multipart(text: str) -> bool:
    """Return True if the text is meant as a MIME message with parts, even if it is malformed."""
    first = next((line for line in text.splitlines() if line.strip()[:1] not in ("", "#")), "")
    return bool(_HEADER.match(first) and _MULTIPART.search(text))


def split_parts(string: DocumentNode, strict_type: str) -> list[Part]:
    """Return the parts of a MIME message. Raise if it is malformed.

    cloud-init forgives an open last part. The reader of parts of `strict_type` does not.
    """
    import email.errors  # Slow to import, and few files need it.
    import email.parser

    text: str = string.value
    try:
        message = email.parser.Parser().parsestr(text)
    except RecursionError:
        raise _malformed(string, "its parts are nested too deep", "Use one level.") from None
    if message.get_content_maintype() != "multipart":
        fix = "Put the MIME headers on the first lines, with no indentation and nothing before."
        raise _malformed(string, "it does not start with its headers", fix)
    if not message.is_multipart():
        fix = "Start each part with a line of two dashes and the boundary that Content-Type names."
        raise _malformed(string, "no line has its boundary", fix)
    boundary = f"--{message.get_boundary()}"
    is_open = any(isinstance(d, email.errors.CloseBoundaryNotFoundDefect) for d in message.defects)
    # Go's reader takes a last boundary without the closing dashes for the end.
    if is_open and strict_type in text and not text.rstrip().endswith(boundary):
        fix = f"End it with the line {boundary[:80]}--"
        raise _malformed(string, "its last part is never closed", fix)
    parts, searched = [], 0
    for part in message.walk():
        if isinstance(body := part.get_payload(), str):
            start = text.find(body, searched)
            searched = max(searched, start + len(body))
            at = locate_within(string, Origin("file", "", text.count("\n", 0, start) + 1, 1))
            node = DocumentNode(body, at, text_origin=string.text_origin and at)
            parts.append(Part(part.get_content_type(), unpack(node)))
    return parts


def _malformed(string: DocumentNode, why: str, fix: str) -> DocumentError:
    return DocumentError(string.origin, f"the MIME user data is malformed: {why}", fix)
