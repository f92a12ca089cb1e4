"""Reads the mapping that the kubelet decodes from a file: the first document, with its header."""

import json
from typing import TYPE_CHECKING

from msgspec.structs import replace

from kubedial.engine.documents import read_first
from kubedial.engine.documents.tree import Document, DocumentError, DocumentNode, Duplicate
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.findings import Finding, Origin
from kubedial.engine.layers import File
from kubedial.engine.loading.decoding import HEADER_KEYS, fold

if TYPE_CHECKING:
    from kubedial.engine.loading.overlay import Overlay

API_VERSION = "kubelet.config.k8s.io/v1beta1"
KIND = "KubeletConfiguration"
HEADER = dict(zip(HEADER_KEYS, (API_VERSION, KIND), strict=True))
DEFAULT_CONFIG = File("<defaults>", json.dumps(HEADER).encode())
"""A --config file that sets nothing."""

_HEADER_FIX = f"Start the file with `apiVersion: {API_VERSION}` and `kind: {KIND}`."


class FoundConfig(File, frozen=True, kw_only=True):
    """A configuration that `discover` found in a file of any shape. It needs no header."""

    document: Document | None = None
    findings: tuple[Finding, ...] = ()
    """What is wrong with the header, or why there is no document."""
    overlay: "Overlay | None" = None
    """For a platform's file: its flags, and the base that the document is laid over."""
    flag_edits: tuple[tuple[str, str | None, int], ...] = ()
    """For a profile: the name, value and line of each entry of its `spec.flags`."""


def find_overlay(file: File | None) -> "Overlay | None":
    return file.overlay if isinstance(file, FoundConfig) else None


def read_layer(
    file: File, *, drop_in: bool, any_kind: bool = False
) -> tuple[Document | None, list[Finding]]:
    """Return the file's document, if it is a mapping worth decoding, and what is wrong with it."""
    if isinstance(file, FoundConfig):
        document, findings = file.document, list(file.findings)
    else:
        try:
            document, findings = _parse_layer(file, drop_in, any_kind)
        except DocumentError as error:
            return None, [error.finding]
    for duplicate in document.duplicates if document else ():
        if drop_in or not duplicate.merged:
            findings.append(_duplicate_key(duplicate, drop_in))
    return document, findings


def _parse_layer(
    file: File, drop_in: bool, any_kind: bool
) -> tuple[Document | None, list[Finding]]:
    document, ignored = read_first(file)
    if document is None or document.root.value is None:
        fix = _HEADER_FIX + (" Or delete it." if drop_in else "")
        problem = "the first document is empty" if ignored else "the file is empty"
        raise DocumentError(Origin("file", file.path), problem, fix, "file-empty")
    root = document.root
    if not isinstance(root.value, dict):
        problem = "the file is not a mapping of fields"
        raise DocumentError(root.origin, problem, _HEADER_FIX, "header-invalid")
    header = _find_header(root, drop_in)
    findings = _check_header_leniently(root, header) if any_kind else check_header(root, header)
    if ignored:
        message = "the kubelet reads only the first document of a file, and ignores this one"
        fix = "Merge the documents, or give each a drop-in of its own."
        findings.append(Finding.warning("document-ignored", message, fix, ignored))
    # The fields of some other kind of object would each be reported as unknown.
    kind = header["kind"].value if "kind" in header else None
    is_foreign = not any_kind and ("kubeletconfig" in root.value or kind not in (None, KIND))
    return None if is_foreign and findings else document, findings


def _find_header(root: DocumentNode, drop_in: bool) -> dict[str, DocumentNode]:
    """Return the apiVersion and kind. Only in the --config file may they be in any letter case."""
    names = {name if drop_in else fold(name): name for name in HEADER}
    found = ((key if drop_in else fold(key), node) for key, node in sorted(root.value.items()))
    return {names[key]: node for key, node in found if key in names and node.value is not None}


def check_header(root: DocumentNode, header: dict[str, DocumentNode]) -> list[Finding]:
    for name in reversed(HEADER):
        if (node := header.get(name)) and node.value != HEADER[name]:
            given = f", not {node.value[:80]!r}" if isinstance(node.value, str) else ""
            message = f"{name} must be {HEADER[name]}{given}"
            return [Finding.error("header-invalid", message, _HEADER_FIX, node.origin)]
    if missing := [name for name in HEADER if name not in header]:
        message = f"the file has no {' and no '.join(missing)}"
        return [Finding.error("header-invalid", message, _HEADER_FIX, root.origin)]
    return []


def _check_header_leniently(root: DocumentNode, header: dict[str, DocumentNode]) -> list[Finding]:
    """Check a drop-in's header as kubelets before 1.32 do, which accept any kind."""
    findings = check_header(root, header)
    kind = header["kind"].value if "kind" in header else None
    version = header["apiVersion"].value if "apiVersion" in header else ""
    has_kind = bool(kind) and isinstance(kind, str)
    if findings and has_kind and isinstance(version, str) and version.count("/") < 2:
        message = f"{findings[0].message}; from 1.32 the kubelet refuses such a drop-in"
        return [replace(findings[0], rule="header-lenient", severity="warning", message=message)]
    return findings


def _duplicate_key(duplicate: Duplicate, drop_in: bool) -> Finding:
    outcome = "which a drop-in may not do" if drop_in else "and this one wins"
    path, first = duplicate.path, duplicate.first.line
    message = f"{format_path(path)} repeats the key on line {first}, {outcome}"
    report = Finding.error if drop_in else Finding.warning
    rule = "duplicate-key-in-drop-in" if drop_in else "duplicate-key"
    return report(rule, message, "Keep one of the two.", duplicate.second, path)
