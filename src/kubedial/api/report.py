"""NodeKubeletReport: a node's own layers and facts, so that a plan needs no access to the node."""

import itertools
from typing import Annotated

import msgspec
from msgspec import Meta

from kubedial.api.host_use import HostUse
from kubedial.api.meta import API_VERSION, NAMESPACE, Message, Model, Object, Resource, Word
from kubedial.engine.change.launcher_info import LauncherInfo
from kubedial.engine.change.policy import Policy
from kubedial.engine.documents import has_more_values_than
from kubedial.engine.facts import HostFacts
from kubedial.engine.layers import DropInFolder, File, Layers, Skipped

MAX_REPORTED_BYTES = 256 * 1024
"""A node whose layers are larger than this reports a `problem` in their place."""

_MAX_WORDS = 1024
_MAX_VALUES = 4096
"""The limit for all of a node's files, with aliases expanded. kubeadm writes about a hundred."""


class ReportedFile(Model, frozen=True, kw_only=True):
    path: str
    """The file's path on the node."""
    content: bytes = b""
    """The file's bytes in base64, with secrets redacted. kubedial reads these and not `text`,
    because the encoding decides whether a kubelet accepts a file."""
    text: str = ""
    """The same bytes read as UTF-8, for people. It is used only if there is no `content`."""
    problem: str = ""
    """Why the file could not be read, or why the kubelet skips it."""

    @classmethod
    def of(cls, file: File) -> "ReportedFile":
        text = file.content.decode(errors="replace")
        return cls(path=file.path, content=file.content, text=text, problem=file.unreadable)

    def file(self) -> File:
        return File(self.path, self.content or self.text.encode(), self.problem)


class ReportedDirectory(Model, frozen=True, kw_only=True):
    path: str
    """The directory's path on the node."""
    files: Annotated[tuple[ReportedFile, ...], Meta(max_length=256)] = ()
    """The drop-ins, without kubedial's own."""
    skipped: Annotated[tuple[ReportedFile, ...], Meta(max_length=256)] = ()
    """The entries that the kubelet ignores."""
    problem: str = ""
    """Why the directory could not be read."""

    @classmethod
    def of(cls, directory: DropInFolder) -> "ReportedDirectory":
        return cls(
            path=directory.path,
            files=tuple(map(ReportedFile.of, directory.files)),
            skipped=tuple(ReportedFile(path=s.path, problem=s.reason) for s in directory.skipped),
            problem=directory.unreadable,
        )

    def directory(self) -> DropInFolder:
        files = tuple(entry.file() for entry in self.files)
        skipped = tuple(Skipped(entry.path, entry.problem) for entry in self.skipped)
        return DropInFolder(self.path, files, skipped, self.problem)


class FlagSource(Model, frozen=True, kw_only=True):
    """A run of words of the command line that come from one line of a file."""

    words: Annotated[int, Meta(ge=1, le=_MAX_WORDS)]
    """How many words there are in the run."""
    file: str = ""
    """The unit file or environment file. Empty if it is not known."""
    line: int = 0
    """The line in that file."""


class ReportedLayers(Model, frozen=True, kw_only=True):
    config: ReportedFile | None = None
    """The --config file."""
    drop_ins: ReportedDirectory | None = None
    """The --config-dir directory."""
    flags: Annotated[tuple[str, ...], Meta(max_length=_MAX_WORDS)] = ()
    """The kubelet's command line, with secrets redacted."""
    flag_sources: Annotated[tuple[FlagSource, ...], Meta(max_length=_MAX_WORDS)] = ()
    """Where the words of `flags` are written, in their order."""
    working_directory: str = ""
    """The kubelet's working directory. Empty if it is /."""

    @classmethod
    def of(cls, layers: Layers) -> "ReportedLayers":
        return cls(
            config=ReportedFile.of(layers.config) if layers.config else None,
            drop_ins=ReportedDirectory.of(layers.drop_ins) if layers.drop_ins else None,
            flags=layers.flags,
            flag_sources=tuple(
                FlagSource(words=len(list(run)), file=file, line=line)
                for (file, line), run in itertools.groupby(layers.flag_lines)
            ),
            working_directory="" if layers.working_directory == "/" else layers.working_directory,
        )

    def layers(self) -> Layers:
        lines = ((each.file, each.line) for each in self.flag_sources for _ in range(each.words))
        return Layers(
            config=self.config.file() if self.config else None,
            drop_ins=self.drop_ins.directory() if self.drop_ins else None,
            flags=self.flags,
            flag_lines=tuple(itertools.islice(lines, len(self.flags))),
            working_directory=self.working_directory or "/",
        )


class Report(Model, frozen=True, kw_only=True):
    kubelet_version: Word = ""
    """The version of the kubelet binary that the next start will run."""
    launcher: LauncherInfo | None = None
    """What starts the kubelet."""
    layers: ReportedLayers | None = None
    """What the kubelet will read at its next start, apart from kubedial's own drop-in."""
    facts: HostFacts = HostFacts()
    """The host's capacity and settings, as far as they decide whether a kubelet starts."""
    policy: Policy = Policy()
    """What the node's policy file allows and denies, beyond the default."""
    flags_unavailable: Message = ""
    """Why the node cannot take a profile's `spec.flags`. It is absent if the node can."""
    host_use: HostUse | None = None
    """What the host uses outside its pods. It is brought up to date every six hours, and sooner
    while the history is young or if the use of memory rises sharply."""
    problem: Message = ""
    """Why there are no layers."""


class NodeKubeletReport(Object, frozen=True, kw_only=True):
    """One node's own kubelet configuration and host facts, written by its agent on a change."""

    status: Report = Report()
    """What the node's agent reports."""

    def __post_init__(self) -> None:
        # Readers load every node's report, so one huge report must not slow them all down.
        if excess := _describe_excess(self.status):
            msgspec.structs.force_setattr(self, "status", Report(problem=f"its report {excess}"))


def _describe_excess(report: Report) -> str:
    if len(msgspec.json.encode(report)) > 2 * MAX_REPORTED_BYTES:
        return f"is larger than {2 * MAX_REPORTED_BYTES // 1024} KiB"
    layers = report.layers.layers() if report.layers else Layers()
    files = filter(None, (layers.config, *(layers.drop_ins.files if layers.drop_ins else ())))
    if has_more_values_than(_MAX_VALUES, list(files)):
        return f"holds more than {_MAX_VALUES} values"
    return ""


NODE_REPORTS = Resource(
    API_VERSION,
    "NodeKubeletReport",
    "nodekubeletreports",
    NodeKubeletReport,
    NAMESPACE,
    status_by_node=True,
)
