"""From a file to the mapping that the kubelet decodes: its first document, header checked."""

import json

from kubedial.engine.decoding import HEADER_KEYS, fold
from kubedial.engine.documents import Document, DocumentError, Duplicate, Node, read_first
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.findings import Finding, Origin
from kubedial.engine.layers import File

API_VERSION = "kubelet.config.k8s.io/v1beta1"
KIND = "KubeletConfiguration"
HEADER = dict(zip(HEADER_KEYS, (API_VERSION, KIND), strict=True))
DEFAULT_CONFIG = File("<defaults>", json.dumps(HEADER).encode())
"""A --config file that sets nothing."""

_HEADER_FIX = f"Start the file with `apiVersion: {API_VERSION}` and `kind: {KIND}`."


class Found(File, frozen=True, kw_only=True):
    """A configuration that was looked for in a file of any shape. It needs no header."""

    document: Document | None = None
    findings: tuple[Finding, ...] = ()
    """Why there is no document."""


def read_layer(
    file: File, *, drop_in: bool, any_kind: bool = False
) -> tuple[Document | None, list[Finding]]:
    """The file's document, if it is a mapping that is worth decoding, and what is wrong with it."""
    if isinstance(file, Found):
        document, findings = file.document, list(file.findings)
    else:
        try:
            document, findings = _read(file, drop_in, any_kind)
        except DocumentError as error:
            return None, [error.finding]
    for duplicate in document.duplicates if document else ():
        if drop_in or not duplicate.merged:
            findings.append(_duplicate(duplicate, drop_in))
    return document, findings


def _read(file: File, drop_in: bool, any_kind: bool) -> tuple[Document | None, list[Finding]]:
    document, ignored = read_first(file)
    if document is None or document.root.value is None:
        fix = _HEADER_FIX + (" Or delete it." if drop_in else "")
        problem = "the first document is empty" if ignored else "the file is empty"
        raise DocumentError(Origin("file", file.path), problem, fix, "file-empty")
    root = document.root
    if not isinstance(root.value, dict):
        problem = "the file is not a mapping of fields"
        raise DocumentError(root.origin, problem, _HEADER_FIX, "header-invalid")
    header = _header(root, drop_in)
    findings = _check_any_header(root, header) if any_kind else check_header(root, header)
    if ignored:
        message = "the kubelet reads only the first document of a file, and ignores this one"
        fix = "Merge the documents, or give each a drop-in of its own."
        findings.append(
            Finding(
                rule="document-ignored",
                severity="warning",
                message=message,
                fix=fix,
                origin=ignored,
            )
        )
    # The fields of some other kind of object would each be reported as unknown.
    kind = header["kind"].value if "kind" in header else None
    is_foreign = not any_kind and ("kubeletconfig" in root.value or kind not in (None, KIND))
    return None if is_foreign and findings else document, findings


def _header(root: Node, drop_in: bool) -> dict[str, Node]:
    """In the --config file, and only there, Go finds the header in any letter case."""
    names = {name if drop_in else fold(name): name for name in HEADER}
    found = ((key if drop_in else fold(key), node) for key, node in sorted(root.value.items()))
    return {names[key]: node for key, node in found if key in names and node.value is not None}


def check_header(root: Node, header: dict[str, Node]) -> list[Finding]:
    missing = [name for name in HEADER if name not in header]
    wrong = [
        name for name in reversed(HEADER) if name in header and header[name].value != HEADER[name]
    ]
    if wrong:
        name, node = wrong[0], header[wrong[0]]
        given = f", not {node.value[:80]!r}" if isinstance(node.value, str) else ""
        return [_bad_header(f"{name} must be {HEADER[name]}{given}", node.origin)]
    if missing:
        return [_bad_header(f"the file has no {' and no '.join(missing)}", root.origin)]
    return []


def _check_any_header(root: Node, header: dict[str, Node]) -> list[Finding]:
    kind = header["kind"].value if "kind" in header else None
    version = header["apiVersion"].value if "apiVersion" in header else ""
    if kind and isinstance(kind, str) and isinstance(version, str) and version.count("/") < 2:
        return [
            Finding(
                rule="header-lenient",
                severity="warning",
                message=f"{finding.message}; from 1.32 the kubelet refuses such a drop-in",
                fix=finding.fix,
                origin=finding.origin,
            )
            for finding in check_header(root, header)
        ]
    return check_header(root, header)


def _bad_header(message: str, origin: Origin) -> Finding:
    return Finding(
        rule="header-invalid", severity="error", message=message, fix=_HEADER_FIX, origin=origin
    )


def _duplicate(duplicate: Duplicate, drop_in: bool) -> Finding:
    outcome = "which a drop-in may not do" if drop_in else "and this one wins"
    first = duplicate.first.line
    return Finding(
        rule="duplicate-key-in-drop-in" if drop_in else "duplicate-key",
        severity="error" if drop_in else "warning",
        message=f"{format_path(duplicate.path)} repeats the key on line {first}, {outcome}",
        fix="Keep one of the two.",
        field=duplicate.path,
        origin=duplicate.second,
    )
