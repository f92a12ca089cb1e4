"""Decides which files of a repository are ours to read, and says why the others are not.

A file that the user names is read as a configuration if that is at all possible. One that is merely
found in a directory must show that it is about kubelets.
"""

import posixpath
import re
from collections.abc import Collection
from typing import Literal, TypeAlias

from kubedial.engine.discovery import Discovery, discover, guess_own_kind, is_field_name
from kubedial.engine.documents import DocumentError, DocumentNode, read_documents, read_text
from kubedial.engine.documents.tree import MAX_BYTES
from kubedial.engine.layers import File
from kubedial.engine.loading.config_file import HEADER, KIND
from kubedial.engine.schema import RELEASES, schema_for

Wanted: TypeAlias = Literal["configurations", "profiles"]

# Why an entry is skipped. These are only counted:
OTHER = "it holds no kubelet settings"
NO_PROFILE = "it holds no KubeletProfile"
HIDDEN = "it is hidden, or holds other people's packages"
REPEATED = "it is read under another name"
COUNTED = (OTHER, NO_PROFILE, HIDDEN, REPEATED)
# These entries could hold settings, so each is named:
LINKED = "it is a link to a directory elsewhere, and is not followed"
UNREADABLE = "it cannot be read"
TOO_LARGE = f"it is larger than {MAX_BYTES >> 20} MiB"
MALFORMED = "it is neither YAML nor JSON, and does not mention kubelet settings"
TEMPLATE = "it is a template: render it, and give the result"
KUSTOMIZED = "it is Kustomize's: give the output of `kubectl kustomize`"
FLAGS = "it holds the kubelet's flags: give it with --flags-file"
UNCLEAR = "it may hold kubelet settings, in a form that is not recognised"

KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml", "Kustomization")
_MANIFESTS = (".yaml", ".yml", ".json")
_DATA = (*_MANIFESTS, ".toml", ".conf")
_SCRIPTS = ("", ".txt", ".sh", ".mime", ".env", ".service")
_TEMPLATES = (".j2", ".jinja", ".tpl", ".tmpl", ".tftpl", ".gotmpl", ".template", ".erb")

_PROFILE = re.compile(r"""(?i)\bkind["']?\s*:\s*["']?KubeletProfile|apiVersion\W+kubedial\.io/""")
_SETTINGS = re.compile(
    rf"{_PROFILE.pattern}|kubelet\.config\.k8s\.io/|node\.eks\.aws|\[settings\.kubernetes"
    r"|\bkind\W+KubeletConfig|\bkubelet[-_]?(extra[-_]?)?(config|arg)\w*.?:"
    r"|\b(maxPods|evictionHard|kubeReserved|systemReserved|extraConfig).?:"
)
_FLAGS = re.compile(r"KUBELET_\w*ARGS=.*--|ExecStart=\S*/kubelet\b")
_EXPRESSION = re.compile(r"(?m)^[^#\n]*?(\{\{|\{%|%\{|<%)")
_MIME = re.compile(r"(?i)\s*(MIME-Version|Content-Type):")
# Fields whose names other programs use too.
_COMMON_FIELD = re.compile(r"[a-z]+|featureGates|contentType|providerID|(cluster|tls|healthz).*")


def may_be_wanted(path: str, wanted: Wanted) -> bool:
    """Return False if the name alone shows that the file need not be opened."""
    others = () if wanted == "profiles" else (*_DATA, *_SCRIPTS)
    return _get_suffix(path) in (*_MANIFESTS, *_TEMPLATES, *others)


def list_patches(kustomization: File) -> list[str]:
    """Return the paths of the files that a kustomization uses as patches."""
    paths = []
    for root in _read_roots(kustomization):
        for key in ("patches", "patchesStrategicMerge"):
            entries = root.get(key)
            for entry in entries if isinstance(entries, list) else ():
                paths.append(entry.get("path") or entry.value)
    folder = posixpath.dirname(kustomization.path)
    return [posixpath.normpath(posixpath.join(folder, p)) for p in paths if isinstance(p, str)]


