"""Finds kubelet configuration in whatever people have: a ConfigMap, a bundle, a /configz reply."""

import functools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import msgspec

from kubedial.engine import diagnoses, tables
from kubedial.engine.decoding import fold
from kubedial.engine.documents import (
    MAX_DEPTH,
    Document,
    DocumentError,
    Duplicate,
    Node,
    read_documents,
    read_text,
    starts_as_json,
)
from kubedial.engine.documents.text import PLACEHOLDER, PLACEHOLDER_FIX, likely_fix
from kubedial.engine.fieldpaths import parse_path
from kubedial.engine.findings import FieldPath, Origin
from kubedial.engine.layers import File
from kubedial.engine.reading import HEADER, KIND, Found, check_header

# Where /configz, OpenShift, eksctl, nodeadm and Talos keep a configuration that may lack a header.
_WRAPPER_KEYS = (
    ("kubeletconfig",),
    ("kubeletConfig",),
    ("kubeletExtraConfig",),
    ("kubelet", "config"),
    ("kubelet", "extraConfig"),
)
_LITERAL_BLOCK = re.compile(r"\|[^\n]*\n(?:[ \t\r]*+\n)*+( *)")


class Discovery(NamedTuple):
    file: Found
    """To be given to `load`, as the config or as a drop-in."""
    refusal: str = ""
    """Why the kubelet would refuse the file itself as --config, if it would."""
    profile: str | None = None
    """The name of the KubeletProfile that holds it, if one does."""
    unset: tuple[Found, ...] = ()
    """That profile's `unset`, as drop-ins."""
    config_map: bool = False
    """That profile takes its settings from a ConfigMap, which is not at hand."""


def discover(file: File) -> list[Discovery]:
    """Each configuration in the file. A fault gives one whose findings say what it is."""
    try:
        documents = read_documents(file)
        found = [each for document in documents for each in _Search(file, document).top()]
        if not found and documents and _looks_like_misspelt_fields(documents[0].root):
            found = [_Search(file, documents[0]).fragment()]
        if not found:
            raise _nothing_found(file, documents)
    except DocumentError as error:
        return [Discovery(Found(file.path, file.content, findings=(error.finding,)))]
    if found[0].refusal or found[0].profile is not None:
        return found
    first = found[0].file.document
    if first and first.root is not documents[0].root:
        found[0] = found[0]._replace(refusal="its first document is not the configuration")
    elif starts_as_json(file) and not documents[0].is_json:
        found[0] = found[0]._replace(refusal="it starts with `{` but is not strict JSON")
    return found


class _Search:
    def __init__(self, file: File, document: Document, in_string: bool = False) -> None:
        self._file, self._document, self._is_in_string = file, document, in_string

    def top(self) -> Iterator[Discovery]:
        root = self._document.root
        if root.get("kind") == KIND:
            yield self._found(root, (), "" if root.get("apiVersion") else "it has no apiVersion")
        elif root.get("kind") is None and _looks_like_fields(root):
            yield self.fragment()
        else:
            yield from self._within(root, ())

    def fragment(self) -> Discovery:
        return self._found(self._document.root, (), "it lacks the apiVersion and kind header")

    def _within(self, node: Node, path: FieldPath) -> Iterator[Discovery]:
        if node.get("kind") == "KubeletProfile":
            config = node.find("spec", "config")
            name = str(node.get("metadata", "name") or "")
            if config is None or config.value is None:
                config = Node({}, node.origin)
            found = self._found(config, (*path, "spec", "config"), "")
            yield found._replace(
                profile=name,
                unset=tuple(self._unset(node.get("spec", "unset"))),
                config_map=bool(node.get("spec", "configMap")),
            )
        elif isinstance(node.value, str) and not self._is_in_string:
            yield from self._in_string(node, path)
        elif isinstance(node.value, list):
            for index, item in enumerate(node.value):
                yield from self._within(item, (*path, str(index)))
        elif not isinstance(node.value, dict):
            return
        elif node.get("kind") == KIND or any(path[-len(keys) :] == keys for keys in _WRAPPER_KEYS):
            yield self._found(node, path, _nested(path))
        else:
            for key, member in node.value.items():
                if key != "metadata":  # An annotation there repeats the whole object.
                    yield from self._within(member, (*path, key))

    def _unset(self, names: object) -> Iterator[Found]:
        for name in names if isinstance(names, list) else ():
            if isinstance(name.value, str):
                node = Node(None, name.origin)
                for key in reversed(parse_path(name.value)[:MAX_DEPTH]):
                    node = Node({key: node}, name.origin)
                yield Found(self._file.path, self._file.content, document=Document(node))

    def _in_string(self, node: Node, path: FieldPath) -> Iterator[Discovery]:
        names_kind = re.search(rf"""\bkind["']?\s*:\s*["']?{KIND}\b""", node.value)
        if not names_kind and (path[-2:-1] != ("data",) or "kubelet" not in path[-1].lower()):
            return
        for document in self._read_string(node):
            for found in _Search(self._file, document, in_string=True).top():
                yield found._replace(refusal=_nested(path))

    def _read_string(self, node: Node) -> list[Document]:
        """The documents in a string. Only a `|` block has lines that can be pointed at."""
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
            return [_moved(document, place) for document in read_documents(inner)]
        except DocumentError as error:
            fault = error.finding
            where = place(fault.origin or node.origin)
            raise DocumentError(where, fault.message, fault.fix, fault.rule) from None

    @functools.cached_property
    def _text(self) -> str:
        return read_text(self._file, "replace")

    @functools.cached_property
    def _duplicates_below(self) -> dict[FieldPath, list[Duplicate]]:
        below: dict[FieldPath, list[Duplicate]] = {}
        for duplicate in self._document.duplicates:
            for depth in range(len(duplicate.path)):
                below.setdefault(duplicate.path[:depth], []).append(duplicate)
        return below

    def _found(self, node: Node, path: FieldPath, refusal: str) -> Discovery:
        if not isinstance(node.value, dict):
            problem = f"{'.'.join(path)} must be a mapping of fields"
            raise DocumentError(node.origin, problem, "Indent the fields below it.", "wrong-type")
        duplicates = tuple(
            msgspec.structs.replace(duplicate, path=duplicate.path[len(path) :])
            for duplicate in self._duplicates_below.get(path, ())
        )
        header = {name: node.find(name) or Node(HEADER[name], node.origin) for name in HEADER}
        found = Found(
            self._file.path,
            self._file.content,
            document=Document(node, duplicates, self._document.is_json),
            findings=tuple(check_header(node, header)),
        )
        return Discovery(found, refusal)


