"""The KubeletProfiles in the files given to `plan` and `apply`."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click
import msgspec

from kubedial.api.profile import PROFILES, KubeletProfile
from kubedial.api.reading import PROFILE_MALFORMED, profile_problems, without_nulls
from kubedial.cli.printing import report
from kubedial.cli.printing.terminal import print_note
from kubedial.cli.reading.inputs import read_named
from kubedial.cli.reading.profile_checks import dropped_nulls, located
from kubedial.engine.documents import Document, Node, read_documents
from kubedial.engine.fieldpaths import format_path
from kubedial.engine.findings import Finding, Origin
from kubedial.engine.layers import File, Layers
from kubedial.errors import KubedialError

_SUFFIXES = (".yaml", ".yml", ".json")


class ProfileFile(NamedTuple):
    profile: KubeletProfile
    manifest: dict[str, Any]
    """What is to be sent: the spec as written, and of the metadata only what is the author's."""
    file: File
    root: Node


def files_option(command: Callable[..., None]) -> Callable[..., None]:
    return click.option(
        "-f",
        "--filename",
        "files",
        metavar="FILE",
        multiple=True,
        required=True,
        help="A file or folder of KubeletProfiles, or - for standard input. May be repeated.",
    )(command)


def read_profiles(paths: Sequence[str], among_others: bool = False) -> list[ProfileFile]:
    """All of them or none: any fault in any file is reported, and raises."""
    found: dict[str, ProfileFile] = {}
    faults = 0
    for file in (read_named(each) for path in paths for each in _files_at(path)):
        for document in read_documents(file):
            faults += show_findings(file, _duplicate_keys(document))
            for root in _objects(document.root):
                if among_others and root.get("kind") != PROFILES.kind:
                    continue
                problems = _problems(root, found)
                faults += show_findings(file, [located(each, root) for each in problems])
                if not problems:
                    each = _profile_file(file, root)
                    found[each.profile.metadata.name] = each
    if faults:
        raise nothing_applied(faults)
    if not found:
        raise KubedialError(f"there is no KubeletProfile in {', '.join(paths)}")
    return list(found.values())


def nothing_applied(faults: int) -> KubedialError:
    return KubedialError(f"{faults} fault{'s' * (faults != 1)} in the input; nothing was changed")


def show_findings(file: File, findings: Sequence[Finding]) -> int:
    """Print them to stderr with their lines. Returns how many they are."""
    with contextlib.redirect_stdout(sys.stderr):
        report.print_findings(report.Result(file.path, tuple(findings)), Layers(config=file))
    return len(findings)


def _files_at(path: str) -> list[str]:
    folder = Path(path)
    if path == "-" or not path or not folder.is_dir():
        return [path]
    try:
        return sorted(str(each) for each in folder.iterdir() if each.suffix in _SUFFIXES)
    except OSError as error:
        raise KubedialError(f"cannot read {path}: {error.strerror}") from None


def _objects(root: Node) -> Iterator[Node]:
    items = root.get("items") if root.get("kind") in ("List", "KubeletProfileList") else None
    yield from items if isinstance(items, list) else [root]


def _duplicate_keys(document: Document) -> list[Finding]:
    return [
        _fault(f"{format_path(each.path)} is given twice", "Keep one of the two.", each.second)
        for each in document.duplicates
        if not each.merged
    ]


def _problems(root: Node, earlier: dict[str, ProfileFile]) -> list[Finding]:
    kind = root.get("kind")
    if not isinstance(root.value, dict) or (isinstance(kind, str) and "Profile" not in kind):
        what = f"a {kind}" if isinstance(kind, str) else "no Kubernetes object"
        fix = "Give only KubeletProfiles. Kubelet settings go under a profile's spec.config."
        return [_fault(f"this is {what}", fix, root.origin)]
    problems = profile_problems(root.plain())
    if not problems and (name := root.get("metadata", "name")) in earlier:
        message = f"profile {name} is also defined at {earlier[name].root.origin}"
        problems.append(_fault(message, "Rename one, or merge the two.", root.origin))
    return problems


def _fault(message: str, fix: str, origin: Origin) -> Finding:
    return Finding(
        rule=PROFILE_MALFORMED, severity="error", message=message, fix=fix, origin=origin
    )


def _profile_file(file: File, root: Node) -> ProfileFile:
    written = without_nulls(root.plain())
    own = ("name", "labels", "annotations")
    metadata = {key: value for key, value in written["metadata"].items() if key in own}
    manifest = {key: written[key] for key in ("apiVersion", "kind")}
    manifest |= {"metadata": metadata, "spec": written["spec"]}
    config = root.find("spec", "config")
    for each in dropped_nulls(config, ()) if config and config.value else ():
        print_note(f"{each.message}. {each.fix}")
    return ProfileFile(msgspec.convert(manifest, KubeletProfile), manifest, file, root)