def find_reason_to_skip(
    file: File, wanted: Wanted, charts: Collection[str], patches: Collection[str]
) -> str:
    """Return why the file is not to be read, or nothing. `charts` are Helm's directories."""
    other = NO_PROFILE if wanted == "profiles" else OTHER
    suffix, path = _get_suffix(file.path), posixpath.normpath(file.path)
    if file.unreadable:
        return UNREADABLE if suffix in _DATA else other
    text = _read_leniently(file)
    is_mentioned = bool((_PROFILE if wanted == "profiles" else _SETTINGS).search(text))
    if posixpath.basename(path) in KUSTOMIZATIONS or (path in patches and _PROFILE.search(text)):
        return KUSTOMIZED if is_mentioned else other
    if suffix in _TEMPLATES or _is_in_chart(path, charts):
        return TEMPLATE if is_mentioned else other
    if len(file.content) > MAX_BYTES:
        return TOO_LARGE if is_mentioned else other
    if wanted == "profiles":
        if not is_mentioned:
            return other
        try:
            read_documents(file)
        except DocumentError:
            return TEMPLATE if _EXPRESSION.search(text) else ""
        return "" if any(map(is_meant_as_profile, _read_roots(file))) else other
    return _judge_content(file, text, is_mentioned)


def is_meant_as_profile(root: DocumentNode) -> bool:
    """Return True for a KubeletProfile, even if its kind is misspelt or missing."""
    kind = root.get("kind")
    is_our_group = str(root.get("apiVersion")).startswith("kubedial.io/")
    return guess_own_kind(kind) == "KubeletProfile" or (
        is_our_group and not str(kind).startswith("NodeKubelet")
    )


def _judge_content(file: File, text: str, is_mentioned: bool) -> str:
    found = discover(file)
    if found[0].file.document:
        if any(map(_is_about_kubelets, found)):
            return ""
        is_nested = any(_is_nested_under_kubelet(each) for each in found)
        return UNCLEAR if is_nested else OTHER
    rule, suffix = found[0].file.findings[0].rule, _get_suffix(file.path)
    if _FLAGS.search(text) and suffix not in _MANIFESTS and not _MIME.match(text):
        return FLAGS
    if rule in ("configuration-not-found", "file-empty"):
        if is_mentioned and any(map(_has_our_header, _read_roots(file))):
            return ""
        return UNCLEAR if "apiVersion: kubelet.config.k8s.io/" in text else OTHER
    if _EXPRESSION.search(text):
        return TEMPLATE if is_mentioned else OTHER
    if is_mentioned:
        return "" if suffix in _DATA or _MIME.match(text) else UNCLEAR
    if not rule.startswith("file-"):  # A platform's format has recognised it, and found a fault.
        return ""
    return MALFORMED if suffix in _MANIFESTS and rule == "file-syntax" else OTHER


def _is_about_kubelets(found: Discovery) -> bool:
    file = found.file
    assert file.document
    if found.profile is not None or file.overlay:
        return not any(each.rule == "settings-absent" for each in file.findings)
    root = file.document.root
    if _has_our_header(root) and root.get("apiVersion"):
        return True
    keys = [key for key in root.value if key not in HEADER]
    fields = list(filter(is_field_name, keys))
    is_named = (
        root.get("kind") == KIND
        or _is_nested_under_kubelet(found)
        or "kubelet" in posixpath.basename(file.path).lower()
    )
    if not is_named:
        fields = [key for key in fields if _has_fitting_shape(key, root.get(key))]
    is_distinct = is_named or not all(map(_COMMON_FIELD.fullmatch, fields))
    return is_distinct and 2 * len(fields) > len(keys)


def _has_fitting_shape(key: str, value: object) -> bool:
    """Return False for a mapping in the place of another type, as in a table about the fields."""
    field = schema_for(RELEASES[-1]).field((key,))
    return not (field and isinstance(value, dict)) or field.kind in ("map", "struct")


def _is_nested_under_kubelet(found: Discovery) -> bool:
    return "kubelet" in found.refusal.lower()  # The refusal has the keys above the configuration.


def _has_our_header(root: DocumentNode) -> bool:
    is_kubelets = str(root.get("apiVersion")).startswith("kubelet.config.k8s.io/")
    is_ours = str(root.get("kind")).lower() == KIND.lower()
    return is_kubelets or is_ours or is_meant_as_profile(root)


def _is_in_chart(path: str, charts: Collection[str]) -> bool:
    return any(path.startswith(posixpath.join(chart, "templates/")) for chart in charts)


def _get_suffix(path: str) -> str:
    return posixpath.splitext(path)[1].lower()


def _read_leniently(file: File) -> str:
    """Return the text to search, so that a file of ours in a wrong encoding is still noticed."""
    try:
        return read_text(file)
    except DocumentError:
        is_data = _get_suffix(file.path) in _DATA
        return file.content.replace(b"\0", b"").decode("latin-1") if is_data else ""


def _read_roots(file: File) -> list[DocumentNode]:
    try:
        roots = [document.root for document in read_documents(file)]
    except DocumentError:
        return []
    lists = [root.get("items") for root in roots if str(root.get("kind")).endswith("List")]
    return roots + [item for items in lists if isinstance(items, list) for item in items]
