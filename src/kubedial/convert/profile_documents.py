"""Parses the KubeletProfiles in files, and puts each finding about them at its line."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from kubedial.api.profile import KubeletProfile
from kubedial.api.profile_reader import PROFILE_MALFORMED, profile_problems, without_nulls
from kubedial.engine.documents import Document, DocumentError, DocumentNode, read_documents
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.findings import FieldPath, Finding, Origin
from kubedial.engine.folder_files import is_meant_as_profile
from kubedial.engine.layers import File
from kubedial.engine.words import format_count
from kubedial.errors import KubedialError

_AUTHORS_METADATA = ("name", "labels", "annotations")


class InvalidProfilesError(KubedialError):
    """Files hold profiles that cannot be used. The command prints each fault at its line."""

    def __init__(self, faults: Sequence[tuple[File, Finding]]) -> None:
        super().__init__(f"{format_count(len(faults), 'fault')} in the input; nothing was changed")
        self.faults = faults


class ProfileDocument(NamedTuple):
    profile: KubeletProfile
    manifest: dict[str, Any]
    """What to send to the API server: the spec as written, and the author's own metadata."""
    file: File
    root: DocumentNode

    @property
    def name(self) -> str:
        return self.profile.metadata.name

    @property
    def notes(self) -> list[str]:
        config = self.root.find("spec", "config")
        nulls = find_nulls(config) if config and config.value else ()
        return [f"{each.message}. {each.fix}" for each in nulls]

    def locate(self, findings: Iterable[Finding]) -> list[tuple[File, Finding]]:
        return [(self.file, locate(each, self.root)) for each in findings]


def parse_profiles(files: Iterable[File], *, mixed: Collection[str] = ()) -> list[ProfileDocument]:
    """Return every profile in the files, or raise with all the faults of all of them.

    The files whose paths are in `mixed` may also hold other objects.
    """
    found: dict[str, ProfileDocument] = {}
    faults = []
    for file in files:
        try:
            documents = read_documents(file)
        except DocumentError as error:
            faults.append((file, error.finding))
            continue
        for document in documents:
            roots = _unwrap_list(document.root)
            if file.path in mixed and not (roots := list(filter(is_meant_as_profile, roots))):
                continue
            faults += [(file, each) for each in _find_duplicate_keys(document)]
            for root in roots:
                if problems := _find_problems(root, found):
                    faults += [(file, locate(each, root)) for each in problems]
                else:
                    found[root.get("metadata", "name")] = parse_profile(file, root)
    if faults:
        raise InvalidProfilesError(faults)
    return list(found.values())


def parse_profile(file: File, root: DocumentNode) -> ProfileDocument:
    """Convert a document in which `profile_problems` has found nothing."""
    written = without_nulls(root.plain())
    metadata = {key: each for key, each in written["metadata"].items() if key in _AUTHORS_METADATA}
    manifest = {key: written[key] for key in ("apiVersion", "kind")}
    manifest |= {"metadata": metadata, "spec": written["spec"]}
    return ProfileDocument(msgspec.convert(manifest, KubeletProfile), manifest, file, root)


def find_nulls(node: DocumentNode, path: FieldPath = ()) -> Iterator[Finding]:
    """Yield a warning for each null in a profile's config, because `kubectl apply` drops it."""
    if node.value is None:
        name = format_path(path)
        yield Finding(
            rule="value-ignored",
            severity="warning",
            message=f"{name} has no value, and kubectl apply drops it",
            fix=f"To remove it from the nodes, list {name} under spec.unset.",
            field=path,
        )
    elif isinstance(node.value, dict):
        for key, member in node.value.items():
            yield from find_nulls(member, (*path, key))


def locate(finding: Finding, node: DocumentNode) -> Finding:
    """Give the finding the position of its field, or of the nearest parent that the file has."""
    for key in finding.field:
        is_index = isinstance(node.value, list) and key.isdecimal()
        child = node.find(int(key) if is_index else key)
        if child is None:
            break
        node = child
    return msgspec.structs.replace(finding, origin=finding.origin or node.origin)


def _unwrap_list(root: DocumentNode) -> list[DocumentNode]:
    items = root.get("items") if root.get("kind") in ("List", "KubeletProfileList") else None
    return items if isinstance(items, list) else [root]


def _find_duplicate_keys(document: Document) -> Iterator[Finding]:
    for each in document.duplicates:
        if not each.merged:
            message = f"{format_path(each.path)} is given twice"
            yield _build_fault(message, "Keep one of the two.", each.second)


def _find_problems(root: DocumentNode, earlier: dict[str, ProfileDocument]) -> list[Finding]:
    kind = root.get("kind")
    if not isinstance(root.value, dict) or (
        isinstance(kind, str) and not is_meant_as_profile(root)
    ):
        what = f"a {kind}" if isinstance(kind, str) else "not a Kubernetes object"
        fix = "Give only KubeletProfiles. Kubelet settings go under a profile's spec.config."
        return [_build_fault(f"this is {what}", fix, root.origin)]
    problems = profile_problems(root.plain())
    if not problems and (name := root.get("metadata", "name")) in earlier:
        message = f"profile {name} is also defined at {earlier[name].root.origin}"
        problems.append(_build_fault(message, "Rename one, or merge the two.", root.origin))
    return problems


def _build_fault(message: str, fix: str, at: Origin) -> Finding:
    return Finding(rule=PROFILE_MALFORMED, severity="error", message=message, fix=fix, origin=at)
