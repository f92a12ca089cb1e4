"""The engine's input: everything that a kubelet reads its configuration from."""

import msgspec

from kubedial.engine.findings import Finding


class File(msgspec.Struct, frozen=True):
    """A file's path and bytes. Its `repr` is part of a digest that the first agent stored."""

    path: str
    content: bytes = b""
    unreadable: str = ""
    """Why the file could not be read, if it could not. The kubelet would stop on it."""


class Skipped(msgspec.Struct, frozen=True):
    """An entry of a drop-in or patches directory that is ignored, and why."""

    path: str
    reason: str


class DropInFolder(msgspec.Struct, frozen=True):
    path: str
    files: tuple[File, ...] = ()
    """The files, in any order: the engine sorts them as the kubelet does."""
    skipped: tuple[Skipped, ...] = ()
    unreadable: str = ""


class Layers(msgspec.Struct, frozen=True, kw_only=True):
    config: File | None = None
    """The `--config` file."""
    patches: DropInFolder | None = None
    """kubeadm's patches. With them, `config` is what kubeadm starts from, not what it writes."""
    instance_config: File | None = None
    """kubeadm's last patch, which names the node's socket."""
    drop_ins: DropInFolder | None = None
    """The `--config-dir` directory. An empty directory loads differently from none."""
    flags: tuple[str, ...] = ()
    """The command line, without the program's name."""
    flag_lines: tuple[tuple[str, int], ...] = ()
    """The file and line of each of the leading flags, or `("", 0)` where that is unknown."""
    flag_findings: tuple[Finding, ...] = ()
    """What reading those files showed, such as a flag left out because its value is not known."""
    working_directory: str = "/"
    """The directory that a relative path of `config` starts from."""
