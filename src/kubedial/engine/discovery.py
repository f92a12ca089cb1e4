"""Finds kubelet configuration in any file, such as a ConfigMap, kubeadm file or /configz reply."""

import functools
import re
from collections.abc import Collection, Iterator, Sequence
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
from kubedial.engine.release import Release
from kubedial.engine.words import find_nearest

# Where /configz, OpenShift, eksctl, nodeadm and Talos keep a configuration that may lack a header.
_WRAPPER_KEYS = (
    ("kubeletconfig",),
    ("kubeletConfig",),
    ("kubeletExtraConfig",),
    ("kubelet", "config"),
    ("kubelet", "extraConfig"),
)
_OWN_KINDS = (KIND, "KubeletProfile")


class Discovery(NamedTuple):
    file: FoundConfig
    """The configuration, in a form that `load` takes as the --config file or as a drop-in."""
    refusal: str = ""
    """Why the kubelet would refuse the file itself as --config, if it would."""
    profile: str | None = None
    """The name of the KubeletProfile that holds it, if one does."""
    unset: tuple[FoundConfig, ...] = ()
    """That profile's `spec.unset`, as one drop-in for each field."""
    flags: DocumentNode | None = None
    """That profile's `spec.flags`."""
    config_map: bool = False
    """Whether that profile takes its settings from a ConfigMap, which is not read here."""
    name: str = ""
    """What tells it from the file's other configurations, such as the name of a node group."""
    release: Release | None = None
    """The kubelet release that the file asks for."""
    notes: Sequence[str] = ()
    """What was not checked, although nothing is wrong with it."""


def discover(file: File) -> list[Discovery]:
    """Return each configuration in the file, or else one entry whose findings say what is wrong."""
    try:
        documents, of_platforms, claimed = _read_formats(file)
        found = [
            each for document in documents for each in _Search(file, document, claimed).search()
        ]
        if of_platforms:
            is_absent = any(f.rule == "settings-absent" for f in of_platforms[0].file.findings)
            return found if found and is_absent else [*of_platforms, *found]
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


def _read_formats(file: File) -> tuple[list[Document], list[Discovery], Collection[int]]:
    """Return the file's documents, what platforms' formats find, and the ids of what they claim."""
    documents, fault = [], None
    try:
        documents = read_documents(file)
    except DocumentError as error:
        fault = error
    if not fault and all(map(_is_plain, documents)):
        return documents, [], ()
    from kubedial.engine.formats import reading  # Slow to import, and a plain file is spared it.

    if own_syntax := reading.parse_own_syntax(file):
        documents, claims = [], [own_syntax]
    elif fault and file.content.startswith(b"#!/"):
        problem = "the file is a script, in which no kubelet configuration was found"
        fix = "Pass the file that it writes, or the kubelet's flags with --flags-file."
        raise DocumentError(Origin("file", file.path), problem, fix, "configuration-not-found")
    elif fault:
        raise fault
    else:
        claims = reading.claim_documents(documents)
    found = [
        Discovery(
            reading.to_config(file, each), name=each.name, release=each.release, notes=each.notes
        )
        for each in reading.read_claims(claims)
    ]
    return documents, found, {id(root) for _, roots in claims for root in roots}


def _is_plain(document: Document) -> bool:
    """Return True if the document is in no platform's format, whatever stands beside it."""
    root = document.root
    if not isinstance(root.value, dict) or "kind" in root.value:
        return root.get("kind") in _OWN_KINDS
    # AKS's JSON has some of the kubelet's names.
    return not document.is_json and _field_names().issuperset(map(fold, root.value))


class _Search:
    """Searches one document of a file, including the documents that its strings hold."""

    def __init__(
        self, file: File, document: Document, claimed: Collection[int] = (), in_string: bool = False
    ) -> None:
        """`claimed` has the ids of the nodes that a format has read, which are passed over."""
        self._claimed = claimed
        self._file, self._document, self._is_in_string = file, document, in_string

    def search(self) -> Iterator[Discovery]:
        root = self._document.root
        if id(root) in self._claimed:
            return
        if root.get("kind") == KIND:
            yield self._extract(root, (), "" if root.get("apiVersion") else "it has no apiVersion")
        elif root.get("kind") is None and _looks_like_fields(root):
            yield self.as_fragment()
        else:
            yield from self._search_node(root, ())

    def as_fragment(self) -> Discovery:
        return self._extract(self._document.root, (), "it lacks the apiVersion and kind header")

    def _search_node(self, node: DocumentNode, path: FieldPath) -> Iterator[Discovery]:
        if id(node) in self._claimed:
            return
        if node.get("kind") == "CustomResourceDefinition":  # It only describes such fields.
            return
        # Below the top, a kind with neither of these is a reference, as in a patch's target.
        is_object = not path or node.find("spec") or node.find("metadata")
        if node.get("kind") == "KubeletProfile" and is_object:
            config = node.find("spec", "config")
            name = str(node.get("metadata", "name") or "")
            if config is None or config.value is None:
                config = DocumentNode({}, node.origin)
            found = self._extract(config, (*path, "spec", "config"), "")
            yield found._replace(
                profile=name,
                unset=tuple(self._unset_as_drop_ins(node.get("spec", "unset"))),
                flags=node.find("spec", "flags"),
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
                path = parse_path(name.value)[: tree.MAX_DEPTH]
                node = DocumentNode(None, name.origin).nest_under(path)
                yield FoundConfig(self._file.path, self._file.content, document=Document(node))

    def _search_string(self, node: DocumentNode, path: FieldPath) -> Iterator[Discovery]:
        names_kind = re.search(rf"""\bkind["']?\s*:\s*["']?{KIND}\b""", node.value)
        if not names_kind and (path[-2:-1] != ("data",) or "kubelet" not in path[-1].lower()):
            return
        from kubedial.engine.documents.embedded import read_embedded  # Few files need it.

        for document in read_embedded(node):
            for found in _Search(self._file, document, in_string=True).search():
                yield found._replace(refusal=_describe_nesting(path))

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


def is_field_name(key: str) -> bool:
    return fold(key) in _field_names()


@functools.cache
def _field_names() -> frozenset[str]:
    """Return the field names of every release, case-folded."""
    return frozenset(fold(row[0]) for row in tables.rows("fields", 5))


def guess_own_kind(kind: object) -> str | None:
    """Return KubeletConfiguration or KubeletProfile, if `kind` is that or a misspelling of it."""
    is_close = isinstance(kind, str) and kind.lower().startswith("kubel")
    return find_nearest(str(kind), _OWN_KINDS) if is_close else None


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
    elif meant := next(filter(None, map(guess_own_kind, kinds)), None):
        fix = f"Write `kind: {meant}`."
    elif not kinds:
        fix = suggest_fix(text, documents[0].root.origin, fix)
    holds = f", only {', '.join(list(kinds)[:8])}" if kinds else ""
    problem = f"the file holds no kubelet configuration{holds}"
    return DocumentError(whole, problem, fix, "configuration-not-found")
