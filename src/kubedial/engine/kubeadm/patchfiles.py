"""Which files of a patches folder kubeadm applies to the kubelet, in what order, and as what."""

import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple

from kubedial.engine.diagnoses import nearest
from kubedial.engine.documents import Document, DocumentError, Node, read_text
from kubedial.engine.documents.text import byte_order_mark
from kubedial.engine.documents.yaml_reader import read_yaml
from kubedial.engine.findings import Finding, Origin
from kubedial.engine.kubeadm import PATCH_SUFFIXES
from kubedial.engine.layers import DropInFolder, File, Skipped
from kubedial.engine.merging import walk_order

TARGET = "kubeletconfiguration"
MAX_PATCHES = 1000
"""Documents in one folder, and operations in one document."""

_OTHER_TARGETS = (
    "etcd",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "corednsdeployment",
)
_TYPES = ("strategic", "merge", "json")
_NAME = re.compile(rf"({'|'.join((TARGET, *_OTHER_TARGETS))})[^.+\n]*(\+)?({'|'.join(_TYPES)})?")
_NAMING = f"Name it {TARGET}[suffix][+strategic|+merge|+json].yaml, or .json."


class Patch(NamedTuple):
    type: str
    document: Document


class PatchFolder(NamedTuple):
    files: list[File]
    """Those for the kubelet, in the order in which they apply."""
    patches: list[Patch]
    skipped: list[Skipped]
    findings: list[Finding]


def patch_error(origin: Origin, problem: str, fix: str) -> DocumentError:
    return DocumentError(origin, f"kubeadm stops at this patch: {problem}", fix, "patch-failed")


def too_many(origin: Origin, what: str) -> DocumentError:
    problem = f"there are more than {MAX_PATCHES:,} {what}, which is past kubedial's limit"
    return DocumentError(origin, problem, "Merge them into fewer.", "file-limit")


def read_patch_folder(folder: DropInFolder) -> PatchFolder:
    """A fault in a patch for another target is reported too, since it stops kubeadm as well."""
    found = PatchFolder([], [], [], [])
    files = [*folder.files, *(File(entry.path) for entry in folder.skipped)]
    if folder.unreadable or any(file.path == folder.path for file in files):
        found.findings.append(_unusable(folder))
        return found
    for file in sorted(files, key=walk_order):
        if reason := _why_skipped(file):
            found.skipped.append(Skipped(file.path, reason))
            found.findings.append(_skipped(file, reason))
            continue
        try:
            target, patches = _read(file, room=MAX_PATCHES - len(found.patches))
        except DocumentError as error:
            found.findings.append(error.finding)
            found.files.append(file)
            continue
        if target == TARGET:
            found.files.append(file)
            found.patches.extend(patches)
    return found


def _why_skipped(file: File) -> str:
    name = posixpath.basename(file.path)
    if not name.endswith(PATCH_SUFFIXES):
        return f"its name does not end in {' or '.join(PATCH_SUFFIXES)}"
    match = _NAME.match(name)
    if not match:
        return f"its name does not start with {TARGET}, or with another target"
    has_bad_type = match[2] and not match[3]
    return "" if file.content or file.unreadable or has_bad_type else "it is empty"


def _read(file: File, room: int) -> tuple[str, list[Patch]]:
    name = posixpath.basename(file.path)
    match = _NAME.match(name)
    assert match
    if match[2] and not match[3]:
        near = nearest(name[match.end() :].partition(".")[0], _TYPES)
        fix = f"Did you mean +{near}?" if near else _NAMING
        raise patch_error(Origin("file", file.path), "no patch type follows the + in its name", fix)
    read_text(file, "replace")  # For what is wrong with the file as a whole.
    patches: list[Patch] = []
    for line, chunk in _chunks(file):
        if len(patches) == room:
            raise too_many(Origin("file", file.path, line), "patches")
        # Blank lines in the place of all that went before keep the line numbers true.
        text = read_text(File(file.path, b"\n" * (line - 1) + chunk))
        nothing = Document(Node(None, Origin("file", file.path, line)))
        patches.append(Patch(match[3] or "strategic", next(read_yaml(file.path, text), nothing)))
    return match[1], patches


def _chunks(file: File) -> Iterator[tuple[int, bytes]]:
    """kubeadm cuts the bytes at `---` and trims each piece, before any parser sees them."""
    start, lines = 1, list[bytes]()
    is_utf8 = byte_order_mark(file.content)[1] == "utf-8"
    for number, line in enumerate([*file.content.split(b"\n"), b"---"], 1):
        is_separator = line.startswith(b"---")
        if is_separator and line[3:].strip()[:1] not in (b"", b"#"):
            where = Origin("file", file.path, number)
            raise patch_error(where, "text follows `---`", "Move it to the next line.")
        if not (is_separator and lines):
            lines.append(line.removesuffix(b"\r") if is_utf8 else line)
            continue
        chunk = b"\n".join(lines)
        if trimmed := chunk.strip():
            yield start + chunk.count(b"\n", 0, chunk.index(trimmed)), trimmed
        start, lines = number + 1, []


def _skipped(file: File, reason: str) -> Finding:
    return Finding(
        rule="patch-skipped",
        severity="warning",
        message=f"kubeadm passes over {posixpath.basename(file.path)}: {reason}",
        fix="Delete it." if reason == "it is empty" else _NAMING,
        origin=Origin("file", file.path),
    )


def _unusable(folder: DropInFolder) -> Finding:
    reason = folder.unreadable or "it is a file or a symbolic link, and kubeadm wants a folder"
    return Finding(
        rule="file-unreadable",
        severity="error",
        message=f"the patches folder cannot be read: {reason}",
        fix="Give --patches the folder that holds the patches.",
        origin=Origin("file", folder.path),
    )
