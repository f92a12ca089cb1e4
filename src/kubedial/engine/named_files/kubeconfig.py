"""Finds what keeps client-go from loading a kubeconfig, and the files that it names."""

import base64
import posixpath
from typing import NamedTuple

from kubedial.engine.documents import DocumentError, DocumentNode, read_first
from kubedial.engine.layers import File
from kubedial.engine.named_files.certificates import Problem, check_certificate

_FIX = "Restore the file, or have the node join again."


class Kubeconfig(NamedTuple):
    problem: Problem | None = None
    files: dict[str, str] = {}  # noqa: RUF012 (never changed)
    """The paths that the current context needs, by their keys."""


def read_kubeconfig(file: File) -> Kubeconfig:
    try:
        document, _ = read_first(file)
    except DocumentError as error:
        if error.finding.rule == "file-limit":
            return Kubeconfig()
        return Kubeconfig(Problem("is neither YAML nor JSON", _FIX))
    if document is None or document.root.value is None:
        return Kubeconfig(Problem("is empty", _FIX))
    root = document.root
    context = _find_entry(root, "context", root.get("current-context"))
    if context is None:
        return Kubeconfig(Problem("has no context with the name in its current-context", _FIX))
    cluster = _find_entry(root, "cluster", context.get("cluster"))
    if cluster is None or not cluster.get("server"):
        return Kubeconfig(Problem("has no server for its current context", _FIX))
    if problem := _check_inline_authority(cluster.get("certificate-authority-data")):
        return Kubeconfig(Problem(f"has certificate-authority-data that {problem}", _FIX))
    paths = {"certificate-authority": cluster.get("certificate-authority")}
    user = _find_entry(root, "user", context.get("user"))
    if user and (user.get("client-certificate") or user.get("client-certificate-data")):
        paths |= {key: user.get(key) for key in ("client-certificate", "client-key")}
    folder = posixpath.dirname(file.path)
    named = {key: path for key, path in paths.items() if path and isinstance(path, str)}
    return Kubeconfig(files={key: posixpath.join(folder, path) for key, path in named.items()})


def _find_entry(root: DocumentNode, kind: str, name: object) -> DocumentNode | None:
    listed = root.get(f"{kind}s")
    entries: list[DocumentNode] = listed if isinstance(listed, list) else []
    for entry in entries:
        if (entry.get("name") or "") == (name or ""):
            return entry.find(kind)
    return None


def _check_inline_authority(data: object) -> str:
    if not (data and isinstance(data, str)):
        return ""
    try:
        content = base64.b64decode("".join(data.split()), validate=True)
    except ValueError:
        return "is not base64"
    # client-go skips damaged certificates, as long as one is left.
    problem = check_certificate(content) if content.count(b"-----BEGIN") < 2 else None
    return problem.what if problem else ""
