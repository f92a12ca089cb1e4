"""Finds kubelet configuration in any file, such as a ConfigMap, kubeadm file or /configz reply."""

import functools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import msgspec

from kubedial.engine import tables
from kubedial.engine.documents import read_documents, read_text, starts_as_json, tree
from kubedial.engine.documents.text import PLACEHOLDER, PLACEHOLDER_FIX, suggest_fix
from kubedial.engine.documents.tree import Document, DocumentError, DocumentNode, Duplicate
from kubedial.engine.fieldpaths import parse_path
from kubedial.engine.findings import FieldPath, Origin
from kubedial.engine.layers import File
from kubedial.engine.loading.config_file import HEADER, KIND, FoundConfig, check_header
from kubedial.engine.loading.decoding import fold
from kubedial.engine.words import find_nearest

# Where /configz, OpenShift, eksctl, nodeadm and Talos keep a configuration that may lack a header.
_WRAPPER_KEYS = (
    ("kubeletconfig",),
    ("kubeletConfig",),
    ("kubeletExtraConfig",),
    ("kubelet", "config"),
    ("kubelet", "extraConfig"),
)
_LITERAL_BLOCK = re.compile(r"\|[^\n]*\n(?>(?:[ \t\r]*+\n)*)( *)")


class Discovery(NamedTuple):
    file: FoundConfig
    """The configuration, in a form that `load` takes as the --config file or as a drop-in."""
    refusal: str = ""
    """Why the kubelet would refuse the file itself as --config, if it would."""
    profile: str | None = None
    """The name of the KubeletProfile that holds it, if one does."""
    unset: tuple[FoundConfig, ...] = ()
    """That profile's `spec.unset`, as one drop-in for each field."""
    config_map: bool = False
    """Whether that profile takes its settings from a ConfigMap, which is not read here."""


def discover(file: File) -> list[Discovery]:
    """Return each configuration in the file, or else one entry whose findings say what is wrong."""
    try:
        documents = read_documents(file)
        found = [each for document in documents for each in _Search(file, document).search()]
        if not found and documents and _looks_like_misspelt_fields(documents[0].root):
            found = [_Search(file, documents[0]).as_fragment()]
        if not found:
            raise _not_found_error(file, documents)
    except DocumentError as error:
        return [Discovery(FoundConfig(file.path, file.content, findings=(error.finding,)))]
    if found[0].refusal or found[0].profile is not None:
        return found
    first = found[0].file.document
    if first and first.root is not documents[0].root:
        found[0] = found[0]._replace(refusal="its first document is not the configuration")
    elif starts_as_json(file) and not documents[0].is_json:
        found[0] = found[0]._replace(refusal="it starts with `{` but is not strict JSON")
    return found


