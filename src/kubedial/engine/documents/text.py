"""Decodes a file's bytes into text, and suggests a fix when that text does not parse."""

import re

import yaml

from kubedial.engine.documents.tree import MAX_BYTES, DocumentError
from kubedial.engine.findings import Origin
from kubedial.engine.layers import File

PLACEHOLDER = re.compile(
    r"\{\{|\{%|%\{|<%|\$\{|\$\(|\$[A-Z][A-Z_\d]+\b|<[A-Za-z][\w .-]*>"
    r"|__[A-Z][A-Z_]*__|@[A-Z][A-Z_]+@|%[A-Z][A-Z_]{2,}%|\b(?:CHANGE|REPLACE)_?ME\b"
)
"""Matches what templates and manuals leave to be filled in."""

PLACEHOLDER_FIX = "This looks like a template's placeholder. Fill it in, or render the template."

COMMENT_FIX = "Remove the comment: JSON has none, and YAML's start with #."

_ENCODING_FIX = "Save it as UTF-8 text. UTF-16 is read only if it starts with a byte-order mark."
_DIRECTORY_FIX = "Name a file. To read a directory of drop-ins, use --config-dir."

_CAUSES = (
    (PLACEHOLDER.pattern, PLACEHOLDER_FIX),
    (r"^(<{7}|={7}|>{7})", "Resolve the merge conflict, and remove its markers."),
    (r"^\s*```", "Remove the Markdown fence around the configuration."),
    (r"^\s*(//|/\*)", COMMENT_FIX),
    (r"^\s*--[a-z]", "This is a flag. Write its field, or pass a file of flags with --flags-file."),
    (r"\r.", "End each line with a line feed, not only with a carriage return."),
    (r"^ *\t", "Indent with spaces: YAML forbids tabs."),
    ("[\xa0\u200b\u3000]", "Replace the no-break or invisible space with a plain one."),
    ("[\u2018\u2019\u201c\u201d]", "Replace the typographic quotes with plain ones."),
    ("\ufeff", "Remove the byte-order mark: one may only stand at the very start of the file."),
)


class _Decoder(yaml.reader.Reader):
    """PyYAML's decoder, which knows the same encodings as Go's YAML reader."""

    # Other control characters are left to the parsers, because JSON allows some of them.
    NON_PRINTABLE = re.compile("\0")  # type: ignore[misc]


def read_text(file: File) -> str:
    """Decode a file that is UTF-8, or UTF-16 with a byte-order mark. The mark is removed."""
    whole = Origin("file", file.path)
    if file.unreadable:
        is_directory = "is a directory" in file.unreadable
        fix = _DIRECTORY_FIX if is_directory else "Check the path, and that you may read the file."
        raise DocumentError(whole, f"cannot be read: {file.unreadable}", fix, "file-unreadable")
    if len(file.content) > MAX_BYTES:
        problem = f"the file is larger than kubedial's limit of {MAX_BYTES >> 20} MiB"
        raise DocumentError(whole, problem, "Check that this is the right file.", "file-limit")
    try:
        text: str = _Decoder(file.content).buffer
    except yaml.reader.ReaderError as error:
        if error.encoding == "unicode":  # The bytes did decode, and the text holds a NUL.
            where = whole
            problem = "the file has NUL bytes: it is binary, UTF-32, or UTF-16 without a mark"
        else:
            where = Origin("file", file.path, file.content.count(b"\n", 0, error.position) + 1)
            problem = "the file has a byte that is not valid in UTF-8 or UTF-16 text"
        raise DocumentError(where, problem, _ENCODING_FIX, "file-encoding") from None
    return text.removeprefix("\ufeff").removesuffix("\0")  # The decoder appends a NUL.


def locate(path: str, text: str, index: int) -> Origin:
    return Origin("file", path, text.count("\n", 0, index) + 1, index - text.rfind("\n", 0, index))


def suggest_fix(text: str, origin: Origin, otherwise: str) -> str:
    """Return the fix for a common mistake on this line or the one before, or else `otherwise`."""
    line = origin.line or 1
    for suspect in reversed(text.split("\n", line)[max(line - 2, 0) : line]):
        for pattern, fix in _CAUSES:
            if re.search(pattern, suspect):
                return fix
    return otherwise
