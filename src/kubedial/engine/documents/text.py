"""From a file's bytes to its text, and what to advise when that text does not parse."""

import codecs
import re

from kubedial.engine.documents.tree import MAX_BYTES, DocumentError
from kubedial.engine.findings import Origin
from kubedial.engine.layers import File

_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}

PLACEHOLDER = re.compile(r"\{\{|\{%|<%|\$\{|\$\(|^\$[A-Z_]+$|^<[\w .-]+>$|^__[A-Z_]+__$")
"""What templates and manuals leave for someone else to fill in."""

PLACEHOLDER_FIX = "This looks like a template's placeholder. Fill it in, or render the template."

_FOLDER_FIX = "Name a file. A folder of drop-ins goes after --config-dir."

_CAUSES = (
    (PLACEHOLDER.pattern, PLACEHOLDER_FIX),
    (r"^(<{7}|={7}|>{7})", "Resolve the merge conflict, and remove its markers."),
    (r"^\s*```", "Remove the Markdown fence around the configuration."),
    (r"^\s*(//|/\*)", "Remove the comment: JSON has none, and YAML's start with #."),
    (r"^ *\t", "Indent with spaces: YAML forbids tabs."),
    ("[\xa0\u200b\u3000]", "Replace the no-break or invisible space with a plain one."),
    ("[\u2018\u2019\u201c\u201d]", "Replace the typographic quotes with plain ones."),
    ("\ufeff", "Remove the byte-order mark: one may only stand at the very start of the file."),
)


def byte_order_mark(content: bytes) -> tuple[bytes, str]:
    """The mark that `content` starts with, if any, and its encoding."""
    return next((item for item in _MARKS.items() if content.startswith(item[0])), (b"", "utf-8"))


def read_text(file: File, errors: str = "strict") -> str:
    """UTF-8, or UTF-16 after a byte-order mark: the encodings that Go's YAML reader knows."""
    whole = Origin("file", file.path)
    if file.unreadable:
        is_folder = "folder" in file.unreadable
        fix = _FOLDER_FIX if is_folder else "Check the path, and that you may read the file."
        raise DocumentError(whole, f"cannot be read: {file.unreadable}", fix, "file-unreadable")
    if len(file.content) > MAX_BYTES:
        problem = f"the file is larger than {MAX_BYTES >> 20} MiB, which is past kubedial's limit"
        raise DocumentError(whole, problem, "Check that this is the right file.", "file-limit")
    mark, encoding = byte_order_mark(file.content)
    content = file.content.removeprefix(mark)
    try:
        text = content.decode(encoding, errors)
    except UnicodeDecodeError as error:
        line = content[: error.start].decode(encoding).count("\n") + 1
        problem = f"the byte 0x{content[error.start]:02x} is not valid {encoding.upper()}"
        where = Origin("file", file.path, line)
        raise DocumentError(where, problem, "Save the file as UTF-8.", "file-encoding") from None
    if errors == "strict" and "\0" in text[:4]:
        problem = "the file is binary, UTF-32, or UTF-16 without a byte-order mark"
        raise DocumentError(whole, problem, "Save the file as UTF-8.", "file-encoding")
    return text


def position(path: str, text: str, index: int) -> Origin:
    return Origin("file", path, text.count("\n", 0, index) + 1, index - text.rfind("\n", 0, index))


def likely_fix(text: str, origin: Origin, otherwise: str) -> str:
    """A parser often notices a fault one line late, so the line before is a suspect too."""
    line = origin.line or 1
    for suspect in reversed(text.split("\n", line)[max(line - 2, 0) : line]):
        for pattern, fix in _CAUSES:
            if re.search(pattern, suspect):
                return fix
    return otherwise
