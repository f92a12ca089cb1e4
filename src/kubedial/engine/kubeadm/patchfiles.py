"""Reads a patches directory as kubeadm does: which files apply, in what order, and as what type."""

import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple

from kubedial.engine.documents import Document, DocumentError, DocumentNode, read_text
from kubedial.engine.documents.yaml_reader import read_yaml
from kubedial.engine.findings import Finding, Origin
from kubedial.engine.kubeadm import PATCH_SUFFIXES
from kubedial.engine.layers import DropInFolder, File, Skipped
from kubedial.engine.loading.merging import walk_order
from kubedial.engine.words import find_nearest

TARGET = "kubeletconfiguration"
MAX_PATCHES = 1000
"""The limit on documents in one directory, and on operations in one document."""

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


class PatchDirectory(NamedTuple):
    files: list[File]
    """The files for the kubelet, in the order in which they apply."""
    patches: list[Patch]
    skipped: list[Skipped]
    findings: list[Finding]


def patch_error(origin: Origin, problem: str, fix: str) -> DocumentError:
    return DocumentError(origin, f"kubeadm stops at this patch: {problem}", fix, "patch-failed")


def too_many_error(origin: Origin, what: str) -> DocumentError:
    problem = f"there are more {what} than kubedial's limit of {MAX_PATCHES:,}"
    return DocumentError(origin, problem, "Merge them into fewer.", "file-limit")


def read_patch_directory(directory: DropInFolder) -> PatchDirectory:
    """Read the kubelet's patches. A broken patch for another target stops kubeadm too."""
    found = PatchDirectory([], [], [], [])
    files = [*directory.files, *(File(entry.path) for entry in directory.skipped)]
    if directory.unreadable or any(file.path == directory.path for file in files):
        found.findings.append(_unusable_directory(directory))
        return found
    for file in sorted(files, key=walk_order):
        if reason := _skip_reason(file):
            found.skipped.append(Skipped(file.path, reason))
            message = f"kubeadm ignores {posixpath.basename(file.path)}: {reason}"
            fix = "Delete it." if reason == "it is empty" else _NAMING
            where = Origin("file", file.path)
            found.findings.append(Finding.warning("patch-skipped", message, fix, where))
            continue
        try:
            target, patches = _read_patches(file, room=MAX_PATCHES - len(found.patches))
        except DocumentError as error:
            found.findings.append(error.finding)
            found.files.append(file)
            continue
        if target == TARGET:
            found.files.append(file)
            found.patches.extend(patches)
    return found


def _skip_reason(file: File) -> str:
    name = posixpath.basename(file.path)
    if not name.endswith(PATCH_SUFFIXES):
        return f"its name does not end in {' or '.join(PATCH_SUFFIXES)}"
    match = _NAME.match(name)
    if not match:
        return f"its name does not start with {TARGET}, or with another target"
    has_bad_type = match[2] and not match[3]
    return "" if file.content or file.unreadable or has_bad_type else "it is empty"


def _read_patches(file: File, room: int) -> tuple[str, list[Patch]]:
    name = posixpath.basename(file.path)
    match = _NAME.match(name)
    assert match
    if match[2] and not match[3]:
        near = find_nearest(name[match.end() :].partition(".")[0], _TYPES)
        fix = f"Did you mean +{near}?" if near else _NAMING
        raise patch_error(Origin("file", file.path), "no patch type follows the + in its name", fix)
    read_text(file)  # Raises if the file is unreadable, too large or wrongly encoded.
    patches: list[Patch] = []
    for line, chunk in _split_documents(file):
        if len(patches) == room:
            raise too_many_error(Origin("file", file.path, line), "patches")
        # Blank lines in place of the earlier documents keep the line numbers right.
        text = read_text(File(file.path, b"\n" * (line - 1) + chunk))
        nothing = Document(DocumentNode(None, Origin("file", file.path, line)))
        patches.append(Patch(match[3] or "strategic", next(read_yaml(file.path, text), nothing)))
    return match[1], patches


def _split_documents(file: File) -> Iterator[tuple[int, bytes]]:
    """Yield each document and its line. kubeadm splits and trims bytes, before it decodes them."""
    start, lines = 1, list[bytes]()
    for number, line in enumerate([*file.content.split(b"\n"), b"---"], 1):
        is_separator = line.startswith(b"---")
        if is_separator and line[3:].strip()[:1] not in (b"", b"#"):
            where = Origin("file", file.path, number)
            raise patch_error(where, "text follows `---`", "Move it to the next line.")
        if not (is_separator and lines):
            lines.append(line.removesuffix(b"\r"))
            continue
        chunk = b"\n".join(lines)
        if trimmed := chunk.strip():
            yield start + chunk.count(b"\n", 0, chunk.index(trimmed)), trimmed
        start, lines = number + 1, []


def _unusable_directory(directory: DropInFolder) -> Finding:
    reason = directory.unreadable or "kubeadm needs a directory, not a file or a symbolic link"
    message = f"the patches directory cannot be read: {reason}"
    fix = "Pass the directory that holds the patches to --patches."
    return Finding.error("file-unreadable", message, fix, Origin("file", directory.path))


def find_patch_type(path: str) -> str | None:
    """Return the type of the kubelet's patch that has this name, or None if it is not one."""
    match = _NAME.match(posixpath.basename(path))
    if not (match and match[1] == TARGET and path.endswith(PATCH_SUFFIXES)):
        return None
    return match[3] or (None if match[2] else _TYPES[0])