class _Search:
    """Searches one document of a file, including the documents that its strings hold."""

    def __init__(self, file: File, document: Document, in_string: bool = False) -> None:
        self._file, self._document, self._is_in_string = file, document, in_string

    def search(self) -> Iterator[Discovery]:
        root = self._document.root
        if root.get("kind") == KIND:
            yield self._extract(root, (), "" if root.get("apiVersion") else "it has no apiVersion")
        elif root.get("kind") is None and _looks_like_fields(root):
            yield self.as_fragment()
        else:
            yield from self._search_node(root, ())

    def as_fragment(self) -> Discovery:
        return self._extract(self._document.root, (), "it lacks the apiVersion and kind header")

    def _search_node(self, node: DocumentNode, path: FieldPath) -> Iterator[Discovery]:
        if node.get("kind") == "KubeletProfile":
            config = node.find("spec", "config")
            name = str(node.get("metadata", "name") or "")
            if config is None or config.value is None:
                config = DocumentNode({}, node.origin)
            found = self._extract(config, (*path, "spec", "config"), "")
            yield found._replace(
                profile=name,
                unset=tuple(self._unset_as_drop_ins(node.get("spec", "unset"))),
                config_map=bool(node.get("spec", "configMap")),
            )
        elif isinstance(node.value, str) and not self._is_in_string:
            yield from self._search_string(node, path)
        elif isinstance(node.value, list):
            for index, item in enumerate(node.value):
                yield from self._search_node(item, (*path, str(index)))
        elif not isinstance(node.value, dict):
            return
        elif node.get("kind") == KIND or any(path[-len(keys) :] == keys for keys in _WRAPPER_KEYS):
            yield self._extract(node, path, _describe_nesting(path))
        else:
            for key, member in node.value.items():
                if key != "metadata":  # An annotation there repeats the whole object.
                    yield from self._search_node(member, (*path, key))

    def _unset_as_drop_ins(self, names: object) -> Iterator[FoundConfig]:
        for name in names if isinstance(names, list) else ():
            if isinstance(name.value, str):
                node = DocumentNode(None, name.origin)
                for key in reversed(parse_path(name.value)[: tree.MAX_DEPTH]):
                    node = DocumentNode({key: node}, name.origin)
                yield FoundConfig(self._file.path, self._file.content, document=Document(node))

    def _search_string(self, node: DocumentNode, path: FieldPath) -> Iterator[Discovery]:
        names_kind = re.search(rf"""\bkind["']?\s*:\s*["']?{KIND}\b""", node.value)
        if not names_kind and (path[-2:-1] != ("data",) or "kubelet" not in path[-1].lower()):
            return
        for document in self._read_string(node):
            for found in _Search(self._file, document, in_string=True).search():
                yield found._replace(refusal=_describe_nesting(path))

    def _read_string(self, node: DocumentNode) -> list[Document]:
        """Parse the documents in a string. Only those in a `|` block keep their line numbers."""
        block = _LITERAL_BLOCK.match(self._text, node.start)
        text = node.value
        if block and not re.search("(?m)^---", text):
            text = re.sub("(?m)^(?=.)", block[1], text)
        inner = File(self._file.path, text.encode())
        line = node.origin.line or 1

        def place(origin: Origin) -> Origin:
            moved = msgspec.structs.replace(origin, line=line + (origin.line or 1))
            return moved if block else node.origin

        try:
            return [_relocate(document, place) for document in read_documents(inner)]
        except DocumentError as error:
            fault = error.finding
            where = place(fault.origin or node.origin)
            raise DocumentError(where, fault.message, fault.fix, fault.rule) from None

    @functools.cached_property
    def _text(self) -> str:
        return read_text(self._file)

    @functools.cached_property
    def _duplicates_below(self) -> dict[FieldPath, list[Duplicate]]:
        below: dict[FieldPath, list[Duplicate]] = {}
        for duplicate in self._document.duplicates:
            for depth in range(len(duplicate.path)):
                below.setdefault(duplicate.path[:depth], []).append(duplicate)
        return below

    def _extract(self, node: DocumentNode, path: FieldPath, refusal: str) -> Discovery:
        if not isinstance(node.value, dict):
            problem = f"{'.'.join(path)} must be a mapping of fields"
            raise DocumentError(node.origin, problem, "Indent the fields below it.", "wrong-type")
        duplicates = tuple(
            msgspec.structs.replace(duplicate, path=duplicate.path[len(path) :])
            for duplicate in self._duplicates_below.get(path, ())
        )
        header = {
            name: node.find(name) or DocumentNode(HEADER[name], node.origin) for name in HEADER
        }
        found = FoundConfig(
            self._file.path,
            self._file.content,
            document=Document(node, duplicates, self._document.is_json),
            findings=tuple(check_header(node, header)),
        )
        return Discovery(found, refusal)


def _relocate(document: Document, place: Callable[[Origin], Origin]) -> Document:
    """Return the document with `place` applied to every origin in it."""

    def move(node: DocumentNode) -> DocumentNode:
        return DocumentNode(node.map_children(move), place(node.origin))

    duplicates = (
        msgspec.structs.replace(each, first=place(each.first), second=place(each.second))
        for each in document.duplicates
    )
    return Document(move(document.root), tuple(duplicates), document.is_json)


def _describe_nesting(path: FieldPath) -> str:
    return f"the configuration is nested in it, at {'.'.join(path)}"


def _looks_like_fields(node: DocumentNode) -> bool:
    if not isinstance(node.value, dict) or any(node.find(*keys) for keys in _WRAPPER_KEYS):
        return False
    has_field = not _field_names().isdisjoint(map(fold, node.value))
    return has_field or node.get("apiVersion") == HEADER["apiVersion"]


def _looks_like_misspelt_fields(node: DocumentNode) -> bool:
    keys = list(node.value) if isinstance(node.value, dict) and "kind" not in node.value else []
    return any(find_nearest(key, _field_names()) for key in keys[:10])


@functools.cache
def _field_names() -> frozenset[str]:
    """Return the field names of every release, case-folded."""
    return frozenset(fold(row[0]) for row in tables.rows("fields", 5))


def _not_found_error(file: File, documents: list[Document]) -> DocumentError:
    whole = Origin("file", file.path)
    fix = f"Pass a {KIND}, a part of one, or a ConfigMap or kubeadm file that holds one."
    if not documents:
        return DocumentError(whole, "the file is empty", fix, "file-empty")
    stated = (document.root.get("kind") for document in documents)
    kinds = dict.fromkeys(kind for kind in stated if isinstance(kind, str))
    text = read_text(file)
    if re.search(r"(?m)^[ \t]*(\w+=[\"']?)?--\w", text):
        fix = "These look like flags: pass the file with --flags-file."
    elif not kinds and PLACEHOLDER.search(text):
        fix = PLACEHOLDER_FIX
    elif any(kind.lower().startswith("kubel") and find_nearest(kind, [KIND]) for kind in kinds):
        fix = f"Write `kind: {KIND}`."
    elif not kinds:
        fix = suggest_fix(text, documents[0].root.origin, fix)
    holds = f", only {', '.join(list(kinds)[:8])}" if kinds else ""
    problem = f"the file holds no kubelet configuration{holds}"
    return DocumentError(whole, problem, fix, "configuration-not-found")