def _moved(document: Document, place: Callable[[Origin], Origin]) -> Document:
    def move(node: Node) -> Node:
        value = node.value
        if isinstance(value, dict):
            value = {key: move(member) for key, member in value.items()}
        elif isinstance(value, list):
            value = list(map(move, value))
        return Node(value, place(node.origin))

    duplicates = (
        msgspec.structs.replace(each, first=place(each.first), second=place(each.second))
        for each in document.duplicates
    )
    return Document(move(document.root), tuple(duplicates), document.is_json)


def _nested(path: FieldPath) -> str:
    return f"the configuration is only a part of it, {'.'.join(path)}"


def _looks_like_fields(node: Node) -> bool:
    if not isinstance(node.value, dict) or any(node.find(*keys) for keys in _WRAPPER_KEYS):
        return False
    has_field = not _field_names().isdisjoint(map(fold, node.value))
    return has_field or node.get("apiVersion") == HEADER["apiVersion"]


def _looks_like_misspelt_fields(node: Node) -> bool:
    keys = list(node.value) if isinstance(node.value, dict) and "kind" not in node.value else []
    return any(diagnoses.nearest(key, _field_names()) for key in keys[:10])


@functools.cache
def _field_names() -> frozenset[str]:
    """Of any release."""
    return frozenset(fold(row[0]) for row in tables.rows("fields", 5))


def _nothing_found(file: File, documents: list[Document]) -> DocumentError:
    whole = Origin("file", file.path)
    fix = f"Give a {KIND}, a part of one, or a ConfigMap or kubeadm file that holds one."
    if not documents:
        return DocumentError(whole, "the file is empty", fix, "file-empty")
    kinds = dict.fromkeys(
        d.root.get("kind") for d in documents if isinstance(d.root.get("kind"), str)
    )
    text = read_text(file, "replace")
    if re.search(r"(?m)^[ \t]*(\w+=[\"']?)?--\w", text):
        fix = "These look like flags: give the file as --flags-file."
    elif not kinds and PLACEHOLDER.search(text):
        fix = PLACEHOLDER_FIX
    elif any(
        diagnoses.nearest(kind, [KIND]) and kind.lower().startswith("kubel") for kind in kinds
    ):
        fix = f"Write `kind: {KIND}`."
    elif not kinds:
        fix = likely_fix(text, documents[0].root.origin, fix)
    holds = f", only {', '.join(list(kinds)[:8])}" if kinds else ""
    problem = f"the file holds no kubelet configuration{holds}"
    return DocumentError(whole, problem, fix, "configuration-not-found")
